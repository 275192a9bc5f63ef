"""Times, rates and units that must agree with what a device can give. All data is simulated."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bouts
from bouts.readers import assembly

START = datetime(2024, 5, 14, 9)
START_NS = 1_715_677_200 * 10**9


def simulate_axes(row_count, scale=1.0):
    phase = np.arange(row_count) / 5
    axes = {"x": 0.2 * np.sin(phase), "y": 0.1 * np.cos(phase) - 0.3, "z": 0.93 + 0 * phase}
    return {name: (scale * values).round(4) for name, values in axes.items()}


@pytest.fixture
def read_columns(write_file):
    def read_columns(columns, /, **options):
        row_count = len(next(iter(columns.values())))
        content = pl.DataFrame(columns | simulate_axes(row_count)).write_csv()
        (recording,) = bouts.read(write_file("a.csv", content), **options)
        return recording

    return read_columns


def format_times(time_format, step_s=0.04, count=100):
    return [(START + timedelta(seconds=n * step_s)).strftime(time_format) for n in range(count)]


@pytest.mark.parametrize(
    ("heading", "first", "step", "rate_hz"),
    [
        ("timestamp", 0, 16, 62.5),
        ("time", 0.0, 12.5, 80),
        ("time", 5000, 20_000, 50),
        ("time", 1_700_000_000, 20_000, 50),  # microseconds of uptime, in the range of Unix seconds
        ("time", 76_157_679_000_000, 10**7, 100),
        ("time", 1_700_000_000_000_000, 20_000_001, 50),  # nanoseconds of uptime
        ("millis", 1200, 1000, 1),
        ("micros", 0, 1000, 1000),
        ("timeMs", 0, 2, 500),
        ("sensor_time_ns", 0, 10**9, 1),
        ("time (days)", 0, 1 / 86_400, 1),
        ("time", 0, 1, 1),
        ("time", 0, 60, 1 / 60),
        ("time (s)", 0, 10, 0.1),
        ("time", 1_700_000_000, 10, 0.1),
        ("time", 1_700_000_000_000, 10_000, 0.1),
    ],
)
def test_numeric_time_unit_gives_plausible_rate(read_columns, heading, first, step, rate_hz):
    recording = read_columns({heading: first + step * np.arange(50)})
    assert recording.rate_hz == pytest.approx(rate_hz, rel=1e-4)


@pytest.mark.parametrize("step", [2, 30, 1000])
def test_ambiguous_step_requires_time_unit(read_columns, step):
    columns = {"time": step * np.arange(50)}
    with pytest.raises(bouts.InputError, match=f'step of {step}.*time_unit="ms"'):
        read_columns(columns)
    assert read_columns(columns, time_unit="ms").step_ns == step * 10**6
    assert read_columns(columns, time_unit="s").step_ns == step * 10**9


@pytest.mark.parametrize(
    ("heading", "step", "unit"), [("time", 0.04 / 3600, "h"), ("time (ms)", 0.04, "s")]
)
def test_impossible_rate_requires_time_unit(read_columns, heading, step, unit):
    columns = {heading: step * np.arange(50)}
    with pytest.raises(bouts.InputError, match=r"samples a second.*time_unit"):
        read_columns(columns)
    assert read_columns(columns, time_unit=unit).rate_hz == pytest.approx(25)


@pytest.mark.parametrize(("first_day", "step_s"), [(45_426.375, 60), (739_386.375, 0.04)])
def test_day_numbers_are_dates(read_columns, first_day, step_s):
    recording = read_columns({"time": first_day + np.arange(50) * step_s / 86_400})
    assert (recording.start_ns, recording.step_ns) == (START_NS, step_s * 1e9)


@pytest.mark.parametrize("step_s", [5, 197, 7200])
def test_event_day_numbers_are_dates(write_file, step_s):
    rows = [f"{45_426.375 + n * step_s / 86_400:.6f},door,{n % 2}" for n in range(40)]
    (recording,) = bouts.read(write_file("a.csv", "\n".join(["time,sensor,value", *rows])))
    assert_array_equal(recording.events["time"], START_NS + np.arange(40) * step_s * 10**9)


@pytest.mark.parametrize(
    "formats",
    [
        {"HEADER_TIME_STAMP": "%F %T.%f"},
        {"Phone timestamp": "%FT%T.%f", "sensor timestamp [ns]": "5996160%S%f000"},
        {"Datum": "%d.%m.%Y", "Uhrzeit": "%T.%f"},
        {"date": "%F", "clock": "%T.%f"},
        {"day": "%F", "time": "%T.%f", "birth": "2001-02-03"},
        {"date": "%F 00:00:00", "time": "%T.%f"},
        {"date": "%F %T", "time": "%T.%f"},
        {"T": "20", "timestamp": "%F %T.%f"},
        {"logged_time": "17156772%S.%f"},
    ],
    ids="+".join,
)
def test_time_column_is_found_from_its_values(read_columns, formats):
    recording = read_columns({name: format_times(text) for name, text in formats.items()})
    assert_array_equal(recording.samples().time_ns, START_NS + np.arange(100) * 40_000_000)


def test_date_column_with_times_of_day_is_not_joined(read_columns):
    recording = read_columns({"time": format_times("%T.%f"), "date": format_times("%T")})
    assert (recording.start_ns, recording.rate_hz) == (9 * 3600 * 10**9, 25)


def test_two_timestamp_columns_require_a_choice(read_columns):
    columns = {"sent": format_times("%F %T.%f"), "received": format_times("%F 10:%M:%S.%f")}
    with pytest.raises(bouts.InputError, match="could be time: sent, received"):
        read_columns(columns)
    assert read_columns(columns, columns={"time": "sent"}).start_ns == START_NS


@pytest.mark.parametrize(
    ("suffix", "offset_hours", "zone"),
    [
        ("+0100 [Europe/London]", 1, "Europe/London"),
        ("+02:00[Europe/Paris]", 2, "Europe/Paris"),
        (" GMT+0200 (Central European Summer Time)", 2, "GMT+0200"),
        (" +0000 UTC", 0, "+0000"),
        (" PDT", -7, "-07:00"),
    ],
)
def test_timestamp_may_name_its_zone(read_columns, suffix, offset_hours, zone):
    recording = read_columns({"time": format_times(f"%F %T.%f{suffix}")})
    assert recording.start_ns == START_NS - offset_hours * 3600 * 10**9
    assert recording.clock.zone == zone


@pytest.mark.parametrize("rate_hz", [12.5, 16, 25, 32])
def test_rounded_times_give_the_mean_rate(read_columns, rate_hz):
    recording = read_columns({"time": (np.arange(1000) / rate_hz + 1e-9).round(1)})
    assert recording.row_count == 1000
    assert recording.rate_hz == pytest.approx(rate_hz, rel=2e-3)


def test_repeated_times_with_other_values_are_kept(read_columns):
    times = np.arange(600) / 25
    times[1::6] = times[::6]
    time_ns, values = read_columns({"time": times}).samples(["x"])
    assert_array_equal(time_ns, np.arange(600) * 40_000_000)
    assert_array_equal(values[:, 0], simulate_axes(600)["x"])


def test_rows_written_twice_do_not_double_the_rate():
    frame = pl.DataFrame({"time": np.arange(100) / 25} | simulate_axes(100))
    (recording,) = bouts.read(pl.concat([frame, frame]).sort("time"))
    assert (recording.row_count, recording.rate_hz) == (100, 25)


def test_times_without_enough_digits_require_a_rate(read_columns):
    columns = {"time": ["1.71568E+12"] * 60 + ["1.71569E+12"] * 40}
    with pytest.raises(bouts.InputError, match=r'more digits.*"time": "".*sample_rate_hz'):
        read_columns(columns)
    assert read_columns(columns, columns={"time": ""}, sample_rate_hz=50).end_ns == 2 * 10**9


@pytest.mark.parametrize("scale", [1, 9.80665])
def test_running_clip_takes_the_unit_of_other_files(write_file, tmp_path, scale):
    times = {"time": np.arange(500) / 50}
    for name, magnitude_g in (("run", 2.6), ("sit", 1), ("counts", 256)):
        frame = pl.DataFrame(times | simulate_axes(500, scale * magnitude_g))
        write_file(f"{name}.csv", frame.write_csv())
    counts, run, _ = bouts.read(tmp_path)
    assert (run.primary_sensor.unit, counts.primary_sensor.unit) == ("g", None)
    assert_allclose(run.samples(["z"]).values, 2.6 * 0.93, rtol=1e-3)


@pytest.mark.parametrize("unit", ["mg", "m/s2"])
def test_gravity_in_g_contradicts_a_heading(tmp_path, unit):
    axes = {f"{name} ({unit})": values for name, values in simulate_axes(200).items()}
    frame = pl.DataFrame({"time": np.arange(200) / 50} | axes)
    with pytest.raises(bouts.InputError, match="unit="):
        bouts.convert(frame, tmp_path / "a.csv")
    assert_allclose(bouts.read(frame, unit="g")[0].samples(["z"]).values, 0.93)


def test_recording_limit_applies_before_recordings_are_measured(monkeypatch):
    monkeypatch.setattr(assembly, "_UNCOUNTED_RECORDING_COUNT", 2)
    frame = pl.DataFrame({"recording": np.arange(100_001), "time": 0, "x": 0, "y": 0, "z": 1})
    with pytest.raises(bouts.InputError, match="limit of 100,000 recordings"):
        bouts.read(frame)


def test_batched_milliseconds_are_not_seconds(read_columns):
    rows = np.arange(201)
    assert read_columns({"time": rows // 4 * 80 + rows % 4}).end_ns == pytest.approx(4e9, rel=0.01)


def test_seconds_that_many_rows_share_are_not_milliseconds(read_columns):
    assert read_columns({"time": np.arange(400) // 20 * 5}).rate_hz == 4


def test_time_unit_is_inferred_from_one_of_interleaved_subjects():
    rows = np.arange(400)
    frame = pl.DataFrame({"cow": rows % 8, "time": rows // 8 * 8 + rows % 8} | simulate_axes(400))
    assert [recording.rate_hz for recording in bouts.read(frame)] == [125] * 8


def test_converted_slow_recording_keeps_its_rate(tmp_path):
    frame = pl.DataFrame({"time": 10 * np.arange(50)} | simulate_axes(50))
    bouts.convert(bouts.read(frame, time_unit="s"), tmp_path / "a.csv")
    assert bouts.read(tmp_path / "a.csv")[0].step_ns == 10 * 10**9


@pytest.mark.parametrize(
    "formats",
    [
        {"time": "%Y%m%d%H%M%S"},
        {"time": "%Y%m%d%H%M%S000"},
        {"time": "%Y%m%dT%H%M%S.%fZ"},
        {"time": "%d.%m.%Y %H.%M.%S"},
        {"time": "%a %b %d %T %Y"},
        {"time": "%a %b %d %T UTC %Y"},
        {"date": "%F", "time": "%H%M%S"},
    ],
    ids=str,
)
def test_uncommon_time_spellings_are_read(read_columns, formats):
    recording = read_columns({name: format_times(text, 1) for name, text in formats.items()})
    assert_array_equal(recording.samples().time_ns, START_NS + np.arange(100) * 10**9)


@pytest.mark.parametrize("time_format", ["2024-05-14 09:00:{:02}.{}", "2024-05-14 9:0:{}:{}"])
def test_milliseconds_may_lack_leading_zeros(read_columns, time_format):
    times = [time_format.format(*divmod(20 * n, 1000)) for n in range(300)]
    time_ns = read_columns({"time": times}).samples().time_ns
    assert_array_equal(time_ns, START_NS + np.arange(300) * 20_000_000)


def test_fractions_may_lack_trailing_zeros(read_columns):
    times = [f"2024-05-14 09:00:{10 + n / 8}" for n in range(300)]
    assert set(np.diff(read_columns({"time": times}).samples().time_ns)) == {125_000_000}


@pytest.mark.parametrize(("date", "start_ns"), [({"date": 45_426}, START_NS), ({}, 32_400e9)])
def test_event_times_may_be_fractions_of_a_day(write_file, date, start_ns):
    columns = {"time": 0.375 + np.arange(40) / 1440, "sensor": "door", "value": ["on", "off"] * 20}
    (recording,) = bouts.read(write_file("a.csv", pl.DataFrame(date | columns).write_csv()))
    assert_array_equal(recording.events["time"], int(start_ns) + np.arange(40) * 60 * 10**9)


def test_counter_continues_past_its_overflow(read_columns):
    micros = 2**32 - 10**6 + 20_000 * np.arange(300)
    assert_array_equal(read_columns({"micros": micros % 2**32}).samples().time_ns, 1000 * micros)


def test_newest_first_rows_with_rounded_times_keep_their_order():
    frame = pl.DataFrame({"time": np.arange(400) // 20} | simulate_axes(400))
    assert_array_equal(bouts.read(frame.reverse())[0].samples(["x"]).values[:, 0], frame["x"])


def test_intervals_between_rows_are_no_times(read_columns):
    with pytest.raises(bouts.InputError, match="repeat another row's time"):
        read_columns({"time": np.random.default_rng(0).integers(19, 22, 400)})
