from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import bouts
from tests.conftest import QUICK_SETTINGS
from tests.streaming import predict_by_stream, split_frame

XYZ, TIME = pl.col("x", "y", "z"), pl.col("time")
WINDOW_SETTINGS = [
    {},
    {"window": "1.3s", "step": "3.1s", "rate_hz": 30, "context.delay": "0s", "context.past": "0s"},
    {"step": "100ms", "rate_hz": 20, "classifier.rounds": 5},
]


@pytest.fixture(scope="module")
def irregular_samples(held_out_samples):
    """In m/s², with jitter, a dropout, gaps, a segment shorter than a window, filler and nulls."""
    jitter_s = np.random.default_rng(0).uniform(0, 0.015, len(held_out_samples))
    is_dropped = [TIME.is_between(*span) for span in ((10, 10.3), (20, 23), (24, 26.2), (28.6, 31))]
    return (
        held_out_samples.with_columns(TIME + jitter_s, XYZ * 9.80665 * ~TIME.is_between(50, 53))
        .with_columns(x=pl.when(~TIME.is_between(70, 70.1)).then("x"))
        .filter(~pl.any_horizontal(is_dropped))
    )


@pytest.fixture(scope="module", params=WINDOW_SETTINGS)
def any_model(request, activity_samples):
    return bouts.train(activity_samples, evaluate=False, settings=QUICK_SETTINGS | request.param)


def convert_to_chunk(frame):
    time_ns = np.rint(frame["time"].to_numpy() * 1e9).astype(int)
    return bouts.Chunk(time_ns, frame.drop("time").to_numpy())


@given(split_indices=st.lists(st.integers(0, 4100), max_size=50))
def test_stream_equals_predict_for_any_chunking(any_model, irregular_samples, split_indices):
    actual = predict_by_stream(any_model, split_frame(irregular_samples, split_indices))
    assert_frame_equal(actual, any_model.predict(irregular_samples), check_exact=True)


def test_stream_equals_predict_for_single_samples(any_model, irregular_samples):
    samples = irregular_samples.head(1700)
    assert predict_by_stream(any_model, samples.iter_slices(1)).equals(any_model.predict(samples))


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.to_pandas,
        pl.DataFrame.to_numpy,
        lambda frame: frame.to_dict(as_series=False),
        convert_to_chunk,
    ],
)
def test_push_takes_every_type_of_chunk(model, held_out_samples, convert):
    frames = split_frame(held_out_samples.select("time", "x", "y", "z"), [70, 2000])
    assert predict_by_stream(model, map(convert, frames)).equals(model.predict(held_out_samples))


def test_bouts_cover_exactly_the_observed_time(model, irregular_samples):
    table = model.predict(irregular_samples)
    before_gaps = table.filter(pl.col("end") != pl.col("start").shift(-1, fill_value=-1))
    assert before_gaps["end"].to_list() == pytest.approx([20, 28.6, 50, 90], abs=0.03)
    assert (table["end"] > table["start"]).all()
    assert (table["end"] - table["start"]).sum() == pytest.approx(90 - 3 - 3.2 - 2.4 - 3, abs=0.1)


@pytest.mark.parametrize("rate_hz", [25, 50, 200])
def test_a_window_does_not_depend_on_samples_after_decided_at(model, rate_hz):
    frame = bouts.simulate_activity(1, 60, rate_hz)
    complete = model.predict(frame, windows=True)
    assert (complete["decided_at"] - complete["end"]).max() <= 4
    for decided_s in complete["decided_at"][[0, 17, 30]]:
        truncated = model.predict(frame.filter(decided_s >= TIME), windows=True)
        expected = complete.filter(pl.col("decided_at") <= decided_s)
        assert truncated.head(len(expected)).equals(expected)


def test_current_is_the_open_bout_and_advance_past_max_gap_ends_it(model, held_out_samples):
    start = datetime(2024, 5, 1, tzinfo=UTC)
    time = start + pl.duration(milliseconds=(TIME * 1000).round())
    frame = held_out_samples.head(1500).with_columns(time=time)
    stream = model.stream(subject="p1")
    assert stream.current is None
    completed = stream.push(frame)
    assert (stream.current.subject, stream.current.start) == ("p1", completed["end"][-1])
    assert stream.current.end == start + timedelta(seconds=25.5)
    assert stream.advance(start + timedelta(seconds=30.3)).is_empty()
    remaining = stream.advance(start + timedelta(seconds=31))
    assert stream.current is None
    expected = model.predict(frame).drop("subject")
    assert pl.concat([completed, remaining]).drop("subject").equals(expected)
    assert (len(stream.push(frame.tail(10))), stream.late_samples) == (0, 10)
    with pytest.raises(bouts.InputError, match=r"form(at)? of the chunks"):
        stream.advance(40)


@pytest.mark.parametrize(
    ("make_chunks", "message"),
    [
        (lambda frame: [frame.drop("z")], "lacks the channels z"),
        (lambda frame: [frame[:99], frame[99:].drop("z")], "lacks the columns z"),
        (lambda frame: [frame.with_columns(subject=TIME > 9)], "a stream for each"),
        (lambda frame: [frame.with_columns(XYZ * 256)], "counts_per_g"),
        (lambda frame: [frame.with_columns(XYZ.diff())], "without gravity"),
        (lambda _: [bouts.Chunk(np.arange(5), np.ones((5, 2)))], "samples by x, y, z"),
        (lambda _: ["walk.csv"], "A chunk is a frame"),
    ],
)
def test_push_rejects_an_invalid_chunk(model, held_out_samples, make_chunks, message):
    with pytest.raises(bouts.InputError, match=message):
        predict_by_stream(model, make_chunks(held_out_samples))


def test_push_raises_after_close(model, held_out_samples):
    stream = model.stream()
    assert stream.close().columns == model.predict(held_out_samples).columns
    with pytest.raises(bouts.InputError, match="closed"):
        stream.push(held_out_samples)
