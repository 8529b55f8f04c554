"""The CPU engine."""

from ..array import NAME, leaders, pair_distances, partition, with_copies

__all__ = ["NAME", "leaders", "pair_distances", "partition", "with_copies"]
