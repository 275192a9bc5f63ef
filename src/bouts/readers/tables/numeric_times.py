"""Inference of the unit and the origin of numeric times, cross-checked against their steps."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Floats
from bouts.core.durations import DAY_NS, SECOND_NS, UNIT_NS
from bouts.core.remedies import format_read_option
from bouts.readers.tables.cells import Cells, to_numbers
from bouts.readers.tables.dates import EXCEL_EPOCH_DAYS

# What the rows are: samples of a motion sensor, other samples, sensor events, or unordered rows.
RowKind = Literal["motion", "samples", "events", "unordered"]

_MATLAB_EPOCH_DAYS = 719_529
_MIN_DATE_DAYS, _MAX_DATE_DAYS = 7_305, 47_482  # 1990 to 2100, in days since 1970
_MIN_UNIX_TIME_S, _MAX_UNIX_TIME_S = 6.3e8, 4.2e9  # 1990 to 2103
_MIN_RECENT_TIME_S, _MAX_RECENT_TIME_S = 9.4e8, 2.3e9  # 2000 to 2042
_MAX_ELAPSED_S = 1e8  # three years
_UNITS = ("s", "ms", "us", "ns")
# Times in the range of serial dates are days if their median step is below this, since no such
# rows are that close in seconds.
_MAX_SERIAL_STEP: dict[RowKind, float] = {
    "motion": 2.5e-4, "samples": 2.5e-4, "events": 0.25, "unordered": 0.05,
}  # fmt: skip
_LOGGING_INTERVALS_S = np.array([30, 60, 120, 300, 600, 900])
# A motion sensor's times are seconds up to this step, and else must give a rate in this range.
MAX_MOTION_STEP_S = 1.5
_MIN_MOTION_RATE_HZ, _MAX_MOTION_RATE_HZ = 3.9, 520
_MIN_STEP_COUNT, _MIN_EVENT_COUNT = 4, 20


class NumericFormat(NamedTuple):
    """The meaning of numeric times.

    `epoch` is the number that means 1970-01-01, or None if the times are not dated.
    `resolution_ns` is their precision, below which the digits of a float are noise.
    `note` reports a unit that was inferred from the sample rate.
    """

    unit: str
    epoch: int | None = None
    resolution_ns: int = 1
    note: str | None = None


def infer_numeric_format(sample: Cells, unit: str | None, row_kind: RowKind) -> NumericFormat:
    """Return the format of the times in `sample`, whose declared unit is `unit`.

    Raises InputError if there is no declared unit, and the values fit none or several.
    """
    numbers = to_numbers(sample.values)
    values = numbers.drop_nulls().cast(pl.Float64).to_numpy()
    values = values[np.isfinite(values)]
    magnitude = float(np.median(np.abs(values))) if len(values) else 0.0
    steps = np.diff(np.unique(values))
    if serial_format := _match_serial_dates(values, magnitude, steps, unit, row_kind):
        return serial_format
    is_within_one = len(steps) >= _MIN_EVENT_COUNT and 0 <= values.min() < values.max() < 1
    if not unit and row_kind == "events" and is_within_one:
        note = "The times were taken as fractions of a day, since all are below 1."
        return NumericFormat("d", resolution_ns=UNIT_NS["ms"], note=note)
    is_rate_known = not unit and row_kind == "motion" and len(steps) >= _MIN_STEP_COUNT
    steps = steps if is_rate_known else steps[:0]
    for candidate in [unit] if unit else _UNITS:
        unit_s = UNIT_NS[candidate] / SECOND_NS
        if _MIN_UNIX_TIME_S < magnitude * unit_s < _MAX_UNIX_TIME_S and not _is_uptime(
            magnitude * unit_s, steps * unit_s, candidate
        ):
            return NumericFormat(candidate, 0, min(UNIT_NS[candidate], 1000))
    if unit:
        return NumericFormat(unit)
    step = float(np.median(steps)) if len(steps) else 0.0
    if magnitude <= _MAX_ELAPSED_S and (not step or _are_seconds(values, steps)):
        return NumericFormat("s")
    step = max(step, _compute_mean_step(steps)) if 0 < step <= MAX_MOTION_STEP_S else step
    for candidate in _UNITS[1:] if step and not _may_be_slow_logger(steps) else ():
        if _MIN_MOTION_RATE_HZ < SECOND_NS / (step * UNIT_NS[candidate]) < _MAX_MOTION_RATE_HZ:
            note = (
                f"The times were taken as {candidate}, judging by their step of {step:g}; "
                f"{format_read_option('time_unit', 's')} selects another unit."
            )
            return NumericFormat(candidate, note=note)
    problem = "is neither seconds nor a Unix time"
    if magnitude <= _MAX_ELAPSED_S:
        problem = f"begins times with a step of {step:g}, which could be seconds or a shorter unit"
    option = format_read_option("time_unit", "ms" if magnitude <= _MAX_ELAPSED_S else "ns")
    sample.reject_invalid(
        numbers.is_not_null(), f"{problem}. Give its unit (s, ms, us or ns), as in {option}."
    )
    return NumericFormat("s")


def _match_serial_dates(
    values: Floats, magnitude: float, steps: Floats, unit: str | None, row_kind: RowKind
) -> NumericFormat | None:
    """Return the format of a spreadsheet's or MATLAB's day numbers, or None for other times."""
    epochs = (EXCEL_EPOCH_DAYS, _MATLAB_EPOCH_DAYS)
    epoch = next((day for day in epochs if _MIN_DATE_DAYS < magnitude - day < _MAX_DATE_DAYS), None)
    if epoch is None or unit not in (None, "d") or not (unit or len(steps)):
        return None
    step = float(np.median(steps)) if len(steps) else 1.0
    step_ns = step * DAY_NS
    is_logging_interval = np.isclose(step_ns / SECOND_NS, _LOGGING_INTERVALS_S, rtol=3e-3).any()
    if not (unit or step < _MAX_SERIAL_STEP[row_kind] or is_logging_interval):
        return None
    if step_ns > 2 * SECOND_NS and (values.round(6) == values).all():  # precise to 86 ms at best
        return NumericFormat("d", epoch, SECOND_NS)
    return NumericFormat("d", epoch, UNIT_NS["ms" if step_ns > 4 * UNIT_NS["ms"] else "us"])


def _are_seconds(values: Floats, steps: Floats) -> bool:
    """Return True if a motion sensor's times are plausible as seconds."""
    if np.median(steps) > MAX_MOTION_STEP_S:
        rows_per_time = len(values) / (len(steps) + 1)
        is_packet_time = np.median(steps) <= rows_per_time  # as ms, the rate is 1 kHz or more
        return bool(is_packet_time) or _is_slow_logger(steps)
    # A phone stamps a batch's samples on arrival, a millisecond apart, with long steps in between.
    is_batched = (values % 1 == 0).all() and _compute_mean_step(steps) > 2 * MAX_MOTION_STEP_S
    return not is_batched


def _compute_mean_step(steps: Floats) -> float:
    """Return the mean of `steps` without the longest tenth, which may be gaps."""
    return float(np.sort(steps)[: len(steps) - len(steps) // 10 - 1].mean())


def _is_slow_logger(steps_s: Floats) -> bool:
    """Return True if most steps are whole minutes, which is no motion sensor's period in ms."""
    return bool(np.mean(steps_s % 60 == 0) > 0.9)


def _may_be_slow_logger(steps: Floats) -> bool:
    """Return True if most steps are a usual logging interval, as seconds or as milliseconds."""
    intervals = np.array([2, 3, 15, 30, 15_000, 30_000, 60_000, 120_000])
    return bool(np.mean(np.isin(steps, intervals)) > 0.9)


def _is_uptime(time_s: float, steps_s: Floats, unit: str) -> bool:
    """Return True if a time in the range of Unix times in `unit` is a counter in a shorter unit.

    An Arduino's microseconds reach that range after ten minutes, and a phone's nanoseconds after
    a week. Read as Unix times, they give a motion sensor steps of seconds to hours.
    """
    if not len(steps_s) or unit == "ns" or _is_slow_logger(steps_s):
        return False
    step_s = np.median(steps_s)
    is_recent = _MIN_RECENT_TIME_S < time_s < _MAX_RECENT_TIME_S
    return bool(step_s > (1800 if is_recent and unit != "us" else MAX_MOTION_STEP_S))
