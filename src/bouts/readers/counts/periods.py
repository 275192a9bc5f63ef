"""The period of each row of a count table, from its dates or period names.

A day is an integer that counts from 1970-01-01.
"""

import re
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Ints
from bouts.core.durations import DAY_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.core.text import join_names
from bouts.data.counts import (
    PERIOD_DAYS,
    PERIOD_MONTHS,
    WEEKDAYS,
    Period,
    Weekday,
    floor_to_period,
    floor_to_weekday,
    get_weekdays,
)
from bouts.readers.counts.columns import CountColumns
from bouts.readers.counts.headings import COUNT_ROLES
from bouts.readers.counts.period_names import (
    are_period_names,
    parse_period_name,
    parse_period_names,
)
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import (
    Cells,
    is_mostly_numeric,
    join_columns,
    parse_numbers,
    strip_cells,
    to_text,
)
from bouts.readers.tables.dates import EXCEL_EPOCH_DAYS, parse_date_candidates
from bouts.readers.tables.times import TimeParser

_PERIOD_STEP_DAYS: dict[Period, tuple[int, int]] = {
    "day": (1, 1),
    "week": (6, 9),
    "month": (28, 31),
    "quarter": (89, 92),
    "half-year": (181, 184),
}
# The minimum fraction of periods with a row, for a date order to be inferred from the calendar.
_MIN_CALENDAR_COVERAGE = 0.8
MAX_REGULAR_STEP_RATIO = 1.2  # of the longest step between dates to the shortest
_MIN_REGULAR_STEPS = 8
_NOT_A_DATE = "is not a date. Write it as 2023-01-31."
_YEAR_KEY = re.compile(r"(iso|epi|mmwr)?_?(year|yr)|ano|año|ann[eé]e|jahr")
# The columns that number the periods of a year, in order of priority.
_NUMBER_KEYS: dict[Period, re.Pattern[str]] = {
    "week": re.compile(
        r"(iso|epi|mmwr|epidemiological)?_?(week|wk)_?(no|num|number|of_?year)?|semaine|semana|ew|kw"
    ),
    "month": re.compile(r"month|mois|m[eê]s"),
    "quarter": re.compile(r"quarter|trimestre"),
}
_START_KEY = re.compile(r"start|begin|commenc|^time$")
# A report on a week cannot be dated before the week's end.
_END_KEY = re.compile(r"(^|_|week)end(ing|ed)?(_|date|$)|report")
_DATE_RANGE = r"^(?:[A-Za-z ]+\d\d? +)?(\d{4}-?\d\d-?\d\d) ?(?:/|-|to) ?\d{4}-?\d\d-?\d\d$"


class RowDates(NamedTuple):
    """The day of each row, which is null for an empty cell.

    `period` is None if the column has dates, and not names. `anchor` is the day of its week that a
    date gives, if the table states it. `is_extra_week` marks a week 53 in a year of 52 weeks.
    """

    days: pl.Series
    period: Period | None = None
    anchor: Literal["start", "end"] | None = None
    is_extra_week: pl.Series | None = None


def parse_row_dates(columns: CountColumns) -> RowDates | None:
    """Parse the columns that give each row's date or period. Return None if there are none."""
    if (cells := _find_time_cells(columns)) is None:
        return None
    key = "_".join(re.findall(r"[^\W_]+", cells.heading.casefold()))
    anchor: Literal["start", "end"] | None = None
    if _START_KEY.search(key):
        anchor = "start"
    elif _END_KEY.search(key):
        anchor = "end"
    if cells.values.dtype.is_temporal():
        return RowDates(parse_days(cells, columns.options), anchor=anchor)
    text = strip_cells(to_text(cells.values))
    if text.head(200).str.contains(_DATE_RANGE).any():
        text, anchor = text.str.replace(_DATE_RANGE, "$1"), "start"
    cells = cells._replace(values=text)
    if not are_period_names(text):
        return RowDates(parse_days(cells, columns.options), anchor=anchor)
    weekdays: tuple[Weekday, ...] = ("monday", "sunday")
    if columns.options.week_start:
        weekdays = (columns.options.week_start,)
    elif re.search(r"epi|mmwr|(^|_)ew$", key):
        weekdays = ("sunday", "monday")
    default_period = next((name for name, keys in _NUMBER_KEYS.items() if keys.search(key)), None)
    periods = parse_period_names(cells, default_period, weekdays)
    if periods.assumed_weekday == "sunday" and not columns.options.week_start:
        columns.table.notes.append(
            "Numbered weeks were taken to start on Sunday. For ISO weeks, give "
            f"{format_read_option('week_start', 'monday')}."
        )
    return RowDates(periods.days, periods.period, "start", periods.is_extra_week)


def _find_time_cells(columns: CountColumns) -> Cells | None:
    """Return the time column, or the year joined with the number of the period."""
    year = columns.find_keys(_YEAR_KEY)[:1]
    numbers = [index for keys in _NUMBER_KEYS.values() for index in columns.find_keys(keys)]
    indices = columns.assign_role("time") or columns.assign_role("period") or numbers[:1]
    is_explicit = bool(columns.options.columns.get("time"))
    columns.assign(year + numbers)
    if numbers and (indices == year or (not is_explicit and indices[0] in numbers)):
        indices = numbers[:1]
    has_no_year = (
        len(indices) == 1 and indices[0] in numbers and not _has_year(columns.cells[indices[0]])
    )
    if has_no_year and year:
        is_month = indices == columns.find_keys(_NUMBER_KEYS["month"])
        indices = year + indices + (columns.find_keys(re.compile("day")) if is_month else [])
    cells = _join_time_cells(columns, indices, year) if indices else None
    if cells is None or (has_no_year and not is_explicit):
        for index in _find_dates_by_content(columns):
            dates = columns.cells[index]
            # Dates replace a month that they subdivide, or a number that has no year.
            if cells is None or dates.values.n_unique() >= cells.values.n_unique() + len(year):
                columns.assign([index])
                return dates
    return cells


def _has_year(cells: Cells) -> bool:
    return to_text(cells.values.head(200)).str.contains(r"\d{4}|\w[-/]\d\d").any()


def _join_time_cells(columns: CountColumns, indices: list[int], year: list[int]) -> Cells:
    if len(indices) == 1:
        return columns.cells[indices[0]]
    parts = []
    for index in indices:
        text = strip_cells(to_text(columns.cells[index].values)).str.strip_suffix(".0")
        if index in year:  # which is often written once, in a merged cell
            text = text.forward_fill()
        parts.append(columns.cells[index]._replace(values=text))
    return join_columns(parts, "-")


def _find_dates_by_content(columns: CountColumns) -> list[int]:
    """Return the only column that holds dates, or the only one of several that names a start."""
    indices = [
        index
        for index in columns.unassigned
        if columns.keys[index] not in COUNT_ROLES["as_of"]
        and not re.search("birth|dob|updated|created", columns.keys[index])
        and has_dates(columns.cells[index].values)
    ]
    if len(indices) > 1:
        indices = [index for index in indices if _START_KEY.search(columns.keys[index])]
    return indices if len(indices) == 1 else []


def has_dates(values: pl.Series) -> bool:
    """Return True if most of the first `values` are dates or period names, and not numbers."""
    texts = _strip_time_of_day(strip_cells(to_text(values.head(50))).drop_nulls())
    return not is_mostly_numeric(texts) and 2 * sum(map(is_date, texts)) > len(texts)


def is_date(text: str) -> bool:
    """Return True if `text` is a date without a time of day, or the name of a period."""
    return bool(parse_date_candidates(text) or parse_period_name(text))


def _strip_time_of_day(texts: pl.Series) -> pl.Series:
    return texts.str.replace(r"[T ,]+\d\d?:\d\d.*", "")


def parse_days(cells: Cells, options: ReadOptions) -> pl.Series:
    """Parse dates, or a spreadsheet's serial dates."""
    if not cells.values.dtype.is_temporal():
        text = strip_cells(to_text(cells.values))
        text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
        cells = cells._replace(values=text)
        if is_mostly_numeric(text[:200]):  # serial dates, which TimeParser would read as seconds
            serial_days = parse_numbers(cells).cast(pl.Int64)
            cells.reject_invalid(~serial_days.is_between(3000, 80_000), _NOT_A_DATE)
            return serial_days - EXCEL_EPOCH_DAYS
        if not options.date_order and text[:200].str.contains(r"^\d\d?[-/]\d\d?[-/]").any():
            options = options.model_copy(update={"date_order": _infer_order_from_calendar(text)})
    sample = cells._replace(values=cells.values.drop_nulls()[:200])
    parser = TimeParser(sample, None, options, lambda: [cells], is_sequence=False)
    time_ns = parser.parse(cells)
    if not parser.clock.dated:
        cells.reject_invalid(time_ns.is_not_null(), _NOT_A_DATE)
    local_ns = pl.Series(parser.clock.to_local_ns(time_ns.fill_null(0).to_numpy()))
    return (local_ns // DAY_NS).set(time_ns.is_null(), None)


def _infer_order_from_calendar(texts: pl.Series) -> str | None:
    """Return "dmy" or "mdy" if both orders are valid, and only one gives consecutive periods.

    The first days of 24 months, written as 01/02/2023, would otherwise be 1 to 12 January twice.
    """
    candidates = []
    for text in _strip_time_of_day(texts.drop_nulls()).unique():
        candidates.append(parse_date_candidates(text))
        if not {"dmy", "mdy"} <= set(candidates[-1]):
            return None
    regular_orders = []
    for order in ("dmy", "mdy"):
        days = np.unique([candidate[order] // DAY_NS for candidate in candidates])
        if len(days) > 2 and (period := _match_period(float(np.quantile(np.diff(days), 0.25)))):
            coverage = (len(days) - 1) * PERIOD_DAYS[period] / np.ptp(days)
            regular_orders += [order] if coverage >= _MIN_CALENDAR_COVERAGE else []
    return regular_orders[0] if len(regular_orders) == 1 else None


def _match_period(step_days: float) -> Period | None:
    steps = _PERIOD_STEP_DAYS.items()
    return next((period for period, (low, high) in steps if low <= step_days <= high), None)


def infer_period(rows: pl.DataFrame, display_name: str) -> Period:
    """Infer the period from the lower quartile of the steps between a location's days."""
    unique_days = rows.select("location", "day").drop_nulls("day").unique().sort("day")
    location_steps = unique_days.select("location", step=pl.col("day").diff().over("location"))
    steps = location_steps["step"].drop_nulls()
    step_days = float(steps.quantile(0.25) or 0)
    is_four_weekly = len(steps) > 1 and (steps % 28 == 0).all()
    if (period := _match_period(step_days)) and not is_four_weekly:
        _reject_longer_periods(location_steps, period, display_name)
        month_count = PERIOD_MONTHS.get(period, 1)
        months = unique_days["day"].cast(pl.Date).dt.month()
        # A financial half-year, such as April to September, is not one of the calendar's.
        if month_count == 1 or (months % month_count <= 1).all():
            return period
    problem = f"are {step_days:g} days apart" if step_days else "have one date for each location"
    raise InputError(
        f"{display_name}: the counts {problem}, and must be by day, week, calendar month, quarter "
        "or half-year."
    )


def _reject_longer_periods(steps: pl.DataFrame, period: Period, display_name: str) -> None:
    """Raise InputError if a location reports regularly, but for a longer period than the rest."""
    step = pl.col("step")
    locations = steps.group_by("location").agg(
        is_longer=(step.count() >= _MIN_REGULAR_STEPS)
        & (step.min() > 2 * PERIOD_DAYS[period])
        & (step.max() <= MAX_REGULAR_STEP_RATIO * step.min())
    )
    if names := sorted(filter(None, locations.filter("is_longer")["location"])):
        raise InputError(
            f"{display_name} counts by {period}, but by a longer period for {join_names(names)}. "
            "Put those rows in a table of their own."
        )


def align_to_period_starts(
    dates: RowDates, period: Period, columns: CountColumns, end_weekday: int | None
) -> tuple[pl.Series, int | None]:
    """Return the first day of each row's period, and the weekday of dates that end their weeks.

    Weekly dates without an anchor end their weeks if they are all on `end_weekday`.
    """
    if dates.period or period == "day":
        return dates.days, None
    days: Ints = dates.days.forward_fill().backward_fill().to_numpy()
    if period != "week":
        starts = floor_to_period(days, period)
    elif columns.options.week_start:
        starts = floor_to_weekday(days, WEEKDAYS.index(columns.options.week_start))
    elif dates.anchor == "end" or (not dates.anchor and (get_weekdays(days) == end_weekday).all()):
        starts = days - 6
        remedy = format_read_option("week_start", WEEKDAYS[get_weekdays(days)[0]])
        columns.table.notes.append(
            f"Each date was taken as the last day of its week. If it is the first, give {remedy}."
        )
    else:
        starts = days
    is_week_end = period == "week" and (days - starts == 6).all()
    weekday = int(get_weekdays(days)[0]) if is_week_end else None
    return pl.Series(starts).set(dates.days.is_null(), None), weekday
