"""Markdown output."""

import contextlib
import importlib.metadata
import math
import os
import platform
import shlex
from collections.abc import Iterable, Sequence

from gpuoutlier.run import usable_cpus

from . import CPU, FLAGS
from .measure import Timing

LIBRARIES = ("numpy", "numba", "scipy", "scikit-learn", "pyod", "faiss-cpu", "pykdtree")
# Variables that change the speed of one side or the other.
VARIABLES = ("OPENBLAS_", "OMP_", "MKL_", "NUMBA_", "FAISS_", "NPY_")

EXTRAPOLATED = "A time marked ~ is extrapolated from a sample of the queries."


def header(argv: Sequence[str]) -> None:
    """The command, the hardware, the versions, and any variable that bears on speed."""
    versions = [f"Python {platform.python_version()}"]
    for name in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    variables = [
        f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(VARIABLES)
    ]
    print(f"`{shlex.join(['python', '-m', 'bench', *argv])}` on {processor()}, {usable_cpus()} threads.")
    print(f"{', '.join(versions)}.")
    print(f"Set in the environment: {', '.join(variables)}.\n" if variables else "", flush=True)


def processor() -> str:
    flags = [flag for flag in ("avx2", "avx512f", "avx512_vnni") if flag in FLAGS]
    return f"{CPU.get('model name') or platform.processor()} ({', '.join(flags) or platform.machine()})"


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, each row as soon as ``rows`` yields it."""
    print(_line(columns), _line(["---"] * len(columns)), sep="\n", flush=True)
    for row in rows:
        print(_line(row), flush=True)
    print()


def _line(cells: Sequence[object]) -> str:
    return f"| {' | '.join(seconds(cell) if isinstance(cell, Timing) else str(cell) for cell in cells)} |"


def figures(value: float, digits: int = 2) -> str:
    """At least this many significant digits, and no exponent."""
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(value or 1)))}f}"


def seconds(timing: Timing | float) -> str:
    if isinstance(timing, Timing):
        return "~" * timing.extrapolated + seconds(timing.seconds)
    return f"{figures(timing * 1e3)} ms" if timing < 0.1 else f"{figures(timing, 2 + (timing >= 1))} s"


def ratio(value: float, at_least: float = 0.0, at_most: float = math.inf) -> str:
    return judged(f"{figures(value, 2 + (1 <= value < 3))}x", at_least <= value <= at_most)


def judged(text: str, met: bool) -> str:
    return text if met else f"**{text} (miss)**"


def shape(x: object) -> str:
    return " x ".join(f"{size:,}" for size in x.shape)


def mebibytes(size: float) -> str:
    return f"{figures(size / 2**20)} MiB"
