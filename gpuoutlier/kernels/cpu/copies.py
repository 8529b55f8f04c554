"""Finding identical rows with a hash table, and writing them out again."""

import numpy as np

from ...arrays import Array
from ...run import Run
from .compiler import kernel, long
from .tasks import frozen, shares
from .vectors import item, prefetch, put

AHEAD = 16
MIX = np.uint64(0x9E3779B97F4A7C15)
HALF = np.uint64(32)


def leaders(x: Array, run: Run) -> Array:
    """Each thread takes the rows of its own hashes, so no table is shared."""
    x, (n, columns) = frozen(x), x.shape
    run.require(40 * n, "the hashes of the rows")
    hashes, found = np.empty(n, np.uint32), np.empty(n, np.int64)
    weights = (np.sin(np.arange(1.0, columns + 1)).view(np.uint64) * MIX) | np.uint64(1)
    parts = shares(n, 4 + columns // 2, run)
    run.map(lambda part: _hash(x, part.start, part.stop, weights, hashes, found), parts)
    tables = 1 << (min(len(parts), max(run.threads, n >> 22), 16).bit_length() - 1)

    def match(table: int) -> None:
        rows = np.flatnonzero(hashes & np.uint32(tables - 1) == table)
        _match(x, rows, hashes, np.zeros(2 * len(rows) + 1, np.int64), found)

    run.map(match, range(tables))
    return found


@kernel
def _hash(x: Array, first: int, stop: int, weights: Array, hashes: Array, found: Array) -> None:
    columns = x.shape[1]
    for row in range(first, stop):
        mixed = np.uint64(0)
        for j in range(columns):
            word = np.float64(item(x, row * columns + j) + 0.0).view(np.uint64)  # -0.0 + 0.0 is 0.0
            mixed += (word ^ word >> HALF) * item(weights, j)
        put(hashes, row, (mixed ^ mixed >> HALF) * MIX >> HALF)
        put(found, row, row)


@kernel
def _match(x: Array, rows: Array, hashes: Array, table: Array, found: Array) -> None:
    """Open addressing. An entry is a hash above a row number plus one, and 0 is empty."""
    columns, size = x.shape[1], np.uint64(len(table))
    for i in range(len(rows)):
        if i + AHEAD < len(rows):
            prefetch(table, item(hashes, item(rows, i + AHEAD)) * size >> HALF)
        row = item(rows, i)
        slot, tag = long(item(hashes, row) * size >> HALF), long(item(hashes, row)) << 32
        while True:
            entry = item(table, slot)
            if entry == 0:
                put(table, slot, tag + row + 1)
                break
            if (entry ^ tag) >> 32 == 0:
                other, differences = (entry ^ tag) - 1, 0
                for j in range(columns):
                    differences += item(x, row * columns + j) != item(x, other * columns + j)
                if differences == 0:
                    put(found, row, other)
                    break
            slot = slot + 1 if slot + 1 < len(table) else 0


def with_copies(distances: Array, indices: Array, counts: Array, copies: Array, k: int) -> Array:
    nearest = np.empty((len(distances), k))
    # A broadcast count is one element, however many rows it stands for.
    counts, step = (counts[:1], 0) if counts.strides == (0,) else (counts, 1)
    counts, copies = frozen(counts, np.int64), frozen(copies, np.int64)
    _repeat(frozen(distances), frozen(indices, np.int32), counts, copies, step, nearest)
    return nearest


@kernel
def _repeat(
    distances: Array, indices: Array, counts: Array, copies: Array, step: int, nearest: Array
) -> None:
    width, k = distances.shape[1], nearest.shape[1]
    for row in range(len(distances)):
        # Mark where each distance starts, and then carry the marks forward: no branch depends on a count.
        for place in range(row * k, row * k + k):
            put(nearest, place, 0.0)
        start = copies[row]
        for j in range(width + 1):
            if start >= k:
                break
            put(nearest, row * k + start, item(distances, row * width + j) if j < width else np.inf)
            start += item(counts, item(indices, row * width + min(j, width - 1)) * step)
        carried = 0.0
        for place in range(row * k, row * k + k):
            carried = item(nearest, place) if item(nearest, place) > carried else carried
            put(nearest, place, carried)
