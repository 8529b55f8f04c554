"""The angle-based outlier factor over the k nearest rows (FastABOD; Kriegel, Schubert and Zimek 2008).

With a and b the vectors from p to two neighbours, the factor is the variance of a.b / (|a|^2 |b|^2)
over all pairs, each weighing 1 / (|a| |b|). It is low for outliers, so the score is its negative.
"""

import sys

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods

# The factor falls with the fourth power of the spacing, which float64 holds within this range only.
SPACING = 1e-70, 1e70


def abod(graph: Graph) -> Array:
    reference, queries, k = graph.rows.reference, graph.rows.queries.points, graph.k
    if not 1e-50 < reference.magnitude < 1e50:
        graph.reference.remember(_check_spacing)
    xp = ax.namespace(queries)
    once = ax.floats(ax.arange(k, queries)[:, None] < ax.arange(k, queries))

    def factor(hoods: Neighborhoods) -> Array:
        # In this unit, no value and no weight of a pair is above 1.
        unit = xp.sqrt(hoods.distances[:, 0]) * xp.sqrt(hoods.distances[:, 1])
        lengths = hoods.distances * reference.unit
        near = ax.floats(hoods.of(reference.index.points))
        values = _products(hoods.own(queries), near, lengths, unit * reference.unit)
        closeness = unit[:, None] / hoods.distances
        weights = xp.reshape(closeness[:, :, None] * once * closeness[:, None, :], (-1, k * k))
        values, total = xp.reshape(values * once, (-1, k * k)), ax.row_sums(weights)
        values = values - values[:, 1:2]  # the first pair may outweigh the rest by more than rounding
        values -= (ax.row_sums(values, weights) / total)[:, None]
        with np.errstate(over="ignore"):  # among near copies, the score stops at the lowest float
            deviation = xp.sqrt(ax.row_sums(values * values, weights) / total) / unit / unit
            return -ax.at_most(deviation * deviation, sys.float_info.max)

    return graph.map_pairs(factor, 40 * k * (k + queries.shape[1]))


def _products(p: Array, near: Array, lengths: Array, unit: Array) -> Array:
    """a.b / (|a|^2 |b|^2) for all pairs, in ``unit``, less a constant that the variance does not see.

    Seen from a far row the values agree in most digits. So each a / |a|^2 is written as z / |z|^2, for
    the last neighbour z, plus a step that is taken from the difference between the two neighbours.
    """
    xp = ax.namespace(near)
    a, gaps = near - ax.floats(p)[:, None, :], near - near[:, -1:, :]
    z, far = a[:, -1:, :], lengths[:, -1:, None]
    shrink = unit[:, None, None] / far
    growth = ax.row_sums(gaps, a + z)[:, :, None] / far / lengths[:, :, None]
    steps = (gaps / far - a / lengths[:, :, None] * growth) * shrink
    along = steps @ xp.matrix_transpose(z / far * shrink)
    return steps @ xp.matrix_transpose(steps) + along + xp.matrix_transpose(along)


def _check_spacing(graph: Graph) -> float:
    spacing = ax.median(graph.k_distance)
    if not SPACING[0] < spacing < SPACING[1]:
        raise ValueError(
            f"abod's score goes with distance ** -4, which float64 cannot hold for rows about {spacing:.0e} "
            "apart; pass scale='robust' or change the unit"
        )
    return spacing
