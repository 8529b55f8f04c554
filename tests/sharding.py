"""Small jobs cut up as large ones are, and what they must agree on with a job in one piece."""

import contextlib
from unittest import mock

import numpy as np

import gpuoutlier
from gpuoutlier import job
from gpuoutlier.run import OverMemory, slices
from gpuoutlier.shards import graph, search


@contextlib.contextmanager
def cut_up(shards, chunks=3, batch_bytes=100_000):
    def no_room(*_):
        raise OverMemory("no room")

    def shard_count(*_):
        return shards

    with (
        mock.patch.object(job, "build_graph", no_room),
        mock.patch.object(graph, "shard_count", shard_count),
        mock.patch.object(graph, "parts_of", lambda x, *_: slices(x.shape[0], -(-x.shape[0] // chunks))),
        mock.patch.object(search, "LARGEST_BATCH", batch_bytes),
    ):
        yield


def same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=0, strict=True)


def same_top(ours, theirs):
    np.testing.assert_array_equal(ours.index, theirs.index)
    same(ours.score, theirs.score)


def agree(x, k, shards, methods=("lof",), client=None, **keywords):
    """`score`, `top` and `neighbors` each give what they give in one piece."""
    whole, n = gpuoutlier.neighbors(x, k, **keywords), min(9, len(x))
    best = gpuoutlier.top(x, n, "kth", k, **keywords)
    with cut_up(shards):
        same(gpuoutlier.score(x, "knn", k, client=client, **keywords), whole.score("knn", k))
        same_top(gpuoutlier.top(x, n, "kth", k, client=client, **keywords), best)
        ours = gpuoutlier.neighbors(x, k, client=client, **keywords)
    same(ours.distances, whole.distances)
    np.testing.assert_array_equal(ours.indices, whole.indices, strict=True)
    for method in methods:
        same(ours.score(method, k - 2), whole.score(method, k - 2))


def untidy(rng, n):
    """Copies, ties, a cloud and a wild row."""
    x = np.where(rng.random((n, 1)) < 0.5, rng.integers(1, 6, (n, 2)), rng.normal(3, 2, (n, 2)))
    x[n // 2] = 1e12
    return x
