"""Finding identical rows, and writing them out again."""

import numpy as np

from ... import arrays as ax
from ...arrays import Array
from ...run import Run


def leaders(x: Array, run: Run, hashes: Array | None = None) -> Array:
    """Group the rows by a hash, confirm each group, and sort out those that merely collided."""
    xp, (n, columns) = ax.namespace(x), x.shape
    run.require(72 * n, "the hashes of the rows")

    def differ(rows: Array, others: Array) -> Array:
        def compare(part: slice) -> Array:
            return xp.any(ax.take(x, rows[part]) != ax.take(x, others[part]), axis=1)

        return ax.join(run.map(compare, run.slices(rows.shape[0], 24 * columns, ax.tile_bytes(x))))

    rows = ax.arange(n, x)
    leader = ax.arange(n, x)
    keys = [_hashes(x, run) if hashes is None else hashes]
    for column in range(columns + 1):
        order = ax.sort_by(*keys)
        rows = ax.take(rows, order)
        first = ax.take(rows, ax.run_firsts(ax.run_starts(*(ax.take(key, order) for key in keys))))
        ax.put(leader, rows, first)
        follows = rows != first
        rows, first = rows[follows], first[follows]
        if rows.shape[0] == 0 or not xp.any(wrong := differ(rows, first)):
            break
        rows = rows[wrong]
        keys = [first[wrong], ax.take(x[:, column], rows) + 0.0]
    return leader


def _hashes(x: Array, run: Run) -> Array:
    n, columns = x.shape
    # Small enough for the sum of the largest floats to stay finite.
    weights = ax.namespace(x).asarray((2 + np.sin(np.arange(columns))) / (4 * columns), device=x.device)
    parts = run.slices(n, 24 * columns, ax.tile_bytes(x))
    return ax.join(run.map(lambda part: ax.folded_sums(ax.floats(x[part, :]) * weights), parts))


def with_copies(distances: Array, indices: Array, counts: Array, copies: Array, k: int) -> Array:
    xp, rows = ax.namespace(distances), distances.shape[0]
    times = xp.concat([copies[:, None], ax.take(counts, indices)], axis=1)
    ends = ax.at_most(xp.cumulative_sum(times, axis=1, include_initial=True), k)
    # An infinite last column fills up the rows that have fewer than k in all.
    times = xp.concat([ends[:, 1:] - ends[:, :-1], k - ends[:, -1:]], axis=1)
    edges = ax.full((rows, 1), 0.0, distances), ax.full((rows, 1), xp.inf, distances)
    values = xp.reshape(xp.concat([edges[0], distances, edges[1]], axis=1), (-1,))
    return xp.reshape(ax.take(values, ax.ragged(xp.reshape(times, (-1,)))[0]), (rows, k))
