"""One level of the partition: a single sort halves every node, however many there are."""

import triton.language as tl

from ... import arrays as ax
from ...arrays import Array
from ..array.blocks import BLOCK, SAMPLE
from . import launch
from .launch import jit
from .rows import chunk

# Rows to a program: the smallest node, so that a program never spans two.
PIECE, SAMPLED = tl.constexpr(2 * BLOCK), tl.constexpr(SAMPLE)


def halve(x: Array, rows: Array, unit: float, span: int) -> tuple[Array, Array, Array]:
    """The rows with each run of ``span`` in order of its widest column, those columns, and their cuts."""
    xp, n, columns = ax.namespace(x), rows.shape[0], x.shape[1]
    nodes, programs, place_bits = -(-n // span), -(-n // (2 * BLOCK)), span.bit_length() - 1
    keys, axes, cuts = xp.empty(n, dtype=xp.int64), xp.empty(nodes, dtype=xp.int64), xp.full(nodes, xp.inf)
    arguments = x, columns, unit, rows, n, place_bits, keys, axes
    launch.launch(sort_keys, programs, *arguments, (nodes - 1).bit_length(), CHUNK=chunk(columns))
    keys.sort()
    launch.launch(follow_keys, programs, *arguments, cuts)
    return keys, axes, cuts


@jit
def sort_keys(
    x: tl.tensor, columns: tl.tensor, unit: tl.tensor, rows: tl.tensor, n: tl.tensor, place_bits: tl.tensor,
    keys: tl.tensor, axes: tl.tensor, node_bits: tl.tensor, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """A key holds a row's node, the leading 30 or more bits of its value, and its place in the node.

    Values are taken from the median of a sample, so that an offset uses up none of those bits.
    """
    start = tl.program_id(0).to(tl.int64) * PIECE
    node = start >> place_bits
    first = node << place_bits
    size = tl.minimum(n, (node + 1) << place_bits) - first
    sample = x + tl.load(rows + first + tl.arange(0, SAMPLED) * size // SAMPLED) * columns
    axis, widest = tl.zeros((), tl.int64), tl.full((), -1.0, tl.float64)
    for column in range(0, columns, CHUNK):
        some = tl.minimum(column + tl.arange(0, CHUNK), columns - 1)
        values = tl.load(sample[:, None] + some[None, :]).to(tl.float64) * unit
        values -= tl.sum(values, 0)[None, :] * (1 / SAMPLED)
        spreads = tl.sum(values * values, 0)
        spread = tl.max(spreads, 0)
        axis = tl.where(spread > widest, tl.min(tl.where(spreads == spread, some, columns - 1), 0), axis)
        widest = tl.maximum(widest, spread)
    sampled = tl.load(sample + axis).to(tl.float64) * unit
    rank = tl.sum((sampled[None, :] < sampled[:, None]).to(tl.int32), 1)
    median = tl.max(tl.where(rank <= SAMPLED // 2, sampled, -float("inf")), 0)

    at = start + tl.arange(0, PIECE)
    value = tl.load(x + tl.load(rows + at, at < n, 0) * columns + axis).to(tl.float64) * unit - median
    pattern = value.to(tl.int64, bitcast=True)
    ordered = (pattern ^ ((pattern >> 63) | (-1 << 63))).to(tl.uint64, bitcast=True)
    leading = (ordered >> (1 + node_bits + place_bits).to(tl.uint64)).to(tl.int64, bitcast=True)
    tl.store(keys + at, (node << (63 - node_bits)) | (leading << place_bits) | (at - first), at < n)
    if start == first:
        tl.store(axes + node, axis)


@jit
def follow_keys(
    x: tl.tensor, columns: tl.tensor, unit: tl.tensor, rows: tl.tensor, n: tl.tensor, place_bits: tl.tensor,
    keys: tl.tensor, axes: tl.tensor, cuts: tl.tensor,
) -> None:  # fmt: skip
    """Replace each sorted key with its row, and note the value at which a node's second half starts."""
    at = tl.program_id(0).to(tl.int64) * PIECE + tl.arange(0, PIECE)
    node, key = at >> place_bits, tl.load(keys + at, at < n, 0)
    row = tl.load(rows + (node << place_bits) + key - (key >> place_bits << place_bits), at < n, 0)
    tl.store(keys + at, row, at < n)
    middle = (at < n) & (at == (2 * node + 1) << (place_bits - 1))
    value = tl.load(x + row * columns + tl.load(axes + node, middle, 0), middle, 0.0)
    tl.store(cuts + node, value.to(tl.float64) * unit, middle)
