"""Fixtures that run one test body on each back end."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest

import gpuoutlier
from gpuoutlier import devices
from gpuoutlier.arrays import to_numpy

# name: (array library, its device, engine)
BACKENDS = {
    "cpu": ("numpy", "cpu", "auto"),
    "numpy": ("numpy", "cpu", "array"),
    "strict": ("array_api_strict", "device1", "array"),
    "torch": ("torch", "cpu", "array"),
    "cupy": ("cupy", None, "array"),
    "cuda": ("cupy", None, "auto"),
}


class Backend:
    """Calls the library with NumPy data moved to one back end, and brings the results home."""

    def __init__(self, name):
        library, self.device, self.engine = BACKENDS[name]
        self.name, self.xp = name, importlib.import_module(library)  # a missing library is an error
        if name == "strict":
            self.device = self.xp.Device(self.device)

    def array(self, x):
        x = np.asarray(x)
        if self.name == "strict" and x.dtype == np.float16:  # the standard has no float16
            x = x.astype(np.float32)
        return self.xp.asarray(x) if self.device is None else self.xp.asarray(x, device=self.device)

    def call(self, function, x, *args, **keywords):
        if keywords.get("reference") is not None:
            keywords["reference"] = self.array(keywords["reference"])
        return function(self.array(x), *args, engine=self.engine, **keywords)

    def score(self, x, *args, **keywords):
        return to_numpy(self.call(gpuoutlier.score, x, *args, **keywords))


def pytest_addoption(parser):
    parser.addoption("--backends", default="cpu,numpy,strict", help=f"some of {','.join(BACKENDS)}")


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("backends").split(",")
    # array-api-strict is too slow for large inputs, and checks nothing there that small ones miss.
    for fixture, names in (("backend", chosen), ("fast_backend", [n for n in chosen if n != "strict"])):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, [Backend(name) for name in names], ids=names)


@pytest.fixture(autouse=True)
def _small_inputs_reach_the_kernels(monkeypatch):
    monkeypatch.setattr(devices, "SMALL_WORK", 0)


@pytest.fixture(scope="session")
def data():
    if "GPUOUTLIER_DATA" not in os.environ:
        pytest.skip("GPUOUTLIER_DATA does not name a folder of public data sets")
    return Path(os.environ["GPUOUTLIER_DATA"])
