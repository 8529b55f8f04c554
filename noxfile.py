"""The project's checks. ``nox -l`` lists them, and arguments after ``--`` go to the tool."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests(numpy)", "tests(strict)"]

ROOT = Path(__file__).parent.resolve()
TORCH = "torch==2.13.0"
# An array library: its back ends in tests/conftest.py, and what it needs beyond the test extra.
LIBRARIES = {"numpy": ("cpu,numpy", []), "strict": ("strict", []), "torch": ("torch", [TORCH])}

SCORE_SOME_ROWS = """
import sys, numpy, gpuoutlier
assert gpuoutlier.__file__.startswith(sys.prefix), gpuoutlier.__file__
x = numpy.random.default_rng(0).normal(size=(int(sys.argv[1]), 3))
x[7] = 50
assert gpuoutlier.score(x).argmax() == gpuoutlier.score(x, "lof").argmax() == 7
"""


def cuda_extra() -> str | None:
    """The extra that suits the NVIDIA driver, or None where there is no GPU."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if answer.returncode:
        return None
    return "cuda13" if int(answer.stdout.partition(".")[0]) >= 580 else "cuda12"


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on everything."""
    session.install("ruff")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Run mypy, strictly, on the source."""
    session.install("-e", ".[test]", "mypy")
    session.run("mypy", *session.posargs)


@nox.session
@nox.parametrize("library", list(LIBRARIES), ids=list(LIBRARIES))
def tests(session: nox.Session, library: str) -> None:
    """Run the tests on one array library."""
    backends, packages = LIBRARIES[library]
    session.install("-e", ".[test]", *packages)
    session.run("pytest", "-n", "auto", f"--backends={backends}", *session.posargs)


@nox.session
def cuda(session: nox.Session) -> None:
    """Run the tests and the benchmark on a GPU, and fail where there is none."""
    if (extra := cuda_extra()) is None:
        session.error("nvidia-smi finds no GPU; `nox -s triton` checks the CUDA kernels without one")
    session.install("-e", f".[test,{extra}]")
    session.run("python", "-m", "bench", "--device", "cuda", "--tests", *session.posargs)


@nox.session
def triton(session: nox.Session) -> None:
    """Run the CUDA kernels in Triton's interpreter and compile them, with no GPU."""
    session.install("-e", ".[test]", "triton>=3.6,<3.10", "cupy-cuda12x>=14")
    session.run("pytest", "-n", "auto", "tests/triton", *session.posargs, env={"GPUOUTLIER_TRITON": "1"})


@nox.session
def properties(session: nox.Session) -> None:
    """Compare many random jobs with the oracle. The arguments are their number and the first seed."""
    session.install("-e", ".[test]")
    session.run("python", "-m", "tests.properties", *session.posargs, env={"NUMBA_BOUNDSCHECK": "1"})


@nox.session
def compare(session: nox.Session) -> None:
    """Print each available back end's time and its largest difference from the float64 oracle."""
    session.install("-e", f".[test,{extra}]" if (extra := cuda_extra()) else ".[test]", TORCH)
    session.run("python", "-m", "bench", "compare", *session.posargs)


@nox.session
def package(session: nox.Session) -> None:
    """Install a built wheel, then the last commit by its git URL, and score data away from the source."""
    away = Path(session.create_tmp()).resolve()
    session.run("python", "-m", "pip", "wheel", "--no-deps", "--wheel-dir", str(away), ".", silent=True)
    wheel = max(away.glob("*.whl"), key=lambda path: path.stat().st_mtime)
    tracked = session.run("git", "ls-files", "gpuoutlier", external=True, silent=True).split()
    with zipfile.ZipFile(wheel) as archive:
        if missing := set(tracked) - set(archive.namelist()):
            session.error(f"the wheel lacks {', '.join(sorted(missing))}")
    session.chdir(away)
    for source, rows in ((str(wheel), 100_000), (f"git+{ROOT.as_uri()}", 1000)):  # many rows need Numba
        session.install(source)
        session.run("python", "-c", SCORE_SOME_ROWS, str(rows), log=False)
        session.run("python", "-m", "pip", "uninstall", "--yes", "gpuoutlier", silent=True)
