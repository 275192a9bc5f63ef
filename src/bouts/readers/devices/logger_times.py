"""The forms of time that loggers write: start times, counters and compressed rows."""

import re

import numpy as np
import polars as pl

from bouts.core.durations import SECOND_NS, UNIT_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.readers.source import Frames
from bouts.readers.tables.dates import parse_date_candidates, split_timestamps

# Unambiguous zone abbreviations. With any other, such as CST or IST, the times stay local.
_UTC_OFFSETS_H = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_UTC_OFFSETS_H |= {"JST": 9, "KST": 9, "EDT": -4, "MDT": -6, "PDT": -7, "AEST": 10, "AEDT": 11}
_MAX_HELD_SAMPLES = 100_000_000
_MIN_SAMPLE_PERIOD_NS = UNIT_NS["ms"]
_FRAME_ROW_COUNT = 1 << 18


def parse_zone_name(text: str) -> str | None:
    """Return the UTC offset that `text` states or abbreviates, or None."""
    if text in _UTC_OFFSETS_H:
        return f"{_UTC_OFFSETS_H[text]:+03d}:00"
    offset = re.search(r"([+-])([01]?\d):?([0-5]\d)?$", text)
    return f"{offset[1]}{int(offset[2]):02d}:{offset[3] or '00'}" if offset else None


def parse_start_ns(display_name: str, text: str, date_order: str | None) -> int | None:
    """Return the nanoseconds since 1970 of a timestamp or a Unix time, or None for other text."""
    if unix_time := re.fullmatch(r"([1-3]\d{9})(?:[.,](\d*))?", text):
        return int(unix_time[1] + (unix_time[2] or "").ljust(9, "0")[:9])
    fields = split_timestamps(pl.Series([text])).row(0, named=True)
    candidates = parse_date_candidates(fields["date"] or "", date_order)
    midnights_ns = (
        {candidates.get(date_order)} if date_order in candidates else {*candidates.values()}
    )
    if len(midnights_ns) > 1:
        raise InputError(
            f"{display_name}: the start {text!r} could be day/month or month/day. Give the order "
            f"with {format_read_option('date_order', 'dmy')} or "
            f"{format_read_option('date_order', 'mdy')}."
        )
    if not midnights_ns or fields["day_ns"] is None:
        return None
    return midnights_ns.pop() + fields["day_ns"]


def unwrap_counter(column: str, tick_ns: float, modulus: int, frames: Frames) -> Frames:
    """Replace the counter `column`, which overflows at `modulus`, by times from the first row."""
    previous, elapsed = None, 0.0
    for frame in filter(len, (frame.drop_nulls(column) for frame in frames)):
        ticks = frame[column].to_numpy()
        steps = np.diff(ticks, prepend=ticks[0] if previous is None else previous)
        totals = elapsed + np.cumsum(np.where(steps < -modulus // 2, steps + modulus, steps))
        previous, elapsed = ticks[-1], totals[-1]
        yield frame.with_columns(time=np.rint(totals * tick_ns).astype(np.int64)).drop(column)


def add_milliseconds(column: str, frame: pl.DataFrame) -> pl.DataFrame:
    """Replace each time's fraction of a second by `column`, where that has a value."""
    time = pl.col("time")
    exact = time // SECOND_NS * SECOND_NS + (pl.col(column) * UNIT_NS["ms"]).cast(pl.Int64)
    return frame.with_columns(pl.coalesce(exact, time)).drop(column)


def expand_held_values(column: str, display_name: str, frames: Frames) -> Frames:
    """Repeat each row until the next row's sample index, which is in `column`."""
    previous = None
    for frame in filter(len, (frame.drop_nulls(column) for frame in frames)):
        frame = frame if previous is None else pl.concat([previous, frame])
        previous, time_ns = frame[-1:], frame["time"].to_numpy()
        # The index restarts where files were concatenated.
        counts, steps_ns = np.diff(frame[column].to_numpy()).clip(1), np.diff(time_ns)
        max_counts = np.minimum(steps_ns / _MIN_SAMPLE_PERIOD_NS, _MAX_HELD_SAMPLES).clip(1)
        if not (is_valid := counts <= max_counts).all():
            raise InputError(
                f"{display_name}: the sample index jumps by {counts[~is_valid][0]:,.0f} in "
                f"{steps_ns[~is_valid][0] / SECOND_NS:g} s. The limit is 1,000 samples a second "
                f"and {_MAX_HELD_SAMPLES:,} in all. Export the file again, with unrounded times."
            )
        first_samples = np.append(0, counts.astype(np.int64).cumsum())
        for start in range(0, first_samples[-1], _FRAME_ROW_COUNT):
            samples = np.arange(start, min(start + _FRAME_ROW_COUNT, first_samples[-1]))
            rows = first_samples.searchsorted(samples, "right") - 1
            offsets_ns = np.rint((samples - first_samples[rows]) * (steps_ns[rows] / counts[rows]))
            yield frame.drop(column)[rows].with_columns(time=time_ns[rows] + offsets_ns.astype(int))
    if previous is not None:
        yield previous.drop(column)
