"""Scores from distances alone. Copies count as the rows they are, so more than k of them are a cluster."""

import math

from .. import arrays as ax
from ..arrays import Array
from ..search.dataset import SMALLEST
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods
from ..search.ranges import Ranges


def knn(hoods: Neighborhoods) -> Array:
    """Da(p), the mean distance to the k nearest rows (Wang 2011, definition 1)."""
    return ax.row_sums(hoods.nearest_rows()) / hoods.k


def kth(hoods: Neighborhoods) -> Array:
    """The distance to the k-th nearest row (Ramaswamy, Rastogi and Shim 2000)."""
    return hoods.nearest_rows()[:, -1] + 0.0  # a copy, so that the rectangle can be freed


def db(graph: Graph, *, radius: float | None = None) -> Array:
    """The share of the reference's rows that lie farther than ``radius`` (Knorr and Ng 1998)."""
    radius = graph.reference.remember(usual_radius) if radius is None else radius
    near = graph.reference.remember(_ranges, radius).count(graph.rows.queries, graph.run)
    return (graph.rows.reference.size - near) / graph.rows.reference.size


def usual_radius(graph: Graph) -> float:
    """The median ``kth`` score of the distinct rows."""
    if (radius := ax.median(graph.stream(kth))) == math.inf:
        raise ValueError(f"db needs more than k={graph.k} reference rows to choose a radius; pass radius=")
    return radius


def _ranges(graph: Graph, radius: float) -> Ranges:
    rows = graph.rows.reference
    if radius > 0 and radius * rows.unit < SMALLEST and not rows.metric.resolution:
        raise ValueError(
            f"radius={radius} is too small for float64 distances beside the largest value "
            f"({rows.magnitude:.3g}); replace fill values or use a larger radius"
        )
    return Ranges(rows, ax.full(rows.distinct, radius, rows.leaders), graph.run)
