"""The CDOD paper's experiment, what each of its ideas is worth, and the work that a GPU would do."""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from matplotlib.figure import Figure

from gpuoutlier.run import usable_cpus
from gpuoutlier.search import cdod

from . import data, measure, peers, report
from .measure import Timing
from .top import N, checked_scores, timed_top, warm_up

KS, STEPS = (5, 10), range(1, 8)
MOST_GROWTH, MOST_PAIRS, MOST_LAUNCHES = 10, 0.02, 300
ABLATIONS = {
    "all of CDOD": {},
    "no ordering": {"ordered": False},
    "no rule 1": {"rule1": False},
    "no rule 2": {"rule2": False},
}


class Point(NamedTuple):
    rows: int
    default: Timing
    kmeans: Timing
    nested: Timing


def kdd() -> np.ndarray:
    """Both KDD Cup 99 files, min-max scaled, in their 20 columns of highest variance."""
    x = data.minmax(np.vstack([data.field(f"kddcup99_{part}", "X") for part in ("10pct", "corrected")]))
    return x[:, np.sort(np.argsort(-x.var(axis=0))[:20])]


def sets() -> dict[str, np.ndarray]:
    """Shuffled, so that the first rows are a fair sample. Seven equal steps lead to each full size."""
    full = {"KDD Cup 99": (kdd(), 700_000), "cover": (data.load("cover"), 280_000)}
    order = np.random.default_rng(0).permutation
    return {name: np.ascontiguousarray(x[order(len(x))[:rows]]) for name, (x, rows) in full.items()}


def nested_loop(x: np.ndarray, k: int) -> Timing:
    """Every row against every row, in FAISS's float32 tiles. Each tile of queries costs the same."""
    entry = peers.Entry(next(peer for peer in peers.PEERS if peer.name == "FAISS"), x, k, usable_cpus())
    entry.sample(peers.FULL_BATCH)
    return Timing(entry.estimate, extrapolated=True)


def point(x: np.ndarray, k: int) -> Point:
    scores = checked_scores(x, k)
    default, kmeans = (timed_top(x, k, scores, 0.5, partition=partition) for partition in cdod.PARTITIONS)
    return Point(len(x), default, kmeans, nested_loop(x, k))


def growth(name: str, x: np.ndarray, k: int) -> list[Point]:
    points = [point(x[: len(x) * step // len(STEPS)], k) for step in STEPS]
    print(f"{name}, n = {N}, k = {k}:\n")
    report.table(
        ["Rows", "`top`", 'With `partition="kmeans"`', "Nested loop", "Ratio to `top`"],
        ([f"{p.rows:,}", *p[1:], report.ratio(p.nested.seconds / p.default.seconds)] for p in points),
    )
    default, kmeans = (points[-1][i].seconds / points[0][i].seconds for i in (1, 2))
    print(
        f"{len(STEPS)}x the rows take {report.ratio(default, at_most=MOST_GROWTH)} the time, "
        f"and {report.ratio(kmeans, at_most=MOST_GROWTH)} with 2-means.\n"
    )
    return points


def ablations(name: str, x: np.ndarray) -> Iterator[list[object]]:
    for k in (10, 100):
        scores = checked_scores(x, k)
        for label, switches in ABLATIONS.items():
            with mock.patch.object(cdod, "TACTICS", cdod.TACTICS._replace(**switches)):
                timing = timed_top(x, k, scores, 0.5)
            yield [name, k, label, timing, *(f"{count:,}" for count in timing.result.stats)]


def array_work(name: str, x: np.ndarray) -> Iterator[list[object]]:
    distinct, scores = len(np.unique(x, axis=0)), checked_scores(x, 10)
    for partition in cdod.PARTITIONS:
        stats = timed_top(x, 10, scores, 0, engine="array", partition=partition).result.stats
        share = stats.distances / distinct**2
        yield [
            name,
            f"{len(x):,}",
            f"{distinct:,}",
            partition,
            report.judged(f"{share:.2%}", share < MOST_PAIRS),
            report.judged(str(stats.launches), stats.launches <= MOST_LAUNCHES),
        ]


def plot(curves: dict[tuple[str, int], list[Point]], path: Path) -> None:
    names = list(dict.fromkeys(name for name, _ in curves))
    labels = {"nested": "nested loop (extrapolated)", "kmeans": "top, 2-means", "default": "top"}
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = dict(zip(names, figure.subplots(1, len(names), sharey=True), strict=True))
    for (name, k), points in curves.items():
        for colour, (field, label) in enumerate(labels.items()):
            times, style = [getattr(p, field).seconds for p in points], "o-" if k == KS[-1] else "x--"
            rows = [p.rows / 1000 for p in points]
            panels[name].plot(rows, times, style, color=f"C{colour}", markersize=4, label=f"{label}, k = {k}")
        panels[name].set(title=f"{name}, top {N}", xlabel="thousands of rows", yscale="log")
        panels[name].grid(visible=True, alpha=0.3)
    panels[names[0]].set_ylabel("seconds" if measure.clock is not time.process_time else "CPU seconds")
    figure.legend(*panels[names[0]].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench cdod", description=__doc__)
    parser.add_argument(
        "--plot", type=Path, default=measure.ROOT / "docs" / "cdod.png", help="where to save it"
    )
    path, full = parser.parse_args(argv).plot, sets()
    warm_up()
    plot({(name, k): growth(name, x, k) for name, x in full.items() for k in KS}, path)
    print(f"{report.EXTRAPOLATED}\n\nOne idea switched off at a time, on all the rows:\n")

    def of_each(lines: Callable[[str, np.ndarray], Iterator[list[object]]]) -> Iterator[list[object]]:
        return (line for name, x in full.items() for line in lines(name, x))

    report.table(
        ["Data", "k", "Variant", "Time", "Distances", "Launches", "Rule 1", "Rule 2"], of_each(ablations)
    )
    print('The work with `engine="array"` at k = 10. Pairs are those of the distinct rows:\n')
    report.table(["Data", "Rows", "Distinct", "Partition", "Share of pairs", "Launches"], of_each(array_work))
