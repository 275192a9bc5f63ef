"""Repairing the order of a recording's rows, and rejecting times that cannot be right."""

from itertools import chain

import numpy as np
import polars as pl

from bouts.core.arrays import find_run_starts
from bouts.core.clock import Clock
from bouts.core.durations import SECOND_NS, UNIT_NS, format_duration
from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option, format_read_option
from bouts.core.text import format_count
from bouts.readers.options import ReadOptions
from bouts.readers.source import Frames
from bouts.readers.statistics import RecordingStatistics

_MAX_OVERLAP_NS = 10 * SECOND_NS  # phones deliver a burst up to a few seconds late
_MAX_TICK_NS = UNIT_NS["min"]  # a spreadsheet may drop the seconds of a timestamp
_INFINITE_NS = 4_600_000_000_000_000_000  # its difference from any time still fits in an int64
_MAX_INFERRED_RATE_HZ, _MAX_RATE_HZ = 8_000, 100_000
_MIN_CHECKED_ROW_COUNT = 32
_MIN_JUMP_RATIO = 4
# Of the values' size. If every row has its own time, a small alternation may be a vibration.
_MIN_JUMP_FRACTION, _MIN_ORDERED_JUMP_FRACTION = 0.1, 0.3


def repair_order(frames: Frames, statistics: RecordingStatistics) -> Frames:
    """Yield the rows in strictly increasing time, buffering only as many as necessary."""
    if _is_descending(statistics):  # the rows that share a time are in reverse order too
        frames = iter([pl.concat(frames).reverse()])
    frames = _sort_frames(frames, statistics.max_lateness_ns)
    if not _can_distribute_ties(statistics):
        time = pl.col("time")
        return (frame.filter(time.ne_missing(time.shift())) for frame in frames)
    if statistics.has_coarse_clock:
        return _distribute_ties(frames, statistics.step_ns, round(statistics.rows_per_time.median))
    return _distribute_ties(map(_drop_duplicates, frames), statistics.step_ns, 1)


def _is_descending(statistics: RecordingStatistics) -> bool:
    step_count = statistics.row_count - statistics.tie_count - 1
    return statistics.backward_step_count > max(0.9 * step_count, 1)


def _compute_max_overlap_ns(statistics: RecordingStatistics) -> int:
    return min(_MAX_OVERLAP_NS, (statistics.last_ns - statistics.first_ns) // 2)


def _is_shuffled(statistics: RecordingStatistics) -> bool:
    return 10 * statistics.backward_step_count > statistics.row_count


def _can_distribute_ties(statistics: RecordingStatistics) -> bool:
    """Return False if the times, or the order of the rows that share one, are too uncertain."""
    is_jitter = statistics.max_lateness_ns <= _compute_max_overlap_ns(statistics)
    has_order = is_jitter or _is_descending(statistics) or not _is_shuffled(statistics)
    return has_order and 0 < statistics.step_ns <= _MAX_TICK_NS


def _drop_duplicates(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop each row that has the time and the values of an earlier row."""
    time_ns = frame["time"].to_numpy()
    if (time_ns[1:] != time_ns[:-1]).all():
        return frame
    return frame.unique(pl.exclude("label"), keep="first", maintain_order=True)


def _sort_frames(frames: Frames, max_lateness_ns: int) -> Frames:
    """Yield sorted rows, with all the rows of one time in the same frame."""
    buffered: list[pl.DataFrame] = []
    earliest_ns, latest_ns = float("inf"), float("-inf")
    for frame in frames:
        buffered.append(frame)
        time_ns = frame["time"].to_numpy()
        earliest_ns = min(earliest_ns, int(time_ns.min()))
        latest_ns = max(latest_ns, int(time_ns.max()))
        if earliest_ns < latest_ns - max_lateness_ns:
            rows = pl.concat(buffered).sort("time", maintain_order=True)
            ready_count = rows["time"].search_sorted(int(latest_ns - max_lateness_ns))
            yield rows[:ready_count]
            buffered, earliest_ns = [rows[ready_count:]], rows["time"][ready_count]
    yield pl.concat(buffered).sort("time", maintain_order=True)


def _distribute_ties(frames: Frames, tick_ns: int, median_row_count: int) -> Frames:
    """Space the rows that share a time evenly until the next time.

    A tick next to a gap may be only partly filled, so its rows keep the median spacing and are
    aligned to the side that has samples.
    """
    frame, previous_ns = next(frames), -_INFINITE_NS
    for next_frame in chain(frames, [None]):
        time_ns = frame["time"].to_numpy()
        starts = find_run_starts(time_ns)
        counts = np.diff(starts, append=len(time_ns))
        next_ns = _INFINITE_NS if next_frame is None else next_frame["time"][0]
        steps_ns = np.diff(time_ns[starts], prepend=previous_ns, append=next_ns)
        follows_gap, precedes_gap = steps_ns[:-1] > 3 * tick_ns, steps_ns[1:] > 3 * tick_ns
        is_partial = follows_gap | precedes_gap
        slot_counts = np.where(is_partial, np.maximum(counts, median_row_count), counts)
        durations_ns = np.where(precedes_gap, tick_ns, steps_ns[1:])
        first_slots = np.where(precedes_gap, 0, slot_counts - counts)
        slots = np.arange(len(time_ns)) + (first_slots - starts).repeat(counts)
        offsets_ns = durations_ns.repeat(counts) * slots // slot_counts.repeat(counts)
        yield frame.with_columns(time=time_ns + offsets_ns)
        if next_frame is not None:
            frame, previous_ns = next_frame, time_ns[-1]


def check_order_repair(
    display_name: str, clock: Clock, before: RecordingStatistics, after: RecordingStatistics
) -> list[str]:
    """Return notes on the repair. Raise InputError if sorting would interleave two recordings."""
    dropped_count = before.row_count - after.row_count
    overlap_ns, overlap_start_ns = _find_longest_overlap(before)
    if overlap_ns > _compute_max_overlap_ns(before) and not _is_shuffled(before):
        remedy = (
            "If these are several recordings or subjects, name the column that distinguishes them "
            f"with {format_column_option('recording')} or {format_column_option('subject')}."
        )
        if clock.dated and not clock.zone and 0.9 < overlap_ns / UNIT_NS["h"] < 1.1:
            zone_option = format_read_option("timezone", "Europe/Paris")
            remedy = f"If the clocks went back, name the time zone, as in {zone_option}."
        raise InputError(
            f"{display_name}: time steps back to {clock.format_time(overlap_start_ns)}, and "
            f"{format_duration(overlap_ns)} are covered twice. {remedy}"
        )
    can_distribute = _can_distribute_ties(before)
    if 4 * dropped_count > before.row_count and not can_distribute:
        raise InputError(
            f"{display_name}: {dropped_count:,} of {before.row_count:,} rows repeat another row's "
            "time. If these are several recordings, name their column with "
            f"{format_column_option('recording')}; if the times were rounded, export them with "
            f"more digits, or ignore them with {format_column_option('time', '')} and "
            f"{format_read_option('sample_rate_hz', 50)}."
        )
    notes = []
    if before.backward_step_count:
        times = format_count(before.backward_step_count, "time")
        notes.append(f"Time steps back {times}; the rows were sorted.")
    if before.has_coarse_clock and can_distribute:
        tick = format_duration(before.step_ns)
        notes.append(f"Rows that share a time were spread evenly over {tick}.")
    elif (spread_count := before.tie_count - dropped_count) > 0:
        rows = format_count(spread_count, "row")
        notes.append(f"{rows} with a repeated time and other values spread up to the next time.")
    if dropped_count:
        notes.append(f"{format_count(dropped_count, 'row')} with a repeated time left out.")
    return notes


def _find_longest_overlap(statistics: RecordingStatistics) -> tuple[int, int]:
    """Return the duration and the start of the longest interval that rows cover more than once."""
    longest_ns, start_ns, covered_until_ns = 0, statistics.first_ns, statistics.first_ns
    for first_ns, last_ns in sorted(statistics.segments or []):
        if (overlap_ns := min(last_ns, covered_until_ns) - first_ns) > longest_ns:
            longest_ns, start_ns = overlap_ns, first_ns
        covered_until_ns = max(covered_until_ns, last_ns)
    return longest_ns, start_ns


def check_rate(display_name: str, statistics: RecordingStatistics, options: ReadOptions) -> None:
    """Raise InputError if the times give a higher rate than a body-worn device has."""
    if statistics.row_count < _MIN_CHECKED_ROW_COUNT or not statistics.step_ns:
        return
    rate_hz = SECOND_NS / statistics.step_ns
    is_declared = options.time_unit or options.sample_rate_hz
    if rate_hz > (_MAX_RATE_HZ if is_declared else _MAX_INFERRED_RATE_HZ):
        raise InputError(
            f"{display_name}: the times give {rate_hz:,.0f} samples a second, so their unit is "
            "probably wrong. Give it (d, h, min, s, ms, us or ns), as in "
            f"{format_read_option('time_unit', 's')}."
        )


def check_single_signal(
    display_name: str, statistics: RecordingStatistics, options: ReadOptions
) -> None:
    """Raise InputError if the first rows alternate between the signals of several sensors.

    Each row is then much closer to an earlier row than to the previous one. Apart
    from two, only the number of rows that share a time is tried, since movement is periodic too.
    """
    values = statistics.first_values
    if len(values) < _MIN_CHECKED_ROW_COUNT or options.columns.get("recording") == "":
        return
    lags = {1, 2, min(max(round(statistics.rows_per_time.median), 1), 4)}
    is_ordered = not (statistics.tie_count or statistics.backward_step_count)
    fraction = _MIN_ORDERED_JUMP_FRACTION if is_ordered else _MIN_JUMP_FRACTION
    with np.errstate(over="ignore", invalid="ignore"):
        jumps = {lag: np.median(np.abs(values[lag:] - values[:-lag]).sum(axis=1)) for lag in lags}
        lag = min(sorted(lags), key=jumps.__getitem__)
        min_jump = fraction * np.abs(values).sum(axis=1).mean()
    if jumps[1] > max(_MIN_JUMP_RATIO * jumps[lag], min_jump):
        raise InputError(
            f"{display_name}: the rows alternate between {lag} signals. Name the column that "
            f"distinguishes them with {format_column_option('subject')} or "
            f"{format_column_option('recording')}. If they are one signal, give "
            f"{format_column_option('recording', '')}."
        )
