"""The tables of loggers, simulated from their makers' descriptions."""

import json
import struct
import zipfile
from datetime import datetime, timedelta
from functools import reduce
from operator import xor

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bouts
from bouts.readers.tables import delimited
from tests import loggers

XYZ = np.array([0.2, -0.3, 0.93]) + np.random.default_rng(0).normal(0, 0.03, (120, 3))
START = datetime(2024, 5, 14, 9)
UNIX_S = 1715677200
SERIAL_DAY = 45426.375
G = 9.80665


def format_time(index, rate_hz=20):
    return (START + timedelta(seconds=index / rate_hz)).isoformat(" ", "milliseconds")


def format_axes(index, scale=1.0, zero=0, decimals=4):
    return [f"{value * scale + zero:.{decimals}f}" for value in XYZ[index]]


def make_rows(header, make_row):
    """Return the rows of `header`, whose cells are separated by bars, and 120 samples."""
    return [line.split("|") for line in header] + [make_row(index) for index in range(len(XYZ))]


def join_rows(rows, separator=","):
    cells = ([f'"{c}"' if separator in str(c) else str(c) for c in row] for row in rows)
    return "".join(separator.join(row) + "\n" for row in cells)


UTC, LOCAL = "2024-05-14 09:00:00+00:00", "2024-05-14 09:00:00"
# The rows of each format, and its expected start and rate in Hz.
TABLES = {
    "movebank": (
        make_rows(
            ["event-id|timestamp|tilt-x|tilt-y|tilt-z|individual-local-identifier"],
            lambda i: [i, format_time(i), *format_axes(i), "A"],
        ),
        UTC,
        20,
    ),
    "ornitela": (
        make_rows(
            [
                "device_id|UTC_datetime|datatype|acc_x|acc_y|acc_z|milliseconds",
                "7|2024-05-14 08:59:58|GPSS|5|5|990|0",
            ],
            lambda i: [7, format_time(i)[:19], "SENSORS", *format_axes(i, 1e3, 0, 0), i % 20 * 50],
        ),
        UTC,
        20,
    ),
    "axy": (
        make_rows(
            ["TagID|Date|Time|accX|accY|accZ|Activity"],
            lambda i: ["T", "14/05/2024", format_time(i)[11:], *format_axes(i), "Active/Dry"],
        ),
        LOCAL,
        20,
    ),
    "hobo": (
        make_rows(
            ["Plot Title: 1", "#|Date|Time, GMT+02:00|X Accel, g|Y Accel, g|Z Accel, g"],
            lambda i: [i, "5/14/24", format_time(i, 1)[11:19], *format_axes(i)],
        ),
        "2024-05-14 09:00:00+02:00",
        1,
    ),
    "msr": (
        make_rows(
            ["*CHANNEL", "TIME|ACC x|ACC y|ACC z", "*UNIT", "|g|g|g", "LIMIT1|0|0|0", "*DATA"],
            lambda i: [format_time(i), *format_axes(i)],
        ),
        LOCAL,
        20,
    ),
    "gulf_coast": (
        make_rows(
            [";Start_time| 2024-05-14| 09:00:00.250", ";Headers| time|Ax|Ay|Az"],
            lambda i: [i / 20, *format_axes(i, 2048, 0, 0)],
        ),
        "2024-05-14 09:00:00.250",
        20,
    ),
    "activpal": (
        make_rows([], lambda i: [f"{SERIAL_DAY + i / 1728e3:.10f}", *format_axes(i, 64, 127, 0)]),
        LOCAL,
        20,
    ),
    "activpal_10_bit": (
        make_rows(
            ["Time|Uncompressed sample index|X|Y|Z"],
            lambda i: [f"{SERIAL_DAY + i / 1728e3:.10f}", i, *format_axes(i, 128, 511, 0)],
        ),
        LOCAL,
        20,
    ),
    "empatica": (
        make_rows(
            ["|".join([f"{UNIX_S}.000000"] * 3), "32.000000|32.000000|32.000000"],
            lambda i: format_axes(i, 64, 0, 0),
        ),
        UTC,
        32,
    ),
    "shimmer": (
        make_rows(
            [
                "S_Timestamp_Unix_CAL|S_Accel_LN_X_CAL|S_Accel_LN_Y_CAL|S_Accel_LN_Z_CAL|",
                "ms|m/(s^2)|m/(s^2)|m/(s^2)|",
            ],
            lambda i: [f"{UNIX_S * 1000 + i * 50:.12E}", *format_axes(i, G), ""],
        ),
        UTC,
        20,
    ),
    "xsens": (
        make_rows(
            ["PacketCounter|SampleTimeFine|Acc_X|Acc_Y|Acc_Z"],
            lambda i: [i, 5000 + 100 * i, *format_axes(i, G)],
        ),
        "0.0 s",
        100,
    ),
    "xsens_without_ticks": (
        make_rows(
            ["// Update Rate: 40.0Hz", "PacketCounter|SampleTimeFine|Acc_X|Acc_Y|Acc_Z"],
            lambda i: [(65500 + i) % 65536, "", *format_axes(i, G)],
        ),
        "0.0 s",
        40,
    ),
    "metabase_ios": (
        make_rows(
            ["epoc (ms)|elapsed (s)|x-axis (g)|y-axis (g)|z-axis (g)"],
            lambda i: [UNIX_S * 1000 + 50 * i, i / 20, *format_axes(i)],
        ),
        UTC,
        20,
    ),
    "mhealth": (
        make_rows(["HEADER_TIME_STAMP|X|Y|Z"], lambda i: [format_time(i), *format_axes(i)]),
        LOCAL,
        20,
    ),
    "sensorlog": (
        make_rows(
            [
                "loggingTime(txt)|"
                + "".join(f"accelerometerAcceleration{axis}(G)|" for axis in "XYZ")
                + "activity(txt)|label"
            ],
            lambda i: [format_time(i), *format_axes(i, -1), "walking", 0],
        ),
        LOCAL,
        20,
    ),
    "sensorlog_motion": (
        make_rows(
            [
                "loggingTime(txt)"
                + "".join(f"|motionUserAcceleration{axis}(G)" for axis in "XYZ")
                + "".join(f"|motionGravity{axis}(G)" for axis in "XYZ")
            ],
            lambda i: [format_time(i), *format_axes(i, -0.1), *format_axes(i, -0.9)],
        ),
        LOCAL,
        20,
    ),
}


def assert_simulated_axes(recording, expected=XYZ):
    assert recording.primary_sensor.unit == "g"
    assert_allclose(recording.samples(["x", "y", "z"]).values, expected, atol=0.01)


@pytest.mark.parametrize(
    ("separator", "encoding"), [(",", "utf-8"), ("\t", "utf-16"), (";", "cp1252")]
)
@pytest.mark.parametrize("name", TABLES)
def test_logger_table_is_read_without_options(write_file, name, separator, encoding):
    rows, start, rate_hz = TABLES[name]
    (recording,) = bouts.read(write_file("a.csv", join_rows(rows, separator), encoding))
    assert_simulated_axes(recording)
    assert recording.clock.format_time(recording.start_ns) == start
    assert recording.rate_hz == pytest.approx(rate_hz, rel=1e-3)
    assert (recording.channels, len(recording.labels)) == (("x", "y", "z"), 0)


@pytest.mark.parametrize("name", ["ornitela", "activpal_10_bit", "xsens"])
def test_timing_columns_are_read_beside_requested_channels(write_file, name):
    rows, _, rate_hz = TABLES[name]
    (recording,) = bouts.read(write_file("a.csv", join_rows(rows)), channels="x,y,z")
    assert (recording.channels, recording.rate_hz) == (("x", "y", "z"), pytest.approx(rate_hz))


def test_empatica_export_is_named_after_its_directory(write_file, tmp_path):
    write_file("s01/ACC.csv", join_rows(TABLES["empatica"][0]))
    write_file("s01/EDA.csv", f"{UNIX_S}.0\n4.0\n0.1\n0.1\n")
    assert [recording.subject for recording in bouts.read(tmp_path)] == ["s01"]


def test_timezone_option_does_not_shift_utc_times(write_file):
    path = write_file("a.csv", join_rows(TABLES["movebank"][0]))
    (recording,) = bouts.read(path, timezone="Europe/Paris")
    assert (recording.start_ns, recording.clock.zone) == (UNIX_S * 10**9, "Europe/Paris")


@pytest.mark.parametrize("is_frame", [False, True])
def test_movebank_separates_animals_and_undeployed_tags(write_file, is_frame):
    header = "timestamp|acceleration.x|acceleration.y|acceleration.z|tag.local.identifier|"
    rows = make_rows(
        [header + "individual.local.identifier", "2024-05-14 08:00:00.000||||0|A"],
        lambda i: [format_time(i), *format_axes(i, G), i // 40, ["A", "B", ""][i // 40]],
    )
    path = write_file("a.csv", join_rows(rows))
    data = bouts.read(pl.read_csv(path) if is_frame else path)
    assert [(item.subject, item.row_count) for item in data] == [("A", 40), ("B", 40), ("2", 40)]


def test_columns_that_the_user_added_to_a_logger_table_keep_their_roles(write_file):
    rows = make_rows(
        ["TagID|Timestamp|X|Y|Z|Activity|animal"],
        lambda i: ["T", format_time(i), *format_axes(i), "dive", "seal"],
    )
    (recording,) = bouts.read(write_file("a.csv", join_rows(rows)))
    assert (recording.subject, list(recording.labels.label)) == ("seal", ["dive"])


def test_sensorlog_keeps_a_label_column_that_changes(write_file):
    rows = [list(row) for row in TABLES["sensorlog"][0]]
    rows[-1][-1] = 1
    assert list(bouts.read(write_file("a.csv", join_rows(rows)))[0].labels.label) == ["0", "1"]


def test_witmotion_devices_are_separate_recordings(write_file):
    rows = make_rows(
        ["time|DeviceName|AccX(g)|AccY(g)|AccZ(g)|AsX(°/s)|AsY(°/s)|AsZ(°/s)"],
        lambda i: [format_time(i), f"WT{i % 2}", *format_axes(i), 180, 0, 0, ""],
    )
    first, second = bouts.read(write_file("a.csv", join_rows(rows)))
    assert_simulated_axes(first, XYZ[::2])
    assert_simulated_axes(second, XYZ[1::2])
    assert first.samples(["gyro_x"]).values[0, 0] == pytest.approx(np.pi)


def test_xsens_gyroscope_is_in_radians_and_packets_need_a_rate(write_file):
    rows = make_rows(
        ["// Start Time: Unknown", "PacketCounter|Acc_X|Acc_Y|Acc_Z|Gyr_X|Gyr_Y|Gyr_Z"],
        lambda i: [i, *format_axes(i, G), 1, 0, 0],
    )
    path = write_file("a.txt", join_rows(rows, "\t"))
    with pytest.raises(bouts.InputError, match="sample_rate_hz=100"):
        bouts.read(path)
    (recording,) = bouts.read(path, sample_rate_hz=100)
    assert (recording.rate_hz, recording.samples(["gyro_x"]).values[0, 0]) == (100, 1)


def test_ambiguous_start_date_needs_date_order(write_file):
    text = join_rows(TABLES["gulf_coast"][0]).replace("2024-05-14", "04/05/2024")
    with pytest.raises(bouts.InputError, match="date_order"):
        bouts.read(path := write_file("a.csv", text))
    (recording,) = bouts.read(path, date_order="dmy")
    assert recording.clock.format_time(recording.start_ns).startswith("2024-05-04")


def test_activpal_holds_values_until_the_next_index(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 4200)
    indices = np.arange(len(XYZ)) * 3 + 1000 * (np.arange(len(XYZ)) > 60)
    rows = make_rows(
        ["Time|Uncompressed sample index|X|Y|Z"],
        lambda i: [
            f"{SERIAL_DAY + indices[i] / 1728e3:.10f}",
            indices[i],
            *format_axes(i, 64, 127, 0),
        ],
    )
    (recording,) = bouts.read(write_file("a.csv", join_rows(rows, ";")))
    assert_simulated_axes(recording, XYZ.repeat(np.diff(indices, append=indices[-1] + 1), axis=0))
    assert_array_equal(np.diff(recording.samples().time_ns), 50_000_000)
    rows[-1][1] = 10**12
    with pytest.raises(bouts.InputError, match="sample index jumps"):
        bouts.read(write_file("b.csv", join_rows(rows, ";")))


def test_scale_that_contradicts_a_format_is_rejected(write_file):
    path = write_file("a.csv", join_rows(TABLES["activpal"][0]))
    assert_simulated_axes(bouts.read(path, counts_per_g=63)[0], XYZ * 64 / 63)
    with pytest.raises(bouts.InputError, match=r"would measure 0\.25 g"):
        bouts.read(path, counts_per_g=256)


def test_offset_counts_are_rejected_until_zero_count_is_given(write_file):
    rows = make_rows(["time|x|y|z"], lambda i: [i / 20, *format_axes(i, 170, 256, 0)])
    path = write_file("a.csv", join_rows(rows))
    with pytest.raises(bouts.InputError, match="zero_count=256"):
        bouts.read(path, counts_per_g=170)
    assert_simulated_axes(bouts.read(path, counts_per_g=170, zero_count=256)[0])


def write_eobs(write_file, bursts):
    """Write a row for each burst's tag, axes and counts per g."""
    header = "timestamp|eobs:acceleration-axes|eobs:acceleration-sampling-frequency-per-axis|"
    rows = [f"{header}eobs:accelerations-raw|tag-local-identifier".split("|")]
    for index, (tag, axes, scale) in enumerate(bursts):
        counts = np.rint(XYZ[:, : len(axes)] * scale + 2048).astype(int).ravel()
        rows.append([format_time(index, 1 / 300), axes, 10, " ".join(map(str, counts)), tag])
    return write_file("a.csv", join_rows(rows))


def test_eobs_bursts_have_each_tags_own_scale(write_file):
    bursts = [(1, "XYZ", 512), (2, "XYZ", 370), (1, "XY", 512), (1, "", 0), (1, "XYZ", 512)]
    first, second = bouts.read(write_eobs(write_file, bursts))
    assert_simulated_axes(first, np.tile(XYZ, (2, 1)))
    assert_simulated_axes(second)
    assert list(first.samples().time_ns[119:121] - UNIX_S * 10**9) == [11.9e9, 1200e9]
    assert any("1 burst from row 2 on had other axes" in note for note in first.notes)


def test_eobs_bursts_of_two_axes_need_a_scale(write_file):
    path = write_eobs(write_file, [(1, "XY", 512)])
    with pytest.raises(bouts.InputError, match="counts_per_g=512"):
        bouts.read(path)
    assert_allclose(bouts.read(path, counts_per_g=512)[0].samples().values, XYZ[:, :2], atol=0.01)


@pytest.mark.parametrize(
    ("header", "is_interleaved", "labels", "separator"),
    [
        ([], True, ["fly", "rest"], ","),
        ([], False, ["1", "2"], ";"),
        (["Simulated bursts", ""], True, ["fly", "rest"], "\t"),
        (["|".join([*(f"V{n}" for n in range(1, 62))])], True, ["fly", "rest"], ","),
    ],
)
def test_each_row_of_samples_is_a_burst(write_file, header, is_interleaved, labels, separator):
    bursts = XYZ.reshape(6, 20, 3)
    rows = [line.split("|") for line in header]
    for index, burst in enumerate(bursts * G):
        values = (burst if is_interleaved else burst.T).ravel()
        rows.append([*(f"{value:.3f}" for value in values), labels[index % 2]])
    text = join_rows(rows, separator)
    path = write_file("a.csv", text.replace(".", ",") if separator == ";" else text)
    with pytest.raises(bouts.InputError, match=r"one burst of 20 samples.*sample_rate_hz=10"):
        bouts.read(path)
    data = bouts.read(path, sample_rate_hz=10)
    assert [(*item.labels.label, item.rate_hz) for item in data] == [(n, 10) for n in labels] * 3
    for recording, burst in zip(data, bursts, strict=True):
        assert_simulated_axes(recording, burst)


def test_frames_of_joint_positions_are_not_bursts(write_file):
    pose = np.random.default_rng(0).normal([0, 0, 1], 0.3, (20, 3)).ravel()
    rows = [(pose + 0.01 * np.sin(index + pose)).round(4) for index in range(30)]
    (recording,) = bouts.read(write_file("a.csv", join_rows(rows)), sample_rate_hz=30)
    assert (recording.row_count, len(recording.channels)) == (30, 60)


@pytest.mark.parametrize(
    ("first_line", "template"),
    [
        ("Sample rate = 104 Hz", "{},{},{}"),
        ("Ready", "X: {}  Y: {}  Z: {} g"),
        ("aX,aY,aZ,gX,gY,gZ", "{}\t{}\t{}\t0.1\t0.1\t0.1"),
    ],
)
def test_serial_log_is_read_without_its_messages(write_file, first_line, template):
    lines = [f"{format_time(i)[11:]} -> {template.format(*format_axes(i))}" for i in range(120)]
    (recording,) = bouts.read(
        write_file("a.txt", "\n".join([f"08:59:59.000 -> {first_line}", *lines]))
    )
    assert_simulated_axes(recording)
    assert (recording.start_ns, recording.rate_hz) == (9 * 3600 * 10**9, 20)


def test_serial_log_of_unnamed_values_needs_columns(write_file):
    lines = [f"{format_time(i)[11:]} -> {i} {' '.join(format_axes(i))}\n" for i in range(120)]
    with pytest.raises(bouts.InputError, match="values 2, 3, 4, 5 after each time"):
        bouts.read(path := write_file("a.txt", "".join(lines)))
    assert_simulated_axes(bouts.read(path, columns={"x": "3", "y": "4", "z": "5"})[0])


def test_edge_impulse_sample_has_its_interval_and_units(write_file):
    sensors = [{"name": f"acc{axis}", "units": "m/s2"} for axis in "XYZ"]
    payload = {"interval_ms": 16, "sensors": sensors, "values": (XYZ * G).tolist()}
    text = json.dumps({"payload": payload}, indent=1)
    (recording,) = bouts.read(write_file("a.json", text))
    assert_simulated_axes(recording)
    assert recording.rate_hz == 62.5
    with pytest.raises(bouts.InputError, match="not a complete Edge Impulse sample"):
        bouts.read(write_file("b.json", text[:-99]))


@pytest.mark.parametrize(("is_standardised", "scale"), [("false", -1), ("true", G)])
def test_sensor_logger_reads_a_watch_alone_and_beside_a_phone(
    write_file, tmp_path, is_standardised, scale
):
    def write_sensor(name, headings, make_values):
        rows = make_rows(
            [f"time|seconds_elapsed|{headings}"],
            lambda i: [UNIX_S * 10**9 + i * 50_000_000, i / 20, *make_values(i)],
        )
        write_file(f"{name}.csv", join_rows(rows))

    write_file("Metadata.csv", f"platform,standardisation\nios,{is_standardised}\n")
    headings = "|".join(name + axis for name in ("gravity", "acceleration") for axis in "XYZ")
    write_sensor(
        "WristMotion", headings, lambda i: format_axes(i, scale * 0.9) + format_axes(i, scale / 10)
    )
    write_sensor("WatchMagnetometer", "x|y|z", lambda i: format_axes(i, 45))
    (watch,) = bouts.read(tmp_path)
    assert_simulated_axes(watch)
    write_sensor("AccelerometerUncalibrated", "x|y|z", lambda i: format_axes(i, -scale))
    (phone,) = bouts.read(tmp_path)
    assert_simulated_axes(phone, -XYZ)
    assert phone.unread_sensors == ("wrist",)
    (both,) = bouts.read(tmp_path, sensors="wrist")
    assert_allclose(both.samples(both.sensors[1].channels).values, XYZ, atol=0.01)


COUNTS = loggers.simulate_counts(300)


def encode_record(record_type, payload):
    record = struct.pack("<BBIH", 0x1E, record_type, loggers.START_S, len(payload)) + payload
    return record + bytes([reduce(xor, record) ^ 0xFF])


def test_gt3x_corrects_the_axes_of_firmware_1_6_0_and_reports_sleep(tmp_path):
    parts = [loggers.encode_gt3x_records(COUNTS, 100, second, True) for second in (0, 63)]
    with zipfile.ZipFile(loggers.write_gt3x(tmp_path / "a.gt3x", parts)) as original:
        info = original.read("info.txt").replace(b"TAS1", b"MOS1\r\nFirmware: 1.6.0")
    with zipfile.ZipFile(tmp_path / "b.gt3x", "w") as archive:
        archive.writestr("info.txt", info)
        archive.writestr("log.bin", b"".join(parts))
    (recording,) = bouts.read(tmp_path / "b.gt3x")
    assert_array_equal(recording.samples().values[:300], COUNTS[:, [1, 0, 2]] * [1, -1, 1] / 256)
    assert any("idle sleep" in note for note in recording.notes)


def test_gt3x_prefers_the_scale_in_its_parameters(tmp_path):
    # 0.5 times 2 to the 10th is 512.
    parameters = encode_record(0x15, struct.pack("<HHI", 0, 55, 0x0A400000))
    path = loggers.write_gt3x(
        tmp_path / "a.gt3x", [parameters, loggers.encode_gt3x_records(COUNTS)]
    )
    assert_array_equal(bouts.read(path)[0].samples().values, COUNTS / 512)


def test_gt3x_calibrates_records_of_type_27(tmp_path):
    payload = loggers.encode_gt3x_records(COUNTS[:100, [1, 0, 2]], is_packed=True)[8:-1]
    path = loggers.write_gt3x(tmp_path / "a.agdc", [encode_record(0x1B, payload)])
    calibration = {"isCalibrated": False, "calibrationMethod": 2}
    calibration |= {f"offset{axis}_100": 4 for axis in "XYZ"}
    calibration |= {f"sensitivity{a}{b}_100": 25_000 * (a == b) for a in "XYZ" for b in "XYZ"}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("calibration.json", json.dumps(calibration))
    assert_allclose(bouts.read(path)[0].samples().values, (COUNTS[:100] - 4) / 250, atol=1e-9)
