"""Regions of space that hold about as many rows each, and the gap from a point to a region's box."""

import math
from typing import NamedTuple

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..kernels.array.norms import power_by_column, root
from ..metrics import Metric

MOST_COLUMNS = 16
# A column is good enough to cut if it gives each side its share of the rows to within this much.
UNEVEN = 0.15
# Where a cut lies between two sampled values. Half way, on a grid, is just where other rows would be.
BETWEEN = (math.sqrt(5) - 1) / 2


class Regions(NamedTuple):
    """A tree of cuts. Node i sends a key under ``cuts[i]`` to ``children[i][0]``; region r is node ~r."""

    columns: Array
    """The columns that are cut and boxed."""
    axes: list[int]
    cuts: list[float]
    children: list[list[int]]

    @property
    def size(self) -> int:
        return len(self.cuts) + 1

    def locate(self, points: Array) -> Array:
        """The region of each point. It depends on the point's values alone."""
        found = np.zeros(len(points), np.int16)
        if not self.cuts:
            return found
        by_axis, pending = keys(points, self.columns).T.copy(), [(0, np.arange(len(points)))]
        while pending:
            node, rows = pending.pop()
            if node < 0:
                found[rows] = ~node
            elif len(rows):
                above = by_axis[self.axes[node]][rows] >= self.cuts[node]
                pending += zip(self.children[node], (rows[~above], rows[above]), strict=True)
        return found


def widest_columns(*samples: Array) -> Array:
    sample = ax.floats(np.concatenate(samples))
    spreads = np.abs(sample - np.median(sample, axis=0)).mean(axis=0)
    return np.sort(np.argsort(-spreads, kind="stable")[:MOST_COLUMNS])


def keys(points: Array, columns: Array) -> Array:
    """These columns, and then a blend of all, which tells rows apart where they are sparse or coarse."""
    weights = (2 + np.sin(np.arange(points.shape[1]))) / (4 * points.shape[1])
    return np.column_stack([points[:, columns], ax.folded_sums(points * weights)])


def learn(*samples: Array, columns: Array, count: int, resolution: float) -> Regions:
    """Halve a sample of `keys` into ``count`` regions, or fewer if it has too few different ones."""
    regions, leaves = Regions(columns, [], [], []), iter(range(count))

    def divide(sample: Array, count: int) -> int:
        found = _best_cut(sample, count // 2 / count, resolution) if count > 1 else None
        if found is None:
            return ~next(leaves)
        node, (axis, cut) = len(regions.cuts), found
        regions.axes.append(axis)
        regions.cuts.append(cut)
        regions.children.append([])
        above = sample[:, axis] >= cut
        share = min(max(round(count * above.mean()), 1), count - 1)
        regions.children[node] += [divide(sample[~above], count - share), divide(sample[above], share)]
        return node

    divide(np.concatenate(samples), count)
    return regions


def _best_cut(sample: Array, share: float, resolution: float) -> tuple[int, float] | None:
    """The widest column that leaves about this share of the sample below a cut, or else the evenest."""
    quartiles = np.quantile(sample[:: len(sample) // 256 + 1, :-1], (0.1, 0.9), axis=0)
    options = []
    for axis in [*np.argsort(quartiles[0] - quartiles[1], kind="stable"), sample.shape[1] - 1]:
        values = np.sort(sample[:, axis])
        # Points within the resolution are copies, so no cut may come near a sampled one.
        gaps = np.flatnonzero(np.diff(values) > 16 * resolution) + 1
        if len(gaps):
            at = gaps[np.argmin(np.abs(gaps - share * len(values)))]
            low, high = values[at - 1], values[at]
            cut = max(low + BETWEEN * (high - low), np.nextafter(low, high))
            options.append((abs(at / len(values) - share), int(axis), float(cut)))
            if options[-1][0] <= UNEVEN:
                break
    return min(options)[1:] if options else None


class Boxes(NamedTuple):
    """The corners of each shard's rows in some of the columns."""

    columns: Array
    low: Array
    high: Array
    metric: Metric
    unit: float
    """A factor under which no square overflows."""

    def gaps(self, low: Array, high: Array, shard: int | slice) -> Array:
        """A lower bound on the distance from these boxes or points, given by column, to a shard's rows."""
        sides = (
            np.maximum(np.maximum(self.low[shard, j] - high[j], low[j] - self.high[shard, j]), 0) * self.unit
            for j in range(len(self.columns))
        )
        lengths = root(power_by_column(sides, self.metric.norm), self.metric.norm)
        return self.metric.distance(np.maximum(lengths * (1 - 1e-12) / self.unit - self.metric.resolution, 0))
