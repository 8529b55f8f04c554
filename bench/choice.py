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

ROUTES, TARGET = ("tree", "filter"), 1.25
# A route is stopped when it has taken this many times as long as the choice.
PATIENCE = 3
WARM_UP = ("sphere-5000x16", "clustered-5000x16", "gaussian-5000x128")


def score(route: str | None, x: np.ndarray, k: int) -> np.ndarray:
    choice.FORCED = route
    try:
        return gpuoutlier.score(x, k=k, progress=False)
    finally:
        choice.FORCED = None


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench choice", description=__doc__)
    grid.add_options(parser)
    cells = grid.chosen_cells(parser.parse_args(argv))
    # So that no route is stopped while it compiles.
    for route, name, dtype in itertools.product(ROUTES, WARM_UP, ("float32", "float64")):
        score(route, data.load(name, dtype), 5)
    losses = []

    def lines() -> Iterator[list[object]]:
        for name, dtype, k, seed in cells:
            x = data.load(name, dtype, seed)
            calls = {route: functools.partial(score, route, x, k) for route in (None, *ROUTES)}
            limit = 0.05 + PATIENCE * measure.best(calls[None], 0, least=2).seconds
            for route in ROUTES:
                if not measure.within(limit, functools.partial(measure.once, calls[route])):
                    del calls[route]
            timings = dict(zip(calls, measure.in_turns(list(calls.values()), 0.5, least=1), strict=True))
            chosen = timings[None]
            for timing in timings.values():
                np.testing.assert_allclose(timing.result, chosen.result, check.TOLERANCE)
            losses.append(chosen.seconds / min(timing.seconds for timing in timings.values()))
            times = [timings.get(route, f"over {report.seconds(limit)}") for route in ROUTES]
            yield [name, dtype, k, *times, chosen, report.ratio(losses[-1], at_most=TARGET)]

    report.table(["Data", "Type", "k", "Tree", "Filter", "As chosen", "Against the better"], lines())
    print(
        f"knn: worst {report.ratio(max(losses), at_most=TARGET)} (target {TARGET}x), "
        f"median {report.ratio(statistics.median(losses))}."
    )
