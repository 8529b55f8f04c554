"""The n highest of some scores, tied ones in row order.

Being within a relative 1e-9 is not transitive, so a tie is taken from the top: it starts at the highest
score that is left and holds all within 1e-9 of that one. The top n is then the start of the top n + 1,
and no score under ``lowest_tied`` of the n-th has any say in it.
"""

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE


def lowest_tied(scores: Array) -> Array:
    return scores * (1 - TIE * ax.namespace(scores).sign(scores))


def largest(values: Array, count: int) -> Array:
    """The places of the ``count`` largest values, in no order."""
    if count >= values.shape[0]:
        return ax.arange(values.shape[0], values)
    return ax.integers(ax.smallest(-values[None, :], count)[0, :])


def highest(scores: Array, n: int) -> Array:
    """The places of the first n scores. Only n are sorted, however many share the last tie."""
    xp, best = ax.namespace(scores), largest(scores, n)
    best = ax.take(best, xp.argsort(-ax.take(scores, best), stable=False))
    firsts = ax.run_firsts(_tie_starts(ax.take(scores, best)))
    last = int(firsts[-1])
    leader = ax.take(scores, best[last : last + 1])
    tied = ax.where_true((scores <= leader) & (scores >= lowest_tied(leader)))
    order = xp.argsort(firsts[:last] * scores.shape[0] + best[:last], stable=False)
    return xp.concat([ax.take(best, order), tied[: n - last]])


def _tie_starts(falling: Array) -> Array:
    """Which of these falling scores start a tie."""
    xp, n, lowest = ax.namespace(falling), falling.shape[0], lowest_tied(falling)
    true = ax.full(1, True, falling)
    starts = xp.concat([true, falling[1:] < lowest[:-1], true])
    # Along a slope of tiny steps, each tie starts where the one before it ends. Follow such
    # chains by jumps that double in length.
    jump = xp.concat([xp.searchsorted(-falling, -lowest, side="right"), ax.full(1, n, falling)])
    while xp.any(new := (ax.segment_counts(jump[starts], n + 1) > 0) & ~starts):
        starts, jump = starts | new, ax.take(jump, jump)
    return starts[:n]
