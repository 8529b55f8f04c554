"""Selection: each query keeps its nearest rows so far in a heap, by their exact float64 powers.

A query belongs to one thread, so there are no atomics and results never depend on timing. The heaps lie
in device memory, slot by slot, so their size is no constant of a kernel and costs no registers. The root
of a heap is the farthest row in it. That is the query's limit, and a floor under all that it turned away.
"""

import triton.language as tl

from .filters import ROWS, WORDS
from .launch import jit
from .rows import SQUARES, lanes, powers_between


@jit
def any_lane(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32), 0) > 0


@jit
def lowest_bit(word: tl.tensor) -> tl.tensor:
    """The position of the lowest set bit, read from the exponent of that bit as a float."""
    return (((word & -word).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255) - 127


@jit
def marked_words(words: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Bit i says whether a lane's word i holds any mark. A lane has ``count`` words, 64 at most."""
    marked = tl.zeros(count.shape, tl.int64)
    for start in range(0, tl.max(count, 0), 16):
        flags, these = tl.zeros(count.shape, tl.int32), words + start * ROWS
        for i in tl.static_range(16):
            flags |= (tl.load(these + i * ROWS, i < count - start, 0) != 0).to(tl.int32) << i
        marked |= flags.to(tl.int64) << start
    return marked


@jit
def replace_root(
    powers: tl.tensor, names: tl.tensor, stride: tl.tensor, slots: tl.tensor,
    power: tl.tensor, name: tl.tensor, moving: tl.tensor,
) -> None:  # fmt: skip
    """In the ``moving`` lanes, drop the root and sink this entry from there to its slot."""
    at, end = tl.zeros(moving.shape, tl.int64), slots * stride
    while any_lane(moving):
        child = 2 * at + stride
        left = tl.load(powers + child, moving & (child < end), -1.0)
        right = tl.load(powers + child + stride, moving & (child + stride < end), -1.0)
        child, larger = tl.where(right > left, child + stride, child), tl.where(right > left, right, left)
        sinks = moving & (larger > power)
        tl.store(powers + at, tl.where(sinks, larger, power), moving)
        tl.store(names + at, tl.where(sinks, tl.load(names + child, sinks, 0), name), moving)
        at, moving = child, sinks
    tl.debug_barrier()  # the compiler is free to let one thread store what another loads next


@jit
def offer(
    query: tl.tensor, points: tl.tensor, name: tl.tensor, live: tl.tensor, columns: tl.tensor,
    powers: tl.tensor, names: tl.tensor, stride: tl.tensor, width: tl.tensor,
    NORM: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """Measure one row for each live lane, and keep it if it is nearer than the root."""
    root = tl.load(powers, live, 0.0)
    power = powers_between(query, points + name * columns, live, columns, NORM, CHUNK)
    replace_root(powers, names, stride, width, power, name.to(tl.int32), live & (power < root))


@jit
def seed(
    size: tl.tensor, queries: tl.tensor, selves: tl.tensor, points: tl.tensor, n: tl.tensor,
    columns: tl.tensor, powers: tl.tensor, names: tl.tensor, width: tl.tensor,
    firsts: tl.tensor, span: tl.tensor, NORM: tl.constexpr, CHUNK: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Offer each query the ``span`` rows from its own first one on, which gives it a limit."""
    lane, live = lanes(size, LANES)
    itself, first = tl.load(selves + lane, live, 0), tl.load(firsts + lane, live, 0)
    for step in range(span):
        name = first + step
        wanted = live & (name < n) & (name != itself)
        query = queries + lane * columns
        offer(query, points, name, wanted, columns, powers + lane, names + lane, size, width, NORM, CHUNK)


@jit
def select(
    size: tl.tensor, queries: tl.tensor, selves: tl.tensor, points: tl.tensor, n: tl.tensor,
    columns: tl.tensor, powers: tl.tensor, names: tl.tensor, width: tl.tensor,
    firsts: tl.tensor, span: tl.tensor, bits: tl.tensor, blocks: tl.tensor, starts: tl.tensor,
    allowances: tl.tensor, NORM: tl.constexpr, CHUNK: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Offer each query the rows that the filter marked for it, apart from those of its seed.

    Marks are sparse, so a lane first notes which of its next 64 words hold any, and then takes its own
    marks one by one while the other lanes take theirs.

    A query that has used up its allowance of rows gives up. It is one that the
    filter cannot serve, and a single thread would take seconds over all the rows.
    """
    lane, live = lanes(size, LANES)
    itself, first = tl.load(selves + lane, live, 0), tl.load(firsts + lane, live, 0)
    allowance = tl.load(allowances + lane, live, 0)
    window = tl.load(starts + lane // ROWS, live, 0) * WORDS
    end = tl.load(starts + lane // ROWS + 1, live, 0) * WORDS
    bits += lane % ROWS
    busy = (window < end) & (allowance > 0)
    started = busy
    while any_lane(busy):
        marked = marked_words(
            bits + window * ROWS, tl.where(busy, tl.minimum(end - window, 64), 0).to(tl.int32)
        )
        word, base = tl.zeros((LANES,), tl.int32), tl.zeros((LANES,), tl.int64)
        while any_lane(((marked != 0) | (word != 0)) & (allowance > 0)):
            fetch = (word == 0) & (marked != 0)
            at_word = window + lowest_bit(marked)
            marked = tl.where(fetch, marked & (marked - 1), marked)
            block = tl.load(blocks + at_word // WORDS, fetch, 0)
            base = tl.where(fetch, block * ROWS + at_word % WORDS * 32, base)
            word |= tl.load(bits + at_word * ROWS, fetch & ((base < first) | (base >= first + span)), 0)
            name = base + lowest_bit(word)
            wanted = (word != 0) & (name < n) & (name != itself)
            word &= word - 1
            allowance -= wanted.to(tl.int64)
            query = queries + lane * columns
            offer(query, points, name, wanted, columns, powers + lane, names + lane, size, width, NORM, CHUNK)
        window += 64
        busy = (window < end) & (allowance > 0)
    tl.store(allowances + lane, allowance, started)


@jit
def drain(
    size: tl.tensor, powers: tl.tensor, names: tl.tensor, width: tl.tensor,
    distances: tl.tensor, indices: tl.tensor, NORM: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Heapsort: empty each heap into a row of distances and indices, from the back."""
    lane, live = lanes(size, LANES)
    powers += lane
    names += lane
    for taken in range(width):
        last = width - 1 - taken
        root = tl.load(powers, live, 0.0)
        tl.store(distances + lane * width + last, tl.sqrt(root) if NORM == SQUARES else root, live)
        tl.store(indices + lane * width + last, tl.load(names, live, 0).to(tl.int64), live)
        power, name = tl.load(powers + last * size, live, 0.0), tl.load(names + last * size, live, 0)
        replace_root(powers, names, size, last, power, name, live)
