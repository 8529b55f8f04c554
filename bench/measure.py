"""Time and memory."""

import os
import signal
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent

clock = time.perf_counter


class Timing(NamedTuple):
    seconds: float
    result: Any = None
    extrapolated: bool = False


def once(function: Callable[[], Any]) -> Timing:
    start = clock()
    result = function()
    return Timing(clock() - start, result)


def best(function: Callable[[], Any], budget: float = 1.0, most: int = 7, least: int = 1) -> Timing:
    """The quickest of ``least`` to ``most`` calls: as many as start within ``budget`` seconds."""
    quickest = once(function)
    spent = quickest.seconds
    for done in range(1, most):
        if spent >= budget and done >= least:
            break
        timing = once(function)
        spent += timing.seconds
        quickest = timing if timing.seconds < quickest.seconds else quickest
    return quickest


def in_turns(functions: Sequence[Callable[[], Any]], budget: float = 1.0, least: int = 3) -> list[Timing]:
    """The quickest call of each. They take turns, so that a slow spell of the machine falls on all alike."""
    rounds = [[once(function) for function in functions]]  # which may load kernels, and is not in the budget
    start = clock()
    while len(rounds) <= least or clock() - start < budget:
        rounds.append([once(function)._replace(result=None) for function in functions])
    return [
        calls[0]._replace(seconds=min(call.seconds for call in calls)) for calls in zip(*rounds, strict=True)
    ]


def within(seconds: float, function: Callable[[], Timing]) -> Timing | None:
    """What ``function`` measures, or None if it has to be interrupted after this long."""

    def interrupt(*_: object) -> None:
        raise TimeoutError

    timer, alarm = (
        (signal.ITIMER_PROF, signal.SIGPROF)
        if clock is time.process_time
        else (signal.ITIMER_REAL, signal.SIGALRM)
    )
    before = signal.signal(alarm, interrupt)
    try:
        signal.setitimer(timer, seconds)
        return function()
    except TimeoutError:
        return None
    finally:
        signal.setitimer(timer, 0)
        signal.signal(alarm, before)


def settle() -> None:
    """Let the last library's idle threads stop spinning, so that they take nothing from the next."""
    time.sleep(0.15)


def peak_memory(function: Callable[[], Any]) -> int:
    """The most bytes that a call holds at once in Python objects and arrays, its result included."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def in_new_process(code: str, environment: Mapping[str, str] | None = None) -> Timing:
    """Wall time from the start of a new interpreter to its end, and what it printed."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(environment or {})},  # as after an install
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"the new process failed:\n{done.stderr}")
    return Timing(time.perf_counter() - start, done)
