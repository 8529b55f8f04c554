"""What one call may use, and what it has used: threads, memory, a progress bar and counters."""

import contextlib
import contextvars
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cached_property
from pathlib import Path
from typing import Any

MIB = 2**20
# A job this small never asks the system what is free: the question would take a tenth of its time.
ALWAYS_FREE = 64 * MIB
SECONDS_BEFORE_BAR = 2.0
CGROUP = Path("/sys/fs/cgroup")

_task = threading.local()


class OverMemory(ValueError):
    """The job needs more than its ``memory``."""


class Run:
    """The limits and the running totals of one call."""

    def __init__(
        self,
        threads: int | None = None,
        memory: int | None = None,
        progress: bool | None = None,
        free_memory: Callable[[], int] | None = None,
    ) -> None:
        self.threads = min(threads or usable_cpus(), usable_cpus())
        self.memory = memory
        self.progress = progress
        self.free_memory = free_memory or free_host_memory
        self.held = 0
        self.counts: Counter[str] = Counter()
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._team: ThreadPoolExecutor | None = None

    @cached_property
    def limit(self) -> int:
        return self.memory or self.held + self.free_memory() * 3 // 4

    def count(self, **amounts: int) -> None:
        with self._lock:
            self.counts.update(amounts)

    def require(self, size: int, what: str) -> None:
        """Refuse the job unless ``size`` more bytes fit."""
        need = self.held + size
        if (self.memory or need > ALWAYS_FREE) and need > self.limit:
            allowed = "memory= allows" if self.memory else "the free memory allows"
            least = "more than" if size_text(need) == size_text(self.limit) else "at least"
            raise OverMemory(
                f"the job needs {least} {size_text(need)} to hold {what}, but {allowed} "
                f"{size_text(self.limit)}; raise memory= or use a smaller k or fewer rows"
            )

    def hold(self, size: int, what: str, beside: int = 0) -> None:
        """Account for bytes that stay in use until the call ends, and must leave room ``beside`` them."""
        with self._lock:
            self.require(size + beside, what)
            self.held += size

    def room(self, wanted: int, *, shared: bool = False) -> int:
        """Scratch bytes that one thread may take, or all together if ``shared``: at most ``wanted``."""
        users = self.threads if not shared or in_task() else 1
        if not self.memory and self.held + 3 * users * wanted <= ALWAYS_FREE:
            return wanted
        # A third each for a batch, for the tiles under it, and for what is found meanwhile.
        return min(wanted, (self.limit - self.held) // (3 * users))

    def slices(self, rows: int, row_bytes: int, wanted: int = 4 * MIB) -> list[slice]:
        """Cut ``rows`` into even pieces whose scratch fits one thread's room."""
        return slices(rows, self.room(wanted) // max(row_bytes, 1))

    @contextlib.contextmanager
    def team(self) -> Iterator[ThreadPoolExecutor]:
        """The helper threads, which start when needed and last until the outermost such block ends.

        So none outlives a call, and a fork finds no pool to inherit.
        """
        if self._team is not None:
            yield self._team
            return
        try:
            with ThreadPoolExecutor(max(1, self.threads - 1)) as self._team:
                yield self._team
        finally:
            self._team = None

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T], label: str | None = None) -> list[R]:
        """Apply ``function`` to the items on this run's threads, under a progress bar if labelled.

        A map inside a task runs on that task's thread. Ctrl-C or an error stops the other threads
        after their current item.
        """
        if len(items) <= 1 or in_task():
            return self.each(function, items)
        results: list[Any] = [None] * len(items)
        queue, stop = iter(range(len(items))), threading.Event()

        def work(show: Callable[[int], None] | None = None) -> None:
            _task.stop = stop
            try:
                for i in queue:
                    results[i] = _unless_stopped(function, items[i])
                    if show:
                        show(i + 1)
            except CancelledError:
                pass
            except BaseException:
                stop.set()
                raise
            finally:
                _task.stop = None

        with self._bar(label, len(items)) as show, self.team() as team:
            helpers = []
            try:
                for _ in range(min(self.threads, len(items)) - 1):
                    # NumPy's error state is a context variable, which another thread would not inherit.
                    helpers.append(team.submit(contextvars.copy_context().run, work))
                work(show)
                for helper in helpers:
                    if not helper.cancel():  # one that has not woken yet is not waited for
                        helper.result()
            except BaseException:
                stop.set()
                wait(helpers)
                raise
        return results

    def each[T, R](self, function: Callable[[T], R], items: Sequence[T], label: str | None = None) -> list[R]:
        """Apply ``function`` to the items in order, and give up if the task around it is stopped."""
        if label is None:
            return [_unless_stopped(function, item) for item in items]
        results = []
        with self._bar(label, len(items)) as show:
            for item in items:
                results.append(_unless_stopped(function, item))
                if show:
                    show(len(results))
        return results

    @contextlib.contextmanager
    def _bar(self, label: str | None, total: int) -> Iterator[Callable[[int], None] | None]:
        if label is None or self.progress is False:
            yield None
            return
        bar = None

        def show(done: int) -> None:
            nonlocal bar
            if bar is not None:
                bar.update(done - bar.n)
            elif self.progress or time.monotonic() - self._started > SECONDS_BEFORE_BAR:
                bar = _open_bar(label, total, done, always=bool(self.progress))

        try:
            yield show
        finally:
            if bar is not None:
                bar.close()


def _open_bar(label: str, total: int, done: int, *, always: bool) -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # tqdm's monitor thread would outlive the call

    # A notebook's stderr is no terminal, so tqdm's own test would hide the bar there.
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return Bar(
        desc=label,
        total=total,
        initial=done,
        leave=False,
        disable=False if always or in_notebook else None,
        bar_format="{l_bar}{bar}| {remaining} left",
    )


def in_task() -> bool:
    return getattr(_task, "stop", None) is not None


def check_stopped() -> None:
    """Give up if this is a task of a map that has been stopped."""
    if in_task() and _task.stop.is_set():
        raise CancelledError


def _unless_stopped[T, R](function: Callable[[T], R], item: T) -> R:
    check_stopped()
    return function(item)


def hold_during_forks(lock: Any) -> None:
    """Or a child would wait for ever on a thread that it does not have."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def slices(rows: int, most: int) -> list[slice]:
    """Even pieces of at most ``most`` rows."""
    pieces = -(-rows // max(most, 1))
    return [slice(rows * i // pieces, rows * (i + 1) // pieces) for i in range(pieces)]


def size_text(size: int) -> str:
    for unit, name in ((2**40, "TiB"), (2**30, "GiB"), (MIB, "MiB"), (2**10, "KiB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size} bytes"


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_host_memory() -> int:
    """Free bytes, under the container's limit where there is one."""
    import psutil

    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # no cgroup, or its limit reads "max"
        limit = int((CGROUP / "memory.max").read_text())
        return min(free, limit - int(psutil.Process().memory_info().rss))
    return free
