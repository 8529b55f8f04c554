"""Plots of scores and explanations. Each draws on the given Matplotlib axes, or new ones, and returns them.

A plot's cost in Matplotlib does not grow with the rows: the many are binned, and only the few are drawn.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from . import inputs, job, scaling, text
from .api import NeighborGraph
from .arrays import Array, to_numpy
from .explanation import Explanation, positions
from .explanation import labels as row_labels

try:
    from matplotlib.axes import Axes
    from matplotlib.colors import LinearSegmentedColormap, LogNorm
    from matplotlib.ticker import FuncFormatter, LogFormatter, MaxNLocator, PercentFormatter
except ImportError as error:
    raise ImportError("gpuoutlier.plot needs Matplotlib; install gpuoutlier's plot extra") from error

__all__ = ["auc", "explanation", "projection", "scores"]

USUAL, UNUSUAL, INK = "#6b8fb5", "#d1402f", "#22272e"
MOST_DOTS, MOST_LABELS = 5000, 30


def scores(scores: Any, cut: float | None = None, *, ax: Axes | None = None) -> Axes:
    """A histogram of scores, with those at or above ``cut`` marked. Counts are on a log scale."""
    values = _vector(scores, "scores")
    if not (values := values[np.isfinite(values)]).size:
        raise ValueError("scores has no finite value to plot")
    ax = _axes(ax)
    low, high = float(values.min()), float(values.max())
    # A long tail would leave nearly all rows in the first bar.
    positive = values[values > 0]
    if low >= 0 and positive.size and low < high and high > 30 * np.median(positive):
        floor = float(np.quantile(positive, 0.001 if low > 0 else 0.05, method="lower"))
        edges = np.concatenate([[low] * (low < floor), np.geomspace(floor, high, 61)])
        if low > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=floor, linscale=0.3)
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    else:
        margin = 0 if high - low > 1e-9 * abs(high) else max(abs(high), 1) / 20
        edges = np.linspace(low - margin, high + margin, 61)
    above = values >= (math.inf if cut is None else cut)
    ax.stairs(np.histogram(values, edges)[0], edges, fill=True, color=USUAL)
    if cut is not None:
        ax.stairs(np.histogram(values[above], edges)[0], edges, fill=True, color=UNUSUAL)
        label = f"cut at {text.number(cut)}: {text.count(int(above.sum()), 'row')}"
        ax.axvline(cut, color=INK, linestyle="--", linewidth=1, label=label)
        ax.legend(loc="upper right", framealpha=0.9, edgecolor="none")
    ax.set(xlabel="score", ylabel="rows", yscale="log")
    ax.set_ylim(bottom=0.6)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    ax.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    return ax


def projection(
    x: Any,
    rows: Any = (),
    labels: Sequence[Hashable] | None = None,
    *,
    columns: Sequence[Hashable] | None = None,
    names: Sequence[Hashable] | None = None,
    scale: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """All rows in two dimensions, with ``rows`` marked and the first 30 of them labelled.

    The axes are two ``columns`` in their own units, if given. Otherwise they are the plane in which
    the marked rows lie farthest from the middle of the data, after scaling by ``scale``.
    ``names`` gives the columns of an array the names that a frame would have.
    """
    table = inputs.read(x, "x")
    if names is not None:
        if len(names) != table.values.shape[1]:
            raise ValueError(f"there are {len(names):,} names for {table.values.shape[1]:,} columns")
        table = table._replace(columns=list(names))
    marked = positions(rows, table.values.shape[0])
    labels = row_labels(table, marked) if labels is None else list(labels)
    if len(labels) != len(marked):
        raise ValueError(f"there are {len(labels):,} labels for {len(marked):,} rows; give one for each")
    points, titles = _plane(table, marked, columns, scale)
    ax = _axes(ax)
    if len(points) <= MOST_DOTS:
        ax.scatter(points[:, 0], points[:, 1], s=9, color=USUAL, alpha=0.55, linewidths=0)
    else:
        spans = [
            (low, high if high > low else low + max(abs(low), 1) / 100)
            for low, high in zip(points.min(axis=0), points.max(axis=0), strict=True)
        ]
        counts = np.histogram2d(points[:, 0], points[:, 1], (240, 160), spans)[0]
        shades = LinearSegmentedColormap.from_list("rows", ["#a9c1da", "#16385c"])
        ax.imshow(
            counts.T,
            shades,
            LogNorm(1, max(counts.max(), 2)),
            aspect="auto",
            interpolation="nearest",
            origin="lower",
            extent=(*spans[0], *spans[1]),
        )
    ax.scatter(
        points[marked, 0],
        points[marked, 1],
        s=24,
        color=UNUSUAL,
        edgecolors="white",
        linewidths=0.5,
        zorder=3,
    )
    ax.use_sticky_edges = False
    ax.margins(0.08)
    ax.autoscale()
    ax.set_xlabel(_literal(titles[0], 60))
    ax.set_ylabel(_literal(titles[1], 60))
    _label(ax, points[marked], labels[:MOST_LABELS], points[:: -(-len(points) // MOST_DOTS)])
    return ax


def explanation(why: Explanation, i: int = 0, *, most: int = 8, ax: Axes | None = None) -> Axes:
    """The columns' shares for the i-th row of an explanation, with its values beside the neighbours'."""
    if not -len(why) <= i < len(why):
        raise ValueError(f"the explanation has {text.count(len(why), 'row')}, so i cannot be {i}")
    ax, reasons = _axes(ax), why.reasons(i, most, 0)
    places, leading = range(len(reasons)), len(why.reasons(i, most))
    colors = [UNUSUAL if place < leading else USUAL for place in places]
    ax.barh(places, [reason.share for reason in reasons], height=0.7, color=colors)
    for place, reason in enumerate(reasons):
        value, _, low, high = reason.figures()
        inside = reason.share > 0.6
        ax.annotate(
            f"{value} (neighbours {low if low == high else f'{low} to {high}'})",
            (reason.share, place),
            (-5 if inside else 5, 0),
            textcoords="offset points",
            ha="right" if inside else "left",
            va="center",
            color="white" if inside else INK,
            fontsize="small",
        )
    if not reasons:
        ax.text(0.5, 0.5, "its neighbours are copies of it", ha="center", transform=ax.transAxes)
    ax.set_yticks(places, [_literal(_named("column", reason.column), 28) for reason in reasons])
    ax.set(xlim=(0, 1), ylim=(max(len(reasons), 3) - 0.4, -0.6))
    ax.set_xlabel(f"share of the distance to {text.count(why.neighbors.shape[1], 'neighbour')}")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title(_literal(_named("row", why.labels[i]), 60), loc="left")
    return ax


def auc(
    graph: NeighborGraph,
    labels: Any,
    methods: Sequence[str] = ("knn", "lof", "knnlof"),
    k: Sequence[int] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """ROC AUC against k, a line for each method. ``labels`` is 1 or True for outliers, and 0 for the rest.

    ``graph`` comes from `neighbors`, so no k needs a new search. By default, 12 values reach its k.
    """
    if not isinstance(graph, NeighborGraph):
        raise TypeError("auc takes a graph; pass gpuoutlier.neighbors(x, k=the largest k)")
    truth = _vector(labels, "labels")
    if set(np.unique(truth)) != {0, 1}:
        raise ValueError("labels must be 1 for outliers and 0 for the other rows, with some of each")
    tried = sorted(set(np.linspace(1, graph.k, 12).round().astype(int).tolist() if k is None else k))
    ax = _axes(ax)
    for method, marker in zip(
        [methods] if isinstance(methods, str) else methods, "os^Dv<>PXph*" * 9, strict=False
    ):
        usable = [size for size in tried if size >= job.choose_method(method, {}).least_k]
        areas = [_area(_vector(graph.score(method, size), "scores"), truth == 1) for size in usable]
        ax.plot(usable, areas, marker=marker, markersize=4, label=method)
    ax.set(xlabel="k", ylabel="ROC AUC")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(axis="y", alpha=0.3)
    ax.legend(frameon=False)
    return ax


def _area(scores: Array, outlier: Array) -> float:
    """The chance that an outlier scores above another row, where a tie counts half."""
    if len(scores) != len(outlier):
        raise ValueError(f"there are {len(outlier):,} labels for {len(scores):,} rows; give one for each")
    others = np.sort(scores[~outlier])
    below, not_above = (np.searchsorted(others, scores[outlier], side) for side in ("left", "right"))
    return float((below + not_above).mean() / (2 * len(others)))


def _vector(values: Any, name: str) -> Array:
    array = np.asarray(to_numpy(values) if hasattr(values, "device") else values, dtype=np.float64)
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}; pass one value for each row")
    return array


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7, 4.4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _named(kind: str, label: Hashable) -> Hashable:
    return f"{kind} {label}" if isinstance(label, int) else label


def _literal(value: object, most: int) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return text.printable(value, most).replace("$", r"\$")


def _plane(
    table: inputs.Table, marked: Array, columns: Sequence[Hashable] | None, scale: str | None
) -> tuple[Array, list[Hashable]]:
    """Two coordinates for each row, and their names."""
    space = job.Space(job.Settings(scale=scale, device="cpu"), table)
    names = list(table.columns or range(table.values.shape[1]))
    titles: list[Hashable] = [_named("column", name) for name in names]
    with space.running() as run:
        values = space.floats(table, run)[0]
        if columns is not None:
            if len(columns) != 2 or any(column not in names for column in columns):
                raise ValueError(f"columns must be two of {text.some([repr(name) for name in names])}")
            pair = [names.index(column) for column in columns]
            return values[:, pair].astype(np.float64), [titles[i] for i in pair]
        if len(names) <= 2:
            points = np.column_stack([np.arange(len(values), dtype=np.float64), values])
            return points[:, -2:], ["row", *titles][-2:]
        divisor = 1.0 if scale is None else scaling.learn(values, scale, run).divisor
        sample = values[:: -(-len(values) // 2000)].astype(np.float64)
        middle = np.median(sample, axis=0)
        # Every marked row pulls on the plane equally, and the bulk settles what they leave open.
        bulk, pulls = ((rows - middle) / divisor for rows in (sample, values[marked[:1000]]))
        pulls = np.concatenate(
            [_unit(pulls), _unit(bulk) / (4 * math.sqrt(len(bulk))), np.zeros((2, len(names)))]
        )
        directions = np.linalg.svd(pulls, full_matrices=False)[2][:2]
        directions *= np.sign(directions[[0, 1], abs(directions).argmax(axis=1)])[:, None]
        parts = run.slices(len(values), 24 * len(names))
        points = np.concatenate([(values[part] - middle) / divisor @ directions.T for part in parts])
    return points, [_describe(direction, titles) for direction in directions]


def _unit(rows: Array) -> Array:
    lengths = np.hypot.reduce(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1.0)


def _describe(direction: Array, titles: Sequence[Hashable]) -> str:
    """A direction by its heaviest columns."""
    order = np.argsort(-abs(direction), stable=True)
    terms = [f"{direction[i]:.2f} {text.printable(titles[i], 20)}" for i in order[:2]]
    return " + ".join([*terms, "..."]).replace("+ -", "- ")


def _label(ax: Axes, points: Array, labels: Sequence[Hashable], bulk: Array) -> None:
    """Put each label near its point, clear of the marks and the other labels, or nowhere if no place is."""
    size, unit = 8.0, 72 / ax.figure.dpi
    frame = np.array(ax.bbox.extents) * unit
    spots, bulk = (ax.transData.transform(rows) * unit for rows in (points[:200], bulk))
    taken = np.hstack([spots - 2.5, spots + 2.5])
    angles, reach = (
        grid.ravel()
        for grid in np.meshgrid(np.radians([0, 180, 90, 270, 45, 135, 315, 225]), [4, 14, 26, 40])
    )
    headings = np.column_stack([np.cos(angles), np.sin(angles)])
    for point, spot, label in zip(points, spots, labels, strict=False):
        half = np.array([0.33 * size * len(text.printable(label, 20)) + 1, 0.62 * size])
        offsets = reach[:, None] * headings + half * np.round(headings)
        low, high = (spot + offsets - half)[:, None], (spot + offsets + half)[:, None]
        free = ~((low < taken[:, 2:]) & (high > taken[:, :2])).all(axis=2).any(axis=1)
        free &= ((low >= frame[:2]) & (high <= frame[2:])).all(axis=(1, 2))
        if not free.any():
            continue
        hidden = ((low < bulk) & (bulk < high)).all(axis=2).sum(axis=1)
        best = np.where(free, reach + 3 * np.minimum(hidden, 10), np.inf).argmin()
        taken = np.vstack([taken, np.hstack([low[best], high[best]])])
        ax.annotate(
            _literal(label, 20),
            tuple(point),
            tuple(offsets[best]),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=size,
            color=INK,
            bbox={"boxstyle": "square,pad=0.05", "color": "white", "alpha": 0.7, "linewidth": 0},
            arrowprops={"arrowstyle": "-", "linewidth": 0.6, "color": INK, "shrinkA": 0}
            if reach[best] > 4
            else None,
            in_layout=False,
        )
