"""ADBench's protocol (Han, Hu, Huang, Jiang and Zhao 2022), and the figures that it published."""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler

import gpuoutlier

from . import data

SEEDS = (1, 2, 3)
LEAST_ROWS, MOST_ROWS = 1000, 10_000
# Its detectors under our names. PyOD's KNN is the distance to the k-th row.
DETECTORS = {"KNN": ("kth", 5), "LOF": ("lof", 20)}
# These come scaled to [0, 1], and their published figures come out only if they are not scaled again.
SCALED = ("backdoor", "campaign", "donors")


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray


def published() -> dict[str, dict[str, float]]:
    """ROC AUC in percent, for each of the sets that are at hand."""
    if data.folder() is None:
        raise SystemExit("name the folder that holds the ADBench sets in GPUOUTLIER_DATA")
    figures = json.loads((data.folder() / "adbench_published_auc.json").read_text(encoding="utf-8"))["auc"]
    return {name: figures[name] for name in data.real_shapes() if name in figures}


def splits(name: str) -> Iterator[Split]:
    x, y = data.field(name, "X"), data.field(name, "y")
    for seed in SEEDS:
        random, rows = np.random.RandomState(seed), np.arange(len(y))
        if not LEAST_ROWS <= len(y) <= MOST_ROWS:
            rows = random.choice(rows, np.clip(len(y), LEAST_ROWS, MOST_ROWS), replace=len(y) < LEAST_ROWS)
        train, test = train_test_split(rows, test_size=0.3, stratify=y[rows], random_state=random)
        parts = [x[part].astype(np.float64) for part in (train, test)]
        if name not in SCALED:
            parts = map(MinMaxScaler().fit(parts[0]).transform, parts)
        yield Split(*parts, y[test])


def auc(parts: list[Split], score: Callable[[Split], np.ndarray]) -> float:
    return 100 * float(np.mean([roc_auc_score(split.labels, score(split)) for split in parts]))


def ours(detector: str, split: Split) -> np.ndarray:
    return gpuoutlier.score(split.test, *DETECTORS[detector], reference=split.train)


def lof_of_rows(split: Split) -> np.ndarray:
    """LOF as PyOD defines it, on our neighbours: exactly k rows, copies among them, and an epsilon."""
    k = DETECTORS["LOF"][1]
    fitted, new = (
        gpuoutlier.neighbors(split.train, k),
        gpuoutlier.neighbors(split.test, k, reference=split.train),
    )
    theirs, ours = (
        np.maximum(graph.distances, fitted.distances[graph.indices, -1]).mean(axis=1) + 1e-10
        for graph in (fitted, new)
    )
    return ours * (1 / theirs[new.indices]).mean(axis=1)


def copies_and_ties(split: Split) -> tuple[float, float]:
    """The share of the rows that have a copy, and of the distinct ones that have a tie at LOF's k."""
    k, rows = DETECTORS["LOF"][1], np.vstack([split.train, split.test])
    copies = np.mean(gpuoutlier.neighbors(rows, 1).distances == 0)
    distances = gpuoutlier.neighbors(np.unique(split.train, axis=0), k + 1).distances
    return float(copies), float(np.mean(distances[:, k] <= distances[:, k - 1] * (1 + 1e-9)))


def agrees(found: float, figure: float) -> bool:
    """Whether a result rounds to a published figure."""
    return abs(found - figure) <= 0.00501
