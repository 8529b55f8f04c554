"""The commands, from a file to what they print and write."""

import gzip
import io
import json
import re
import runpy
import socket
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuoutlier
from gpuoutlier.methods import METHODS
from gpuoutlier.metrics import METRICS

from . import terminal
from .terminal import ROOT, SAMPLE, X, in_new_process, run

folder = terminal.folder
pytestmark = pytest.mark.usefixtures("folder")


def test_the_samples_faults_lead_the_list_with_their_columns():
    script = runpy.run_path(str(ROOT / "examples" / "make_sensors.py"))
    result = run("top", SAMPLE, "-n", 7, "--format", "csv")
    found = dict(zip(result.column("reading_id"), result.column("column_1"), strict=True))
    assert found == {f"{row + 1:05}": next(iter(fault)) for row, fault in script["FAULTS"].items()}
    assert "3 rows with missing values" in result.notes
    assert "Left out: reading_id (the id); time (dates); pump (text)" in result.notes


def test_the_sample_is_what_its_script_makes(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make_sensors.py", "made.csv"])
    runpy.run_path(str(ROOT / "examples" / "make_sensors.py"), run_name="__main__")
    assert Path("made.csv").read_text() == SAMPLE.read_text()


def test_top_says_the_same_in_each_format():
    best = gpuoutlier.top(X, 5, scale="robust")
    why = gpuoutlier.explain(X, best, scale="robust")
    frames = [pd.read_csv(io.BytesIO(run("top", "x.csv", "-n", 5, "--format", "csv").data))]
    frames.append(pd.DataFrame(json.loads(run("top", "x.csv", "-n", 5, "--format", "json").data)))
    assert run("top", "x.csv", "-n", 5, "-o", "top.parquet").data == b""
    for frame in (*frames, pd.read_parquet("top.parquet")):
        assert frame[["rank", "row"]].to_numpy().T.tolist() == [[1, 2, 3, 4, 5], list(best.index + 1)]
        np.testing.assert_allclose(frame["score"], best.score)
        assert list(frame["column_1"]) == ["ab"[i] for i in why.ranking[:, 0]]
        np.testing.assert_allclose(frame["share_1"], why.shares.max(axis=1))
    first = run("top", "x.csv", "-q").text.splitlines()[2].split()
    assert first[:4] == ["1", str(best.index[0] + 1), f"{best.score[0]:#.4g}", frames[0]["column_1"][0]]
    assert len(run("top", "x.csv", "-n", 999, "--format", "csv").column("row")) == 80


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        *(([f"--method={name}"], {"method": name}) for name in METHODS),
        *(([f"--metric={name}"], {"metric": name, "scale": None}) for name in ("cosine", "haversine")),
        (["--metric=chebyshev", "-k7", "--scale=minmax"], {"metric": "chebyshev", "k": 7, "scale": "minmax"}),
        (["--scale=none", "--device=cpu", "--threads=1", "--memory=1.5GiB"], {"scale": None}),
        (["--method=db", "--radius=0.5"], {"method": "db", "radius": 0.5}),
        (["--method=rdos", "--bandwidth=2"], {"method": "rdos", "bandwidth": 2}),
        (["--method=loop", "--extent=3"], {"method": "loop", "extent": 3}),
        (["--method=knnlof", "--regions=2"], {"method": "knnlof", "regions": 2}),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_options_reach_the_library(arguments, keywords):
    expected = gpuoutlier.score(X, **{"scale": "robust", **keywords})
    np.testing.assert_allclose(run("score", "x.csv", *arguments).numbers("score"), expected)
    top = run("top", "x.csv", "-n3", "--format=csv", *arguments).numbers("score")
    np.testing.assert_allclose(top, np.sort(expected)[:-4:-1])


def test_help_names_every_method_metric_and_option():
    shown = run("top", "--help").text
    for name in (
        *METHODS,
        *METRICS,
        *(f"--{option}" for method in METHODS.values() for option in method.options),
    ):
        assert re.search(rf"\s{name}\b", shown)
    manual = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    assert all(f"{option}" in manual for option in re.findall(r"--[a-z-]+", shown))


def test_regions_may_come_from_a_column():
    sides = np.where(X[:, 0] > 0, "east", "west")
    sides[:3] = ""
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "side": sides}).to_csv("x.csv", index=False)
    expected = gpuoutlier.score(X, "knnlof", scale="robust", regions=np.where(sides == "", -1, X[:, 0] < 0))
    np.testing.assert_allclose(
        run("score", "x.csv", "--method=knnlof", "--regions=side").numbers("score"), expected
    )


def test_longitude_may_come_first_if_the_names_show_it():
    pd.DataFrame(X[:, ::-1], columns=["Longitude", "Latitude"]).to_csv("x.csv", index=False)
    scores = run("score", "x.csv", "--metric=haversine").numbers("score")
    np.testing.assert_allclose(scores, gpuoutlier.score(X, metric="haversine"))


def test_a_reference_is_matched_by_name():
    Path("new.csv").write_text("extra,B,id,a\n9,1.5,k,2\n9,,l,3\n")
    result = run("score", "new.csv", "--reference", "x.csv")
    expected = gpuoutlier.score([[2, 1.5]], reference=X, scale="robust")
    np.testing.assert_allclose(result.numbers("score"), [*expected, np.nan])
    assert "extra (not used from the reference)" in result.notes
    assert run("top", "new.csv", "--reference", "x.csv", "--format=csv").column("id") == ["k"]
    assert "x.csv lacks extra" in run("score", "x.csv", "--reference", "new.csv").error


def test_arrays_are_not_scaled():
    x = X.astype(np.float32)
    x[3, 0] = np.nan
    np.save("x.npy", x)
    expected = np.insert(gpuoutlier.score(np.delete(x, 3, axis=0)), 3, np.nan)
    result = run("score", "x.npy")
    np.testing.assert_allclose(result.numbers("score"), expected)
    np.testing.assert_array_equal(result.numbers("column0").astype(np.float32), x[:, 0])
    run("score", "x.npy", "-o", "scores.npy")
    np.testing.assert_array_equal(np.load("scores.npy"), expected)
    assert run("top", "x.npy", "--format=csv").numbers("index")[0] == np.nanargmax(expected)


def test_standard_input_and_gzip():
    content, expected = Path("x.csv").read_bytes(), run("score", "x.csv").data
    assert (
        run("score", "-", stdin=content).data
        == run("score", "-", stdin=gzip.compress(content)).data
        == expected
    )
    run("score", "x.csv", "-o", "out.csv.gz")
    assert gzip.decompress(Path("out.csv.gz").read_bytes()) == expected


def test_groups_of_identical_rows_are_named():
    pd.DataFrame(np.r_[X, [[99, 7]] * 12, [[5, 5]] * 10], columns=["a", "b"]).to_csv("x.csv", index=False)
    for command in ("top", "score"):
        notes = run(command, "x.csv", "-k10").notes
        assert "Found 1 group of more than 10 identical rows" in notes
        assert "12 rows, the first at row 81: a 99, b 7" in notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("top nothing.csv", "nothing.csv: no such file"),
        ("top .", "is a directory"),
        ("top -", "standard input: it is empty"),
        ("top x.csv --method=lif", "unknown --method 'lif'; choose from 'knn'"),
        ("top x.csv --format=xml", "unknown --format 'xml'"),
        ("top x.csv --device=tpu", "unknown device 'tpu'"),
        ("top x.csv -n0", "-n must be at least 1"),
        ("top x.csv -k80", "-k 80 needs at least 81 rows, but x.csv has 80"),
        ("top x.csv --id=c", "--id names 'c', but x.csv has no such column; it has a, b"),
        ("top x.csv --exclude=aa", "did you mean 'a'"),
        ("top x.csv --exclude=a,b", "no column of numbers"),
        ("top x.csv --radius=1", "--radius goes with --method db"),
        ("top x.csv --metric=haversine --scale=robust", "pass --scale none"),
        ("top x.csv --memory=lots", "--memory must be a size"),
        ("top x.csv --memory=1kb", "raise --memory or"),
        ("top x.csv --encoding=zip", "unknown --encoding"),
        ("score x.csv -o out.xlsx", "cannot tell a format"),
        ("score x.csv -o no/out.csv", "there is no folder no"),
        ("top x.csv -o a --report a", "give each its own name"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message):
    assert message in run(*arguments.split()).error


def test_a_refused_row_is_named_by_its_number_in_the_file():
    Path("x.csv").write_text("a,b\n1.5,\n1,2\n0,0\n3,1\n")
    assert "row 3 of x.csv is all zeros" in run("score", "x.csv", "--metric=cosine").error


def test_a_long_table_is_refused(monkeypatch):
    monkeypatch.setattr("gpuoutlier.cli.commands.MOST_TABLE_CELLS", 100)
    assert "not 240; use --format csv" in run("score", "x.csv", "--format=table").error


@pytest.mark.filterwarnings("always::gpuoutlier.FallbackWarning")
def test_a_warning_is_one_line():
    result = run("top", "x.csv", "--device=cuda:99", "-q")
    assert len(re.findall("^warning: .*Running on the CPU", result.notes, re.MULTILINE)) == 1
    assert "Read 80 rows" not in result.notes
    assert result.data == run("top", "x.csv").data


def test_info_and_version():
    assert re.search("cpu .* engine", run("info").text)
    assert run("--version").text == f"gpuoutlier {gpuoutlier.__version__}\n"


def without(libraries, *arguments):
    block = f"import runpy, sys; sys.modules.update(dict.fromkeys({libraries!r}))"
    return in_new_process(
        sys.executable, "-c", f"{block}; runpy.run_module('gpuoutlier', run_name='__main__')", *arguments
    )


def test_what_each_step_needs_installed():
    assert without(["pandas", "pyarrow", "polars"], "score", "x.csv").data == run("score", "x.csv").data
    assert b"Usage: gpuoutlier top" in without(["numpy", "numba", "pydantic"], "top", "--help").data
    assert (
        "needs duckdb, typer; install gpuoutlier with its cli extra"
        in without(["typer", "duckdb"], "info").error
    )


def test_a_scheduler_does_the_search(tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1,
        processes=False,
        local_directory=tmp_path,
        scheduler_kwargs={"dashboard": False},
        **loopback,
    ) as cluster:
        for command in ("top", "score"):
            before = cluster.workers[0].state.executed_count
            result = run(command, "x.csv", "--format=csv", "--scheduler", cluster.scheduler_address)
            np.testing.assert_allclose(
                result.numbers("score"), run(command, "x.csv", "--format=csv").numbers("score")
            )
            assert cluster.workers[0].state.executed_count > before


def test_a_scheduler_that_does_not_answer_gets_one_message(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("gpuoutlier.cli.task.SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert (
            f"cannot reach a Dask scheduler at {address}" in run("top", "x.csv", "--scheduler", address).error
        )
