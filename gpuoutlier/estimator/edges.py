"""A graph as plain row numbers, which mean the same to every engine, device and release."""

from typing import NamedTuple

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..job import Space
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods


class Edges(NamedTuple):
    """Each distinct row's neighbourhood, ties included. One row of the data stands for all its copies."""

    rows: Array
    sizes: Array
    neighbors: Array
    """The neighbourhoods of ``rows``, end to end."""


def of(graph: Graph) -> Edges | None:
    """The edges of a fitted graph, if its method had to hold them."""
    if "parts" not in vars(graph):
        return None
    order = ax.to_numpy(graph.rows.reference.index.order).astype(np.int32)

    def edges(hoods: Neighborhoods) -> Edges:
        indices = ax.to_numpy(hoods.indices)
        inside = np.ones(indices.shape, bool) if hoods.inside is None else ax.to_numpy(hoods.inside)
        return Edges(order[ax.to_numpy(hoods.rows)], inside.sum(1, dtype=np.int32), order[indices[inside]])

    return Edges(*map(np.concatenate, zip(*map(edges, graph.parts), strict=True)))


def restore(graph: Graph, edges: Edges, space: Space) -> None:
    """Give ``graph`` these neighbourhoods in place of a search. Only their distances are measured."""
    dataset, run, move = graph.rows.reference, graph.run, space.place.move
    positions = ax.to_numpy(dataset.positions)
    rows = positions[edges.rows]
    if not np.array_equal(np.sort(rows), np.arange(dataset.distinct)):
        return  # under cosine, another device's rounding may make other rows copies
    run.hold(24 * edges.neighbors.size, f"the graph of {dataset.distinct:,} distinct rows at k={graph.k}")
    points, starts = dataset.index.points, np.cumsum(edges.sizes, dtype=np.int64) - edges.sizes
    xp = ax.namespace(points)

    def measure(members: Array) -> Neighborhoods:
        sizes = edges.sizes[members, None]
        places = np.arange(sizes.max())
        own = move(rows[members])
        indices = move(positions[edges.neighbors[starts[members, None] + np.minimum(places, sizes - 1)]])
        distances = xp.where(move(places < sizes), dataset.distances(own, indices, run), xp.inf)
        order = xp.argsort(distances, axis=1)
        distances, indices = ax.take_in_rows(distances, order), ax.take_in_rows(indices, order)
        return Neighborhoods(dataset, graph.k, own, distances, indices, None).cut(graph.k)

    # Rows with many ties go together, so that they widen no others.
    widths = np.ceil(np.log2(edges.sizes / edges.sizes.min()) * 2)
    groups = [np.flatnonzero(widths == width) for width in np.unique(widths)]
    batches = [
        group[part]
        for group in groups
        for part in run.slices(group.size, 64 * int(edges.sizes[group].max()), ax.tile_bytes(points))
    ]
    graph.parts = run.map(measure, batches)
