"""``db`` in shards: the rows within a radius are counted in each shard that it reaches, and added up."""

import copy
from collections.abc import Callable

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..methods import distance
from ..search.graph import Graph
from .chunks import Chunks, Rows
from .layout import Shard, Shards
from .nearest import Nearest
from .pool import Handle, Work, cut
from .search import SHARE, Batch, Piece, Question, Search, as_queries, ask, grouped, waves


def shares_beyond(shards: Shards, new: Chunks | None, radius: float) -> Callable[[int], list[Handle]]:
    """For each group's batches, the share of the reference that is farther than the radius."""
    pool, search = shards.pool, Search(shards, new, 1, named=False)
    submit = pool.spread if shards.count == 1 else pool.submit
    ranges = pool.map(
        lambda shard: pool.keep(pool.submit(_ranges, shard, work=pool.work, radius=radius)), shards.handles
    )

    def step(piece: Piece) -> Handle:
        held = (shards.handles if new is None else new.rows)[piece.group]
        batch = submit(_reaching, held, work=pool.work, part=piece.part, radius=radius)
        near = pool.submit(np.zeros, shape=piece.part.stop - piece.part.start)
        reach = {"boxes": shards.boxes, "goal": None}
        for wave in pool.fetch(pool.submit(waves, batch, most=search.batch_rows, **reach)):
            counts = (
                submit(_count, ranges[j], pool.submit(ask, batch, shard=j, **reach), work=pool.work)
                for j in wave
            )
            pool.wait(near := pool.submit(_add, near, *counts))
        return pool.keep(pool.submit(_beyond, near, size=shards.size))

    pieces = search.pieces()
    return grouped(pieces, pool.map(step, pieces, "searching by radius"))


def _ranges(shard: Shard, *, work: Work, radius: float) -> Shard:
    with work.running() as (_, run):
        shard = copy.copy(shard)
        shard.ranges = distance._ranges(Graph(shard.dataset, 1, run), radius)
        return shard


def _reaching(held: Shard | Rows, *, work: Work, part: slice, radius: float) -> Batch:
    """Queries that have no home, and look as far as the radius."""
    with work.running():
        points = (
            cut(held.points, part)
            if isinstance(held, Rows)
            else held.dataset.rows(held.dataset.queries.home[part])
        )
        points = ax.to_numpy(points)
    nearest = Nearest.nothing(np.arange(len(points)), 1, named=False)
    nearest.distances[:] = radius
    return Batch(points, np.full(len(points), -1, np.int16), nearest)


def _count(shard: Shard, question: Question, *, work: Work) -> tuple[Array, Array]:
    with work.running(SHARE) as (space, run):
        queries, order = as_queries(shard.dataset, space.place.move(question.points))
        return question.queries[order], ax.to_numpy(shard.ranges.count(queries, run))


def _add(near: Array, *counts: tuple[Array, Array]) -> Array:
    near = near.copy()
    for queries, count in counts:
        near[queries] += count
    return near


def _beyond(near: Array, *, size: int) -> Array:
    return (size - near) / size
