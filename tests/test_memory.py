"""A job stays within ``memory``, or is refused with the size that it needs."""

import contextlib
import importlib
import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuoutlier
from bench import data
from gpuoutlier.run import MIB, Run

ENGINES = ["auto", "array"]
REFUSAL = r"needs (?:at least|more than) ([\d.]+) ([KMG])iB"


@contextlib.contextmanager
def peak_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] <= limit
    finally:
        tracemalloc.stop()


def score_within(memory, x, *args, **keywords):
    """Under the limit, which leaves out the result, the scores are those of an unlimited call."""
    expected = gpuoutlier.score(x, *args, **keywords)
    gpuoutlier.score(x, *args, memory=memory, **keywords)  # compiling and importing are not the job's
    with peak_under(memory + expected.nbytes):
        found = gpuoutlier.score(x, *args, memory=memory, **keywords)
    assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("shape", [(20_000, 3), (2000, 64)], ids=["narrow", "wide"])
@pytest.mark.parametrize("kind", ["gaussian", *(kind.__name__ for kind in data.DEFEAT_PRUNING)])
def test_inputs_that_defeat_pruning_stay_within_memory(kind, shape):
    x = data.generated(kind, *shape)
    score_within(6 * MIB, x, "knn", 10)
    score_within(16 * MIB, x, "lof", 10)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "keywords", [{}, {"scale": "robust"}, {"reference": data.generated("heavy", 2500, 4)}]
)
def test_knn_streams_a_graph_that_would_not_fit(engine, keywords):
    score_within(3 * MIB, data.generated("clustered", 2500, 4), "knn", 100, engine=engine, **keywords)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_graph_that_cannot_fit_is_refused_with_a_size_that_is_nearly_enough(engine):
    x = data.generated("gaussian", 2500, 2)
    with pytest.raises(ValueError, match=REFUSAL + ".* the graph") as refusal:
        gpuoutlier.score(x, "odin", 100, memory=3 * MIB, engine=engine)
    number, unit = re.search(REFUSAL, str(refusal.value)).groups()
    score_within(int(1.3 * float(number) * 1024 ** " KMG".index(unit)), x, "odin", 100, engine=engine)


@pytest.mark.parametrize(("engine", "rows", "memory"), [("auto", 50_000, 48 * MIB), ("array", 2000, 6 * MIB)])
def test_rows_all_equally_far_apart_are_refused_for_their_ties(engine, rows, memory):
    x = data.generated("lattice", rows, 16)
    gpuoutlier.score(x[:300], "lof", 5, metric="chebyshev", engine=engine)
    importlib.import_module("gpuoutlier.shards.entry")
    with peak_under(memory), pytest.raises(ValueError, match=REFUSAL + ".* tie"):
        gpuoutlier.score(x, "lof", 5, metric="chebyshev", engine=engine, memory=memory)


def test_knn_of_rows_all_equally_far_apart_holds_no_ties():
    x = data.generated("lattice", 4000, 12)
    score_within(4 * MIB, x, "knn", 5, metric="chebyshev")
    # Any five of the tied rows prove the score, so that hardly any pair need be compared.
    assert gpuoutlier.top(x, len(x), k=5, metric="chebyshev").stats.distances < len(x) ** 2 / 4
    assert_allclose(gpuoutlier.score(np.eye(600), k=5), np.sqrt(2))


def test_a_refusal_by_a_few_bytes_does_not_name_one_size_twice_over():
    with pytest.raises(ValueError, match=r"needs more than 1\.0 GiB to hold it, but memory= allows 1\.0 GiB"):
        Run(1, memory=2**30).require(2**30 + 1, "it")
