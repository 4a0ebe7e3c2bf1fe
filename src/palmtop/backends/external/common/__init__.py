"""What the backends for third-party engines share, Core ML among them.

A timed process imports `engine` and `executable`, so those two import nothing heavy.
"""
