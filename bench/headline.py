"""knn and lof at k = 20 against the fastest peer, and against scikit-learn's and PyOD's detectors."""

import argparse
import functools
import warnings
from collections.abc import Iterator

import numpy as np
from pyod.models.knn import KNN
from pyod.models.lof import LOF
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

import gpuoutlier
from gpuoutlier.run import usable_cpus

from . import contest, data, measure, peers, report
from .measure import Timing

K = 20
REAL = ["http", "smtp", "skin", "arem", "shuttle", "cover", "donors", "aloi", "campaign", "backdoor"]
REAL += ["kddcup99_10pct", "uniform-500000x3"]
GENERATED = [
    "uniform-500000x3",
    "clustered-200000x8",
    "heavy-100000x6",
    "lowrank-50000x64",
    "gaussian-20000x384",
]
WORST, MEDIAN = 2, 4
DETECTOR_BUDGET = 1.5


def detectors(x: np.ndarray) -> dict[str, list[Timing]]:
    """For each method, scikit-learn's and PyOD's time with default settings on all threads."""
    threads = usable_cpus()
    # All four run this one search. Where it is long, an estimate of it stands for them, in their favour.
    default = peers.Peer("default", x.dtype, functools.partial(peers.sklearn_search, "auto"))
    search = peers.Entry(default, x, K, threads)
    search.refine(0.3)
    if search.estimate > DETECTOR_BUDGET:
        return dict.fromkeys(contest.METHODS, [search.extrapolate(DETECTOR_BUDGET)] * 2)
    calls = {
        "knn": [
            lambda: NearestNeighbors(n_neighbors=K, n_jobs=threads).fit(x).kneighbors()[0].mean(axis=1),
            lambda: KNN(n_neighbors=K, method="mean", n_jobs=threads).fit(x).decision_scores_,
        ],
        "lof": [
            lambda: -LocalOutlierFactor(K, n_jobs=threads).fit(x).negative_outlier_factor_,
            lambda: LOF(K, n_jobs=threads).fit(x).decision_scores_,
        ],
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate values")
        return {method: [measure.best(call, 0.3) for call in pair] for method, pair in calls.items()}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("sets", nargs="*", default=REAL if data.folder() else GENERATED)
    names = parser.parse_args(argv).sets
    first = data.load(names[0])
    first_call = measure.once(functools.partial(gpuoutlier.score, first, k=K))
    results: list[contest.Contest] = []

    def lines() -> Iterator[list[object]]:
        for name in names:
            x = data.load(name)
            results.append(result := contest.hold(x, K))
            for method, others in detectors(x).items():
                ours = result.ours[method]
                peak = measure.peak_memory(functools.partial(gpuoutlier.score, x, method, K))
                yield [
                    *([name, report.shape(x)] if method == contest.METHODS[0] else ["", ""]),
                    method,
                    ours,
                    report.mebibytes(peak),
                    f"{result.peer.name} {report.seconds(result.peer.timings[method])}",
                    report.ratio(result.speedup(method), WORST),
                    *(f"{report.seconds(t)} ({report.ratio(t.seconds / ours.seconds)})" for t in others),
                ]

    columns = ["Data", "Shape", "Method", "Ours", "Our peak", "Fastest peer", "Ratio", "scikit-learn", "PyOD"]
    report.table(columns, lines())
    for method in contest.METHODS:
        print(
            f"- {method}: {contest.summary([result.speedup(method) for result in results], WORST, MEDIAN)}."
        )
    print(f"- The first call of the process, knn on {names[0]}, took {report.seconds(first_call)}.")
    print(
        f"- Checked rows differ from brute force in float64 by {max(r.error for r in results):.0e} at most."
    )
    print(f"- The peak leaves out the input. {report.EXTRAPOLATED}")
