"""The threads of a run."""

import threading

import numpy as np

from gpuoutlier.run import Run


def test_helper_threads_inherit_numpys_error_state():
    run, both = Run(), threading.Barrier(2)
    run.threads = 2

    def state(_):
        both.wait(60)
        return np.geterr()["over"]

    with np.errstate(over="ignore"):
        assert run.map(state, range(2)) == ["ignore", "ignore"]
