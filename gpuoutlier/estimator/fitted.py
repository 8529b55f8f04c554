"""Fitted rows: kept on the host as they were given, and indexed on whichever machine holds them now."""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .. import arrays as ax
from .. import devices, inputs, job
from ..arrays import Array
from ..inputs import Table
from ..job import Settings, Space
from ..kernels import array as array_engine
from ..methods import METHODS
from ..methods.regions import Labels
from ..run import Run
from ..search.dataset import NewRows
from ..search.graph import Graph
from . import edges as edge_lists
from .edges import Edges


@dataclasses.dataclass(eq=False)
class Fitted:
    """The fields are the whole model. The index is made from them, and is never pickled or saved."""

    rows: Array
    columns: Sequence[Hashable] | None
    settings: Settings
    method: str
    k: int
    options: dict[str, Any]
    saved_edges: Edges | None = None

    def __post_init__(self) -> None:
        self._search: tuple[Space, Graph] | None = None
        self._ready = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, (
            self.rows,
            self.columns,
            self.settings,
            self.method,
            self.k,
            self.options,
            self.edges(),
        )

    @classmethod
    def fit[T](
        cls,
        table: Table,
        settings: Settings,
        method: str,
        k: int | None,
        options: dict[str, Any],
        measure: Callable[[Graph], T],
    ) -> tuple["Fitted", T]:
        """Copy and index a caller's rows, and apply ``measure`` to their own graph."""
        space = Space(settings, table)
        with space.running() as run:
            rows = _own_copy(table, run)
            if space.place is devices.HOST:
                table = table._replace(values=rows)
            graph = job.build_graph(space, table, None, METHODS[method], k, run)
            fitted = cls(rows, table.columns, settings, method, graph.k, options)
            fitted._search = space, graph
            return fitted, measure(graph)

    def edges(self) -> Edges | None:
        with self._lock:
            if self._search is None:
                return self.saved_edges
            space, graph = self._search
            with space.place.enter():
                return edge_lists.of(graph)

    def score(self, graph: Graph) -> Array:
        return METHODS[self.method].score(graph, **self.options)

    def search[T](self, table: Table, measure: Callable[[Graph], T], k: int | None = None) -> T:
        """Apply ``measure`` to the graph from new rows to the fitted ones. Threads may call this at once."""
        return _search(*self.prepare(table.values.shape[0]), table, measure, k or self.k)

    def prepare(self, queries: int) -> tuple[Space, Graph]:
        """The fitted rows' graph, with all that new rows will ask of it, so that they only read it."""
        with self._lock:
            if self._search is None or self._outgrown(self._search[1], queries):
                self._search, self._ready = self._index(queries), False
                self.saved_edges = None
            if not self._ready:
                _search(*self._search, inputs.read(self.rows[:1], "X"), self.score, self.k)
                self._ready = True
            return self._search

    def _outgrown(self, graph: Graph, queries: int) -> bool:
        """Whether a small fit, which was spared the wait for the kernels, now has the work for them."""
        dataset = graph.rows.reference
        return (
            dataset.engine is array_engine
            and isinstance(dataset.index.points, np.ndarray)
            and devices.choose_engine(self.rows, queries, self.k, self.settings.engine) is not array_engine
        )

    def _index(self, queries: int) -> tuple[Space, Graph]:
        table = inputs.read(self.rows, "the fitted X")
        space = Space(self.settings, table) if self._search is None else self._search[0]
        with space.running() as run:
            graph = Graph(space.fit(table, max(queries, len(self.rows)), self.k, run), self.k, run)
            if self.saved_edges is not None:
                edge_lists.restore(graph, self.saved_edges, space)
        return space, graph


def plain_options(options: dict[str, Any]) -> dict[str, Any]:
    """A method's checked options as numbers and arrays."""
    return {name: value.codes if isinstance(value, Labels) else value for name, value in options.items()}


def _own_copy(table: Table, run: Run) -> Array:
    """A table's values on the host, as floats that no caller can reach."""
    given = ax.to_numpy(table.values)
    rows = inputs.as_floats(given, run)
    if rows is given and not (table.copied or ax.on_gpu(table.values)):
        run.hold(rows.nbytes, "the model's copy of the rows")
        return rows.copy()
    return rows


def _search[T](space: Space, fitted: Graph, table: Table, measure: Callable[[Graph], T], k: int) -> T:
    with space.running() as run:
        points, magnitude = space.points(*space.floats(table, run), table.name, run)
        return measure(Graph(NewRows(points, magnitude, fitted.rows.reference, run), k, run, fitted))
