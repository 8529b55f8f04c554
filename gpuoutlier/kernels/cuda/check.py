"""A small trial of every kernel against the array engine, before a device is trusted with a job."""

from collections.abc import Callable

import numpy as np

from ... import arrays as ax
from ...arrays import Array
from ...run import Run
from .. import EUCLIDEAN, Queries, array
from .index import DeviceIndex
from .rows import leaders, pair_distances

ROWS = 600
# Columns and k: each filter, and a list that takes one merge and one that takes two.
TRIALS = (3, 40), (72, 4)


def disagreement(move: Callable[[Array], Array]) -> str | None:
    """What the kernels get wrong on the device that ``move`` brings arrays to, or None."""
    run, every = Run(1, progress=False), np.arange(ROWS)
    for columns, k in TRIALS:
        x = np.random.default_rng(0).normal(100, 1, (ROWS, columns)).astype(np.float32)
        copies = x[every % 257]
        if not np.array_equal(ax.to_numpy(leaders(move(copies), run)), array.leaders(copies, run)):
            return "identical rows"
        index = DeviceIndex(move(x), move(every), 1.0, EUCLIDEAN, run)
        if not np.array_equal(np.sort(ax.to_numpy(index.order)), every):
            return "the partition"
        plain = array.partition(ax.to_numpy(index.points), every, 1.0, EUCLIDEAN, run)
        queries = Queries(plain.points, every, own=True)
        truth = (
            plain.plan(queries, k, run).searches[0](queries, k, k, None).distances[np.argsort(plain.order)]
        )
        queries = Queries(index.points, move(every), own=True)
        found = index.plan(queries, k, run).searches[0](queries, k, k, None)
        if not (_agree(found.distances, truth) and _agree(found.floor, truth[:, -1])):
            return f"the neighbours of rows with {columns} columns"
        if not _agree(
            pair_distances(index.points, queries.home, index.points, found.indices, EUCLIDEAN, run), truth
        ):
            return "the distances of listed pairs"
    return None


def _agree(found: Array, truth: Array) -> bool:
    return bool(np.allclose(ax.to_numpy(found), truth, rtol=1e-12, atol=0))
