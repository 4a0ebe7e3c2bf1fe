"""Lowering that the CPU and GPU backends share: from a graph to a plan of kernel calls. It generates no code.

`builder.PlanBuilder` walks the graph and decides where each tensor lies. A backend adds its kernels, as a subclass
and a table of one lowering function for each op. The other modules lay out memory and prepare weights.
"""
