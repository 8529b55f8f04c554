"""The tree's rows and boxes, laid out for the walk."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...run import Run
from . import vectors as v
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
    """Low and high corners. Those of split i's children are at 2 i and 2 i + 1."""


def pack(tree: Tree, points: Array, frame: Frame, dtype: type, run: Run) -> Leaves:
    (n, columns), count = points.shape, len(tree.starts) - 1
    run.hold(np.dtype(dtype).itemsize * columns * (n + 4 * count), "the leaves of the tree")
    leaves = Leaves(frame, np.empty(n * columns + LEAF, dtype), np.empty((2 * count - 1, 2, columns), dtype))
    leaves.values[-LEAF:] = 0
    places = np.empty(2 * count - 1, np.int64)
    places[np.append(tree.children, tree.root)] = np.arange(2 * count - 1)
    parts = shares(count, 30 + 20 * columns, run)
    run.map(lambda part: _pack(frozen(points), tree.starts, places, part.start, part.stop, leaves), parts)
    _enclose(tree.upward, places[count:], leaves.boxes)
    return leaves


@kernel
def _pack(points: Array, starts: Array, places: Array, first: int, stop: int, leaves: Leaves) -> None:
    columns = points.shape[1]
    for leaf in range(first, stop):
        start, size, box = starts[leaf] * columns, starts[leaf + 1] - starts[leaf], 2 * places[leaf] * columns
        for j in range(columns):
            values = framed(leaves.frame, v.column(points, start + j, LEAF, size, columns), j)
            rounded = v.convert(values, leaves.values.dtype)
            v.store(leaves.values, start + j * size, rounded, size)
            put(leaves.boxes, box + j, v.least(rounded))
            put(leaves.boxes, box + columns + j, v.most(rounded))


@kernel
def _enclose(upward: Array, places: Array, boxes: Array) -> None:
    columns = boxes.shape[2]
    for split in upward:
        box, left, right = 2 * columns * places[split], 4 * columns * split, (4 * split + 2) * columns
        for j in range(columns):
            put(boxes, box + j, min(item(boxes, left + j), item(boxes, right + j)))
        for j in range(columns, 2 * columns):
            put(boxes, box + j, max(item(boxes, left + j), item(boxes, right + j)))
