"""Inputs from 100 rows against scikit-learn's detector, before and after our kernels are loaded."""

import argparse
import functools
import itertools
import sys
from collections.abc import Iterator

import numpy as np
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

import gpuoutlier

from . import check, contest, data, measure, report

K = 20
ROWS, COLUMNS = (100, 300, 1000, 3000, 10_000), (3, 16, 128)
DETECTORS = {
    "knn": lambda x: NearestNeighbors(n_neighbors=K).fit(x).kneighbors()[0].mean(axis=1),
    "lof": lambda x: -LocalOutlierFactor(K).fit(x).negative_outlier_factor_,
}


def stays_light(x: np.ndarray) -> bool:
    """Whether a process that scores only rows of this shape does so without the kernels."""
    code = f"""
import sys, numpy, gpuoutlier
gpuoutlier.score(numpy.random.default_rng(0).random({x.shape}), k={K})
print("numba" in sys.modules)
"""
    return measure.in_new_process(code).result.stdout.strip() == "False"


def lines() -> Iterator[list[object]]:
    for rows, columns in itertools.product(ROWS, COLUMNS):
        x = data.generated("clustered", rows, columns)
        engines = ["auto", "array"] if stays_light(x) else ["auto"]
        for method, detector in DETECTORS.items():
            calls = [functools.partial(gpuoutlier.score, x, method, K, engine=engine) for engine in engines]
            for call in calls:  # so that no timing is of a call that compiles
                call()
            theirs, *timings = (
                measure.best(call, 0.5, 200) for call in (functools.partial(detector, x), *calls)
            )
            cells = []
            for ours in timings:
                if not np.allclose(ours.result, theirs.result, check.TOLERANCE, 0):
                    sys.exit(f"{method} differs from scikit-learn's on {report.shape(x)}")
                cells.append(f"{report.seconds(ours)}, {report.ratio(theirs.seconds / ours.seconds, 1)}")
            yield [report.shape(x), method, theirs, *cells, *[""] * (2 - len(cells))]


def main(argv: list[str]) -> None:
    argparse.ArgumentParser("python -m bench small", description=__doc__).parse_args(argv)
    contest.warm_up()
    report.table(["Shape", "Method", "scikit-learn", "Ours, kernels loaded", "Ours, not loaded"], lines())
    print(f"Clustered rows at k = {K}. The last column is empty where a first call loads the kernels.")
