"""Files as people save them give the clean file's numbers, or a message that names the cause."""

import csv
import gzip
import io
import os
import re
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuoutlier.tables import selection, source
from gpuoutlier.tables.layout import Reading
from gpuoutlier.tables.selection import Wishes

CLEAN = """id,site,temp,load
007,north,21.5,1200
008,Zürich,-3.25,15
009,north,0.125,12345
010,east,1234.5,3
"""
VALUES = [[21.5, 1200], [-3.25, 15], [0.125, 12345], [1234.5, 3]]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", wishes=None, **reading):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with source.load(str(tmp_path / name), Reading(**reading), 1) as loaded:
            chosen = selection.select(loaded, None, wishes or Wishes())[0]
            chosen.ids = chosen.labels(np.arange(len(chosen.rows)))
            chosen.reasons = {chosen.columns[i].name: reason for i, reason in chosen.left_out.items()}
            return chosen

    return read


def saved(save, *arguments, **keywords):
    save(stream := io.BytesIO(), *arguments, **keywords)
    return stream.getvalue()


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned by spaces": re.sub(r"([^,\n]+),?", lambda found: found[1].rjust(9), CLEAN),
    "spaces after commas": CLEAN.replace(",", ", ").replace("east", '"east, far"'),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "line break in a cell": CLEAN.replace("east", '"ea\n""st"""'),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "thousands points": EUROPEAN.replace("1234,", "1.234,")
    .replace("1200", "1.200")
    .replace("12345", "12.345"),
    "thousands spaces": EUROPEAN.replace("1234,", "1\u00a0234,"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("12345", '"12,345"'),
    "currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("-3.25", "($3.25)"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "trailing minus": CLEAN.replace("-3.25", "3.25-"),
    "units in cells": re.sub(r"(\d),(\d+)$", r"\1°C,\2 kg", CLEAN, flags=re.MULTILINE),
    "one unit below the header": f"{HEADER}\n,,,kg\n{BODY}",
    "exponents": CLEAN.replace("0.125", "1.25E-1"),
    "title": 'Export of 3 May, "final"\n\n' + CLEAN,
    "padded title": "Export,,,\nRows,4,,\n,,,\n" + CLEAN,
    "comments": "# made by a logger\n# a, b\n" + CLEAN.replace("009", "# restart\n009"),
    "header in a comment": f"# Task: walking\n# Columns: {CLEAN}",
    "separator line": "sep=;\n" + EUROPEAN,
    "group names": ",,measured,\n" + CLEAN,
    "units": f"{HEADER}\n,,°C,kg\n{BODY}",
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "a line of spaces": CLEAN.replace("009", "   \n009"),
    "bare separators below": CLEAN + ",,,\n,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator in the header": f"{HEADER},\n{BODY}",
    "one trailing separator": CLEAN.rstrip() + ",",
    "spaces in the header": CLEAN.replace("temp", " temp "),
    "totals": CLEAN + "Total,,1252.875,13563\n",
    "gzipped": gzip.compress(CLEAN.encode()),
    "parquet": saved(pd.read_csv(io.StringIO(CLEAN), dtype={"id": str}).to_parquet),
    "parquet of text": saved(pd.read_csv(io.StringIO(CLEAN), dtype=str).to_parquet),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_files_result(read, form):
    found = read(FORMS[form])
    assert (found.names, found.values.tolist()) == (["temp", "load"], VALUES)
    assert (found.label_name, found.ids) == ("id", ["007", "008", "009", "010"])


@pytest.mark.parametrize(
    ("content", "names", "values"),
    [
        ("1.5,2\n3,4\n", ["column1", "column2"], [[1.5, 2], [3, 4]]),
        ("1.5 2\n3 4\n", ["column1", "column2"], [[1.5, 2], [3, 4]]),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", ["column1", "column2"], [[5.1, 3.5], [4.9, 3]]),
        ("NA,\n1.5,2\n3,4\n", ["column1", "column2"], [[1.5, 2], [3, 4]]),
        ("# a b\n1.5 2\n3 4\n", ["a", "b"], [[1.5, 2], [3, 4]]),
        ("0,1\n1.5,2\n3,9\n", ["0", "1"], [[1.5, 2], [3, 9]]),
        (",0,1\n0,1.5,2\n1,3,9\n", ["0", "1"], [[1.5, 2], [3, 9]]),
        ("land,2019,2020\nPeru,1.5,2\nChad,3,9\n", ["2019", "2020"], [[1.5, 2], [3, 9]]),
        ('"a" "b"\n"1" 1.5 2\n"2" 3 4\n', ["a", "b"], [[1.5, 2], [3, 4]]),
        ("a,a,A,\n1,2,3,4.5\n5,6,7,9\n", ["a", "a_2", "A_3", "column4"], [[1, 2, 3, 4.5], [5, 6, 7, 9]]),
        ("1.5\n2\n", ["column1"], [[1.5], [2]]),
        ("air temp\n1.5\n\n2\n", ["air temp"], [[1.5], [2]]),
        ("temp\n12,5\n13,25\n", ["temp"], [[12.5], [13.25]]),
        ("when,a\n3 May 2024 10 00,1.5\n4 May 2024 11 00,2\n", ["a"], [[1.5], [2]]),
        ("tags,a\n1;2;3,1.5\n4;5;6,2\n", ["a"], [[1.5], [2]]),
        ("n,a\n#1,1.5\n#2,2\n", ["a"], [[1.5], [2]]),
    ],
)
def test_headers_and_separators_are_found(read, content, names, values):
    found = read(content)
    assert (found.names, found.values.tolist()) == (names, values)


@pytest.mark.parametrize(
    ("content", "reading", "values"),
    [
        ("a;b\n1.234;2\n5.678;3\n", {"decimal": "."}, [[1.234, 2], [5.678, 3]]),
        ("a;b\n1.234;2\n5.678;3\n", {"decimal": ","}, [[1234, 2], [5678, 3]]),
        ("a:b\n1.5:2\n3:4\n", {"separator": ":"}, [[1.5, 2], [3, 4]]),
        ("7,400,950\n1.5,2,3\n", {"header": True}, [[1.5, 2, 3]]),
        ("0,1\n1.5,2\n", {"header": False}, [[0, 1], [1.5, 2]]),
        ("a,b\n1.5,2\n-999,3\n4,Off\n", {"missing": ["-999", "off"]}, [[1.5, 2]]),
        ("a,b\n1.5,2\n-999.0,3\n", {"missing": ["-999"]}, [[1.5, 2]]),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}, VALUES),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}, VALUES),
    ],
)
def test_options_settle_what_is_open(read, content, reading, values):
    assert read(content, **reading).values.tolist() == values


LONG = "a,b\n" + "1.5,2\n" * 3000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("\n\n", "no table"),
        (HEADER, "no rows"),
        ("a,b\nx,y\nz,w\n", r"no column of numbers to score, only a \(text\), b \(text\)"),
        (CLEAN.replace("0.125", "about 3"), "column 'temp' of .* row 3 has 'about 3'"),
        (CLEAN.replace("21.5", "off"), "column 'temp' of .* row 1 has 'off'"),
        (CLEAN.replace("0.125", "1_0"), "row 3 has '1_0'"),
        (CLEAN.replace("0.125", '"0,5"'), "row 3 has '0,5'"),
        ("a,b\n1 kg,2\n2.5 kg,3\n300 g,9\n", "row 3 has '300 g'"),
        (LONG + "1.5,two\n", "column 'b' of .* row 3,001 has 'two'"),
        (LONG + "1.5\n", "line 3,002 has 1 field, but the table has 2"),
        (LONG.replace("\n", "\r\n", 1) + "1,5,2\n", "line 3,002 has 3 fields"),
        (CLEAN.replace("Zürich", '"Zürich'), "line 3 has a quote"),
        ("a,b\n1.5,2,3,4\n5,6,7,9\n", "line 1 has 2 fields, but the rows have 4"),
        ("a;b\n1.234;2\n5.678;3\n", "'1.234' in row 1.*--decimal"),
        ('a,b\n"1,234",2\n"5,678",3\n', "'1,234' in row 1.*--decimal"),
        ("a,b\n1.5,\n,2\n", "every row .* has a missing value"),
        (CLEAN.encode("cp1252"), "not utf-8 text.*--encoding"),
        ((LONG + "é,1\n").encode("cp1252"), "not utf-8 text"),
        (CLEAN.encode("utf-16"), "not utf-8 text"),
        (FORMS["gzipped"][:-9], "damaged or cut short"),
        (FORMS["parquet"][:-9], "damaged Parquet"),
        ('[{"a": 1, "b": 2}]', "it is JSON"),
        (b"\xd0\xcf\x11\xe0" + bytes(20), "a spreadsheet"),
        (saved(np.save, np.array([{}], object)), "pickled"),
        (saved(np.save, np.zeros((2, 2, 2))), r"shape \(2, 2, 2\)"),
        (saved(np.save, np.zeros((9, 2)))[:-9], "cut short"),
        (saved(np.savez, a=[1], b=[2]), "arrays a, b; name one of them with --array"),
        (saved(np.savez, a=[1])[:-9], "cut short"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_refusal_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_every_spelling_of_a_missing_value_is_counted(read):
    found = read(
        "a,b\n"
        + "".join(f"{cell},1\n" for cell in ["", "NA", " n/a", "NaN", "#DIV/0!", "inf", "?", "1e999", 2.5])
    )
    assert (found.rows.tolist(), found.missing) == ([8], {"a": 8})


def test_each_column_left_out_has_its_reason(read):
    found = read(
        ",userId,day,epoch,code,note,ok,none,hour,valid,y\n"
        "0,5,2024-01-02,100,001,a,true,,01,3,1\n"
        "1,5,2024-01-02,160,007,b,False,,01,1,2\n"
        "2,6,2024-01-03,220,003,7,true,,12,2,3\n"
    )
    assert found.names == ["hour", "valid", "y"]
    assert found.reasons == {
        "column1": "a row index",
        "userId": "an id",
        "day": "dates",
        "epoch": "times",
        "code": "the id",
        "note": "text, though 1 of its cells is a number",
        "ok": "true or false",
        "none": "empty",
    }
    chosen = read(None, wishes=Wishes("Day", ["ok,EPOCH", "y"], ["y"]))
    assert (chosen.label_name, chosen.values.tolist()) == ("day", [[1, 100], [0, 160], [1, 220]])


def test_arrays_are_read_as_they_are(read):
    x = np.arange(12, dtype=">f4").reshape(4, 3)
    for content in (saved(np.save, x), saved(np.savez, X=x, y=[1]), gzip.compress(saved(np.savez, any=x))):
        found = read(content)
        assert (found.values.tolist(), found.label_name, found.ids[0]) == (x.tolist(), "index", "0")
    assert read(saved(np.savez, X=x, y=[1, 5]), array="y").values.tolist() == [[1], [5]]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
@pytest.mark.parametrize("form", ["clean", "parquet"])
@pytest.mark.parametrize(
    "name",
    ["*.csv", "[a].csv", "?.csv", "it's; --.csv", "a\\b*", "x.zst", "k=1/a", "~/a", os.fsdecode(b"\xff")],
)
def test_a_file_name_is_only_a_name(read, tmp_path, name, form):
    (tmp_path / "a.csv").write_text("temp,load\n0,0\n")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    found = read(FORMS[form], name)
    assert (found.values.tolist(), len(found.columns)) == (VALUES, 4)


def test_duckdb_may_fetch_no_extension(tmp_path):
    (path := tmp_path / "a.csv").write_text("a\n1\n")
    with source.load(str(path), Reading()) as loaded:
        for setting in ("autoinstall_known_extensions", "autoload_known_extensions"):
            assert loaded.ask("SELECT current_setting($name)", name=setting) == (False,)


@pytest.mark.parametrize(
    "name", ["bending1_dataset1", "bending2_dataset4", "cycling_dataset9", "cycling_dataset14"]
)
def test_real_logger_files(read, data, name):
    content = (data / "arem_raw" / f"{name}.csv").read_bytes()
    expected = [
        [float(cell) for cell in re.findall(rb"[\d.]+", line)[1:]] for line in content.splitlines()[5:]
    ]
    found = read(content)
    assert (found.label_name, found.names[0], len(expected)) == ("time", "avg_rss12", 480)
    assert found.values.tolist() == expected


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(
        st.tuples(st.text(' ,;\t"\n\r\\#a1', max_size=6), st.floats(-1e9, 1e9), st.integers(-99, 99)),
        min_size=3,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    above=st.sampled_from(["", "A title\n", "# one\r\n# two\n"]),
)
def test_any_text_and_any_number_survive(tmp_path_factory, rows, separator, end, above):
    path = tmp_path_factory.mktemp("property") / "data.csv"
    rows = [(f"x{cell}", a, b) for cell, a, b in rows]
    with path.open("w", newline="") as file:
        file.write(above)
        csv.writer(file, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [("id", "a", "b"), *rows]
        )
    with source.load(str(path), Reading(decimal="."), 1) as loaded:
        found = selection.select(loaded, None, Wishes())[0]
        assert list(zip(found.labels(np.arange(len(rows))), *found.values.T, strict=True)) == rows
