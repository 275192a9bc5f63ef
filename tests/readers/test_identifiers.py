"""Several sensors or subjects in one table are never pooled. All data is simulated."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bouts

ROW_COUNT = 300
ORDERS = {
    "same times": lambda frame: frame.sort("time", maintain_order=True),
    "offset times": lambda frame: frame.with_columns(
        time=pl.col("time") + 0.01 * (pl.int_range(pl.len()) >= ROW_COUNT)
    ).sort("time"),
    "batches": lambda frame: frame.sort(pl.col("time") // 0.5, maintain_order=True),
    "blocks": lambda frame: frame,
    "one after another": lambda frame: frame.with_columns(time=pl.int_range(pl.len()) / 50),
}


def simulate_signals(heading, names, order="same times"):
    """Return one signal for each of `names`. Gravity is on z in the first, and on y after that."""
    time = np.arange(ROW_COUNT) / 50
    frames = [
        pl.DataFrame({"time": time, "x": 0.2 * np.sin(7 * time + index)}).with_columns(
            pl.lit(name).alias(heading), y=float(index > 0), z=float(index == 0)
        )
        for index, name in enumerate(names)
    ]
    return ORDERS[order](pl.concat(frames))


def assert_separate(data):
    assert [(item.row_count, item.rate_hz) for item in data] == [(ROW_COUNT, 50)] * 2
    assert [set(item.samples(["z"]).values[:, 0]) for item in data] == [{1}, {0}]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("heading", ["Tag ID", "collar", "sheep_no", "deviceId"])
def test_subject_column_is_found_by_heading(write_file, heading, order):
    data = bouts.read(write_file("a.csv", simulate_signals(heading, [7, 12], order).write_csv()))
    assert_separate(data)
    assert [recording.subject for recording in data] == ["7", "12"]


@pytest.mark.parametrize("order", ["same times", "offset times", "batches"])
@pytest.mark.parametrize("names", [["p", "q"], [1, 2]])
def test_interleaved_signals_are_split_by_any_column(names, order):
    frame = simulate_signals("Quelle", names, order)
    assert_separate(bouts.read(frame))
    data = bouts.read(frame, columns={"subject": "Quelle"})
    assert [recording.subject for recording in data] == list(map(str, names))


def test_devices_of_one_subject_are_recordings():
    frame = simulate_signals("device", ["p", "q"])
    for data in (
        bouts.read(frame.with_columns(subject=pl.lit("ann"))),
        bouts.read(frame, subject="ann"),
        bouts.read(frame, columns={"recording": "device"}),
    ):
        assert_separate(data)
        assert len({recording.subject for recording in data}) == 1


def test_columns_that_identify_nothing_do_not_split(write_file):
    frame = simulate_signals("device", ["p"]).with_columns(
        counter=pl.int_range(pl.len()) % 4, tag=pl.int_range(pl.len()) // 50
    )
    (recording,) = bouts.read(write_file("a.csv", frame.write_csv()))
    assert (recording.subject, recording.name, recording.row_count) == ("a", "a", ROW_COUNT)


@pytest.mark.parametrize("order", ["same times", "batches", "blocks"])
def test_placements_are_joined_as_sensors(write_file, order):
    frame = simulate_signals("sensor", ["Wrist", "Thigh"], order)
    path = write_file("ann.csv", frame.write_csv())
    (recording,) = bouts.read(path)
    assert (recording.subject, recording.row_count) == ("ann", ROW_COUNT)
    assert_allclose(recording.samples(["y", "z", "wrist_z"]).values, [[1, 0, 1]] * ROW_COUNT)
    assert bouts.read(path, channels=["x", "y", "z"])[0].unread_sensors == ("wrist",)


def test_quantities_are_joined_as_sensors(write_file):
    frame = simulate_signals("type", ["ACC", "GYRO", "MAG"])
    path = write_file("ann.csv", frame.write_csv())
    (recording,) = bouts.read(path, gyro_unit="rad/s")
    assert_allclose(recording.samples(["z", "gyro_y"]).values, [[1, 1]] * ROW_COUNT)
    assert "The rows of the sensors MAG were left out." in recording.notes
    (recording,) = bouts.read(path, channels=["x", "y", "z"])
    assert (recording.subject, recording.row_count) == ("ann", ROW_COUNT)


@pytest.mark.parametrize("order", ["same times", "offset times", "batches"])
def test_interleaved_signals_without_identifier_are_rejected(order):
    frame = simulate_signals("source", ["p", "q"], order).drop("source")
    with pytest.raises(bouts.InputError, match=r'alternate between 2 signals.*"recording": ""'):
        bouts.read(frame)
    assert bouts.read(frame, columns={"recording": ""})[0].row_count == 2 * ROW_COUNT


@pytest.mark.parametrize("order", ["same times", "offset times"])
@pytest.mark.parametrize("names", [["p", "q"], [11, 12]])
def test_cycle_of_names_splits_similar_signals(names, order):
    data = bouts.read(simulate_signals("unit", names, order).with_columns(x=0.0, y=0.0, z=1.0))
    assert [(item.name, item.rate_hz) for item in data] == [(str(name), 50) for name in names]


@pytest.mark.parametrize("names", [["left", "right"], ["acc1", "acc2"]])
def test_sensors_without_a_placement_are_recordings_of_one_subject(write_file, names):
    data = bouts.read(write_file("ann.csv", simulate_signals("sensor", names).write_csv()))
    assert_separate(data)
    assert {recording.subject for recording in data} == {"ann"}


def test_linear_acceleration_rows_are_left_out(write_file):
    frame = simulate_signals("type", ["TYPE_ACCELEROMETER", "TYPE_LINEAR_ACCELERATION"], "blocks")
    (recording,) = bouts.read(write_file("ann.csv", frame.write_csv()))
    assert (recording.subject, set(recording.samples(["z"]).values[:, 0])) == ("ann", {1})


@pytest.mark.parametrize(
    ("heading", "names"), [("position", ["back", "side"]), ("type", ["leg raise", "arm raise"])]
)
def test_postures_and_exercises_are_no_placements(write_file, heading, names):
    frame = simulate_signals(heading, names, "one after another")
    (recording,) = bouts.read(write_file("a.csv", frame.write_csv()))
    assert recording.row_count == 2 * ROW_COUNT


def test_milliseconds_beside_rounded_times_are_no_identifier():
    rows = np.arange(ROW_COUNT)
    columns = {"time": rows // 10, "part": rows % 10 * 100, "x": np.sin(rows * np.pi / 5)}
    (recording,) = bouts.read(pl.DataFrame(columns).with_columns(y=0.0, z=1.0))
    assert (recording.row_count, recording.rate_hz) == (ROW_COUNT, 10)


def test_a_vibration_at_half_the_sample_rate_is_one_signal():
    rows = np.arange(ROW_COUNT)
    frame = pl.DataFrame({"time": rows / 10, "x": 0.1 * (-1) ** rows, "y": 0.0, "z": 1.0})
    assert bouts.read(frame)[0].row_count == ROW_COUNT


def test_a_frame_with_common_headings_is_attributed_to_no_maker():
    frame = simulate_signals("source", ["p"]).drop("source")
    (recording,) = bouts.read(frame.rename({axis: f"acc_{axis}" for axis in "xyz"}))
    assert not any("format" in note for note in recording.notes)
