"""The library as a guest: in threads and child processes, interrupted, and called over and over."""

import functools
import gc
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import gpuoutlier
from gpuoutlier import run

ROOT = Path(__file__).parent.parent
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def rows(n, columns):
    return np.random.default_rng(columns).normal(size=(n, columns))


def answers(_=None, **keywords):
    """Scores that need the tree, the filter, a streamed search and a kept graph."""
    narrow, wide = rows(12_000, 3), rows(2500, 96)
    jobs = [(narrow, "knn"), (narrow, "lof"), (wide, "lof")]
    return np.concatenate([gpuoutlier.score(x, method, 10, **keywords) for x, method in jobs])


def in_new_process(function):
    """Run a test's body in an interpreter of its own, where it may fork and take signals."""

    @functools.wraps(function)
    def test():
        code = f"from {__name__} import {function.__name__} as test; test.__wrapped__()"
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return test


def test_eight_threads_at_once_get_the_same_answers_and_leave_no_limit_behind():
    expected, pools = answers(), threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(lambda threads: answers(threads=threads), [1, None, 2, 1] * 2):
            assert_allclose(found, expected, rtol=1e-12)
    assert threadpool_info() == pools


def test_eight_threads_can_share_one_graph():
    x, methods = rows(5000, 3), ["knn", "lof", "kth", "knnlof"] * 2
    graph = gpuoutlier.neighbors(x, 12)
    with ThreadPoolExecutor(8) as pool:
        for method, found in zip(methods, pool.map(lambda m: graph.score(m, 9), methods), strict=True):
            assert_allclose(found, gpuoutlier.score(x, method, 9), rtol=1e-12)


@posix
@in_new_process
def test_children_get_the_same_answers_after_fork_and_under_spawn_and_joblib():
    import joblib

    expected = answers()
    found = joblib.Parallel(2)([joblib.delayed(answers)()])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found += pool.map(answers, [0])
    for dtype in (np.float64, np.float32):  # a fork while another thread searches, and while it loads kernels
        with ThreadPoolExecutor(1) as other:
            busy = other.submit(gpuoutlier.score, rows(300_000, 3).astype(dtype), "lof", threads=2)
            time.sleep(0.06)
            with multiprocessing.get_context("fork").Pool(2) as pool:
                found += pool.map_async(functools.partial(answers, threads=1), [0, 1]).get(120)
            busy.result()
    for scores in found:
        assert_allclose(scores, expected, rtol=1e-12)


def interrupt_after(seconds):
    """Press Ctrl-C once the process has worked this long, and say when. CPU time ignores other load."""
    start = time.process_time()
    while time.process_time() < start + seconds:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
    return time.process_time()


@posix
@in_new_process
def test_ctrl_c_returns_promptly_and_the_next_call_works():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    expected, threads = answers(), threading.active_count()
    for shape, seconds in (((2_000_000, 6), 0.2), ((400_000, 12), 1.0), ((300_000, 96), 1.5)):
        x = rows(*shape)
        with ThreadPoolExecutor(1) as keyboard:
            pressed = keyboard.submit(interrupt_after, seconds)
            with pytest.raises(KeyboardInterrupt):
                gpuoutlier.score(x, threads=2)
        assert time.process_time() - pressed.result() < 2, shape  # a second on each thread
        assert threading.active_count() == threads
    assert_allclose(answers(), expected, rtol=1e-12)


@in_new_process
def test_a_thousand_calls_leak_no_memory_threads_or_files():
    x, process = rows(4000, 3), psutil.Process()

    def usage_after(calls):
        for i in range(calls):
            gpuoutlier.score(x[: 4000 if i % 20 < 2 else 50 + i % 97], ("knn", "lof")[i % 2], 5)
        gc.collect()
        return (
            sys.getallocatedblocks(),
            process.memory_info().rss,
            process.num_threads(),
            process.open_files(),
        )

    answers()
    before, after = usage_after(200), usage_after(1000)
    assert after[0] - before[0] < 500
    assert after[1] - before[1] < 8 * run.MIB
    assert after[2:] == before[2:]


@pytest.mark.parametrize("engine", ["auto", "array"])
def test_a_call_frees_its_arrays_without_the_garbage_collector(engine):
    answers(engine=engine)
    gc.disable()
    tracemalloc.start()
    try:
        answers(engine=engine)
        assert tracemalloc.get_traced_memory()[0] < 90_000  # less than one number for each row
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_no_more_threads_run_than_were_allowed(monkeypatch, threads):
    monkeypatch.setattr(run, "usable_cpus", lambda: 8)
    before, start, running = threading.active_count(), threading.Thread.start, [1]

    def counted_start(thread):
        running.append(threading.active_count() - before + 2)  # the new one, and the caller's
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", counted_start)
    answers(threads=threads)
    assert min(threads, 2) <= max(running) <= threads


@in_new_process
def test_one_thread_holds_blas_to_one_too():
    answers(threads=1)
    time.sleep(0.3)  # a pool's idle threads spin for a while
    everyone, caller = time.process_time(), time.thread_time()
    for engine in ("auto", "array"):
        gpuoutlier.score(rows(2000, 400), k=5, engine=engine, threads=1)
    assert time.process_time() - everyone < 1.2 * (time.thread_time() - caller)


@pytest.mark.parametrize(
    ("progress", "terminal", "delay", "shown"),
    [(True, False, 1e9, True), (False, True, 0, False), (None, True, 0, True), (None, True, 1e9, False),
     (None, False, 0, False)],
)  # fmt: skip
@pytest.mark.parametrize("shape", [(30_000, 3), (4000, 96)], ids=["narrow", "wide"])
def test_progress(monkeypatch, capsys, shape, progress, terminal, delay, shown):
    gpuoutlier.score(x := rows(*shape), k=5)  # any word about compiling comes now
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(run, "SECONDS_BEFORE_BAR", delay)
    gpuoutlier.score(x, k=5, progress=progress)
    assert "%" in stream.getvalue() if shown else stream.getvalue() == ""
    assert capsys.readouterr().out == ""


@in_new_process
def test_small_jobs_wait_for_no_heavy_import():
    for method in ("knn", "lof", "knnlof"):
        gpuoutlier.score(rows(1000, 10), method)
    gpuoutlier.top(rows(1000, 10))
    assert not {"numba", "llvmlite", "scipy", "sklearn", "narwhals", "tqdm", "dask"} & set(sys.modules)
