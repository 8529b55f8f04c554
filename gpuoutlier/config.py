"""What is installed, and what each device would run."""

import platform
from collections.abc import Iterator
from importlib import metadata

from . import __version__, devices
from .run import free_host_memory, size_text, usable_cpus

LIBRARIES = (
    "numpy", "numba", "array-api-compat", "array-api-extra", "narwhals",
    "cupy", "cupy-cuda12x", "cupy-cuda13x", "triton", "torch", "scikit-learn", "dask",
)  # fmt: skip


def show_config() -> None:
    """Print the versions in use, the devices, and the engine that each device gets, with the reason."""
    for title, rows in (("Versions", list(_versions())), ("Devices", [_cpu(), *_gpus()])):
        print(title)
        for name, text in rows:
            print(f"  {name:<18}{text}")


def _versions() -> Iterator[tuple[str, str]]:
    yield "gpuoutlier", __version__
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for name in LIBRARIES:
        if found := next(iter(metadata.distributions(name=name)), None):
            yield name, found.version


def _cpu() -> tuple[str, str]:
    size = f"{usable_cpus()} threads, {size_text(free_host_memory())} free"
    return "cpu", f"{size}; engine cpu (Numba kernels; small jobs take the array engine)"


def _gpus() -> Iterator[tuple[str, str]]:
    if problem := devices.cuda_problem():
        yield "cuda", f"runs on the CPU: {problem}"
        return
    import cupy

    driver = cupy.cuda.runtime.driverGetVersion()
    yield "driver", f"CUDA {driver // 1000}.{driver % 1000 // 10}"
    for number in range(cupy.cuda.runtime.getDeviceCount()):
        card = cupy.cuda.runtime.getDeviceProperties(number)
        name = f"{card['name'].decode()}, {size_text(card['totalGlobalMem'])}"
        yield (
            f"cuda:{number}",
            f"{name}, compute capability {card['major']}.{card['minor']}; {_engine(number)}",
        )


def _engine(number: int) -> str:
    if problem := devices.cuda_problem(number):
        return f"runs on the CPU: {problem}"
    if problem := devices.kernel_problem(number):
        return f"engine array: {problem}"
    return "engine cuda (Triton kernels, which passed their self-check)"
