"""Inputs that defeat pruning, against Gaussian rows of the same shape, under one memory limit."""

import argparse
import functools
from collections.abc import Iterator

import numpy as np

import gpuoutlier
from gpuoutlier.run import OverMemory

from . import contest, data, measure, report

K, MEMORY, SLOWDOWN = 20, 2**30, 3
SHAPES = [(1_000_000, 3), (30_000, 16), (20_000, 128)]


def peak(x: np.ndarray, method: str) -> str:
    size = measure.peak_memory(lambda: gpuoutlier.score(x, method, K, memory=MEMORY)) - 8 * len(x)
    return report.judged(report.mebibytes(size), size <= MEMORY)


def lines(shapes: list[tuple[int, int]]) -> Iterator[list[object]]:
    for shape in shapes:
        usual = None
        for kind in (data.gaussian, *data.DEFEAT_PRUNING):
            x = data.generated(kind.__name__, *shape)
            timings = contest.ours(x, K, 0.5, memory=MEMORY)[0]
            usual = usual or timings
            cells: list[object] = [kind.__name__, report.shape(x)]
            for method, timing in timings.items():
                slowdown = report.ratio(timing.seconds / usual[method].seconds, at_most=SLOWDOWN)
                cells += [timing, slowdown, peak(x, method)]
            yield cells


def all_tied(x: np.ndarray, method: str) -> str:
    try:
        scores = gpuoutlier.score(x, method, K, metric="chebyshev", memory=MEMORY, progress=False)
    except OverMemory as error:
        return f"refused: {error}"
    if not np.allclose(scores, 1):
        raise SystemExit(f"wrong {method} scores for rows that are all 1 apart")
    return "finished"


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench hard", description=__doc__)
    parser.add_argument("--shape", nargs=2, type=int, action="append", metavar=("ROWS", "COLUMNS"))
    measures = [f"{method}{what}" for method in contest.METHODS for what in ("", " / Gaussian", " peak")]
    report.table(["Data", "Shape", *measures], lines(parser.parse_args(argv).shape or SHAPES))
    print(f"At k = {K} with memory = {report.mebibytes(MEMORY)}. The target is {SLOWDOWN}x at most.\n")
    x = data.generated("lattice", 50_000, 16)
    outcomes = ((method, measure.once(functools.partial(all_tied, x, method))) for method in contest.METHODS)
    report.table(
        ["50,000 rows all equally far apart", "Time", "Outcome"],
        ([method, timing, timing.result] for method, timing in outcomes),
    )
