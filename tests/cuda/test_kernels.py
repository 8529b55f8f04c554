"""The interpreter's tests, on the hardware."""

from ..triton.test_kernels import *  # noqa: F403
