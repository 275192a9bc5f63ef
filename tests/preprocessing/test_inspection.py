import numpy as np
import polars as pl
import pytest

import bouts
from bouts.data.sensors import AXES
from bouts.preprocessing.calibration import compute_epochs, find_resting_points, fit_calibration

OFFSET_G, GAIN = np.array([0.05, -0.04, 0.03]), np.array([1.04, 0.97, 1.02])


def make_frame(xyz, rate_hz=10, start_s=0.0):
    return pl.DataFrame(xyz, schema=AXES, orient="row").with_columns(
        time=start_s + np.arange(len(xyz)) / rate_hz
    )


def simulate_rest(orientation_count, seed=0):
    rng = np.random.default_rng(seed)
    up = rng.normal(size=(orientation_count, 3))
    up = (up / np.linalg.norm(up, axis=1, keepdims=True)).repeat(300, axis=0)
    return (up + rng.normal(0, 0.004, up.shape) - OFFSET_G) / GAIN


def fit_calibration_to(xyz):
    return fit_calibration(
        find_resting_points(compute_epochs(bouts.read(make_frame(xyz))[0].chunks()))
    )


def test_calibration_finds_the_offset_and_gain():
    offset_g, gain = fit_calibration_to(simulate_rest(40))
    assert (offset_g, gain) == (pytest.approx(OFFSET_G, abs=1e-3), pytest.approx(GAIN, abs=1e-3))
    (record,) = bouts.inspect(make_frame(simulate_rest(40)))
    assert record["calibration_error_g"] > 0.02
    assert record["calibrated_error_g"] < 0.001


def test_too_few_orientations_give_no_calibration():
    opposite = np.array([[0.58, 0.58, 0.58], [-0.58, -0.58, -0.58]]).repeat(300, axis=0)
    assert fit_calibration_to(simulate_rest(2)) is None
    assert fit_calibration_to(opposite) is None


def test_calibrate_setting_removes_offset_and_gain_errors(activity_samples):
    with pytest.warns(bouts.InputWarning, match="Not calibrated"):
        model = bouts.train(
            activity_samples, evaluate=False, settings={"calibrate": True, "classifier.rounds": 25}
        )
    activity = bouts.simulate_activity(subjects=1, duration_s=90, seed=7)
    true_xyz = np.vstack(
        [activity.select(AXES), (simulate_rest(40) * GAIN + OFFSET_G).repeat(5, axis=0)]
    )
    probabilities = [
        model.predict(make_frame(xyz, 50), windows=True).head(80).select("^p_.*$").to_numpy()
        for xyz in (true_xyz, (true_xyz - 4 * OFFSET_G) / GAIN)
    ]
    assert np.abs(probabilities[0] - probabilities[1]).mean() < 0.002
    with pytest.raises(bouts.InputError, match="calibrate=False"):
        model.stream()


def test_filler_and_missing_rows_are_separate_gaps():
    upright = np.tile([0.0, 0.0, 1.0], (100, 1))
    data = pl.concat(
        [make_frame(np.vstack([upright, np.zeros((600, 3))])), make_frame(upright, start_s=604_870)]
    )
    (record,) = bouts.inspect(data.with_columns(label=pl.lit("still")))
    assert [(gap["start"], gap["duration_s"]) for gap in record["gaps"]] == [
        (10, 60),
        (70, 604_800),
    ]
    assert (record["observed_s"], record["labels"], record["label_coverage"]) == (
        20,
        {"still": 20},
        1,
    )


def test_inspect_reports_clipping_and_non_wear_time():
    rng = np.random.default_rng(0)
    moving, still = (
        rng.normal([0, 0, 1], 0.6, (36_000, 3)),
        rng.normal([0, 0, 1], 0.003, (54_000, 3)),
    )
    (record,) = bouts.inspect(
        make_frame(np.vstack([moving.clip(-2, 2), still, moving[:100].clip(-1, 1), still[:9000]]))
    )
    assert record["clipped_samples"] == pytest.approx((np.abs(moving) >= 2).sum(), rel=0.1)
    assert (record["clipped_at_g"], record["not_worn_s"]) == (2, 5400)
    assert bouts.inspect(make_frame(moving))[0]["clipped_samples"] == 0


def test_inspect_names_an_axis_that_is_out_of_range():
    xyz = np.random.default_rng(0).normal([0, 0, 1], 0.02, (9000, 3))
    xyz[3000:4200, 1] += 2.8
    (record,) = bouts.inspect(make_frame(xyz))
    (fault,) = record["faults"]
    assert (fault["axis"], fault["kind"], fault["start"], fault["end"]) == (
        "y",
        "out of range",
        300,
        420,
    )
    assert any("The axis y is out of range for 2 min" in note for note in record["notes"])


@pytest.mark.parametrize("names", ["abc", "xyzb"])
def test_inspect_names_a_channel_with_a_gap_of_its_own(names):
    values = np.random.default_rng(0).normal(0.58, 0.02, (400, len(names)))
    values[120:240, names.index("b")] = np.nan
    frame = pl.DataFrame(values, list(names), orient="row").with_columns(time=np.arange(400) / 20)
    (record,) = bouts.inspect(frame)
    assert record["channel_gaps"] == {"b": {"count": 1, "duration_s": 6}}
    assert record["gaps"] == []


def test_inspect_reports_a_home_outage_as_a_gap():
    events = bouts.simulate_home(days=6)
    elapsed_h = (pl.col("time") - pl.col("time").min()).dt.total_minutes() / 60
    assert bouts.inspect(events)[0]["gaps"] == []
    (gap,) = bouts.inspect(events.filter(~elapsed_h.is_between(50, 90)))[0]["gaps"]
    assert gap["cause"] == "periodic sensors silent"
    assert gap["duration_s"] == pytest.approx(40 * 3600, rel=0.02)
