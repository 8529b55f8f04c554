"""Tests on a real GPU. They run if GPUOUTLIER_CUDA is set, and then a missing GPU is an error."""

import os

import pytest

from gpuoutlier import devices

collect_ignore_glob = [] if os.environ.get("GPUOUTLIER_CUDA") else ["*.py"]


@pytest.fixture(autouse=True)
def move():
    if problem := devices.cuda_problem(0) or devices.kernel_problem(0):
        pytest.fail(problem)
    import cupy

    return cupy.asarray
