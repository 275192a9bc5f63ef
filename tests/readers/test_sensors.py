"""Further accelerometers and gyroscopes: their units, joining their files, and streams."""

import zipfile

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bouts
from bouts.data.recordings import Chunk, FeatureTable, SignalRecording
from bouts.data.sensors import AXES, STANDARD_GRAVITY, Sensor
from bouts.readers import assembly
from bouts.readers.chunks import ChunkReader
from bouts.readers.dataset import load_dataset
from bouts.readers.merging import SensorMerger, concatenate_chunks
from bouts.readers.options import ReadOptions

GYRO = ("gyro_x", "gyro_y", "gyro_z")
WRIST = ("wrist_x", "wrist_y", "wrist_z")
DEG_PER_RAD = 180 / np.pi
UNIX_S = 1_700_000_000
GYRO_SENSOR = Sensor(
    name="gyro", quantity="angular_velocity", unit="rad/s", channels=GYRO, has_gravity=False
)
IMU_SENSORS = (Sensor(), GYRO_SENSOR)
# The amplitude of the tilt in rad, its frequency in Hz, and the linear acceleration in g.
MOVEMENTS = {
    "slow": (0.25, 0.2, 0.0),
    "walking": (0.15, 1.0, 0.25),
    "vigorous": (0.7, 2.5, 0.8),
    "still": (0.0, 1.0, 0.0),
}


def simulate_imu(movement="walking", duration_s=20, rate_hz=50, start_s=0.0, bias=0.0):
    """Return a sensor that tilts about its y axis, in g and rad/s."""
    amplitude, frequency_hz, linear_g = MOVEMENTS[movement]
    time = start_s + np.arange(round(duration_s * rate_hz)) / rate_hz
    phase = 2 * np.pi * frequency_hz * (time % 1000)
    tilt, magnitude = amplitude * np.sin(phase), 1 + linear_g * np.sin(2 * phase)
    zeros = np.zeros(len(time))
    rate = -amplitude * 2 * np.pi * frequency_hz * np.cos(phase)
    values = [magnitude * np.sin(tilt), zeros, magnitude * np.cos(tilt), zeros + bias, rate, zeros]
    values += np.random.default_rng(0).normal(0, 0.002, (6, len(time)))
    return pl.DataFrame({"time": time} | dict(zip((*AXES, *GYRO), values, strict=True)))


def simulate_axes(*arguments, **keywords):
    return simulate_imu(*arguments, **keywords).drop(GYRO)


def simulate_gyro_as_axes(scale=1.0, **keywords):
    frame = simulate_imu(**keywords).select("time", pl.col(GYRO) * scale)
    return frame.rename(dict(zip(GYRO, AXES, strict=True)))


def add_triple(frame, template, scale=1.0, channels=AXES):
    """Add scaled copies of `channels`, under headings such as `wrist_{}`."""
    pairs = zip(AXES, channels, strict=True)
    return frame.with_columns(
        (pl.col(name) * scale).alias(template.format(axis)) for axis, name in pairs
    )


def scale_gyro(frame, scale=DEG_PER_RAD):
    return frame.with_columns(pl.col(GYRO) * scale)


def get_units(recording):
    return {sensor.name: sensor.unit for sensor in recording.sensors}


def get_gyro_scale(recording):
    return recording.conversions["gyro"].scale


def read_stream(frame, chunk_size, sensors=IMU_SENSORS, **options):
    channels = [name for sensor in sensors for name in sensor.channels]
    reader = ChunkReader(channels, sensors, 10**9, ReadOptions(**options))
    chunks = [*map(reader.read, frame.iter_slices(chunk_size)), reader.flush()]
    return concatenate_chunks(filter(None, chunks))


@pytest.fixture
def write_frames(write_file, tmp_path):
    """A function that writes frames by relative path, and returns their directory."""

    def write_all(frames):
        for name, frame in frames.items():
            write_file(f"study/{name}", frame.write_csv())
        return tmp_path / "study"

    return write_all


@pytest.mark.parametrize(
    ("template", "scale", "channel", "options"),
    [
        ("wrist_{}", 1, "wrist_x", {}),
        ("wrist_{}", STANDARD_GRAVITY, "wrist_x", {}),
        ("wrist_{} (m/s2)", STANDARD_GRAVITY, "wrist_x", {}),
        ("Wrist Acc {} (m/s²)", STANDARD_GRAVITY, "wrist_acc_x", {}),
        ("wrist_{}_m_s2", STANDARD_GRAVITY, "wrist_x_m_s2", {}),
        ("wrist_{}_mg", 1000, "wrist_x_mg", {}),
        ("wrist_{} [mg]", 1000, "wrist_x", {}),
        ("wrist_{}", 1000, "wrist_x", {"unit": "mg"}),
        ("wrist_{}", 256, "wrist_x", {"counts_per_g": 256}),
    ],
)
def test_further_accelerometer_is_converted_to_g(template, scale, channel, options, tmp_path):
    frame = add_triple(simulate_axes(), template, scale).rename(
        {axis: f"{axis} (g)" for axis in AXES}
    )
    expected = frame["x (g)"].to_numpy()
    data = bouts.read(frame, **options)
    assert get_units(data[0]) == {"acceleration": "g", "wrist": "g"}
    assert_allclose(data[0].samples([channel]).values[:, 0], expected)
    assert_allclose(data[0].keep_sensors([]).samples([channel]).values[:, 0], expected * scale)
    assert_allclose(
        bouts.read(frame, channels=WRIST, **options)[0].samples().values[:, 0], expected
    )
    bouts.convert(data, tmp_path / "tidy.csv")
    assert_allclose(bouts.read(tmp_path / "tidy.csv")[0].samples().values, data[0].samples().values)
    sensors = (Sensor(), Sensor(name="wrist", placement="wrist", channels=WRIST))
    assert_allclose(read_stream(frame, 37, sensors, **options).values[:, 3], expected)


@pytest.mark.parametrize(
    ("template", "scale", "expected"),
    [
        ("wrist_{}", 1000, {"wrist": None}),
        ("wrist_acc_{}", 256, {"wrist": None}),
        ("wrist_{}", 35, {}),
        ("wrist_{} (m)", 1, {}),
        ("wrist_{}_mm", 1000, {}),
        ("mag_{}", 1, {}),
        ("{} (uT)", 1, {}),
    ],
)
def test_triple_of_unknown_unit_or_other_quantity_is_not_converted(template, scale, expected):
    (recording,) = bouts.read(add_triple(simulate_axes(), template, scale))
    assert get_units(recording) == {"acceleration": "g"} | expected
    assert recording.samples().values[:, 3:].max() > 0.9 * scale


@pytest.mark.parametrize("movement", ["slow", "walking", "vigorous"])
@pytest.mark.parametrize("scale", [1, DEG_PER_RAD])
def test_gyro_unit_is_inferred_in_batches_and_streams(movement, scale):
    frame = simulate_imu(movement)
    (recording,) = bouts.read(scale_gyro(frame, scale))
    assert_allclose(recording.samples(GYRO).values, frame.select(GYRO))
    assert any("taken as deg/s" in note for note in recording.notes) == (scale != 1)
    for chunk_size in (7, 10_000):
        streamed = read_stream(scale_gyro(frame, scale), chunk_size)
        assert_array_equal(streamed.values, recording.samples().values)


def test_still_gyroscope_uses_its_bias_then_other_recordings_then_rad_s():
    assert get_gyro_scale(bouts.read(scale_gyro(simulate_imu("still", bias=0.02)))[0]) < 1
    assert get_gyro_scale(bouts.read(simulate_imu("still", bias=0.02))[0]) == 1
    still = scale_gyro(simulate_imu("still"))
    (recording,) = bouts.read(still)
    assert (get_gyro_scale(recording), "gyro_unit" in recording.notes[-1]) == (1, True)
    assert get_gyro_scale(bouts.read(still, gyro_unit="dps")[0]) < 1
    frames = [still, scale_gyro(simulate_imu())]
    data = bouts.read(
        pl.concat(frame.with_columns(recording=index) for index, frame in enumerate(frames))
    )
    assert [get_gyro_scale(recording) < 1 for recording in data] == [True, True]


def test_raw_gyroscope_counts_have_no_unit_and_are_rejected_by_a_stream():
    frame = simulate_imu().with_columns((pl.col(GYRO) * DEG_PER_RAD * 16.4).round())
    assert get_units(bouts.read(frame)[0])["gyro"] is None
    with pytest.raises(bouts.InputError, match="neither rad/s nor deg/s"):
        read_stream(frame, 50)


@pytest.mark.parametrize(
    ("template", "channel", "sensor", "is_converted_by_loader"),
    [
        ("gyro_{} [dps]", "gyro_x", "gyro", True),
        ("Gyroscope {} (°/s)", "gyro_x", "gyro", True),
        ("wrist_gyro_{} (deg/s)", "wrist_gyro_x", "wrist_gyro", True),
        ("gyro_{} (deg/sec)", "gyro_x", "gyro", False),
        ("wrist_gyro_{}_dps", "wrist_gyro_x_dps", "wrist_gyro", False),
    ],
)
def test_gyro_unit_in_heading_is_used(template, channel, sensor, is_converted_by_loader):
    frame = simulate_imu("still").rename(dict(zip(GYRO, "abc", strict=True)))
    (recording,) = bouts.read(add_triple(frame, template, DEG_PER_RAD, "abc").drop(*"abc"))
    assert_allclose(recording.samples([channel]).values[:, 0], frame["a"])
    conversion = recording.conversions[sensor]
    assert (conversion.scale == 1, conversion.is_inferred) == (is_converted_by_loader, False)


def test_stream_assumes_rad_s_after_timeout_until_movement_decides():
    frame = scale_gyro(pl.concat([simulate_imu("still", 14), simulate_imu(start_s=14)]))
    values = read_stream(frame, 11).values
    assert_array_equal(values, read_stream(frame, 10_000).values)
    assert_array_equal(values[:700, 3:], frame.select(GYRO)[:700])
    assert_allclose(values[800:, 3:] * DEG_PER_RAD, frame.select(GYRO)[800:])
    reader = ChunkReader([*AXES, *GYRO], IMU_SENSORS, 10**9, ReadOptions())
    assert (reader.read(frame[:490]), len(reader.read(frame[490:510]).time_ns)) == (None, 510)


def test_convert_marks_a_gyroscope_only_if_its_unit_would_be_inferred_wrongly(tmp_path):
    for frame, is_marked in ((simulate_imu(), False), (simulate_imu("still", bias=2.0), True)):
        bouts.convert(scale_gyro(frame), path := tmp_path / "tidy.csv", gyro_unit="deg/s")
        assert ("converted_sensors" in pl.read_csv(path).columns) == is_marked
        assert_allclose(bouts.read(path)[0].samples().values, frame.drop("time"))


def test_sensors_option_reads_sensors_in_addition_to_channels():
    frame = add_triple(add_triple(simulate_imu(), "wrist_{}"), "elbow_{}", 35)
    data = bouts.read(frame, channels=AXES)
    assert (data[0].channels, data[0].unread_sensors) == (AXES, ("gyro", "wrist"))
    (recording,) = load_dataset(data, {"channels": AXES, "sensors": "wrist,ankle"})
    assert (recording.channels, recording.unread_sensors) == ((*AXES, *WRIST), ("gyro",))
    assert recording.digest == data[0].digest
    (record,) = bouts.inspect(recording)
    assert (record["unread_sensors"], record["sensors"][1]) == (
        ["gyro"],
        {
            "name": "wrist",
            "quantity": "acceleration",
            "unit": "g",
            "placement": "wrist",
            "channels": list(WRIST),
        },
    )
    with pytest.raises(bouts.InputError, match=r'sensors gyro, wrist; .*"sensors": "all"'):
        bouts.read(frame.drop(AXES), channels=AXES)
    (recording,) = bouts.read(frame.drop(AXES), channels=AXES, sensors="all")
    assert get_units(recording) == {"gyro": "rad/s", "wrist": "g"}


def test_table_with_all_requested_channels_is_a_signal():
    frame = simulate_axes().rename({"x": "vedba", "y": "scay", "z": "depth"})
    assert isinstance(bouts.read(frame, channels="vedba,scay")[0], SignalRecording)
    assert isinstance(bouts.read(frame, channels=AXES)[0], FeatureTable)


@pytest.mark.parametrize(
    ("thigh", "wrist", "pattern"),
    [
        ("thigh/s01.csv", "wrist/s01.csv", None),
        ("s01_thigh.csv", "s01_wrist.csv", None),
        ("s01_thigh.csv", "s01_wrist.csv", "{subject}.csv"),
        ("Thigh-s01.csv", "Wrist-s01.csv", None),
        ("s01/thigh_acc.csv", "s01/wrist_acc.csv", None),
        ("s01_thigh.csv", "s01_wrist.csv", "{subject}_{sensor}.csv"),
    ],
)
def test_files_of_two_placements_are_joined(write_frames, monkeypatch, thigh, wrist, pattern):
    monkeypatch.setattr(assembly, "_CHUNK_ROW_COUNT", 90)
    wrist_frame = simulate_axes("slow", 18, 80, UNIX_S + 1).with_columns(
        pl.col(AXES) * STANDARD_GRAVITY
    )
    wrist_frame = wrist_frame.filter(~pl.col("time").is_between(UNIX_S + 8, UNIX_S + 10, "none"))
    directory = write_frames({thigh: simulate_axes(start_s=UNIX_S), wrist: wrist_frame})
    data = bouts.read(directory, pattern=pattern)
    (recording,) = data
    assert (recording.subject, recording.name, recording.channels) == (
        "s01",
        "s01",
        (*AXES, *WRIST),
    )
    assert [sensor.placement for sensor in recording.sensors] == ["thigh", "wrist"]
    assert [part.primary_sensor.placement for part in recording.parts] == ["thigh", "wrist"]
    assert "Joined 2 files" in data.notes[0]
    assert "wrist_x, wrist_y and wrist_z were taken as m/s²" in recording.notes[-1]
    values = recording.samples(["wrist_x", "x"]).values[:, 0]
    time = np.arange(1000) / 50
    is_covered = (time >= 1) & (time < 19) & ((time <= 8) | (time >= 10))
    assert_array_equal(np.isfinite(values), is_covered)
    expected = simulate_axes("slow", start_s=UNIX_S)["x"].to_numpy()
    assert_allclose(values[is_covered], expected[is_covered], atol=0.015)
    (primary,) = bouts.read(directory, pattern=pattern, channels=AXES)
    assert (primary.channels, primary.unread_sensors) == (AXES, ("wrist",))
    for options in ({"channels": (*AXES, *WRIST)}, {"channels": AXES, "sensors": "wrist"}):
        (requested,) = bouts.read(directory, pattern=pattern, **options)
        assert_array_equal(requested.samples().values, recording.samples().values)
    with pytest.raises(bouts.InputError, match="lacks the channels gyro_x"):
        bouts.read(directory, pattern=pattern, channels=(*AXES, *GYRO))


@pytest.mark.parametrize("has_gyro_headings", [False, True])
def test_gyroscope_file_is_joined_and_never_read_as_acceleration(write_frames, has_gyro_headings):
    gyro = simulate_gyro_as_axes(DEG_PER_RAD, movement="slow", rate_hz=100)
    gyro = gyro.rename(dict(zip(AXES, GYRO, strict=True))) if has_gyro_headings else gyro
    directory = write_frames({"acc.csv": simulate_axes("slow"), "gyro.csv": gyro})
    expected = simulate_imu("slow").drop("time")
    for data in (directory, [directory / "gyro.csv", directory / "acc.csv"]):
        primary = bouts.read(data, channels=AXES)
        assert ([item.unread_sensors for item in primary], primary.notes) == ([("gyro",)], ())
        for (recording,) in (
            bouts.read(data),
            bouts.read(data, channels=(*AXES, *GYRO)),
            load_dataset(primary, {"channels": AXES, "sensors": "all"}),
        ):
            assert_allclose(recording.samples().values, expected, atol=0.015)
    assert bouts.read(directory / "gyro.csv")[0].channels == GYRO
    with pytest.raises(bouts.InputError, match="lacks the channels x, y, z"):
        bouts.read(directory / "gyro.csv", channels=AXES)


def test_placements_are_named_consistently_across_recordings(write_frames, write_file):
    imu = simulate_imu(start_s=UNIX_S)
    names = ("a_left_wrist.csv", "a_RightWrist.csv", "a_hip.csv", "b_left_wrist.csv")
    directory = write_frames(dict.fromkeys(names, imu))
    labels = write_file("labels.csv", f"recording,start,end,label\na,{UNIX_S},{UNIX_S + 5},walk\n")
    joined, single = bouts.read(directory, labels)
    assert [(sensor.name, sensor.placement) for sensor in joined.sensors[:4]] == [
        ("acceleration", "hip"),
        ("gyro", "hip"),
        ("left_wrist", "left_wrist"),
        ("left_wrist_gyro", "left_wrist"),
    ]
    assert [len(item.labels) for item in (joined, *joined.parts)] == [1] * 4
    assert (single.name, single.primary_sensor, single.parts[0].channels) == (
        "b",
        None,
        (*AXES, *GYRO),
    )
    data = load_dataset(
        bouts.read(directory, channels=AXES), {"channels": AXES, "sensors": "left_wrist_gyro"}
    )
    assert [list(get_units(recording)) for recording in data] == [
        ["acceleration", "left_wrist_gyro"],
        ["left_wrist", "left_wrist_gyro"],
    ]


@pytest.mark.parametrize(
    ("names", "start_s", "other_start_s", "other_duration_s", "pattern"),
    [
        (("s01_wrist.csv", "s01_hip.csv"), UNIX_S, UNIX_S + 20, 20, None),
        (("s01_wrist.csv", "s02_hip.csv"), UNIX_S, UNIX_S, 20, None),
        (("s01_wrist.csv", "s01_hip.csv"), 0, 0, 30, None),
        (("turn_left.csv", "turn_right.csv"), 0, 0, 20, None),
        (("arm_s01.csv", "leg_s01.csv"), 0, 0, 20, "{label}_{subject}.csv"),
    ],
)
def test_other_times_subjects_and_activities_are_not_joined(
    write_frames, names, start_s, other_start_s, other_duration_s, pattern
):
    frames = (
        simulate_axes(start_s=start_s),
        simulate_axes("slow", other_duration_s, 50, other_start_s),
    )
    data = bouts.read(write_frames(dict(zip(names, frames, strict=True))), pattern=pattern)
    assert [(recording.channels, recording.parts) for recording in data] == [(AXES, ())] * 2


def test_unjoined_simultaneous_files_give_a_warning_that_a_sensor_field_resolves(write_frames):
    frames = simulate_axes(start_s=UNIX_S), simulate_axes("slow", start_s=UNIX_S)
    directory = write_frames(dict(zip(("s01_unit1.csv", "s01_unit2.csv"), frames, strict=True)))
    with pytest.warns(bouts.InputWarning, match=r"\{sensor\}"):
        assert "same time" in bouts.read(directory, "{subject}_{device}.csv").notes[0]
    for pattern in ("{subject}_{sensor}.csv", "*_{sensor}.csv"):
        (recording,) = bouts.read(directory, pattern)
        assert (recording.name, get_units(recording)) == (
            "s01",
            {"acceleration": "g", "unit2": "g"},
        )


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 60)), max_size=30))
def test_merger_output_does_not_depend_on_chunking(pushes):
    rng = np.random.default_rng(0)
    primary = Chunk(np.arange(300) * 10**8, rng.normal(size=(300, 1)))
    values = np.where(rng.random((400, 2)) < 0.2, np.nan, rng.normal(size=(400, 2)))
    secondary = Chunk(np.cumsum(rng.choice([3, 7, 70], 400, p=[0.5, 0.47, 0.03])) * 10**7, values)
    expected = SensorMerger(1, [2]).merge_chunk(primary, [iter([secondary])])
    merger, offsets, output = SensorMerger(1, [2]), [0, 0], []
    for is_secondary, count in [*pushes, (False, 400), (True, 400)]:
        rows = slice(offsets[is_secondary], offsets[is_secondary] + count)
        offsets[is_secondary] += count
        chunk = Chunk(*(array[rows] for array in (secondary if is_secondary else primary)))
        output.append(merger.push_secondary(0, chunk) if is_secondary else merger.push(chunk))
    assert_array_equal(concatenate_chunks([*output, merger.flush()]).values, expected.values)


def test_merger_stops_waiting_for_a_missing_input():
    merger = SensorMerger(1, [3], max_wait_ns=10**9)
    merged = merger.push(Chunk(np.arange(30) * 10**8, np.ones((30, 1))))
    assert (merged.values.shape, np.isnan(merged.values[:, 1:]).all()) == ((20, 4), True)


@pytest.mark.parametrize(
    "name",
    [
        "sensor_logger/android",
        "sensor_logger/ios",
        "phyphox/ios_semicolon/Accelerometer.csv",
        "physics_toolbox/multi_comma.csv",
        "metamotion/A-bench*",
    ],
)
def test_apps_add_their_gyroscope_on_request(shared_directory, name):
    data = bouts.read(shared_directory / "formats" / name, channels=AXES)
    assert [recording.unread_sensors for recording in data] == [("gyro",)]
    (recording,) = load_dataset(data, {"channels": AXES, "sensors": "all"})
    assert get_units(recording) == {"acceleration": "g", "gyro": "rad/s"}
    assert (recording.digest, recording.unread_sensors) == (data[0].digest, ())
    assert 0 < np.nanmax(recording.samples(GYRO).values) < 20


@pytest.mark.parametrize("scale", [1, DEG_PER_RAD])
def test_gyro_unit_of_each_real_trial_is_inferred(shared_directory, scale):
    frame = scale_gyro(pl.read_parquet(shared_directory / "data/spsw/samples.parquet"), scale)
    trials = frame.partition_by("subject", "recording")
    for recording in (*bouts.read(frame), *bouts.read(trials)):
        assert get_gyro_scale(recording) == pytest.approx(1 / scale)
    for trial in trials:
        assert_allclose(
            read_stream(trial, 300).values[:, 3:], trial.select(GYRO) / scale, rtol=1e-5
        )


def test_gyro_unit_of_real_collars_is_inferred(shared_directory):
    frame = pl.read_parquet(shared_directory / "data/cattle-wasp/imu.parquet")
    for scale in (1, 1 / DEG_PER_RAD):
        scales = [get_gyro_scale(recording) for recording in bouts.read(scale_gyro(frame, scale))]
        assert_allclose(scales, 1 / (DEG_PER_RAD * scale))


def test_sensor_files_in_an_archive_are_joined(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "s01.zip", "w") as archive:
        archive.writestr("acc.csv", simulate_axes().write_csv())
        archive.writestr("gyro.csv", simulate_gyro_as_axes().write_csv())
    data = bouts.read(path, channels=AXES)
    assert (data[0].name, data[0].unread_sensors) == ("s01", ("gyro",))
    (recording,) = bouts.read(path)
    assert (recording.name, recording.channels) == ("s01", (*AXES, *GYRO))


def test_files_whose_headings_name_their_placements_are_joined_without_a_primary(write_frames):
    frames = {
        f"s01_{placement}.csv": add_triple(simulate_axes(), placement + "_{}").drop(AXES)
        for placement in ("ankle", "wrist")
    }
    (recording,) = bouts.read(write_frames(frames), channels=AXES, sensors="all")
    assert get_units(recording) == {"ankle": "g", "wrist": "g"}


def test_real_joint_positions_are_no_sensors_but_a_real_wrist_always_is(shared_directory):
    arms = bouts.read(
        shared_directory / "data/mocap-arm/arms.parquet", columns={"recording": "clip+side"}
    )
    assert not any(recording.sensors for recording in arms)
    frame = (
        pl.read_parquet(shared_directory / "data/selfback/samples.parquet")
        .fill_nan(None)
        .drop_nulls(WRIST)
    )
    clips = frame.with_columns(pl.col(WRIST) * STANDARD_GRAVITY).partition_by(
        "subject", "recording"
    )
    scales = [recording.conversions["wrist"].scale for recording in bouts.read(clips)]
    assert_allclose(scales, 1 / STANDARD_GRAVITY)
