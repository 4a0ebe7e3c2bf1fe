"""The last rewrite before lowering, which makes the fused ops that only palmtop's own kernels can run."""

from palmtop.graph import Graph, rewrite
from palmtop.passes.attention import share_heads
from palmtop.passes.fuse import fuse


def fuse_for_kernels(graph: Graph) -> Graph:
    """Let attention read grouped heads in place of their repeats, and fuse pointwise ops into their neighbours."""
    return fuse(rewrite(graph, share_heads))
