"""A batch of queries on its way through the shards."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE, Queries
from ..kernels import array as array_engine
from ..run import MIB, slices
from ..search.dataset import Dataset
from ..search.exact import Searcher
from ..search.neighborhoods import Neighborhoods
from . import nearest
from .chunks import Chunks, Rows
from .layout import Shard, Shards
from .nearest import Nearest
from .pool import Handle, Work, cut
from .regions import Boxes, Regions

# A task's memory holds a shard, a batch, and the scratch of a search.
SHARE = 1 / 3
LARGEST_BATCH = 256 * MIB
BATCHES_PER_LANE = 4


class Piece(NamedTuple):
    """Which queries make a batch."""

    group: int
    """Their shard, or for new rows their chunk."""
    part: slice
    among: Handle = None
    """The rows of the group that ``part`` counts, if not all."""


class Batch(NamedTuple):
    points: Array
    homes: Array
    """The shard that each query asks first."""
    nearest: Nearest


class Question(NamedTuple):
    queries: Array
    points: Array
    radius: Array


class Uncounted:
    """The reference of distances in which the copies are already written out."""

    counts, engine = None, array_engine


class Goal(NamedTuple):
    """A score from distances alone, and the least that is of interest."""

    score: Callable[[Neighborhoods], Array]
    cutoff: float = 0.0

    def scores(self, batch: Batch) -> Array:
        """Upper bounds until the search is complete."""
        queries, distances = batch.nearest.queries, batch.nearest.distances
        return self.score(Neighborhoods(Uncounted, distances.shape[1], queries, distances, None, None))  # type: ignore[arg-type]


class Search:
    """Searches the shards for the k nearest rows of their own rows, or of the ``new`` ones."""

    def __init__(self, shards: Shards, new: Chunks | None, k: int, *, named: bool) -> None:
        self.pool, self.shards, self.new, self.k, self.named = shards.pool, shards, new, k, named
        self.groups = new or shards
        row_bytes = k * (64 if named else 14) + 4 * shards.chunks.row_bytes + 100
        self.batch_rows = max(1, min(int(self.pool.work.memory * SHARE), LARGEST_BATCH) // row_bytes)

    def pieces(self) -> list[Piece]:
        """All the batches. Those that follow each other have different homes."""
        sizes, lanes = self.groups.sizes, self.pool.lanes
        most = self.batch_rows
        if lanes > 1:
            most = min(most, max(256, -(-sum(sizes) // (BATCHES_PER_LANE * lanes))))
        pieces = [Piece(group, part) for group, size in enumerate(sizes) for part in slices(size, most)]
        return sorted(pieces, key=lambda piece: piece.part.start / sizes[piece.group])

    def complete(self, piece: Piece, goal: Callable[[], Goal | None] = lambda: None) -> Handle:
        """The `Batch` of these queries, searched to the end. Those under the goal's cutoff stop early."""
        pool, shards, among = self.pool, self.shards, () if piece.among is None else (piece.among,)
        shape = {"part": piece.part, "k": self.k, "named": self.named}
        submit = pool.spread if shards.count == 1 else pool.submit
        if self.new is None:
            home, first = piece.group, int(shards.edges[piece.group])
            batch = submit(
                _at_home, shards.handles[home], *among, work=pool.work, home=home, first=first, **shape
            )
        else:
            batch = submit(_unasked, self.new.rows[piece.group], *among, regions=shards.regions, **shape)
        for boxes in [None] * (self.new is not None) + [shards.boxes] * (shards.count > 1):
            for wave in pool.fetch(pool.submit(waves, batch, boxes=boxes, goal=goal(), most=self.batch_rows)):
                answers = [
                    submit(
                        _answer,
                        shards.handles[shard],
                        pool.submit(ask, batch, shard=shard, boxes=boxes, goal=goal()),
                        work=pool.work,
                        first=int(shards.edges[shard]),
                        k=self.k,
                        named=self.named,
                    )
                    for shard in wave
                ]
                batch = pool.submit(_merge, batch, *answers, work=pool.work, own=self.new is None)
                del answers
                pool.wait(batch)
        return batch


def grouped(pieces: Sequence[Piece], values: Sequence[Handle]) -> Callable[[int], list[Handle]]:
    """The values of each group's batches, which come in order."""
    groups = defaultdict(list)
    for piece, value in zip(pieces, values, strict=True):
        groups[piece.group].append(value)
    return groups.__getitem__


def chosen(among: Array | None, part: slice) -> Array:
    return np.arange(part.start, part.stop) if among is None else cut(among, part)


def _at_home(
    shard: Shard, among: Array = None, *, work: Work, home: int, first: int, part: slice, k: int, named: bool
) -> Batch:
    with work.running(SHARE) as (space, run):
        dataset, rows = shard.dataset, space.place.move(chosen(among, part))
        searcher = Searcher(dataset, dataset.queries, k, run, ties=named)
        found = nearest.find(searcher, rows, np.arange(rows.shape[0]), first)
        points = ax.to_numpy(dataset.rows(rows))
    return Batch(points, np.full(len(points), home, np.int16), found)


def _unasked(rows: Rows, among: Array = None, *, regions: Regions, part: slice, k: int, named: bool) -> Batch:
    points = ax.take(rows.points, chosen(among, part))
    return Batch(points, regions.locate(points), Nearest.nothing(np.arange(len(points)), k, named=named))


def _radius(batch: Batch, goal: Goal | None) -> Array:
    """How far each query has yet to look: to its k-th row so far, or by CDOD's first rule not at all."""
    radius = batch.nearest.distances[:, -1] * (1 + TIE)
    return radius if goal is None else np.where(goal.scores(batch) < goal.cutoff, -1.0, radius)


class _Reach:
    """Which queries of a batch have to ask a shard: its box is within their radius, or it is their home."""

    def __init__(self, batch: Batch, boxes: Boxes | None, goal: Goal | None) -> None:
        self.homes, self.boxes, self.radius = batch.homes, boxes, _radius(batch, goal)
        if boxes is not None:
            self.sides = np.array(batch.points[:, boxes.columns].T, dtype=np.float64, order="C")
            self.gaps = boxes.gaps(self.sides.min(axis=1), self.sides.max(axis=1), slice(None))

    def shards(self) -> Array:
        """Those that any query may ask, the nearest first."""
        if self.boxes is None:
            return np.unique(self.homes)
        return np.argsort(self.gaps, kind="stable")[: np.count_nonzero(self.gaps <= self.radius.max())]

    def queries(self, shard: int) -> Array:
        if self.boxes is None:
            return np.flatnonzero(self.homes == shard)
        rows = np.flatnonzero((self.radius >= self.gaps[shard]) & (self.homes != shard))
        sides = self.sides.take(rows, axis=1)
        return rows[self.boxes.gaps(sides, sides, shard) <= self.radius[rows]]


@np.errstate(over="ignore", under="ignore")
def waves(batch: Batch, *, boxes: Boxes | None, goal: Goal | None, most: int) -> list[list[int]]:
    """The shards to ask, in groups that are asked for at most ``most`` queries together."""
    reach, room = _Reach(batch, boxes, goal), 0
    found: list[list[int]] = []
    for shard in map(int, reach.shards()):
        if size := len(reach.queries(shard)):
            if size > room:
                found.append([])
                room = most
            found[-1].append(shard)
            room -= size
    return found


@np.errstate(over="ignore", under="ignore")
def ask(batch: Batch, *, shard: int, boxes: Boxes | None, goal: Goal | None) -> Question:
    reach = _Reach(batch, boxes, goal)
    queries = reach.queries(shard)
    return Question(queries, ax.take(batch.points, queries), reach.radius[queries])


def as_queries(dataset: Dataset, points: Array) -> tuple[Queries, Array]:
    """Points in the order that a shard's search wants, and that order on the host."""
    points = points if dataset.unit == 1 else ax.floats(points) * dataset.unit
    home = dataset.index.locate(points)
    order = ax.namespace(home).argsort(home, stable=True)
    return Queries(ax.take(points, order), ax.take(home, order), own=False), ax.to_numpy(order)


def _answer(shard: Shard, question: Question, *, work: Work, first: int, k: int, named: bool) -> Nearest:
    if len(question.queries) == 0:
        return Nearest.nothing(question.queries, k, named=named)
    with work.running(SHARE) as (space, run):
        queries, order = as_queries(shard.dataset, space.place.move(question.points))
        searcher = Searcher(shard.dataset, queries, k, run, ties=named)
        found = nearest.find(searcher, None, question.queries[order], first)
    return found.within(question.radius[order])


def _merge(batch: Batch, *answers: Nearest, work: Work, own: bool) -> Batch:
    if own and any((answer.twins >= 0).any() for answer in answers):
        raise ValueError(
            "two rows differ by so little that their distance is lost in float64; "
            "replace fill values, round tiny ones, or take logarithms"
        )
    with work.running(SHARE) as (_, run):
        return batch._replace(nearest=nearest.merge(batch.nearest, list(answers), run))
