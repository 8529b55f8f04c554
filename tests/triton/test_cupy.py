"""The package's calls against CuPy's own names and signatures, and the choice of engine on a mock GPU."""

import ast
import contextlib
import functools
import inspect
import re
import sys
import warnings
from pathlib import Path
from unittest import mock

import array_api_compat.cupy as compat_cupy
import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuoutlier
from gpuoutlier import devices
from gpuoutlier.kernels import array, cuda
from gpuoutlier.kernels.cuda import check

ROOT = Path(gpuoutlier.__file__).parent.parent
SOURCES = [*ROOT.glob("gpuoutlier/**/*.py"), ROOT / "bench/cuda.py", *ROOT.glob("tests/cuda/*.py")]
NAMESPACE = re.compile(r"(?:(cupy)|(?:self\.)?xp|(?:ax\.)?namespace\([^()]*\))((?:\.\w+)+)")


def resolve(node):
    """What an expression such as ``xp.sort`` or ``cupy.cuda.Device`` is under CuPy, or None for others."""
    if isinstance(node, ast.Attribute) and (path := NAMESPACE.fullmatch(ast.unparse(node))):
        return functools.reduce(getattr, path[2].split(".")[1:], cupy if path[1] else compat_cupy)
    return None


def test_cupy_has_every_name_and_takes_every_call():
    bound = 0
    for source in SOURCES:
        for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
            resolve(node)
            if not isinstance(node, ast.Call) or not inspect.isfunction(function := resolve(node.func)):
                continue
            if not any(isinstance(argument, ast.Starred) for argument in node.args):
                try:
                    inspect.signature(function).bind(*node.args, **{k.arg: k for k in node.keywords if k.arg})
                except TypeError as error:
                    pytest.fail(f"{source}:{node.lineno}: {error}")
                bound += 1
    assert bound > 200


def test_cupy_arrays_have_every_attribute_that_the_engine_uses_of_numpys():
    for source in ROOT.glob("gpuoutlier/kernels/cuda/*.py"):
        for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and hasattr(np.ndarray, node.attr):
                assert hasattr(cupy.ndarray, node.attr), f"{source}:{node.lineno}"


class Machine:
    """Two GPUs, built to CuPy's specification, whose arrays stay on the host. It keeps a log."""

    def __init__(self):
        self.capability, self.current, self.log = "90", [0], []
        self.device_class, self.stream_class = cupy.cuda.Device, cupy.cuda.Stream

    def device(self, number=None):
        number = self.current[-1] if number is None else number
        device = mock.MagicMock(spec_set=self.device_class, id=number, compute_capability=self.capability)
        device.mem_info = 2**30, 2**31
        device.__enter__.side_effect = lambda: self.current.append(number) or device
        device.__exit__.side_effect = lambda *_: self.current.pop() is None
        return device

    def stream(self):
        stream = mock.Mock(spec_set=self.stream_class)
        stream.synchronize.side_effect = lambda: self.log.append(("wait", self.current[-1]))
        return stream

    def asarray(self, x):
        self.log.append(("copy", self.current[-1]))
        return x


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    card = {"name": b"Mock", "totalGlobalMem": 2**31, "major": 9, "minor": 0}
    monkeypatch.setattr(cupy.cuda, "Device", machine.device)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", machine.stream)
    monkeypatch.setattr(cupy, "asarray", machine.asarray)
    monkeypatch.setattr(cupy, "ascontiguousarray", lambda x: x)
    monkeypatch.setattr(cupy, "arange", np.arange)
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 2)
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceProperties", lambda _: card)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 12080)
    monkeypatch.setattr(check, "disagreement", mock.Mock(return_value=None))
    monkeypatch.setattr(devices, "SMALL_WORK", np.inf)
    devices._try_kernels.cache_clear()
    yield machine
    devices._try_kernels.cache_clear()


X = np.random.default_rng(0).normal(size=(40, 3))


def array_on(machine, number):
    return mock.Mock(cupy.ndarray, device=machine.device(number))


@pytest.fixture
def mocks_are_arrays(monkeypatch):
    monkeypatch.setattr(devices.compat, "is_cupy_array", lambda x: isinstance(x, cupy.ndarray))


def test_the_asked_gpu_is_current_during_the_call_alone(machine):
    gpuoutlier.score(X, device="cuda:1")
    assert (machine.log, machine.current) == ([("copy", 1)], [0])


def test_a_gpu_that_is_not_there_falls_back(machine):
    with pytest.warns(gpuoutlier.FallbackWarning, match="no cuda:2 among the 2"):
        gpuoutlier.score(X, device="cuda:2")
    assert not machine.log


def test_each_gpu_is_checked_once_and_gets_the_kernels(machine, mocks_are_arrays):
    for number in (0, 1, 0, 1):
        assert devices.choose_engine(array_on(machine, number), 10, 2, "auto") is cuda
    assert check.disagreement.call_count == 2
    assert devices.choose_engine(array_on(machine, 0), 10, 2, "array") is array


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("old card", "compute capability 7.5"),
        ("no triton", "Triton, which cannot be imported"),
        ("wrong", "they get the partition wrong"),
        ("error", "OSError: no ptxas"),
    ],
)
def test_without_kernels_each_call_warns_once(machine, mocks_are_arrays, monkeypatch, capsys, fault, words):
    machine.capability = "75" if fault == "old card" else "90"
    if fault == "no triton":
        monkeypatch.setitem(sys.modules, "triton", None)
    check.disagreement.side_effect = OSError("no ptxas") if fault == "error" else lambda _: "the partition"
    for _ in range(2):
        with pytest.warns(gpuoutlier.FallbackWarning, match=words) as caught:
            scores = gpuoutlier.score(X, "lof", reference=X[::2], device="cuda")
        assert len(caught) == 1
    assert_allclose(scores, gpuoutlier.score(X, "lof", reference=X[::2]))
    assert devices.choose_engine(array_on(machine, 0), 10, 2, "auto") is array
    with warnings.catch_warnings(action="error"):
        gpuoutlier.score(X, device="cuda", engine="array")
    gpuoutlier.show_config()
    assert re.search(f"cuda:1 .*engine array: .*{words}", capsys.readouterr().out)


def test_a_full_gpu_is_no_verdict_on_the_kernels(machine):
    check.disagreement.side_effect = [cupy.cuda.memory.OutOfMemoryError(1, 2), None]
    with pytest.raises(MemoryError, match="cuda:0 has no free memory"):
        gpuoutlier.score(X, device="cuda")
    assert devices.kernel_problem(0) is None


def test_show_config_lists_each_gpu(machine, capsys):
    gpuoutlier.show_config()
    assert capsys.readouterr().out.count("Mock, 2.0 GiB, compute capability 9.0; engine cuda") == 2


def test_a_copy_between_gpus_waits_on_both_sides(machine, mocks_are_arrays):
    x = array_on(machine, 1)
    assert devices.to_device(x, machine.device(1)) is x
    devices.to_device(x, machine.device(0))
    assert machine.log == [("wait", 1), ("copy", 0), ("wait", 0)]


def test_work_for_a_tensor_goes_on_pytorchs_current_stream(machine, monkeypatch):
    entered, torch = [], mock.Mock()

    @contextlib.contextmanager
    def enter(stream):
        entered.append((stream.ptr, machine.current[-1]))
        yield

    wrap = cupy.cuda.Stream.from_external  # CuPy's own, which needs no driver
    monkeypatch.setattr(cupy.cuda.Stream, "from_external", lambda theirs: enter(wrap(theirs)))
    monkeypatch.setitem(sys.modules, "torch", torch)
    place = devices._cupy(1, follow_torch=True)
    for handle in (0, 4096):
        torch.cuda.current_stream.return_value.cuda_stream = handle
        with place.enter():
            assert entered[-1] == (handle, 1)
    torch.cuda.current_stream.assert_called_with(1)


def test_free_memory_honours_the_pools_limit(machine, monkeypatch):
    pool = mock.Mock(spec_set=cupy.cuda.MemoryPool)
    pool.free_bytes.return_value, pool.used_bytes.return_value = 5, 100
    monkeypatch.setattr(cupy, "get_default_memory_pool", lambda: pool)
    for limit, free in ((0, 2**30 + 5), (1000, 900)):
        pool.get_limit.return_value = limit
        assert devices._cupy(0, follow_torch=False).free_memory() == free
