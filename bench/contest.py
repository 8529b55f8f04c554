"""Our whole call against the fastest peer on one set, with the answers checked."""

import functools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import gpuoutlier

from . import check, measure, peers, report
from .measure import Timing

METHODS = tuple(peers.FORMULAS)


class Contest(NamedTuple):
    ours: dict[str, Timing]
    peer: peers.Fastest
    error: float
    """Our largest relative difference from brute force in float64."""

    def speedup(self, method: str) -> float:
        return self.peer.timings[method].seconds / self.ours[method].seconds


@functools.cache
def warm_up() -> None:
    """Load the usual kernels, so that no timed call is taken for a process's one small job."""
    rng = np.random.default_rng(0)
    for shape in ((50_000, 3), (4000, 128)):
        for dtype in (np.float32, np.float64):
            x = rng.random(shape).astype(dtype)
            for method in METHODS:
                gpuoutlier.score(np.concatenate([x, x[:9]]), method, 20)


def ours(x: np.ndarray, k: int, budget: float = 1.0, **keywords: object) -> tuple[dict[str, Timing], float]:
    """Each method's time, and the largest error."""
    warm_up()
    measure.settle()
    score = functools.partial(gpuoutlier.score, x, k=k, progress=False, **keywords)
    calls = [functools.partial(score, method) for method in METHODS]
    timings = dict(zip(METHODS, measure.in_turns(calls, budget, least=2), strict=True))
    truth = check.Truth(x, k)
    return timings, max(truth.verify(method, timing.result) for method, timing in timings.items())


def hold(x: np.ndarray, k: int, budget: float = 3.0) -> Contest:
    """A peer that would take over ``budget`` seconds is extrapolated."""
    timings, error = ours(x, k)
    return Contest(timings, peers.fastest(x, k, budget=budget), error)


def summary(speedups: Sequence[float], worst: float, median: float) -> str:
    """The worst and the median, each against its target."""
    return (
        f"worst {report.ratio(min(speedups), worst)} (target {worst:g}x), "
        f"median {report.ratio(statistics.median(speedups), median)} (target {median:g}x)"
    )
