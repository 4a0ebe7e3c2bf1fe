"""`--precision auto`: the fastest mix of precisions that passes the gate on real inputs.

`choice` is the entry point, and its result is a `mix.PrecisionMix`. A warm start imports only `mix`.
"""
