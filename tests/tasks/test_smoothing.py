import numpy as np
import polars as pl
import pytest

import bouts

SETTINGS = {
    "channels": "level",
    "classifier.rounds": 25,
    "features": "mean",
    "window": "1s",
    "tilt_deg": 0,
}


@pytest.fixture(scope="module")
def noisy_samples():
    """Four subjects with labels that alternate every 20 s. `level` is the label plus noise."""
    generator, labels = np.random.default_rng(0), np.arange(600) // 20 % 2

    def simulate_subject(index):
        level = generator.normal(labels, 0.6).repeat(50)
        columns = {"time": np.arange(len(level)) / 50, "level": level, "label": labels.repeat(50)}
        return pl.DataFrame(columns).with_columns(subject=pl.lit(index))

    return pl.concat(map(simulate_subject, range(4)))


def test_smoothing_raises_accuracy_and_a_longer_delay_raises_it_further(noisy_samples):
    unsmoothed, causal, delayed = (
        bouts.evaluate(noisy_samples, settings=SETTINGS | changes)
        for changes in ({"smoothing": "off"}, {"smoothing.delay": "0s"}, {"smoothing.delay": "3s"})
    )
    assert unsmoothed.accuracy + 0.02 < causal.accuracy < delayed.accuracy - 0.02
    assert [fold["smoothed"] for fold in delayed.folds] == [True] * 4


@pytest.mark.parametrize(("always", "expected_stages"), [(False, []), (True, ["hmm_smoother"])])
def test_a_smoother_that_gains_nothing_is_dropped_unless_always_is_set(
    noisy_samples, always, expected_stages
):
    noiseless = noisy_samples.with_columns(level=pl.col("label") * 1.0)
    model = bouts.train(noiseless, evaluate=False, settings=SETTINGS | {"smoothing.always": always})
    assert [
        stage.NAME for stage in model.pipeline.postprocessors if stage.CHANGES_CLASS
    ] == expected_stages


def test_a_loaded_smoother_resets_at_a_gap(noisy_samples, tmp_path):
    model = bouts.train(noisy_samples, evaluate=False, settings=SETTINGS)
    model.save(tmp_path / "m.bouts")
    samples, time = noisy_samples.filter(subject=0), pl.col("time")
    segments = [samples.filter(time < 30), samples.filter(time.is_between(35, 90))]
    table = bouts.load(tmp_path / "m.bouts").predict(pl.concat(segments), windows=True)
    assert table.equals(pl.concat(model.predict(segment, windows=True) for segment in segments))
    assert (table["decided_at"] - table["end"]).max() == pytest.approx(4, abs=0.1)
