"""kNN-LOF (Xu, Zhang, Li and Zhu): an outlier factor over ring-weighted sequence distances.

Equation 8 is read as a mean over N(p) and p. As printed it divides by the radius, which turns the
ranking upside down.
"""

from .. import arrays as ax
from ..arrays import Array
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods, within
from .lof import ratio

RINGS = (1 / 4, 1 / 2, 1)


def knnlof(graph: Graph) -> Array:
    """Equations 9 to 11."""
    return ratio(graph, mean_sequence_distance)


def mean_sequence_distance(graph: Graph) -> Array:
    """Equation 8."""
    theirs, ours = graph.reference.remember(sequence_distance), graph.remember(sequence_distance)
    return graph.map(lambda hoods: (hoods.sum(hoods.of(theirs)) + hoods.own(ours)) / (hoods.size + 1))


def sequence_distance(graph: Graph) -> Array:
    return graph.map(_weigh_rings)


def _weigh_rings(hoods: Neighborhoods) -> Array:
    """Equation 7. Position i = 2..r weighs (r - i) / r, and a ring shares the mean of its positions."""
    r = hoods.size + 1
    total, before, inner = 0.0, 0.0, 0.0
    for share in RINGS:
        disc = ax.floats(within(hoods.distances, share * hoods.k_distance))
        through = ax.row_sums(disc)
        mean_position = ((before + 2) + (through + 1)) / 2
        total += (r - mean_position) / r * ax.row_sums(hoods.distances, disc - inner)
        before, inner = through, disc
    return total / r
