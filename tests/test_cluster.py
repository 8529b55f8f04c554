"""Jobs on a Dask cluster of two worker processes on loopback."""

import os
import signal
import threading

import numpy as np
import pytest

import gpuoutlier
from gpuoutlier import devices
from gpuoutlier.run import MIB
from gpuoutlier.shards import cluster, search

from . import cases
from .sharding import agree, cut_up, same, same_top, untidy

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")


WORKER_LIMIT = 64 * MIB


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    # The limit is for the test that exceeds it. Workers spill by the size of their data alone, since
    # their libraries take more than all of it.
    thresholds = {f"distributed.worker.memory.{name}": False for name in ("spill", "pause", "terminate")}
    quiet = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}
    with (
        dask.config.set(thresholds | quiet),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=WORKER_LIMIT,
            local_directory=tmp_path_factory.mktemp("workers"),
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("shards", [1, 3], ids=["broadcast", "sharded"])
@pytest.mark.parametrize("new", [False, True], ids=["own", "new"])
def test_results_equal_those_of_one_process(client, shards, new):
    reference = cases.make(untidy, 300, seed=1) if new else None
    methods = ["knnlof"] if new else ["lof"]
    agree(cases.make(untidy, 400), 6, shards, methods, client, reference=reference)


def test_a_reference_that_fits_is_searched_on_every_worker(client):
    x = cases.make(cases.gaussian, 3000)
    with distributed.get_task_stream(client) as stream:
        graph = gpuoutlier.neighbors(x, 5, client=client)
    assert graph._sharded.shards.count == 1
    assert len({task["worker"] for task in stream.data if "_at_home" in task["key"]}) == 2


def test_scale_and_metric(client):
    x, keywords = cases.make(cases.timestamps, 400), {"scale": "standard", "metric": "manhattan"}
    expected = gpuoutlier.score(x, **keywords)
    with cut_up(2):
        same(gpuoutlier.score(x, client=client, **keywords), expected)


def test_a_dask_array_stays_on_the_workers(client, monkeypatch):
    x = cases.make(cases.gaussian, 2000)
    lazy = da.from_array(x, chunks=((700, 0, 1300), 2))
    whole, fetched, fetch = gpuoutlier.neighbors(x, 4), [], cluster.ClusterPool.fetch
    monkeypatch.setattr(cluster.ClusterPool, "fetch", lambda *args: (fetched.append(v := fetch(*args)), v)[1])
    with cut_up(2, batch_bytes=MIB):
        graph = gpuoutlier.neighbors(lazy, 4, client=client)
    scores, indices = graph.score("kth", 4), graph.indices
    assert sum(map(dask.sizeof.sizeof, fetched)) < x.nbytes / 4
    assert scores.chunks == lazy.chunks[:1]
    same(client.compute(scores).result(), whole.score("kth", 4))
    np.testing.assert_array_equal(client.compute(indices).result(), whole.indices)


def test_a_dask_array_of_unknown_length_against_a_numpy_reference(client):
    x = cases.make(cases.one_column, 300)
    lazy = da.from_array(x, chunks=100)
    best = gpuoutlier.top(lazy[lazy > 1], 4, reference=x[:50], client=client)
    same_top(best, gpuoutlier.top(x[x > 1], 4, reference=x[:50]))


def test_a_dask_frame_gives_a_series_with_its_index(client):
    frame = pd.DataFrame(cases.make(cases.gaussian, 300), columns=list("abcd"), index=np.arange(300) * 7)
    lazy, known = dd.from_pandas(frame, npartitions=3), frame[list("dcba")][:100]
    scores = gpuoutlier.score(lazy, reference=dd.from_pandas(known, npartitions=2), client=client)
    joined = client.compute(lazy.assign(score=scores)).result()
    pd.testing.assert_series_equal(joined["score"], gpuoutlier.score(frame, reference=known))
    best = gpuoutlier.top(lazy, 6, client=client)
    pd.testing.assert_series_equal(best.score, gpuoutlier.top(frame, 6).score)


def test_bad_input_is_refused_with_its_cause(client):
    x = cases.make(cases.gaussian, 100)
    with pytest.raises(TypeError, match="lazy Dask collection; pass client="):
        gpuoutlier.score(da.from_array(x))
    with pytest.raises(TypeError, match=r"must be a dask\.distributed\.Client, not str"):
        gpuoutlier.score(x, client="scheduler")
    with pytest.raises(ValueError, match="x has 4 columns but the reference has 2"):
        gpuoutlier.score(da.from_array(x), reference=x[:, :2], client=client)
    with pytest.raises(ValueError, match="n=101 is more than the 100 rows"):
        gpuoutlier.top(da.from_array(x), 101, client=client)
    with pytest.raises(ValueError, match="x has no rows"):
        gpuoutlier.score(da.from_array(x[:0]), client=client)
    with pytest.raises(TypeError, match=r"partition 0 of x has a column that does not hold numbers: 'b'"):
        gpuoutlier.score(dd.from_pandas(pd.DataFrame({"a": [1, 2], "b": ["u", "v"]})), client=client)
    x[70, 2] = np.inf
    with pytest.raises(ValueError, match="x has an infinite value at row 70, column 2"):
        gpuoutlier.score(da.from_array(x, chunks=30), client=client)


def test_workers_without_a_gpu_warn_once(client):
    if not devices.cuda_problem():
        pytest.skip("this machine has a GPU")
    x = cases.make(cases.gaussian, 100)
    with pytest.warns(gpuoutlier.FallbackWarning, match="On the workers") as caught:
        scores = gpuoutlier.score(x, device="cuda", client=client)
    assert len(caught) == 1
    same(scores, gpuoutlier.score(x))


def test_data_larger_than_a_workers_limit(client):
    """Rows near a line, so that the bounds leave little to search."""
    rows, columns = 36_000, 250

    def widen(block):
        return block[:, None] * np.linspace(1, 2, columns)

    line = np.random.default_rng(0).random(rows)
    lazy = da.from_array(line, chunks=2000).map_blocks(widen, new_axis=1, chunks=(2000, columns), dtype=float)
    assert lazy.nbytes > WORKER_LIMIT
    scores = client.compute(gpuoutlier.score(lazy, k=2, client=client)).result()
    expected = gpuoutlier.score(line, k=2) * np.linalg.norm(np.linspace(1, 2, columns))
    np.testing.assert_allclose(scores, expected, rtol=1e-6)


@pytest.mark.parametrize("shards", [1, 3], ids=["broadcast", "sharded"])
def test_a_worker_killed_mid_run(client, monkeypatch, shards):
    x = cases.make(untidy, 600)
    expected = gpuoutlier.score(x, "lof", 5)
    client.wait_for_workers(2)
    complete, once, killed = search.Search.complete, threading.Lock(), []

    def complete_and_kill(self, piece):
        batch = self.pool.keep(complete(self, piece))
        if once.acquire(blocking=False):  # a worker that holds a shard, and perhaps the only copy
            holder = client.who_has(self.shards.handles[0])[self.shards.handles[0].key][0]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)
        return batch

    monkeypatch.setattr(search.Search, "complete", complete_and_kill)
    with cut_up(shards):
        same(gpuoutlier.score(x, "lof", 5, client=client), expected)
    assert len(killed) == 1
    assert killed[0] not in client.run(os.getpid).values()
