"""What must not depend on the order of the rows: how a tie is cut, and which near copies are merged."""

import itertools
import math

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..kernels import EUCLIDEAN, Engine
from ..run import Run


def ranks(points: Array, tolerance: float = 0.0) -> Array:
    """Each distinct point's place in lexicographic order. Gaps within ``tolerance`` count last."""
    xp, (n, columns) = ax.namespace(points), points.shape
    places, tied = ax.full(n, 0, points), ax.arange(n, points)
    for gap, column in itertools.product(dict.fromkeys([tolerance, 0.0]), range(columns)):
        # The rows that are still tied lie in runs, and each has the place where its run starts.
        runs, values = ax.take(places, tied), ax.floats(ax.take(points[:, column], tied))
        firsts = ax.run_starts(runs)
        if not xp.any((values[1:] != values[:-1]) & ~firsts[1:]):
            continue
        order = ax.sort_by(runs, values)
        tied, values = ax.take(tied, order), ax.take(values, order)
        starts = firsts | xp.concat([firsts[:1], values[1:] - values[:-1] > gap])
        ax.put(places, tied, runs + ax.run_firsts(starts) - ax.run_firsts(firsts))
        tied = tied[~(starts & xp.concat([starts[1:], starts[:1]]))]
        if tied.shape[0] == 0:
            break
    return places


def merge(
    x: Array, leaders: Array, rows: Array, resolution: float, engine: Engine, run: Run
) -> tuple[Array, Array]:
    """Merge distinct unit vectors until none is within ``resolution`` of another.

    Returns each row's leader and the rows that are their own. Near rows have near projections on a
    line, so the rows are sorted along one, and each is compared with the few that follow it.
    """
    xp, columns = ax.namespace(x), x.shape[1]
    run.require(64 * x.shape[0], "the order of the unit vectors")
    line = np.sin(1.0 + np.arange(columns) ** 2)
    line = xp.asarray(line / math.hypot(*line), device=x.device)
    window = resolution + (columns.bit_length() + 2) * 2.0**-51  # the projections are rounded too
    parts = run.slices(rows.shape[0], 24 * columns, ax.tile_bytes(x) // 4)
    along = ax.join(run.map(lambda part: ax.folded_sums(ax.take(x, rows[part]) * line), parts))
    ordered = xp.sort(along, stable=False)
    if not xp.any(close := ordered[1:] - ordered[:-1] <= window):
        return leaders, rows
    edge = ax.full(1, False, x)
    suspects = xp.argsort(along, stable=False)[xp.concat([close, edge]) | xp.concat([edge, close])]
    rows, along = ax.take(rows, suspects), ax.take(along, suspects)
    order = ax.sort_by(along, ranks(ax.take(x, rows)))
    rows, along = ax.take(rows, order), ax.take(along, order)

    # A merge moves the rows behind it up, so a pass that merged any is followed by another.
    lag, settled = 1, True
    while True:
        near = ax.where_true(along[lag:] - along[:-lag] <= window) if lag < rows.shape[0] else rows[:0]
        if near.shape[0] == 0:
            if settled:
                break
            lag, settled = 1, True
            continue
        gaps = engine.pair_distances(
            x, ax.take(rows, near), x, ax.take(rows, near + lag)[:, None], EUCLIDEAN, run
        )
        if (near := near[gaps[:, 0] <= resolution]).shape[0] == 0:
            lag += 1
            continue
        # No row both takes and is taken in one step, or a chain of near rows would collapse into one.
        odd = near // lag % 2 == 1
        near = near[odd if 2 * int(xp.count_nonzero(odd)) > near.shape[0] else ~odd]
        ax.put(leaders, ax.take(rows, near + lag), ax.take(rows, near))
        left = ax.put(ax.full(rows.shape[0], True, x), near + lag, near < 0)
        rows, along, settled = rows[left], along[left], False
    while xp.any((above := ax.take(leaders, leaders)) != leaders):
        leaders = above
    return leaders, ax.where_true(leaders == ax.arange(x.shape[0], x))
