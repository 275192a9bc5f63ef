import tracemalloc

import numpy as np
import polars as pl
import pytest
from scipy.signal import resample_poly

import bouts
from bouts.data.sensors import AXES
from tests.conftest import QUICK_SETTINGS

XYZ, TIME = pl.col(AXES), pl.col("time")
TIME_MS = (TIME * 1000).round().cast(int)


def predict_labels(model, frame):
    return model.predict(frame, windows=True)["label"]


def test_labels_do_not_depend_on_column_order_unit_or_rate(model, held_out_samples):
    expected = predict_labels(model, held_out_samples)
    assert predict_labels(model, held_out_samples.select("z", "y", "x", "time")).equals(expected)
    assert predict_labels(model, held_out_samples.with_columns(XYZ * 9.80665)).equals(expected)
    xyz = resample_poly(held_out_samples.select(AXES), 5, 2, padtype="edge")
    upsampled = pl.DataFrame(xyz, AXES, orient="row").with_columns(time=np.arange(len(xyz)) / 125)
    assert (predict_labels(model, upsampled) == expected).mean() > 0.95


def test_a_model_trained_at_a_low_rate_ignores_high_frequencies(activity_samples, held_out_samples):
    decimated = activity_samples.gather_every(4)
    with pytest.warns(bouts.InputWarning, match="rate_hz is 12"):
        model = bouts.train(decimated, evaluate=False, settings=QUICK_SETTINGS)
    with_tone = held_out_samples.with_columns(XYZ + 0.1 * (TIME * 2 * np.pi * 17).sin())
    expected = predict_labels(model, held_out_samples)
    assert (predict_labels(model, with_tone) == expected).mean() > 0.95


def test_predict_warns_of_data_far_below_the_model_rate(model, held_out_samples):
    with pytest.warns(bouts.InputWarning, match="Far slower than 50 Hz"):
        model.predict(held_out_samples.gather_every(4))


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (TIME + 1.7e9, 1.7e9 + 90),
        (TIME_MS + 1_700_000_000_000, 1_700_000_090_000),
        (
            pl.from_epoch(TIME_MS, "ms").dt.replace_time_zone("Asia/Tokyo"),
            "1970-01-01 00:01:30+09:00",
        ),
    ],
)
def test_output_times_have_the_format_of_the_input(model, held_out_samples, time, expected):
    assert str(model.predict(held_out_samples.with_columns(time=time))["end"][-1]) == str(expected)


def test_filler_and_a_week_without_samples_are_gaps_that_use_no_memory(model, held_out_samples):
    frame = held_out_samples.with_columns(
        XYZ * ~TIME.is_between(10, 70, "left"), TIME + 604_800 * (TIME >= 80)
    )
    model.predict(held_out_samples)  # loads the kernels before memory is traced
    tracemalloc.start()
    table = model.predict(frame)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (table["end"] - table["start"]).sum() == pytest.approx(30)
    assert peak_bytes < 20e6


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda frame: frame.head(40), r"shorter than a window: .* 0\.8 s, and a window needs 1 s"),
        (lambda frame: frame.head(1), "shorter than a window"),
        (lambda frame: frame.head(0), "no usable samples"),
        (lambda frame: frame.with_columns(XYZ * 0), "no usable samples"),
        (lambda frame: frame.gather_every(10), "a sample every 0.2 s, too slow for rate_hz=50"),
        (lambda frame: frame.drop("y"), "lacks the channels y"),
        (lambda frame: frame.with_columns(TIME * 50_000), 'time_unit="ms"'),
        (lambda frame: frame.with_columns((XYZ * 64).round()), "counts_per_g"),
        (lambda frame: frame.with_columns(XYZ - XYZ.rolling_mean(50)), "without gravity"),
    ],
)
def test_predict_rejects_unusable_data_with_the_cause(model, held_out_samples, transform, message):
    with pytest.raises(bouts.InputError, match=message):
        model.predict(transform(held_out_samples))


def test_times_in_milliseconds_give_the_same_bouts(model, held_out_samples):
    in_seconds = model.predict(held_out_samples)
    in_milliseconds = model.predict(held_out_samples.with_columns(TIME * 1000))
    assert in_milliseconds["label"].to_list() == in_seconds["label"].to_list()
    assert in_milliseconds["end"].to_list() == pytest.approx((1000 * in_seconds["end"]).to_list())


@pytest.mark.parametrize("sentinel", [-9999, 1e300, np.inf])
def test_an_out_of_range_value_is_treated_as_missing(model, held_out_samples, sentinel):
    with_sentinel, with_null = (
        held_out_samples.with_columns(x=held_out_samples["x"].clone().scatter(700, value))
        for value in (sentinel, None)
    )
    assert model.predict(with_sentinel).equals(model.predict(with_null))
    assert bouts.inspect(with_sentinel)[0]["gaps"] == []


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda frame: frame.head(9), "recording data2 is shorter"),
        (lambda frame: frame.drop("y"), "recording data2 lacks the channels y"),
    ],
)
def test_an_unusable_recording_is_excluded_with_a_warning_if_others_remain(
    model, held_out_samples, transform, message
):
    data = bouts.read([held_out_samples, transform(held_out_samples)])
    with pytest.warns(bouts.InputWarning, match=message):
        table = model.predict(data)
    assert set(table["recording"]) == {"data1"}


def test_a_column_that_the_recipe_does_not_list_is_not_a_feature(activity_samples, model):
    with_label_code = activity_samples.with_columns(code=pl.col("label").rank("dense"))
    assert bouts.train(with_label_code, settings=QUICK_SETTINGS).scores == model.scores


def test_a_model_trains_on_channels_other_than_acceleration(activity_samples):
    frame = activity_samples.rename({"x": "Left EMG", "y": "right"}).drop("z")
    settings = QUICK_SETTINGS | {"channels": "Left EMG,right"}
    model = bouts.train(frame, evaluate=False, settings=settings)
    assert (predict_labels(model, frame.head(3000)) == frame["label"][50:2951:50]).mean() > 0.9
