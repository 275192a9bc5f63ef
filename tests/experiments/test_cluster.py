"""Running on a real Dask scheduler and worker processes, on loopback."""

import os
import signal
import threading
import time

import pytest
from distributed import Client, LocalCluster

import bouts
from bouts.core import parallel
from tests.experiments.common import (
    BAGGING_RANGES,
    FOREST_SETTINGS,
    get_search_outcome,
    simulate_six_subjects,
)

LOOPBACK_OPTIONS = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, silence_logs=50, **LOOPBACK_OPTIONS
    ) as local_cluster:
        yield local_cluster


@pytest.fixture(scope="module")
def dataset():
    return bouts.read(simulate_six_subjects(duration_s=200))


def test_evaluate_tune_and_predict_equal_local_results(cluster, dataset, model):
    address = cluster.scheduler_address
    remote_scores = bouts.evaluate(dataset, settings=FOREST_SETTINGS, cluster=address)
    assert remote_scores == bouts.evaluate(dataset, settings=FOREST_SETTINGS)
    arguments = {"vary": BAGGING_RANGES, "settings": FOREST_SETTINGS, "budget": 10}
    remote_outcome = get_search_outcome(bouts.tune(dataset, cluster=address, **arguments))
    assert remote_outcome == get_search_outcome(bouts.tune(dataset, **arguments))
    segmenter = bouts.segment(dataset[0], 2, emission="gaussian").model
    for fitted in (model, bouts.load("falls"), segmenter):
        remote_table = bouts.predict(fitted, dataset, windows=True, cluster=address)
        assert remote_table.equals(fitted.predict(dataset, windows=True))


def test_comparison_survives_losing_a_worker(cluster, dataset):
    arguments = {"vary": {"classifier.trees": range(100, 1300, 100)}, "settings": FOREST_SETTINGS}
    killed_pids = []

    def count_executed_tasks(client):
        return client.run(lambda dask_worker: dask_worker.state.executed_count)

    def kill_busy_worker(client):
        pids, deadline = client.run(os.getpid), time.monotonic() + 60
        initial_counts = count_executed_tasks(client)
        while not killed_pids and time.monotonic() < deadline:
            counts = count_executed_tasks(client)
            busy = [worker for worker in counts if counts[worker] > initial_counts[worker] + 4]
            killed_pids.extend(pids[worker] for worker in busy[:1])
        os.kill(killed_pids[0], signal.SIGKILL)

    with Client(cluster, set_as_default=False) as client:
        thread = threading.Thread(target=kill_busy_worker, args=[client])
        thread.start()
        results = [bouts.compare(dataset, cluster=cluster.scheduler_address, **arguments)]
        assert killed_pids
        thread.join()
    results += [bouts.compare(dataset, jobs=jobs, **arguments) for jobs in (1, 2)]
    tables = [result.table.drop("seconds", "feature_seconds") for result in results]
    assert tables[0].equals(tables[1])
    assert tables[0].equals(tables[2])


def test_scheduler_without_workers_or_stopped_raises_input_error(dataset, monkeypatch):
    monkeypatch.setattr(parallel, "_CONNECT_TIMEOUT_S", 1)
    with LocalCluster(n_workers=0, **LOOPBACK_OPTIONS) as empty_cluster:
        address = empty_cluster.scheduler_address
        with pytest.raises(bouts.InputError, match="no workers"):
            bouts.evaluate(dataset, cluster=address)
    with pytest.raises(bouts.InputError, match="No Dask scheduler"):
        bouts.evaluate(dataset, cluster=address)
