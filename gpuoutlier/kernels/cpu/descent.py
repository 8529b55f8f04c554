"""Finding the leaves that some queries have to look into. The queries of one leaf go together, one a lane."""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from .. import EUCLIDEAN
from . import vectors as v
from .compiler import inline, long
from .exact import accumulate
from .frame import framed
from .leaves import Leaves
from .splits import LEAF, Tree
from .tasks import aligned
from .vectors import item, load, put

IDLE = 1 << LEAF
"""The bit of one more query, which wants nothing and makes up a set."""
BOTH = 3


class Group(NamedTuple):
    """Some queries on their way through the tree.

    With a rounding unit u and d columns, a computed distance is within a relative (d + 4) u of the
    distance between the rounded rows. Rounding moves a row p by u |p| at most, and a row within
    distance r of p by u (|p| + r). So the true distance is within ``relative`` r + ``shift``.
    """

    values: Array
    """In the frame, column after column."""
    shift: Array
    relative: float
    moved: float
    underflow: float
    nodes: Array
    """A stack of nodes, each above two bits for which of its children are still to be seen."""
    gaps: Array
    """From each query to each of those nodes."""

    @classmethod
    def empty(cls, tree: Tree, leaves: Leaves) -> "Group":
        dtype, columns, depth = leaves.values.dtype, leaves.boxes.shape[2], tree.depth + 4
        unit, tiny = float(np.finfo(dtype).eps) / 2, float(np.finfo(dtype).tiny)
        moved = 2.01 * unit if dtype == np.float32 else 0.0  # float64 rows are stored as they are
        errors = (columns + 8) * unit, moved, 4 * (columns * tiny) ** 0.5
        stack = np.empty(depth, np.int64), aligned(depth * LEAF, dtype)
        values = aligned(columns * LEAF + 1, dtype)
        values[-1] = 0
        return cls(values, np.empty(LEAF), *errors, *stack)


@inline
def enter(
    group: Group,
    tree: Tree,
    leaves: Leaves,
    points: Array,
    home: Array,
    first: int,
    stop: int,
    norm: tuple[int, ...],
) -> tuple[int, int]:
    """Take the queries from ``first`` on that share a leaf. Returns how many, and the top of their stack."""
    node, top, leaf_count, columns = tree.root, long(0), len(tree.starts) - 1, points.shape[1]
    while True:
        v.store(group.gaps, top * LEAF, v.zeros(group.gaps, LEAF))
        if node < leaf_count:
            break
        side = long(item(home, first) >= item(tree.starts, node - leaf_count + 1))
        put(group.nodes, top, 4 * node + 2 - side)
        node, top = item(tree.children, 2 * (node - leaf_count) + side), top + 1
    put(group.nodes, top, 4 * node)
    size, lengths = long(1), v.splat(0.0, LEAF)
    while size < min(LEAF, stop - first) and item(home, first + size) < item(tree.starts, node + 1):
        size += 1
    for j in range(columns):
        values = framed(leaves.frame, v.column(points, first * columns + j, LEAF, size, columns), j)
        v.store(group.values, j * LEAF, v.convert(values, group.values.dtype))
        lengths = accumulate(lengths, values, norm)
    lengths = v.square_root(lengths) if len(norm) == EUCLIDEAN else lengths
    v.store(group.shift, 0, lengths * group.moved + group.underflow)
    return size, top + 1


@inline
def next_leaf(
    group: Group, tree: Tree, leaves: Leaves, top: int, limits: Any, norm: tuple[int, ...]
) -> tuple[int, int, int, int]:
    """The next leaf within any query's limit, nearer ones first.

    Returns it, the bits of those queries (none at the end), the stack's top, and the boxes tested.
    """
    leaf_count, columns, tests = len(tree.starts) - 1, leaves.boxes.shape[2], long(0)
    while top:
        top -= 1
        node, sides = item(group.nodes, top) >> 2, item(group.nodes, top) & BOTH
        wanting = v.bits(load(group.gaps, top * LEAF, LEAF) < limits)
        if wanting == 0:
            continue
        if node < leaf_count:
            return node, wanting, top, tests
        split, left, right = node - leaf_count, v.zeros(group.gaps, LEAF), v.zeros(group.gaps, LEAF)
        for j in range(columns):
            values, at = load(group.values, j * LEAF, LEAF), 4 * split * columns + j
            left = accumulate(left, _gap(values, leaves.boxes, at), norm)
            right = accumulate(right, _gap(values, leaves.boxes, at + 2 * columns), norm)
        # Stack the children that are wanted, the nearer one last. No branch depends on which they are.
        sides &= (v.bits(left < limits) != 0) + 2 * (v.bits(right < limits) != 0)
        right_last = v.count_bits(v.bits(right < left) & wanting) > v.count_bits(
            v.bits(left < right) & wanting
        )
        with_left, with_right = sides & 1, sides >> 1
        _push(group, tree, leaves, top + (with_right & (1 - (with_left & right_last))), 2 * split, left)
        _push(group, tree, leaves, top + (with_left & (right_last | 1 - with_right)), 2 * split + 1, right)
        top, tests = top + with_left + with_right, tests + 2
    return long(0), long(0), top, tests


@inline
def _gap(values: Any, boxes: Array, at: int) -> Any:
    return values - v.minimum(v.maximum(values, item(boxes, at)), item(boxes, at + boxes.shape[2]))


@inline
def _push(group: Group, tree: Tree, leaves: Leaves, top: int, child: int, gaps: Any) -> None:
    node, columns = item(tree.children, child), leaves.boxes.shape[2]
    put(group.nodes, top, 4 * node + BOTH)
    v.store(group.gaps, top * LEAF, gaps)
    v.prefetch(leaves.boxes, 4 * columns * max(node - len(tree.starts) + 1, 0))


@inline
def next_query(queries: int) -> tuple[int, int]:
    """The first of some queries' bits, or the idle one, and the rest."""
    return v.lowest_bit(queries | IDLE), queries & queries - 1
