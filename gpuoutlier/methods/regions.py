"""The first step of kNN-LOF: rows are divided into regions by a vote, and scored within their own."""

import dataclasses
import hashlib
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from ..run import Run
from ..search.dataset import Dataset, NewRows
from ..search.graph import Graph
from ..search.kmeans import bisect
from ..search.neighborhoods import Neighborhoods, within


@dataclasses.dataclass(frozen=True)
class Labels:
    """A caller's labels, numbered from 0 in their own order. -1 stays."""

    codes: Array = dataclasses.field(compare=False, repr=False)
    digest: bytes

    def require(self, rows: int) -> None:
        if len(self.codes) != rows:
            raise ValueError(
                f"regions has {len(self.codes):,} labels for {rows:,} rows; give one for each row of the "
                "reference, or of x if there is none, and -1 where it is unknown"
            )


def check(value: Any, name: str) -> int | Labels:
    """A count of regions, or labels: whole numbers or text."""
    if isinstance(value, Labels):
        return value
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        if int(value) < 1:
            raise ValueError(f"{name} must be at least 1, not {value}")
        return int(value)
    labels = ax.to_numpy(value) if compat.is_array_api_obj(value) else value
    labels = np.asarray(labels, dtype=object if isinstance(value, list | tuple) else None)
    if np.ndim(labels) != 1:
        raise TypeError(
            f"{name} must be a whole number or one label a row, not "
            + (f"an array of shape {labels.shape}" if labels.ndim else repr(value))
        )
    if labels.dtype.kind not in "iub":
        for row, label in enumerate(labels.tolist()):
            if not (isinstance(label, str) or (isinstance(label, numbers.Real) and label % 1 == 0)):
                raise ValueError(
                    f"{name} has {label!r} at row {row}; a label is a whole number or text, or -1 if unknown"
                )
    known = labels != ("-1" if labels.dtype.kind == "U" else -1)
    codes = np.full(len(labels), -1, dtype=np.int64)
    try:
        codes[known] = np.unique(labels[known], return_inverse=True)[1]
    except TypeError:
        raise TypeError(f"{name} mixes text and numbers; use one kind of label, and -1 if unknown") from None
    return Labels(codes, hashlib.sha256(codes.data).digest())


class Electorate:
    """Some labelled rows of a graph, which give their labels to others."""

    def __init__(self, graph: Graph, rows: Array, labels: Array) -> None:
        xp, self.graph = ax.namespace(rows), _subgraph(graph, rows)
        voters = self.graph.rows.reference
        # Copies may differ in their labels, so each distinct row has a list of ballots.
        order = ax.sort_by(voters.positions, labels)
        owners, labels = ax.take(voters.positions, order), ax.take(labels, order)
        firsts = ax.run_starts(owners, labels)
        self.labels = labels[firsts]
        self.votes = ax.segment_counts(xp.cumulative_sum(ax.integers(firsts)) - 1, self.labels.shape[0])
        self.sizes = ax.segment_counts(owners[firsts], voters.distinct)
        self.starts = xp.cumulative_sum(self.sizes) - self.sizes

    def label(self, points: Array, run: Run) -> Array:
        """The commonest label among the k nearest rows of each point."""
        graph = _new_graph(points, self.graph, run)
        return ax.take(graph.map(self.elect), graph.rows.positions)

    def elect(self, hoods: Neighborhoods) -> Array:
        xp, size = ax.namespace(hoods.rows), hoods.rows.shape[0]
        equal = hoods.rows if hoods.twins is None else hoods.twins
        present = within(hoods.distances, hoods.nearest_rows()[:, -1]) & (hoods.distances < xp.inf)
        present = xp.concat([hoods.copy_weight[:, None] > 0, present], axis=1)
        query, place = xp.nonzero(present)
        voter = xp.concat([equal[:, None], ax.integers(hoods.indices)], axis=1)[query, place]
        distance = xp.concat([ax.full((size, 1), 0.0, equal), hoods.distances], axis=1)[query, place]
        which, ballot = ax.ragged(ax.take(self.sizes, voter))
        query, place, voter, distance = (ax.take(field, which) for field in (query, place, voter, distance))
        ballot += ax.take(self.starts, voter)
        label, votes = ax.take(self.labels, ballot), ax.take(self.votes, ballot)
        if hoods.twins is None:  # a row does not vote for itself
            votes -= ax.integers(place == 0)

        order = ax.sort_by(query, label)
        party = (
            xp.cumulative_sum(ax.integers(ax.run_starts(ax.take(query, order), ax.take(label, order)))) - 1
        )
        totals = ax.take(ax.segment_sums(ax.take(votes, order), party, party.shape[0]), party)
        totals = ax.put(xp.empty_like(totals), order, totals)
        # The most votes win. Then the nearest row does, the first in canonical order, and the lowest label.
        leader = _first(query, -totals)
        behind = (totals < ax.take(totals, leader)) | (distance > ax.take(distance, leader) * (1 + TIE))
        query, voter, label = query[~behind], voter[~behind], label[~behind]
        winner = _first(query, ax.take(hoods.reference.ranks, voter))
        return ax.take(label, winner[ax.run_starts(query)])


def _first(groups: Array, keys: Array) -> Array:
    """For each element of ascending groups, the first element of its group that has the smallest key."""
    return ax.take(ax.sort_by(groups, keys), ax.run_firsts(ax.run_starts(groups)))


class Division(NamedTuple):
    labels: Array
    """Each row's region."""
    graphs: dict[int, Graph]


def score(graph: Graph, method: Callable[[Graph], Array], regions: int | Labels) -> Array:
    """A score for every row. A new row joins the region that its nearest reference rows vote for."""
    division = graph.reference.remember(_divide, regions)
    if division is None:
        return ax.take(method(graph), graph.rows.positions)
    own = graph.reference is graph
    if own:
        labels = division.labels
    else:
        points = graph.rows.queries.points * (1 / graph.rows.reference.unit)
        labels = graph.reference.remember(_electorate, regions).label(points, graph.run)
    scores = ax.full(labels.shape[0], 0.0, labels)
    for label, rows in _members(labels).items():
        region = division.graphs[label]
        region = region if own else _new_graph(ax.take(points, rows), region, graph.run)
        ax.put(scores, rows, ax.take(method(region), region.rows.positions))
    return scores if own else ax.take(scores, graph.rows.positions)


def _divide(graph: Graph, regions: int | Labels) -> Division | None:
    """None if there is just one region."""
    rows, run = graph.rows.reference, graph.run
    xp, every = ax.namespace(rows.positions), ax.arange(rows.size, rows.positions)
    if regions == 1:
        return None
    if isinstance(regions, Labels):
        labels = _fill(graph, xp.asarray(regions.codes, device=every.device, copy=True))
    else:
        clusters = bisect(rows.index.points, rows.weights, regions, run).labels
        voters = Electorate(graph, every, ax.take(clusters, rows.positions))
        labels = ax.take(voters.graph.map(voters.elect), voters.graph.rows.positions)
    # A region is scored among its distinct rows, so it needs more than k of them.
    pairs = xp.sort((labels + 1) * rows.distinct + rows.positions)
    sizes = ax.segment_counts(pairs[ax.run_starts(pairs)] // rows.distinct, rows.size + 1)
    if xp.count_nonzero(sizes[1:] > graph.k) < 2:
        return None
    labels = _fill(graph, xp.where(ax.take(sizes, labels + 1) > graph.k, labels, -1))
    return Division(labels, {label: _subgraph(graph, part) for label, part in _members(labels).items()})


def _fill(graph: Graph, labels: Array) -> Array:
    """Give each row labelled -1 the label that the others vote for."""
    rows, known, unknown = graph.rows.reference, ax.where_true(labels >= 0), ax.where_true(labels < 0)
    if known.shape[0] == 0 or unknown.shape[0] == 0:
        return labels
    voters = Electorate(graph, known, ax.take(labels, known))
    return ax.put(labels, unknown, voters.label(rows.rows(ax.take(rows.positions, unknown)), graph.run))


def _electorate(graph: Graph, regions: int | Labels) -> Electorate:
    labels = graph.remember(_divide, regions).labels
    return Electorate(graph, ax.arange(labels.shape[0], labels), labels)


def _members(labels: Array) -> dict[int, Array]:
    """The rows of each label."""
    order = ax.namespace(labels).argsort(labels, stable=True)
    ordered = ax.take(labels, order)
    starts = ax.where_true(ax.run_starts(ordered))
    cuts = [*ax.to_numpy(starts).tolist(), labels.shape[0]]
    names = ax.to_numpy(ax.take(ordered, starts)).tolist()
    return {name: order[part] for name, part in zip(names, map(slice, cuts, cuts[1:]), strict=True)}


def _subgraph(graph: Graph, rows: Array) -> Graph:
    """The graph among some ascending rows of the data."""
    whole = graph.rows.reference
    if rows.shape[0] == whole.size:
        return graph
    graph.run.require(16 * rows.shape[0] * whole.index.points.shape[1], "the rows of a region")
    points = whole.rows(ax.take(whole.positions, rows))
    return Graph(Dataset(points, whole.magnitude, whole.metric, whole.engine, graph.run), graph.k, graph.run)


def _new_graph(points: Array, fitted: Graph, run: Run) -> Graph:
    # The points have passed the check of their magnitude, in the same unit.
    return Graph(NewRows(points, 0.0, fitted.rows.reference, run), fitted.k, run, fitted)
