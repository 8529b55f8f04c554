"""Exact nearest-neighbour outlier detection on CPUs and GPUs."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name's module loads on first use, so that an import or `--help` waits for none of them.
_HOMES = {
    "score": "api",
    "top": "api",
    "neighbors": "api",
    "Top": "api",
    "NeighborGraph": "api",
    "FallbackWarning": "devices",
    "show_config": "config",
    "explain": "explanation",
    "Explanation": "explanation",
    "Detector": "estimator",
    "load": "estimator",
    "NeighborsTransformer": "estimator",
}

if TYPE_CHECKING:
    from .api import NeighborGraph, Top, neighbors, score, top
    from .config import show_config
    from .devices import FallbackWarning
    from .estimator import Detector as Detector
    from .estimator import NeighborsTransformer as NeighborsTransformer
    from .estimator import load as load
    from .explanation import Explanation, explain

# Names that need an extra are left out, so that `import *` works without it.
__all__ = [
    "Explanation",
    "FallbackWarning",
    "NeighborGraph",
    "Top",
    "explain",
    "neighbors",
    "score",
    "show_config",
    "top",
]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module(".plot", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, "plot"})
