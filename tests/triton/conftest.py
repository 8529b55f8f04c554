"""The CUDA engine without a GPU. These tests need Triton and CuPy, and run if GPUOUTLIER_TRITON is set."""

import os

import numpy as np
import pytest

collect_ignore_glob = [] if os.environ.get("GPUOUTLIER_TRITON") else ["*.py"]


@pytest.fixture
def move(monkeypatch):
    """Sends every call to the CUDA engine in the interpreter, where host arrays are device arrays."""
    from gpuoutlier import devices, run
    from gpuoutlier.kernels import cuda
    from gpuoutlier.kernels.cuda import launch, lists, rows

    from . import interpreter

    monkeypatch.setattr(launch, "execute", interpreter.execute)
    monkeypatch.setattr(devices, "choose_engine", lambda *_: cuda)
    monkeypatch.setattr(run, "usable_cpus", lambda: 1)
    # The interpreter's time goes by the operation, whatever its size. One test keeps the true sizes.
    monkeypatch.setattr(rows, "LANES", 1024)
    monkeypatch.setattr(lists, "QUERIES", 512)
    monkeypatch.setattr(rows, "SHARERS", 32)
    return np.asarray
