"""The whole `top` command on a CSV file beside a pandas and scikit-learn script, and the time of --help."""

import argparse
import csv
import io
import json
import tempfile
from pathlib import Path

import numpy as np

from . import data, measure, report
from .measure import Timing

N, K = 30, 100

COMMAND = "from gpuoutlier.cli import main; main({arguments!r})"

# The script that a user would write, with scikit-learn's own choice of algorithm on all threads. It
# searches the listed rows and then random ones until its time is up, and tells how long the rest would take.
SCRIPT = """
import json, time
import numpy as np, pandas as pd
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import RobustScaler

x = RobustScaler().fit_transform(pd.read_csv({path!r}))
model = NearestNeighbors(n_neighbors={k} + 1, n_jobs=-1).fit(x)
scores, order = np.full(len(x), np.nan), np.random.default_rng(0).permutation(len(x))
start, done = time.perf_counter(), 0
while done < len(x) and time.perf_counter() - start < {seconds}:
    rows = np.sort(order[done : done + 2000 + done])
    scores[rows] = model.kneighbors(x[rows])[0][:, 1:].mean(axis=1)
    done += len(rows)
rest = (time.perf_counter() - start) * (len(x) / done - 1)
listed = model.kneighbors(x[{listed!r}])[0][:, 1:].mean(axis=1)
scores[{listed!r}] = 0
print(json.dumps([rest, listed.tolist(), float(np.nanmax(scores))]))
"""


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench cli", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--kinds", nargs="+", default=["clustered", "lowrank", "gaussian"], choices=data.KINDS
    )
    parser.add_argument(
        "--seconds", type=float, default=8, help="for the script's search, before it extrapolates"
    )
    options = parser.parse_args(argv)
    report.table(["Command", "Time (at most 0.3 s)"], map(help_time, (["--help"], ["top", "--help"])))
    print(f"`gpuoutlier top FILE -n {N} -k {K}`, as a whole process, with its kernels compiled.\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        report.table(
            ["Data", "Shape", "File", "gpuoutlier top", "pandas and scikit-learn", "Ratio (at least 5x)"],
            (compare(kind, options.rows, path, options.seconds) for kind in options.kinds),
        )
    print(report.EXTRAPOLATED)


def command(*arguments: object) -> Timing:
    return measure.in_new_process(COMMAND.format(arguments=list(map(str, arguments))))


def help_time(arguments: list[str]) -> list[str]:
    seconds = min(command(*arguments).seconds for _ in range(7))
    return [f"`gpuoutlier {' '.join(arguments)}`", report.judged(report.seconds(seconds), seconds <= 0.3)]


def compare(kind: str, rows: int, path: Path, seconds: float) -> list[object]:
    x = data.generated(kind, rows, 10)
    np.savetxt(path, x, "%.7g", ",", header=",".join(f"x{i}" for i in range(10)), comments="")
    runs = [
        command("top", path, "-n", N, "-k", K, "--format", "csv") for _ in range(2)
    ]  # the first may compile
    ours = min(runs, key=lambda run: run.seconds)
    found = list(csv.DictReader(io.StringIO(ours.result.stdout)))
    listed, scores = [int(row["row"]) - 1 for row in found], [float(row["score"]) for row in found]
    script = measure.in_new_process(SCRIPT.format(path=str(path), k=K, seconds=seconds, listed=listed))
    rest, expected, best_other = json.loads(script.result.stdout)
    np.testing.assert_allclose(scores, expected, rtol=1e-6)
    if len(found) != N or best_other > min(scores) * (1 + 1e-6):
        raise AssertionError(f"top missed a row of {kind} that scores {best_other}")
    theirs = Timing(script.seconds + rest, extrapolated=rest > 0)
    size = report.mebibytes(path.stat().st_size)
    return [
        kind,
        report.shape(x),
        size,
        ours,
        theirs,
        report.ratio(theirs.seconds / ours.seconds, at_least=5),
    ]
