"""The commands, from a file to what they print and write."""

import base64
import csv
import gzip
import io
import json
import os
import re
import runpy
import shutil
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import gpuoutlier
from gpuoutlier.methods import METHODS
from gpuoutlier.metrics import METRICS

from .terminal import ROOT, SAMPLE, in_new_process, run

X = np.random.default_rng(0).normal(size=(80, 2)) * [10, 30]
HOSTILE = [
    "=1+1",
    "@SUM(A1)",
    "-2+3",
    "\t=1",
    "[red]x[/red]",
    "[/]",
    "\x1b[2J\x9b",
    "<script>&",
    r"$\bad{$",
    'a,"b"\r\nc',
    "'); --",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=["a", "b"]).to_csv("x.csv", index=False)


@pytest.fixture
def hostile():
    """A file in which each of these is a cell, and all but the first name a column."""
    with open("hostile.csv", "w", newline="", encoding="utf-8") as file:
        rows = [
            [cell, *(-100.0 * (i == j) - i for j in range(len(HOSTILE) - 1))]
            for i, cell in enumerate(HOSTILE)
        ]
        csv.writer(file).writerows([HOSTILE, *rows])
    return "hostile.csv"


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


ODD = [
    ["id", "", "a", "a", " note ", "score"],
    ["007", "x", "1.50", "-1e3", ' two\r\nlines, "quoted" ', "1"],
    ["008", "x", "NA", "+2", "NA", "2"],
    ["", "", "", "", "", ""],
    ["12345678901234567890123", "y", "-0.0", "12345678901234567891", "é\x00", "3"],
    ["Total", "", "9", "9", "", "6"],
]


@pytest.mark.parametrize("above", ["", "# a comment\n"], ids=["regular", "irregular"])
def test_score_keeps_every_cell_as_it_was_spelt(above):
    with open("odd.csv", "w", newline="", encoding="utf-8") as file:
        file.write(above)
        csv.writer(file).writerows(ODD)
    result = run("score", "odd.csv", "-k1")
    assert [row[:-1] for row in result.table()] == ODD
    assert np.isnan(result.numbers("score_2")).tolist() == [False, True, True, False, True]


def test_score_keeps_the_order_of_many_rows():
    order = np.random.default_rng(0).permutation(300_000)
    Path("long.csv").write_text("id,a\n" + "".join(f"{i},{i % 50}.5\n" for i in order))
    Path("known.csv").write_text("a\n0.5\n")
    run("score", "long.csv", "--reference=known.csv", "-k1", "-o", "out.csv")
    np.testing.assert_array_equal(pd.read_csv("out.csv")[["id", "score"]].T, [order, order % 50])


def test_typed_formats_get_numbers_and_keep_ids():
    Path("x.csv").write_text(
        'id,"say ""a.b""",n,big\n007,1.5,1,9007199254740993\n008,NA,2,1\n009,-2,,2\n010,3,4,3\n'
    )
    first = {"id": "007", 'say "a.b"': 1.5, "n": 1, "big": 9007199254740993}
    rows = json.loads(run("score", "x.csv", "-k1", "--format=json").data, parse_constant=pytest.fail)
    assert rows[0] == first | {"score": rows[3]["score"]}
    assert [row["score"] is None for row in rows] == [False, True, True, False]
    run("score", "x.csv", "-k1", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").iloc[0].to_dict() == rows[0]


def test_parquet_keeps_its_types():
    frame = pd.DataFrame(
        {"a": X[:, 0].astype("f4"), "n": np.arange(80, dtype="i2") % 7, "ok": True, "list": [[1, 2]] * 80}
    )
    frame["when"] = pd.date_range("2024-01-01", periods=80, tz="UTC", unit="us")
    frame.to_parquet("x.parquet")
    run("score", "x.parquet", "-o", "out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet").drop(columns="score"), pd.read_parquet("x.parquet")
    )
    assert run("top", "x.parquet", "--format=csv").column("when")[0].endswith("00:00:00+00")


def test_a_european_file_is_written_back_as_one():
    content = "\ufeffa;b\n-1,5;2\n0;2\n1.000,5;2\n"
    Path("x.csv").write_text(content, encoding="utf-8")
    run("score", "x.csv", "-k1", "--scale=none", "-o", "out.csv")
    assert Path("out.csv").read_text("utf-8") == "\ufeffa;b;score\n-1,5;2;1,5\n0;2;1,5\n1.000,5;2;1000,5\n"


def test_groups_of_identical_rows_are_named():
    pd.DataFrame(np.r_[X, [[99, 7]] * 12, [[5, 5]] * 10], columns=["a", "b"]).to_csv("x.csv", index=False)
    for command in ("top", "score"):
        notes = run(command, "x.csv", "-k10").notes
        assert "Found 1 group of more than 10 identical rows" in notes
        assert "12 rows, the first at row 81: a 99, b 7" in notes


def test_formulas_are_disarmed_and_numbers_are_not(hostile):
    guarded = ["'" + cell for cell in HOSTILE[:4]] + HOSTILE[4:]
    result = run("score", hostile)
    header, *rows = result.table()
    assert header[:-1] == [row[0] for row in rows] == guarded
    assert rows[0][1] == "-100.0"
    assert "Put ' before 8 cells" in result.notes
    assert not set(HOSTILE[:4]) & {
        cell for row in run("top", hostile, "--format=csv").table() for cell in row
    }
    assert [
        next(iter(row.values())) for row in json.loads(run("score", hostile, "--format=json").data)
    ] == HOSTILE


@pytest.mark.parametrize("format", ["table", "csv", "json"])
@pytest.mark.parametrize("command", ["top", "score"])
def test_text_does_not_drive_the_terminal(hostile, monkeypatch, command, format):
    monkeypatch.setenv("COLUMNS", "400")
    result = run(command, hostile, "--format", format, terminal=True)
    assert "[red]x[/red]" in result.text
    assert not re.search("\x1b\\[2J|\x9b|\r", result.text + result.notes)


def test_the_report_stands_alone_and_text_stays_text(hostile):
    assert run("top", hostile, "--report", "page.html").code == 0
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, found: tags.append((tag, dict(found))),
        texts.append,
    )
    parser.feed(Path("page.html").read_text("utf-8"))
    assert {"<script>&", r"\x1b[2J\x9b"} <= set(texts)
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in tags}
    sources = [found["src"].partition(",") for _, found in tags if "src" in found]
    assert [kind for kind, _, _ in sources] == ["data:image/svg+xml;base64"] * 8
    drawn = "".join(
        "".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for _, _, svg in sources
    )
    assert r"$\bad{$" in drawn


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


def test_an_input_is_never_replaced():
    content = Path("x.csv").read_bytes()
    os.link("x.csv", "same.csv")
    shutil.copy("x.csv", "new.csv")
    for arguments in (
        "score x.csv -o ./x.csv",
        "score x.csv -o same.csv",
        "top x.csv --report x.csv",
        "score new.csv --reference x.csv -o x.csv",
    ):
        assert "never replaced" in run(*arguments.split()).error
    assert Path("x.csv").read_bytes() == content


def test_a_failed_write_leaves_the_old_output(monkeypatch):
    def fill_the_disk(source, target, length):
        target.write(source.read(10))
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(shutil, "copyfileobj", fill_the_disk)
    assert run("score", "x.csv", "-o", "out.csv").error == "error: no space left on device"
    assert (Path("out.csv").read_text(), sorted(os.listdir())) == ("old", ["out.csv", "x.csv"])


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
