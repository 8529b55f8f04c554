"""The top 30 at k = 10 against the fastest peer's search and sort, and against our own score."""

import argparse
import functools
from collections.abc import Iterator

import numpy as np

import gpuoutlier

from . import check, contest, data, measure, peers, report
from .measure import Timing

N, K = 30, 10
LEAST_ROWS = 20_000
GENERATED = [
    "uniform-500000x3",
    "clustered-200000x8",
    "heavy-100000x6",
    "uniform-40000x16",
    "lowrank-50000x64",
    "clustered-30000x128",
    "heavy-30000x128",
    "lowrank-30000x256",
    "gaussian-50000x384",
]
WORST, MEDIAN = 4, 15


def timed_top(x: np.ndarray, k: int, scores: np.ndarray, budget: float = 1.0, **keywords: object) -> Timing:
    """The time of ``top``. The run ends unless its rows are those with the highest of ``scores``."""
    call = functools.partial(gpuoutlier.top, x, N, k=k, progress=False, **keywords)
    timing = measure.best(call, budget, least=2 if budget else 1)
    best, highest = timing.result, -np.sort(np.partition(-scores, N)[:N])
    if len(set(best.index)) < N or not np.allclose([best.score, scores[best.index]], highest, 1e-8, 0):
        raise SystemExit(f"wrong top {N} of {report.shape(x)} at k={k}: rows {best.index}")
    return timing


def checked_scores(x: np.ndarray, k: int) -> np.ndarray:
    """From ``score``, checked against brute force."""
    scores = gpuoutlier.score(x, k=k, progress=False)
    check.Truth(x, k).verify("knn", scores)
    return scores


def warm_up() -> None:
    contest.warm_up()
    for name in ("uniform-50000x3", "gaussian-8000x128"):
        gpuoutlier.top(data.load(name), N, k=K)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench top", description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*data.real_shapes(LEAST_ROWS), *GENERATED, "minilm"])
    names, speedups = parser.parse_args(argv).sets, []
    warm_up()

    def lines() -> Iterator[list[object]]:
        for name in names:
            x = data.load(name)
            timed_top(x, K, checked_scores(x, K), 0)
            calls = (functools.partial(f, x, k=K, progress=False) for f in (gpuoutlier.score, gpuoutlier.top))
            (score, top), peer = measure.in_turns(list(calls)), peers.fastest(x, K, budget=1.5)
            # The peer's sort is the quickest kind: a partial one.
            sort = measure.best(functools.partial(np.argpartition, score.result, -N), 0.1)
            theirs = peer.timings["knn"]._replace(seconds=peer.timings["knn"].seconds + sort.seconds)
            speedups.append(theirs.seconds / top.seconds)
            yield [
                name,
                report.shape(x),
                top,
                f"{peer.name} {report.seconds(theirs)}",
                report.ratio(speedups[-1], WORST),
                score,
                report.ratio(score.seconds / top.seconds, 1),
            ]

    report.table(["Data", "Shape", "`top`", "Fastest peer", "Ratio", "`score`", "Ratio"], lines())
    print(f"- Against the fastest peer: {contest.summary(speedups, WORST, MEDIAN)}.")
    print(f"- {report.EXTRAPOLATED}")
