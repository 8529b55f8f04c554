"""Searching the tree for each query's nearest rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from .. import EUCLIDEAN, TIE, Queries
from . import vectors as v
from .compiler import inline, kernel, long
from .descent import Group, enter, next_leaf, next_query
from .exact import Candidates, accumulate
from .leaves import Leaves
from .lists import Lists, cut_back, select
from .splits import LEAF, Tree
from .tasks import constant, frozen
from .vectors import LANES, item, load, put


class Effort(NamedTuple):
    """When a walk gives up. A *step* is a box test, or half the scan of a leaf for four queries."""

    budget: int = 2**40
    """Distances for each query of a group. All of them then have the floor 0."""
    patience: float = math.inf
    """Steps on behalf of one query. That query then has no candidates."""


def walk(
    tree: Tree, leaves: Leaves, norm: int, queries: Queries, k: int, room: int, effort: Effort
) -> tuple[Candidates, int, int]:
    """Up to ``room`` candidates for each query, and how many distances and steps they took."""
    size, lists = queries.size, Lists.empty(LEAF + 1, room, leaves.values.dtype, min(queries.size, LEAF) + 1)
    lists.limit[LEAF], lists.due[LEAF] = -1, 1  # the idle query
    names = np.empty(size * room + LANES, np.int32)
    found = Candidates(names, np.empty(size, np.int64), np.empty(size, np.int32), np.empty(size))
    rows = frozen(queries.points), frozen(queries.home, np.int64)
    scratch = Group.empty(tree, leaves), lists, lists.scratch()
    distances, steps = _walk(tree, leaves, constant(norm), *rows, k + queries.own, effort, *scratch, found)
    return found, distances, steps


@kernel
def _walk(
    tree: Tree,
    leaves: Leaves,
    norm: tuple[int, ...],
    points: Array,
    home: Array,
    rank: int,
    effort: Effort,
    group: Group,
    lists: Lists,
    scratch: Array,
    found: Candidates,
) -> tuple[int, int]:
    first = written = distances = steps = long(0)
    while first < len(home):
        size, top = enter(group, tree, leaves, points, home, first, len(home), norm)
        v.store(lists.limit, 0, v.where(v.lane_numbers(LEAF) < size, v.zeros(lists.limit, LEAF) + np.inf, -1))
        v.store(lists.fill, 0, v.zeros(lists.fill, LEAF))
        v.store(lists.due, 0, v.zeros(lists.due, LEAF) + min(rank + rank // 2 + 4, lists.room))
        allowed, complete, last = distances + size * max(effort.budget, rank), True, False
        spent = v.splat(np.float32(0), LEAF)
        while not last:
            limits = load(lists.limit, 0, LEAF)
            leaf, wanting, top, tests = next_leaf(group, tree, leaves, top, limits, norm)
            complete, asking = wanting == 0, v.count_bits(wanting)
            last, due, cost = complete or distances >= allowed, (1 << size) - 1, tests + (asking + 3) // 4 * 2
            steps += cost
            if not last:
                start, rows = item(tree.starts, leaf), item(tree.starts, leaf + 1) - item(tree.starts, leaf)
                distances += rows * asking
                due = _scan(leaves.values, start, rows, points.shape[1], group.values, wanting, lists, norm)
                spent = v.where(load(group.gaps, top * LEAF, LEAF) < limits, spent + cost / asking, spent)
                if v.bits(spent > effort.patience):
                    v.store(lists.limit, 0, v.where(spent <= effort.patience, limits, -1))
            while due:
                q, due = next_query(due)
                slack = 1 + (rank >> 4) if last else 4 + (rank >> 2)
                key = select(
                    lists.keys, q * lists.keys.shape[1], long(item(lists.fill, q)), rank, slack, scratch
                )
                cut_back(lists, q, _limit(key, group.relative, item(group.shift, q), norm), rank, scratch)
        for q in range(size):
            for i in range(0, item(lists.fill, q), LANES):
                v.store(found.names, written + i, load(lists.names, q * lists.names.shape[1] + i, LANES))
            floor = _root(max(item(lists.limit, q), 0), norm) * (1 - group.relative) - item(group.shift, q)
            put(found.floor, first + q, max(floor, 0.0) / leaves.frame.scale if complete else 0.0)
            put(found.start, first + q, written)
            put(found.fill, first + q, item(lists.fill, q))
            written += item(lists.fill, q)
        first += size
    return distances, steps


@inline
def _root(power: float, norm: tuple[int, ...]) -> float:
    return np.sqrt(np.float64(power)) if len(norm) == EUCLIDEAN else np.float64(power)


@inline
def _limit(key: float, relative: float, shift: float, norm: tuple[int, ...]) -> float:
    """Past the k-th key by its error, by its ties, and by the error of the floor."""
    reach = _root(key, norm) * (1 + 2.5 * relative + 2 * TIE) + 2.1 * shift
    return reach * reach if len(norm) == EUCLIDEAN else reach


@inline
def _scan(
    values: Array,
    start: int,
    rows: int,
    columns: int,
    group: Array,
    wanting: int,
    lists: Lists,
    norm: tuple[int, ...],
) -> int:
    """Offer a leaf to the queries that want it. Returns the bits of those whose lists are due."""
    names, real, due = v.lane_numbers(LEAF) + start, (1 << rows) - 1, 0
    while wanting:
        a, wanting = next_query(wanting)
        b, wanting = next_query(wanting)
        c, wanting = next_query(wanting)
        d, wanting = next_query(wanting)
        pa = pb = pc = pd = v.zeros(values, LEAF)
        for j in range(columns):
            theirs = load(values, start * columns + j * rows, LEAF)
            pa = accumulate(pa, theirs - item(group, j * LEAF + a), norm)
            pb = accumulate(pb, theirs - item(group, j * LEAF + b), norm)
            pc = accumulate(pc, theirs - item(group, j * LEAF + c), norm)
            pd = accumulate(pd, theirs - item(group, j * LEAF + d), norm)
        due |= _offer(lists, a, pa, names, real) | _offer(lists, b, pb, names, real)
        due |= _offer(lists, c, pc, names, real) | _offer(lists, d, pd, names, real)
    return due


@inline
def _offer(lists: Lists, q: int, powers: Any, names: Any, real: int) -> int:
    near, fill = v.bits(powers < item(lists.limit, q)) & real, item(lists.fill, q)
    at = min(q, len(lists.keys) - 1) * lists.keys.shape[1] + fill  # the idle query has the last list
    v.store_chosen(lists.keys, at, powers, near)
    v.store_chosen(lists.names, at, names, near)
    put(lists.fill, q, fill + v.count_bits(near))
    return long(fill + v.count_bits(near) >= item(lists.due, q)) << q
