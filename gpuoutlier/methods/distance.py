"""Scores that are distances. Copies count as the rows they are, so more than k of them score 0."""

from .. import arrays as ax
from ..arrays import Array
from ..search.neighborhoods import Neighborhoods


def knn(hoods: Neighborhoods) -> Array:
    """Da(p), the mean distance to the k nearest rows (Wang 2011, definition 1)."""
    return ax.row_sums(hoods.nearest_rows()) / hoods.k


def kth(hoods: Neighborhoods) -> Array:
    """The distance to the k-th nearest row (Ramaswamy, Rastogi and Shim 2000)."""
    return hoods.nearest_rows()[:, -1] + 0.0  # a copy, so that the rectangle can be freed
