"""Scores on a GPU, from data on the device, beside other GPU searches and their wrong neighbours."""

import argparse
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import gpuoutlier
from gpuoutlier import devices

from . import data, measure, report
from .measure import Timing

CHECKED = 128
TIMED = 8192
TILE = 2**29  # distances that a peer holds at once
TIE = 1e-9

Peer = Callable[[Any, int], Callable[[Any], Any]]
"""``peer(x, k)`` prepares, and returns a function from queries to the numbers of their k nearest rows."""


class Job(NamedTuple):
    name: str
    k: int = 20
    target: float | None = None
    """Seconds on an H100."""
    top: int | None = None


TARGETS = [
    Job("gaussian-1000000x128", 20, 1.0),
    Job("gaussian-1000000x128", 100, 1.5),
    Job("uniform-10000000x3", 30, 0.12),
    Job("clusters-10000000x32", 10, 1.0, top=30),
]


def in_chunks(search: Callable[[Any], Any], x: Any) -> Callable[[Any], Any]:
    import cupy

    step = max(1, TILE // len(x))
    return lambda queries: cupy.concatenate(
        [search(queries[i : i + step]) for i in range(0, len(queries), step)]
    )


def cupy_peer(x: Any, k: int) -> Callable[[Any], Any]:
    import cupy

    half_squares = (x * x).sum(axis=1) / 2
    return in_chunks(
        lambda part: cupy.argpartition(half_squares - part @ x.T, k - 1, axis=1)[:, :k].copy(), x
    )


def torch_peer(x: Any, k: int) -> Callable[[Any], Any]:
    import cupy
    import torch

    rows = torch.from_dlpack(x)

    def search(part: Any) -> Any:
        return cupy.from_dlpack(torch.cdist(torch.from_dlpack(part), rows).topk(k, largest=False).indices)

    return in_chunks(search, x)


def faiss_peer(x: Any, k: int) -> Callable[[Any], Any]:
    import cupy
    import faiss

    index = faiss.GpuIndexFlatL2(faiss.StandardGpuResources(), x.shape[1])
    index.add(x.get())
    return lambda queries: cupy.asarray(index.search(queries.get(), k)[1])


def cuvs_peer(x: Any, k: int) -> Callable[[Any], Any]:
    import cupy
    from cuvs.neighbors import brute_force

    index = brute_force.build(x, metric="sqeuclidean")
    return lambda queries: cupy.asarray(brute_force.search(index, queries, k)[1])


def installed_peers() -> dict[str, Peer]:
    def module(name: str) -> Any:
        return importlib.util.find_spec(name) and importlib.import_module(name)

    peers: dict[str, Peer] = {"CuPy": cupy_peer}
    if (torch := module("torch")) and torch.cuda.is_available():
        peers["PyTorch"] = torch_peer
    if hasattr(module("faiss"), "GpuIndexFlatL2"):
        peers["FAISS"] = faiss_peer
    if module("cuvs"):
        peers["cuVS"] = cuvs_peer
    return peers


def load(name: str) -> np.ndarray:
    if not name.startswith("clusters-"):
        return data.load(name, np.float32)
    rng, (rows, columns) = np.random.default_rng(0), map(int, name.partition("-")[2].split("x"))
    centres = rng.uniform(-10, 10, (100, columns)).astype(np.float32)
    return centres[rng.integers(0, 100, rows)] + rng.standard_normal((rows, columns), np.float32)


def timed(function: Callable[[], Any], warm_up: Callable[[], Any]) -> Timing:
    import cupy

    def finished(call: Callable[[], Any]) -> Any:
        result = call()
        cupy.cuda.Device().synchronize()
        return result

    finished(warm_up)
    return measure.best(lambda: finished(function), most=3)


def distances(wide: Any, row: int, others: Any = slice(None)) -> Any:
    return ((wide[others] - wide[row]) ** 2).sum(axis=1) ** 0.5


def compare(job: Job, peers: dict[str, Peer]) -> Iterator[object]:
    """The cells of one row. A peer lists k + 1 rows, since it finds the query too."""
    import cupy

    x = cupy.asarray(load(job.name))
    rows = np.random.default_rng(0).choice(len(x), min(TIMED, len(x)), replace=False)
    checked, wide = rows[:CHECKED].tolist(), x.astype(cupy.float64)

    def call() -> Any:
        return gpuoutlier.top(x, job.top, k=job.k) if job.top else gpuoutlier.score(x, k=job.k)

    def nearest(row: int) -> np.ndarray:
        return cupy.asnumpy(cupy.sort(distances(wide, row))[1 : job.k + 1])

    ours, truth = timed(call, call), np.array([nearest(row) for row in checked])
    if job.top:
        best, found = cupy.asnumpy(ours.result.index).tolist(), cupy.asnumpy(ours.result.score)
        expected = cupy.asnumpy(cupy.sort(gpuoutlier.score(x, k=job.k))[::-1][: job.top])
        right = np.allclose([expected, [nearest(row).mean() for row in best]], found, rtol=1e-11, atol=0)
    else:
        right = np.allclose(cupy.asnumpy(ours.result)[checked], truth.mean(axis=1), rtol=1e-11, atol=0)
    if not right:
        raise SystemExit(f"wrong scores for {job}")
    yield f"{f'top {job.top} of ' if job.top else ''}{job.name}, k = {job.k}"
    yield f"{report.seconds(ours)}, 0%"
    yield report.judged(report.seconds(job.target), ours.seconds <= job.target) if job.target else ""

    fastest, queries = np.inf, x[cupy.asarray(rows)]
    for peer in peers.values():
        cupy.get_default_memory_pool().free_all_blocks()
        search = peer(x, job.k + 1)
        trial = timed(
            lambda search=search: search(queries[:CHECKED]), lambda search=search: search(queries[:1])
        )
        # As many queries as take about two seconds.
        some = queries[: max(CHECKED, int(2 * CHECKED / trial.seconds))]
        seconds = (
            timed(lambda search=search, some=some: search(some), lambda: None).seconds * len(x) / len(some)
        )
        listed = np.array(
            [cupy.asnumpy(distances(wide, *pair)) for pair in zip(checked, trial.result, strict=True)]
        )
        wrong = (listed > truth[:, -1:] * (1 + TIE)).sum() / truth.size
        fastest = min(fastest, seconds)
        yield f"~{report.seconds(seconds)}, {100 * wrong:.2g}%"
    yield report.ratio(fastest / ours.seconds, at_least=5)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench --device cuda", description=__doc__)
    parser.add_argument("sets", nargs="*", help="sets to score at k = 20, in place of the usual jobs")
    parser.add_argument("--tests", action="store_true", help="first run tests/cuda, which needs only pytest")
    options = parser.parse_args(argv)
    if problem := devices.cuda_problem(0) or devices.kernel_problem(0):
        raise SystemExit(problem)
    gpuoutlier.show_config()
    if options.tests:
        command, variables = [sys.executable, "-m", "pytest", "-q", "tests/cuda"], {"GPUOUTLIER_CUDA": "1"}
        if code := subprocess.run(command, cwd=measure.ROOT, env=os.environ | variables).returncode:
            raise SystemExit(code)
    jobs = [Job(name) for name in options.sets] or [*TARGETS, *map(Job, data.real_shapes(100_000))]
    peers = installed_peers()
    print(f"\nEach cell is a time, and the share of wrong neighbours among those of {CHECKED} rows.")
    print(f"gpuoutlier's are checked through their mean distance. {report.EXTRAPOLATED}\n")
    columns = ["Job", "gpuoutlier", "H100 target", *peers, "Ratio"]
    report.table(columns, (list(compare(job, peers)) for job in jobs))
