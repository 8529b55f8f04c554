"""What the commands write: every cell as it came, text as text, and never half a file."""

import base64
import csv
import json
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from . import terminal
from .terminal import X, run

folder = terminal.folder
pytestmark = pytest.mark.usefixtures("folder")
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
    Path("long.csv").write_text(
        "id,a\n" + "".join(f"{i},{i % 50}.5\n" if i % 7 else f"{i},NA\n" for i in order)
    )
    Path("known.csv").write_text("a\n0.5\n")
    run("score", "long.csv", "--reference=known.csv", "-k1", "-o", "out.csv")
    np.testing.assert_array_equal(
        pd.read_csv("out.csv")[["id", "score"]].T, [order, np.where(order % 7, order % 50, np.nan)]
    )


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
