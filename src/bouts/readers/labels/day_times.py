"""Times of day in label sheets: their spellings, and the rows that lie past midnight."""

from collections.abc import Sequence
from typing import Literal

import polars as pl

from bouts.core.durations import DAY_NS, UNIT_NS
from bouts.readers.tables.cells import (
    Cells,
    is_mostly_numeric,
    matches_mostly,
    strip_cells,
    to_numbers,
)
from bouts.readers.tables.dates import EXCEL_EPOCH_DAYS

HOUR_NS = UNIT_NS["h"]
# 9.05, 905, a spreadsheet's 0.378472 and 32700 are all 09:05; as decimal hours, 9.05 is 09:03.
NumericForm = Literal["h.mm", "hhmm", "days", "seconds", "hours"]
_SPELLINGS = {
    r"^(\d\d?)\.(\d\d)\.(\d\d)\b": "$1:$2:$3",
    r"(?i)^(\d\d?) ?h ?(\d\d)$": "$1:$2:00",
    r"(?i)^(\d\d?)\.(\d\d) ?([ap]\.?m)": "$1:$2 $3",
    r"(?i)^(\d\d?) ?([ap]\.?m)": "$1:00 $2",
    r"^(?:1899-12-3[01]|1900-01-01|1904-01-01)[T ]": "",  # a spreadsheet's day 0
}
_ISO_DATE = r"^(19[7-9]|20\d)\d-"
_DATE_AND_TIME = r"^([^:]*\d)[T ,]+(\d\d?:\d\d.*)$"
_HOURS_AND_MINUTES = r"^((?:[01]?\d|2[0-4]):\d\d)$"
# A repeated date continues past midnight only if the rows around midnight are this close.
_MAX_MIDNIGHT_GAP_NS = 3 * HOUR_NS


def normalize_times(cells: Cells) -> Cells:
    """Rewrite 9h05, 9.05.30, 9.05 am and 9 am with colons."""
    sample = cells.values.head(200)
    if sample.dtype != pl.String or is_mostly_numeric(sample) or matches_mostly(sample, _ISO_DATE):
        return cells
    text = strip_cells(cells.values)
    for pattern, replacement in _SPELLINGS.items():
        text = text.str.replace(pattern, replacement)
    return cells._replace(values=text)


def normalize_dates(cells: Cells) -> Cells:
    """Return dates as text without a time, converting a spreadsheet's serial numbers."""
    text = strip_cells(cells.values)
    text = text.str.replace(r"(?i)[T ]+(0?0:00(:00(\.0+)?)?|12:00(:00)? ?am)$", "")
    serial_days = text.str.extract(r"^(\d{5})(?:[.,]0+)?$").cast(pl.Int32)
    iso_dates = (serial_days - EXCEL_EPOCH_DAYS).cast(pl.Date).cast(pl.String)
    return cells._replace(values=iso_dates.fill_null(text))


def split_dates(cells: Cells) -> tuple[Cells, Cells]:
    """Split text into dates, with null for a bare time of day, and times."""
    dates, times = cells.values.str.extract_groups(_DATE_AND_TIME).struct.unnest()
    return cells._replace(values=dates), cells._replace(values=times.fill_null(cells.values))


def append_seconds(columns: Sequence[Cells]) -> list[Cells] | None:
    """Rewrite 11:15 as 11:15:00. Return None unless such cells can be hours and minutes."""
    if any(cells.values.dtype != pl.String for cells in columns):
        return None
    texts = [strip_cells(cells.values) for cells in columns]
    text = pl.concat(texts)
    short_times = text.filter(text.str.contains(r"^\d+:\d\d([.,]\d+)?$"))
    if not len(short_times) or not short_times.str.contains(_HOURS_AND_MINUTES).all():
        return None
    return [
        cells._replace(values=values.str.replace(_HOURS_AND_MINUTES, "$1:00"))
        for cells, values in zip(columns, texts, strict=True)
    ]


def find_clock_form(numbers: pl.Series) -> NumericForm:
    """Return the form of `numbers`, given that they are times of day."""
    if (numbers > 2400).any():
        return "seconds"
    if (numbers > 24).any():
        is_valid = ((numbers % 100 < 60) & (numbers % 1 == 0)).all()
        return "hhmm" if is_valid else "seconds"
    hundredths = (numbers * 100).round(6)
    if ((hundredths % 1 == 0) & (hundredths % 100 < 60)).all():
        return "h.mm"
    return "days" if (numbers <= 1).all() else "hours"


def format_clock_numbers(cells: Cells, form: NumericForm) -> Cells:
    """Rewrite numeric times of day as 09:05:00.000."""
    numbers = to_numbers(cells.values).cast(pl.Float64).fill_nan(None)
    cells.reject_invalid(
        (numbers.is_null() & strip_cells(cells.values).is_not_null())
        | ~numbers.is_between(0, 86_400),
        "is not a time of day. Write it as 09:05:00.",
    )
    if form in ("h.mm", "hhmm"):
        digits = (numbers * (100 if form == "h.mm" else 1)).round()
        seconds = digits // 100 * 3600 + digits % 100 * 60
    else:
        seconds = numbers * {"days": 86_400, "hours": 3600, "seconds": 1}[form]
    milliseconds = (seconds * 1000).round().cast(pl.Int64)
    fields = (
        pl.lit(milliseconds // divisor % modulus).cast(pl.String).str.zfill(width)
        for divisor, modulus, width in (
            (3_600_000, 10**6, 2),
            (60_000, 60, 2),
            (1000, 60, 2),
            (1, 1000, 3),
        )
    )
    return cells._replace(values=pl.select(pl.format("{}:{}:{}.{}", *fields)).to_series())


def _is_past_midnight(previous_ns: pl.Expr, time_ns: pl.Expr) -> pl.Expr:
    """Return True for a step such as 23:50 to 00:10, and False for 12:50 to 1:10."""
    step_ns = previous_ns - time_ns
    is_from_afternoon = previous_ns % DAY_NS >= 13 * HOUR_NS
    is_long = (step_ns > 12 * HOUR_NS) | (is_from_afternoon & (step_ns > 6 * HOUR_NS))
    return (is_long & (step_ns < DAY_NS)).fill_null(False)


def advance_ends_past_midnight(rows: pl.DataFrame) -> pl.DataFrame:
    """Add a day to each `end` that is on the day after its `start`."""
    start, end = pl.col("start"), pl.col("end")
    return rows.with_columns(end + DAY_NS * _is_past_midnight(start, end).cast(pl.Int64))


def count_midnights(rows: pl.DataFrame, has_own_date: pl.Series | None) -> pl.Series:
    """Return the number of days to add to each row, for rows that continue past midnight.

    `rows` has `start`, `end`, `subject` and `recording`. Consecutive rows with one date continue
    past midnight only if that puts them in chronological order: all together, or by subject.
    `has_own_date` is True for a row whose date is written out, which is advanced by at most a day.
    """
    start, days = pl.col("start"), pl.col("days")
    timed_rows = (
        rows.with_columns(has_own_date=pl.lit(False if has_own_date is None else has_own_date))
        .with_row_index("index")
        .drop_nulls("start")
        .with_columns(run=(start // DAY_NS).rle_id())
    )
    day_counts = pl.zeros(len(rows), pl.Int64, eager=True)
    is_step = _is_past_midnight(start.shift(), start)
    gap_ns = start + DAY_NS - pl.coalesce("end", "start").shift()
    advanced_ns = start + DAY_NS * days
    contradicts_date = pl.col("has_own_date") & (
        (is_step & (gap_ns > _MAX_MIDNIGHT_GAP_NS)) | (advanced_ns - start.first() > DAY_NS)
    )
    is_chronological = (advanced_ns.diff() >= 0).all() & ~contradicts_date.any()
    is_continuous = (advanced_ns.diff() <= _MAX_MIDNIGHT_GAP_NS).all()
    for keys, is_valid in (
        (["run"], is_chronological & is_continuous),
        (["run", "subject", "recording"], is_chronological),
    ):
        if not timed_rows.select(is_step.over(keys).any()).item():
            continue
        advanced = timed_rows.with_columns(days=is_step.cum_sum().over(keys).cast(pl.Int64))
        advanced = advanced.filter(is_valid.over(keys))
        day_counts.scatter(advanced["index"], advanced["days"])
        timed_rows = timed_rows.filter(~pl.col("index").is_in(advanced["index"].implode()))
    return day_counts
