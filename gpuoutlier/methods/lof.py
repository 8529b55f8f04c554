"""The local outlier factor (Breunig, Kriegel, Ng and Sander 2000).

The paper's density is infinite among more than k copies. Here spacing is measured among the distinct
rows, and the copies vote in the final comparison.
"""

from collections.abc import Callable

from .. import arrays as ax
from ..arrays import Array
from ..search.graph import Graph


def lof(graph: Graph) -> Array:
    return ratio(graph, mean_reach)


def mean_reach(graph: Graph) -> Array:
    """The mean over N(p) of the reachability distance max(d(p, o), R(o))."""
    k_distance = graph.reference.k_distance
    xp = ax.namespace(k_distance)
    return graph.map(lambda hoods: hoods.mean(xp.maximum(hoods.distances, hoods.of(k_distance))))


def density(graph: Graph, spacing: Callable[[Graph], Array]) -> Array:
    return 1 / graph.remember(spacing)


def ratio(graph: Graph, spacing: Callable[[Graph], Array]) -> Array:
    """The mean over o in N(p) of spacing(p) / spacing(o)."""
    theirs, ours = graph.reference.remember(density, spacing), graph.remember(density, spacing)
    return graph.map(lambda hoods: hoods.vote(hoods.of(theirs), hoods.own(ours))) / ours
