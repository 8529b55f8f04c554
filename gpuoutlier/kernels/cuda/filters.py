"""The filters: which boxes a group of queries reaches, and which rows of a block may be within a limit.

A group is 128 queries and a block is 128 rows. For each listed pair of them a filter writes a tile of
bits, laid out as (pair, query, word): bit b of word w marks row 32 w + b. A filter may mark too much, but
never misses a row whose power is under the query's limit. It holds no top-k, so its cost is the same
for every k. A negative limit asks for nothing.
"""

import triton.language as tl

from ..array.blocks import BLOCK
from .launch import jit
from .rows import add_gap, lanes

ROWS, WORDS = tl.constexpr(BLOCK), tl.constexpr(BLOCK // 32)


@jit
def reach_boxes(
    size: tl.tensor, groups: tl.tensor, nodes: tl.tensor, fan: tl.tensor, by_column: tl.tensor,
    limits: tl.tensor, count: tl.tensor, low: tl.tensor, high: tl.tensor, boxes: tl.tensor,
    columns: tl.tensor, out: tl.tensor, NORM: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Whether any query of each group is within its limit of the box of each of its node's ``fan`` parts.

    The first such query settles it. ``out`` gets the group and the part in one integer, or -1.
    """
    pair, live = lanes(size, LANES)
    group, node = (
        tl.load(groups + pair // fan, live, 0),
        tl.load(nodes + pair // fan, live, 0) * fan + pair % fan,
    )
    corner = node * columns
    undecided, start = live & (node < boxes), 0
    while (start < ROWS) & (tl.max(undecided.to(tl.int32), 0) > 0):
        query = group[:, None] * ROWS + start + tl.arange(0, 8)[None, :]
        mask = undecided[:, None] & (query < count)
        power = tl.zeros((LANES, 8), tl.float64)
        for column in range(columns):
            value = tl.load(by_column + column * count + query, mask, 0.0).to(tl.float64)
            below = tl.load(low + corner + column, undecided, 0.0)[:, None] - value
            above = value - tl.load(high + corner + column, undecided, 0.0)[:, None]
            power = add_gap(power, tl.maximum(tl.maximum(below, above), 0.0), NORM)
        limit = tl.load(limits + query, mask, -1.0)
        # The slack is for the order of the sum, which differs from that of a row's power.
        near = power <= limit + limit * 2.0**-40
        undecided &= tl.max(near.to(tl.int32), 1) == 0
        start += 8
    tl.store(out + pair, tl.where(undecided | (node >= boxes), -1, (group << 32) | node), live)


@jit
def filter_differences(
    groups: tl.tensor, blocks: tl.tensor, tiles: tl.tensor,
    by_column: tl.tensor, limits: tl.tensor, count: tl.tensor,
    points: tl.tensor, row_step: tl.tensor, column_step: tl.tensor, n: tl.tensor, columns: tl.tensor,
    bits: tl.tensor, marked: tl.tensor, NORM: tl.constexpr, QUERIES: tl.constexpr,
) -> None:  # fmt: skip
    """Mark by direct differences, in the precision of ``limits``, which carry the margin for it.

    A program takes some queries of a tile, and a thread holds all 32 powers of a word. With few columns most
    queries get no mark in a round, so those that do are noted in ``marked``.
    """
    program = tl.program_id(0).to(tl.int64)
    tile = tl.load(tiles + program // (ROWS // QUERIES))
    lane = program % (ROWS // QUERIES) * QUERIES + tl.arange(0, QUERIES)
    query, bit = tl.minimum(tl.load(groups + tile) * ROWS + lane, count - 1), tl.arange(0, 32)
    first, limit = tl.load(blocks + tile) * ROWS, tl.load(limits + query)
    for word in range(WORDS):
        ours, theirs = by_column + query, points + tl.minimum(first + 32 * word + bit, n - 1) * row_step
        power = tl.zeros((32, QUERIES), limit.dtype)
        for _ in range(columns):
            gap = tl.load(ours).to(limit.dtype)[None, :] - tl.load(theirs).to(limit.dtype)[:, None]
            power, ours, theirs = add_gap(power, gap, NORM), ours + count, theirs + column_step
        marks = tl.sum(tl.where(power <= limit[None, :], 1 << bit[:, None], 0), 0)
        tl.store(bits + (tile * ROWS + lane) * WORDS + word, marks)
        tl.store(marked + query, 1, marks != 0)


@jit
def packed(marks: tl.tensor) -> tl.tensor:
    """The (query, word) bits of a tile whose columns are in the order that `filter_products` gives them."""
    column = tl.arange(0, ROWS)
    weights = tl.where(marks, (1 << (column // 8 * 2 + column % 2))[None, :], 0)
    return tl.sum(tl.sum(tl.reshape(weights, (ROWS, 16, WORDS, 2)), 3), 1)


@jit
def transposed(words: tl.tensor) -> tl.tensor:
    """Transpose each square of 32 words along the last axis by their 32 bits, in ever smaller blocks."""
    lane = tl.broadcast_to(tl.arange(0, 32)[None, :], words.shape)
    for step in tl.static_range(5):
        shift, low = 16 >> step, 0xFFFFFFFF // ((1 << (16 >> step)) + 1)
        other = tl.gather(words, lane ^ shift, 1)
        kept, moved = (
            tl.where(lane & shift == 0, low, ~low),
            tl.where(lane & shift == 0, other << shift, other >> shift),
        )
        words = (words & kept) | (moved & ~kept)
    return words


@jit
def filter_products(
    ours: tl.tensor, our_scales: tl.tensor, our_squares: tl.tensor,
    theirs: tl.tensor, their_scales: tl.tensor, their_squares: tl.tensor,
    limits: tl.tensor, bits: tl.tensor,
    groups: tl.tensor, blocks: tl.tensor, tiles: tl.tensor, mirrors: tl.tensor,
    first_block: tl.tensor, steps: tl.tensor, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Mark on the tensor cores, by the lower bound that ``halves`` derives.

    Where the block's rows are queries too and want this group's rows, ``mirrors`` names their tile, and
    the one product fills both.

    The tensor cores leave a thread two of every eight columns. The block's rows are read in the order that
    makes those the 32 bits of one word, so that packing needs no other thread.
    """
    tile = tl.load(tiles + tl.program_id(0))
    group, block = tl.load(groups + tile).to(tl.int32), tl.load(blocks + tile).to(tl.int32)
    mirror = tl.load(mirrors + tile)
    lane, word, depth = tl.arange(0, ROWS), tl.arange(0, WORDS), tl.arange(0, DEPTH)
    i, j = group * ROWS + lane, block * ROWS + lane // 2 % 4 * 32 + lane // 8 * 2 + lane % 2
    a = ours + i[:, None] * (steps * DEPTH) + depth[None, :]
    b = theirs + j[None, :] * (steps * DEPTH) + depth[:, None]
    dot = tl.zeros((ROWS, ROWS), tl.float32)
    for step in tl.range(steps.to(tl.int32), num_stages=2):
        dot = tl.dot(tl.load(a + step * DEPTH), tl.load(b + step * DEPTH), dot)
    key = dot * tl.load(their_scales + j)[None, :] * (-2 * tl.load(our_scales + i))[:, None]
    key = key + tl.load(their_squares + j)[None, :] + tl.load(our_squares + i)[:, None]
    marks = packed(key <= tl.load(limits + i)[:, None])
    tl.store(bits + tile * ROWS * WORDS + (lane[:, None] * WORDS + word[None, :]), marks)
    if mirror >= 0:
        back = packed(key <= tl.load(limits + j - first_block * ROWS)[None, :])
        back = transposed(tl.reshape(tl.trans(back), (WORDS * WORDS, 32)))
        square = tl.arange(0, WORDS * WORDS)[:, None]
        query = square // WORDS * 32 + tl.arange(0, 32)[None, :]
        tl.store(bits + mirror * ROWS * WORDS + (query * WORDS + square % WORDS), back)
