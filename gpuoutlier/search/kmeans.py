"""Bisecting 2-means: the first stage of CDOD (Wang 2011), and the automatic regions of ``knnlof``.

The paper seeds each split at random. Here the seeds are the row farthest from the mean and the row
farthest from that one, and every tie has a rule, so the clusters depend on the rows' values alone:

- of rows that are equally far, the first in canonical order is the seed;
- a row equally near both centres goes with the first seed, whose half is also listed first;
- of clusters that are equally large, the one listed first is split first.
"""

from typing import NamedTuple

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from ..run import Run

# A split stops when no row changes sides. On featureless data that can take hundreds of steps.
STEPS = 100
TIED_SQUARE = 1 - 2 * TIE


class Clusters(NamedTuple):
    order: Array
    """The rows, cluster after cluster."""
    starts: Array
    """Each cluster's first place in that order, and then the row count."""

    @property
    def labels(self) -> Array:
        """Each row's cluster."""
        labels = ax.ragged(self.starts[1:] - self.starts[:-1])[0]
        return ax.put(ax.namespace(labels).empty_like(labels), self.order, labels)


def bisect(
    points: Array, weights: Array, count: int, run: Run, steps: int = STEPS, passes: float = np.inf
) -> Clusters:
    """Split the largest cluster until there are ``count``, or until each is one point.

    ``weights`` are floats: how many rows each point stands for. With heavy tails a split may peel off
    only one row, so a caller that can do with fewer clusters may limit the ``passes`` over the rows.

    A half is smaller than its whole, so splitting one cluster at a time ends up splitting the
    ``count - 1`` largest nodes of the full tree. Each round here splits, all at once, the nodes that
    are among the largest known. A split only reorders its own run, so one that proves needless does
    no harm. The tree is a few numbers a node, and stays on the host.
    """
    xp, (n, columns) = ax.namespace(points), points.shape
    run.require(n * (24 * columns + 96), "the rows to be clustered")
    order = ax.arange(n, points)
    start, stop, size, cut = np.array([0]), np.array([n]), np.array([np.inf]), np.array([-1])

    def split(nodes: Array) -> tuple[Array, Array, Array]:
        first, last = (xp.asarray(edge[nodes], device=points.device)[:, None] for edge in (start, stop - 1))
        places = first + ax.arange(int(np.max(stop[nodes] - start[nodes])), points)
        real = places <= last
        rows = ax.take(order, xp.minimum(places, last))
        shares = xp.where(real, ax.take(weights, rows), 0.0)
        second = _two_means(points, rows, shares, steps) | ~real
        sides = xp.argsort(xp.astype(second, xp.int8), axis=1, stable=True)
        totals = [ax.floats(ax.count_rows(~second)), *(ax.row_sums(s) for s in _by_side(shares, second))]
        return places[real], ax.take_in_rows(rows, sides)[real], xp.stack(totals, axis=1)

    while True:
        divisible = np.flatnonzero((stop - start > 1) & (cut != stop))
        largest = divisible[np.lexsort((start[divisible], -size[divisible]))[: count - 1]]
        whole, lengths = cut[largest] < 0, stop - start
        if not whole.any() or lengths[cut >= 0].sum() >= passes * n:
            edges = np.sort(np.concatenate([[0, n], cut[largest[~whole]]]))
            return Clusters(order, xp.asarray(edges, device=points.device))
        batches = _alike(largest[whole], lengths, columns, points, run)
        places, rows, totals = map(ax.join, zip(*run.map(split, batches, "clustering"), strict=True))
        ax.put(order, places, rows)
        nodes, totals = np.concatenate(batches), ax.to_numpy(totals)
        cut[nodes] = start[nodes] + totals[:, 0].astype(np.int64)
        halved = cut[nodes] < stop[nodes]
        nodes, totals = nodes[halved], totals[halved]
        start = np.concatenate([start, start[nodes], cut[nodes]])
        stop = np.concatenate([stop, cut[nodes], stop[nodes]])
        size = np.concatenate([size, totals[:, 1], totals[:, 2]])
        cut = np.concatenate([cut, np.full(2 * len(nodes), -1)])


def _alike(nodes: Array, lengths: Array, columns: int, like: Array, run: Run) -> list[Array]:
    """Batches of nodes whose lengths are within half of each other, so that padding stays small."""
    classes = np.floor(np.log(lengths[nodes]) / np.log(1.5))
    groups = (nodes[classes == value] for value in np.unique(classes))
    return [
        group[part]
        for group in groups
        for part in run.slices(
            len(group), int(lengths[group].max()) * (24 * columns + 96), ax.tile_bytes(like)
        )
    ]


def _two_means(points: Array, rows: Array, weights: Array, steps: int) -> Array:
    """For clusters listed in ``rows`` and padded with weight 0: which rows go with the second seed."""
    xp = ax.namespace(points)
    # About one of its rows and in units of its extent, no offset cancels and no square overflows.
    x = ax.floats(ax.take(points, rows))
    x = x - x[:, :1, :]
    extent = xp.max(abs(x), axis=(1, 2), keepdims=True)
    x /= xp.where(extent > 0, extent, 1.0)
    x -= _means(x, weights[:, None, :])
    squares, every = ax.row_sums(x, x), ax.arange(rows.shape[0], rows)
    flat, offsets = xp.reshape(x, (-1, x.shape[2])), every * rows.shape[1]
    a = ax.take(flat, offsets + _farthest(squares, points, rows, weights > 0))
    from_a = squares - 2 * (x @ a[:, :, None])[:, :, 0] + ax.row_sums(a, a)[:, None]
    b = ax.take(flat, offsets + _farthest(from_a, points, rows, weights > 0))
    result = second = _nearer_second(x, squares, a, b)
    for _ in range(steps):
        centres = _means(x, xp.stack(_by_side(weights, second), axis=1))
        second, before = _nearer_second(x, squares, centres[:, 0, :], centres[:, 1, :]), second
        moving = ax.where_true(xp.any(second != before, axis=1))
        if moving.shape[0] == 0:
            break
        if 2 * moving.shape[0] <= every.shape[0]:
            ax.put(result, every, second)
            every, x, squares, weights, second = (
                ax.take(v, moving) for v in (every, x, squares, weights, second)
            )
    return ax.put(result, every, second) if steps else result


def _by_side(weights: Array, second: Array) -> list[Array]:
    seconds = weights * ax.floats(second)
    return [weights - seconds, seconds]


def _means(x: Array, weights: Array) -> Array:
    """(clusters, means, columns), from (clusters, means, rows) of weights."""
    return (weights @ x) / ax.at_least(ax.row_sums(weights), 1.0)[:, :, None]


def _nearer_second(x: Array, squares: Array, a: Array, b: Array) -> Array:
    """``|x - b|^2 < TIED_SQUARE |x - a|^2``, multiplied out so that it takes one product."""
    edge = (1 - TIED_SQUARE) * squares + (ax.row_sums(b, b) - TIED_SQUARE * ax.row_sums(a, a))[:, None]
    return (x @ (2 * (b - TIED_SQUARE * a))[:, :, None])[:, :, 0] > edge


def _farthest(squares: Array, points: Array, rows: Array, real: Array) -> Array:
    """The place in each cluster of the largest square, ties cut in canonical order."""
    xp = ax.namespace(squares)
    tied = real & (squares >= TIED_SQUARE * xp.max(squares, axis=1, keepdims=True))
    for column in range(points.shape[1]):
        if xp.count_nonzero(tied) == rows.shape[0]:
            break
        values = xp.where(tied, ax.take(points[:, column], rows), xp.inf)
        tied = values == xp.min(values, axis=1, keepdims=True)
    return xp.argmax(xp.astype(tied, xp.int8), axis=1)
