"""The pool that is a Dask cluster. Dask places the tasks, moves their values, and repeats what is lost."""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import arrays as ax
from .. import devices
from ..arrays import Array
from ..job import Settings
from ..run import MIB, Run, check_stopped, slices
from .pool import Handle, Work, join

# Dask starts to spill at 60% of a worker's limit, and the interpreter and its libraries need room too.
SHARE_OF_LIMIT = 0.4
MOST_LANES = 512
# Dask warns of a task over 10 MB.
LARGEST_MESSAGE = 8 * MIB
SECONDS_FOR_WORKERS = 60
SECONDS_BETWEEN_CHECKS = 0.25


class ClusterPool:
    def __init__(self, client: Any, settings: Settings) -> None:
        if not hasattr(client, "scheduler_info"):
            raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
        if client.asynchronous:
            raise TypeError("client is asynchronous; pass one that was made without asynchronous=True")
        self.client = client
        client.wait_for_workers(1, timeout=SECONDS_FOR_WORKERS)
        workers = client.scheduler_info(n_workers=-1)["workers"]
        threads = [worker["nthreads"] for worker in workers.values()]
        # While one lane waits for the client, the other keeps the thread busy.
        self.lanes = min(2 * sum(threads), MOST_LANES)
        self._run = Run(progress=settings.progress)
        self._run.threads = self.lanes
        self._addresses = [
            a for turn in range(max(threads)) for a in workers if turn < workers[a]["nthreads"]
        ]
        self._lane, self._turns = threading.local(), itertools.count()

        problem, free = self.fetch(self.submit(_inspect, settings=settings))
        if problem:
            devices.warn_fallback(f"On the workers, {problem}. Running on their CPUs, with the same scores.")
            settings = dataclasses.replace(settings, device="cpu")
        limits = [
            SHARE_OF_LIMIT * worker["memory_limit"] for worker in workers.values() if worker["memory_limit"]
        ]
        self.worker_memory = settings.memory or int(min([free // 2, *limits]))
        self.work = Work(settings, self.worker_memory // max(threads), settings.threads or 1)

    def submit(self, task: Callable[..., Any], /, *handles: Handle, **constants: Any) -> Handle:
        return self.client.submit(functools.partial(task, **constants), *handles, pure=False)

    def spread(self, task: Callable[..., Any], /, *handles: Handle, **constants: Any) -> Handle:
        if not hasattr(self._lane, "worker"):
            self._lane.worker = self._addresses[next(self._turns) % len(self._addresses)]
        place = {"workers": [self._lane.worker], "allow_other_workers": True}
        return self.client.submit(functools.partial(task, **constants), *handles, pure=False, **place)

    def put(self, rows: Array) -> Handle:
        """As tasks, which the scheduler remembers. Scattered data would be lost with its worker."""
        rows = ax.to_numpy(rows)
        parts = slices(len(rows), LARGEST_MESSAGE // rows[0].nbytes)
        pieces = [self.spread(_given, rows=np.ascontiguousarray(rows[part])) for part in parts]
        return self.keep(self.submit(join, *pieces))

    def keep(self, handle: Handle) -> Handle:
        self.wait(handle)
        return handle

    def wait(self, handle: Handle) -> None:
        if not handle.done():
            done = threading.Event()
            handle.add_done_callback(lambda _: done.set())
            while not done.wait(SECONDS_BETWEEN_CHECKS):
                check_stopped()
        if handle.status in ("error", "cancelled"):
            handle.result()

    def fetch(self, handle: Handle) -> Any:
        return self.keep(handle).result()

    def deal(
        self, task: Callable[[Any, slice], Any], handle: Handle, edges: Array
    ) -> Callable[[int], Handle]:
        """Cut at once, so that the whole can go and each piece can spill or travel alone."""
        pieces = {
            int(i): self.submit(_piece, handle, task=task, part=slice(edges[i], edges[i + 1]))
            for i in np.flatnonzero(np.diff(edges))
        }
        for piece in pieces.values():
            self.wait(piece)
        return lambda i: pieces.pop(i)

    def map[T, R](self, step: Callable[[T], R], items: Sequence[T], label: str | None = None) -> list[R]:
        self._lane, self._turns = threading.local(), itertools.count()
        return self._run.map(step, items, label)

    def reserve(self, size: int) -> None:
        """Workers spill to their own disks."""


def _inspect(*, settings: Settings) -> tuple[str | None, int]:
    """Why a worker cannot use the GPU that was asked for, if so, and the memory that it has free."""
    asked, _, number = str(settings.device).partition(":")
    problem = devices.cuda_problem(int(number) if number.isdigit() else None) if asked == "cuda" else None
    place = devices.HOST if problem else devices.choose_place(np.empty(0), settings.device, settings.engine)
    return problem, Run(free_memory=place.free_memory).free_memory()


def _given(*, rows: Array) -> Array:
    return rows


def _piece(value: Any, *, task: Callable[[Any, slice], Any], part: slice) -> Any:
    return task(value, part)
