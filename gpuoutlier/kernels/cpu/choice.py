"""Choosing between the tree and the filter, from a small trial on the data.

The trial counts work and times nothing, so the choice does not depend on what else the machine is
doing. Costs are nanoseconds a query on one core. Only their ratios matter.
"""

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...run import Run
from .. import EUCLIDEAN, Queries
from .compiler import AVX512, VNNI
from .exact import rerank
from .filter import Aim, Sifter
from .rounding import round_rows
from .splits import LEAF
from .vectors import LANES
from .walk import Effort, walk

if TYPE_CHECKING:
    from .index import TreeIndex

FORCED: str | None = None
"""Set to "tree" or "filter", this overrules the trial. It is there to measure the trial against."""

FEWEST_QUERIES, FEWEST_COLUMNS, MOST_COLUMNS = 16, 5, 2**16
TRIAL = 1.5e6
"""A whole job that costs less does not repay the trial."""
USUAL_T: dict[type, float] = {np.int8: 2**-6, np.int16: 2**-13}


class Route(NamedTuple):
    """One way to search, and its cost."""

    dtype: type
    """A float is the tree, and an integer the filter."""
    cost: float
    aim: Aim | None = None
    spare: int = 0
    """How many more than k candidates nearly all queries will have."""
    patience: float = math.inf
    """How many steps the tree spends on a query before it leaves that one to the filter."""

    def room(self, width: int) -> int:
        return (width + self.spare) * 3 // 2 + 32


STRAYS = Route(np.int16, 0.0, Aim(USUAL_T[np.int16]), 64)
"""For the queries that the tree gives up on: those far from all else, which no box excludes."""


def step_cost(columns: int) -> float:
    return 10 + 0.9 * columns


def scan_cost(rows: float, columns: int) -> float:
    """Of that many distances in the tree, with their share of box tests."""
    return rows * step_cost(columns) * 1.6 / LEAF


def pair_cost(dtype: type, columns: int) -> float:
    """Without AVX-512's registers and masks a key costs more, and without VNNI a product does."""
    words = -(-columns // 8) * 2 * np.dtype(dtype).itemsize
    return ((0.035 if AVX512 else 0.125) + (0.0085 if VNNI else 0.012) * words) * 16 / LANES


def rounding_cost(rows: int, columns: int) -> float:
    """Of setting the filter up, for all queries together."""
    return 3e6 + rows * (20 + columns / 2)


def measure_cost(index: "TreeIndex") -> float:
    """Of one more candidate, from its list to its exact distance."""
    return 25 + index.points[0].nbytes / 50


def choose(index: "TreeIndex", queries: Queries, k: int, run: Run) -> list[Route]:
    """The routes to take, in rising precision."""
    n, columns = index.points.shape
    least_walk = 100 + 5 * k + scan_cost(8 * k + 4 * LEAF, columns)
    if index.norm != EUCLIDEAN or columns > MOST_COLUMNS or FORCED == "tree":
        return _tree(least_walk)
    if not FORCED and (columns < FEWEST_COLUMNS or queries.size < FEWEST_QUERIES):
        return _tree(least_walk)
    if not FORCED and queries.size * scan_cost(n, columns) < TRIAL:
        return _tree(least_walk + scan_cost(n, columns))
    if run.room(wanted := 4 * n * (columns + 24), shared=True) < wanted:
        return _tree(scan_cost(n, columns))

    def sifting(dtype: type, pairs: float = n / 2 if queries.own else n) -> float:
        rounding = 0 if index.has(dtype) else rounding_cost(n, columns) / queries.size
        return pairs * pair_cost(dtype, columns) + 700 + 16 * k + rounding

    # 8 bits leave more candidates to measure. They are not tried if half as many again would undo them.
    saving = sifting(np.int16) - sifting(np.int8)
    dtypes: list[type] = [np.int8, np.int16] if VNNI and saving > k / 2 * measure_cost(index) else [np.int16]

    @functools.cache
    def walking() -> Route:
        for leaves in sorted({3, min(3 + queries.size // 4000, 32)}):
            cost, hopeless = _try_tree(index, queries, k, leaves, 2 * sifting(dtypes[0]), run)
            if hopeless > 0.95:
                break
        cost += hopeless * sifting(np.int16, n)
        return Route(np.float32, cost, patience=(4 * cost + 2 * sifting(np.int16, n)) / step_cost(columns))

    routes = [walking()] if not FORCED and sifting(dtypes[0]) > least_walk else []
    for dtype in dtypes:
        if all(sifting(dtype) < route.cost for route in routes):
            route, failing = _try_filter(index, queries, k, dtype, run)
            routes += [walking()] if failing > 0.1 and not FORCED else []
            retry = sifting(dtype, n) + sifting(np.int16, n) + scan_cost(n, columns) * (dtype is np.int16)
            routes.append(route._replace(cost=route.cost + sifting(dtype) + failing * retry))
    best = min(routes, key=lambda route: route.cost)
    if best.aim is None:
        return [best, Route(np.float64, 2 * best.cost)]
    again = best._replace(spare=4 * best.spare + k, aim=Aim(best.aim.t, caution=8.0))
    finer = again._replace(dtype=np.int16, aim=Aim(best.aim.t / 32, caution=8.0))
    return [best, again, *[finer] * (best.dtype is np.int8), *_tree(scan_cost(n, columns))]


def _tree(cost: float) -> list[Route]:
    return [Route(np.float32, cost), Route(np.float64, 2 * cost)]


def _try_tree(
    index: "TreeIndex", queries: Queries, k: int, count: int, most: float, run: Run
) -> tuple[float, float]:
    """Walk the queries of a few leaves. Returns the cost, and the share given up at ``most``."""
    step = step_cost(index.points.shape[1])
    homes = queries.home[(2 * np.arange(count) + 1) * queries.size // (2 * count)]
    leaves = np.searchsorted(index.starts, homes, "right")
    edges = np.searchsorted(queries.home, index.starts[np.stack([leaves - 1, leaves], axis=1)])
    rows = np.unique(np.concatenate([np.arange(first, min(stop, first + LEAF)) for first, stop in edges]))
    packed, effort = index.leaves(np.float32, run), Effort(patience=most / step)
    found, _, steps = walk(index.tree, packed, index.norm, queries.part(rows), k, 2 * k + 32, effort)
    return 100 + 5 * k + steps * step / len(rows), float(np.mean(found.fill == 0))


def _try_filter(index: "TreeIndex", queries: Queries, k: int, dtype: type, run: Run) -> tuple[Route, float]:
    """Find many neighbours of a few queries, and count those that rounding would not tell from the k-th.

    Returns the route, with the cost of measuring those, and the share of queries with too many.
    """
    n, reference = len(index.points), index.filter(dtype, run)
    some = queries.part(np.arange(count := min(queries.size, 24)) * queries.size // count)
    width = min(6 * k + 100, n - queries.own) or 1
    found = Sifter(reference, Aim(USUAL_T[dtype])).sift(some, width, width + 1, run)
    near = rerank(index.points, index.norm, some, found, width)
    squares = (near.distances * reference.frame.scale) ** 2
    kth = squares[:, min(k, width) - 1, None]
    ours = round_rows(some.points, np.arange(count), reference.frame, dtype, run)
    errors = ours.error[:count, None]
    t = float(np.clip(np.median(2 * np.sqrt(errors / np.maximum(kth, errors))), 1e-6, 0.1))
    # Rounding errors seldom line up with a pair's difference. See how far they do, near the k-th row.
    edge = slice(max(0, min(k, width) - 4), k + 4)
    theirs = round_rows(index.points, near.indices[:, edge].ravel(), reference.frame, dtype, run)
    gaps = theirs.values(dtype)[: near.indices[:, edge].size].reshape(count, -1, ours.values(dtype).shape[1])
    rounded = np.square(gaps - ours.values(dtype)[:count, None, :], dtype=np.float64).sum(axis=2)
    shares = np.clip((squares[:, edge] - rounded) / (t * rounded + 4 * errors / t), -1, 1)
    aim = Aim(t, float(np.clip(shares.mean() + 2.7 * shares.std(), 0.05, 1)))
    spare = (
        np.count_nonzero(
            (squares - 4 * errors / t * (1 + aim.noise)) * (1 - t * (1 + aim.noise)) <= kth, axis=1
        )
        - k
    )
    failing = (spare + k >= width) & (width < n - 1)
    spare = spare[~failing] if not failing.all() else spare
    cost = float(np.mean(spare)) * measure_cost(index)
    return Route(dtype, cost, aim, max(0, int(spare.max()))), float(failing.mean())
