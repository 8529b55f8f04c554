"""From a Triton function to a launch: compiled ahead by Triton, then loaded and run by CuPy.

Triton's own launcher would need PyTorch and a C compiler.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import triton
from triton.backends.compiler import GPUTarget

from ...arrays import Array

jit: Callable[[Callable[..., Any]], Any] = triton.jit

TYPES = {np.dtype(f"f{bits // 8}"): f"fp{bits}" for bits in (16, 32, 64)}
TYPES |= {np.dtype(f"i{bits // 8}"): f"i{bits}" for bits in (32, 64)}
ALIGNMENT = 16
# Triton ends every parameter list with two pointers to scratch memory, which these kernels do not use.
SCRATCH = (np.uint64(0), np.uint64(0))
# A kernel that needs more shared memory than this has to ask for it.
PLAIN_SHARED_BYTES = 48 * 1024
# Told of no limit, the assembler spills a little on older cards to fit more programs on them.
ALL_REGISTERS = 255


class Variant(NamedTuple):
    """All that one compiled form of a kernel depends on, apart from the card."""

    kernel: Any
    types: tuple[str, ...]
    constants: tuple[tuple[str, Any], ...]
    warps: int
    registers: int | None
    """The most that a thread may use on a Hopper card."""
    aligned: int
    """How many leading arguments are arrays that may be read 16 bytes at a time."""


def launch(
    kernel: Any,
    programs: int,
    *arguments: Array | float,
    warps: int = 1,
    registers: int | None = None,
    aligned: int = 0,
    **constants: Any,
) -> None:
    """Queue a kernel on the current stream. Arrays go in as pointers, and numbers in 64 bits."""
    values = tuple(_value(argument) for argument in arguments)
    types = tuple(("" if isinstance(v, np.generic) else "*") + TYPES[v.dtype] for v in values)
    if programs:
        execute(Variant(kernel, types, tuple(constants.items()), warps, registers, aligned), programs, values)


def _value(argument: Any) -> Any:
    if isinstance(argument, int | float):
        return np.int64(argument) if isinstance(argument, int) else np.float64(argument)
    if not argument.flags.c_contiguous:
        raise ValueError("a kernel was handed a strided array")
    return argument


def execute(variant: Variant, programs: int, values: tuple[Any, ...]) -> None:
    """Run on the current GPU. Without one, the tests put Triton's interpreter in this function's place."""
    import cupy

    if any(array.data.ptr % ALIGNMENT for array in values[: variant.aligned]):
        raise ValueError("a kernel was handed a misaligned array")
    function, threads, shared = _load(variant, cupy.cuda.Device().id)
    function((programs,), (threads,), (*values, *SCRATCH), shared_mem=shared)


@functools.cache
def _load(variant: Variant, device: int) -> tuple[Any, int, int]:
    import cupy

    binary = build(variant, int(cupy.cuda.Device(device).compute_capability))
    facts = binary.metadata
    function = cupy.RawModule(path=cubin_path(binary)).get_function(facts.name)
    if facts.shared > PLAIN_SHARED_BYTES:
        function.max_dynamic_shared_size_bytes = facts.shared
    return function, 32 * facts.num_warps, facts.shared


@functools.cache
def build(variant: Variant, capability: int) -> Any:
    """Compile for a compute capability such as 90, or read Triton's cache. This needs no GPU."""
    kernel, constants = variant.kernel, dict(variant.constants)
    names = [name for name in kernel.arg_names if name not in constants]
    signature = dict(zip(names, variant.types, strict=True)) | dict.fromkeys(constants, "constexpr")
    hints = {(position,): [["tt.divisibility", ALIGNMENT]] for position in range(variant.aligned)}
    registers = variant.registers if capability == 90 else ALL_REGISTERS
    binary = triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, hints),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": variant.warps, "maxnreg": registers, "enable_fp_fusion": True},
    )
    if (
        len(parameters(binary)) != len(names) + len(SCRATCH)
        or binary.metadata.global_scratch_size
        or binary.metadata.profile_scratch_size
    ):
        raise RuntimeError(f"Triton {triton.__version__} passes arguments to its kernels in an unknown way")
    return binary


def parameters(binary: Any) -> list[str]:
    """The declarations of a compiled kernel's parameters, in PTX."""
    entry = binary.asm["ptx"].partition(f".entry {binary.metadata.name}(")[2]
    return [declaration.strip() for declaration in entry.partition(")")[0].split(",")]


def cubin_path(binary: Any) -> str:
    """Where the machine code lies in Triton's cache."""
    return next(str(path) for name, path in binary.metadata_group.items() if name.endswith(".cubin"))
