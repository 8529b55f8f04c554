"""Random jobs against the oracle. A seed fixes the whole job: ``python -m tests.properties COUNT FIRST``."""

import argparse
import sys
import traceback
import warnings
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import gpuoutlier
from bench import data
from gpuoutlier import devices
from gpuoutlier.kernels.cpu import choice
from gpuoutlier.methods import METHODS
from gpuoutlier.metrics import METRICS
from gpuoutlier.run import OverMemory
from gpuoutlier.scaling import SCALES

from . import cases, oracle

TYPES = [np.float64] * 5 + [np.float32] * 4 + [np.float16, np.int64, np.int8, np.bool_]
LAYOUTS = [np.ascontiguousarray, np.asfortranarray, lambda x: np.repeat(x, 2, axis=1)[::-1, ::2]]
# The oracle's loops for these grow with a power of k.
LARGEST_K = {"abod": 6, "cof": 25, "ldof": 25, "rdos": 25}
# These need no statistic of the whole set, so the oracle can check a few of many rows.
LOCAL = ("knn", "kth", "lof", "knnlof", "cof", "ldof")
# These are differences, which carry an absolute error.
NEAR_ZERO = {"loop": 1e-7, "odin": 1e-12}
# The angles between these rows are a few roundings, of which the oracle knows no more than the library.
NEARLY_PARALLEL = ("line", "exponential")


class Job(NamedTuple):
    x: np.ndarray
    reference: np.ndarray | None
    method: str
    k: int
    settings: dict
    route: str | None
    story: str


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def log_uniform(rng, low, high):
    return int(low * ((high + 1) / low) ** rng.random())


def draw_rows(rng, n, metric):
    """Rows, what they are, and whether scaling them is well conditioned."""
    if metric == "haversine":
        spread, step = pick(rng, [1e-3, 1, 90]), pick(rng, [1e-7, 1e-2])
        x = pick(rng, [[0, 0], [48, 2], [90, 0], [-30, 180]]) + rng.normal(0, spread, (n, 2))
        return (
            np.clip(np.round(x / (step * spread)) * (step * spread), [-90, -360], [90, 360]),
            "places",
            False,
        )
    if rng.random() < 0.25 and metric != "cosine":
        case = pick(rng, cases.HARD)
        return case(rng, n).reshape(n, -1), case.__name__, False
    kinds = [kind for kind in data.KINDS if metric != "cosine" or kind not in NEARLY_PARALLEL]
    kind, dtype = pick(rng, kinds), pick(rng, TYPES)
    x = data.KINDS[kind](rng, n, log_uniform(rng, 1 + (metric == "cosine"), 150))
    if rng.random() < 0.3:
        x = x[rng.integers(0, n, n)]
    if dtype not in (np.float32, np.float64):
        return (x > 0.5 if dtype is np.bool_ else np.clip(8 * x, -120, 120).astype(dtype)), kind, True
    twist = pick(rng, ["plain"] * 3 + ["rounded"] + ["offset", "units", "wild"] * (metric != "cosine"))
    if twist == "rounded":
        x = x.round(1)
    elif twist == "offset":
        x += 10.0 ** rng.integers(2, 9)
    elif twist == "units":
        x *= 10.0 ** rng.uniform(-6, 6, x.shape[1])
    elif twist == "wild":
        x[rng.integers(n), : pick(rng, [1, None])] = 10.0 ** rng.integers(3, 8)
    return x.astype(dtype), f"{twist} {kind}", twist in ("plain", "units") and kind != "exponential"


def draw(seed, most_rows):
    """A job, or None if its rows do not suit its method."""
    rng = np.random.default_rng(seed)
    method = METHODS[pick(rng, [*METHODS, "knn", "knn", "lof", "lof"])]
    metric = method.only_metric or pick(rng, [*METRICS, "euclidean", "euclidean", "euclidean"])
    quick = method.name in LOCAL and METRICS[metric].resolution == 0
    n = log_uniform(rng, 4, most_rows if quick else min(most_rows, 500))
    x, story, scalable = draw_rows(rng, n, metric)
    x = pick(rng, LAYOUTS)(x[x.any(axis=1)] if metric == "cosine" else x)
    x.flags.writeable = False
    known, x = (x[: 3 * len(x) // 4], x[len(x) // 2 :]) if rng.random() < 0.3 else (None, x)
    rows = oracle.as_rows(x if known is None else known) if len(x) > 1 else ()
    usable = (
        len(rows) if method.counts_copies or not len(rows) else len(oracle.distinct_rows(rows, metric)[0])
    )
    most = min(usable - 1, LARGEST_K.get(method.name, 300 if method.of_distances or n < 300 else 30))
    if most < method.least_k or (method.name == "abod" and story.startswith("squares")):  # no float holds it
        return None
    settings = {
        "metric": metric,
        "scale": pick(rng, [None, *SCALES]) if scalable and metric != "cosine" else None,
        "engine": pick(rng, ["auto"] * 5 + ["array"]),
        "threads": pick(rng, [None, 1, 2]),
        "memory": pick(rng, [None, None, 2**22, 2**24]),
    }
    k, route = log_uniform(rng, method.least_k, most), pick(rng, [None, "tree", "filter"])
    story = (
        f"{method.name} at k={k} of {story} {x.dtype}{x.shape}, new={known is not None}, {route=}, {settings}"
    )
    return Job(x, known, method.name, k, settings, route, story)


def check(job, seed):
    """Scores of some rows against the oracle, and every other way to those scores against them."""
    x, reference, method, k, settings, *_ = job
    keywords = {"reference": reference, **settings}
    scores = gpuoutlier.score(x, method, k, **keywords)
    points, known = x, x if reference is None else reference
    if settings["scale"]:
        points, known = (oracle.scaled(rows, settings["scale"], known) for rows in (points, known))
    truth = oracle.Oracle(known, k, settings["metric"])
    rows = np.random.default_rng(seed).permutation(len(x))[: 60 if METHODS[method].of_distances else 6]
    rows = np.append(rows, scores.argmax()) if len(x) < 1000 or method in ("knn", "kth") else rows
    close = {"rtol": 1e-6, "atol": NEAR_ZERO.get(method, 0), "equal_nan": False}
    if method == "abod":  # a variance, which is 0 but for rounding where all angles are alike
        close["atol"] = 1e-15 * np.abs(scores).mean()
    assert_allclose(scores[rows], truth.score(method, points[rows], own=reference is None), **close)

    best = gpuoutlier.top(x, n := min(len(x), 1 + seed % 20), method, k, **keywords)
    assert_allclose(best.score, np.sort(scores)[::-1][:n], **close)
    assert_allclose(best.score, scores[best.index], **close)
    assert len(set(best.index)) == n

    graph = gpuoutlier.neighbors(x, min(k + seed % 3, len(known) - 1), **keywords)
    assert_allclose(graph.score(method, k), scores, **close)
    if len(known) < 300:
        new = None if reference is None else known
        distances, indices = oracle.neighbors(points, graph.k, new, settings["metric"])
        assert_allclose(graph.distances, distances, rtol=1e-6)
        pairs = zip(oracle.as_rows(points), oracle.as_rows(known)[graph.indices], strict=True)
        assert_allclose([oracle.distances_from(*pair, settings["metric"]) for pair in pairs], distances, 1e-6)
        if x.dtype.kind != "f":  # floats can form chains of near ties, which have no one order
            assert_array_equal(graph.indices, indices)


def main(argv):
    parser = argparse.ArgumentParser("python -m tests.properties", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=3000)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--rows", type=int, default=6000, help="the most rows of a job")
    options = parser.parse_args(argv)
    warnings.simplefilter("error")
    devices.SMALL_WORK = 0
    agreed, failed = 0, []
    for seed in range(options.first, options.first + options.count):
        if (job := draw(seed, options.rows)) is None:
            continue
        choice.FORCED = job.route
        try:
            check(job, seed)
            agreed += 1
        except Exception as error:
            if not (isinstance(error, OverMemory) and job.settings["memory"]):
                failed.append(seed)
                print(f"Seed {seed}: {job.story}\n{traceback.format_exc()}", flush=True)
    print(f"{agreed} jobs agree with the oracle, and {len(failed)} do not: {failed}")
    return 1 if failed or 2 * agreed < options.count else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
