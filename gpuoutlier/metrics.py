"""Metrics, each as a norm that the engines can search.

Cosine and haversine distances rise with the chord between two unit vectors, so they are searched as
Euclidean. Taken from the chord, 1 - cos has no cancellation at small angles.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from . import arrays as ax
from .arrays import Array
from .kernels import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from .run import Run

EARTH_RADIUS = 6371.0088  # the mean radius, in km
RADIANS = math.pi / 180
# Two unit vectors of one direction differ by a few roundings of 2^-53 each.
ROUNDING = 2.0**-49
# A place carries its degrees along, too small to move any chord.
CARRIED = 2.0**-100


def _same(x: Array) -> Array:
    return x


def _as_given(x: Array, name: str, run: Run) -> Array:
    return x


def _triangle(gap: Array, score: Array) -> Array:
    return gap + score


class Metric(NamedTuple):
    name: str
    norm: int
    embed: Callable[[Array, str, Run], Array] = _as_given
    """From the rows of a named argument to the points whose norm is searched."""
    distance: Callable[[Array], Array] = _same
    """From that norm to the metric's distance. It rises at least as fast, so no tie is missed."""
    length: Callable[[Array], Array] = _same
    """And back."""
    resolution: float = 0.0
    """Points this close are copies."""
    detour: Callable[[Array, Array], Array] = _triangle
    """A bound on a row's ``knn`` or ``kth`` score, from its distance to a row and that row's score."""
    scalable: bool = True
    """Whether columns may be scaled first."""
    carried: int = 0
    """How many last columns of a point are not searched, but hold the row's own values."""
    refine: Callable[[Array, Array], Array] | None = None
    """The norm between two points from those values, to full precision however near they are."""


def _by_tiles(embed: Callable[[Array, int], Array], x: Array, columns: int, run: Run) -> Array:
    """Points of this many columns, from ``embed(some rows, the first one's number)``."""
    xp, n = ax.namespace(x), x.shape[0]
    run.hold(8 * n * columns, "the rows as unit vectors")
    points = xp.empty((n, columns), dtype=xp.float64, device=x.device)

    def fill(part: slice) -> None:
        points[part, :] = embed(ax.floats(x[part, :]), part.start)

    run.map(fill, run.slices(n, 32 * columns, ax.tile_bytes(x) // 4))
    return points


def _directions(x: Array, name: str, run: Run) -> Array:
    xp = ax.namespace(x)

    def normalise(rows: Array, first: int) -> Array:
        largest = xp.max(abs(rows), axis=1, keepdims=True)
        if xp.min(largest) == 0:
            raise ValueError(
                f"row {first + int(xp.argmin(largest))} of {name} is all zeros (after any scaling), so it "
                "has no direction for the cosine metric; drop it or use another metric"
            )
        rows = rows / largest  # no square overflows, and exact multiples become equal
        rows /= xp.sqrt(ax.folded_sums(rows * rows))[:, None]
        return rows

    return _by_tiles(normalise, x, x.shape[1], run)


def _cosine(chords: Array) -> Array:
    return chords * chords / 2


def _cosine_chord(distances: Array) -> Array:
    return (2 * distances) ** 0.5


def _cosine_detour(gap: Array, score: Array) -> Array:
    """1 - cos breaks the triangle inequality, but its root, a chord, does not.

    By Minkowski's inequality, neither does the root of a mean of such distances.
    """
    return (gap**0.5 + score**0.5 + ROUNDING) ** 2


def _places(x: Array, name: str, run: Run) -> Array:
    xp = ax.namespace(x)
    if x.shape[1] != 2:
        raise ValueError(
            f"the haversine metric takes two columns, latitude and longitude, but {name} has {x.shape[1]}"
        )

    def on_sphere(rows: Array, first: int) -> Array:
        latitude, longitude = rows[:, 0], rows[:, 1]
        for what, values, limit in (("latitude", latitude, 90), ("longitude", longitude, 360)):
            if (wrong := ax.where_true(abs(values) > limit)).shape[0]:
                raise ValueError(
                    f"row {first + int(wrong[0])} of {name} has {what} {float(values[wrong[0]])}, outside "
                    f"-{limit} to {limit}; haversine takes latitude, then longitude, in degrees"
                )
        longitude = longitude - 360 * (ax.floats(longitude > 180) - ax.floats(longitude <= -180))
        across, east = _parallel(latitude), longitude * RADIANS
        vector = [across * xp.cos(east), across * xp.sin(east), xp.sin(latitude * RADIANS)]
        return xp.stack([*vector, latitude * CARRIED, longitude * CARRIED], axis=1)

    return _by_tiles(on_sphere, x, 5, run)


def _parallel(latitude: Array) -> Array:
    """The cosine of a latitude, to full precision near the poles and 0 on them."""
    return ax.namespace(latitude).sin((90 - abs(latitude)) * RADIANS)


def _haversine_chord(a: Array, b: Array) -> Array:
    """The haversine formula. Unit vectors place a row to a few nanometres, which breaks ties at a metre."""
    xp, a, b = ax.namespace(a), a / CARRIED, b / CARRIED
    half_turn = 180 * xp.round((a[..., 1] - b[..., 1]) / 360)
    north = xp.sin((a[..., 0] - b[..., 0]) * (RADIANS / 2))
    east = xp.sin(((a[..., 1] - half_turn) - (b[..., 1] + half_turn)) * (RADIANS / 2))
    return 2 * xp.sqrt(north * north + _parallel(a[..., 0]) * _parallel(b[..., 0]) * (east * east))


def _kilometres(chords: Array) -> Array:
    xp = ax.namespace(chords)
    if xp.all(chords < 2):
        return (2 * EARTH_RADIUS) * xp.asin(chords / 2)
    # Rounding may take a chord past the diameter, and infinity marks an empty place.
    return (2 * EARTH_RADIUS) * xp.asin(ax.at_most(chords / 2, 1.0)) + ax.at_least(chords - 2, 0.0)


def _arc_chord(distances: Array) -> Array:
    xp, angles = ax.namespace(distances), distances / EARTH_RADIUS
    return xp.where(angles < math.pi, 2 * xp.sin(ax.at_most(angles, math.pi) / 2), 3.0)


def _arc_detour(gap: Array, score: Array) -> Array:
    """The triangle inequality, with room for rounding: near the antipode an arc has eight digits only."""
    return (gap + score) * (1 + 1e-7) + 4 * ROUNDING * EARTH_RADIUS


METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", EUCLIDEAN),
        Metric("manhattan", MANHATTAN),
        Metric("chebyshev", CHEBYSHEV),
        Metric("cosine", EUCLIDEAN, _directions, _cosine, _cosine_chord, ROUNDING, _cosine_detour),
        Metric(
            "haversine",
            EUCLIDEAN,
            _places,
            _kilometres,
            _arc_chord,
            ROUNDING,
            _arc_detour,
            scalable=False,
            carried=2,
            refine=_haversine_chord,
        ),
    )
}
