"""Fall detectors, from samples to the output table."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.spatial.transform import Rotation

import bouts
from bouts.data.sensors import AXES
from tests.falls import (
    DETECTOR_NAMES,
    TIME,
    get_detector,
    get_held_out_falls,
    get_training_falls,
    make_episode,
    make_frame,
)
from tests.streaming import predict_by_stream, split_frame


@pytest.fixture(scope="module")
def samples():
    return get_held_out_falls()


@pytest.fixture(scope="module", params=DETECTOR_NAMES)
def detector(request):
    return get_detector(request.param)


def test_predict_gives_exactly_one_row_per_fall(detector, samples):
    table = detector.predict(samples)
    impacts_s = samples.filter(TIME % 16 == 8, label="fall")["time"]
    assert table["start"].to_list() == pytest.approx(impacts_s.to_list(), abs=0.11)
    assert table.select("label", "kind", "stayed_down").unique().rows() == [("fall", None, True)]
    assert (table["decided_at"] - table["start"]).max() <= 5


def test_predict_without_falls_gives_an_empty_table_with_all_columns(detector, samples):
    table = detector.predict(samples.head(200))
    assert (len(table), table.schema) == (0, detector.predict(samples).schema)


@given(seed=st.integers(0, 999))
def test_detections_are_invariant_to_rotation(detector, samples, seed):
    xyz = samples.select(AXES).to_numpy(writable=True)
    rotated = make_frame(Rotation.random(rng=seed).apply(xyz))
    expected = detector.predict(samples.drop("subject"))
    assert_frame_equal(detector.predict(rotated), expected, abs_tol=0.02)


def test_a_smaller_sensor_range_or_lower_rate_gives_the_same_falls(samples):
    detector = bouts.load("falls")
    expected = detector.predict(samples)["start"].to_list()
    for degraded in (samples.with_columns(pl.col(AXES).clip(-2, 2)), samples.gather_every(2)):
        assert detector.predict(degraded)["start"].to_list() == pytest.approx(expected, abs=0.2)


@given(split_indices=st.lists(st.integers(0, 12_000), max_size=40))
def test_stream_equals_predict_for_any_chunking(detector, samples, split_indices):
    with_gaps = samples.filter(TIME % 37 > 3)
    actual = predict_by_stream(detector, split_frame(with_gaps, split_indices))
    assert_frame_equal(actual, detector.predict(with_gaps), check_exact=True)


@pytest.mark.parametrize("name", ["dropping the phone", "jumping", "lying down"])
def test_movements_that_resemble_a_fall_are_not_detected(detector, name):
    assert detector.predict([make_episode(name, seed) for seed in range(20)]).is_empty()


def test_predict_rejects_data_without_gravity(detector, samples):
    with pytest.raises(bouts.InputError, match="without gravity"):
        detector.predict(samples.with_columns(pl.col(AXES).diff()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"events": "FOL"}, "None of the labels .*jumping.* marks a fall"),
        ({"window": "2s"}, r"5\.5s"),
        ({"rate_hz": 25}, "rate_hz of 10"),
        ({"magnitude": True}, "no magnitude"),
    ],
)
def test_train_rejects_invalid_detector_settings(samples, settings, message):
    with pytest.raises(bouts.InputError, match=message):
        bouts.train(samples, "falls", settings=settings)


def test_falls_2020_has_59_features_and_its_stream_equals_predict(samples):
    model = bouts.train(get_training_falls(), "falls-2020", evaluate=False)
    names = model.feature_names
    frequency_count = sum("spectral" in name or "dominant" in name for name in names)
    hjorth_count = sum("hjorth" in name for name in names)
    assert (len(names), frequency_count, hjorth_count) == (59, 7, 18)
    chunks = split_frame(samples, [1, 2, 77, 5000])
    assert predict_by_stream(model, chunks).equals(model.predict(samples))
    assert set(model.predict(samples, windows=True)["label"]) > {"fall", "jumping"}
