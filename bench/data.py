"""The data sets: real ones from the folder that GPUOUTLIER_DATA names, and generated ones by seed."""

import os
import re
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike


def folder() -> Path | None:
    return Path(os.environ["GPUOUTLIER_DATA"]) if os.environ.get("GPUOUTLIER_DATA") else None


def real_shapes(least_rows: int = 0) -> dict[str, tuple[int, int]]:
    """The real sets of at least this many rows. There are none without GPUOUTLIER_DATA."""
    shapes = {}
    for path in sorted(folder().glob("*.npz")) if folder() else ():
        with zipfile.ZipFile(path) as archive, archive.open("X.npy") as member:
            np.lib.format.read_magic(member)
            shapes[path.stem] = np.lib.format.read_array_header_1_0(member)[0]
    return {name: shape for name, shape in shapes.items() if shape[0] >= least_rows}


def field(name: str, key: str) -> np.ndarray:
    """One array of a real set as it is stored: "X" for the rows, "y" for the labels."""
    if folder() is None:
        raise SystemExit(f"{name} is a real set; name the folder that holds it in GPUOUTLIER_DATA")
    with np.load(folder() / f"{name}.npz") as file:
        return file[key]


def real(name: str, dtype: DTypeLike = np.float64) -> np.ndarray:
    """A real set. Tables are min-max scaled; embeddings and pixels have one unit already."""
    x = field(name, "X").astype(np.float64, order="C")
    return (x if name.startswith("emb_") or name.endswith("_pixels") else minmax(x)).astype(dtype, copy=False)


def minmax(x: np.ndarray) -> np.ndarray:
    span = np.ptp(x, axis=0)
    return (x - x.min(axis=0)) / np.where(span > 0, span, 1)


def uniform(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return rng.random((rows, columns))


def gaussian(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return rng.standard_normal((rows, columns))


def clustered(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Fifty Gaussian clusters of uneven size and spread, and 1% of scattered rows."""
    centres, spreads = rng.uniform(-10, 10, (50, columns)), rng.lognormal(-0.5, 0.7, (50, 1))
    cluster = rng.choice(50, rows, p=rng.dirichlet(np.ones(50)))
    x = centres[cluster] + spreads[cluster] * gaussian(rng, rows, columns)
    x[rng.permutation(rows)[: rows // 100]] = rng.uniform(-12, 12, (rows // 100, columns))
    return x


def heavy(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Student's t with two degrees of freedom, so the variance is infinite."""
    return rng.standard_t(2, (rows, columns))


def lowrank(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """A randomly placed subspace of about sqrt(columns) dimensions, with 1% of noise."""
    rank = max(1, round(columns**0.5))
    basis = gaussian(rng, rank, columns) / rank**0.5
    return gaussian(rng, rows, rank) @ basis + 0.01 * gaussian(rng, rows, columns)


def ordered(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    x = gaussian(rng, rows, columns)
    return x[np.argsort(x[:, 0])]


def line(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return gaussian(rng, rows, 1) * gaussian(rng, 1, columns)


def sphere(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """One row is its centre, and so equally far from all the others."""
    x = gaussian(rng, rows, columns)
    return x / np.linalg.norm(x, axis=1, keepdims=True) * (np.arange(rows) > 0)[:, None]


def lattice(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """With many columns, corners of a cube. By chebyshev those are all equally far apart."""
    side = max(2, int(np.ceil(rows ** (1 / columns))))
    places = side ** np.minimum(np.arange(columns), int(np.log(rows) / np.log(side)) + 1)
    return (rng.permutation(rows)[:, None] // places % side).astype(np.float64)


def exponential(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """The spacing grows from row to row, over 60 powers of ten."""
    return np.logspace(-30, 30, rows)[:, None] * uniform(rng, 1, columns)


def copies(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """One row over and over, and a thousand others."""
    x = np.ones((rows, columns))
    x[rng.permutation(rows)[:1000]] = gaussian(rng, min(rows, 1000), columns)
    return x


DEFEAT_PRUNING = (ordered, line, sphere, lattice, exponential, copies)
KINDS = {kind.__name__: kind for kind in (uniform, gaussian, clustered, heavy, lowrank, *DEFEAT_PRUNING)}


def generated(kind: str, rows: int, columns: int, seed: int = 0, dtype: DTypeLike = np.float64) -> np.ndarray:
    return KINDS[kind](np.random.default_rng([seed, rows, columns]), rows, columns).astype(dtype, copy=False)


def load(name: str, dtype: DTypeLike = np.float64, seed: int = 0) -> np.ndarray:
    """A set by name: a real one, "minilm", or a generated one such as "uniform-500000x3"."""
    if made := re.fullmatch(r"([a-z]+)-(\d+)x(\d+)", name):
        return generated(made[1], int(made[2]), int(made[3]), seed, dtype)
    if name == "minilm":
        from . import embeddings

        return embeddings.load().astype(dtype, copy=False)
    return real(name, dtype)
