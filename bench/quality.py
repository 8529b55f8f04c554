"""How well each method finds labelled outliers: ADBench, its published figures, and the AReM experiment."""

import argparse
import functools
import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from pyod.models.ecod import ECOD
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

import gpuoutlier
from gpuoutlier.methods import METHODS

from . import adbench, data, report

PARTS = ("methods", "published", "arem")
KS = (5, 20, 50, 100)
REGIONS = (2, 4)

ACTIVITIES = ("sitting", "walking")
AREM_METHODS = {"lof": "LOF", "cof": "COF", "rdos": "RDOS", "knnlof": "kNN-LOF"}
AREM_KS = (5, 10, 20, 30, 45, 60, 80)
AREM_SEEDS = (0, 1, 2)
OUTLIER_SHARE = 0.05
PAPER_K, PAPER_AUC = 45, 0.965


def sample(name: str) -> tuple[np.ndarray, np.ndarray]:
    """A set's rows, as many as ADBench takes at most, min-max scaled, and their labels."""
    x, y = data.field(name, "X"), data.field(name, "y")
    rows = np.random.default_rng(0).permutation(len(y))[: adbench.MOST_ROWS]
    return data.minmax(x[rows].astype(np.float64)), y[rows]


def contenders(x: np.ndarray) -> Iterator[tuple[str, int | None, np.ndarray]]:
    """A name, a k (None for the default) and the scores. Sets that are large enough try every k."""
    sweep = KS if len(x) >= adbench.LEAST_ROWS else ()
    graph = gpuoutlier.neighbors(x, min(max(KS), len(x) - 1))
    for name in METHODS:
        for k in (None, *sweep):
            yield f"`{name}`", k, graph.score(name, k)
    for count in REGIONS:
        yield f"`knnlof`, {count} regions", None, graph.score("knnlof", regions=count)
    yield "Isolation Forest", None, -IsolationForest(random_state=0).fit(x).score_samples(x)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the skew of a constant column
        yield "ECOD", None, ECOD().fit(x).decision_scores_


def methods() -> None:
    names = list(adbench.published())
    aucs, precisions = defaultdict(list), defaultdict(list)
    for x, y in map(sample, names):
        for name, k, scores in contenders(x):
            aucs[name, k].append(roc_auc_score(y, scores))
            precisions[name, k].append(average_precision_score(y, scores))
    ranked = sorted((key for key in aucs if key[1] is None), key=lambda key: -np.mean(aucs[key]))
    best = np.max([aucs[key] for key in ranked], axis=0)
    print(f"Means over {len(names)} ADBench sets, with default settings.\n")
    report.table(
        ["Method", "ROC AUC", "Average precision", "Sets within 0.02 of the best AUC"],
        (
            [key[0], mean(aucs[key]), mean(precisions[key]), np.sum(aucs[key] >= best - 0.02)]
            for key in ranked
        ),
    )
    print(f"Mean ROC AUC over the {len(aucs['`knn`', KS[0]])} sets of {adbench.LEAST_ROWS:,} rows or more.\n")
    report.table(
        ["Method", *(f"k = {k}" for k in KS)],
        ([name, *(mean(aucs[name, k]) for k in KS)] for name, _ in ranked if (name, KS[0]) in aucs),
    )


def mean(values: list[float]) -> str:
    return f"{np.mean(values):.3f}"


def published() -> None:
    figures, equal = adbench.published(), defaultdict(list)

    def differences() -> Iterator[list[object]]:
        for name, figure in figures.items():
            splits = list(adbench.splits(name))
            found = {d: adbench.auc(splits, functools.partial(adbench.ours, d)) for d in adbench.DETECTORS}
            for detector, auc in found.items():
                equal[detector] += [name] if adbench.agrees(auc, figure[detector]) else []
            if name not in equal["KNN"]:
                raise SystemExit(f"KNN on {name} gives {found['KNN']:.2f}, not the published {figure['KNN']}")
            if name not in equal["LOF"]:
                copies, ties = np.mean([adbench.copies_and_ties(split) for split in splits], axis=0)
                if copies == ties == 0:
                    raise SystemExit(
                        f"LOF on {name} gives {found['LOF']:.2f}, not the published {figure['LOF']}"
                    )
                aucs = figure["LOF"], found["LOF"], adbench.auc(splits, adbench.lof_of_rows)
                yield [name, f"{copies:.2%}", f"{ties:.2%}", *(f"{auc:.2f}" for auc in aucs)]

    print("ROC AUC in percent under ADBench's protocol, where LOF differs from the published figure.\n")
    report.table(["Set", "Copies", "Ties", "Published", "`lof`", "PyOD's formula"], differences())
    print(f"- KNN equals the published figure on {len(equal['KNN'])} of {len(figures)} sets.")
    print(f"- LOF equals it on {len(equal['LOF'])}: {', '.join(equal['LOF'])}.\n")


def planted(activity: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One activity's readings, and outliers drawn uniformly from the box that they span."""
    x = data.field("arem", "X")[data.field("arem", "activity") == activity]
    count = round(len(x) * OUTLIER_SHARE / (1 - OUTLIER_SHARE))
    outliers = np.random.default_rng(seed).uniform(x.min(axis=0), x.max(axis=0), (count, x.shape[1]))
    return np.vstack([x, outliers]), np.arange(len(x) + count) >= len(x)


def arem_aucs(activity: str) -> dict[str, np.ndarray]:
    """For each method, (seeds, values of k). ``knn`` is not in the paper, and comes along for scale."""
    aucs = defaultdict(list)
    for seed in AREM_SEEDS:
        x, y = planted(activity, seed)
        graph = gpuoutlier.neighbors(x, max(AREM_KS))
        for method in (*AREM_METHODS, "knn"):
            aucs[method].append([roc_auc_score(y, graph.score(method, k)) for k in AREM_KS])
    return {method: np.array(values) for method, values in aucs.items()}


def arem_scaled() -> None:
    def lines() -> Iterator[list[object]]:
        for activity, scale in itertools.product(ACTIVITIES, ("minmax", "standard")):
            draws = (planted(activity, seed) for seed in AREM_SEEDS)
            graphs = [(gpuoutlier.neighbors(x, PAPER_K, scale=scale), y) for x, y in draws]
            aucs = ([roc_auc_score(y, graph.score(m, PAPER_K)) for graph, y in graphs] for m in methods)
            yield [activity, scale, *map(mean, aucs)]

    methods = (*AREM_METHODS, "knn")
    print(f"The same at k = {PAPER_K}, with scaled columns.\n")
    report.table(["Activity", "Scale", *(f"`{method}`" for method in methods)], lines())


def arem(path: Path) -> None:
    results = {activity: arem_aucs(activity) for activity in ACTIVITIES}
    print(f"ROC AUC on AReM with {OUTLIER_SHARE:.0%} of planted outliers, over {len(AREM_SEEDS)} draws.\n")
    report.table(
        ["Activity", "Method", *(f"k = {k}" for k in AREM_KS)],
        (
            [activity, f"`{method}`", *map(mean, aucs.T)]
            for activity, by_method in results.items()
            for method, aucs in by_method.items()
        ),
    )
    arem_scaled()
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, (activity, aucs) in zip(figure.subplots(1, 2, sharey=True), results.items(), strict=True):
        for (method, label), marker in zip(AREM_METHODS.items(), "os^D", strict=True):
            axes.plot(AREM_KS, aucs[method].mean(axis=0), marker=marker, markersize=4, label=label)
            axes.fill_between(AREM_KS, aucs[method].min(axis=0), aucs[method].max(axis=0), alpha=0.15)
        axes.plot(AREM_KS, aucs["knn"].mean(axis=0), color="grey", linestyle="--", label="knn")
        axes.plot(PAPER_K, PAPER_AUC, "k*", markersize=9, label="kNN-LOF in its paper")
        axes.set(title=f"AReM {activity}", xlabel="k", ylabel="ROC AUC", xticks=AREM_KS)
        axes.grid(alpha=0.3)
        axes.label_outer()
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
    print(f"The plot is in {path}.")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench quality", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--plot", type=Path, default=Path("docs/arem.png"), help="default: %(default)s")
    options = parser.parse_args(argv)
    if options.only in (None, "arem") and not options.plot.parent.is_dir():
        parser.error(f"there is no folder {options.plot.parent} for the plot")
    for name, part in zip(PARTS, (methods, published, lambda: arem(options.plot)), strict=True):
        if options.only in (None, name):
            part()
