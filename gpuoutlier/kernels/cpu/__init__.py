"""The primitives in Numba, on vector instructions and threads.

``splits`` grows a tree and ``walk`` searches it in float32, then in float64. ``lists`` holds the
candidates meanwhile, and ``exact`` measures and sorts them. ``index`` puts those together.
"""

from .copies import leaders, with_copies
from .exact import pair_distances
from .index import TreeIndex as partition

NAME = "cpu"

__all__ = ["NAME", "leaders", "pair_distances", "partition", "with_copies"]
