"""The local distance-based outlier factor (Zhang, Hutter and Jin 2009)."""

from .. import arrays as ax
from ..arrays import Array
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods


def ldof(graph: Graph) -> Array:
    """The mean distance to the neighbours over the mean distance between them."""
    reference, k = graph.rows.reference, graph.k

    def factor(hoods: Neighborhoods) -> Array:
        inner = 0.0
        for i in range(k - 1):
            between = reference.distances(hoods.indices[:, i], hoods.indices[:, i + 1 :], graph.run)
            inner += ax.row_sums(between) / (k * (k - 1) / 2)
        return hoods.mean(hoods.distances) / inner

    return graph.map_pairs(factor)
