"""The parsing and validation of label times, which all label readers share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, SECOND_NS, UNIT_NS
from bouts.core.errors import InputError
from bouts.core.notes import expand_notes, truncate_notes
from bouts.core.text import clean_text, format_count
from bouts.readers.labels.change_log import close_changes, pair_rows
from bouts.readers.labels.day_times import (
    advance_ends_past_midnight,
    append_seconds,
    count_midnights,
)
from bouts.readers.labels.spans import MAX_ROW_NOTES, MAX_SPANS, NAME_COLUMNS, Spans
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import (
    MISSING_VALUES,
    Cells,
    is_mostly_numeric,
    join_columns,
    strip_cells,
    to_text,
)
from bouts.readers.tables.dates import LocalTimeConverter, infer_zone_from_offsets
from bouts.readers.tables.times import TimeParser

# For each thousands separator, a number that shows that the other mark is the decimal one.
_DECIMAL_EVIDENCE = {".": r"\.\d{3},\d+$|^\d+,\d\d?$", ",": r",\d{3}\.\d+$|^\d+\.\d\d?$"}


class RawSpan(NamedTuple):
    """A label with unparsed times. If `end` equals `start`, it is a point."""

    start: str
    end: str
    label: str
    subject: str = ""
    recording: str = ""
    tier: str = ""


class TimeColumns(NamedTuple):
    """The time cells of a table. With neither `end` nor `duration`, it is a change log.

    `date` and `end_date` are the dates of times of day. A blank `date` repeats the previous one.
    """

    start: Cells
    end: Cells | None = None
    duration: Cells | None = None
    unit: str | None = None
    duration_unit: str | None = None
    date: Cells | None = None
    end_date: Cells | None = None
    end_unit: str | None = None

    @property
    def boundaries(self) -> list[Cells]:
        return [self.start, self.end] if self.end else [self.start]

    def with_boundaries(self, columns: Sequence[Cells]) -> "TimeColumns":
        return self._replace(start=columns[0], end=columns[1] if self.end else None)


def parse_raw_spans(
    display_name: str,
    raw_spans: Sequence[RawSpan],
    unit: str | None,
    options: ReadOptions,
    end_is_duration: bool = False,
) -> Spans:
    frame = pl.DataFrame(raw_spans, schema=dict.fromkeys(RawSpan._fields, pl.String), orient="row")
    start, end = (Cells(frame[name], display_name, name, 1) for name in ("start", "end"))
    times = TimeColumns(start, end, unit=unit)
    if end_is_duration:
        times = times._replace(end=None, duration=end, duration_unit=unit)
    return parse_spans(times, frame.select(NAME_COLUMNS), options)


def parse_paired_spans(
    times: TimeColumns,
    row_types: pl.Series,
    names: pl.DataFrame,
    options: ReadOptions,
    qualifiers: pl.Series | None = None,
) -> Spans:
    """Pair each START row with its STOP. A row without a counterpart is reported in a note."""
    start, is_stop = times.start, (row_types == "STOP").fill_null(False)
    end_indices = pair_rows(row_types, names, qualifiers)
    end = start._replace(values=start.values.gather(end_indices))
    end_date = times.date and times.date._replace(
        values=times.date.values.forward_fill().gather(end_indices)
    )
    names = names.with_columns(pl.when(~pl.lit(is_stop)).then("label"))
    spans = parse_spans(times._replace(end=end, end_date=end_date), names, options)
    notes = [
        n.replace("a start with no end", "a START with no STOP") for n in expand_notes(spans.notes)
    ]
    stop_notes = [
        f"{start.display_name}, row {start.first_row + index}: a STOP with no START was left out."
        for index in sorted(set(is_stop.arg_true()) - set(end_indices))
    ]
    spans.notes = truncate_notes(notes, MAX_ROW_NOTES) + truncate_notes(stop_notes, MAX_ROW_NOTES)
    return spans


def parse_spans(times: TimeColumns, names: pl.DataFrame, options: ReadOptions) -> Spans:
    """Parse and validate the times, and drop unlabelled rows. `names` has any of NAME_COLUMNS."""
    display_name = times.start.display_name
    if len(names) > MAX_SPANS:
        raise InputError(f"{display_name} has more than the limit of {MAX_SPANS:,} spans.")
    if options.label_unit in UNIT_NS:
        times = times._replace(unit=options.label_unit, end_unit=None)
    times = _remove_thousands_separators(times)
    # `time_unit` applies to the signal's time column only.
    options = options.model_copy(update={"time_unit": None})
    rows = pl.DataFrame({role: _clean_name_column(names, role) for role in NAME_COLUMNS})
    rows = rows.with_row_index("row").with_columns(is_open=False)
    spans = (_parse_dated_rows if times.date else _parse_rows)(times, rows, options)
    if not (times.end or times.duration):
        spans.rows = close_changes(spans.rows, times.start)
    _drop_incomplete_rows(spans, times)
    return spans


def _remove_thousands_separators(times: TimeColumns) -> TimeColumns:
    """Rewrite 1.400 as 1400 if another start or end, such as 10,5, shows the decimal mark."""
    columns = times.boundaries
    if any(cells.values.dtype != pl.String for cells in columns):
        return times
    text = pl.concat([cells.values for cells in columns])
    if not text.str.contains(",", literal=True).any():
        return times
    text = text.str.strip_chars()
    for separator, evidence in _DECIMAL_EVIDENCE.items():
        separated = text.filter(text.str.contains(separator, literal=True))
        is_grouped = separated.str.contains(rf"^[1-9]\d{{0,2}}([{separator}]\d{{3}})+(\D\d+)?$")
        if len(separated) and is_grouped.all() and text.str.contains(evidence).any():
            texts = (cells.values.str.replace_all(separator, "", literal=True) for cells in columns)
            pairs = zip(columns, texts, strict=True)
            return times.with_boundaries([cells._replace(values=values) for cells, values in pairs])
    return times


def _parse_rows(times: TimeColumns, rows: pl.DataFrame, options: ReadOptions) -> Spans:
    """Parse times without a date column, both as elapsed times and as times of day."""
    rows, parser = _parse_times(times, rows, options)
    has_unit = times.unit in UNIT_NS or parser.clock.dated or parser.is_time_of_day
    spans = Spans(times.start.display_name, rows, parser.clock, has_unit, parser.is_time_of_day)
    day_rows = rows
    if spans.is_time_of_day:
        if columns := append_seconds(times.boundaries):
            duration = times.duration and (append_seconds([times.duration]) or [times.duration])[0]
            day_times = times._replace(
                duration=duration, duration_unit=times.duration_unit or "min"
            )
            day_rows, _ = _parse_times(day_times.with_boundaries(columns), rows, options)
        day_rows = advance_ends_past_midnight(day_rows)
        day_counts = count_midnights(day_rows, None)
        day_rows = day_rows.with_columns(pl.col("start", "end") + DAY_NS * day_counts)
        is_change_log = not (times.end or times.duration)
        spans.is_wall_clock = (
            options.label_unit == "clock"
            or bool(strip_cells(times.start.values).str.contains(r"(?i)[ap]\.?m").any())
            or ((rows["end"] < rows["start"]) & (day_rows["end"] >= day_rows["start"])).any()
            or (is_change_log and (day_counts > 0).any())
        )
    elif spans.clock.zone and not options.timezone:
        spans.clock = _infer_zone(spans.clock, times, rows)
    rows = day_rows if spans.is_wall_clock else rows
    spans.rows = rows.with_columns(day_start=day_rows["start"], day_end=day_rows["end"])
    return spans


def _parse_dated_rows(times: TimeColumns, rows: pl.DataFrame, options: ReadOptions) -> Spans:
    """Parse times of day with their date columns."""
    assert times.date is not None
    start, has_own_date = times.start, times.date.values.is_not_null()
    date = times.date._replace(values=times.date.values.forward_fill())
    start.reject_invalid(
        date.values.is_null() & strip_cells(start.values).is_not_null() & (rows["label"] != ""),
        f"has no date in the column {date.heading}, and nor has any row above it. Enter the date.",
    )
    end_date = date
    if times.end_date:
        end_date = times.end_date._replace(values=times.end_date.values.fill_null(date.values))
    pairs = zip((date, end_date), times.boundaries, strict=False)
    columns = [join_columns(list(pair), " ") for pair in pairs]
    if times.duration and append_seconds([start]):  # 0:20 beside 11:15 is hours and minutes
        times = times._replace(duration=(append_seconds([times.duration]) or [times.duration])[0])
    dated_times = times.with_boundaries(columns)
    # Days are added in local time, since one may have 23 or 25 hours.
    rows, parser = _parse_times(dated_times, rows, options.model_copy(update={"timezone": None}))
    rows, notes = advance_ends_past_midnight(rows), []
    if not times.end_date:
        day_counts = count_midnights(rows, has_own_date)
        rows = rows.with_columns(pl.col("start", "end") + DAY_NS * day_counts)
        if advanced_count := int((day_counts > 0).sum()):
            notes.append(
                f"{start.display_name}: the times pass midnight under one date, so "
                f"{format_count(advanced_count, 'row')} got a later date."
            )
    clock = parser.clock
    if clock.zone and not options.timezone:
        clock = _infer_zone(clock, dated_times, rows)
    elif options.timezone:
        if not clock.zone:
            converter = LocalTimeConverter(options.timezone, is_sequence=False)
            rows = rows.with_columns(
                start=converter.to_utc(rows["start"], columns[0]),
                end=converter.to_utc(rows["end"], columns[-1]),
            )
        clock = Clock.for_timestamps(options.timezone)
    rows = rows.with_columns(day_start="start", day_end="end")
    return Spans(start.display_name, rows, clock, notes=notes)


def _parse_times(
    times: TimeColumns, rows: pl.DataFrame, options: ReadOptions
) -> tuple[pl.DataFrame, TimeParser]:
    """Add the columns `start` and `end` to `rows`. In a change log, `end` is null."""
    start, end = times.start, times.end
    sample = start
    if len(rows) == 1 and end and start.values.dtype == end.values.dtype:
        sample = start._replace(values=pl.concat([start.values, end.values]))
    parser = TimeParser(sample, times.unit, options, lambda: times.boundaries, is_sequence=False)
    start_ns = parser.parse(start)
    end_ns = parser.parse(end) if end else pl.repeat(None, len(rows), dtype=pl.Int64, eager=True)
    if end and times.unit and times.end_unit not in (None, times.unit):
        end_parser = TimeParser(end, times.end_unit, options, lambda: [], is_sequence=False)
        end_ns = end_parser.parse(end)
    if times.duration:
        end_ns = start_ns + _parse_durations(times.duration, times.duration_unit, start_ns, options)
    return rows.with_columns(start=start_ns, end=end_ns), parser


def _parse_durations(
    cells: Cells, unit: str | None, start_ns: pl.Series, options: ReadOptions
) -> pl.Series:
    """Parse durations. Without `unit`, they are in the unit in which most reach the next start."""
    parser = TimeParser(cells, unit or "s", options, lambda: [], is_sequence=False)
    durations_ns = parser.parse(cells)
    if unit or not is_mostly_numeric(cells.values):
        return durations_ns
    steps_ns = (start_ns.shift(-1) - start_ns).cast(pl.Float64)
    seconds = durations_ns / SECOND_NS
    match_counts = {
        UNIT_NS[name]: ((seconds * UNIT_NS[name] / steps_ns - 1).abs() < 0.005).sum()
        for name in ("s", "min", "ms", "h")
    }
    unit_ns = max(match_counts, key=match_counts.__getitem__)
    if unit_ns == SECOND_NS or 4 * match_counts[unit_ns] < steps_ns.count():
        return durations_ns
    return (seconds * unit_ns).round().cast(pl.Int64)


def _infer_zone(clock: Clock, times: TimeColumns, rows: pl.DataFrame) -> Clock:
    """Return `clock` with a named zone if the timestamps' UTC offset changes."""
    columns = [cells.values for cells in times.boundaries]
    if any(values.dtype != pl.String for values in columns):
        return clock
    time_ns = pl.concat([rows["start"], rows["end"]][: len(columns)])
    return replace(clock, zone=infer_zone_from_offsets(pl.concat(columns), time_ns) or clock.zone)


def _drop_incomplete_rows(spans: Spans, times: TimeColumns) -> None:
    """Raise for an invalid span, and drop the rows that lack a label or a time."""
    rows, start = spans.rows, times.start
    is_labelled, has_start = rows["label"] != "", rows["start"].is_not_null()
    start.reject_invalid(
        is_labelled & ~has_start & rows["end"].is_not_null(),
        "is not a time, and a span needs a start.",
    )
    (times.end or times.duration or start).reject_invalid(
        is_labelled & (rows["end"] < rows["start"]), "is before the span's start. Correct it."
    )
    notes = [
        f"{start.display_name}, row {start.first_row + index}: a start with no end was left out."
        for index in (is_labelled & has_start & rows["end"].is_null()).arg_true()
    ]
    spans.notes += truncate_notes(notes, MAX_ROW_NOTES)
    if untimed_count := int((is_labelled & ~has_start).sum()):
        spans.notes.append(
            f"{start.display_name}: {format_count(untimed_count, 'row')} with no time left out."
        )
    spans.rows = rows.filter(is_labelled).drop_nulls()


def _clean_name_column(names: pl.DataFrame, role: str) -> pl.Series:
    if role not in names:
        return pl.repeat("", len(names), eager=True)
    text = to_text(names[role]).fill_null("")
    missing_values = MISSING_VALUES if role == "label" else ()
    return text.replace(
        {raw: "" if raw.strip() in missing_values else clean_text(raw) for raw in text.unique()}
    )
