"""The tree's rows and boxes, laid out for the walk."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...run import Run
from .compiler import kernel
from .frame import Frame, framed
from .splits import LEAF, Tree
from .tasks import frozen, shares
from .vectors import item, put


class Leaves(NamedTuple):
    """The rows in one precision, leaf after leaf and column after column, and a box for each node."""

    frame: Frame
    values: Array
    boxes: Array


def pack(tree: Tree, points: Array, frame: Frame, dtype: type, run: Run) -> Leaves:
    (n, columns), count = points.shape, len(tree.starts) - 1
    run.hold(np.dtype(dtype).itemsize * columns * (n + 4 * count), "the leaves of the tree")
    leaves = Leaves(frame, np.empty(n * columns + LEAF, dtype), np.empty((2 * count - 1, 2, columns), dtype))
    leaves.values[-LEAF:] = 0
    parts = shares(count, LEAF * (1 + columns), run)
    run.map(lambda part: _pack(frozen(points), tree.starts, part.start, part.stop, leaves), parts)
    _enclose(tree, leaves.boxes)
    return leaves


@kernel
def _pack(points: Array, starts: Array, first: int, stop: int, leaves: Leaves) -> None:
    columns = points.shape[1]
    for leaf in range(first, stop):
        start, size = starts[leaf] * columns, starts[leaf + 1] - starts[leaf]
        for j in range(columns):
            low, high = np.inf, -np.inf
            for i in range(size):
                value = framed(leaves.frame, item(points, start + i * columns + j), j)
                put(leaves.values, start + j * size + i, value)
                low, high = value if value < low else low, value if value > high else high
            put(leaves.boxes, 2 * leaf * columns + j, low)
            put(leaves.boxes, (2 * leaf + 1) * columns + j, high)


@kernel
def _enclose(tree: Tree, boxes: Array) -> None:
    columns = boxes.shape[2]
    for split in tree.upward:
        node = 2 * columns * (len(tree.starts) - 1 + split)
        a, b = 2 * columns * tree.children[split, 0], 2 * columns * tree.children[split, 1]
        for j in range(columns):
            put(boxes, node + j, min(item(boxes, a + j), item(boxes, b + j)))
        for j in range(columns, 2 * columns):
            put(boxes, node + j, max(item(boxes, a + j), item(boxes, b + j)))
