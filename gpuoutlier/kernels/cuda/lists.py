"""Selection: each query keeps its nearest rows so far in a sorted list, by their exact float64 powers.

A query belongs to one warp, so there are no atomics and results never depend on timing. The warp takes 32
rows at a time: it measures them, sorts them across its lanes, and merges them into the list, 32 places
at a time. So a list's width is no constant of a kernel and costs no registers. Its last power is the
query's limit, and a floor under all that it turned away.

Powers are compared as the integers with their bit patterns, which have the same order. Every tensor is
(QUERIES, 32), or (QUERIES, 1) for what a warp has one of. A card is fastest with one query at a time.
"""

import triton.language as tl

from ...arrays import Array
from . import launch
from .filters import ROWS
from .launch import jit
from .rows import powers_between

QUERIES = 1
# A program takes up to this many queries in turn, as long as there are enough programs to fill a card.
TURNS, PROGRAMS = 16, 2**15
INFINITY = tl.constexpr(0x7FF << 52)


def by_warp(kernel: object, size: int, *arguments: Array | float, **constants: int) -> None:
    """Launch a kernel that gives each of ``size`` queries a warp. Its first arguments are size and turns."""
    turns = max(1, min(TURNS, size // PROGRAMS))
    launch.launch(
        kernel, -(-size // (turns * QUERIES)), size, turns, *arguments, QUERIES=QUERIES, **constants
    )


@jit
def take_turn(size: tl.tensor, turns: tl.tensor, turn: tl.tensor, QUERIES: tl.constexpr) -> tl.tensor:
    """This turn's queries, which of them exist, and the lanes."""
    query = (tl.program_id(0) * turns + turn) * QUERIES + tl.arange(0, QUERIES)[:, None]
    lane = tl.broadcast_to(tl.arange(0, 32)[None, :], (QUERIES, 32))
    return tl.minimum(query, size - 1), query < size, lane


@jit
def known(columns: tl.tensor, FEW: tl.constexpr) -> tl.tensor:
    """Few columns are a constant, so that the loop over them goes. FEW is 0 if there are many."""
    return tl.full((), FEW, tl.int64) if FEW else columns


@jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(flags.to(tl.int32), 1), 0) > 0


@jit
def sort_bitonic(
    keys: tl.tensor, names: tl.tensor, lane: tl.tensor, falling: tl.tensor, STEPS: tl.constexpr
) -> tl.tensor:
    """Sort each run of 2 ** STEPS lanes whose keys rise and then fall, or are a rotation of such."""
    for step in tl.static_range(STEPS):
        partner = lane ^ (1 << (STEPS - 1 - step))
        other, larger = tl.gather(keys, partner, 1), (partner < lane) != falling
        swap = (other != keys) & ((other > keys) == larger)
        keys, names = tl.where(swap, other, keys), tl.where(swap, tl.gather(names, partner, 1), names)
    return keys, names


@jit
def offer(
    rows: tl.tensor, wanted: tl.tensor, lane: tl.tensor, limit: tl.tensor, ours: tl.tensor, points: tl.tensor,
    columns: tl.tensor, powers: tl.tensor, names: tl.tensor, width: tl.tensor,
    NORM: tl.constexpr, CHUNK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Measure the wanted rows, merge them into these lists, and return the new limits."""
    power = powers_between(ours, points + rows * columns, wanted, columns, NORM, CHUNK)
    wanted &= power.to(tl.int64, bitcast=True) < limit
    changes = tl.max(wanted.to(tl.int32), 1, keep_dims=True) > 0
    if any_of(changes):
        keys, rows = tl.where(wanted, power.to(tl.int64, bitcast=True), INFINITY), tl.where(wanted, rows, 0)
        for steps in tl.static_range(1, 6):
            keys, rows = sort_bitonic(keys, rows, lane, (lane >> steps) % 2 == 0, steps)
        for start in range(0, width.to(tl.int32), 32):
            place = start + lane
            listed = changes & (place < width.to(tl.int32))
            old_keys, old_rows = tl.load(powers + place, listed, INFINITY), tl.load(names + place, listed, 0)
            # Falling keys meet rising ones, so the smaller of each two are the 32 smallest.
            enters = keys < old_keys
            kept = tl.where(enters, keys, old_keys), tl.where(enters, rows, old_rows)
            keys, rows = tl.where(enters, old_keys, keys), tl.where(enters, old_rows, rows)
            kept_keys, kept_rows = sort_bitonic(kept[0], kept[1], lane, lane < 0, 5)
            tl.store(powers + place, kept_keys, listed)
            tl.store(names + place, kept_rows, listed)
            if start + 32 < width:
                keys, rows = sort_bitonic(keys, rows, lane, lane >= 0, 5)
        tl.debug_barrier()  # one thread has stored what the others load next
        limit = tl.where(changes, tl.load(powers + width - 1, changes, 0), limit)
    return limit


@jit
def seed(
    size: tl.tensor, turns: tl.tensor, queries: tl.tensor, selves: tl.tensor, points: tl.tensor, n: tl.tensor,
    columns: tl.tensor, powers: tl.tensor, names: tl.tensor, width: tl.tensor, limits: tl.tensor,
    firsts: tl.tensor, span: tl.tensor,
    NORM: tl.constexpr, CHUNK: tl.constexpr, FEW: tl.constexpr, QUERIES: tl.constexpr,
) -> None:  # fmt: skip
    """Offer each query the ``span`` rows from its own first one on, which gives it a limit."""
    columns = known(columns, FEW)
    for turn in range(turns):
        query, live, lane = take_turn(size, turns, turn, QUERIES)
        itself, first = tl.load(selves + query, live, 0), tl.load(firsts + query, live, 0)
        limit = tl.full((QUERIES, 1), INFINITY, tl.int64)
        for start in range(0, span, 32):
            rows = first + start + lane
            limit = offer(
                rows.to(tl.int32), live & (rows < n) & (rows != itself), lane, limit,
                queries + query * columns, points, columns,
                powers + query * width, names + query * width, width, NORM, CHUNK,
            )  # fmt: skip
        tl.store(limits + query, limit, live)


@jit
def count_bits(word: tl.tensor) -> tl.tensor:
    """Of 32 unsigned bits. The compiler knows this idiom, and makes it one instruction."""
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    return ((((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@jit
def marked_rows(word: tl.tensor, base: tl.tensor, before: tl.tensor, rank: tl.tensor) -> tl.tensor:
    """The rows of the marks with these ranks. A lane's word marks rows from its base on.

    ``before`` counts the marks in earlier lanes. One bisection finds the lane, and another the bit.
    """
    owner = tl.zeros(rank.shape, tl.int32)
    for step in tl.static_range(5):
        owner = tl.where(tl.gather(before, owner + (16 >> step), 1) <= rank, owner + (16 >> step), owner)
    word, row, rank = tl.gather(word, owner, 1), tl.gather(base, owner, 1), rank - tl.gather(before, owner, 1)
    for step in tl.static_range(6):
        below = count_bits((word & ((1 << (32 >> step)) - 1)).to(tl.uint32))
        skip = tl.where(below <= rank, 32 >> step, 0)
        word, row, rank = word >> skip, row + skip, tl.where(below <= rank, rank - below, rank)
    return row


@jit
def select(
    size: tl.tensor, turns: tl.tensor, queries: tl.tensor, selves: tl.tensor, points: tl.tensor, n: tl.tensor,
    columns: tl.tensor, powers: tl.tensor, names: tl.tensor, width: tl.tensor, limits: tl.tensor,
    firsts: tl.tensor, span: tl.tensor, waiting: tl.tensor, counts: tl.tensor, allowances: tl.tensor,
    marked: tl.tensor, bits: tl.tensor, blocks: tl.tensor, starts: tl.tensor, enough: tl.tensor,
    NORM: tl.constexpr, CHUNK: tl.constexpr, FEW: tl.constexpr, QUERIES: tl.constexpr,
) -> None:  # fmt: skip
    """Offer each ``marked`` query the rows that the filter marked for it, apart from those of its seed.

    A merge costs as much for one row as for 32, so fewer than ``enough`` rows wait for the next round.

    A query that has used up its allowance of rows gives up, with a limit of minus infinity. It is one that
    the filter cannot serve, and a single warp would take seconds over all the rows.
    """
    columns = known(columns, FEW)
    for turn in range(turns):
        query, live, lane = take_turn(size, turns, turn, QUERIES)
        live &= tl.load(marked + query, live, 0) != 0
        if any_of(live):
            itself, first = tl.load(selves + query, live, 0), tl.load(firsts + query, live, 0)
            limit, allowance = tl.load(limits + query, live, 0), tl.load(allowances + query, live, 0)
            count, rows = tl.load(counts + query, live, 0), tl.load(waiting + query * 32 + lane, live, 0)
            window, end = (
                tl.load(starts + query // ROWS, live, 0),
                tl.load(starts + query // ROWS + 1, live, 0),
            )
            reading = True
            while reading:
                # A lane reads half of the query's bits in one of 16 tiles.
                tile = window + lane // 2
                listed = (tile < end) & (allowance > 0)
                word = tl.load(bits + (tile * ROWS + query % ROWS) * 2 + lane % 2, listed, 0)
                base = tl.load(blocks + tile, listed, 0) * ROWS + lane % 2 * 64
                word = tl.where((base < first) | (base >= first + span), word, 0)
                marks = count_bits(word.to(tl.uint32)) + count_bits((word >> 32).to(tl.uint32))
                total = tl.sum(marks, 1, keep_dims=True)
                window, allowance, left = window + 16, allowance - total, total
                reading = any_of((window < end) & (allowance > 0))
                least = tl.where(reading, 32, enough.to(tl.int32))
                while any_of((left > 0) | (count >= least)):
                    rank = total - left + lane - count
                    found = marked_rows(word, base.to(tl.int32), tl.cumsum(marks, 1) - marks, rank)
                    taken = tl.minimum(left, 32 - count)
                    rows, count, left = tl.where(lane < count, rows, found), count + taken, left - taken
                    if any_of(count >= least):
                        limit = offer(
                            rows, (lane < count) & (rows < n) & (rows != itself), lane, limit,
                            queries + query * columns, points, columns,
                            powers + query * width, names + query * width, width, NORM, CHUNK,
                        )  # fmt: skip
                        count *= 0
            tl.debug_barrier()  # every thread has loaded what one of them stores now
            tl.store(limits + query, tl.where(allowance > 0, limit, -(1 << 52)), live)
            tl.store(allowances + query, allowance, live)
            tl.store(counts + query, count, live)
            tl.store(waiting + query * 32 + lane, rows, lane < count)
