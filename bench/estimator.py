"""A fitted Detector: the wait for one new row, the rate for many, and saving and loading."""

import argparse
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

import gpuoutlier

from . import check, data, measure, report

COLUMNS, SINGLES, BATCH = 8, 1000, 10_000
TARGET = 1e-3


def true_scores(tree: cKDTree, method: str, k: int, new: np.ndarray) -> np.ndarray:
    """By the definitions, for data with no copies or ties."""

    def among_fitted(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances, near = tree.query(tree.data[rows], k + 1, workers=-1)
        return distances[..., 1:], near[..., 1:]

    def reach(distances: np.ndarray, near: np.ndarray) -> np.ndarray:
        return np.maximum(distances, among_fitted(near)[0][..., -1]).mean(axis=-1)

    distances, near = tree.query(new, k)
    if method == "knn":
        return distances.mean(axis=1)
    return reach(distances, near) * (1 / reach(*among_fitted(near))).mean(axis=1)


def waits(function: Callable[[Any], Any], rows: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
    """The median and the 99th percentile over calls that each take another row, and their results."""
    function(rows[0])
    timings = [measure.once(functools.partial(function, row)) for row in rows]
    return np.quantile([timing.seconds for timing in timings], (0.5, 0.99)), [t.result for t in timings]


def measure_method(method: str, x: np.ndarray, new: np.ndarray, tree: cKDTree) -> tuple[list[Any], list[Any]]:
    def verify(samples: Any) -> None:
        if not np.allclose(-np.ravel(samples)[: len(true)], true, rtol=check.TOLERANCE, atol=0):
            raise SystemExit(f"wrong {method} score for a new row")

    names = [f"c{i}" for i in range(COLUMNS)]
    gpuoutlier.Detector(method, novelty=True).fit(x[:20_000]).predict(new)  # loads the kernels
    fit = measure.once(lambda: gpuoutlier.Detector(method, novelty=True).fit(pd.DataFrame(x, columns=names)))
    model, singles = fit.result, new[:SINGLES, None, :]
    true = true_scores(tree, method, model.k_, new[:30])
    (median, slow), samples = waits(model.score_samples, singles)
    verify(samples)
    (framed, _), samples = waits(model.score_samples, [pd.DataFrame(row, columns=names) for row in singles])
    verify(samples)
    peer = NearestNeighbors(n_neighbors=model.k_, algorithm="kd_tree").fit(x)
    theirs = [
        waits(search, singles)[0][0] for search in (peer.kneighbors, lambda row: tree.query(row, model.k_))
    ]
    batch = measure.best(lambda: model.score_samples(new))
    verify(batch.result)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.npz")
        save, load = measure.once(lambda: model.save(path)), measure.once(lambda: gpuoutlier.load(path))
        verify(load.result.score_samples(new[:30]))
        size = report.mebibytes(path.stat().st_size)
    label = f"`{method}`, k = {model.k_}"
    ours = report.judged(report.seconds(median), median < TARGET)
    return [label, ours, *map(report.seconds, (slow, framed, *theirs))], [label, fit, batch, save, load, size]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench estimator", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="how many rows to fit")
    parser.add_argument("--kind", choices=data.KINDS, default="uniform")
    options = parser.parse_args(argv)
    x, new = np.split(data.generated(options.kind, options.rows + BATCH, COLUMNS), [options.rows])
    tree = cKDTree(x)
    single, whole = zip(*(measure_method(method, x, new, tree) for method in ("knn", "lof")), strict=True)
    print(
        f"One new row against {report.shape(x)} {options.kind} rows, over {SINGLES:,} different rows. The "
        f"target is a median under {report.seconds(TARGET)}. The peers only search, and give no score.\n"
    )
    report.table(["Method", "Median", "99th percentile", "From pandas", "scikit-learn", "SciPy"], single)
    report.table(["Method", "Fit", f"{BATCH:,} new rows", "Save", "Load", "File"], whole)
