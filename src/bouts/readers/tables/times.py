"""Parsing of a time column, in any common format, to nanoseconds on a clock."""

import re
from collections.abc import Callable, Iterable
from copy import copy
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa

from bouts.core.clock import Clock, get_fixed_offset_ns
from bouts.core.durations import DAY_NS, UNIT_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import (
    Cells,
    is_mostly_numeric,
    parse_numbers,
    strip_cells,
    to_numbers,
)
from bouts.readers.tables.dates import (
    LocalTimeConverter,
    find_zone_name,
    infer_date_order,
    parse_date_candidates,
    split_timestamps,
)
from bouts.readers.tables.numeric_times import RowKind, infer_numeric_format
from bouts.readers.tables.time_spellings import apply_rewrites, find_rewrites

_MAX_TIME_NS = 4.5e18  # so that differences fit in 64 bits
_COUNTER_PERIOD = 1 << 32  # a microcontroller's microseconds overflow after 71 minutes
_ISO_TIMESTAMP = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?"
_ISO_ZONE = r"(Z|[+-]\d\d:?\d\d)"


def infer_arrow_time_type(sample: pl.Series) -> pa.DataType:
    """Return the type to which Arrow can parse times like `sample` directly, or else string."""
    cells = [] if find_rewrites(sample) else [cell for cell in sample.head(20) if cell]
    for pattern, arrow_type in (
        (r"^-?\d+$", pa.int64()),
        (r"^-?[\d.,]+([eE][-+]?\d+)?$", pa.float64()),
        (f"{_ISO_TIMESTAMP}$", pa.timestamp("ns")),
        (f"{_ISO_TIMESTAMP}{_ISO_ZONE}$", pa.timestamp("ns", "UTC")),
    ):
        if cells and all(re.match(pattern, cell) for cell in cells):
            return arrow_type
    return pa.string()


class TimeParser:
    """Infers a time column's format from its first rows, then parses it batch by batch.

    Parameters
    ----------
    sample : Cells
        The first rows.
    unit : str or None
        The unit in the column's heading.
    options : ReadOptions
        Its `time_unit`, `date_order` and `timezone` are used.
    read_column : callable
        Yields the entire column. It is called only if the order of day and month is ambiguous,
        or if `sample` has no values.
    is_sequence : bool
        Whether the rows are chronological, which resolves midnight and a repeated hour.
    row_kind : {"motion", "samples", "events"}
        What chronological rows are, which determines the plausible steps of numeric times.

    Attributes
    ----------
    clock : Clock
        The clock of the parsed times.
    is_time_of_day : bool
        Whether the times have a format such as 11:15:03, without a date.
    may_be_hours : bool
        Whether they have the format 11:15, which is parsed as minutes and seconds.
    note : str or None
        The note on a unit that was inferred from the sample rate.
    """

    def __init__(
        self,
        sample: Cells,
        unit: str | None,
        options: ReadOptions,
        read_column: Callable[[], Iterable[Cells]],
        is_sequence: bool = True,
        row_kind: RowKind = "events",
    ) -> None:
        self._options = options
        self._read_column = read_column
        self._is_sequence = is_sequence
        self._date_order: str | None = options.date_order
        zone = options.timezone
        self._local_converter = LocalTimeConverter(zone, is_sequence) if zone else None
        self._numeric_unit: str | None = None
        self._has_zone = False
        self._epoch = 0
        self.note: str | None = None
        self._resolution_ns = 1
        self._last_ns = self._period_count = 0
        self.is_time_of_day = self.may_be_hours = False

        values = sample.values
        is_empty = not any(values) if values.dtype == pl.String else not values.count()
        if is_empty:
            batches = (cells.values for cells in read_column())
            values = next((batch for batch in batches if strip_cells(batch).count()), values)
        self._rewrites = () if options.time_unit else find_rewrites(values)
        values = apply_rewrites(values, self._rewrites)
        sample = sample._replace(values=values)
        if is_mostly_numeric(values):
            row_kind = row_kind if is_sequence else "unordered"
            self.clock = self._infer_numeric_clock(sample, unit, row_kind)
        else:
            self.clock = self._infer_timestamp_clock(values)
        if self.is_time_of_day and values.dtype == pl.String:
            has_two_fields = strip_cells(values).str.contains(r"^([01]?\d|2[0-4]):\d\d$")
            self.may_be_hours = has_two_fields.all()
            if self.may_be_hours and is_sequence and options.time_unit != "s":
                sample.reject_invalid(
                    has_two_fields,
                    "could be hours:minutes or minutes:seconds. For minutes:seconds, give "
                    f"{format_read_option('time_unit', 's')}; otherwise export the times with "
                    "their seconds.",
                )

    def clone(self) -> "TimeParser":
        """Return an independent parser for one pass over the column, since `parse` has state."""
        parser = copy(self)
        parser._local_converter = copy(self._local_converter)
        return parser

    def parse(self, cells: Cells) -> pl.Series:
        """Return the times in nanoseconds on `clock`, with null for an empty cell."""
        cells = cells._replace(values=apply_rewrites(cells.values, self._rewrites))
        if self._numeric_unit:
            time_ns = self._parse_numeric(cells, UNIT_NS[self._numeric_unit])
            if self._is_sequence and self.clock.is_integer and not self.clock.dated:
                period_ns = _COUNTER_PERIOD * UNIT_NS[self._numeric_unit]
                may_wrap = self._last_ns or _exceeds_limit(time_ns, period_ns / 2.1)
                return self._unwrap(time_ns, period_ns, period_ns // 1000) if may_wrap else time_ns
        elif cells.values.dtype.is_temporal():
            time_ns = _convert_temporal(cells)
        else:
            time_ns = self._parse_text(cells._replace(values=strip_cells(cells.values)))
        if self.is_time_of_day and self._is_sequence:
            return self._unwrap(time_ns, DAY_NS, UNIT_NS["h"])
        if self._local_converter and self.clock.unit is None and not self._has_zone:
            return self._local_converter.to_utc(time_ns, cells)
        return time_ns

    def _infer_numeric_clock(self, sample: Cells, unit: str | None, row_kind: RowKind) -> Clock:
        unit = self._options.time_unit or (unit if unit in UNIT_NS else None)
        time_format = infer_numeric_format(sample, unit, row_kind)
        self._numeric_unit = unit = time_format.unit
        self._epoch, self._resolution_ns = time_format.epoch or 0, time_format.resolution_ns
        self.note = time_format.note
        if self._epoch:
            return Clock.for_timestamps(self._options.timezone)
        is_integer = to_numbers(sample.values).dtype.is_integer()
        if time_format.epoch is not None:
            return Clock(unit, True, self._options.timezone or "UTC", is_integer)
        return Clock(unit, is_integer=is_integer and UNIT_NS[unit] < UNIT_NS["s"])

    def _infer_timestamp_clock(self, values: pl.Series) -> Clock:
        if values.dtype in (pl.Duration, pl.Time):
            self.is_time_of_day = values.dtype == pl.Time
            return Clock()
        if values.dtype.is_temporal():
            zone = getattr(values.dtype, "time_zone", None)
        elif len(values) and (match := re.match(f"{_ISO_TIMESTAMP}{_ISO_ZONE}?$", str(values[0]))):
            zone = "UTC" if match[2] == "Z" else match[2]
        else:
            fields = split_timestamps(strip_cells(values).drop_nulls().head(20)).drop_nulls()
            if 2 * (fields["date"] == "").sum() > len(fields):
                self.is_time_of_day = True
                return Clock()
            zone = next(filter(None, fields["zone"]), None)
            zone = zone and (find_zone_name(values) or zone)
        self._has_zone = zone is not None
        return Clock.for_timestamps(self._options.timezone or zone)

    def _parse_numeric(self, cells: Cells, unit_ns: int) -> pl.Series:
        numbers = parse_numbers(cells)
        if numbers.dtype.is_float():
            numbers = numbers.cast(pl.Float64)
        if self._epoch:
            numbers = numbers - self._epoch
        if _exceeds_limit(numbers, limit := _MAX_TIME_NS / unit_ns):
            magnitudes = numbers.cast(pl.Float64).fill_nan(None).abs()
            cells.reject_invalid(
                magnitudes > limit, "is too large for a time. Correct or remove it."
            )
        if numbers.dtype.is_integer():
            return numbers.cast(pl.Int64) * unit_ns
        resolution_ns = self._resolution_ns
        rounded = pl.Series(np.rint(numbers.to_numpy() * (unit_ns / resolution_ns)))
        ticks = rounded.cast(pl.Int64, strict=False)  # NaN becomes null
        return ticks if resolution_ns == 1 else ticks * resolution_ns

    def _parse_text(self, cells: Cells) -> pl.Series:
        if self.clock.dated:
            try:  # the fast path, for ISO 8601
                arrow_type = pa.timestamp("ns", "UTC" if self._has_zone else None)
                timestamps = pl.Series(cells.values.to_arrow().cast(arrow_type))
                return _convert_temporal(cells._replace(values=timestamps))
            except pa.ArrowInvalid:
                pass
        fields = split_timestamps(cells.values)
        dates, zones = fields["date"], fields["zone"]
        unique_dates = dates.drop_nulls().unique(maintain_order=True)
        midnights_ns = {date: self._parse_date(date, cells) for date in unique_dates}
        offsets_ns = {zone: self._parse_offset_ns(zone) for zone in zones.unique()}
        time_ns = fields["day_ns"]
        time_ns += dates.replace_strict(midnights_ns, default=None, return_dtype=pl.Int64)
        time_ns -= zones.replace_strict(offsets_ns, default=None, return_dtype=pl.Int64)
        cells.reject_invalid(
            (time_ns.is_null() | (time_ns.abs() > _MAX_TIME_NS)) & cells.values.is_not_null(),
            "is not a time in the format of the first rows. Write times as seconds, or as "
            "2024-01-31 13:45:00.250.",
        )
        return time_ns

    def _parse_offset_ns(self, zone: str) -> int | None:
        """Return the UTC offset, or None if it is invalid or inconsistent with the first rows."""
        if self._has_zone != bool(zone) and self.clock.dated:
            return None
        try:
            return get_fixed_offset_ns(zone) if self._has_zone else 0
        except InputError:
            return None

    def _parse_date(self, date: str, cells: Cells) -> int | None:
        """Return the date's midnight in nanoseconds, or None if it is invalid."""
        if not self.clock.dated:
            return None if date else 0
        candidates = parse_date_candidates(date, self._options.date_order)
        if len(candidates) == 3 and len(set(candidates.values())) == 1:
            return candidates["dmy"]
        if candidates and self._date_order is None:
            order = infer_date_order(
                split_timestamps(strip_cells(batch.values)) for batch in self._read_column()
            )
            if isinstance(order, tuple):  # the ambiguous dates
                cells.reject_invalid(
                    cells.values.str.starts_with(order[0]) | cells.values.str.starts_with(date),
                    "could be day/month or month/day, and no date in the column decides which. "
                    f"Give the order with {format_read_option('date_order', 'dmy')} or "
                    f"{format_read_option('date_order', 'mdy')}.",
                )
            self._date_order = str(order)
        return candidates.get(self._date_order or "")

    def _unwrap(self, time_ns: pl.Series, period_ns: int, tolerance_ns: int) -> pl.Series:
        """Add `period_ns` at each backward step that is at most `tolerance_ns` shorter than it."""
        filled = pl.concat([pl.Series([self._last_ns]), time_ns]).fill_null(strategy="forward")
        is_wrap = filled.diff()[1:].is_between(-period_ns, tolerance_ns - period_ns, "left")
        counts = is_wrap.cum_sum().cast(pl.Int64) + self._period_count
        self._last_ns, self._period_count = filled[-1], counts[-1]
        return time_ns + counts * period_ns


def _exceeds_limit(numbers: pl.Series, limit: float) -> bool:
    return any(abs(cast(float, bound or 0)) > limit for bound in (numbers.min(), numbers.max()))


def _convert_temporal(cells: Cells) -> pl.Series:
    """Convert a column of a temporal dtype to nanoseconds."""
    values = cells.values
    unit = "d" if values.dtype == pl.Date else getattr(values.dtype, "time_unit", "ns")
    ticks = values.to_physical().cast(pl.Int64)
    limit = int(_MAX_TIME_NS) // UNIT_NS[unit]
    if _exceeds_limit(ticks, limit):
        cells.reject_invalid(
            ticks.abs() > limit, "lies outside the years 1828 to 2112. Correct or remove it."
        )
    return ticks if unit == "ns" else ticks * UNIT_NS[unit]
