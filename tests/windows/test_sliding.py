import numpy as np
import polars as pl
import pytest

import bouts
from bouts.experiments.evaluation import prepare_training


def test_recordings_that_start_at_different_times_share_the_window_grid(model, held_out_samples):
    late = model.predict(held_out_samples.filter(pl.col("time") >= 0.4), windows=True)
    complete = model.predict(held_out_samples, windows=True)
    assert late["start"].to_list() == complete["start"][1:].to_list()


def test_a_segment_with_no_window_on_the_grid_gets_one_at_its_start(model, held_out_samples):
    assert model.predict(held_out_samples[20:125]).select("start", "end").rows() == [(0.4, 2.5)]


def test_augmentation_preserves_the_magnitude_and_rotates_by_tilt_deg(activity_samples):
    recipe = bouts.load_recipe("activity", {"features": "mean", "tilt_deg": 10})
    table = prepare_training(bouts.read(activity_samples), recipe).table
    assert table.feature_names == ("x_mean", "y_mean", "z_mean", "magnitude_mean")
    original, rotated = table.features[table.augmented.source_rows], table.augmented.features
    np.testing.assert_allclose(rotated[:, 3], original[:, 3], rtol=1e-6)
    cosines = (original * rotated)[:, :3].sum(axis=1) / np.square(original[:, :3]).sum(axis=1)
    assert np.degrees(np.arccos(cosines.clip(-1, 1))).mean() == pytest.approx(12.5, abs=2)
