"""Where the table is in a delimited text file: its separator, its header and its first row.

DuckDB can guess these too, but gives up on comment lines, mixed line ends and spaces as separators.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import text
from .spelling import is_number, is_word

SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference, where they fit equally well
LONGEST_LINE = 2**22
COMMENT = re.compile(r"#+( |\s*$)")


class Reading(NamedTuple):
    """What the user has said about the files. None leaves it to be found."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str = "utf-8-sig"
    missing: Sequence[str] = ()
    array: str | None = None


class Record(NamedTuple):
    first: int
    last: int
    """The lines that it spans, counted from 1."""
    cells: list[str]
    comment: bool

    @property
    def used(self) -> int:
        """How many cells it has, less the empty ones at its end."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1].strip()), 0)

    def fits(self, width: int) -> bool:
        return len(self.cells) == width or self.used <= width < len(self.cells)


class Layout(NamedTuple):
    separator: str
    padded: bool
    """Whether spaces follow each separator."""
    width: int
    names: list[str] | None
    skip: int
    """How many lines come before the first row."""
    notes: list[str]


def records(
    lines: Iterable[str], separator: str, padded: bool, skip: int = 0, *, strict: bool = False
) -> Iterator[Record]:
    csv.field_size_limit(LONGEST_LINE)
    lines = itertools.islice(lines, skip, None)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, first = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict), skip + 1
    try:
        for cells in reader:
            yield Record(first, skip + reader.line_num, cells, bool(COMMENT.match(separator.join(cells[:2]))))
            first = skip + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {first:,} has a quote that is not closed at the end of its field; "
            'close it, and write a quote inside quotes as ""'
        ) from error


def find(lines: Sequence[str], reading: Reading) -> Layout:
    """The layout of a file that begins with these lines."""
    trials = [
        _Trial(lines, separator) for separator in ([reading.separator] if reading.separator else SEPARATORS)
    ]
    best = max(trials, key=_Trial.merit)
    if not best.body:
        raise ValueError("it holds no table")
    if not reading.separator and (best.width == 1 or _one_column(best, lines)):
        best = _Trial(lines, ";" if any("," in line for line in lines) else ",")
    return best.layout(lines, reading.header)


def _one_column(trial: "_Trial", lines: Sequence[str]) -> bool:
    """Whether all that seemed separators are spaces or decimal commas, under a single name."""
    filled = [line.strip() for line in lines if line.strip() and not COMMENT.match(line)]
    named = trial.separator not in filled[0] or (trial.separator == " " and trial.merit()[0] <= 1)
    return named and all(not is_word(line) for line in filled[1:])


class _Trial:
    """The first lines, split by one separator."""

    def __init__(self, lines: Sequence[str], separator: str) -> None:
        after = Counter(re.findall(re.escape(separator) + r"([ \S])", "".join(lines[-20:])))
        self.separator, self.padded = separator, separator == " " or 2 * after[" "] > after.total()
        self.records = list(records(lines, separator, self.padded))
        if len(self.records) > 1 and self.records[-1].first < self.records[-1].last:
            self.records.pop()  # its quote may never close
        self.body = [record for record in self.records if record.used and not record.comment]
        # The rows are the commonest kind of record with a number in it, and the last kind if that is a tie.
        rows = [record for record in self.body if any(map(is_number, record.cells))]
        lengths = Counter(len(record.cells) for record in reversed(rows or self.body))
        length = lengths.most_common(1)[0][0] if lengths else 0
        self.width = max((record.used for record in self.body if len(record.cells) == length), default=0)
        self.rows = [record for record in rows if record.fits(self.width)]

    def merit(self) -> tuple[int, float, int]:
        """How many records agree on a table with numbers, how numeric it is, and how many on any table."""
        agree = sum(record.fits(self.width) for record in self.body) if self.width > 1 else 0
        cells = [cell for record in self.rows[:20] for cell in record.cells[: min(self.width, 50)]]
        if not (agree and cells):
            # Spaces between words are no sign of a table.
            return 0, 0.0, agree if self.separator != " " else -1
        return agree, sum(map(is_number, cells)) / len(cells), agree

    def layout(self, lines: Sequence[str], header: bool | None) -> Layout:
        sample = self.rows[-30:]
        numeric = [
            column
            for column in range(self.width)
            if (numbers := sum(is_number(row.cells[column]) for row in sample))
            and numbers >= sum(is_word(row.cells[column]) for row in sample)
        ]
        full = (row for row in self.rows if 2 * sum(is_number(row.cells[c]) for c in numeric) > len(numeric))
        first = next(full, self.rows[0] if self.rows else None)
        above = [record for record in self.body if first is None or record.first < first.first]
        named = None if header is False else self._header(above, numeric)
        if (
            named is None
            and first
            and header is not False
            and (header or self._numbers_as_names(first, numeric))
        ):
            named = first
        if named is None:
            return self._without_header(lines, first or self.body[0], above, header)
        names = named.cells[: self.width] if named.fits(self.width) else ["", *named.cells]
        skip, notes = named.last, []
        if titles := [record for record in above if record.first < named.first]:
            notes.append(
                f"took line {named.first} as the header, below {text.count(len(titles), 'title line')}"
            )
        below = next((record for record in above if record.first > named.last), None)
        if below and below.fits(self.width) and _are_units(below, numeric, self.width):
            skip = below.last
            notes.append(
                f"skipped line {below.first}, which has words in place of numbers, as a row of units"
            )
        return Layout(self.separator, self.padded, self.width, names, skip, notes)

    def _header(self, above: Sequence[Record], numeric: Sequence[int]) -> Record | None:
        """The record with the most names, among the last few above the numbers."""
        named = [
            r
            for r in above
            if r.fits(self.width) and any(is_word(r.cells[c]) for c in numeric or range(self.width))
        ]
        if named:
            gaps = [
                record.first for record in self.records if not record.used and record.first < named[-1].first
            ]
            block = [record for record in named if record.first > max(gaps, default=0)]
            best = max(block, key=lambda record: sum(map(is_word, set(record.cells))))
            if 2 * best.used > self.width:
                return best
        # R leaves the column of row names out of the header.
        if above and 1 < len(above[-1].cells) == above[-1].used == self.width - 1:
            ids = [row.cells[0] for row in self.rows]
            if len(set(ids)) == len(ids) and all(cell.isdigit() or is_word(cell) for cell in ids):
                return above[-1]
        return None

    def _numbers_as_names(self, first: Record, numeric: Sequence[int]) -> bool:
        """Whether the first row alone counts its columns, as in 0, 1, 2 or 2019, 2020, 2021."""

        def step(record: Record) -> int:
            """How its numbers rise, if they are whole and do so evenly, or else 0."""
            cells = [record.cells[column].strip() for column in numeric if not is_word(first.cells[column])]
            cells = cells[1:] if cells and not cells[0] else cells  # the corner above a row index
            if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 19 for cell in cells):
                return 0
            steps = {int(b) - int(a) for a, b in itertools.pairwise(cells)}
            return max(0, *steps) if len(steps) == 1 and (len(cells) > 2 or steps == {1}) else 0

        others = [row for row in self.rows if row.first > first.first]
        whole = all(row.cells[column].strip().lstrip("-").isdecimal() for row in others for column in numeric)
        return step(first) > 0 and not any(map(step, others)) and (len(numeric) > 3 or not whole)

    def _without_header(
        self, lines: Sequence[str], first: Record, above: Sequence[Record], header: bool | None
    ) -> Layout:
        start = first.first
        for record in reversed(above):  # rows that lack most of their numbers
            title = header is None and record.used == 1 < self.width and is_word(record.cells[0])
            if title or not record.fits(self.width):
                if header is None and record.used > 1 and record.last + 1 == start:
                    raise ValueError(
                        f"line {record.first} has {record.used} fields, but the rows have {self.width}; "
                        "give each column a name, or pass --no-header if that line is a title"
                    )
                break
            start = record.first
        comments = [line for line in lines[: start - 1] if line.startswith("#")]
        if comments and header is not False:
            listed = re.sub(r"^#+\s*(\w[\w ]*:)?\s*", "", comments[-1].strip())
            for separator in (self.separator, ",", " "):
                if len(names := [name.strip() for name in listed.split(separator) if name]) == self.width:
                    return Layout(self.separator, self.padded, self.width, names, start - 1, [])
        note = f"found no header, so the columns are numbered; pass --header if line {start} names them"
        return Layout(self.separator, self.padded, self.width, None, start - 1, [note] * (header is None))


def _are_units(record: Record, numeric: Sequence[int], width: int) -> bool:
    """Whether it has no number, and where numbers belong either different words or its only text."""
    words = {record.cells[column] for column in numeric if is_word(record.cells[column])}
    others = [cell for column, cell in enumerate(record.cells[:width]) if column not in numeric]
    alone = bool(words and others) and not "".join(others).strip()
    return (len(words) > 1 or alone) and not any(map(is_number, record.cells))
