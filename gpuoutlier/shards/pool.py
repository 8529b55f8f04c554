"""Where tasks run: the contract, and the pool that is this process and a temporary folder."""

import contextlib
import copyreg
import dataclasses
import importlib
import io
import itertools
import mmap
import os
import pickle
import shutil
import tempfile
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import arrays as ax
from .. import devices
from ..arrays import Array
from ..inputs import Table
from ..job import Settings, Space
from ..run import OverMemory, Run, free_host_memory, size_text
from ..scaling import Scaling

type Handle = Any
"""A value that may be elsewhere, or not computed yet."""

ALIGNMENT = 64


class Work(NamedTuple):
    """What every task is told."""

    settings: Settings
    memory: int
    """The bytes that one task may use."""
    threads: int
    scaling: Scaling | None = None

    @contextlib.contextmanager
    def running(self, share: float = 1.0) -> Iterator[tuple[Space, Run]]:
        """One task's device, and a run with this share of its memory."""
        settings = dataclasses.replace(
            self.settings, threads=None, memory=int(self.memory * share), progress=False
        )
        space = Space(settings, Table("x", np.empty((0, 0)), ax.to_numpy))
        with space.running() as run:
            run.threads = min(run.threads, self.threads)
            space.scaling = self.scaling and Scaling(*map(space.place.move, self.scaling))
            yield space, run


class Pool(Protocol):
    work: Work
    worker_memory: int
    """What all the tasks on one worker may use together."""
    lanes: int
    """How many items of a `map` are under way at once."""

    def submit(self, task: Callable[..., Any], /, *handles: Handle, **constants: Any) -> Handle:
        """``task(*values, **constants)``, run where its values are."""

    def spread(self, task: Callable[..., Any], /, *handles: Handle, **constants: Any) -> Handle:
        """The same, but the values go to the worker of this lane."""

    def put(self, rows: Array) -> Handle:
        """Some of the caller's rows."""

    def keep(self, handle: Handle) -> Handle:
        """Finish a value that later steps need, and let it leave memory meanwhile."""

    def wait(self, handle: Handle) -> None: ...

    def fetch(self, handle: Handle) -> Any: ...

    def deal(
        self, task: Callable[[Any, slice], Any], handle: Handle, edges: Array
    ) -> Callable[[int], Handle]:
        """Cut a kept value at ``edges`` with ``task``, and give each piece that is not empty, once."""

    def map[T, R](self, step: Callable[[T], R], items: Sequence[T], label: str | None = None) -> list[R]:
        """Take a step, which submits tasks, for each item."""

    def reserve(self, size: int) -> None:
        """Refuse a job that would keep this many bytes, if they cannot fit."""


class LocalPool:
    """Runs each task at once on all the threads. Kept values go to files and come back mapped."""

    lanes = 1

    def __init__(self, space: Space, run: Run, held: int) -> None:
        settings, self._run = space.settings, Run(1, None, run.progress)
        # The caller has been told of any fallback, so the tasks go straight to where they will run.
        on_gpu = space.place.free_memory is not None and not devices.cuda_problem()
        settings = dataclasses.replace(settings, device=(settings.device or "cuda") if on_gpu else "cpu")
        free = min(run.free_memory(), free_host_memory()) // 2
        self.worker_memory = settings.memory - held if settings.memory else free
        self.work = Work(settings, self.worker_memory, run.threads)
        self._folder, self._numbers = _Folder(), itertools.count()

    def submit(self, task: Callable[..., Any], /, *handles: Handle, **constants: Any) -> Handle:
        return task(*map(self.fetch, handles), **constants)

    spread = submit

    def put(self, rows: Array) -> Handle:
        return rows

    def keep(self, handle: Handle) -> Handle:
        return _File(self._folder, next(self._numbers), handle)

    def wait(self, handle: Handle) -> None:
        pass

    def fetch(self, handle: Handle) -> Any:
        return handle.load() if isinstance(handle, _File) else handle

    def deal(
        self, task: Callable[[Any, slice], Any], handle: Handle, edges: Array
    ) -> Callable[[int], Handle]:
        return lambda i: task(handle.load(), slice(edges[i], edges[i + 1]))

    def map[T, R](self, step: Callable[[T], R], items: Sequence[T], label: str | None = None) -> list[R]:
        return self._run.each(step, items, label)

    def reserve(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self._folder.path).free):
            raise OverMemory(
                f"the job does not fit in memory and needs about {size_text(size)} of temporary files, but "
                f"{self._folder.path.parent} has {size_text(free)} free; point TMPDIR to a larger disk"
            )


class _Folder:
    """A folder that only this user can read. It goes with the last of its files."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="gpuoutlier-"))
        _remove_with(self, shutil.rmtree, self.path)


class _File:
    """A pickle, after the arrays in it. They are mapped, so a task reads only the pages that it touches."""

    __slots__ = ("__weakref__", "_folder", "_number", "_sizes")

    def __init__(self, folder: _Folder, number: int, value: Any) -> None:
        self._folder, self._number = folder, number
        _remove_with(self, os.unlink, self._path)
        arrays: list[pickle.PickleBuffer] = []
        pickler = pickle.Pickler(rest := io.BytesIO(), 5, buffer_callback=arrays.append)
        pickler.dispatch_table = {**copyreg.dispatch_table, types.ModuleType: _by_name}
        pickler.dump(value)
        self._sizes = []
        with open(self._path, "wb") as file:
            for part in [*(array.raw() for array in arrays), rest.getbuffer()]:
                self._sizes.append(file.write(part))
                file.write(bytes(-file.tell() % ALIGNMENT))

    @property
    def _path(self) -> str:
        return f"{self._folder.path}/{self._number}"

    def load(self) -> Any:
        with open(self._path, "rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        parts, start = [], 0
        for size in self._sizes:
            parts.append(content[start : start + size])
            start += size + -size % ALIGNMENT
        return pickle.loads(parts[-1], buffers=parts[:-1])


def _by_name(module: types.ModuleType) -> tuple[Any, ...]:
    return importlib.import_module, (module.__name__,)


def _remove_with(owner: object, remove: Callable[[Any], None], path: Path | str) -> None:
    weakref.finalize(owner, _remove, remove, path, os.getpid())


def _remove(remove: Callable[[Any], None], path: Path | str, process: int) -> None:
    if os.getpid() == process:  # a forked child must leave its parent's files alone
        with contextlib.suppress(OSError):
            remove(path)


def field(value: Any, name: str) -> Any:
    """As a task, this lets a small part of a value travel without the rest."""
    return getattr(value, name)


def cut(values: Array, part: slice) -> Array:
    """A copy, which keeps neither the whole alive nor its file open."""
    return np.array(ax.to_numpy(values[part, ...]))


def join(*parts: Array) -> Array:
    return ax.join(parts)


def recut(pool: Pool, handles: Sequence[Handle], edges: Array, part: slice) -> Handle:
    """A run of rows from blocks that start at ``edges``."""
    pieces = []
    for i in range(np.searchsorted(edges, part.start, side="right") - 1, np.searchsorted(edges, part.stop)):
        start, stop = max(part.start - edges[i], 0), min(part.stop, edges[i + 1]) - edges[i]
        if stop > start:
            pieces.append(pool.submit(cut, handles[i], part=slice(start, stop)))
    return pool.submit(join, *pieces)


def edges_of(sizes: Sequence[int] | Array) -> Array:
    return np.cumulative_sum(np.asarray(sizes, dtype=np.int64), include_initial=True)
