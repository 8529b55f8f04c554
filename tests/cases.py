"""Inputs that break careless searches. Each takes a generator and a row count."""

import numpy as np


def gaussian(rng, n):
    return rng.normal(size=(n, 4))


def timestamps(rng, n):
    return np.column_stack([1.7e9 + 60.0 * rng.integers(0, max(2, n // 40), n), rng.normal(0, 1e-2, (n, 2))])


def far_clusters(rng, n):
    return rng.normal(0, 1e6, (3, 3))[rng.integers(0, 3, n)] + 1e8 + rng.normal(0, 1e-3, (n, 3))


def tiny_unit(rng, n):
    return gaussian(rng, n) * 1e-30


def huge_unit(rng, n):
    return gaussian(rng, n) * 1e30


def huge_unit_float32(rng, n):
    return huge_unit(rng, n).astype(np.float32)


def squares_underflow(rng, n):
    return gaussian(rng, n) * 1e-200


def squares_overflow(rng, n):
    return gaussian(rng, n) * 1e200


def wild_row(rng, n):
    x = rng.normal(size=(n, 3))
    x[n // 2] = 1e12
    return x


def nearly_equal(rng, n):
    return rng.random((max(2, n // 15), 3))[rng.integers(0, max(2, n // 15), n)] + 1e-9 * rng.normal(
        size=(n, 3)
    )


def decimal_grid(rng, n):
    return rng.integers(0, int(np.sqrt(n)) + 3, (n, 2)) * 0.1


def binary(rng, n):
    return rng.random((n, 14)) < 0.3


def one_hot(rng, n):
    return np.hstack([np.eye(size, dtype=np.uint8)[rng.integers(0, size, n)] for size in (4, 9, 12)])


def mostly_one_row(rng, n):
    x = rng.normal(size=(n, 3))
    x[rng.permutation(n)[max(12, n // 20) :]] = [0.0, -0.0, 1.0]
    x[::2, 1] += 0.0  # some copies hold 0.0 where others hold -0.0
    return x


def large_integers(rng, n):
    return rng.integers(-n, n, (n, 2)) + 2**40


def half_precision(rng, n):
    return gaussian(rng, n).astype(np.float16)


def heavy_tails(rng, n):
    return rng.standard_cauchy((n, 3))


def one_column(rng, n):
    return rng.exponential(size=n)


HARD = [
    gaussian,
    timestamps,
    far_clusters,
    tiny_unit,
    huge_unit,
    huge_unit_float32,
    squares_underflow,
    squares_overflow,
    wild_row,
    nearly_equal,
    decimal_grid,
    binary,
    one_hot,
    mostly_one_row,
    large_integers,
    half_precision,
    heavy_tails,
    one_column,
]


def make(case, n, seed=0):
    return case(np.random.default_rng(seed), n)
