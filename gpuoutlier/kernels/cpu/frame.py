"""Moving rows to where low precision serves them best."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from . import vectors as v
from .compiler import inline

SAMPLE = 63


class Frame(NamedTuple):
    """Rows are centred, scaled by a power of two, and clipped.

    Clipping never moves two rows apart, so a floor under their distance in the frame is a true floor.
    That lets the scale suit the typical row, however wild some others are.
    """

    centre: Array
    scale: float
    edge: float

    @classmethod
    def around(cls, points: Array) -> "Frame":
        """For float32: a typical row's largest value is near 1."""
        some = np.sort(points[:: -(-len(points) // SAMPLE)].astype(np.float64), axis=0)
        centre = some[len(some) // 2]
        spread = float(np.max(some[3 * len(some) // 4] - some[len(some) // 4])) or float(
            np.max(some[-1] - some[0])
        )
        return cls(centre.copy(), 2.0 ** -max(math.frexp(spread)[1], -500), 2.0**48)

    @classmethod
    def plain(cls, points: Array) -> "Frame":
        return cls(np.zeros(points.shape[1]), 1.0, np.inf)


@inline
def framed(frame: Frame, values: Any, column: int) -> Any:
    """Some values of one column, in float64."""
    moved = (v.convert(values, np.float64) - v.item(frame.centre, column)) * frame.scale
    return v.maximum(v.minimum(moved, frame.edge), -frame.edge)
