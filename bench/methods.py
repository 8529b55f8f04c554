"""Each method against PyOD's, one search against many, and each metric against scikit-learn and SciPy."""

import argparse
import functools
from collections.abc import Callable, Iterator

import numpy as np
from pyod.models.abod import ABOD
from pyod.models.cof import COF
from pyod.models.knn import KNN
from pyod.models.lof import LOF
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

import gpuoutlier
from gpuoutlier.methods import METHODS
from gpuoutlier.metrics import EARTH_RADIUS
from gpuoutlier.run import usable_cpus
from tests.oracle import TIE, Oracle

from . import data, measure, peers, report

PARTS = ("pyod", "sweep", "metrics")
K = 20
ROWS = 20_000
PYOD_SETS = ("clustered-{}x8", "lowrank-{}x32")
SWEEP_METHODS, SWEEP_KS = ("knn", "kth", "lof", "knnlof"), range(10, 101, 10)
SWEEP_SETS = ("uniform-{}x3", "clustered-{}x8", "lowrank-{}x16")
METRIC_SETS = {
    "manhattan": ("uniform-{}x3", "clustered-{}x8", "lowrank-{}x32"),
    "chebyshev": ("uniform-{}x3", "clustered-{}x8", "lowrank-{}x32"),
    "cosine": ("clustered-{}x8", "lowrank-{}x128"),
    "haversine": ("world", "towns"),
}

PYOD = {
    "knn": lambda: KNN(n_neighbors=K, method="mean", n_jobs=usable_cpus()),
    "kth": lambda: KNN(n_neighbors=K, method="largest", n_jobs=usable_cpus()),
    "lof": lambda: LOF(K, n_jobs=usable_cpus()),
    "cof": lambda: COF(n_neighbors=K),
    "abod": lambda: ABOD(n_neighbors=K),
}
# PyOD's own loops take these most of a minute, so they run on the first set only.
SLOW = ("cof", "abod")


class TreeOracle(Oracle):
    """The tests' definitions, with SciPy's tree to find the neighbours of rows without copies or ties."""

    def __init__(self, x: np.ndarray, k: int) -> None:
        super().__init__(x, k)
        distances, indices = KDTree(self.distinct).query(self.distinct, k + 2, workers=-1)
        if len(self.distinct) < len(x) or np.any(distances[:, -1] <= distances[:, -2] * (1 + TIE)):
            raise SystemExit("the check of the scores needs rows without copies or ties")
        for row, d, near in zip(self.distinct, distances, indices, strict=True):
            self.seen[row.tobytes()] = near[1:-1], d[1:-1], 1

    def own_kth(self, row: np.ndarray) -> float:
        return self.k_distance(row)


def verify(what: str, found: np.ndarray, true: np.ndarray) -> None:
    if not np.allclose(found, true, rtol=1e-6, atol=0):
        raise SystemExit(f"wrong scores: {what}")


def against_pyod(rows: int) -> Iterator[list[object]]:
    for number, name in enumerate(name.format(rows) for name in PYOD_SETS):
        x = data.load(name)
        truth = TreeOracle(x, K)
        for method in METHODS:
            gpuoutlier.score(x, method, K)
            ours = measure.best(functools.partial(gpuoutlier.score, x, method, K), 0.5)
            checked = [0, np.argmax(ours.result)]
            verify(f"{method} on {name}", ours.result[checked], truth.score(method, x[checked]))
            if method not in PYOD or (method in SLOW and number):
                yield [name, f"`{method}`", ours, "not run" if method in PYOD else "", ""]
                continue
            PYOD[method]().fit(x[:100])  # it compiles too
            theirs = measure.best(lambda: PYOD[method]().fit(x).decision_scores_)  # noqa: B023
            if method not in SLOW:  # there PyOD departs from the papers
                verify(f"{method} on {name}, by PyOD", ours.result, theirs.result)
            yield [name, f"`{method}`", ours, theirs, report.ratio(theirs.seconds / ours.seconds, 10)]


def sweeps(rows: int) -> Iterator[list[object]]:
    jobs = [(method, k) for method in SWEEP_METHODS for k in SWEEP_KS]

    def apart(x: np.ndarray) -> list[np.ndarray]:
        return [gpuoutlier.score(x, *job) for job in jobs]

    def together(x: np.ndarray) -> list[np.ndarray]:
        graph = gpuoutlier.neighbors(x, max(SWEEP_KS))
        return [graph.score(*job) for job in jobs]

    for name in (name.format(rows) for name in SWEEP_SETS):
        together(x := data.load(name))
        calls, graph = (measure.best(functools.partial(way, x)) for way in (apart, together))
        verify(f"one search on {name}", graph.result, calls.result)
        yield [name, calls, graph, report.ratio(graph.seconds / calls.seconds, at_most=0.5)]


def places(name: str, rows: int) -> np.ndarray:
    """Latitudes and longitudes: all over the globe, or in 200 towns and to five decimals, as a GPS gives."""
    rng = np.random.default_rng(0)
    world = np.column_stack([np.degrees(np.arcsin(rng.uniform(-1, 1, rows))), rng.uniform(-180, 180, rows)])
    if name == "world":
        return world
    return (0.9 * world[rng.integers(0, 200, rows)] + rng.normal(0, 0.03, (rows, 2))).round(5)


def rivals(metric: str) -> dict[str, list[Callable[[np.ndarray, int], peers.Query]]]:
    """Each library's ways to search by a metric, the reduction to unit vectors included."""

    def sklearn(algorithm: str, metric: str) -> Callable[[np.ndarray, int], peers.Query]:
        return lambda x, n: NearestNeighbors(algorithm=algorithm, metric=metric, n_jobs=n).fit(x).kneighbors

    def scipy(p: float) -> Callable[[np.ndarray, int], peers.Query]:
        return lambda x, n: functools.partial(KDTree(x, 32, balanced_tree=False).query, p=p, workers=n)

    def mapped(fit: Callable, before: Callable, after: Callable) -> Callable[[np.ndarray, int], peers.Query]:
        def fitted(x: np.ndarray, threads: int) -> peers.Query:
            query = fit(before(x), threads)

            def search(rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
                distances, indices = query(before(rows), k)
                return after(distances), indices

            return search

        return fitted

    if metric in ("manhattan", "chebyshev"):
        ways = [sklearn(algorithm, metric) for algorithm in ("brute", "kd_tree")]
        return {"scikit-learn": ways, "SciPy": [scipy(1 if metric == "manhattan" else np.inf)]}
    if metric == "cosine":
        own = sklearn("brute", metric)
        chords = (lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)), (lambda chord: chord**2 / 2)
    else:
        own = mapped(sklearn("ball_tree", metric), np.radians, lambda angle: EARTH_RADIUS * angle)
        chords = unit_vectors, (lambda chord: 2 * EARTH_RADIUS * np.arcsin(chord / 2))
    ways = [own, *(mapped(sklearn(algorithm, "euclidean"), *chords) for algorithm in ("brute", "kd_tree"))]
    return {"scikit-learn": ways, "SciPy": [mapped(scipy(2), *chords)]}


def unit_vectors(degrees: np.ndarray) -> np.ndarray:
    north, east = np.radians(degrees).T
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def metrics(rows: int) -> Iterator[list[object]]:
    for metric, names in METRIC_SETS.items():
        for name in names:
            size = rows if name.endswith(("x32", "x128")) else 10 * rows
            x = places(name, size) if metric == "haversine" else data.load(name.format(size))
            score = functools.partial(gpuoutlier.score, x, "knn", K, metric=metric)
            score()
            ours, cells = measure.best(score), []
            for library, ways in rivals(metric).items():
                among = [peers.Peer(library, np.float64, way) for way in ways]
                theirs = peers.fastest(x, K, budget=2.0, among=among).timings["knn"]
                cells += [theirs, report.ratio(theirs.seconds / ours.seconds, 2)]
            true = ways[0](x, 1)(x[:200], K + 1)[0][:, 1:].mean(axis=1)
            verify(f"{metric} on {name}, by SciPy", ours.result[:200], true)
            yield [metric, name.partition("-")[0], report.shape(x), ours, *cells]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench methods", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rows", type=int, default=ROWS, help="default: %(default)s")
    options = parser.parse_args(argv)
    if options.only in (None, "pyod"):
        print(f"Each method at k = {K}, and PyOD's where it has one.\n")
        report.table(["Data", "Method", "Ours", "PyOD", "Ratio"], against_pyod(options.rows))
    if options.only in (None, "sweep"):
        print(f"{', '.join(SWEEP_METHODS)} at k = {SWEEP_KS[0]}, {SWEEP_KS[1]}, ..., {SWEEP_KS[-1]}.\n")
        report.table(["Data", "Forty calls", "One graph", "Share"], sweeps(options.rows))
    if options.only in (None, "metrics"):
        print(f"knn at k = {K} by each metric, against each library's quickest way. {report.EXTRAPOLATED}\n")
        columns = ["Metric", "Data", "Shape", "Ours", "scikit-learn", "Ratio", "SciPy", "Ratio"]
        report.table(columns, metrics(options.rows))
