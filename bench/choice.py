"""The choice between tree and filter that is made from the data, against the better of the two."""

import argparse
import functools
import itertools
import statistics
from collections.abc import Iterator

import numpy as np

import gpuoutlier
from gpuoutlier.kernels.cpu import choice

from . import check, data, grid, measure, report
from .measure import Timing

ROUTES, TARGET = ("tree", "filter"), 1.25
# A route is stopped when it has taken this many times as long as the choice.
PATIENCE = 2


def forced(route: str | None, x: np.ndarray, k: int) -> Timing:
    choice.FORCED = route
    try:
        return measure.best(lambda: gpuoutlier.score(x, k=k, progress=False), 0.4, 5)
    finally:
        choice.FORCED = None


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench choice", description=__doc__)
    grid.add_options(parser)
    cells = grid.chosen_cells(parser.parse_args(argv))
    for route, kind, dtype in itertools.product(ROUTES, ("sphere", "heavy"), ("float32", "float64")):
        forced(
            route, data.generated(kind, 5000, 16, dtype=dtype), 20
        )  # so that no route is stopped compiling
    losses = []

    def lines() -> Iterator[list[object]]:
        for name, dtype, k, seed in cells:
            x = data.load(name, dtype, seed)
            gpuoutlier.score(x, k=k, progress=False)
            chosen = forced(None, x, k)
            limit = 0.2 + PATIENCE * chosen.seconds
            routes = [measure.within(limit + 0.4, functools.partial(forced, r, x, k)) for r in ROUTES]
            for timing in filter(None, routes):
                np.testing.assert_allclose(timing.result, chosen.result, check.TOLERANCE)
            losses.append(chosen.seconds / min(timing.seconds for timing in filter(None, [chosen, *routes])))
            times = [timing or f"over {report.seconds(limit)}" for timing in routes]
            yield [name, dtype, k, *times, chosen, report.ratio(losses[-1], at_most=TARGET)]

    report.table(["Data", "Type", "k", "Tree", "Filter", "As chosen", "Against the better"], lines())
    print(
        f"knn: worst {report.ratio(max(losses), at_most=TARGET)} (target {TARGET}x), "
        f"median {report.ratio(statistics.median(losses))}."
    )
