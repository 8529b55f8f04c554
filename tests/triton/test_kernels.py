"""The kernels, and the engine around them. tests/cuda runs the same tests on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuoutlier
from gpuoutlier.arrays import to_numpy
from gpuoutlier.kernels import EUCLIDEAN, Queries, cuda
from gpuoutlier.kernels.cuda import check, index, launch, lists, rows, split, sweep
from gpuoutlier.kernels.cuda.halves import SLACK, Frame, Halves, margin
from gpuoutlier.run import Run
from gpuoutlier.search import cdod

from .. import cases
from .. import test_primitives as contract


def widened(case):
    """The case with its columns three times over, so that it goes to the tensor cores."""

    def wide_case(rng, n):
        return np.tile(case(rng, n), 3)

    wide_case.__name__ = f"wide_{case.__name__}"
    return wide_case


def make(case, n):
    return contract.floats(cases.make(case, n))


@pytest.fixture
def launches(move, monkeypatch):
    """The name and the program count of each launch."""
    made, execute = [], launch.execute

    def note(variant, programs, values):
        made.append((variant.kernel.__name__, programs))
        execute(variant, programs, values)

    monkeypatch.setattr(launch, "execute", note)
    return made


def programs(launches, name):
    return sum(count for kernel, count in launches if kernel == name)


def search_and_check(move, x, metric="euclidean", k=2, part=slice(None), new=None, run=None):
    """One search, which has to prove every row by itself."""
    built, unit = contract.check_partition(cuda, move, x, metric)
    queries = Queries(built.points, move(np.arange(built.points.shape[0])), own=True).part(part)
    if new is not None:
        points = new if unit == 1 else new.astype(np.float64) * unit
        home = to_numpy(built.locate(move(points)))
        queries = Queries(move(points[np.argsort(home)]), move(np.sort(home)), own=False)
    truth = contract.all_distances(to_numpy(queries.points), to_numpy(built.points), metric)
    if queries.own:
        truth[np.arange(queries.size), to_numpy(queries.home)] = np.inf
    found = built.plan(queries, k, run or Run(1)).searches[0](queries, k, k + 1, None)
    contract.check_shortlist(found, truth, k, k + 1, exact=False)
    assert_allclose(to_numpy(found.distances), np.sort(truth)[:, : k + 1], rtol=1e-12)
    assert_allclose(to_numpy(found.floor), np.sort(truth)[:, k], rtol=1e-12)


def test_the_contract(move):
    contract.check_searches(cuda, move, make(cases.decimal_grid, 1000), k=2)


@pytest.mark.parametrize("case", cases.HARD + contract.WIDE)
def test_leaders(move, case):
    x = make(case, 100)
    contract.check_leaders(cuda, move, np.concatenate([x, x[::-3]]))


@pytest.mark.parametrize("metric", contract.NORMS)
@pytest.mark.parametrize("case", [cases.far_clusters, cases.huge_unit_float32, contract.wide])
def test_pair_distances(move, case, metric):
    x = make(case, 90)
    contract.check_pair_distances(cuda, move, x[:50], x[40:], metric)
    contract.check_pair_distances(cuda, move, x[:50].astype(np.float64) * (1 + 1e-12), x, metric)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 0), (np.float64, -1e12)])
@pytest.mark.parametrize(("n", "span"), [(512, 256), (385, 256), (700, 1024), (2500, 2048)])
def test_nodes_are_halved_by_their_widest_column(move, dtype, offset, n, span):
    rng = np.random.default_rng(n)
    x, before = (rng.normal(size=(n, 11)) + offset).astype(dtype), rng.permutation(n)
    nodes = [before[start : start + span] for start in range(0, n, span)]
    for node, column in zip(nodes, (9, 2), strict=False):
        x[node, column] = rng.normal(offset, 10, len(node))
        x[node[0], column] = 1e30
    after, axes, cuts = map(to_numpy, split.halve(move(x), move(before), 0.5, span))
    assert_array_equal(axes, (9, 2)[: len(nodes)])
    for number, (node, axis, cut) in enumerate(zip(nodes, axes, cuts, strict=True)):
        found, values = after[number * span :][:span], np.sort(x[node, axis])
        assert_array_equal(np.sort(found), np.sort(node))
        assert_array_equal(x[found, axis], values)
        assert cut == (values[span // 2] / 2 if len(node) > span // 2 else np.inf)


@pytest.mark.parametrize("k", [30, 31, 32, 70])
def test_lists_of_one_and_of_several_warps_width(move, k):
    search_and_check(move, make(cases.gaussian, 530), k=k, part=slice(100, 140))


def test_the_self_check_passes(move):
    assert check.disagreement(move) is None


def test_the_self_check_notices_a_filter_that_marks_nothing(move, monkeypatch):
    def nothing(self, groups, blocks, tiles, bits, marked):
        bits[...] = 0

    monkeypatch.setattr(sweep.DeviceSweep, "_filter_differences", nothing)
    assert check.disagreement(move) == "the neighbours of rows with 3 columns"


def test_programs_of_their_true_size(move, monkeypatch):
    monkeypatch.setattr(rows, "LANES", 32)
    monkeypatch.setattr(rows, "SHARERS", 8)
    monkeypatch.setattr(lists, "QUERIES", 1)
    monkeypatch.setattr(lists, "PROGRAMS", 1)
    x = make(widened(cases.half_precision), 525)
    search_and_check(move, x[:520].astype(np.float32), new=x[520:] * (1 + 1e-12), k=1)


@pytest.mark.parametrize(
    ("case", "metric"),
    [
        (cases.far_clusters, "euclidean"),
        (cases.huge_unit_float32, "euclidean"),
        (cases.timestamps, "manhattan"),
        (cases.half_precision, "chebyshev"),
        (widened(cases.nearly_equal), "euclidean"),
    ],
)
def test_direct_differences(move, launches, case, metric):
    search_and_check(move, make(case, 530), metric)
    assert programs(launches, "filter_differences")


@pytest.mark.parametrize(
    "case", [contract.wide_binary, *map(widened, [cases.wild_row, cases.squares_underflow])]
)
def test_tensor_cores(move, launches, case):
    search_and_check(move, make(case, 530))
    assert programs(launches, "filter_products")
    assert not programs(launches, "filter_differences")


def test_a_tight_far_cluster_alone_leaves_the_tensor_cores(move, launches):
    x = make(widened(cases.gaussian), 640)
    x[:200] = 50 + x[:200] * 1e-3
    search_and_check(move, x)
    assert programs(launches, "filter_products")
    assert programs(launches, "filter_differences")


def test_an_offset_and_a_wild_row_mark_no_more_rows(move, monkeypatch):
    spent, finish = [], sweep.DeviceSweep.finish

    def note(self, *, complete):
        spent.append(60 - to_numpy(self.allowances))
        return finish(self, complete=complete)

    monkeypatch.setattr(sweep.DeviceSweep, "finish", note)
    monkeypatch.setattr(sweep, "ALLOWANCE", 60)
    monkeypatch.setattr(sweep, "ALLOWANCE_PER_SLOT", 0)
    x = make(contract.wide, 640).astype(np.float64) + 1e9
    x[7] = 1e100
    assert_allclose(to_numpy(gpuoutlier.score(move(x), k=2)), knn_scores(x, 2), rtol=1e-9)
    assert spent[0].mean() < 12  # of the 512 rows outside a seed, exact limits would mark about 8
    # Only the wild row gives up, on both filters, and the array engine settles it.
    assert (spent[0] >= 60).sum() == 1
    assert len(spent) == 2


def test_each_pair_of_blocks_is_multiplied_once(move, launches, monkeypatch):
    monkeypatch.setattr(sweep, "GROWTH", 100)
    search_and_check(move, make(contract.wide, 640))
    assert programs(launches, "filter_products") == 5 * 6 // 2


@pytest.mark.parametrize("part", [slice(200, 600), slice(3, None, 41)], ids=["a run", "scattered"])
def test_some_of_the_own_rows(move, part):
    search_and_check(move, make(contract.wide, 650), part=part)


def test_a_list_longer_than_one_window(move, monkeypatch):
    monkeypatch.setattr(sweep, "GROWTH", 100)
    search_and_check(move, make(widened(cases.gaussian), 2700), k=1, part=slice(0, None, 890))


def test_little_scratch_cuts_lists_and_rounds(move, launches, monkeypatch):
    monkeypatch.setattr(index, "SCRATCH", 3000)
    search_and_check(move, make(cases.gaussian, 530), k=1, part=slice(0, 256))
    assert {count for name, count in launches if name == "filter_differences"} == {4}  # one tile each


def test_without_room_for_other_forms_the_rows_are_read_as_they_lie(move, launches):
    search_and_check(
        move, make(widened(cases.gaussian), 530), k=1, part=slice(0, 100), run=Run(1, memory=100_000)
    )
    assert not programs(launches, "round_rows")


def test_tiles_shrink_after_running_out_of_memory(move, monkeypatch):
    scratches, start = [], sweep.DeviceSweep.__init__

    def run_out_at_first(self, *arguments):
        scratches.append(arguments[-2])
        if len(scratches) == 1:
            raise MemoryError
        start(self, *arguments)

    monkeypatch.setattr(sweep.DeviceSweep, "__init__", run_out_at_first)
    monkeypatch.setattr(index, "SCRATCH", 2**23)
    search_and_check(move, make(cases.gaussian, 60))
    assert scratches == [2**23, 2**22, 2**22]


def mixed_sizes(rng, n):
    return rng.normal(size=(n, 40)) * 10.0 ** rng.integers(-40, 40, (n, 1))


def worst_rounding(rng, n):
    """Every value lies just under a midpoint of float16, and so errs in the same direction."""
    x = (1 + 2.0**-11 - 2.0**-22) * rng.choice([-1, 1], (n // 4, 300))
    return np.concatenate([x, x * (1 - 2.0**-30), np.zeros((n // 2 + 1, 300))])


@pytest.mark.parametrize("case", [*contract.WIDE, mixed_sizes, worst_rounding, widened(cases.heavy_tails)])
def test_the_margin_covers_rounding_and_the_worst_sum(move, case):
    x = make(case, 120)
    frame = Frame.of(move(x))
    values, scales, squares = (
        to_numpy(field)[: len(x)].astype(np.float64) for field in Halves.of(move(x), frame)
    )
    values[abs(values) < 2.0**-14] = 0
    dot = values @ values.T - 2.0**-22 * x.shape[1] * (abs(values) @ abs(values).T)
    key = squares[:, None] + squares - 2 * scales[:, None] * scales * dot
    true = (contract.all_distances(x, x, "euclidean") * frame.unit) ** 2
    assert (key + 2.0**-21 * (squares[:, None] + squares) <= true + SLACK).all()
    if case is worst_rounding:
        assert -key[0, 30] < 0.2 * margin(300) * 2 * squares[0], "the margin is wider than it need be"


def knn_scores(x, k):
    return np.sort(contract.all_distances(x, x, "euclidean"))[:, 1 : k + 1].mean(axis=1)


@pytest.mark.parametrize(("case", "method"), [(cases.one_hot, "lof"), (cases.wild_row, "knnlof")])
def test_whole_score_calls(move, monkeypatch, case, method):
    monkeypatch.setattr(index, "WIDEST", 16)  # the wild row ties with all the others
    x = cases.make(case, 150 if case is cases.one_hot else 520)
    found = to_numpy(gpuoutlier.score(move(x), method, k=3))
    monkeypatch.undo()
    assert_allclose(found, gpuoutlier.score(x, method, k=3, engine="array"), rtol=1e-9)


def test_a_whole_top_call(move, monkeypatch):
    monkeypatch.setattr(cdod, "TACTICS", cdod.TACTICS._replace(first_wave=256))  # or so few are all scored
    x = make(cases.heavy_tails, 1100)
    best, scores = gpuoutlier.top(move(x), n=5, k=2), knn_scores(x, 2)
    assert_array_equal(to_numpy(best.index), np.argsort(-scores)[:5])
    assert_allclose(to_numpy(best.score), np.sort(scores)[:-6:-1], rtol=1e-9)
    assert best.stats.rule1 + best.stats.rule2 > 0


def test_a_strided_array_never_reaches_a_kernel(move):
    x = move(make(cases.gaussian, 20))
    assert_array_equal(to_numpy(cuda.leaders(x[:, ::2], Run(1))), np.arange(20))
    with pytest.raises(ValueError, match="strided"):
        rows.by_lane(rows.hash_rows, 20, x[:, ::2], x, 2, CHUNK=1, NORM=EUCLIDEAN)
