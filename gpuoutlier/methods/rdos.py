"""The relative density-based outlier score (Tang and He 2017).

S(p) joins the k nearest rows, the reverse neighbours, and the rows that share a neighbour with p.
Where some rows are hubs it runs to thousands, so it is built for a few rows at a time and never kept.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods

MEMBER_BYTES = 64


class Lists(NamedTuple):
    """A list of reference rows for each query, laid end to end."""

    members: Array
    starts: Array
    sizes: Array

    def pairs(self, owners: Array, lists: Array, step: int) -> Array:
        """``owner * step + member`` for each member of each owner's list."""
        sizes = ax.take(self.sizes, lists)
        which, place = ax.ragged(sizes)
        members = ax.take(self.members, ax.take(ax.take(self.starts, lists), which) + place)
        return ax.take(owners * step, which) + members


def rdos(graph: Graph, *, bandwidth: float | None = None) -> Array:
    """The mean density of S(p) over the density of p."""
    reference = graph.rows.reference
    bandwidth = graph.reference.remember(usual_bandwidth) if bandwidth is None else bandwidth
    theirs, ours = graph.reference.remember(density, bandwidth), graph.remember(density, bandwidth)

    def vote(hoods: Neighborhoods, p: Array, o: Array) -> Array:
        size, copies, weights = hoods.rows.shape[0], hoods.copy_weight, ax.take(reference.weights, o)
        total = ax.segment_sums(weights * ax.take(theirs, o), p, size) + copies * hoods.own(ours)
        return total / (ax.segment_sums(weights, p, size) + copies)

    return _map_extended(graph, vote) / ours


def usual_bandwidth(graph: Graph) -> float:
    return ax.median(graph.k_distance)


def density(graph: Graph, bandwidth: float) -> Array:
    """The mean of a Gaussian kernel over S(p) and p. The kernel's constant cancels in the score."""
    reference, points = graph.rows.reference, graph.rows.queries.points

    def mean_kernel(hoods: Neighborhoods, p: Array, o: Array) -> Array:
        lengths = reference.lengths(points, ax.take(hoods.rows, p), o[:, None], graph.run)[:, 0]
        # Past 40 bandwidths the kernel is 0 in float64.
        z, size = ax.at_most(reference.measure(lengths), 40 * bandwidth) / bandwidth, hoods.rows.shape[0]
        total = ax.segment_sums(ax.namespace(z).exp(-0.5 * z * z), p, size)
        return (total + 1) / ax.floats(ax.segment_counts(p, size) + 1)

    return _map_extended(graph, mean_kernel)


def _map_extended(graph: Graph, function: Callable[[Neighborhoods, Array, Array], Array]) -> Array:
    """A value for each query from ``function(hoods, p, o)``, which lists each o in S(p) for some rows."""
    theirs, ours = graph.reference.remember(_reverse_lists), graph.remember(_reverse_lists)
    xp, run, n = ax.namespace(ours.sizes), graph.run, graph.rows.reference.distinct
    shift = n.bit_length()

    def extend(hoods: Neighborhoods) -> Array:
        every = ax.arange(hoods.rows.shape[0], hoods.rows)
        owners = xp.reshape(xp.broadcast_to(every[:, None], hoods.indices.shape), (-1,))
        near = xp.reshape(hoods.indices, (-1,))
        lists = [ours.pairs(every, hoods.rows, 1 << shift), theirs.pairs(owners, near, 1 << shift)]
        keys = xp.concat([(owners << shift) + near, *lists])
        keys = xp.sort(xp.astype(keys, xp.int32) if every.shape[0] << shift < 2**31 else keys, stable=False)
        keys = ax.integers(keys[ax.run_starts(keys)])
        p, o = keys >> shift, keys & ((1 << shift) - 1)
        other = o != ax.take(hoods.rows if hoods.twins is None else hoods.twins, p)
        return function(hoods, p[other], o[other])

    def in_batches(hoods: Neighborhoods) -> Array:
        sizes = ax.to_numpy(graph.k + hoods.own(ours.sizes) + ax.row_sums(hoods.of(theirs.sizes)))
        run.require(MEMBER_BYTES * int(sizes.max()) * run.threads, "one row's shared neighbours")
        room = max(1, run.room(ax.tile_bytes(hoods.rows)) // MEMBER_BYTES)
        cuts = [0, *(np.flatnonzero(np.diff(np.cumsum(sizes) // room)) + 1).tolist(), len(sizes)]
        return ax.join(run.each(lambda part: extend(hoods.part(part)), list(map(slice, cuts, cuts[1:]))))

    return graph.map_pairs(in_batches)


def _reverse_lists(graph: Graph) -> Lists:
    size, run = graph.rows.queries.size, graph.run
    if graph.reference is graph:
        run.hold(size * (8 * graph.k + 16), "the reverse neighbours")
        run.require(size * graph.k * 32, "the reverse neighbours")
        targets = graph.map_pairs(lambda hoods: ax.integers(hoods.indices))
        sources = ax.arange(size, targets)[:, None]
    else:
        ((sources, targets, _),) = graph.reverse()
    xp, shift = ax.namespace(targets), graph.rows.reference.distinct.bit_length()
    keys = xp.sort(xp.reshape((targets << shift) + sources, (-1,)), stable=False)
    sizes = ax.segment_counts(xp.reshape(targets, (-1,)), size)
    return Lists(keys & ((1 << shift) - 1), xp.cumulative_sum(sizes) - sizes, sizes)
