"""Other libraries doing the same job: their search, and a few lines of NumPy.

Each gets the float type and the settings that suit it, float32 even where that makes it inexact.
Converting the data is not counted against it.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.spatial
from pykdtree.kdtree import KDTree
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from gpuoutlier.run import usable_cpus

from . import measure
from .measure import Timing

Query = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]

# On its first search scikit-learn notes the BLAS libraries that are loaded, and resets their threads in every
# later one. With FAISS's among them that makes it many times slower, so it has to search before FAISS loads.
NearestNeighbors(n_neighbors=1, algorithm="brute").fit(np.eye(2)).kneighbors()
faiss = importlib.import_module("faiss")

# Tiles that stay in the cache suit FAISS better than its default. It multiplies matrices for a sample of
# the queries too, as it would for all of them.
FULL_BATCH = faiss.cvar.distance_compute_blas_query_bs = 512
faiss.cvar.distance_compute_blas_threshold = 1
# Rounds of the trial: about how long a sample runs, and how far behind the best a peer may be and stay in.
ROUNDS = ((0.03, 3.0), (0.15, 1.25))


class Peer(NamedTuple):
    name: str
    dtype: type
    fit: Callable[[np.ndarray, int], Query]
    """From the rows and a thread count to ``query(rows, k) -> (distances, indices)``."""
    columns: range = range(1, 2**31)
    """The widths that it takes."""
    least_sample: int = 64


def _pykdtree(leaf: int, x: np.ndarray, threads: int) -> Query:
    return KDTree(x, leafsize=leaf).query


def _scipy(x: np.ndarray, threads: int) -> Query:
    return functools.partial(scipy.spatial.KDTree(x, 48, balanced_tree=False).query, workers=threads)


def _faiss(x: np.ndarray, threads: int) -> Query:
    def query(rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        squares, indices = faiss.knn(rows, x, k)  # the flat index's search, without its copy of the rows
        return np.sqrt(squares, out=squares), indices

    return query


def sklearn_search(algorithm: str, x: np.ndarray, threads: int) -> Query:
    return NearestNeighbors(algorithm=algorithm, n_jobs=threads).fit(x).kneighbors


# Those that are quick to build come first, so that a hopeless tree can be recognised by its build alone.
PEERS = (
    Peer("FAISS", np.float32, _faiss, least_sample=FULL_BATCH),
    Peer("scikit-learn brute", np.float32, functools.partial(sklearn_search, "brute")),
    Peer("pykdtree", np.float32, functools.partial(_pykdtree, 16), range(1, 128)),  # it refuses more
    Peer("pykdtree", np.float32, functools.partial(_pykdtree, 64), range(1, 128)),
    Peer("SciPy", np.float64, _scipy),
    Peer("scikit-learn tree", np.float64, functools.partial(sklearn_search, "kd_tree")),
)


def knn(distances: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return distances.mean(axis=1)


def lof(distances: np.ndarray, indices: np.ndarray) -> np.ndarray:
    density = 1 / (np.maximum(distances, distances[:, -1].copy()[indices]).mean(axis=1) + 1e-10)
    return density[indices].mean(axis=1) / density


FORMULAS = {"knn": knn, "lof": lof}


class Entry:
    """One peer's index of some rows, and the latest estimate of the time to build it and query them all."""

    def __init__(self, peer: Peer, x: np.ndarray, k: int, threads: int) -> None:
        self.peer, self.x, self.k, self.threads = peer, np.ascontiguousarray(x, peer.dtype), k, threads
        self.build, self.query, _ = measure.once(lambda: peer.fit(self.x, threads))
        self.sampled, self.per_row = 0, 0.0

    @property
    def estimate(self) -> float:
        return self.build + self.per_row * len(self.x)

    def sample(self, count: int) -> None:
        """Query 64 evenly spread runs of rows. Runs keep the locality that a full pass would enjoy."""
        n, length = len(self.x), max(1, count // 64)
        rows = (np.arange(64)[:, None] * n // 64 + np.arange(length)).ravel() if count < n else np.arange(n)
        queries = self.x[rows]
        self.sampled = len(rows)
        self.per_row = measure.best(lambda: self.query(queries, self.k + 1), 0.1, 2).seconds / len(rows)

    def refine(self, seconds: float) -> None:
        """Take larger samples until one lasts about this long."""
        if not self.sampled:
            self.sample(self.peer.least_sample)
        while self.sampled < len(self.x) and self.per_row * self.sampled < seconds / 2:
            self.sample(max(2 * self.sampled, int(seconds / max(self.per_row, 1e-8))))

    def extrapolate(self, budget: float) -> Timing:
        self.sample(max(FULL_BATCH, int(budget / 2 / self.per_row)))
        return Timing(self.estimate, None, self.sampled < len(self.x))

    def finish(self, budget: float) -> dict[str, Timing]:
        """Each method's time and scores. Over the budget, an estimate of the search alone."""
        if self.estimate > budget:
            return dict.fromkeys(FORMULAS, self.extrapolate(budget))
        search = measure.best(lambda: self.peer.fit(self.x, self.threads)(self.x, self.k + 1))
        others = [found[:, 1:] for found in search.result]
        ends = {name: measure.best(functools.partial(f, *others), 0.1) for name, f in FORMULAS.items()}
        return {name: Timing(search.seconds + end.seconds, end.result) for name, end in ends.items()}


class Fastest(NamedTuple):
    name: str
    timings: dict[str, Timing]
    """For "knn" and "lof". The result is the scores, or None if the time is an estimate."""


def fastest(
    x: np.ndarray, k: int, threads: int | None = None, budget: float = 3.0, among: Sequence[Peer] = PEERS
) -> Fastest:
    """The quickest peer at scoring all of ``x``. A run of over ``budget`` seconds is extrapolated."""
    threads = threads or usable_cpus()
    measure.settle()
    with threadpool_limits(threads):
        entries: list[Entry] = []
        for peer in among:
            if x.shape[1] in peer.columns:
                entries.append(Entry(peer, x, k, threads))
                if entries[-1].build <= min(entry.estimate for entry in entries):
                    entries[-1].refine(ROUNDS[0][0])
                else:
                    entries.pop()
        for seconds, slack in ROUNDS:
            for entry in entries:
                entry.refine(seconds)
            quickest = min(entry.estimate for entry in entries)
            entries = [entry for entry in entries if entry.estimate <= slack * quickest]
        finalists = sorted(entries, key=lambda entry: entry.estimate)[:2]
        results = [Fastest(entry.peer.name, entry.finish(budget)) for entry in finalists]
    return min(results, key=lambda result: result.timings["knn"].seconds)
