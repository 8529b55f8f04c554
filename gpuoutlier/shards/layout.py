"""The reference as shards: each a ``Dataset`` of all the rows in one region."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import arrays as ax
from .. import devices
from ..arrays import Array
from ..inputs import MOST_ROWS
from ..metrics import METRICS
from ..run import OverMemory, size_text
from ..search.dataset import TOP_EXPONENT, Dataset
from ..search.exact import Searcher
from . import regions
from .chunks import Chunks, Rows, store
from .pool import Handle, Pool, Work, cut, edges_of, field
from .regions import Boxes, Regions

LEAST_MEMORY = 2**20
MOST_SHARDS = 1024
# Regions come from a sample, so some get more than their share of the rows.
SLACK = 1.5
SAMPLE_PER_SHARD = 1024


class Shard:
    ranges: Any = None
    """The search by radius, in the copy of a shard that ``db`` makes."""

    def __init__(self, dataset: Dataset, numbers: Array, columns: Array, points: Array) -> None:
        self.dataset = dataset
        self.numbers, self.positions = numbers, ax.to_numpy(dataset.positions)
        """For each kept row, which of the caller's it is, and its distinct row here."""
        boxed = [points[:, column] for column in columns]
        corners = [side.min() for side in boxed], [side.max() for side in boxed]
        self.summary = zlib.crc32(self.positions, zlib.crc32(points)), dataset.distinct, *corners
        self._bytes = 2 * int(points.nbytes) + 64 * len(points)

    def __sizeof__(self) -> int:
        """Dask goes by this when it moves or spills a value."""
        return self._bytes


def shard_count(pool: Pool, total: int, rows: int, row_bytes: int, result_bytes: int, chunks: int) -> int:
    """How many shards the kept ``rows`` need. Refuses a job that would be all bookkeeping."""
    size, memory = rows * max(3 * row_bytes + 200, 4 * result_bytes), pool.work.memory
    fits = size <= pool.worker_memory and rows <= MOST_ROWS
    count = 1 if fits else math.ceil(SLACK * max(size / memory, rows / MOST_ROWS))
    # Each chunk and each shard has a few handles, and each pair of them a count.
    if (
        memory < LEAST_MEMORY
        or count > MOST_SHARDS
        or (chunks + count) * 2048 + 16 * chunks * count > memory / 4
    ):
        raise OverMemory(
            f"{size_text(memory)} of memory for a task is too little for {total:,} rows: a job in shards "
            f"needs at least {size_text(LEAST_MEMORY)}, at most {MOST_SHARDS:,} shards, and room to keep "
            "track of them; raise memory="
        )
    return count


class Shards:
    """A distinct row's *name* is its position in its shard plus that shard's entry in ``edges``."""

    def __init__(self, chunks: Chunks, count: int, k: int) -> None:
        self.pool = pool = chunks.pool
        self.chunks, self.size = chunks, chunks.source.shape[0]
        self.regions = _learn_regions(chunks, count)
        self.count = count = self.regions.size

        def split(i: int) -> tuple[Array, Callable[[int], Handle]]:
            sorted_ = pool.submit(_split, chunks.rows[i], chunks.slots[i], regions=self.regions)
            rows, chunks.slots[i] = store(pool, sorted_)
            sizes, chunks.rows[i] = pool.fetch(pool.submit(field, sorted_, name="sizes")), None
            return sizes, pool.deal(Rows.part, rows, edges_of(sizes))

        sizes, pieces = zip(*pool.map(split, range(len(chunks.sizes)), "splitting"), strict=True)
        self._sizes = np.stack(sizes)
        """How many rows each chunk sent to each shard."""
        work = pool.work if count > 1 else pool.work._replace(memory=pool.worker_memory)

        def build(j: int) -> tuple[Handle, list[Any]]:
            shard = pool.spread(
                _build,
                *(pieces[i](j) for i in np.flatnonzero(self._sizes[:, j])),
                work=work,
                magnitude=chunks.magnitude,
                columns=self.regions.columns,
                k=k,
            )
            checksum, *summary = pool.fetch(pool.submit(field, shard, name="summary"))
            return pool.keep(pool.submit(_unchanged, shard, checksum=checksum)), summary

        self.handles, summaries = zip(*pool.map(build, range(count), "indexing"), strict=True)
        distinct, low, high = zip(*summaries, strict=True)
        self.sizes: Sequence[int] = distinct
        self.edges = edges_of(distinct)
        self.distinct = int(self.edges[-1])
        unit = 2.0 ** min(TOP_EXPONENT - math.frexp(chunks.magnitude)[1], 1000)
        corners = (np.array(corner, dtype=np.float64) for corner in (low, high))
        self.boxes = Boxes(
            self.regions.columns, next(corners), next(corners), METRICS[work.settings.metric], unit
        )

    def by_row(self, values: Callable[[int], Sequence[Handle]]) -> Callable[[int], Handle]:
        """For each chunk, a value for each of the caller's rows, from each shard's for its distinct rows."""
        pool = self.pool

        def send_back(j: int) -> Callable[[int], Handle]:
            kept = pool.keep(pool.submit(_by_kept_row, self.handles[j], *values(j)))
            return pool.deal(cut, kept, edges_of(self._sizes[:, j]))

        pieces = pool.map(send_back, range(self.count))
        return self.chunks.by_row(lambda i: [pieces[j](i) for j in np.flatnonzero(self._sizes[i])])


def _learn_regions(chunks: Chunks, count: int) -> Regions:
    """From a sample, which stays on the workers."""
    pool, rows = chunks.pool, sum(chunks.sizes)
    if count == 1:
        return Regions(np.arange(1), [], [], [])

    def sample(size: int, columns: Array | None) -> list[Handle]:
        share = min(1.0, size / rows)
        return pool.map(
            lambda i: pool.submit(_sample, chunks.rows[i], share=share, seed=i, columns=columns),
            range(len(chunks.rows)),
        )

    few = min(1024, pool.work.memory // (16 * chunks.row_bytes))
    columns = pool.fetch(pool.submit(regions.widest_columns, *sample(few, None)))
    many = min(SAMPLE_PER_SHARD * count, pool.work.memory // (48 * (len(columns) + 1)))
    resolution = METRICS[pool.work.settings.metric].resolution
    return pool.fetch(  # type: ignore[no-any-return]
        pool.submit(
            regions.learn, *sample(many, columns), columns=columns, count=count, resolution=resolution
        )
    )


def _sample(rows: Rows, *, share: float, seed: int, columns: Array | None) -> Array:
    size = len(rows.points)
    points = rows.points[np.random.default_rng(seed).choice(size, math.ceil(share * size), replace=False)]
    return points if columns is None else regions.keys(points, columns)


class Split(NamedTuple):
    """A chunk in the order of its regions."""

    rows: Rows
    slots: Array
    sizes: Array


def _split(rows: Rows, slots: Array, *, regions: Regions) -> Split:
    found = regions.locate(rows.points)
    order = np.argsort(found, kind="stable")
    places = ax.put(np.empty(len(order), slots.dtype), order, np.arange(len(order)))
    sizes = np.bincount(found, minlength=regions.size)
    return Split(Rows(*(ax.take(values, order) for values in rows)), places[slots], sizes)


def _build(*pieces: Rows, work: Work, magnitude: float, columns: Array, k: int) -> Shard:
    with work.running() as (space, run):
        run.hold(2 * sum(piece.points.nbytes + 12 * len(piece.points) for piece in pieces), "one shard")
        points, weights, numbers = map(np.concatenate, zip(*pieces, strict=True))
        x = space.place.move(points)
        # As for a huge job: the choice for a small one depends on what its process has done before.
        engine = devices.choose_engine(x, MOST_ROWS, 1, work.settings.engine)
        dataset = Dataset(x, magnitude, space.metric, engine, run)
        shard = Shard(dataset, numbers, columns, points)
        if weights.max() > 1:
            dataset.counts = space.place.move(np.bincount(shard.positions, weights).astype(np.int64))
        # What an index prepares for its first search should be kept with it, not made at every visit.
        del x, points
        Searcher(dataset, dataset.queries, k, run, ties=False).map(lambda _: None, dataset.queries.home[:1])
        return shard


def _unchanged(shard: Shard, *, checksum: int) -> Shard:
    """Dask builds a lost shard again, and the names that are in use must still mean the same rows."""
    if shard.summary[0] != checksum:
        raise RuntimeError(
            "a shard that was lost with its worker came out differently the second time; "
            "the input must give the same rows whenever it is computed, on workers of one kind"
        )
    return shard


def _by_kept_row(shard: Shard, *values: Array) -> Array:
    return ax.take(ax.join(values), shard.positions)
