"""The primitives in Numba, on vector instructions and threads.

``splits`` grows a tree, and ``walk`` searches its ``leaves`` in float32 or float64. Where that prunes
too little, ``filter`` compares all pairs after ``rounding`` to 8 or 16 bits, and ``choice`` tells which
is the case. Both gather candidates in ``lists``, which ``exact`` measures and sorts. ``index`` puts it
all together.
"""

from .copies import leaders, with_copies
from .exact import pair_distances
from .index import TreeIndex as partition

NAME = "cpu"

__all__ = ["NAME", "leaders", "pair_distances", "partition", "with_copies"]
