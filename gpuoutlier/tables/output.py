"""Writing rows with their scores, to a file or to standard output."""

import codecs
import contextlib
import csv
import gzip
import io
import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import duckdb
import numpy as np

from .. import text
from ..arrays import Array
from ..files import replacing
from . import spelling
from .numbers import NUMBERS, Column
from .selection import Selection
from .source import STDIN, unique

FORMATS = ("table", "csv", "tsv", "json", "parquet", "npy")
# A spreadsheet runs a cell that begins like this, unless the rest is a number.
FORMULA = "^[ \t\r\n]*[-+=@]|^[\t\r]"
HARMLESS = (
    f"[ \t]*[-+]+(?:[0-9.,'\u2019$€£¥%{spelling.SPACES}]*(?:[0-9][eE][-+]?[0-9]+)?|(?i:inf|infinity|nan))"
)
# Those that end a line or a field aside, control characters must not reach a terminal.
ESCAPES = re.compile(f"(?![\t\n]){text.CONTROLS.pattern}")


class Target(NamedTuple):
    path: Path | None
    """None for standard output."""
    format: str

    @classmethod
    def choose(cls, path: Path | None, format: str | None, default: str) -> "Target":
        """The format that is asked for, or else the one of the file's name."""
        path = None if path is None or str(path) == "-" else path
        ending = Path(path.name.lower().removesuffix(".gz")).suffix[1:] if path else ""
        if format is None and path and ending not in (*FORMATS, "txt", ""):
            raise ValueError(
                f"cannot tell a format from {path}; end it in .csv, .json or .parquet, or pass --format"
            )
        format = format or (ending if ending in FORMATS else "csv" if path else default)
        if format in ("parquet", "npy") and path is None and sys.stdout.isatty():
            raise ValueError(f"{format} is not for a terminal; name a file with -o")
        return cls(path, format)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """A stream whose bytes replace the file only once they are all written."""
        if self.path is None:
            sys.stdout.flush()
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        special = self.path.exists() and not self.path.is_file()  # a pipe or a device
        with (
            contextlib.nullcontext(self.path) if special else replacing(self.path) as draft,
            draft.open("wb") as stream,
        ):
            if self.path.suffix.lower() != ".gz":
                yield stream
                return
            with gzip.GzipFile("", "wb", 4, stream, mtime=0) as packed:
                yield packed  # type: ignore[misc]


def check_paths(outputs: Sequence[Path | None], inputs: Sequence[str | None]) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    paths = [path for path in outputs if path is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError(f"the report and the output are both {paths[0]}; give each its own name")
    for path in paths:
        if path.is_dir():
            raise ValueError(f"{path} is a folder; name a file to write")
        if not (folder := path.resolve().parent).is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else folder, os.W_OK):
            raise ValueError(f"cannot write {path}: permission denied")
        for file in filter(None, inputs):
            with contextlib.suppress(OSError):  # one of the two does not exist
                if path.is_file() and os.path.samestat(path.stat(), os.stat(0 if file == STDIN else file)):
                    raise ValueError(f"{path} is an input, and is never replaced; write to another file")


class Field(NamedTuple):
    """A column of the output."""

    name: str
    sql: str
    is_text: bool = False


class Rows:
    """A table to be written: columns of the input, and new ones beside them."""

    def __init__(self, selection: Selection, target: Target, picked: Array | None = None) -> None:
        self.selection, self.source, self.target, self.picked = selection, selection.source, target, picked
        self.fields: list[Field] = []
        self.arrays: dict[str, Array] = (
            {} if picked is None else {"position": picked, "rank": np.arange(len(picked))}
        )
        self.reads_cells = False
        self.separator, self.decimal = "\t" if target.format == "tsv" else ",", "."
        if (
            picked is None
            and target.format == "csv"
            and self.source.separator in (";", "|")
            and len(selection.columns) > 1
        ):
            self.separator = self.source.separator
        if picked is None and target.format in ("csv", "tsv") and self.source.separator:
            marks = {column.decimal for column in selection.used} - {None}
            self.decimal = self.source.reading.decimal or ("," if marks == {","} else ".")

    def add(self, name: str, values: Array) -> None:
        """A new column, under a name that no other has. NaN and None are left empty."""
        key = f"a{len(self.arrays)}"
        if values.dtype.kind == "f" and values.dtype.itemsize != 8:
            values = values.astype(np.float32 if values.dtype.itemsize < 8 else np.float64)
        self.arrays[key] = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
        sql = f"{key}::VARCHAR" if values.dtype == object else key
        if values.dtype.kind == "f" and self.decimal == ",":
            sql = f"replace({key}::VARCHAR, '.', ',')"
        elif values.dtype.kind == "f" and self.target.format == "json":
            sql = _finite(key)
        name = unique([*(field.name for field in self.fields), name])[-1]
        self.fields.append(Field(name, sql, values.dtype == object))

    def keep(self, column: Column) -> None:
        """A column of the input: spelt as it came, except that numbers in a typed format are numbers."""
        source, cell, declared = self.source, f"c{column.position}", self.source.types[column.position]
        typed = self.target.format in ("json", "parquet")
        if source.array is None and not (typed and source.separator and self._as_floats(column)):
            self.reads_cells = True
            if typed and source.separator and self._whole(cell):
                cell = f"{cell}::BIGINT"
            elif self.target.format == "json" and declared in ("FLOAT", "DOUBLE"):
                cell = _finite(cell)
            raw = source.header and self.picked is None and not typed
            name = source.header[column.position] if source.header and raw else column.name
            # Among numbers, only a row of totals or the user's own word for a missing value can be text.
            unchecked = declared == "VARCHAR" and bool(source.has_totals or source.reading.missing)
            self.fields.append(Field(name, cell, column.values is None or unchecked))
        else:
            values = np.asarray(column.values)
            self.add(column.name, values if self.picked is None else values[self.picked])

    def _whole(self, cell: str) -> bool:
        """Whether a column of text would come back from integers letter for letter."""
        same = f"TRY_CAST({cell} AS BIGINT)::VARCHAR IS NOT DISTINCT FROM {cell}"
        return bool(self.source.ask(f"SELECT bool_and({same}) AND count({cell}) > 0 FROM cells")[0])

    def _as_floats(self, column: Column) -> bool:
        """Whether a column of text holds measurements that floats keep, and no codes or integers."""
        if (
            column.kind != NUMBERS
            or column.values is None
            or column is self.selection.id
            or self.source.has_totals
        ):
            return False
        cell = f"c{column.position}"
        codes = f"SELECT bool_or(regexp_full_match(trim({cell}), '0[0-9]+|-?[0-9]{{16,}}')) FROM cells"
        return not self._whole(cell) and not self.source.ask(codes)[0]

    def query(self, expressions: Sequence[str]) -> str:
        self.source.db.register("added", self.arrays)
        chosen = ", ".join(expressions)
        if not self.reads_cells:
            return f"SELECT {chosen} FROM added"
        if self.picked is None:
            return f"SELECT {chosen} FROM cells POSITIONAL JOIN added"
        return f"SELECT {chosen} FROM added JOIN cells ON cells.rowid = position ORDER BY rank"

    def as_text(self) -> list[list[str]]:
        query = self.query([f"coalesce(({field.sql})::VARCHAR, '')" for field in self.fields])
        return [list(row) for row in self.source.db.execute(query).fetchall()]

    def write(self) -> int:
        """Write the table, and tell how many cells had to be kept from being formulas."""
        source, format, scratch = self.source, self.target.format, self.source.folder / "output"
        start, guarded = "", 0
        if format in ("csv", "tsv"):
            start, guarded = self._delimited(scratch)
        else:
            # A name can only be given as an identifier, which the relation quotes for us.
            names = unique(field.name.replace("\0", "") for field in self.fields)
            columns = (duckdb.ColumnExpression(f"f{i}").alias(name) for i, name in enumerate(names))
            query = self.query([f"{field.sql} AS f{i}" for i, field in enumerate(self.fields)])
            source.db.register("named", source.db.sql(query).select(*columns))
            options = "FORMAT json, ARRAY true" if format == "json" else "FORMAT parquet"
            source.ask(f"COPY (FROM named) TO $path ({options})", path=scratch.as_posix())
        with self.target.open() as stream, scratch.open("rb") as written:
            if stream.isatty():
                for line in itertools.chain([start], map(bytes.decode, written)):
                    stream.write(ESCAPES.sub(lambda found: text.printable(found[0]), line).encode())
            else:
                marked = source.marked and start and self.picked is None and self.target.path
                stream.write((codecs.BOM_UTF8 if marked else b"") + start.encode())
                shutil.copyfileobj(written, stream, 2**20)
        return guarded

    def _delimited(self, path: Path) -> tuple[str, int]:
        """Write the rows. Returns the header, where names may repeat, and how many cells were guarded."""
        patterns = {"formula": FORMULA, "harmless": HARMLESS}
        risky = "(regexp_matches({0}::VARCHAR, $formula) AND NOT regexp_full_match({0}::VARCHAR, $harmless))"
        texts = [field for field in self.fields if field.is_text]
        counts = [f"coalesce(sum({risky.format(field.sql)}::INTEGER), 0)" for field in texts]
        found = dict(zip(texts, self._count(counts, patterns), strict=True))
        cells = [
            f"if({risky.format(field.sql)}, '''', '') || {field.sql}::VARCHAR"
            if found.get(field)
            else field.sql
            for field in self.fields
        ]
        self.source.ask(
            f"COPY ({self.query(cells)}) TO $path (FORMAT csv, HEADER false, DELIMITER $separator)",
            path=path.as_posix(),
            separator=self.separator,
            **(patterns if any(found.values()) else {}),
        )
        names = [field.name for field in self.fields]
        guards = [bool(re.match(FORMULA, name)) and not re.fullmatch(HARMLESS, name) for name in names]
        header = io.StringIO()
        csv.writer(header, delimiter=self.separator).writerow(
            "'" * guard + name for guard, name in zip(guards, names, strict=True)
        )
        return header.getvalue().removesuffix("\r\n") + "\n", sum(guards) + sum(found.values())

    def _count(self, counts: Sequence[str], parameters: dict[str, Any]) -> Sequence[int]:
        return (
            self.source.ask(self.query(counts).removesuffix(" ORDER BY rank"), **parameters) if counts else ()
        )


def _finite(cell: str) -> str:
    """JSON has no NaN and no infinity. The way through text keeps a float32 0.1 from growing digits."""
    return f"if(isfinite({cell}), {cell}::VARCHAR::DOUBLE, NULL)"
