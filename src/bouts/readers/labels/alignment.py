"""Conversion of a label file's times to a recording's clock.

`times_ns` is always an array with two rows: the spans' starts and their ends.
"""

import numpy as np
import polars as pl

from bouts.core.arrays import Ints
from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, SECOND_NS, UNIT_NS, parse_duration_ns
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.data.recordings import Recording
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import Cells
from bouts.readers.tables.dates import LocalTimeConverter
from bouts.readers.tables.times import TimeParser

_VIDEO_START_NAME = "The setting video_start"
_MAX_SHORT_RECORDING_NS = 6 * UNIT_NS["h"]


def align_to_recording(
    rows: pl.DataFrame, spans: Spans, recording: Recording, options: ReadOptions
) -> tuple[Ints, str | None]:
    """Return the times of `rows` on the recording's clock, and a note on any assumption."""
    times_ns = rows.select("start", "end").to_numpy().T
    offset_ns = parse_duration_ns(options.label_offset)
    if options.label_unit == "rows":
        return _look_up_row_times(times_ns // SECOND_NS, recording) + offset_ns, None
    if spans.clock.dated:
        converted_ns = _convert_dated_times(times_ns, spans.clock, spans.display_name, recording)
        return converted_ns + offset_ns, None
    if options.video_start:
        return times_ns + _resolve_video_start_ns(recording, options) + offset_ns, None
    day_ns = rows.select("day_start", "day_end").to_numpy().T
    if recording.clock.dated:
        elapsed_ns = times_ns + recording.start_ns + offset_ns
        if spans.is_time_of_day:
            wall_clock_ns = _assign_dates(day_ns, spans.display_name, recording) + offset_ns
            if _should_use_wall_clock(wall_clock_ns, elapsed_ns, spans, recording):
                return wall_clock_ns, _describe_assumed_zone(spans, recording, options)
        option = format_read_option("video_start", "TIME")
        note = f"Label times count from the recording's start; {option} shifts them."
    else:
        elapsed_ns, note = _choose_time_scale(times_ns, day_ns, offset_ns, spans, recording), None
    if not spans.has_unit and _should_use_rows(times_ns, elapsed_ns, spans, recording):
        note = f"{spans.display_name}: the times were read as row indices, which fit the recording."
        return _look_up_row_times(times_ns // SECOND_NS, recording) + offset_ns, note
    return elapsed_ns, note


def align_without_recording(spans: Spans, options: ReadOptions) -> tuple[Ints, Clock]:
    """Return the spans' times after `video_start` and `label_offset`, and their clock."""
    times_ns, clock = spans.rows.select("start", "end").to_numpy().T, spans.clock
    if options.video_start and not clock.dated:
        start_ns, parser = _parse_video_start(options)
        times_ns, clock = times_ns + start_ns, parser.clock
    if spans.is_wall_clock and not clock.dated:
        raise InputError(
            f"Times of day need their dates: convert {spans.display_name} with its recording, or "
            f"give the first date, as in {format_read_option('video_start', '2024-01-31')}."
        )
    return times_ns + parse_duration_ns(options.label_offset), clock.to_tidy()


def _describe_assumed_zone(spans: Spans, recording: Recording, options: ReadOptions) -> str | None:
    if recording.clock.zone != "UTC" or options.timezone:
        return None
    option = format_read_option("timezone", "Europe/Paris")
    return f"The times of day in {spans.display_name} were read as UTC; {option} changes that."


def _choose_time_scale(
    times_ns: Ints, day_ns: Ints, offset_ns: int, spans: Spans, recording: Recording
) -> Ints:
    """Return the interpretation of undated times that overlaps the recording most."""
    candidates = [times_ns]
    if not spans.has_unit and recording.clock.unit not in (None, "s"):
        signal_unit_s = UNIT_NS[recording.clock.unit] / SECOND_NS
        candidates.append(np.rint(times_ns * signal_unit_s).astype(int))
    if spans.is_time_of_day:  # the recording's times of day may continue past midnight
        candidates += [day_ns, _assign_dates(day_ns, spans.display_name, recording)]
    return max(
        (candidate + offset_ns for candidate in candidates),
        key=lambda candidate: _compute_overlap_fraction(candidate, recording),
    )


def _should_use_rows(times_ns: Ints, elapsed_ns: Ints, spans: Spans, recording: Recording) -> bool:
    """Decide whether integers that mostly lie beyond the recording as seconds are row indices.

    Raise if they fit the recording as rows or as milliseconds, and the format does not decide.
    """
    overlap = _compute_overlap_fraction(elapsed_ns, recording)
    if overlap > 0.5 or (times_ns % SECOND_NS).any():
        return False
    last_number = times_ns.max() // SECOND_NS
    if spans.may_be_rows and last_number <= recording.row_count:
        return True
    duration_ms = (recording.end_ns - recording.start_ns) / UNIT_NS["ms"]
    units = [
        unit
        for unit, size in (("rows", recording.row_count), ("ms", duration_ms))
        if 0.75 * size < last_number <= 1.02 * size
    ]
    # One span that covers the recording gives it the same label in any unit.
    if units and 0 < overlap < 0.2 and times_ns.shape[1] > 1:
        choices = " or ".join(format_read_option("label_unit", unit) for unit in (*units, "s"))
        raise InputError(
            f"The times in {spans.display_name} have no unit. As seconds, only {overlap:.1%} of "
            f"the labelled time is within {recording.display_name}. Give {choices}."
        )
    return False


def _should_use_wall_clock(
    wall_clock_ns: Ints, elapsed_ns: Ints, spans: Spans, recording: Recording
) -> bool:
    """Decide whether 11:15:03 is a time of day or an elapsed time. Ambiguity is an error."""
    wall_clock_overlap = _compute_overlap_fraction(wall_clock_ns, recording)
    elapsed_overlap = _compute_overlap_fraction(elapsed_ns, recording)
    if not spans.is_wall_clock:
        do_both_overlap = min(wall_clock_overlap, elapsed_overlap) > 0.5
        # A video's minutes and seconds would hardly all name the hours of a short recording.
        is_short = recording.end_ns - recording.start_ns <= _MAX_SHORT_RECORDING_NS
        first_ns = recording.clock.to_local_time_ns(wall_clock_ns.min()) % DAY_NS
        if is_short and wall_clock_overlap > 0.9 and first_ns >= _MAX_SHORT_RECORDING_NS:
            return True
        if do_both_overlap and np.abs(wall_clock_ns - elapsed_ns).max() > SECOND_NS:
            raise InputError(
                f"The times in {spans.display_name} could be times of day, or count from the start "
                f"of {recording.display_name}. Give {format_read_option('label_unit', 'clock')} or "
                f"{format_read_option('video_start', '0')}."
            )
        if wall_clock_overlap <= elapsed_overlap:
            return False
    adjacent_days = (wall_clock_ns - DAY_NS, wall_clock_ns + DAY_NS)
    if any(_compute_overlap_fraction(shifted_ns, recording) for shifted_ns in adjacent_days):
        first_date = recording.clock.format_time(recording.start_ns)[:10]
        raise InputError(
            f"{recording.display_name} contains the times of day in {spans.display_name} more than "
            "once. Add a date column, or give the date of the first label, as in "
            f"{format_read_option('video_start', first_date)} with "
            f"{format_read_option('label_unit', 'clock')}."
        )
    return True


def _compute_overlap_fraction(times_ns: Ints, recording: Recording) -> float:
    """Return the fraction of the spans' total duration that lies within the recording.

    A point counts as one nanosecond.
    """
    times_ns = np.stack([times_ns[0], np.maximum(times_ns[1], times_ns[0] + 1)])
    clipped_ns = times_ns.clip(recording.start_ns, recording.end_ns)
    overlap_ns = np.diff(clipped_ns, axis=0).sum(dtype=float)
    return overlap_ns / np.diff(times_ns, axis=0).sum(dtype=float)


def _look_up_row_times(row_indices: Ints, recording: Recording) -> Ints:
    """Return the time of each row. Indices start at 0, and a span's end index is exclusive."""
    times_ns = np.full(row_indices.shape, recording.end_ns)
    offset = 0
    for chunk in recording.chunks(recording.channels[:1]):
        is_in_chunk = (row_indices >= offset) & (row_indices < offset + len(chunk.time_ns))
        times_ns[is_in_chunk] = chunk.time_ns[row_indices[is_in_chunk] - offset]
        offset += len(chunk.time_ns)
    return np.where(row_indices < 0, recording.start_ns, times_ns)


def _convert_dated_times(
    times_ns: Ints, clock: Clock, display_name: str, recording: Recording
) -> Ints:
    if not recording.clock.dated:
        raise InputError(
            f"{display_name} gives dates, but the times of {recording.display_name} count from its "
            "start. Give the labels in seconds from that start."
        )
    recording_zone = recording.clock.zone
    if bool(clock.zone) == bool(recording_zone):
        return times_ns
    # A recording in UTC does not imply that the labels' local times are in UTC.
    if recording_zone is None or recording_zone == "UTC":
        aware_name = display_name if clock.zone else recording.display_name
        naive_name = recording.display_name if clock.zone else display_name
        raise InputError(
            f"{aware_name} has a time zone and {naive_name} has none. Give the zone of the local "
            f"times, as in {format_read_option('timezone', 'Europe/Paris')} or "
            f"{format_read_option('timezone', 'UTC')}."
        )
    return convert_local_to_utc(times_ns, recording_zone, display_name)


def convert_local_to_utc(times_ns: Ints, zone: str, display_name: str) -> Ints:
    local_ns = pl.Series(times_ns.ravel())
    cells = Cells(local_ns.cast(pl.Datetime("ns")), display_name, "of times", 1)
    utc_ns = LocalTimeConverter(zone, is_sequence=False).to_utc(local_ns, cells)
    return utc_ns.to_numpy().reshape(times_ns.shape)


def _assign_dates(day_ns: Ints, display_name: str, recording: Recording) -> Ints:
    """Date each span of times of day so that its start is nearest the recording's midpoint."""
    middle_ns = recording.clock.to_local_time_ns((recording.start_ns + recording.end_ns) // 2)
    times_ns = day_ns + (middle_ns - day_ns[0] + DAY_NS // 2) // DAY_NS * DAY_NS
    zone = recording.clock.zone
    return convert_local_to_utc(times_ns, zone, display_name) if zone else times_ns


def _parse_video_start(options: ReadOptions) -> tuple[int, TimeParser]:
    text = (options.video_start or "").removesuffix("s")
    cells = Cells(pl.Series([text]), _VIDEO_START_NAME, "video_start", 1)
    options = options.model_copy(update={"time_unit": None})
    parser = TimeParser(cells, None, options, lambda: [cells], is_sequence=False)
    if (start_ns := parser.parse(cells)[0]) is None:
        raise InputError("video_start needs a time, such as 2024-01-31T11:15:00, 11:15:00 or 12.5.")
    return start_ns, parser


def _resolve_video_start_ns(recording: Recording, options: ReadOptions) -> int:
    """Return `video_start` on the recording's clock."""
    start_ns, parser = _parse_video_start(options)
    times_ns = np.array([[start_ns]])
    if parser.clock.dated:
        return int(_convert_dated_times(times_ns, parser.clock, _VIDEO_START_NAME, recording)[0, 0])
    if not recording.clock.dated:
        return start_ns
    if parser.is_time_of_day:
        return int(_assign_dates(times_ns, _VIDEO_START_NAME, recording)[0, 0])
    return recording.start_ns + start_ns
