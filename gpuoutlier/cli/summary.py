"""The notes that say what was scored, and what was not."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from .. import devices, inputs, job, text
from ..arrays import Array
from ..run import Run
from ..tables.selection import Selection
from .task import Task

MOST_GROUPS = 3


def of_files(task: Task) -> Iterator[str]:
    data = task.data
    yield from _of_rows(data, "get no score")
    if task.known:
        yield from _of_rows(task.known, "are left out of the reference")
    scale = f"with {task.shared['scale']} scaling" if task.shared["scale"] else "unscaled"
    names = f": {text.some(data.names, 30)}" if data.source.array is None or data.left_out else ""
    yield f"Using {text.count(len(data.used), 'column')}, {scale}{names}"
    by_reason = defaultdict(list)
    for position, reason in sorted(data.left_out.items()):
        by_reason[reason].append(data.columns[position].name)
    if by_reason:
        yield "Left out: " + "; ".join(
            f"{text.some(names)} ({reason})" for reason, names in by_reason.items()
        )


def _of_rows(data: Selection, fate: str) -> Iterator[str]:
    source = data.source
    yield f"Read {text.count(source.size, 'row')} from {source.name}"
    yield from (f"  {note}" for note in source.notes)
    if lacking := source.size - source.has_totals - len(data.rows):
        counts = text.some([f"{amount:,} in {name}" for name, amount in data.missing.items()], 5)
        fate = fate if lacking > 1 else fate.replace("get", "gets").replace("are", "is")
        yield f"  {text.count(lacking, 'row')} with missing values {fate} ({counts})"


def of_search(task: Task) -> Iterator[str]:
    """The method and its k, and the groups of identical rows that are larger than that."""
    known, options = task.known or task.data, task.options
    run = Run(options.threads)
    x = inputs.as_floats(known.values, run)
    counts = np.bincount(devices.choose_engine(x, 0, 0, "auto").leaders(x, run))
    own = task.known is None
    k = job.choose_k(task.method, options.k, len(x), int(np.count_nonzero(counts)), own=own)
    size = f"radius {options.radius:g}" if options.radius is not None else f"k = {k}"
    yield f"Scored by {task.method.name} with {size} and {options.metric} distance"
    groups = np.flatnonzero(counts > k)
    if groups.size and options.radius is None:
        groups = groups[np.argsort(-counts[groups], stable=True)]
        where = "" if own else " in the reference"
        blind = f", which {task.method.name} scores 0 (lof can see a stuck reading)"
        yield (
            f"Found {text.count(len(groups), 'group')} of more than {k} identical rows{where}"
            f"{blind if task.method.of_distances else ''}{'. The largest' * (len(groups) > MOST_GROUPS)}:"
        )
        yield from _groups(task, groups[:MOST_GROUPS], counts, x)


def _groups(task: Task, firsts: Array, counts: Array, x: Array) -> Iterator[str]:
    known = task.known or task.data
    for first, label in zip(firsts, known.labels(firsts), strict=True):
        values = text.some(
            [f"{name} {text.number(value)}" for name, value in zip(known.names, x[first], strict=True)], 6
        )
        yield f"  {counts[first]:,} rows, the first at {known.label_name} {label}: {values}"
