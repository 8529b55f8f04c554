"""Figures that others have published. Those of ELKI's kNN and LOF are in test_score.py."""

import functools
import json

import numpy as np
import pytest

metrics = pytest.importorskip("sklearn.metrics")

from bench import adbench  # noqa: E402  (it needs scikit-learn)

# ELKI's name: ours, and the way from our score to its own.
ELKI = {
    "COF": ("cof", lambda score, k: score * (k + 1) / k),
    "LoOP": ("loop", lambda score, k: score),
    "INFLO": ("inflo", lambda score, k: score),
    "LDOF": ("ldof", lambda score, k: score),
    "ODIN": ("odin", lambda score, k: 1 - score),
    "FastABOD": ("abod", lambda score, k: -score),
    "DBOutlierScore": ("db", lambda score, k: score),
    "DBOutlierDetection": ("db", lambda score, k: score),
}


@pytest.mark.parametrize("name", ELKI)
def test_elki(backend, data, name):
    entry = next(e for e in json.loads((data / "elki_expected.json").read_text()) if e["method"] == name)
    (method, convert), k, given = ELKI[name], entry["k_excluding_self"], entry["elki_parameters"]
    with np.load(data / entry["data_file"]) as file:
        x, y = file["X"], file["y"]
    scores = backend.score(x, method, k, **({"radius": given["d"]} if "d" in given else {}))
    if "p" in given:  # fewer than floor(n (1 - p)) rows are near
        scores = 1.0 * (np.round(len(x) * (1 - scores)) < np.floor(len(x) * (1 - given["p"])))
    assert convert(scores[entry["row_index"]], k) == pytest.approx(entry["expected_score"], rel=1e-6)
    assert metrics.roc_auc_score(y, scores) == pytest.approx(entry["expected_auc"], abs=1e-4)  # as ELKI


def found(name, score):
    return adbench.auc(list(adbench.splits(name)), score)


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("detector", adbench.DETECTORS)
@pytest.mark.parametrize("name", ["fault", "pageblocks", "wilt"])
def test_adbench_without_copies_or_ties(name, detector):
    auc = found(name, functools.partial(adbench.ours, detector))
    assert auc == pytest.approx(adbench.published()[name][detector], abs=0.005)


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("name", ["cardio", "pima", "yeast"])
def test_on_adbench_with_copies_only_the_formula_of_lof_differs(name):
    figures = adbench.published()[name]
    assert adbench.agrees(found(name, functools.partial(adbench.ours, "KNN")), figures["KNN"])
    assert adbench.agrees(found(name, adbench.lof_of_rows), figures["LOF"])
    assert not adbench.agrees(found(name, functools.partial(adbench.ours, "LOF")), figures["LOF"])
