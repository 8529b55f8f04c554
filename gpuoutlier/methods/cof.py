"""The connectivity-based outlier factor (Tang, Chen, Fu and Cheung 2002)."""

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods


def cof(graph: Graph) -> Array:
    """A row's chaining distance over the mean of its neighbours'."""
    theirs, ours = graph.reference.remember(chaining_distance), graph.remember(chaining_distance)
    return ours / graph.map_pairs(lambda hoods: hoods.vote(hoods.of(theirs), hoods.own(ours)))


def chaining_distance(graph: Graph) -> Array:
    """From p, join the neighbour nearest to the set, k times. Edge i weighs 2(k + 1 - i) / k(k + 1)."""
    reference, k, run = graph.rows.reference, graph.k, graph.run

    def chain(hoods: Neighborhoods) -> Array:
        # In canonical order, the first of equally near rows is the one to join.
        xp = ax.namespace(hoods.rows)
        order = xp.argsort(hoods.of(reference.ranks), axis=1, stable=False)
        rows, gaps = ax.take_in_rows(hoods.indices, order), ax.take_in_rows(hoods.distances, order)
        places, total = ax.arange(k, rows), 0.0
        for left in range(k, 1, -1):
            edge = xp.min(gaps, axis=1, keepdims=True)
            total += left * edge[:, 0]
            joins = xp.argmax(xp.astype(gaps <= edge * (1 + TIE), xp.int8), axis=1)[:, None]
            joined, before = ax.take_in_rows(rows, joins)[:, 0], places[: left - 1] < joins
            rows, gaps = (xp.where(before, field[:, :-1], field[:, 1:]) for field in (rows, gaps))
            gaps = xp.minimum(gaps, reference.distances(joined, rows, run))
        return (total + gaps[:, 0]) * (2 / (k * (k + 1)))

    return graph.map_pairs(chain)
