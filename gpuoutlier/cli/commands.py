"""What `top` and `score` do."""

import dataclasses
import io
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from .. import api, inputs, text
from ..arrays import Array
from ..explanation import Explanation, explain
from ..run import Run
from ..search import cdod
from ..tables.output import FORMATS, Rows, Target, check_paths
from . import summary
from .app import Options
from .task import Task, prepare

MOST_REASONS = 3
MOST_TABLE_CELLS = 100_000


def top(options: Options, n: int, report: Path | None) -> None:
    inputs.whole_number(n, "-n")
    target = _target(options, "table", [name for name in FORMATS if name != "npy"], report)
    with prepare(options) as task:
        task.say(*summary.of_files(task))
        n = min(n, len(task.data.rows))
        _check_size(target, 7 * n)
        if report:  # which shows every row's score
            every = task.call(api.score, **task.own)
            best = api.Top(*cdod.select(every, n, Run()))
        else:
            best = task.call(api.top, n, **task.own)
        why = dataclasses.replace(task.call(explain, best.index), columns=task.data.names)
        task.say(*summary.of_search(task))
        table = _top_table(task, best.score, why)
        if report:
            from .report import page

            content = page(task, every, why, table)
            with Target(report, "html").open() as stream:
                stream.write(content.encode())
            task.say(f"Wrote the report to {report}")
        if target.format == "table":
            _show(target, *table)
        else:
            _write(task, _top_rows(task, target, best.score, why))


def score(options: Options) -> None:
    target = _target(options, "csv", FORMATS)
    with prepare(options) as task:
        task.say(*summary.of_files(task))
        data = task.data
        _check_size(target, data.source.size * (len(data.columns) + 1))
        scores = np.full(data.source.size, np.nan)
        scores[data.rows] = task.call(api.score, **task.own)
        task.say(*summary.of_search(task))
        if target.format == "npy":
            with target.open() as stream:
                np.save(packed := io.BytesIO(), scores)
                stream.write(packed.getbuffer())
            return
        rows = Rows(data, target)
        for column in data.columns:
            rows.keep(column)
        rows.add("score", scores)
        if rows.fields[-1].name != "score":
            task.say(f"The file has a column named score, so the new one is {rows.fields[-1].name}")
        if target.format == "table":
            left = {i for i, column in enumerate(data.columns) if column.values is None}
            _show(target, [field.name for field in rows.fields], rows.as_text(), left)
        else:
            _write(task, rows)


def _target(options: Options, default: str, formats: Sequence[str], report: Path | None = None) -> Target:
    target = Target.choose(options.output, options.format, default)
    inputs.one_of(target.format, formats, "--format")
    check_paths([target.path, report], [options.file, options.reference])
    return target


def _check_size(target: Target, cells: int) -> None:
    if target.format == "table" and cells > MOST_TABLE_CELLS:
        raise ValueError(
            f"a table to read has at most {MOST_TABLE_CELLS:,} cells, not {cells:,}; use --format csv"
        )


def _write(task: Task, rows: Rows) -> None:
    if guarded := rows.write():
        task.say(f"Put ' before {text.count(guarded, 'cell')} that a spreadsheet would run as a formula")
    if rows.target.path:
        task.say(f"Wrote {rows.target.path}")


def _top_table(task: Task, scores: Array, why: Explanation) -> tuple[list[str], list[list[str]], set[int]]:
    """A line for each row's leading column, and one for each further column that matters."""
    lines = []
    for i, label in enumerate(task.data.labels(why.rows)):
        lead = [str(i + 1), label, f"{scores[i]:#.4g}".rstrip(".")]
        if not (reasons := why.reasons(i, MOST_REASONS)):
            lines.append([*lead, "(a copy of its neighbours)", "", "", ""])
        for reason in reasons:
            lines.append([*lead, str(reason.column), f"{reason.share:.0%}", *reason.figures()[:2]])
            lead = ["", "", ""]
    return ["rank", task.data.label_name, "score", "column", "share", "value", "neighbours"], lines, {1, 3}


def _top_rows(task: Task, target: Target, scores: Array, why: Explanation) -> Rows:
    """The same for a program: one line a row, with its three leading columns side by side."""
    data, positions = task.data, task.data.rows[why.rows]
    rows = Rows(data, target, positions)
    added = {"rank": np.arange(1, len(why) + 1), "score": scores}
    fields = {"share": why.shares, "value": why.values, "neighbors": why.median}
    for place, columns in enumerate(why.ranking[:, :MOST_REASONS].T, 1):
        cells = np.arange(len(why)), columns
        counts = why.shares[cells] > 0
        added[f"column_{place}"] = np.array([*data.names, None], object)[np.where(counts, columns, -1)]
        added |= {f"{name}_{place}": np.where(counts, field[cells], np.nan) for name, field in fields.items()}
    if data.id:
        rows.keep(data.id)  # first, so that it keeps its own name
    else:
        rows.add(data.label_name, positions + data.source.first)
    for name, values in added.items():
        rows.add(name, values)
    rows.fields.insert(0, rows.fields.pop(1))
    return rows


def _show(
    target: Target, header: Sequence[str], lines: Sequence[Sequence[str]], left: Collection[int]
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, name in enumerate(header):
        # In a narrow terminal long text wraps, and a number or a short id never does.
        wraps = i in left and any(len(line[i]) > 12 for line in lines)
        table.add_column(
            Text(text.printable(name)),
            justify="left" if i in left else "right",
            overflow="fold" if wraps else "ellipsis",
            no_wrap=not wraps,
        )
    for line in lines:
        table.add_row(*(Text(text.printable(cell)) for cell in line))
    if target.path is None and sys.stdout.isatty():
        Console().print(table)
        return
    with target.open() as stream:
        plain = io.StringIO()
        Console(file=plain, width=10**6, color_system=None).print(table)
        stream.write("".join(f"{line.rstrip()}\n" for line in plain.getvalue().splitlines()).encode())
