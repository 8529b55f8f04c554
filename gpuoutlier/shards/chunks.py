"""The caller's rows in runs that fit a task: checked, scaled, and thinned of copies."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import arrays as ax
from .. import devices, inputs, scaling
from ..arrays import Array
from ..inputs import Table
from ..run import MIB, slices
from .pool import Handle, Pool, Work, cut, field

LARGEST_CHUNK = 512 * MIB
SIGN = np.uint64(1 << 63)


class Source(Protocol):
    """Rows that can be had a run at a time, and the way back for results."""

    name: str
    shape: tuple[int, int]
    columns: Sequence[Hashable] | None

    def blocks(self, parts: Sequence[slice]) -> list[Handle]: ...

    def result(self, values: Callable[[int], Handle], parts: Sequence[slice]) -> Any:
        """The caller's kind of result, from the values of each part."""

    def picked(self, positions: Array, scores: Array) -> tuple[Any, Any]: ...


class TableSource:
    """Rows in this process: in memory, on a device or in a mapped file."""

    def __init__(self, pool: Pool, table: Table) -> None:
        self.name, self.shape, self.columns = table.name, table.values.shape, table.columns
        self._pool, self._values, self._table = pool, table.values, table._replace(values=None)

    def blocks(self, parts: Sequence[slice]) -> list[Handle]:
        values, self._values = self._values, None  # a graph must not keep the input alive
        return self._pool.map(lambda part: self._pool.put(values[part, :]), parts, "sending")

    def result(self, values: Callable[[int], Handle], parts: Sequence[slice]) -> Any:
        first = self._pool.fetch(values(0))
        result = np.empty((self.shape[0], *first.shape[1:]), first.dtype)
        result[parts[0]] = first
        del first

        def fill(i: int) -> None:
            result[parts[i]] = self._pool.fetch(values(i))

        self._pool.map(fill, range(1, len(parts)), "collecting")
        return self._table.like_input(result)

    def picked(self, positions: Array, scores: Array) -> tuple[Any, Any]:
        return self._table.picked(positions, scores)


class Rows(NamedTuple):
    """Points as the search sees them."""

    points: Array
    weights: Array
    """How many of the caller's rows each stands for."""
    numbers: Array
    """Which of the caller's rows each is."""

    def part(self, rows: slice) -> "Rows":
        return Rows(*(cut(values, rows) for values in self))


class Chunk(NamedTuple):
    rows: Rows
    slots: Array
    """For each of the caller's rows, the one of ``rows`` that stands for it."""
    magnitude: float

    @property
    def summary(self) -> tuple[int, int, float]:
        return len(self.rows.points), self.rows.points[0].nbytes, self.magnitude


def parts_of(source: Source, memory: int, result_bytes: int) -> list[slice]:
    """Runs of rows that one task can prepare, or hand results of this size a row back for."""
    rows, columns = source.shape
    return slices(rows, min(memory, LARGEST_CHUNK) // max(40 * columns + 200, 4 * result_bytes))


class Chunks:
    """A source's rows. Of the copies of a row, each chunk keeps the first ``copies``."""

    def __init__(self, pool: Pool, source: Source, parts: list[slice], copies: int, *, learn: bool) -> None:
        self.pool, self.source, self.parts = pool, source, parts
        blocks = source.blocks(parts)
        if learn and (scale := pool.work.settings.scale):
            fold = functools.partial(self._fold, blocks)
            ranked = functools.partial(_ranked, fold, source.shape[1], pool.work.memory)
            pool.work = pool.work._replace(scaling=scaling.learn_from(fold, ranked, source.shape[0], scale))

        def prepare(i: int) -> tuple[Handle, Handle, tuple[int, int, float]]:
            chunk = pool.submit(
                _prepare, blocks[i], work=pool.work, table=self._table(i), first=parts[i].start, copies=copies
            )
            blocks[i] = None
            return *store(pool, chunk), pool.fetch(pool.submit(field, chunk, name="summary"))

        rows, slots, summaries = zip(*pool.map(prepare, range(len(parts)), "reading"), strict=True)
        self.rows: list[Handle] = list(rows)
        self.slots: list[Handle] = list(slots)
        self.sizes: list[int] = [size for size, _, _ in summaries]
        self.row_bytes: int = max(row_bytes for _, row_bytes, _ in summaries)
        self.magnitude: float = max(magnitude for _, _, magnitude in summaries)

    def by_row(self, values: Callable[[int], Sequence[Handle]]) -> Callable[[int], Handle]:
        """For each chunk, a value for each of the caller's rows, from pieces with one for each kept row."""
        return lambda i: self.pool.submit(_by_row, self.slots[i], *values(i))

    def _table(self, i: int) -> Table:
        """A chunk's name is such that the row numbers in its messages are true."""
        part, name = self.parts[i], self.source.name
        name += f"[{part.start}:{part.stop}]" if part.start else ""
        return Table(name, None, ax.to_numpy, self.source.columns)

    def _fold(
        self,
        blocks: list[Handle],
        measure: Callable[[Array], Array],
        combine: Callable[[Array, Array], Array],
    ) -> Array:
        pool, lock, total = self.pool, threading.Lock(), None

        def step(i: int) -> None:
            nonlocal total
            task = pool.submit(
                _measure, blocks[i], work=pool.work, table=self._table(i), how=(measure, combine)
            )
            found = pool.fetch(task)
            with lock:
                total = found if total is None else combine(total, found)

        pool.map(step, range(len(blocks)), "scaling")
        return total


def store(pool: Pool, chunk: Handle) -> tuple[Handle, Handle]:
    """Keep a chunk's rows and its slots apart, since the slots are needed for longer."""
    rows, slots = (pool.keep(pool.submit(field, chunk, name=name)) for name in ("rows", "slots"))
    return rows, slots


def _prepare(block: Array, *, work: Work, table: Table, first: int, copies: int) -> Chunk:
    with work.running() as (space, run):
        points, magnitude = space.points(*space.floats(table._replace(values=block), run), table.name, run)
        leaders = devices.choose_engine(points, 0, 1, work.settings.engine).leaders(points, run)
        points, leaders = ax.to_numpy(points), ax.to_numpy(leaders)
    every = np.arange(len(points))
    kept = leaders == every
    if copies > 1 and not kept.all():
        order = np.argsort(leaders, kind="stable")
        kept[order] = every - ax.run_firsts(ax.run_starts(leaders[order])) < copies
    slots = (np.cumsum(kept, dtype=np.int32) - 1)[np.where(kept, every, leaders)]
    rows = Rows(ax.take(points, every[kept]), np.bincount(slots).astype(np.int32), first + every[kept])
    return Chunk(rows, slots, magnitude)


def _by_row(slots: Array, *values: Array) -> Array:
    return ax.take(ax.join(values), slots)


def _measure(block: Array, *, work: Work, table: Table, how: tuple[Any, Any]) -> Array:
    with work.running() as (_, run):
        x = inputs.as_floats(ax.to_numpy(block), run)
        inputs.finite_magnitude(x, table, run)
        return scaling.fold(x, run, *how)


def _ranked(fold: scaling.Fold, columns: int, memory: int, ranks: Sequence[int]) -> Array:
    """Each column's values at these sorted places, found exactly by a few bits in each pass."""
    bits = next((b for b in (8, 4, 2) if 256 * len(ranks) * columns * 2**b <= memory), 1)
    keys = np.zeros((len(ranks), columns), np.uint64)
    remaining = np.array(ranks)[:, None, None]
    for shift in range(64 - bits, -1, -bits):
        counts = fold(functools.partial(_digit_counts, keys, shift, bits), np.add)
        before = np.cumsum(counts, axis=2) <= remaining
        remaining = remaining - (counts * before).sum(axis=2, keepdims=True)
        keys = keys << np.uint64(bits) | before.sum(axis=2).astype(np.uint64)
    return np.where(keys >= SIGN, keys ^ SIGN, ~keys).view(np.float64)


def _digit_counts(known: Array, shift: int, bits: int, x: Array) -> Array:
    """Among the values whose keys start with the ``known`` bits, how often each next digit occurs."""
    keys = np.add(x, 0.0, dtype=np.float64).view(np.uint64)
    keys = np.where(keys >= SIGN, ~keys, keys | SIGN) >> np.uint64(shift)  # these sort as the floats do
    bins = (keys % np.uint64(2**bits)).view(np.int64) + np.arange(x.shape[1]) * 2**bits
    keys >>= np.uint64(bits)
    counts = [np.bincount(bins[keys == start], minlength=x.shape[1] * 2**bits) for start in known]
    return np.reshape(counts, (*known.shape, -1))
