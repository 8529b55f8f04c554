"""Which column names the rows, which are scored, and which rows are complete."""

import dataclasses
import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import text
from ..arrays import Array
from ..run import slices
from . import numbers
from .numbers import NUMBERS, Column
from .source import Source

ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|guid))|.*[a-z]I[dD]")
INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
TIME_NAME = re.compile(r"(.*[ _])?(date|time|datetime|timestamp|epoch|ts)([ _(\[].*)?", re.IGNORECASE)
INDEX, IDENTIFIER, COUNTER = "a row index", "an id", "counts the rows"


class Wishes(NamedTuple):
    """The columns that the user has named."""

    id: str | None = None
    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    regions: str | None = None


@dataclasses.dataclass
class Selection:
    source: Source
    columns: list[Column]
    used: list[Column]
    left_out: dict[int, str]
    """The reason, by the column's position."""
    id: Column | None
    values: Array
    """The used columns of the complete rows."""
    rows: Array
    """Where those rows are in the file."""
    missing: dict[str, int]
    """How many values each used column lacks, if any."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.used]

    @property
    def label_name(self) -> str:
        return self.id.name if self.id else "row" if self.source.first else "index"

    def labels(self, rows: Array) -> list[str]:
        """What to call these of the complete rows: their ids, or else their numbers in the file."""
        source, positions = self.source, self.rows[rows].tolist()
        if self.id is None:
            return [str(row + source.first) for row in positions]
        if source.array is not None:
            return [str(value) for value in source.array[positions, self.id.position]]
        query = f"SELECT rowid, c{self.id.position}::VARCHAR FROM cells WHERE rowid IN (SELECT unnest(?))"
        cells = dict(source.db.execute(query, [positions]).fetchall())
        return [cells[row] or "" for row in positions]


def select(source: Source, reference: Source | None, wishes: Wishes) -> tuple[Selection, Selection | None]:
    """Choose the columns. With a reference, the choice is made there, and the other file must match it."""
    sheets = [_Sheet(each) for each in (source, reference) if each]
    ours, model = sheets[0], sheets[-1]
    named = ours.need(wishes.id, "--id") if wishes.id else None
    for sheet in sheets:
        for name, reason in ((wishes.id, "the id"), (wishes.regions, "the regions")):
            if name and (column := sheet.find(name)):
                sheet.left_out[column.position] = reason
    for name in _names(wishes.exclude, sheets):
        found = [(sheet, column) for sheet in sheets if (column := sheet.find(name))]
        for sheet, column in found or [(ours, ours.need(name, "--exclude"))]:
            sheet.left_out[column.position] = "excluded"
    used = model.choose(_names(wishes.columns, sheets))
    known = None if model is ours else model.gather(used, None)
    if model is not ours:
        used = ours.match(model, used)
    return ours.gather(used, named or ours.likely_id(used)), known


def region_labels(selection: Selection, name: str) -> Array:
    """A whole number for each value of a column, and -1 where it is missing."""
    source = selection.source
    column = _need(source, selection.columns, name, "--regions")
    cells = column.values if column.kind == NUMBERS else None
    if cells is None:
        cell = f"nullif(trim(c{column.position}::VARCHAR), '')"
        ranks = f"if({cell} IS NULL, 'nan'::DOUBLE, dense_rank() OVER (ORDER BY {cell}))"
        cells = source.db.execute(f"SELECT {ranks} AS ranks FROM cells ORDER BY rowid").fetchnumpy()["ranks"]
    cells = np.asarray(cells[selection.rows], np.float64)
    return np.where(np.isnan(cells) | (cells == -1), -1, np.unique(cells, return_inverse=True)[1])


def _names(given: Sequence[str], sheets: Sequence["_Sheet"]) -> list[str]:
    """Lists split at their commas, unless the whole is a column's name."""
    lists = ([item] if any(sheet.find(item) for sheet in sheets) else item.split(",") for item in given)
    return [name.strip() for names in lists for name in names if name.strip()]


def _find(columns: Sequence[Column], name: str) -> Column | None:
    # No two names differ only in their letter case.
    return next((column for column in columns if column.name.lower() == name.strip().lower()), None)


def _need(source: Source, columns: Sequence[Column], name: str, option: str) -> Column:
    if column := _find(columns, name):
        return column
    names = [column.name for column in columns]
    near = difflib.get_close_matches(name, names, 1)
    hint = f"did you mean {near[0]!r}?" if near else f"it has {text.some(names)}"
    raise ValueError(f"{option} names {name!r}, but {source.name} has no such column; {hint}")


class _Sheet:
    """One file's columns, while the choice is made."""

    def __init__(self, source: Source) -> None:
        self.source, self.left_out = source, dict[int, str]()
        if (array := source.array) is None:
            self.columns = numbers.survey(source)
        else:
            self.columns = [Column(i, name, NUMBERS, array[:, i]) for i, name in enumerate(source.names)]

    def find(self, name: str) -> Column | None:
        return _find(self.columns, name)

    def need(self, name: str, option: str) -> Column:
        return _need(self.source, self.columns, name, option)

    def choose(self, wanted: Sequence[str]) -> list[Column]:
        if wanted:
            positions = dict.fromkeys(self.need(name, "--columns").position for name in wanted)
            used = [self.columns[i] for i in positions if i not in self.left_out]
            self._leave_rest(used, "not in --columns")
        else:
            for column in self.columns:
                if column.position not in self.left_out and (reason := self._reason(column)):
                    self.left_out[column.position] = reason
            used = [column for column in self.columns if column.position not in self.left_out]
            # A counter is better than nothing.
            used = used or [self.columns[i] for i, reason in self.left_out.items() if reason == COUNTER]
        if not used:
            reasons = [f"{self.columns[i].name} ({reason})" for i, reason in sorted(self.left_out.items())]
            raise ValueError(
                f"{self.source.name} has no column of numbers to score, only {text.some(reasons)}"
            )
        return used

    def match(self, model: "_Sheet", wanted: Sequence[Column]) -> list[Column]:
        """The columns that go with the reference's: by name, or by position if either file has no names."""
        ours, theirs = self.source.name, model.source.name
        if self.source.header and model.source.header:
            if lacking := [column.name for column in wanted if not self.find(column.name)]:
                raise ValueError(
                    f"{ours} lacks {text.some(lacking)}, which {theirs} has; add or --exclude each"
                )
            used = [self.need(column.name, "--reference") for column in wanted]
        elif len(self.columns) == len(model.columns):
            used = [self.columns[column.position] for column in wanted]
        elif len(used := self.choose(())) != len(wanted):
            raise ValueError(
                f"{ours} has {text.count(len(used), 'column')} of numbers, but {theirs} has {len(wanted):,}"
            )
        taken = {column.position for column in used}
        for column in self.columns:
            if column.position not in taken:
                reason = self._reason(column) or "not used from the reference"
                self.left_out.setdefault(column.position, reason)
        return used

    def _leave_rest(self, used: Sequence[Column], reason: str) -> None:
        for position in {column.position for column in self.columns} - {column.position for column in used}:
            self.left_out.setdefault(position, reason)

    def _reason(self, column: Column) -> str | None:
        """Why a column is no measurement, if it is none."""
        header, position, values = self.source.header, column.position, column.values
        if self.source.array is not None:
            return None
        if column.kind != numbers.EMPTY and header:
            if INDEX_NAME.fullmatch(name := header[position].strip()) and (name or position == 0):
                return INDEX
            if ID_NAME.fullmatch(name):
                return IDENTIFIER
        if column.kind != NUMBERS:
            return column.kind
        if values is None or len(values) < 3:
            return None
        values = values[: len(values) - self.source.has_totals]
        if TIME_NAME.fullmatch(column.name) and np.all(values[1:] >= values[:-1]) and values[-1] > values[0]:
            return "times"
        if position == 0 and values[0].is_integer() and np.all(values[1:] == values[:-1] + 1):
            return COUNTER
        return IDENTIFIER if self._padded(column) and self._distinct(column) else None

    def _padded(self, column: Column) -> bool:
        """Whether the cells are all digits, and some have leading zeros."""
        values, cell = column.values, f"trim(c{column.position})"
        if (
            self.source.types[column.position] != "VARCHAR"
            or values is None
            or np.any(values[:99] > np.floor(values[:99]))
        ):
            return False
        test = f"bool_and(regexp_full_match({cell}, '[0-9]+')) AND bool_or({cell} LIKE '0_%')"
        return bool(self.source.ask(f"SELECT {test} FROM cells WHERE rowid < $rows", rows=self._rows)[0])

    def _distinct(self, column: Column) -> bool:
        query = f"SELECT count(DISTINCT c{column.position}) = count(*) FROM cells WHERE rowid < $rows"
        return all(self.source.ask(query, rows=rows)[0] for rows in (min(1000, self._rows), self._rows))

    @property
    def _rows(self) -> int:
        return self.source.size - self.source.has_totals

    def likely_id(self, used: Sequence[Column]) -> Column | None:
        """The column that tells the rows apart, by preference one that is named as an id."""
        if self.source.array is not None:
            return None
        taken = {column.position for column in used}
        free = [
            c for c in self.columns if c.position not in taken and self.left_out.get(c.position) != "excluded"
        ]
        reasons = [(column, (self._reason(column) or "").split(",")[0]) for column in free]
        for wanted in (IDENTIFIER, INDEX, COUNTER, numbers.DATES, "times", numbers.TEXT):
            for column, reason in reasons:
                if reason == wanted and (column.name.lower() == "id" or self._distinct(column)):
                    return column
        return None

    def gather(self, used: list[Column], id: Column | None) -> Selection:
        """Put the used columns side by side, and keep the rows that have all of them."""
        source, size = self.source, self.source.size
        for column in used:
            self.left_out.pop(column.position, None)
            if column.values is None:
                fault = column.fault or f"holds {column.kind}, so it cannot be scored"
                raise ValueError(f"column {column.name!r} of {source.name} {fault}")
        if id is not None:
            self.left_out[id.position] = "the id"
        values, lacking = self._side_by_side(used), np.zeros(len(used), np.int64)
        complete = np.ones(size, bool)
        fills = [
            float(word)
            for word in source.reading.missing
            if re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", word)
        ]
        for part in slices(self._rows, max(1, 2**18 // len(used))):
            finite = np.isfinite(values[part])
            for fill in fills:
                finite &= values[part] != fill
            if not finite.all():
                lacking += np.count_nonzero(~finite, axis=0)
                complete[part] = finite.all(axis=1)
        complete[self._rows :] = False
        missing = {used[i].name: int(lacking[i]) for i in np.argsort(-lacking, stable=True) if lacking[i]}
        if not complete.any():
            counts = text.some([f"{name} lacks {amount:,}" for name, amount in missing.items()], 5)
            raise ValueError(
                f"every row of {source.name} has a missing value ({counts}); --exclude such columns"
            )
        rows = np.flatnonzero(complete)
        values = values if len(rows) == size else values[rows]
        return Selection(source, self.columns, used, self.left_out, id, values, rows, missing)

    def _side_by_side(self, used: Sequence[Column]) -> Array:
        if (array := self.source.array) is not None:
            positions = [column.position for column in used]
            return array if positions == list(range(array.shape[1])) else array[:, positions]
        values, arrays = (
            np.empty((self.source.size, len(used))),
            [np.asarray(column.values) for column in used],
        )
        for part in slices(len(values), 2**14):
            np.stack([array[part] for array in arrays], axis=1, out=values[part])
        for i, column in enumerate(used):
            column.values = values[:, i]  # frees the column's own copy
        return values
