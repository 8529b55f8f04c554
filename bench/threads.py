"""Two threads against one."""

import argparse
import functools
from collections.abc import Iterator

import numpy as np

import gpuoutlier
from gpuoutlier.run import usable_cpus

from . import contest, data, measure, report

REAL = ["http", "cover", "campaign", "kddcup99_10pct", "mnist_t10k_pixels"]
GENERATED = ["uniform-1000000x3", "clustered-200000x8", "lowrank-50000x64", "gaussian-30000x384"]
TARGET = 1.8


def lines(names: list[str], k: int) -> Iterator[list[object]]:
    for name in names:
        x = data.load(name)
        calls = [
            functools.partial(gpuoutlier.score, x, method, k, threads=threads, progress=False)
            for method in contest.METHODS
            for threads in (1, 2)
        ]
        timings = measure.in_turns(calls, 6.0)
        pairs = list(zip(timings[::2], timings[1::2], strict=True))
        for one, two in pairs:
            np.testing.assert_allclose(two.result, one.result, rtol=1e-9)
        yield [
            name,
            report.shape(x),
            *pairs[0],
            *(report.ratio(a.seconds / b.seconds, TARGET) for a, b in pairs),
        ]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench threads", description=__doc__)
    parser.add_argument("sets", nargs="*", default=(REAL if data.folder() else []) + GENERATED)
    parser.add_argument("-k", type=int, default=20)
    options = parser.parse_args(argv)
    if usable_cpus() < 2:
        parser.error("this process may use only one CPU")
    columns = ["Data", "Shape", "knn, one thread", "knn, two threads", *contest.METHODS]
    report.table(columns, lines(options.sets, options.k))
    print(f"At k = {options.k}. The target is {TARGET}x.")
