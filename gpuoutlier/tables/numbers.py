"""What each column of a table holds, and its values if those are numbers."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import text
from ..arrays import Array
from ..run import slices
from . import spelling
from .source import Source

NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\)")
DATE = re.compile(r"\s*(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4})")
TRUTHS = ("true", "false")
NUMBERS, TEXT, DATES, BOOLEANS, EMPTY = "numbers", "text", "dates", "true or false", "empty"


@dataclasses.dataclass
class Column:
    position: int
    name: str
    kind: str
    values: Array | None = None
    """Float64, and NaN where missing. None unless the column can be scored."""
    decimal: str | None = None
    """The decimal mark, if the cells themselves prove one."""
    fault: str | None = None
    """Why it cannot be scored, though it looks meant to be."""


def survey(source: Source) -> list[Column]:
    """The columns of a table. A row of totals has no say, and its values are missing."""
    columns = [_typed(source, i, name) for i, name in enumerate(source.names)]
    spelt = [column for column in columns if source.types[column.position] == "VARCHAR"]
    # Most columns of numbers convert in one cast, and need no closer look.
    plain = _fetch(source, [_cast(f"c{column.position}") for column in spelt])
    for column, values in zip(spelt, plain, strict=True):
        if source.reading.decimal != "," and np.isfinite(values[: len(values) - source.has_totals]).all():
            column.kind, column.values = NUMBERS, values
    del plain
    cells = [_Cells(source, column) for column in spelt if column.values is None]
    if source.separator == ";" or any(found.mark == "," or found.ambiguous for found in cells):
        cells += [
            _Cells(source, column) for column in spelt if column.values is not None
        ]  # 1.234 may be 1234
    marks = {found.mark for found in cells if found.mark}
    for found in cells:
        found.settle(source.reading.decimal or found.mark or (min(marks) if len(marks) == 1 else None))
    return columns


def _typed(source: Source, position: int, name: str) -> Column:
    """A column as its declared type has it. Only Parquet declares any."""
    declared = source.types[position]
    if declared == "BOOLEAN" or NUMERIC_TYPE.fullmatch(declared):
        values = _fetch(source, [f"c{position}::DOUBLE"])[0]
        kind = BOOLEANS if declared == "BOOLEAN" else NUMBERS if np.isfinite(values).any() else EMPTY
        return Column(position, name, kind, values)
    if declared.endswith("]") or declared.startswith(("STRUCT", "MAP")):
        return Column(position, name, "nested values")
    return Column(position, name, DATES if declared.startswith(("DATE", "TIME", "INTERVAL")) else TEXT)


def _cast(cell: str) -> str:
    # DuckDB would read 2024_01 as 202401.
    return f"CASE WHEN NOT contains({cell}, '_') THEN TRY_CAST({cell} AS DOUBLE) END"


def _fetch(source: Source, expressions: Sequence[str], **parameters: Any) -> list[Array]:
    """A value for each row from each expression, with NaN for NULL and in a row of totals."""
    named = [f"coalesce({sql}, 'nan'::DOUBLE) AS v{i}" for i, sql in enumerate(expressions)]
    arrays: list[Array] = []
    for part in slices(len(named), 32):  # the time to plan a query grows with the square of its width
        query = f"SELECT rowid, {', '.join(named[part])} FROM cells"
        rows, *found = map(np.asarray, source.db.execute(query, parameters).fetchnumpy().values())
        if np.any(rows[1:] < rows[:-1]):  # DuckDB may run a test against a list as a join, out of order
            order = np.argsort(rows, stable=True)
            found = [values[order] for values in found]
        arrays += found
    for values in arrays if source.has_totals else ():
        values[-1] = np.nan
    return arrays


def _read(source: Source, cell: str, decimal: str, unit: str | None) -> Array:
    """A column's numbers, taking this decimal mark, and this unit after any of them."""
    if unit:
        cell = f"if(suffix(trim({cell}), $unit), trim({cell})[: -length($unit) - 1], {cell})"
    simple = (
        cell if decimal == "." else f"CASE WHEN NOT contains({cell}, '.') THEN replace({cell}, ',', '.') END"
    )
    digits = f"regexp_replace(regexp_extract({cell}, $digits), $groups, '', 'g')"
    signed = f"TRY_CAST(replace({digits}, ',', '.') AS DOUBLE) * if(regexp_matches({cell}, $negative), -1, 1)"
    return _fetch(
        source,
        [f"coalesce({_cast(simple)}, CASE WHEN regexp_full_match({cell}, $number) THEN {signed} END)"],
        number=spelling.number(decimal),
        digits=spelling.digits(decimal),
        groups=f"[^-+0-9eE{decimal}]",
        negative=spelling.NEGATIVE,
        **({"unit": unit} if unit else {}),
    )[0]


class _Cells:
    """A column of text, read with a decimal point and with a decimal comma."""

    def __init__(self, source: Source, column: Column) -> None:
        self.source, self.column, self.cell = source, column, f"c{column.position}"
        missing = sorted(spelling.MISSING | {word.strip().lower() for word in source.reading.missing})
        word = f"lower(trim({self.cell}, $spaces))"
        filled = f"(NOT list_contains($missing, {word}))::DOUBLE"
        self.filled = _fetch(source, [filled], spaces=spelling.SPACES, missing=missing)[0] == 1
        found = spelling.UNIT.fullmatch(self._first(self.filled)[1])
        unit = found[1].strip() if found else None
        self.readings = {
            mark: np.where(self.filled, _read(source, self.cell, mark, unit), np.nan) for mark in ".,"
        }
        point, comma = (~np.isnan(values) for values in self.readings.values())
        self.numeric = bool(self.filled.any() and 2 * (point | comma).sum() >= self.filled.sum())
        self.differ = point & comma & (self.readings["."] != self.readings[","])
        points, commas = np.count_nonzero(point & ~comma), np.count_nonzero(comma & ~point)
        self.mark = None if not (self.numeric and points + commas) else "," if commas > points else "."
        self.ambiguous = self.numeric and not self.mark and bool(self.differ.any())

    def settle(self, decimal: str | None) -> None:
        """Fill the column in, given the decimal mark if that is known."""
        column, values = self.column, self.readings[decimal or "."]
        words = self.filled & np.isnan(values)
        column.decimal, column.values = self.mark, None
        if not self.filled.any():
            column.kind, column.values = EMPTY, values
        elif not self.numeric:
            self._as_text(int((self.filled & ~words).sum()))
        elif words.any():
            row, cell = self._first(words)
            others = f" (one of {words.sum():,} such cells)" if words.sum() > 1 else ""
            column.kind = NUMBERS
            column.fault = (
                f"holds numbers, but row {row:,} has '{text.printable(cell, 40)}'{others}; "
                "mend it, count such a word as missing with --missing, or drop the column with --exclude"
            )
        else:
            column.kind, column.values = NUMBERS, values
            if self.ambiguous and not decimal:
                row, cell = self._first(self.differ)
                if "," in cell or self.source.separator == ";":
                    column.values = None
                    column.fault = (
                        f"has {cell!r} in row {row:,}, and no cell shows whether that mark is for decimals "
                        "or for thousands; name the decimal mark with --decimal . or --decimal ,"
                    )

    def _as_text(self, numbers: int) -> None:
        column, cell = self.column, self._first(self.filled)[1]
        column.kind = DATES if DATE.match(cell) else TEXT
        if numbers:
            column.kind += (
                f", though {numbers:,} of its cells {'are numbers' if numbers > 1 else 'is a number'}"
            )
        elif cell.strip().lower() in TRUTHS:
            truth = f"CASE lower(trim({self.cell})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END::DOUBLE"
            if not np.isnan((values := _fetch(self.source, [truth])[0])[self.filled]).any():
                column.kind, column.values = BOOLEANS, values

    def _first(self, rows: Array) -> tuple[int, str]:
        """The number and the cell of the first of these rows."""
        row = int(rows.argmax())
        return row + 1, self.source.cell(self.column.position, row)
