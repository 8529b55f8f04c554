"""Ten million rows, a mapped file larger than ``memory``, Dask workers, and an estimate for a billion."""

import argparse
import contextlib
import json
import math
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpuoutlier
from gpuoutlier.run import MIB, size_text
from gpuoutlier.shards import chunks, cluster, layout, search

from . import measure, report

K = 20
GIB = 2**30

IN_NEW_PROCESS = """
import json, time, numpy as np, gpuoutlier
x = np.load({path!r})
gpuoutlier.score(x[:50_000], k={k})
times = []
for _ in range({repeats}):
    scores, start = None, time.perf_counter()
    scores = gpuoutlier.score(x, k={k})
    times.append(time.perf_counter() - start)
np.save({out!r}, scores)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([min(times), 1024 * peak]))
"""


def main(argv: list[str]) -> None:
    parts = {"rows": many_rows, "mapped": mapped_file, "workers": two_workers, "billion": billion}
    parser = argparse.ArgumentParser(prog="python -m bench scale", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--size", type=float, default=1.0, help="shrink every job by this factor")
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        for name, part in parts.items():
            if arguments.only in (None, name):
                part(Path(folder), arguments.size)


def uniform(rows: float, columns: int = 4, dtype: Any = np.float32) -> np.ndarray:
    return np.random.default_rng(0).random((int(rows), columns), dtype)


def verify(x: np.ndarray, scores: np.ndarray) -> None:
    """The top row and some others, by direct differences. `check.Truth` needs gigabytes at these sizes."""
    for row in [np.argmax(scores), *np.random.default_rng(1).integers(0, len(x), 9)]:
        squares = sum((column - np.float64(column[row])) ** 2 for column in x.T)
        true = np.sqrt(np.partition(squares, K)[: K + 1]).sum() / K
        if not math.isclose(scores[row], true, rel_tol=1e-6):
            raise SystemExit(f"wrong knn score for row {row}: {scores[row]}, not {true}")


def many_rows(folder: Path, size: float) -> None:
    x, path, out = uniform(1e7 * size), str(folder / "rows.npy"), str(folder / "scores.npy")

    def run(rows: int, repeats: int) -> tuple[float, int]:
        np.save(path, x[:rows])
        code = IN_NEW_PROCESS.format(path=path, k=K, repeats=repeats, out=out)
        seconds, peak = json.loads(measure.in_new_process(code).result.stdout)
        verify(x[:rows], np.load(out))
        return seconds, peak

    (few, few_peak), (many, peak) = run(len(x) // 10, 3), run(len(x), 2)
    print(f"`knn` at k = {K} on uniform float32 rows, each size in a new process.\n")
    report.table(
        ["Shape", "Time", "Over the first (at most 14x)", "Peak of the process (under 2 GiB)"],
        [
            [report.shape(x[: len(x) // 10]), report.seconds(few), "", report.mebibytes(few_peak)],
            [
                report.shape(x),
                report.seconds(many),
                report.ratio(many / few, at_most=14),
                report.judged(report.mebibytes(peak), peak < 2 * GIB),
            ],
        ],
    )


def mapped_file(folder: Path, size: float) -> None:
    x = uniform(3e6 * size, dtype=np.float64)
    np.save(folder / "mapped.npy", x)
    mapped, memory = np.load(folder / "mapped.npy", mmap_mode="r"), x.nbytes // 4
    gpuoutlier.score(x[:50_000], k=K)
    gpuoutlier.score(x[:50_000], k=K, memory=4 * MIB)
    whole = measure.once(lambda: gpuoutlier.score(x, k=K))
    verify(x, whole.result)
    tracemalloc.start()
    streamed = measure.once(lambda: gpuoutlier.score(mapped, k=K, memory=memory))
    peak = tracemalloc.get_traced_memory()[1] - streamed.result.nbytes
    tracemalloc.stop()
    np.testing.assert_allclose(streamed.result, whole.result, rtol=1e-9)
    print("A mapped file four times `memory`. Its run is traced to find the peak, which slows it.\n")
    report.table(
        ["Shape, float64", "File", "`memory`", "Peak, less the result", "Time", "Time with no limit"],
        [
            [
                report.shape(x),
                report.mebibytes(x.nbytes),
                report.mebibytes(memory),
                report.judged(report.mebibytes(peak), peak <= memory),
                streamed,
                whole,
            ]
        ],
    )


@contextlib.contextmanager
def workers(count: int, folder: Path, warm_up: np.ndarray, **keywords: Any) -> Iterator[Any]:
    """A client of one-thread worker processes on loopback, with their kernels loaded."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=folder,
        ) as local,
        Client(local) as client,
    ):
        gpuoutlier.score(warm_up, k=K, client=client, **keywords)
        yield client


def two_workers(folder: Path, size: float) -> None:
    """The rows are chosen from a trial, so that one worker takes over 30 s."""
    x, wanted = np.random.default_rng(0).standard_normal((1_000_000, 32), np.float32), 36 * size
    trial = x[: int(80_000 * size**0.5)]
    with workers(1, folder, x[:20_000]) as client:
        rows, one = len(trial), measure.once(lambda: gpuoutlier.score(trial, k=K, client=client))
        while one.seconds < 30 * size and rows < len(x):  # the time grows almost as the square
            rows = min(int(rows * (wanted / one.seconds) ** 0.58), len(x))
            one = measure.once(lambda rows=rows: gpuoutlier.score(x[:rows], k=K, client=client))
    x = x[:rows]
    with workers(2, folder, x[:20_000]) as client:
        two = measure.once(lambda: gpuoutlier.score(x, k=K, client=client))
    verify(x, one.result)
    np.testing.assert_allclose(two.result, one.result, rtol=1e-9)
    print(f"`knn` at k = {K} on Gaussian rows, on Dask workers of one thread that each get the reference.\n")
    report.table(
        ["Shape", "One worker", "Two workers", "Speed-up (at least 1.6x)"],
        [[report.shape(x), one, two, report.ratio(one.seconds / two.seconds, at_least=1.6)]],
    )


def billion(folder: Path, size: float) -> None:
    import dask.array as da

    rows, memory = int(3e6 * size), int(96 * MIB * size)

    def totals(client: Any) -> np.ndarray:
        sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
        return np.array([sum(sent.values()), sum(tasks.values()), time.process_time()])

    with workers(2, folder, uniform(30_000), memory=4 * MIB) as client:
        lazy = (
            da.random.default_rng(0).random((rows, 4), chunks=(rows // 12, -1)).astype(np.float32).persist()
        )
        x, before = lazy.compute(), totals(client)
        timing = measure.once(lambda: gpuoutlier.score(lazy, k=K, client=client, memory=memory))
        sent, tasks, steering = totals(client) - before
        verify(x, timing.result.compute())
    # Of two workers, half the pairs of tasks are on one. Of many, hardly any.
    rate, traffic, per_task = len(x) / timing.seconds / 2, 2 * sent / len(x), steering / tasks
    count, _, batches = plan(len(x), memory, memory)
    print(f"Measured on two workers of one thread: `knn` at k = {K} on a Dask array of uniform float32.\n")
    report.table(
        [
            "Shape",
            "Shards",
            "Time",
            "Rows a second a thread",
            "Bytes sent a row",
            "Client and scheduler, a task",
        ],
        [[report.shape(x), count, timing, f"{rate:,.0f}", f"{traffic / 2:.0f}", report.seconds(per_task)]],
    )
    estimate(rate, traffic, per_task, tasks / batches)


def plan(rows: int, worker_memory: int, task_memory: int) -> tuple[int, int, int]:
    """The shards, chunks and batches that the library makes of so many rows of four float32."""
    pool: Any = SimpleNamespace(worker_memory=worker_memory, work=SimpleNamespace(memory=task_memory))
    parts = len(chunks.parts_of(SimpleNamespace(shape=(rows, 4)), task_memory, 8))
    count = layout.shard_count(pool, rows, rows, 16, 8, parts)
    shards: Any = SimpleNamespace(pool=pool, chunks=SimpleNamespace(row_bytes=16))
    return (
        count,
        parts,
        count * math.ceil(rows / count / search.Search(shards, None, K, named=False).batch_rows),
    )


def estimate(rate: float, traffic: float, per_task: float, tasks_per_batch: float) -> None:
    rows, machines, threads, limit, link = 10**9, 16, 8, 32 * GIB, 1.25e9
    memory = int(cluster.SHARE_OF_LIMIT * limit)
    count, parts, batches = plan(rows, memory, memory // threads)
    tasks = 2 * parts * count + round(tasks_per_batch * batches)
    times = rows / rate / (machines * threads), rows * traffic / (machines * link), tasks * per_task
    # The input, its checked copy and its shard with an index, and row numbers beside them.
    held = rows * (4 * 16 + 80)
    print(
        f"**An estimate, not a measurement:** {rows:,} such rows on {machines} workers, each with {threads} "
        f"threads, {size_text(limit)} and a 10 Gbit/s link. It takes the rates above as they are.\n"
    )
    report.table(
        ["Quantity", "Worked out as", "Estimate"],
        [
            ["Shards", f"each built in {size_text(memory // threads)}", f"{count:,}"],
            [
                "Computing",
                f"rows / {rate:,.0f} a second / {machines * threads} threads",
                report.seconds(times[0]),
            ],
            [
                "Traffic",
                f"rows x {traffic:.0f} bytes (twice that of two workers)",
                size_text(int(rows * traffic)),
            ],
            ["Sending", f"traffic / {machines} links", report.seconds(times[1])],
            [
                "Scheduling",
                f"(2 x {parts:,} chunks x shards + {tasks_per_batch:.0f} x {batches:,} batches) tasks",
                report.seconds(times[2]),
            ],
            ["Time", "the three added, though they overlap", f"{sum(times) / 60:.0f} minutes"],
            ["Memory or spill", "rows x 144 bytes: four copies and row numbers", size_text(held)],
            ["The same, a worker", f"over {machines} workers", size_text(held // machines)],
        ],
    )
