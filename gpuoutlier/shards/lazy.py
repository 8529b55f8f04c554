"""Dask arrays and data frames as sources. Neither their rows nor their results come to the client."""

import uuid
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .. import arrays as ax
from .. import inputs
from ..arrays import Array
from .cluster import ClusterPool
from .pool import Handle, edges_of, recut


class LazySource:
    def __init__(self, pool: ClusterPool, x: Any, name: str, columns: Sequence[Hashable] | None) -> None:
        import dask

        self.name, self._pool, self._frame = name, pool, None
        if hasattr(x, "npartitions") and hasattr(x, "divisions"):
            self._frame = x.divisions, x.index._meta
            blocks, word = x.to_delayed(), "partition"
        elif not hasattr(x, "chunks"):
            raise TypeError(f"{name} is a Dask {type(x).__name__}; pass a Dask array or data frame")
        elif x.ndim not in (1, 2):
            raise ValueError(
                f"{name} has shape {x.shape}; pass (rows, columns), or a 1-D array for one column"
            )
        else:
            blocks, word = (x.rechunk({1: -1}) if x.ndim == 2 else x).to_delayed().ravel(), "block"
        read = dask.delayed(_read, pure=False, nout=3)
        outputs = [read(block, f"{word} {i} of {name}", columns) for i, block in enumerate(blocks)]
        handles = pool.client.compute([output for three in outputs for output in three])
        self._blocks, self._labels = handles[0::3], handles[1::3]
        heads = pool.map(pool.fetch, handles[2::3], "loading")
        self._edges = edges_of([rows for rows, _, _ in heads])
        if self._edges[-1] == 0:
            raise ValueError(f"{name} has no rows")
        _, width, self.columns = next(head for head in heads if head[0])
        self.shape = int(self._edges[-1]), width

    def blocks(self, parts: Sequence[slice]) -> list[Handle]:
        pool, blocks, self._blocks = self._pool, self._blocks, None
        return pool.map(lambda part: pool.keep(recut(pool, blocks, self._edges, part)), parts)

    def result(self, values: Callable[[int], Handle], parts: Sequence[slice]) -> Any:
        """A collection that is cut as the input was, and is already computed on the workers."""
        import dask.array as da

        pool, edges = self._pool, self._edges
        chunks = pool.map(lambda i: pool.keep(values(i)), range(len(parts)), "collecting")
        starts = edges_of([part.stop - part.start for part in parts])
        empty = pool.fetch(pool.submit(_empty, chunks[0]))
        as_series = self._frame is not None and empty.ndim == 1

        def block(i: int) -> Handle:
            part = slice(edges[i], edges[i + 1])
            found = (
                recut(pool, chunks, starts, part)
                if part.stop > part.start
                else pool.submit(_empty, chunks[0])
            )
            return pool.keep(pool.submit(_series, found, self._labels[i]) if as_series else found)

        blocks = pool.map(block, range(len(edges) - 1))
        if self._frame is not None and as_series:
            import dask.dataframe as dd

            divisions, index = self._frame
            return dd.from_delayed(blocks, meta=_series(empty, index), divisions=divisions, verify_meta=False)
        name, rest = f"gpuoutlier-{uuid.uuid4().hex}", empty.shape[1:]
        graph = {(name, i, *[0] * len(rest)): block for i, block in enumerate(blocks)}
        return da.Array(
            graph, name, (tuple(np.diff(edges).tolist()), *((size,) for size in rest)), meta=empty
        )

    def picked(self, positions: Array, scores: Array) -> tuple[Any, Any]:
        """NumPy arrays, but a frame's scores are a series with the labels of those rows."""
        if self._frame is None:
            return positions, scores
        pool, order = self._pool, np.argsort(positions)
        blocks = np.searchsorted(self._edges, positions[order], side="right") - 1
        first, *rest = pool.map(
            lambda i: pool.fetch(
                pool.submit(_at, self._labels[i], rows=positions[order][blocks == i] - self._edges[i])
            ),
            np.unique(blocks).tolist(),
        )
        return positions, _series(scores, first.append(rest)[np.argsort(order)])


def _read(block: Any, name: str, columns: Sequence[Hashable] | None) -> tuple[Array, Any, tuple[Any, ...]]:
    """A block's values, its row labels, and its rows, width and column names."""
    labels = getattr(block, "index", None)
    if len(block) == 0:
        return None, labels, (0, 0, None)
    table = inputs.read(block, name, columns)
    return ax.to_numpy(table.values), labels, (*table.values.shape, table.columns)


def _empty(values: Array) -> Array:
    return values[:0].copy()


def _at(labels: Any, *, rows: Array) -> Any:
    return labels[rows]


def _series(scores: Array, labels: Any) -> Any:
    return type(labels.to_series())(scores, index=labels, name="score")
