"""The CUDA engine: the array engine's index and walk, with Triton kernels for the heavy steps.

1. Each query measures the rows around its home, which fills its list and gives it a limit (``lists``).
2. The walk lists the pairs of a group of queries and a block that the boxes cannot exclude.
3. A filter marks, one bit each, the rows of those blocks that may be under a limit (``filters``): on the
   tensor cores in float16 with a proven margin (``halves``), or by direct differences.
4. Each query measures its marked rows in float64 and keeps the nearest, so its limit falls (``lists``).

Only exact distances enter a list. A blunt filter therefore costs time, and never an answer.

Everything else is a call that NumPy and CuPy share, so with Triton's interpreter behind ``launch`` the
same code runs on host arrays.
"""

from ..array import with_copies
from .index import DeviceIndex as partition
from .rows import leaders, pair_distances

NAME = "cuda"

__all__ = ["NAME", "leaders", "pair_distances", "partition", "with_copies"]
