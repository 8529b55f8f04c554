"""The primitives in the array API alone. They run on every device and specify the other engines."""

from .blocks import BlockIndex as partition
from .copies import leaders, with_copies
from .norms import pair_distances

NAME = "array"

__all__ = ["NAME", "leaders", "pair_distances", "partition", "with_copies"]
