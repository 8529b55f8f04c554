"""The rows of an index in the forms that the filters read."""

from functools import cached_property

from ... import arrays as ax
from ...arrays import Array
from ...run import Run
from .. import EUCLIDEAN
from . import halves
from .halves import Frame, Halves
from .rows import FEW_COLUMNS, contiguous


class Reference:
    """Each further form is made when it is first wanted, if there is room for it, and then kept."""

    def __init__(self, points: Array, norm: int, one_block: bool) -> None:
        self.points, self.norm, self.one_block = contiguous(points), norm, one_block
        self._halves: Halves | None = None
        self._by_column: Array | None = None

    @cached_property
    def frame(self) -> Frame:
        return Frame.of(self.points)

    def halves(self, run: Run) -> Halves | None:
        """The rows for the tensor cores, or None where those cannot serve."""
        n, columns = self.points.shape
        suited = (
            self.norm == EUCLIDEAN and FEW_COLUMNS < columns <= halves.MOST_COLUMNS and not self.one_block
        )
        if self._halves is None and suited and _afford(halves.size(n, columns), run):
            self._halves = Halves.of(self.points, self.frame)
        return self._halves

    def strided(self, run: Run) -> tuple[Array, int, int]:
        """The rows for direct differences, and the steps to the next row and to the next column.

        A warp reads one column of 32 rows, which is one access if the columns are stored apart.
        """
        n, columns = self.points.shape
        if self._by_column is None and _afford(n * columns * ax.item_size(self.points), run):
            self._by_column = contiguous(self.points.T)
        return (self.points, columns, 1) if self._by_column is None else (self._by_column, 1, n)


def _afford(size: int, run: Run) -> bool:
    if run.room(size) < size:
        return False
    run.hold(size, "the rows in the form that the filter reads")
    return True
