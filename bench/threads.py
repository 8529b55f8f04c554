"""Two threads against one."""

import argparse
from collections.abc import Iterator

from gpuoutlier.run import usable_cpus

from . import contest, data, report

REAL = ["http", "cover", "campaign", "kddcup99_10pct", "mnist_t10k_pixels"]
GENERATED = ["uniform-1000000x3", "clustered-200000x8", "lowrank-50000x64", "gaussian-30000x384"]
TARGET = 1.8


def lines(names: list[str], k: int) -> Iterator[list[object]]:
    for name in names:
        x = data.load(name)
        one, two = (contest.ours(x, k, 2.0, threads=threads)[0] for threads in (1, 2))
        ratios = [report.ratio(one[m].seconds / two[m].seconds, TARGET) for m in contest.METHODS]
        yield [name, report.shape(x), one["knn"], two["knn"], *ratios]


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
