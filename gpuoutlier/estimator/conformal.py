"""Conformal p-values: where a new score ranks among the scores of normal rows."""

from typing import NamedTuple

import numpy as np

from .. import arrays as ax
from .. import inputs
from ..arrays import Array
from ..inputs import Table
from ..kernels import TIE
from ..methods import METHODS
from .fitted import Fitted, plain_options
from .saving import Model


class Calibration(NamedTuple):
    fitted: Fitted
    ranked: Array
    """The ascending scores that ``fitted`` gives to normal rows."""

    def p_values(self, table: Table) -> Array:
        scores, count = _scores(self.fitted, table), len(self.ranked) + 1
        return (count - np.searchsorted(self.ranked, scores - TIE * abs(scores))) / count


def held_out(fitted: Fitted, normal: Table) -> Calibration:
    return Calibration(fitted, np.sort(_scores(fitted, normal)))


def of(model: Model) -> Calibration:
    """Calibrate on the fitted rows alone.

    With the new row among them, their ``knn`` and ``kth`` scores could only fall, so they serve as they are.
    The other methods flatter a fitted row, which has a say in its own neighbours' statistics. For those,
    half of the rows are fitted again and the other half are scored as new.
    """
    whole, method = model.fitted, METHODS[model.fitted.method]
    if method.of_distances is not None:
        return Calibration(whole, np.sort(model.scores))
    # This generator's stream is frozen, so a saved model splits alike under every NumPy.
    kept, others = np.array_split(np.random.RandomState(0).permutation(len(whole.rows)), 2)
    given = plain_options(model.options)
    options = method.check({name: value[kept] if np.ndim(value) else value for name, value in given.items()})
    space = whole.prepare(1)[0]
    try:
        with space.place.enter():
            table = inputs.read(space.place.move(whole.rows[kept]), "X")
        half = Fitted.fit(table, whole.settings, whole.method, model.k, options, lambda graph: None)[0]
    except ValueError as error:
        raise ValueError(
            f"p_values for {whole.method} fits on half of the rows, or else needs calibration=, and {error}"
        ) from error
    return held_out(half, inputs.read(whole.rows[others], "X"))


def _scores(fitted: Fitted, table: Table) -> Array:
    return ax.to_numpy(fitted.search(table, fitted.score))
