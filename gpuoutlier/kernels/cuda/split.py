"""Splitting nodes at a median without sorting them."""

import triton.language as tl

from ... import arrays as ax
from ...arrays import Array
from . import launch
from .launch import jit

# One program splits one node. Above this size there are too few nodes to fill a card, and a sort wins.
LARGEST_NODE = 2**20


def split(keys: Array, half: int) -> Array:
    """For each row of keys, an order that puts the one of rank ``half`` in its sorted place."""
    xp, (nodes, size), bits = ax.namespace(keys), keys.shape, 8 * ax.item_size(keys)
    order = xp.empty((nodes, size), dtype=xp.int64)
    patterns = xp.ascontiguousarray(keys).view(f"int{bits}")
    step, warps = (256, 1) if size <= 4096 else (4096, 16)
    launch.launch(split_nodes, nodes, patterns, order, size, half, warps=warps, BITS=bits, STEP=step)
    return order


@jit
def ranked(keys: tl.tensor, place: tl.tensor, size: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """Integers in the order of the floats with these bit patterns. Past the end, above them all."""
    top: tl.constexpr = 2 ** (BITS - 1) - 1
    pattern = tl.load(keys + place, place < size, top)
    return tl.where(pattern < 0, pattern ^ top, pattern)


@jit
def count_under(
    keys: tl.tensor, size: tl.tensor, pivot: tl.tensor, BITS: tl.constexpr, STEP: tl.constexpr
) -> tl.tensor:
    counts = tl.zeros((STEP,), tl.int32)
    for start in range(0, size, STEP):
        counts += (ranked(keys, start + tl.arange(0, STEP), size, BITS) < pivot).to(tl.int32)
    return tl.sum(counts, 0)


@jit
def split_nodes(
    keys: tl.tensor,
    order: tl.tensor,
    size: tl.tensor,
    half: tl.tensor,
    BITS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Find the key of rank ``half`` bit by bit, then list the smaller, the equal and the larger ones."""
    keys += tl.program_id(0) * size
    order += tl.program_id(0) * size
    pivot, one = tl.full((), -(2 ** (BITS - 1)), keys.dtype.element_ty), tl.full((), 1, keys.dtype.element_ty)
    for bit in range(BITS):
        higher = pivot + (one << (BITS - 1 - bit))
        pivot = tl.where(count_under(keys, size, higher, BITS, STEP) <= half, higher, pivot)
    under_at = 0
    equal_at, over_at = (
        count_under(keys, size, pivot, BITS, STEP),
        count_under(keys, size, pivot + 1, BITS, STEP),
    )
    for start in range(0, size, STEP):
        lane = tl.arange(0, STEP)
        key = ranked(keys, start + lane, size, BITS)
        under, equal = (key < pivot).to(tl.int32), (key == pivot).to(tl.int32)
        unders, equals = tl.cumsum(under, 0), tl.cumsum(equal, 0)
        place = tl.where(key == pivot, equal_at + equals - 1, over_at + lane - unders - equals)
        place = tl.where(key < pivot, under_at + unders - 1, place)
        tl.store(order + place, (start + lane).to(tl.int64), start + lane < size)
        under_count, equal_count = tl.sum(under, 0), tl.sum(equal, 0)
        under_at, equal_at = under_at + under_count, equal_at + equal_count
        over_at += STEP - under_count - equal_count
