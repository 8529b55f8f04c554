"""Where to cut the scores."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..kernels import TIE

FENCE = 1.5
TAIL = 0.015
FEW_ROWS = 30

# A fence needs room above the bulk. These methods crowd their outliers under a ceiling, so they are
# judged on a scale that grows with distance. Each pair is the way there and the way back, for n rows.
_Scale = Callable[[Array, int], Array]
_AS_GIVEN: tuple[_Scale, _Scale] = (lambda score, n: score, lambda size, n: size)
_SCALES: dict[str, tuple[_Scale, _Scale]] = {
    "abod": (lambda score, n: np.maximum(-score, 1e-300) ** -0.25, lambda size, n: -(size**-4)),
    "db": (lambda score, n: 1 / (1 + 1 / n - score), lambda size, n: 1 + 1 / n - 1 / size),
}


def check(contamination: Any) -> float | str:
    if isinstance(contamination, str) and contamination == "auto":
        return contamination
    if not (isinstance(contamination, numbers.Real) and 0 < float(contamination) <= 0.5):
        raise ValueError(f"contamination must be 'auto' or a share in (0, 0.5], not {contamination!r}")
    return float(contamination)


def by_share(scores: Array, share: float) -> float:
    """The threshold that this share of the scores is above, or fewer where it falls in a tie."""
    return _past_ties(np.quantile(scores, 1 - share))


def automatic(scores: Array, distinct: Array, method: str) -> float:
    """A threshold from the scores of all rows and of the ``distinct`` ones.

    It starts at Tukey's fence. Clean data has a long tail of scores that passes any fence, so only the
    highest ``TAIL`` of the rows is flagged beyond it, unless a clear gap sets more of them apart.
    """
    there, back = _SCALES.get(method, _AS_GIVEN)
    ranked = np.sort(distinct)
    sizes = there(ranked, len(scores))
    lower, median, upper = np.quantile(sizes, (0.25, 0.5, 0.75))
    fence = upper + FENCE * (upper - lower)
    # A clear gap is wider than the whole way up to it from the median, and is no mere step of a grid.
    # Among few rows, chance alone leaves wide ones.
    below, above, doubt = sizes[:-1], sizes[1:], 1 + FEW_ROWS / len(scores)
    gaps = (above > fence) & (above - below > np.maximum(doubt * (below - median), abs(median) / 2))
    tail = np.quantile(scores, 1 - TAIL, method="higher")
    return _past_ties(max(back(fence, len(scores)), ranked[:-1][gaps].min(initial=tail)))


def _past_ties(score: float) -> float:
    return float(score + TIE * abs(score))
