"""The model file: an .npz of plain arrays and one JSON text. docs/estimator.md specifies it.

Every later release must open each version whole. So a file holds only what has a public meaning: the
parameters, the rows as given, their scores, and their neighbours by row number. It holds nothing of an
index or of a method's working.
"""

import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import __version__, files, inputs, job
from ..arrays import Array
from . import cuts
from .edges import Edges
from .fitted import Fitted, plain_options

FORMAT, VERSION = "gpuoutlier.Detector", 1
EDGES = ("graph_rows", "graph_sizes", "graph_neighbors")
SETTINGS = ("metric", "scale", "device", "engine", "threads", "memory", "progress")


class Model(NamedTuple):
    """A detector as it was fitted and last cut, whatever its parameters were set to since."""

    fitted: Fitted
    k: int | None
    options: dict[str, Any]
    """Like ``k``, as they were asked for. ``fitted`` has those that were used."""
    scores: Array
    contamination: float | str
    threshold: float
    automatic_threshold: float


def write(path: str | os.PathLike[str], model: Model, novelty: bool) -> None:
    fitted = model.fitted
    arrays = {"rows": fitted.rows, "scores": model.scores}
    if edges := fitted.edges():
        arrays |= zip(EDGES, edges, strict=True)
    options = plain_options(model.options)
    if isinstance(options.get("regions"), np.ndarray):
        arrays["regions"] = options.pop("regions")
    settings = {name: getattr(fitted.settings, name) for name in SETTINGS}
    metadata = {
        "format": FORMAT,
        "format_version": VERSION,
        "written_by": __version__,
        "arrays": list(arrays),
        "method": fitted.method,
        "k": model.k,
        "k_used": fitted.k,
        "options": options,
        "defaults_used": {name: value for name, value in fitted.options.items() if name not in model.options},
        "settings": settings | {"device": settings["device"] and str(settings["device"])},
        "novelty": novelty,
        "contamination": model.contamination,
        "threshold": model.threshold,
        "automatic_threshold": model.automatic_threshold,
        "columns": fitted.columns,
    }
    text = np.array(json.dumps(metadata, indent=1, default=_plain))
    with files.replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, metadata=text, **arrays)


def _plain(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    raise TypeError(f"cannot save {value!r}; name the columns with text or numbers, and fit again")


def read(path: str | os.PathLike[str], machine: Mapping[str, Any]) -> tuple[Model, bool]:
    """A file's model, with these settings replaced, and its ``novelty``."""
    name, metadata = os.fspath(path), None
    with open(name, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # NumPy may stop short of a member's end, which is where the checksum is compared.
                if member := archive.testzip():
                    raise ValueError(f"{member} fails its checksum")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                metadata = json.loads(str(arrays["metadata"])) if "metadata" in arrays else None
                if not isinstance(metadata, dict) or metadata.get("format") != FORMAT:
                    problem = "holds no gpuoutlier model; load a file that Detector.save wrote"
                elif (version := inputs.whole_number(metadata["format_version"], "format_version")) > VERSION:
                    problem = (
                        f"has format version {version}, from gpuoutlier {metadata.get('written_by')}, but "
                        f"gpuoutlier {__version__} reads up to version {VERSION}; upgrade gpuoutlier"
                    )
                else:
                    return _version_1(metadata, {key: arrays[key] for key in metadata["arrays"]}, machine)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, each of its codecs, NumPy and json have their own kinds
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            cure = "restore it or save it again"
            if isinstance(metadata, dict) and (writer := metadata.get("written_by")) != __version__:
                cure += f", or try gpuoutlier {writer}, which wrote it"
            raise ValueError(f"{name} is damaged or is not a gpuoutlier model ({cause}); {cure}") from error
    raise ValueError(f"{name} {problem}")


def _version_1(
    metadata: dict[str, Any], arrays: dict[str, Array], machine: Mapping[str, Any]
) -> tuple[Model, bool]:
    # A file may come from a machine of the other byte order.
    arrays = {key: array.astype(array.dtype.newbyteorder("="), copy=False) for key, array in arrays.items()}
    rows, scores = arrays["rows"], arrays["scores"]
    options = metadata["options"] | ({"regions": arrays["regions"]} if "regions" in arrays else {})
    method = job.choose_method(metadata["method"], options, shared=False)
    options = method.check(options, metadata["settings"]["metric"], len(rows))
    k = job.choose_k(method, metadata["k_used"], len(rows), len(rows))
    columns = None if metadata["columns"] is None else list(_hashable(metadata["columns"]))
    edges = Edges(*(arrays[key] for key in EDGES)) if EDGES[0] in arrays else None
    if not (
        rows.ndim == 2
        and rows.dtype.kind == scores.dtype.kind == "f"
        and scores.shape == rows.shape[:1]
        and (columns is None or len(columns) == rows.shape[1])
        and (edges is None or _fit_together(edges, len(rows), k))
    ):
        raise ValueError("its arrays do not fit together")
    settings = job.Settings(**metadata["settings"] | machine)
    fitted = Fitted(
        rows, columns, settings, method.name, k, options | method.check(metadata["defaults_used"]), edges
    )
    thresholds = float(metadata["threshold"]), float(metadata["automatic_threshold"])
    model = Model(fitted, metadata["k"], options, scores, cuts.check(metadata["contamination"]), *thresholds)
    return model, bool(metadata["novelty"])


def _hashable(name: Any) -> Any:
    """JSON turns the tuples that name the columns of a MultiIndex into lists."""
    return tuple(map(_hashable, name)) if isinstance(name, list) else name


def _fit_together(edges: Edges, rows: int, k: int) -> bool:
    return bool(
        all(array.ndim == 1 and array.dtype.kind == "i" for array in edges)
        and edges.rows.shape == edges.sizes.shape
        and edges.sizes.min() >= k
        and edges.sizes.sum() == edges.neighbors.size
        and all(numbers.min() >= 0 and numbers.max() < rows for numbers in (edges.rows, edges.neighbors))
    )
