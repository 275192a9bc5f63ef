"""Label sheets: tables with a row per span, or a row at each change of behaviour."""

from contextlib import suppress
from dataclasses import replace

import polars as pl

from bouts.core.durations import UNIT_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.readers.files import File
from bouts.readers.labels.day_times import (
    HOUR_NS,
    find_clock_form,
    format_clock_numbers,
    normalize_dates,
)
from bouts.readers.labels.parsing import TimeColumns, parse_paired_spans, parse_spans
from bouts.readers.labels.sheet_cells import Sheet, load_sheet
from bouts.readers.labels.sheet_columns import (
    EXPLICIT_ROLES,
    check_roles,
    find_roles,
    holds_dates,
    is_label_sheet,
)
from bouts.readers.labels.spans import Spans
from bouts.readers.labels.titles import find_title_dates, find_title_subject
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import (
    TIME_OF_DAY,
    is_mostly_numeric,
    strip_cells,
    to_numbers,
    to_text,
)
from bouts.readers.tables.kinds import open_table
from bouts.readers.tables.table import Table

_SUPPORTED_FORMATS = (
    "a table with start, end and label columns, or an export of ELAN, BORIS, Label Studio or "
    "Audacity"
)
_DATE_WITHOUT_YEAR = r"^(\d\d?|\p{L}+)[-/. ]+(\d\d?|\p{L}+)\.?$"
_INDEX_UNITS = ("frame", "frames", "sample", "samples", "row", "rows", "index")


def read_span_table(file: File, options: ReadOptions) -> Spans | None:
    table = open_table(file, options)
    if not table or table.has_axes:
        return None
    is_sheet = is_label_sheet(table, find_roles(table, options), options)
    return parse_span_table(table, options) if is_sheet else None


def require_span_table(file: File, options: ReadOptions) -> Spans:
    """Read a file that the user gave as labels and no reader recognised, or raise the cause."""
    table = open_table(file, options)
    if table and not table.has_axes:
        return parse_span_table(table, options)
    raise InputError(
        f"{file.display_name} holds no labels in a supported format: {_SUPPORTED_FORMATS}."
    )


def parse_span_table(table: Table, options: ReadOptions) -> Spans:
    """Return the table's spans, with any other interpretations of its times as `alternatives`."""
    roles = find_roles(table, options)
    check_roles(table, roles, options)
    sheet = load_sheet(table, roles)
    if "subject" not in roles and options.columns.get("subject") != "":
        sheet = sheet._replace(
            names=sheet.names.with_columns(subject=pl.lit(find_title_subject(table), pl.String))
        )
    if sheet.times.unit in _INDEX_UNITS and not options.label_unit:
        raise InputError(
            f"The column {sheet.times.start.heading} of {table.display_name} has indices, not "
            f"times. For rows of the recording, give {format_read_option('label_unit', 'rows')}; "
            "convert video frames to seconds."
        )
    spans = _parse_interpretations(sheet, options)
    if spans.is_time_of_day and not spans.alternatives and not options.video_start:
        _add_dated_alternatives(spans, sheet, table, options)
    explicit_roles = tuple(
        role
        for role in EXPLICIT_ROLES
        if table.find_explicit_columns(role, options.columns, is_optional=True)
    )
    for item in (spans, *spans.alternatives):
        item.explicit_roles, item.is_from_tool = explicit_roles, False
        item.other_columns = sheet.other_columns
        item.notes += sheet.notes
    return spans


def _parse_sheet(sheet: Sheet, options: ReadOptions) -> Spans:
    """Parse the one interpretation that `options` gives."""
    times = sheet.times
    if is_mostly_numeric(times.start.values.head(200)):
        is_hours = options.label_unit == "h" and times.date
        if options.label_unit == "clock" or is_hours:
            form = "hours" if is_hours else find_clock_form(_concat_numbers(times))
            times = times.with_boundaries([format_clock_numbers(c, form) for c in times.boundaries])
    has_dates = times.date and times.date.values.count()
    if not (has_dates and strip_cells(times.start.values).str.contains(TIME_OF_DAY).any()):
        times = times._replace(date=None, end_date=None)
    if times.date:
        times.date.reject_invalid(
            times.date.values.str.contains(_DATE_WITHOUT_YEAR),
            "has no year. Write it as 2024-01-31.",
        )
    if sheet.row_types is None:
        return parse_spans(times, sheet.names, options)
    return parse_paired_spans(times, sheet.row_types, sheet.names, options)


def _concat_numbers(times: TimeColumns) -> pl.Series:
    columns = [to_numbers(cells.values).cast(pl.Float64) for cells in times.boundaries]
    return pl.concat(columns).fill_nan(None).drop_nulls()


def _parse_interpretations(sheet: Sheet, options: ReadOptions) -> Spans:
    """Parse the sheet with each value of `label_unit` and `date_order` that it may need."""
    units, may_be_seconds = _list_clock_units(sheet.times, options)
    alternatives, errors = [], []
    candidates = [options.model_copy(update={"label_unit": unit}) for unit in units]
    for unit_options in candidates or [options]:
        try:
            alternatives.append(_parse_sheet(sheet, unit_options))
        except InputError as error:
            errors.append(error)
            alternatives += _parse_both_date_orders(sheet, unit_options)
    spans = None
    if units:
        with suppress(InputError):  # 23.50 to 0.10 is invalid as seconds
            spans = replace(_parse_sheet(sheet, options), is_default=may_be_seconds)
    if spans is None:
        if not alternatives:
            raise errors[0]
        if len(alternatives) == 1:
            return alternatives[0]
        spans = replace(alternatives[0], is_default=False)
    spans.alternatives = alternatives
    spans.ambiguity = str(errors[0]) if errors else _describe_ambiguous_numbers(sheet.times)
    return spans


def _parse_both_date_orders(sheet: Sheet, options: ReadOptions) -> list[Spans]:
    """Return the spans for day/month and for month/day, or none unless both are valid."""
    if options.date_order:
        return []
    try:
        return [
            _parse_sheet(sheet, options.model_copy(update={"date_order": order}))
            for order in ("dmy", "mdy")
        ]
    except InputError:
        return []


def _list_clock_units(times: TimeColumns, options: ReadOptions) -> tuple[list[str], bool]:
    """Return the values of `label_unit` that make numbers times of day, if they may be that.

    Also return whether the numbers may be seconds.
    """
    is_unitless = times.unit not in UNIT_NS and not (options.label_unit or options.video_start)
    if not is_unitless or not is_mostly_numeric(times.start.values.head(200)):
        return [], True
    if not times.date and (to_numbers(times.start.values.tail(1)) > 2400).any():
        return [], True
    numbers = _concat_numbers(times)
    if not len(numbers) or not numbers.is_between(0, 86_400).all():
        return [], True
    form, has_date = find_clock_form(numbers), times.date is not None
    if form == "hhmm":
        has_leading_zero = to_text(times.start.values).str.contains(r"^0\d{3}$").any()
        return ["clock"] * (has_leading_zero or (has_date and (numbers >= 400).all())), True
    if form == "seconds":  # a spreadsheet's cells in the format [h]:mm:ss
        return ["clock"] * (has_date and (numbers >= 4 * 3600).all()), True
    steps = numbers.unique().sort().diff().drop_nulls()
    is_too_short = 2 * (steps < 1).sum() > len(steps)  # for a behaviour, as seconds
    if not (has_date or is_too_short):
        return [], True
    are_quarters = (numbers % 0.25 == 0).all() and (numbers % 1 != 0).any()
    units = ["clock", "h"] if form == "h.mm" and are_quarters and has_date else ["clock"]
    return units, not (has_date and is_too_short)


def _describe_ambiguous_numbers(times: TimeColumns) -> str:
    return (
        f"The numbers in the column {times.start.heading} of {times.start.display_name} are "
        f"ambiguous. If 9.50 is 09:50, give {format_read_option('label_unit', 'clock')}; if it is "
        f"09:30, give {format_read_option('label_unit', 'h')}; if it is seconds, give "
        f"{format_read_option('label_unit', 's')}."
    )


def _add_dated_alternatives(spans: Spans, sheet: Sheet, table: Table, options: ReadOptions) -> None:
    """Date times of day with another column of dates, the title or the file name."""
    start = sheet.times.start
    title_dates, is_declared = find_title_dates(
        table, f"{spans.stem} {spans.sheet_name}", options.date_order
    )
    columns = [values for values in sheet.other_columns if holds_dates(values)]
    is_declared &= not columns
    columns = columns or [
        pl.Series("date", [text]).extend_constant(None, len(start.values) - 1)
        for text in title_dates
    ]
    for values in columns:
        date = normalize_dates(start._replace(values=values, heading=values.name))
        dated_sheet = sheet._replace(times=sheet.times._replace(date=date))
        try:
            spans.alternatives.append(_parse_sheet(dated_sheet, options))
        except InputError:  # the date is ambiguous, or the times are elapsed ones such as 45:10
            spans.alternatives += _parse_both_date_orders(dated_sheet, options)
    # The times in a video start near zero, and the date of the video does not apply to them.
    is_daytime = (spans.rows["day_start"].head(1) >= 4 * HOUR_NS).all()
    spans.is_default = not (is_declared and is_daytime and spans.alternatives)
    spans.ambiguity = (
        f"The recordings do not decide on which date the times of {table.display_name} are. Add a "
        "column 'date' with dates such as 2024-01-31."
    )
