"""Distances in float64 by direct differences, and candidates put in their order."""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...run import Run
from .. import CHEBYSHEV, EUCLIDEAN, Queries, Shortlist
from . import vectors as v
from .compiler import inline, kernel, long, rarely
from .lists import first_lanes
from .tasks import constant, frozen, shares
from .vectors import DOUBLES, LANES, item, load, put, store

LAST = 2**31 - 1


class Candidates(NamedTuple):
    """For each query, ``fill`` names from its ``start`` on, and a floor under the distance to all others."""

    names: Array
    start: Array
    fill: Array
    floor: Array


@inline
def accumulate(power: Any, gap: Any, norm: tuple[int, ...]) -> Any:
    """Add one column's gaps to the distances so far, which are squared if they are Euclidean."""
    if len(norm) == EUCLIDEAN:
        return power + gap * gap
    return v.maximum(power, v.absolute(gap)) if len(norm) == CHEBYSHEV else power + v.absolute(gap)


@inline
def _doubles(x: Array, at: int, count: int) -> Any:
    return v.convert(load(x, at, DOUBLES, count), np.float64)


@inline
def _measure(a: Array, row: int, b: Array, names: Array, at: int, norm: tuple[int, ...]) -> Any:
    """The distances from a row of ``a`` to the four rows of ``b`` that are named from ``at`` on.

    Wide rows are fetched slowly, so the next four, which must exist, are asked for meanwhile.
    """
    columns = a.shape[1]
    o0, o1 = item(names, at) * columns, item(names, at + 1) * columns
    o2, o3 = item(names, at + 2) * columns, item(names, at + 3) * columns
    n0, n1 = item(names, at + 4) * columns, item(names, at + 5) * columns
    n2, n3 = item(names, at + 6) * columns, item(names, at + 7) * columns
    p0 = p1 = p2 = p3 = v.splat(0.0, DOUBLES)
    for j in range(0, columns, DOUBLES):
        left = columns - j
        if j:
            v.prefetch(b, n0 + j - DOUBLES, n1 + j - DOUBLES, n2 + j - DOUBLES, n3 + j - DOUBLES)
        own = _doubles(a, row * columns + j, left)
        p0 = accumulate(p0, _doubles(b, o0 + j, left) - own, norm)
        p1 = accumulate(p1, _doubles(b, o1 + j, left) - own, norm)
        p2 = accumulate(p2, _doubles(b, o2 + j, left) - own, norm)
        p3 = accumulate(p3, _doubles(b, o3 + j, left) - own, norm)
    powers = v.most(p0, p1, p2, p3) if len(norm) == CHEBYSHEV else v.total(p0, p1, p2, p3)
    return v.square_root(powers) if len(norm) == EUCLIDEAN else powers


def pair_distances(a: Array, i: Array, b: Array, j: Array, norm: int, run: Run) -> Array:
    a, b, i = frozen(a), frozen(b), frozen(i, np.int64)
    rows, width = j.shape
    names = np.zeros((rows + 1, -(-width // 4) * 4), np.int32)
    names[:-1, :width] = j
    distances = np.empty((rows, names.shape[1]))
    parts = shares(rows, 10 + width * (2 + a.shape[1] / 8), run)
    run.map(lambda part: _pairs(a, i[part], b, names[part.start :], constant(norm), distances[part]), parts)
    return distances[:, :width]


@kernel
def _pairs(a: Array, rows: Array, b: Array, names: Array, norm: tuple[int, ...], distances: Array) -> None:
    for i in range(len(rows)):
        for at in range(i * names.shape[1], (i + 1) * names.shape[1], 4):
            store(distances, at, _measure(a, rows[i], b, names, at, norm))


def rerank(points: Array, norm: int, queries: Queries, found: Candidates, width: int) -> Shortlist:
    """Measure the candidates, and keep the nearest."""
    shape, longest = (queries.size, width), int(found.fill.max()) + 2 * LANES
    best = Shortlist(np.empty(shape), np.empty(shape, np.int32), found.floor)
    scratch = np.empty(longest), np.empty(longest, np.int32), np.empty(longest, np.int32)
    skipped = queries.home if queries.own else np.full(queries.size, -1)
    _rerank(
        frozen(points),
        constant(norm),
        frozen(queries.points),
        frozen(skipped, np.int64),
        found,
        best,
        *scratch,
    )
    return best


@kernel
def _rerank(
    points: Array,
    norm: tuple[int, ...],
    queries: Array,
    skipped: Array,
    found: Candidates,
    best: Shortlist,
    measured: Array,
    names: Array,
    order: Array,
) -> None:
    (distances, indices, floor), width = best, best.distances.shape[1]
    for query in range(len(queries)):
        count, offered, own = long(0), item(found.fill, query), np.int32(item(skipped, query))
        ahead = item(found.start, min(query + 4, len(queries) - 1))
        for i in range(0, offered, LANES):
            v.prefetch(found.names, min(ahead + i, len(found.names) - 1))
            some = load(found.names, item(found.start, query) + i, LANES)
            chosen = (v.bits(some < own) | v.bits(some > own)) & first_lanes(offered - i)
            v.store_chosen(names, count, some, chosen)
            count += v.count_bits(chosen)
        store(names, count, v.splat(item(names, 0) if count else np.int32(0), 8))
        low, high = v.splat(np.inf, 4), v.splat(0.0, 4)
        for i in range(0, count, 4):
            four = _measure(queries, query, points, names, i, norm)
            store(measured, i, four)
            low, high = v.minimum(low, four), v.maximum(high, four)
        place = _argsort(measured, count, v.least(low), v.most(high), order)
        for i in range(min(count, width)):
            put(distances, query * width + i, item(measured, item(order, i) & place))
            put(indices, query * width + i, item(names, item(order, i) & place))
        for i in range(count, width):
            put(distances, query * width + i, np.inf)
            put(indices, query * width + i, 0)
        if count > width:
            put(floor, query, min(item(floor, query), item(measured, item(order, width) & place)))


@inline
def _argsort(values: Array, count: int, low: float, high: float, order: Array) -> int:
    """Sort the places of values that are not negative. Returns the mask of the place in each of ``order``.

    Such floats are ordered as their bits are. The leading bits that differ go above the place in one
    32-bit integer, which a sorting network can handle. Values that agree in those are sorted afterwards.
    """
    base, place_bits = np.float64(low).view(np.int64), v.bit_length(count)
    dropped = max(0, v.bit_length(np.float64(high).view(np.int64) - base) + place_bits - 31)
    for i in range(0, count, LANES):
        leading = v.convert((v.reinterpret(load(values, i, LANES), np.int64) - base) >> dropped, np.int32)
        places = v.lane_numbers(LANES) + i
        keys = v.where(places < count, leading << place_bits | places, LAST)
        store(order, i, v.exchange(keys, 1, 3, 1, 7, 2, 1))
        if LANES > 8:
            store(order, i, v.exchange(load(order, i, LANES), 15, 4, 2, 1))
    _merge(order, count)
    if _agree(order, count, place_bits, long(1)):
        _untangle(values, order, count, place_bits)
    return (1 << place_bits) - 1


@inline
def _merge(keys: Array, count: int) -> None:
    """Bitonic merges of sorted registers. Every step ascends, so registers past the end can be left out."""
    half = LANES
    while half < count:
        for upper in range(half, count, LANES):
            if upper & half:
                lower = upper ^ (2 * half - LANES)
                a, b = load(keys, lower, LANES), v.reverse(load(keys, upper, LANES))
                store(keys, lower, v.minimum(a, b))
                store(keys, upper, v.reverse(v.maximum(a, b)))
        step = half >> 1
        while step >= LANES:
            for upper in range(step, count, LANES):
                if upper & step:
                    a, b = load(keys, upper - step, LANES), load(keys, upper, LANES)
                    store(keys, upper - step, v.minimum(a, b))
                    store(keys, upper, v.maximum(a, b))
            step >>= 1
        for i in range(0, count, LANES):
            store(keys, i, v.exchange(load(keys, i, LANES), 8, 4, 2, 1))
        half *= 2


@inline
def _agree(keys: Array, count: int, place_bits: int, apart: int) -> bool:
    """Whether any two sorted keys this far apart have the same leading bits."""
    same = 0
    for i in range(0, count - apart, LANES):
        a, b = load(keys, i, LANES) >> place_bits, load(keys, i + apart, LANES) >> place_bits
        same |= v.bits(a >= b) & first_lanes(count - apart - i)
    return same != 0


@rarely
def _untangle(values: Array, order: Array, count: int, place_bits: int) -> None:
    """Shell's sort, from a gap that suits the longest run of agreeing keys."""
    gap, place = 1, (1 << place_bits) - 1
    while _agree(order, count, place_bits, 16 * gap):
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            key = item(order, i)
            while i >= gap and item(values, item(order, i - gap) & place) > item(values, key & place):
                put(order, i, item(order, i - gap))
                i -= gap
            put(order, i, key)
        gap //= 3
