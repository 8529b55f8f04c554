"""The graph written out for every row of the data, copies included."""

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from .graph import Graph
from .neighborhoods import Neighborhoods


def distances(graph: Graph) -> Array:
    """(rows, k): the distances to each row's nearest rows."""
    return ax.take(graph.map(Neighborhoods.nearest_rows), graph.rows.positions)


def _members(graph: Graph) -> tuple[Array, Array, Array]:
    """The reference's row numbers grouped by distinct row, and each group's start and size."""
    reference = graph.rows.reference
    xp, counts = ax.namespace(reference.positions), ax.integers(reference.weights)
    return xp.argsort(reference.positions, stable=True), xp.cumulative_sum(counts) - counts, counts


def indices(graph: Graph) -> Array:
    """(rows, k): those rows' numbers in the reference, tied ones in row order."""
    reference, k, own = graph.rows.reference, graph.k, graph.rows.queries.own
    xp = ax.namespace(reference.positions)
    members, starts, counts = graph.reference.remember(_members)

    def first_rows(hoods: Neighborhoods) -> Array:
        """The first k rows of each neighbourhood, and one more if they may include the query."""
        rows, wanted = hoods.rows.shape[0], k + own
        equal = hoods.rows if hoods.twins is None else hoods.twins
        names = xp.concat([ax.at_least(equal, 0)[:, None], ax.integers(hoods.indices)], axis=1)
        listed = (
            hoods.distances < xp.inf if hoods.inside is None else hoods.inside & (hoods.distances < xp.inf)
        )
        sizes = ax.integers(xp.concat([equal[:, None] >= 0, listed], axis=1)) * ax.take(counts, names)
        lengths = xp.concat([ax.full((rows, 1), 0.0, names), hoods.distances], axis=1)
        steps = xp.concat(
            [ax.full((rows, 1), True, names), lengths[:, 1:] > lengths[:, :-1] * (1 + TIE)], axis=1
        )
        # A tie is a run of places. It can supply only as many rows as those before it leave wanted.
        tie = ax.run_firsts(xp.reshape(steps, (-1,)))
        before = ax.take(xp.reshape(xp.cumulative_sum(sizes, axis=1) - sizes, (-1,)), tie)
        sizes = xp.minimum(xp.reshape(sizes, (-1,)), ax.at_least(wanted - before, 0))
        place, copy = ax.ragged(sizes)
        found = ax.take(members, ax.take(ax.take(starts, xp.reshape(names, (-1,))), place) + copy)
        found = ax.take(found, xp.argsort(ax.take(tie, place) * reference.size + found, stable=True))
        totals = ax.row_sums(xp.reshape(sizes, (rows, -1)))
        return ax.take(found, (xp.cumulative_sum(totals) - totals)[:, None] + ax.arange(wanted, found))

    found = ax.take(graph.map(first_rows), graph.rows.positions)
    if not own:
        return found
    past_self = xp.cumulative_sum(ax.integers(found == ax.arange(reference.size, found)[:, None]), axis=1) > 0
    return xp.where(past_self[:, :k], found[:, 1:], found[:, :k])
