"""Why a row stands out: its neighbours, and each column's share of the distance to them."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import arrays as ax
from . import job, text
from .api import Top
from .arrays import Array
from .inputs import Table
from .job import Settings, Space
from .kernels import TIE
from .methods import Method
from .run import Run
from .search import listing
from .search.dataset import NewRows
from .search.graph import Graph
from .search.neighborhoods import Neighborhoods

MOST_SHOWN = 40


class Reason(NamedTuple):
    """One column of one row. The values are in the data's own units."""

    column: Hashable
    share: float
    value: float
    median: float
    """Of the neighbours' values, which run from ``low`` to ``high``."""
    low: float
    high: float

    def figures(self) -> list[str]:
        """The value, median, low and high, with the digits that tell them apart."""
        others = (text.number(other, self.value) for other in (self.median, self.low, self.high))
        return [text.number(self.value, self.median), *others]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The result of `explain`. Its arrays are NumPy's, with one line for each row that was asked about."""

    rows: Array
    """The rows' positions in x."""
    labels: Sequence[Hashable]
    """What to call them: their entries in a pandas index, or else their positions."""
    columns: Sequence[Hashable]
    neighbors: Array
    """(rows, k): positions in the reference, or in x if there is none. Nearest first, ties in row order."""
    distances: Array
    shares: Array
    """(rows, columns). A row's shares sum to 1, or are all 0 if every neighbour is a copy of it."""
    values: Array
    median: Array
    """(rows, columns): the median of the neighbours' values, which run from ``low`` to ``high``."""
    low: Array
    high: Array
    library: str = "pandas"
    """The library of `to_frame`, unless another is asked for."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def ranking(self) -> Array:
        """(rows, columns): column positions, largest share first."""
        return np.argsort(-self.shares, axis=1, stable=True)

    def reasons(self, i: int = 0, most: int = 3, least: float = 0.1) -> list[Reason]:
        """The leading column of the i-th row asked about, and any others with a share of ``least``."""
        fields, shares = (self.shares, self.values, self.median, self.low, self.high), self.shares[i]
        return [
            Reason(self.columns[column], *(float(field[i, column]) for field in fields))
            for place, column in enumerate(np.argsort(-shares, stable=True)[:most])
            if shares[column] > 0 and (place == 0 or shares[column] >= least)
        ]

    def to_frame(self, library: str | None = None) -> Any:
        """A line for each row and column, largest share first, in "pandas", "polars" or "pyarrow"."""
        import narwhals as nw

        ranking, width = self.ranking, len(self.columns)
        data: dict[str, Any] = {
            "row": [label for label in self.labels for _ in range(width)],
            "column": [self.columns[column] for column in ranking.ravel()],
        }
        for name in ("share", "value", "median", "low", "high"):
            field = getattr(self, name + "s" if name in ("share", "value") else name)
            data[name] = np.take_along_axis(field, ranking, axis=1).ravel()
        return nw.from_dict(data, backend=library or self.library).to_native()  # type: ignore[arg-type]

    def _lines(self) -> Iterator[list[str]]:
        for i in range(min(len(self), MOST_SHOWN)):
            lead = [str(self.labels[i]), text.number(self.distances[i].mean())]
            if not (reasons := self.reasons(i)):
                yield [*lead, "(its neighbours are copies)", "", "", "", ""]
            for reason in reasons:
                value, median, low, high = reason.figures()
                yield [*lead, str(reason.column), f"{reason.share:.0%}", value, median, f"{low} to {high}"]
                lead = ["", ""]
        if len(self) > MOST_SHOWN:
            yield ["...", "", f"{len(self) - MOST_SHOWN:,} more; see to_frame()", "", "", "", ""]

    def _table(self) -> tuple[list[str], list[list[str]], set[int]]:
        header = ["row", "distance", "column", "share", "value", "neighbours", "their range"]
        return header, list(self._lines()), {0, 2, 6}

    def __repr__(self) -> str:
        return text.plain_table(*self._table())

    def _repr_html_(self) -> str:
        return text.html_table(*self._table())


def explain(
    x: Any,
    rows: Any,
    method: str = "knn",
    k: int | None = None,
    *,
    reference: Any = None,
    metric: str = "euclidean",
    scale: str | None = None,
    device: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    memory: int | None = None,
    progress: bool | None = None,
) -> Explanation:
    """Find the neighbours of some rows, and rank the columns by their share of the distance to them.

    Parameters
    ----------
    x
        The data, as for `score`.
    rows
        A position in ``x``, a list or array of them, a boolean mask, or the result of `top`. Only
        these rows are searched.
    method
        The method that gave the scores. It sets the default k, and whether copies count as neighbours.

    The other keywords are those of `score`. Pass the same ones.
    """
    chosen = job.choose_method(method, {})
    table, known = job.read_tables(x, reference, memory)
    asked = positions(rows, table.values.shape[0])
    space = Space(Settings(metric, scale, device, engine, threads, memory, progress), table)
    with space.running() as run:
        neighbors, distances = _search(space, table, known, asked, chosen, k, run)
        values, width = _on_host(table, asked), table.values.shape[1]
        run.hold(40 * len(asked) * width, "the explanations")
        shares, median, low, high = np.empty((4, len(asked), width))
        for part in run.slices(len(asked), 64 * neighbors.shape[1] * width):
            own, theirs = values[part, None, :], _on_host(known or table, neighbors[part])
            shares[part] = _shares(_parts(own, theirs, space), distances[part])
            median[part], low[part], high[part] = _summary(own, theirs, metric)
    columns = table.columns or (known and known.columns) or range(width)
    library = str(getattr(table.like_input, "library", "pandas"))
    fields = (neighbors, distances, shares, values, median, low, high)
    return Explanation(asked, labels(table, asked), list(columns), *fields, library)


def positions(rows: Any, size: int) -> Array:
    """The rows that a caller means, as positions from 0."""
    rows = rows.index if isinstance(rows, Top) else rows
    asked = np.atleast_1d(ax.to_numpy(rows) if hasattr(rows, "device") else np.asarray(rows))
    if asked.ndim != 1:
        raise ValueError(f"rows has shape {asked.shape}; pass a flat list of row positions")
    if asked.dtype == bool:
        if len(asked) != size:
            raise ValueError(f"rows is a mask of {len(asked):,} values, but x has {size:,} rows")
        return np.flatnonzero(asked)
    if asked.size and asked.dtype.kind not in "iu":
        raise TypeError(
            f"rows must be positions in x, not values such as {asked.tolist()[0]!r}; "
            "for the labels of a pandas frame, pass x.index.get_indexer(labels)"
        )
    if (outside := asked[(asked < 0) | (asked >= size)]).size:
        raise ValueError(f"there is no row {outside[0]} in x; its positions run from 0 to {size - 1:,}")
    return asked.astype(np.int64)


def labels(table: Table, rows: Array) -> list[Hashable]:
    index = getattr(table.like_input, "index", None)
    return list((rows if index is None else index[rows]).tolist())


def _take(table: Table, rows: Array) -> Array:
    return ax.take(table.values, ax.namespace(table.values).asarray(rows, device=table.values.device))


def _on_host(table: Table, rows: Array) -> Array:
    return ax.to_numpy(
        ax.floats(_take(table, rows)) if ax.has_float64(table.values) else _take(table, rows)
    ).astype(np.float64, copy=False)


def _search(
    space: Space, table: Table, known: Table | None, asked: Array, method: Method, k: int | None, run: Run
) -> tuple[Array, Array]:
    """The asked rows' neighbours and distances. They are searched as new rows, and then skip themselves."""
    own, reference = known is None, known or table
    size = reference.values.shape[0]
    dataset = space.fit(reference, len(asked), job.choose_k(method, k, size, size, own=own), run)
    k = job.choose_k(method, k, size, dataset.distinct, own=own)
    if not len(asked):
        return np.empty((0, k), np.int64), np.empty((0, k))
    if not own:  # so that a fault in x is reported at its row of x
        space.points(*space.floats(table, run), table.name, run)
    picked = space.floats(table._replace(values=_take(table, asked)), run)
    new = NewRows(*space.points(*picked, table.name, run), dataset, run)
    if not method.counts_copies:
        return _distinct_neighbors(Graph(new, k, run))
    graph = Graph(new, k + own, run)
    neighbors, distances = ax.to_numpy(listing.indices(graph)), ax.to_numpy(listing.distances(graph))
    if own:  # a row is among its first k + 1, unless that many of its copies come before it
        past_self = np.cumsum(neighbors == asked[:, None], axis=1)[:, :k] > 0
        return np.where(past_self, neighbors[:, 1:], neighbors[:, :k]), distances[:, 1:]
    return neighbors, distances


def _distinct_neighbors(graph: Graph) -> tuple[Array, Array]:
    """The k nearest rows that differ from the query and from each other, each by its first copy."""

    def first_rows(hoods: Neighborhoods) -> Array:
        rows, distances = hoods.of(graph.rows.reference.index.order), hoods.distances
        xp = ax.namespace(rows)
        ties = xp.cumulative_sum(
            ax.integers(distances[:, 1:] > distances[:, :-1] * (1 + TIE)), axis=1, include_initial=True
        )
        order = xp.argsort(ties * graph.rows.reference.size + ax.integers(rows), axis=1)
        return ax.take_in_rows(ax.integers(rows), order[:, : graph.k])

    found = graph.map(first_rows), graph.map(lambda hoods: hoods.distances[:, : graph.k])
    neighbors, distances = (ax.to_numpy(ax.take(field, graph.rows.positions)) for field in found)
    return neighbors, distances


def _parts(own: Array, theirs: Array, space: Space) -> Array:
    """(rows, k, columns): the terms that add up to each distance, in any common unit."""
    metric = space.metric.name
    if metric == "haversine":  # hav(angle) = hav(dlat) + cos(lat1) cos(lat2) hav(dlon)
        parts = np.sin(np.radians(theirs - own) / 2) ** 2
        parts[..., 1] *= np.cos(np.radians(own[..., 0])) * np.cos(np.radians(theirs[..., 0]))
        return parts
    if space.scaling is not None:
        centre, divisor = map(ax.to_numpy, space.scaling)
        own, theirs = (own - centre) / divisor, (theirs - centre) / divisor
    if metric == "cosine":  # 1 - cos is half the squared distance between the unit vectors
        own, theirs = (v / np.linalg.norm(v, axis=-1, keepdims=True) for v in map(_relative, (own, theirs)))
    gaps = abs(_relative(theirs - own))
    if metric == "chebyshev":
        return (gaps >= 1 - TIE) * 1.0
    return gaps if metric == "manhattan" else gaps**2


def _relative(x: Array) -> Array:
    """Each vector over its largest magnitude, so that no square overflows."""
    return _ratio(x, abs(x).max(axis=-1, keepdims=True))


def _ratio(x: Array, whole: Array) -> Array:
    return x / np.where(whole > 0, whole, 1.0)


def _shares(parts: Array, distances: Array) -> Array:
    """Split each distance among the columns by its terms, and add up over the neighbours."""
    split = _ratio(parts, parts.sum(axis=2, keepdims=True))
    totals = (split * _relative(distances)[:, :, None]).sum(axis=1)
    return _ratio(totals, totals.sum(axis=1, keepdims=True))


def _summary(own: Array, theirs: Array, metric: str) -> Array:
    """The neighbours' median, lowest and highest value in each column."""
    if metric == "haversine":  # 179 and -179 degrees are close: take longitudes on the row's own side
        theirs[..., 1] -= 360 * np.round((theirs[..., 1] - own[..., 1]) / 360)
    return np.stack([np.median(theirs, axis=1), theirs.min(axis=1), theirs.max(axis=1)])
