"""Formats of the time column, time zones, and ambiguous times."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bouts

TIMESTAMPS = [datetime(2024, 1, 31, 23, 59, 59) + timedelta(milliseconds=250 * n) for n in range(8)]
START_NS = 1_706_745_599 * 10**9


@pytest.fixture
def read_times(write_file):
    def read_times(cells, heading="time", **options):
        lines = [f"{heading};x;y;z", *(f"{cell};0;0;1" for cell in cells)]
        return bouts.read(write_file("a.csv", "\n".join(lines)), **options)[0]

    return read_times


@pytest.mark.parametrize(
    ("time_format", "offset_hours"),
    [
        ("%Y-%m-%dT%H:%M:%S.%f", 0),
        ("%Y-%m-%d %H:%M:%S.%fZ", 0),
        ("%Y-%m-%d %H:%M:%S.%f+01:00", 1),
        ("%Y-%m-%d %H:%M:%S,%f -0530", -5.5),
        ("%Y-%m-%d %H:%M:%S:%f UTC+02:00", 2),
        ("%Y/%m/%d %H:%M:%S.%f", 0),
        ("%Y%m%d %H:%M:%S.%f", 0),
        ("%d.%m.%Y %H:%M:%S,%f", 0),
        ("%d/%m/%y %H:%M:%S.%f", 0),
        ("%m/%d/%Y %I:%M:%S.%f %p", 0),
        ("%d-%b-%Y %H:%M:%S.%f", 0),
        ("%A, %B %d, %Y %H:%M:%S.%f", 0),
    ],
)
def test_read_parses_timestamp_formats(read_times, time_format, offset_hours):
    time_ns = (
        read_times([timestamp.strftime(time_format) for timestamp in TIMESTAMPS]).samples().time_ns
    )
    assert_array_equal(time_ns, START_NS - int(offset_hours * 3600e9) + np.arange(8) * 250_000_000)


@pytest.mark.parametrize("ticks_per_second", [1, 10**3, 10**6, 10**9])
def test_read_infers_unix_time_unit(read_times, ticks_per_second):
    recording = read_times([(1_706_745_599 + n) * ticks_per_second + 1 for n in range(8)])
    assert (recording.start_ns, recording.rate_hz) == (START_NS + 10**9 // ticks_per_second, 1)


def test_read_parses_spreadsheet_serial_dates(read_times):
    days = [(timestamp - datetime(1899, 12, 30)) / timedelta(days=1) for timestamp in TIMESTAMPS]
    recording = read_times([f"{day:.9f}" for day in days])
    assert (recording.start_ns, recording.rate_hz) == (START_NS, 4)


def test_read_joins_date_and_time_columns(read_times):
    cells = [timestamp.strftime("%d/%m/%Y;%H:%M:%S.%f") for timestamp in TIMESTAMPS]
    assert read_times(cells, "Date;Time").end_ns == START_NS + 2 * 10**9
    assert read_times(cells, "Tag;Uhr", columns={"time": "Tag+Uhr"}).start_ns == START_NS


def test_times_of_day_continue_past_midnight(read_times):
    recording = read_times([timestamp.strftime("%H:%M:%S.%f") for timestamp in TIMESTAMPS])
    assert (recording.start_ns, recording.end_ns) == (86_399 * 10**9, 86_401 * 10**9)


def test_ambiguous_dates_require_date_order(read_times):
    cells = [f"03/04/2019 10:00:0{n}" for n in range(5)]
    with pytest.raises(
        bouts.InputError, match=r"row 2.*03/04/2019.*day/month or month/day.*date_order=.dmy"
    ):
        read_times(cells)
    recordings = {order: read_times(cells, date_order=order) for order in ("dmy", "mdy")}
    assert [
        recording.clock.format_time(recording.start_ns)[:10] for recording in recordings.values()
    ] == [
        "2019-04-03",
        "2019-03-04",
    ]


@pytest.mark.parametrize(
    "later_cells", [["03/25/2019 10:00:00"], ["03/04/2019 23:59:59", "03/05/2019 00:00:00"]]
)
def test_date_order_is_inferred_from_later_rows(read_times, later_cells):
    recording = read_times(
        [f"03/04/2019 10:{n // 60:02}:{n % 60:02}" for n in range(900)] + later_cells
    )
    assert recording.clock.format_time(recording.start_ns) == "2019-03-04 10:00:00"


def test_large_non_unix_times_require_time_unit(read_times):
    cells = [76_157_679_000_000 + 10**9 * n for n in range(5)]
    with pytest.raises(bouts.InputError, match="time_unit"):
        read_times(cells)
    assert read_times(cells, time_unit="ns").rate_hz == 1


@pytest.mark.parametrize(
    "day", [datetime(2024, 3, 31, tzinfo=UTC), datetime(2024, 10, 27, tzinfo=UTC)]
)
@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M:%S%z", "%d.%m.%Y %H:%M:%S"])
def test_times_are_continuous_across_daylight_saving_transitions(
    read_times, write_file, day, time_format
):
    timestamps = [day + timedelta(seconds=10 * n) for n in range(-360, 1080)]
    cells = [
        timestamp.astimezone(ZoneInfo("Europe/Paris")).strftime(time_format)
        for timestamp in timestamps
    ]
    labels = write_file(
        "labels.csv", f"start,end,label\n{day:%F}T00:30:00Z,{day:%F}T01:30:00Z,asleep\n"
    )
    recording = read_times(
        cells, labels=labels, timezone=None if "%z" in time_format else "Europe/Paris"
    )
    time_ns = recording.samples().time_ns
    assert_array_equal(time_ns, [int(timestamp.timestamp()) * 10**9 for timestamp in timestamps])
    assert_array_equal(
        np.flatnonzero(recording.labels.get_labels_at(time_ns) == "asleep"), np.arange(540, 900)
    )


def test_repeated_hour_requires_timezone(read_times):
    cells = [
        f"2024-10-27 {hour:02}:{minute:02}:00" for hour in (1, 2, 2, 3) for minute in range(60)
    ]
    with pytest.raises(bouts.InputError, match=r"clocks went back.*timezone"):
        read_times(cells)


def test_two_field_times_without_decimals_require_time_unit(read_times):
    assert read_times([f"12:34.{n}" for n in range(9)]).rate_hz == 10
    cells = [f"12:{n:02}" for n in range(9)]
    with pytest.raises(bouts.InputError, match="hours:minutes or minutes:seconds"):
        read_times(cells)
    assert read_times(cells, time_unit="s").rate_hz == 1
