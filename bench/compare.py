"""Each available back end's time, and its largest difference from the float64 oracle."""

import argparse
import functools
import importlib.util
from collections.abc import Iterator

import numpy as np

from gpuoutlier.devices import cuda_problem
from tests.conftest import BACKENDS, Backend
from tests.oracle import Oracle

from . import check, data, measure, report

METHODS, K = ("knn", "lof", "knnlof"), 20


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench compare", description=__doc__)
    parser.add_argument("set", nargs="?", default="clustered-10000x8")
    x = data.load(name := parser.parse_args(argv).set)
    rows = np.random.default_rng(0).permutation(len(x))[:100]
    oracle = Oracle(x, K)
    truth = {method: oracle.score(method, x[rows]) for method in METHODS}
    errors = []

    def lines() -> Iterator[list[object]]:
        for back_end, (library, _, engine) in BACKENDS.items():
            if not importlib.util.find_spec(library) or (library == "cupy" and cuda_problem()):
                yield [back_end, library, engine, *["not available"] * (len(METHODS) + 1)]
                continue
            score = functools.partial(Backend(back_end).score, x, k=K)
            score()
            timings = {method: measure.best(functools.partial(score, method)) for method in METHODS}
            gaps = [abs(timings[m].result[rows] - truth[m]) / np.maximum(truth[m], 1e-300) for m in METHODS]
            errors.append(np.max(gaps))
            yield [back_end, library, engine, *timings.values(), f"{errors[-1]:.0e}"]

    print(f"{name} at k = {K}, with {len(rows)} rows checked.\n")
    report.table(["Back end", "Library", "Engine", *METHODS, "Largest relative difference"], lines())
    if not np.max(errors) <= check.TOLERANCE:
        raise SystemExit("a back end differs from the oracle")
