"""Data frames and series of any library that narwhals knows: their columns in, a series out."""

import dataclasses
import math
import sys
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from . import arrays as ax
from .arrays import Array

MOST_NAMES = 8
FEW_VALUES = 2**16
# Any mix of these types meets in one that loses no more than float64 does.
PLAIN = {nw.Float64, nw.Float32, nw.Int64, nw.Int32}


@dataclasses.dataclass(frozen=True)
class Labels:
    """What a result needs of a frame, which is not its data."""

    library: nw.Implementation
    index: Any
    """None where the library has no row labels."""
    rows: int

    def __call__(self, result: Array) -> Any:
        """A value for each row as a series, and anything else as a NumPy array."""
        result = ax.to_numpy(result)
        return self._series(result, self.index) if result.shape == (self.rows,) else result

    def at(self, positions: Array, scores: Array) -> tuple[Array, Any]:
        """Positions as a NumPy array, which every library takes rows by, and their scores as a series."""
        positions = ax.to_numpy(positions)
        return positions, self._series(
            ax.to_numpy(scores), None if self.index is None else self.index[positions]
        )

    def _series(self, scores: Array, index: Any) -> Any:
        series = nw.new_series("score", scores, backend=self.library).to_native()  # type: ignore[arg-type]
        if index is not None:
            series.index = index
        return series


class Frame(NamedTuple):
    names: list[Hashable] | None
    columns: list[Array]
    """NumPy arrays, without a copy where the library allows. Some may hold Python objects."""
    labels: Labels


def read(x: Any, name: str, wanted: Sequence[Hashable] | None) -> Frame | None:
    """The columns of ``x``, in the ``wanted`` order if any. None if ``x`` is no frame or series."""
    if nw.dependencies.is_pandas_like_dataframe(x):
        _refuse_repeats(x.columns.tolist(), name)
    elif arrow := sys.modules.get("pyarrow"):
        if isinstance(x, arrow.Table | arrow.RecordBatch):
            _refuse_repeats(x.column_names, name)
            x = arrow.table(x)
        elif isinstance(x, arrow.Array):
            x = arrow.chunked_array([x])
    frame = nw.from_native(x, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy {type(x).__name__}; collect it into a data frame first")
    if not isinstance(frame, nw.Series | nw.DataFrame):
        return None
    labels = Labels(frame.implementation, nw.maybe_get_index(frame), len(frame))
    if isinstance(frame, nw.Series):
        return Frame([frame.name] if frame.name else None, _one_by_one([frame], name), labels)
    names: list[Hashable] = list(frame.columns)
    order = range(len(names)) if wanted is None else _match(names, wanted, name)
    columns = _at_once(frame) or _one_by_one(list(frame.iter_columns()), name)
    return Frame([names[i] for i in order], [columns[i] for i in order], labels)


def _at_once(frame: nw.DataFrame[Any]) -> list[Array] | None:
    """The columns of a few plain rows, for which a visit to each column would cost more than the search."""
    if 0 < math.prod(frame.shape) <= FEW_VALUES and all(
        type(kind) in PLAIN for kind in frame.schema.values()
    ):
        values = frame.to_numpy()
        if values.dtype != object and not np.isnan(values).any():
            return list(values.T)
    return None


def _one_by_one(columns: Sequence[nw.Series[Any]], name: str) -> list[Array]:
    _refuse_other_types(columns, name)
    return [_values(column, name) for column in columns]


def _refuse_repeats(names: Sequence[Hashable], name: str) -> None:
    if repeated := [column for column, times in Counter(names).items() if times > 1]:
        raise ValueError(f"{name} has {_columns(repeated)} more than once; give each column its own name")


def _match(names: Sequence[Hashable], wanted: Sequence[Hashable], name: str) -> list[int]:
    """Where each of the reference's columns is."""
    places, known = {column: i for i, column in enumerate(names)}, set(wanted)
    faults = []
    if missing := [column for column in wanted if column not in places]:
        faults.append(f"lacks the reference's {_columns(missing)}")
    if extra := [column for column in names if column not in known]:
        faults.append(f"has {_columns(extra)}, which the reference lacks")
    if faults:
        raise ValueError(f"{name} {' and '.join(faults)}; give both the same columns, in any order")
    return [places[column] for column in wanted]


def _refuse_other_types(columns: Sequence[nw.Series[Any]], name: str) -> None:
    # What narwhals cannot name may still be numbers, such as a database's decimals. NumPy will tell.
    wrong = [
        f"{column.name!r} ({kind.base_type().__name__})"
        for column in columns
        if not ((kind := column.dtype).is_numeric() or kind in (nw.Boolean, nw.Object, nw.Unknown))
    ]
    if wrong:
        what = "a column that does" if len(wrong) == 1 else f"{len(wrong):,} columns that do"
        raise TypeError(
            f"{name} has {what} not hold numbers: {_some(wrong)}; convert or drop such columns first"
        )


def _values(column: nw.Series[Any], name: str) -> Array:
    if nulls := int(column.null_count()):
        row = int(column.is_null().to_numpy().argmax())
        what = "a missing value at" if nulls == 1 else f"{nulls:,} missing values, the first at"
        raise ValueError(
            f"{name} has {what} row {row}, column {column.name or 0!r}; "
            f"drop or fill {'it' if nulls == 1 else 'them'} first"
        )
    beyond_numpy = column.dtype in (nw.Decimal, nw.Int128, nw.UInt128)
    return (column.cast(nw.Float64) if beyond_numpy else column).to_numpy()


def _columns(names: Sequence[Hashable]) -> str:
    return f"column{'s' if len(names) > 1 else ''} {_some([repr(name) for name in names])}"


def _some(items: Sequence[str]) -> str:
    more = len(items) - MOST_NAMES
    return ", ".join(items[:MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")
