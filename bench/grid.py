"""knn and lof against the fastest peer over real and generated data, both float types and three k."""

import argparse
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import contest, data, report

KINDS = ("uniform", "clustered", "heavy", "lowrank")
COLUMNS = (2, 4, 8, 16, 32, 64, 128, 384, 1024)
# Six in a row hold every pair of a type and a k.
SETTINGS = [(("float32", "float64")[i % 2], (5, 20, 100)[i % 3]) for i in range(6)]
WORST, MEDIAN = 3, 8
# A peer that is quicker than this sets no target.
LEAST_SECONDS = 0.05
WORDS = "run only the sets whose name holds one of these"


class Cell(NamedTuple):
    name: str
    dtype: str
    k: int
    seed: int = 0


def rows_for(columns: int) -> int:
    """Fewer as the rows widen, so that a peer takes a few seconds at most."""
    return int(round(np.interp(np.log2(columns), [1, 2, 3, 4, 7, 10], [4e5, 2e5, 8e4, 4e4, 3e4, 1.2e4]), -3))


def generated_cells() -> list[Cell]:
    """Each kind meets each width once. The settings shift, so each kind and each width meets all of both."""
    return [
        Cell(f"{kind}-{rows_for(columns)}x{columns}", *SETTINGS[(i + j) % 6])
        for i, kind in enumerate(KINDS)
        for j, columns in enumerate(COLUMNS)
    ]


def real_cells() -> list[Cell]:
    """Each set at two settings, or at all three k if it is small. None without GPUOUTLIER_DATA."""
    settings = itertools.cycle(SETTINGS)
    return [
        Cell(name, *next(settings))
        for name, (rows, columns) in data.real_shapes(5000).items()
        for _ in range(3 if rows * columns < 1e6 else 2)
    ]


def fresh_cells(seed: int) -> list[Cell]:
    """Six of each kind, with the width, the rows and k drawn at random."""
    rng, cells = np.random.default_rng(seed), []
    for kind, (i, (dtype, _)) in itertools.product(KINDS, enumerate(SETTINGS)):
        columns = round(2 ** (1 + 1.5 * (i + rng.random())))
        rows, k = int(rows_for(columns) * rng.uniform(0.5, 1.3)), round(5 * 20 ** rng.random())
        cells.append(Cell(f"{kind}-{rows}x{columns}", dtype, k, seed))
    return cells


def named(cells: list[Cell], words: list[str]) -> list[Cell]:
    if chosen := [cell for cell in cells if any(word in cell.name for word in words or [""])]:
        return chosen
    raise SystemExit(f"no such set; choose from {', '.join(sorted({cell.name for cell in cells}))}")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", help=WORDS)
    parser.add_argument("--quick", action="store_true", help="one cell in eleven")
    parser.add_argument("--fresh", type=int, metavar="SEED", help="generated shapes and rows drawn anew")
    parser.add_argument("--every", action="store_true", help="each chosen set in both types at each k")


def chosen_cells(options: argparse.Namespace) -> list[Cell]:
    if options.fresh is None:
        cells = real_cells() + generated_cells()
        cells = cells[5::11] if options.quick else cells + [Cell("minilm", *pair) for pair in SETTINGS[1:5]]
    else:
        cells = fresh_cells(options.fresh)[:: 3 if options.quick else 1]
    cells = named(cells, options.words)
    if options.every:
        cells = sorted({cell._replace(dtype=dtype, k=k) for cell in cells for dtype, k in SETTINGS})
    return cells


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench grid", description=__doc__)
    add_options(parser)
    run(chosen_cells(parser.parse_args(argv)))


def run(cells: list[Cell], worst: float = WORST, median: float = MEDIAN) -> None:
    speedups: dict[str, list[float]] = {method: [] for method in contest.METHODS}
    errors = []

    def lines() -> Iterator[list[object]]:
        for name, dtype, k, seed in cells:
            x = data.load(name, dtype, seed)
            result = contest.hold(x, k, budget=1.5)
            errors.append(result.error)
            ratios = []
            for method, counted in speedups.items():
                if result.peer.timings[method].seconds >= LEAST_SECONDS:
                    counted.append(result.speedup(method))
                    ratios.append(report.ratio(counted[-1], worst))
                else:
                    ratios.append(f"({report.ratio(result.speedup(method))})")
            label = name.partition("-")[0] if name.startswith(tuple(data.KINDS)) else name
            peer = f"{result.peer.name} {report.seconds(result.peer.timings['knn'])}"
            yield [label, report.shape(x), dtype, k, result.ours["knn"], peer, *ratios]

    report.table(["Data", "Shape", "Type", "k", "Our knn", "Fastest peer's knn", *speedups], lines())
    for method, counted in speedups.items():
        if counted:
            misses = f"{sum(speedup < worst for speedup in counted)} of {len(counted)} cells miss"
            print(f"- {method}: {contest.summary(counted, worst, median)}; {misses}.")
    print(f"- Checked rows differ from brute force in float64 by {max(errors):.0e} at most.")
    print(f"- A ratio in brackets is not counted: its peer takes under 50 ms. {report.EXTRAPOLATED}")
