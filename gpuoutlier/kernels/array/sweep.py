"""The shortlists of a batch of queries, as they grow from one list of block pairs to the next."""

from ... import arrays as ax
from ...arrays import Array
from ...run import Run
from .. import Queries, Shortlist
from .norms import pair_distances, power_by_column, root

# The key of an empty place. It is finite because it passes through a matrix product.
EMPTY = 2.0**1000
# How far a limit reaches past the k-th key: over the ties, and over the error of most keys.
REACH = 1 + 1e-6


class Sweep:
    """Queries are taken in groups of one block's size, and a group meets a block as one tile.

    A *key* is a lower bound on a pair's power. Each query keeps its smallest keys, and the largest of
    them is a floor under all that it dropped.
    """

    def __init__(
        self,
        points: Array,
        block: int,
        norm: int,
        direct: bool,
        queries: Queries,
        k: int,
        width: int,
        scratch: int,
        run: Run,
    ) -> None:
        self.points, self.block, self.norm, self.direct = points, block, norm, direct
        self.queries, self.width, self.scratch, self.run = queries, width, scratch, run
        self.rank = k + queries.own
        self.size = min(block, queries.size)
        self.groups = -(-queries.size // self.size)
        xp, places = ax.namespace(points), ax.arange(self.groups * self.size, points)
        self.members = xp.reshape(ax.at_most(places, queries.size - 1), (self.groups, self.size))
        self.home = ax.integers(ax.take(queries.home, self.members))
        self.keys = ax.full((self.groups, self.size, width + queries.own + 1), EMPTY, points)
        self.names = ax.full(self.keys.shape, 0, points)
        self.limits = ax.full((self.groups, self.size), EMPTY, points)

    def reached(
        self, groups: Array, nodes: Array, fan: int, columns: Array, low: Array, high: Array
    ) -> tuple[Array, Array]:
        """Pair each group with its run of ``fan`` boxes, and keep those within the limit of some query."""
        xp, nodes = ax.namespace(low), nodes[:, None] * fan + ax.arange(fan, nodes)
        exists = nodes < low.shape[0]
        groups, nodes = xp.broadcast_to(groups[:, None], nodes.shape)[exists], nodes[exists]
        if nodes.shape[0] == 0:
            return groups, nodes
        members = ax.take(xp.take(self.queries.points, columns, axis=1), self.members)
        by_column = [xp.asarray(ax.floats(members[:, :, j]), copy=True) for j in range(low.shape[1])]

        def test(part: slice) -> Array:
            group, lows, highs = groups[part], ax.take(low, nodes[part]), ax.take(high, nodes[part])
            values = (ax.take(column, group) for column in by_column)
            gaps = (
                v - xp.minimum(xp.maximum(v, lows[:, j, None]), highs[:, j, None])
                for j, v in enumerate(values)
            )
            return xp.any(power_by_column(gaps, self.norm) <= ax.take(self.limits, group), axis=1)

        parts = self.run.slices(groups.shape[0], 96 * self.size, self.scratch // 2)
        near = ax.join(self.run.map(test, parts))
        return groups[near], nodes[near]

    def visit(self, groups: Array, blocks: Array) -> None:
        """One launch: offer each listed block to the group beside it. The groups ascend."""
        if groups.shape[0] == 0:
            return
        xp, run = ax.namespace(groups), self.run
        run.count(launches=1, distances=groups.shape[0] * self.size * self.block)
        lengths = ax.segment_counts(groups, self.groups)
        starts, longest_first = xp.cumulative_sum(lengths) - lengths, xp.argsort(-lengths)
        tile = self.block * (24 * self.size + 32 * self.points.shape[1])
        kept = 64 * self.size * self.keys.shape[2]
        room = run.room(self.scratch)

        # Groups with lists of much the same length go together, padded to the longest.
        tasks, done, remaining = [], 0, ax.to_numpy(ax.take(lengths, longest_first))
        while done < self.groups and (length := int(remaining[done])):
            alike = int((4 * remaining[done:] > 3 * length).sum())
            count = min(alike, max(1, room // (length * tile + kept)))
            tasks.append((longest_first[done : done + count], length))
            done += count

        def offer(task: tuple[Array, int]) -> None:
            group, length = task
            step = max(1, room // tile)

            def merge(offset: int) -> None:
                place = ax.arange(min(step, length - offset), group) + offset
                listed = place < ax.take(lengths, group)[:, None]
                chosen = ax.take(blocks, xp.where(listed, ax.take(starts, group)[:, None] + place, 0))
                names = xp.where(listed, chosen * self.block, self.points.shape[0])[:, :, None]
                self._merge(group, xp.reshape(names + ax.arange(self.block, group), (group.shape[0], -1)))

            run.each(merge, range(0, length, step))

        run.map(offer, tasks, "comparing")

    def _merge(self, group: Array, names: Array) -> None:
        """Offer the rows ``names[i, :]`` to each query of ``group[i]``. Names past the end are padding."""
        xp, n, capacity = ax.namespace(names), self.points.shape[0], self.keys.shape[2]
        real, names = names < n, ax.at_most(names, n - 1)
        ours = ax.floats(ax.take(self.queries.points, ax.take(self.members, group)))
        keys = (self._differences if self.direct else self._products)(ours, ax.take(self.points, names), real)
        keys = xp.reshape(keys, (-1, names.shape[1]))
        best = ax.smallest(keys, min(capacity, names.shape[1]))
        shape = (group.shape[0], self.size, -1)
        names = ax.take_in_rows(names, xp.reshape(best, (group.shape[0], -1)))
        keys = xp.concat([ax.take(self.keys, group), xp.reshape(ax.take_in_rows(keys, best), shape)], axis=2)
        names = xp.concat([ax.take(self.names, group), xp.reshape(names, shape)], axis=2)
        keys, names = (xp.reshape(a, (-1, a.shape[2])) for a in (keys, names))
        best = xp.argsort(keys, axis=1, stable=False)[:, :capacity]
        keys, names = (xp.reshape(ax.take_in_rows(a, best), shape) for a in (keys, names))
        ax.put(self.keys, group, keys)
        ax.put(self.names, group, names)
        ax.put(self.limits, group, ax.at_least(keys[:, :, self.rank - 1], 0.0) * REACH)

    def _differences(self, ours: Array, theirs: Array, real: Array) -> Array:
        gaps = (ours[:, :, j, None] - theirs[:, None, :, j] for j in range(ours.shape[2]))
        return ax.namespace(ours).where(real[:, None, :], power_by_column(gaps, self.norm), EMPTY)

    def _products(self, ours: Array, theirs: Array, real: Array) -> Array:
        """``|p|^2 + |o|^2 - 2 p.o`` as one matrix product, about the group's middle row.

        With d columns and u = 2^-53, the squares are off by d u (|p|^2 + |o|^2), the product of
        d + 2 terms by twice (d + 2) u of the same, and centring by 4 u of it. Shrinking the squares by
        more than all that makes the result a lower bound. It is float64 because a library may run a
        float32 product in TF32 without saying so.
        """
        xp, shrink = ax.namespace(ours), 1 - (ours.shape[2] + 4) * 2.0**-51
        centre = ours[:, self.size // 2, None, :]
        ours, theirs = ours - centre, theirs - centre
        our_squares = shrink * ax.row_sums(ours, ours)[..., None]
        their_squares = xp.where(real, shrink * ax.row_sums(theirs, theirs), EMPTY)[..., None]
        ours = xp.concat([-2 * ours, our_squares, xp.ones_like(our_squares)], axis=2)
        theirs = xp.concat([theirs, xp.ones_like(their_squares), their_squares], axis=2)
        return ours @ xp.matrix_transpose(theirs)

    def finish(self, *, complete: bool) -> Shortlist:
        """Re-rank what was kept. Unless every block was seen or excluded, there is no floor."""
        xp, queries = ax.namespace(self.keys), self.queries
        keys, names = (xp.reshape(a, (-1, a.shape[2]))[: queries.size, :] for a in (self.keys, self.names))
        floor = xp.minimum(xp.reshape(self.limits, (-1,))[: queries.size], ax.at_least(keys[:, -1], 0.0))
        floor = xp.where(floor < EMPTY / 2, root(floor, self.norm), xp.inf) if complete else 0 * floor
        return rerank(self.points, self.norm, queries, names, keys < EMPTY / 2, floor, self.width, self.run)


def rerank(
    points: Array, norm: int, queries: Queries, names: Array, real: Array, floor: Array, width: int, run: Run
) -> Shortlist:
    """Measure the ``real`` ones of more than ``width`` names for each query, and keep the nearest."""
    xp = ax.namespace(points)
    distances = pair_distances(queries.points, ax.arange(queries.size, points), points, names, norm, run)
    distances = xp.where(real & (names != queries.home[:, None]) if queries.own else real, distances, xp.inf)
    order = xp.argsort(distances, axis=1, stable=False)
    floor = xp.minimum(floor, ax.take_in_rows(distances, order[:, width : width + 1])[:, 0])
    return Shortlist(
        ax.take_in_rows(distances, order[:, :width]), ax.take_in_rows(names, order[:, :width]), floor
    )
