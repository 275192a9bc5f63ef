"""Simulated bursts, from inspection to the folds and the bouts."""

import numpy as np
import polars as pl
import pytest

import bouts
from bouts.experiments.evaluation import prepare_training
from bouts.pipeline.builder import load_training_recipe
from bouts.scoring.splits import make_inner_folds, make_split

pytestmark = pytest.mark.filterwarnings("ignore::bouts.InputWarning")
RATE_HZ = 10.54


def simulate_bursts(sample_count, is_dated, burst_count=30):
    """Return bursts of flight and rest: every 5 min in turn, or else as clips sorted by label."""
    burst = np.arange(burst_count).repeat(sample_count)
    time_s = np.tile(np.arange(sample_count) / RATE_HZ, burst_count)
    is_flying = burst % 2 == 0 if is_dated else burst < burst_count // 2
    xyz = np.random.default_rng(0).normal([0, 0, 1], 0.02, (len(burst), 3))
    xyz[:, 2] += 0.6 * is_flying * np.sin(20 * time_s + burst)
    frame = pl.DataFrame(xyz, ["x", "y", "z"]).with_columns(
        label=pl.Series(np.where(is_flying, "fly", "rest"))
    )
    if is_dated:
        return frame.with_columns(time=1715677200 + 300.013 * burst + time_s)
    return frame.with_columns(time=time_s, recording=burst)


def test_inspect_describes_bursts_and_not_their_gaps():
    (record,) = bouts.inspect(simulate_bursts(40, is_dated=True))
    assert record["bursts"] == pytest.approx({"duration_s": 3.8, "period_s": 300}, abs=0.02)
    assert record["notes"][0] == "It has 30 bursts of 3.8 s, one every 5 min."
    assert not any("gap" in note for note in record["notes"])


@pytest.mark.parametrize(
    ("is_dated", "split", "expected_name"),
    [(False, None, "burst"), (True, None, "time"), (True, "burst:3", "burst")],
)
def test_folds_hold_whole_bursts(is_dated, split, expected_name):
    data = bouts.read(simulate_bursts(40, is_dated, burst_count=31))
    table = prepare_training(data, load_training_recipe("activity"), jobs=1).table
    burst = (table.anchor_ns - table.anchor_ns[0] + 10**10) // (300 * 10**9) + table.recording
    result = make_split(table, split, 0, data.read_column_spans)
    assert (result.name, len(table) > 2 * 31) == (expected_name, True)
    for fold in result.folds:
        assert np.isin(burst, burst[fold.test]).sum() == len(fold.test)
        assert not set(burst[fold.train]) & set(burst[fold.test])
        assert set(table.label[fold.test]) >= {0, 1}
    for fold in make_inner_folds(table, result.folds[-1].train):
        assert set(table.label[fold.test]) == {0, 1}


@pytest.mark.parametrize(("is_dated", "window"), [(False, "1900ms"), (True, "1800ms")])
def test_window_shrinks_to_one_burst(is_dated, window):
    frame = simulate_bursts(21, is_dated)
    model = bouts.train(frame, "cattle", jobs=1)
    assert (model.recipe.window, model.scores["macro_f1"] > 0.95) == (window, True)
    expected = frame["label"].gather_every(21).to_list()
    assert model.predict(frame, jobs=1)["label"].to_list() == expected
    assert len(model.predict(frame, windows=True, jobs=1)) == len(expected)
