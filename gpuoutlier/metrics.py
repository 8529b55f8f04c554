"""Metrics, each as a norm that the engines can search."""

from collections.abc import Callable
from typing import NamedTuple

from .arrays import Array
from .kernels import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from .run import Run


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
    resolution: float = 0.0
    """Points this close are copies."""
    detour: Callable[[Array, Array], Array] = _triangle
    """A bound on a row's ``knn`` or ``kth`` score, from its distance to a row and that row's score."""
    scalable: bool = True
    """Whether columns may be scaled first."""


METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", EUCLIDEAN),
        Metric("manhattan", MANHATTAN),
        Metric("chebyshev", CHEBYSHEV),
    )
}
