"""A file's cells, as they are spelt, in a DuckDB table."""

import codecs
import contextlib
import csv
import dataclasses
import gzip
import itertools
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np

from .. import text
from ..arrays import Array
from . import layout, spelling
from .layout import Layout, Reading

STDIN = "-"
TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"ARROW1": "an Arrow file",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format": "a database",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
}
CONVERT = "save it as CSV, Parquet, .npy or .npz"


@dataclasses.dataclass
class Source:
    """One input. Its rows are the table ``cells``, in file order, or else ``array``."""

    name: str
    db: duckdb.DuckDBPyConnection
    folder: Path
    """Private, and removed with the source."""
    reading: Reading
    header: list[str] | None = None
    """The columns' names exactly as the file has them."""
    types: list[str] = dataclasses.field(default_factory=list)
    size: int = 0
    separator: str | None = None
    """None unless it is delimited text."""
    marked: bool = False
    """Whether the text begins with a byte-order mark, by which a spreadsheet knows it as UTF-8."""
    has_totals: bool = False
    """Whether the last row is one of totals."""
    array: Array | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def first(self) -> int:
        """Rows and columns are counted from 1 in a table, and from 0 in an array, as NumPy does."""
        return int(self.array is None)

    @property
    def names(self) -> list[str]:
        """A name for each column that no other has."""
        given = self.header or [""] * len(self.types)
        return unique(name.strip() or f"column{i}" for i, name in enumerate(given, self.first))

    def ask(self, sql: str, **parameters: Any) -> tuple[Any, ...]:
        """The first row of a query's result, or an empty tuple."""
        return next(iter(self.db.execute(sql, parameters).fetchall()), ())

    def cell(self, column: int, row: int) -> str:
        return self.ask(f"SELECT c{column}::VARCHAR FROM cells WHERE rowid = $row", row=int(row))[0] or ""


def unique(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that an earlier one has, in any letter case."""
    found: dict[str, str] = {}
    for name in names:
        choices = itertools.chain([name], (f"{name}_{i}" for i in itertools.count(2)))
        free = next(choice for choice in choices if choice.lower() not in found)
        found[free.lower()] = free
    return list(found.values())


@contextlib.contextmanager
def load(file: str, reading: Reading, threads: int | None = None) -> Iterator[Source]:
    """Read a file, or standard input. Its first bytes tell its format."""
    with tempfile.TemporaryDirectory(prefix="gpuoutlier-", ignore_cleanup_errors=True) as folder:
        settings: dict[str, Any] = {"temp_directory": folder} | ({"threads": threads} if threads else {})
        settings |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config=settings) as db:
            db.execute("SET enable_progress_bar = false; SET python_enable_replacements = false")
            source = Source("standard input" if file == STDIN else file, db, Path(folder), reading)
            try:
                _read(source, _local(file, source.folder))
            except UnicodeError as error:
                encoding = reading.encoding.removesuffix("-sig")
                raise ValueError(
                    f"cannot read {source.name}: it is not {encoding} text; save it as UTF-8, "
                    "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
                ) from error
            except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
                raise ValueError(
                    f"cannot read {source.name}: it is damaged or cut short ({error})"
                ) from error
            except ValueError as error:
                raise ValueError(f"cannot read {source.name}: {error}") from error
            yield source


def _local(file: str, folder: Path) -> Path:
    """The file's bytes, unpacked, under a path in which DuckDB will see no pattern, URL or home folder."""

    def copy(stream: IO[bytes] | gzip.GzipFile, name: str) -> Path:
        with (folder / name).open("wb") as target:
            shutil.copyfileobj(stream, target, 2**20)
        return folder / name

    if file == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise ValueError("nothing is piped in; name a file instead")
        path = copy(sys.stdin.buffer, "input")
    else:
        with open(file, "rb") as stream:
            path = Path(file).resolve()
            if not path.is_file() or re.search(r"[*?\[\\\ud800-\udfff]", path.as_posix()):
                path = copy(stream, "input")
    if _start(path).startswith(b"\x1f\x8b"):
        with gzip.open(path) as packed:
            return copy(packed, "unpacked")
    return path


def _start(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(16)


def _read(source: Source, path: Path) -> None:
    start = _start(path)
    if not start:
        raise ValueError("it is empty")
    for magic, kind in OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ValueError(f"it is {kind}; {CONVERT}")
    if start.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        _read_array(source, path)
    elif start.startswith((b"PAR1\x15", b"PAR1\x00")):
        _read_parquet(source, path)
    else:
        source.marked = start.startswith(codecs.BOM_UTF8)
        _read_text(source, path)
    if not source.size:
        raise ValueError("it has no rows")


def _read_array(source: Source, path: Path) -> None:
    try:
        if _start(path).startswith(b"PK"):
            with path.open("rb") as stream, np.load(stream) as archive:
                if not all(name.endswith(".npy") for name in archive.zip.namelist()):
                    raise ValueError(f"it is a spreadsheet or another zip archive; {CONVERT}")
                key = _choose_array(archive.files, source.reading.array)
                array = archive[key]
                source.notes += [f"took the array {key}; --array picks another"] * (len(archive.files) > 1)
        else:
            array = np.load(path, mmap_mode="r")
    except ValueError as error:
        if "object" in str(error).lower():
            raise ValueError("it holds pickled Python objects; save an array of numbers instead") from error
        if "mmap length" in str(error):
            raise EOFError("values are missing at its end") from error
        raise
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or 0 in array.shape:
        raise ValueError(
            f"its array has type {array.dtype} and shape {array.shape}; save (rows, columns) of real numbers"
        )
    source.array = array[:, None] if array.ndim == 1 else array
    source.size, source.types = len(array), ["DOUBLE"] * source.array.shape[1]


def _choose_array(keys: Sequence[str], asked: str | None) -> str:
    likely = keys if len(keys) == 1 else [key for key in keys if key in ([asked] if asked else ["X", "x"])]
    if len(likely) != 1:
        raise ValueError(f"it holds the arrays {text.some(keys)}; name one of them with --array")
    return likely[0]


def _read_parquet(source: Source, path: Path) -> None:
    scan, where = "read_parquet($path, hive_partitioning = false)", {"path": path.as_posix()}
    try:
        described = source.db.execute(f"DESCRIBE FROM {scan}", where).fetchall()
        source.header, source.types = [line[0] for line in described], [line[1] for line in described]
        columns = ", ".join(f"c{i}" for i in range(len(described)))
        source.db.execute(f"CREATE TABLE cells AS FROM {scan} AS file({columns})", where)
    except duckdb.Error as error:
        raise ValueError(f"it is a damaged Parquet file ({str(error).splitlines()[0]})") from error
    source.db.execute("SET TimeZone = 'UTC'")
    source.size = source.ask("SELECT count(*) FROM cells")[0]


def _read_text(source: Source, path: Path) -> None:
    encoding = source.reading.encoding
    with path.open(encoding=encoding, newline="") as stream:
        lines = list(itertools.islice(stream, 30))
        lines += itertools.islice(stream, min(400, 2**19 // len(lines[-1]) if lines else 0))
    if lines and re.match(r'\s*(\[\s*)?(\{\s*"|[\[{]\s*$)', lines[0]):
        raise ValueError(f"it is JSON; {CONVERT}")
    found = layout.find(lines, source.reading)
    source.separator, source.header, source.notes = found.separator, found.names, found.notes
    # DuckDB takes a regular file as it is. Any other is written out regularly first, or else refused by line.
    # DuckDB skips no line but a header: told to skip others, it can lose rows where line ends are mixed.
    named = found.skip == 1 and found.names is not None and not lines[0].startswith("#")
    regular = encoding == "utf-8-sig" and not found.padded and (named or not found.skip)
    regular = regular and lines[0].count('"') % 2 == 0  # the first line end is taken as that of all rows
    done = regular and _scan(source, path, found.separator, found.width, header=named)
    if not (done or _scan(source, _rewrite(path, source, found), ",", found.width, header=True)):
        raise ValueError(f"it has a row of more than {layout.LONGEST_LINE:,} bytes")
    _trim(source, found.width)


def _scan(source: Source, path: Path, separator: str, width: int, *, header: bool) -> bool:
    """Fill the table from strict CSV, and tell whether the file was that."""
    try:
        source.ask(
            """CREATE OR REPLACE TABLE cells AS FROM read_csv(
                $path, auto_detect = false, header = $header, columns = $columns, delim = $separator,
                quote = '"', escape = '"', strict_mode = true, compression = 'none',
                hive_partitioning = false, max_line_size = $longest)""",
            path=path.as_posix(),
            header=header,
            columns={f"c{i}": "VARCHAR" for i in range(width)},
            separator=separator,
            longest=layout.LONGEST_LINE,
        )
    except duckdb.InvalidInputException:
        return False
    return True


def _rewrite(path: Path, source: Source, found: Layout) -> Path:
    """The rows as strict CSV in UTF-8, without blank lines and comments."""
    copy = source.folder / "regular"
    with (
        path.open(encoding=source.reading.encoding, newline="") as stream,
        copy.open("w", encoding="utf-8", newline="") as target,
    ):
        writer = csv.writer(target, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(range(found.width))
        for record in layout.records(stream, found.separator, found.padded, found.skip, strict=True):
            if record.comment and found.separator == " ":
                continue
            if len(record.cells) == found.width:
                writer.writerow(record.cells)
            elif record.fits(found.width) or (found.width == 1 and not record.cells):
                writer.writerow(record.cells[: found.width] or [""])
            elif record.used and not record.cells[0].startswith("#"):
                raise ValueError(
                    f"line {record.first:,} has {text.count(len(record.cells), 'field')}, but the table has "
                    f"{text.count(found.width, 'column')}; mend or remove that line: "
                    f"{text.printable(found.separator.join(record.cells), 60)}"
                )
    return copy


def _trim(source: Source, width: int) -> None:
    """Drop the rows of bare separators below the table, and notice a row of totals."""
    cells = ", ".join(f"c{i}" for i in range(width))
    source.size = source.ask("SELECT count(*) FROM cells")[0]
    last = source.ask(f"SELECT {cells} FROM cells WHERE rowid = $row", row=source.size - 1)
    if last and not any(cell and cell.strip(spelling.SPACES) for cell in last):
        filled = f"trim(concat({cells}), $spaces) != ''"
        source.size = source.ask(
            f"SELECT coalesce(max(rowid) + 1, 0) FROM cells WHERE {filled}", spaces=spelling.SPACES
        )[0]
        source.ask("DELETE FROM cells WHERE rowid >= $size", size=source.size)
        last = source.ask(f"SELECT {cells} FROM cells WHERE rowid = $row", row=source.size - 1)
    source.types = ["VARCHAR"] * width
    for column, cell in enumerate(last):
        if cell and TOTAL.fullmatch(cell.strip()):
            once = source.ask(f"SELECT count(*) = 1 FROM cells WHERE c{column} = $cell", cell=cell)[0]
            source.has_totals = once and source.size > 1
            if source.has_totals:
                source.notes.append(f"took the last row, {cell.strip()!r}, as totals; it gets no score")
            break
