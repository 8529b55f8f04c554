"""What a new process waits for: the import, a small job, and the kernels' compiling and loading."""

import argparse
import tempfile
from collections.abc import Iterator

from . import measure, report

SMALL = "import numpy; x = numpy.random.default_rng(0).normal(size=(1000, 10)); x[7] = 9\n"
OURS = SMALL + "import gpuoutlier; assert gpuoutlier.score(x, 'lof').argmax() == 7"
THEIRS = SMALL + (
    "from sklearn.neighbors import LocalOutlierFactor\n"
    "assert LocalOutlierFactor().fit(x).negative_outlier_factor_.argmin() == 7"
)
# How much longer the first call takes than the second.
LARGE = """
import gpuoutlier
from bench import data, measure
x = data.load({name!r}, {dtype!r})
first, second = (measure.once(lambda: gpuoutlier.score(x, "lof")) for _ in range(2))
assert abs(first.result / second.result - 1).max() < 1e-9
print(max(0, first.seconds - second.seconds))
"""
LARGE_SETS = [("uniform-200000x3", "float64"), ("gaussian-20000x384", "float32")]


def quickest(code: str, environment: dict[str, str] | None = None) -> float:
    return min(measure.in_new_process(code, environment).seconds for _ in range(7))


def under(seconds: float, limit: float, target: str = "") -> list[str]:
    return [report.judged(report.seconds(max(0, seconds)), seconds <= limit), target or report.seconds(limit)]


def lines() -> Iterator[list[str]]:
    numpy = quickest("import numpy")
    for code in ("import gpuoutlier", "from gpuoutlier import score"):
        yield [f"`{code}`, beyond NumPy", *under(quickest(f"import numpy; {code}") - numpy, 0.1)]
    with tempfile.TemporaryDirectory() as empty:
        ours, theirs = quickest(OURS, {"NUMBA_CACHE_DIR": empty}), quickest(THEIRS)
    target = f"scikit-learn's {report.seconds(theirs)}"
    yield ["A new process scores 1,000 rows with nothing compiled", *under(ours, theirs, target)]
    for name, dtype in LARGE_SETS:
        with tempfile.TemporaryDirectory() as empty:
            code = LARGE.format(name=name, dtype=dtype)
            cold, *warm = (measure.in_new_process(code, {"NUMBA_CACHE_DIR": empty}).result for _ in range(4))
        told = report.judged("says so" if cold.stderr else "silently", bool(cold.stderr))
        yield [f"The first call on {name} compiles, and {told}", *under(float(cold.stdout), 15)]
        yield ["The same in a later process loads", *under(min(float(run.stdout) for run in warm), 1)]


def main(argv: list[str]) -> None:
    argparse.ArgumentParser("python -m bench startup", description=__doc__).parse_args(argv)
    report.table(["Measure", "Time", "Target"], lines())
