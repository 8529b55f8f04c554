"""Local outlier probabilities (Kriegel, Kröger, Schubert and Zimek 2009).

As in ELKI, a row that is denser than its neighbours has a PLOF of 0. So has one that is tied with
them: on evenly spaced rows, the normalisation would blow mere rounding up into probabilities.
"""

import math

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods


def loop(graph: Graph, *, extent: float = 2.0) -> Array:
    usual, ours = graph.reference.remember(usual_plof), graph.remember(plof)
    if usual == 0:
        return ax.floats(ours > 0)
    return ax.erf(ours / usual / (extent * math.sqrt(2)))


def usual_plof(graph: Graph) -> float:
    """The root mean square over the distinct rows."""
    values = graph.remember(plof)
    xp = ax.namespace(values)
    largest = float(xp.max(values))
    return largest and largest * math.sqrt(float(xp.mean((values / largest) ** 2)))


def plof(graph: Graph) -> Array:
    theirs, ours = graph.reference.remember(standard_distance), graph.remember(standard_distance)
    excess = ours / graph.map(lambda hoods: hoods.vote(hoods.of(theirs), hoods.own(ours))) - 1
    return ax.namespace(excess).where(excess > TIE, excess, 0.0)


def standard_distance(graph: Graph) -> Array:
    """The root mean square distance to N(p)."""

    def root_mean_square(hoods: Neighborhoods) -> Array:
        shares = hoods.distances / hoods.k_distance[:, None]  # no square overflows
        return hoods.k_distance * hoods.mean(shares * shares) ** 0.5

    return graph.map(root_mean_square)
