"""The way from a caller's arguments to a graph."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import devices, inputs, scaling
from .arrays import Array
from .inputs import Table
from .methods import METHODS, Method
from .metrics import METRICS
from .run import Run
from .search.dataset import Dataset, NewRows
from .search.graph import Graph


@dataclasses.dataclass(frozen=True)
class Settings:
    """The keywords that every call shares."""

    metric: str = "euclidean"
    scale: str | None = None
    device: Any = None
    engine: str = "auto"
    threads: int | None = None
    memory: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        inputs.one_of(self.metric, METRICS, "metric")
        inputs.one_of(self.scale, (None, *scaling.SCALES), "scale")
        if self.scale is not None and not METRICS[self.metric].scalable:
            raise ValueError(f"the {self.metric} metric needs its columns as they are; pass scale=None")
        inputs.one_of(self.engine, devices.ENGINES, "engine")
        inputs.one_of(self.progress, (None, True, False), "progress")
        if isinstance(self.memory, float) and self.memory.is_integer():  # as in memory=2e9
            object.__setattr__(self, "memory", int(self.memory))
        for name in ("threads", "memory"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, inputs.whole_number(getattr(self, name), name))


def choose_method(name: str, options: Mapping[str, Any], shared: bool = True) -> Method:
    """Look a method up and check its options."""
    inputs.one_of(name, METHODS, "method")
    method = METHODS[name]
    for option in options:
        if option not in method.options:
            known = ["k", *method.options]
            known += ["reference", *(field.name for field in dataclasses.fields(Settings))] if shared else []
            raise TypeError(f"unknown option {option!r}; with {name} the options are {', '.join(known)}")
    method.check(options)
    return method


def choose_k(method: Method, k: int | None, rows: int, distinct: int, *, own: bool = True) -> int:
    """The caller's k if the rows allow it, or the method's default for this many rows."""
    usable = rows if method.counts_copies else distinct
    if k is None:
        k = max(method.least_k, min(method.default_k, max(5, usable // 20), usable - 1))
    k = inputs.whole_number(k, f"k for {method.name}", method.least_k)
    needed = k + 1 if own or not method.counts_copies else k
    if usable < needed:
        kind = "rows" if method.counts_copies else "distinct rows"
        among = "" if usable == rows else f" among its {rows:,}"
        name = "x" if own else "the reference"
        raise ValueError(
            f"k={k} needs at least {needed:,} {kind}, but {name} has {usable:,}{among}; "
            "use a smaller k or more rows"
        )
    return k


class Space:
    """Where a reference's rows are compared: the device, and the scaling learnt from them."""

    def __init__(self, settings: Settings, x: Table) -> None:
        self.settings, self.metric = settings, METRICS[settings.metric]
        self.place = devices.choose_place(x.values, settings.device, settings.engine)
        self.scaling: scaling.Scaling | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[Run]:
        """One call's work in this space."""
        settings, place = self.settings, self.place
        # Other libraries bring their own threads, and a CUDA stream belongs to one thread.
        threads = settings.threads if place is devices.HOST else 1
        run = Run(threads, settings.memory, settings.progress, place.free_memory)
        with (
            place.enter(),
            devices.library_threads(settings.threads),
            np.errstate(over="ignore", under="ignore"),
            run.team(),
        ):
            yield run

    def floats(self, table: Table, run: Run) -> tuple[Array, float]:
        """A table's checked values on the device, and their largest magnitude."""
        x = table.values
        if self.place is not devices.HOST and isinstance(x, np.ndarray) and not _portable(x):
            x = inputs.as_floats(x, Run(self.settings.threads))
        x = inputs.as_floats(self.place.move(x), run)
        return x, inputs.finite_magnitude(x, table, run)

    def points(self, x: Array, magnitude: float, name: str, run: Run) -> tuple[Array, float]:
        """Checked values as the search sees them, and their largest magnitude."""
        points = self.metric.embed(x if self.scaling is None else self.scaling.apply(x, run), name, run)
        if points is not x and not (magnitude := inputs.magnitude(points, run)) <= inputs.LARGEST_VALUE:
            raise ValueError(
                f"scale={self.settings.scale!r} makes values too large; replace fill values first"
            )
        return points, magnitude

    def fit(self, table: Table, queries: int, k: int, run: Run) -> Dataset:
        """Learn the scaling from reference rows, and index them for about this many queries."""
        x, magnitude = self.floats(table, run)
        if self.settings.scale is not None:
            self.scaling = scaling.learn(x, self.settings.scale, run)
        x, magnitude = self.points(x, magnitude, table.name, run)
        engine = devices.choose_engine(x, queries, k, self.settings.engine)
        return Dataset(x, magnitude, self.metric, engine, run)


def _portable(x: Array) -> bool:
    """Whether every array library can take this NumPy array as it is."""
    return bool(x.dtype.isnative and x.dtype.char not in "eg" and min(x.strides) >= 0 and x.flags.aligned)


def read_tables(x: Any, reference: Any, memory: int | None = None) -> tuple[Table, Table | None]:
    """The caller's rows and the reference's, with the same columns. Any copy must fit in ``memory``."""
    memory = memory if memory is None else Settings(memory=memory).memory
    if reference is None:
        return inputs.read(x, "x", memory=memory), None
    known = inputs.read(reference, "reference", memory=memory)
    rows = inputs.read(x, "x", known.columns, memory)
    ours, theirs = rows.values.shape[1], known.values.shape[1]
    if ours != theirs:
        cure = f"pass one row as shape (1, {theirs})" if ours == 1 else "give both the same columns"
        raise ValueError(f"x has {ours} column{'s' * (ours > 1)} but the reference has {theirs}; {cure}")
    return rows, known


def build_graph(
    space: Space, x: Table, reference: Table | None, method: Method, k: int | None, run: Run
) -> Graph:
    """The graph that ``method`` needs, not yet searched."""
    method.check({}, space.metric.name)
    known, own = reference or x, reference is None
    size = known.values.shape[0]
    likely_k = choose_k(method, k, size, size, own=own)
    if copied := x.copied + (0 if own else known.copied):
        run.hold(copied, "the rows as a dense array")
    new = None if own else space.floats(x, run)
    queries = x.values.shape[0] + (0 if own or method.counts_copies else size)
    dataset = space.fit(known, queries, likely_k, run)
    fitted = Graph(dataset, choose_k(method, k, size, dataset.distinct, own=own), run)
    return (
        fitted
        if new is None
        else Graph(NewRows(*space.points(*new, x.name, run), dataset, run), fitted.k, run, fitted)
    )
