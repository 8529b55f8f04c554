"""From a caller's arguments to a pool and its sources."""

from typing import Any

import numpy as np

from .. import inputs, job
from ..inputs import Table
from ..job import Settings, Space
from ..run import Run
from .chunks import Source, TableSource
from .pool import LocalPool, Pool


def in_process(
    space: Space, run: Run, x: Table, reference: Table | None
) -> tuple[Pool, Source, Source | None]:
    pool = LocalPool(space, run, held=x.copied + (reference.copied if reference else 0))
    return pool, TableSource(pool, x), reference and TableSource(pool, reference)


def on_cluster(client: Any, settings: Settings, x: Any, reference: Any) -> tuple[Pool, Source, Source | None]:
    from .cluster import ClusterPool
    from .lazy import LazySource

    pool = ClusterPool(client, settings)

    def source(rows: Any, name: str, columns: Any) -> Source:
        if hasattr(rows, "__dask_graph__"):
            return LazySource(pool, rows, name, columns)
        return TableSource(pool, inputs.read(rows, name, columns))

    known = None if reference is None else source(reference, "reference", None)
    rows = source(x, "x", known and known.columns)
    if known is not None:  # refuses different widths
        job.read_tables(np.zeros((1, rows.shape[1])), np.zeros((1, known.shape[1])))
    return pool, rows, known
