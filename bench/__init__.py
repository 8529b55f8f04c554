"""Benchmarks. Each command is a module with ``main(argv)``; ``python -m bench --help`` lists them."""

import contextlib
import os
from pathlib import Path


def _cpu() -> dict[str, str]:
    """What Linux says of the processor."""
    with contextlib.suppress(OSError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        return {name.strip(): value.strip() for name, _, value in lines}
    return {}


CPU = _cpu()
FLAGS = CPU.get("flags", "").split()
# Holds Numba to AVX2. With the name alone it would still use all that this CPU has.
HASWELL = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2",
}

# FAISS ships an old OpenBLAS, which takes a CPU newer than itself for one without AVX and then runs at a
# quarter of its speed. The kernels have to be named before it loads.
if "avx2" in FLAGS:
    os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX" if "avx512vl" in FLAGS else "Haswell")
