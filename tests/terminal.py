"""Running the command line in this process, as a shell would."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from gpuoutlier.cli import main

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "examples" / "sensors.csv"
X = np.random.default_rng(0).normal(size=(80, 2)) * [10, 30]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder but for x.csv, which holds X."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=["a", "b"]).to_csv("x.csv", index=False)


class Result(NamedTuple):
    code: int
    data: bytes
    notes: str

    @property
    def text(self):
        return self.data.decode()

    def table(self, separator=","):
        assert self.code == 0, self.notes
        return list(csv.reader(io.StringIO(self.text, newline=""), delimiter=separator))

    def column(self, name):
        header, *rows = self.table()
        return [row[header.index(name)] for row in rows]

    def numbers(self, name):
        return np.array([float(cell or "nan") for cell in self.column(name)])

    @property
    def error(self):
        """The message of a refusal, which is one line and comes with no data."""
        last = self.notes.splitlines()[-1]
        assert (self.code, self.data, last[:7]) == (1, b"", "error: "), self.notes
        return last


class Screen(io.BytesIO):
    def isatty(self):
        return True


def run(*arguments, stdin=b"", terminal=False):
    buffers = io.BytesIO(stdin), Screen() if terminal else io.BytesIO(), io.BytesIO()
    streams = [io.TextIOWrapper(buffer, "utf-8", write_through=True) for buffer in buffers]
    with mock.patch.multiple(sys, stdin=streams[0], stdout=streams[1], stderr=streams[2]):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            return Result(end.code or 0, buffers[1].getvalue(), buffers[2].getvalue().decode())
    raise AssertionError("main did not exit")


def in_new_process(*command):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    }
    done = subprocess.run(
        list(map(str, command)), capture_output=True, env=environment, stdin=subprocess.DEVNULL
    )
    return Result(done.returncode, done.stdout, done.stderr.decode())
