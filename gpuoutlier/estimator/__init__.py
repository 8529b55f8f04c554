"""Fit once and score new rows later, in scikit-learn's conventions.

``fitted`` holds the rows and their search. ``detector`` and ``transformer`` put scikit-learn's face on it,
``cuts`` and ``conformal`` turn scores into verdicts, and ``saving`` is the file format.
"""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Detector, NeighborsTransformer and load need scikit-learn; install it, or gpuoutlier's sklearn "
        "extra. score, top and neighbors work without it",
        name=error.name,
    ) from error

from .detector import Detector, load
from .transformer import NeighborsTransformer

__all__ = ["Detector", "NeighborsTransformer", "load"]
