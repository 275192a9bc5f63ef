"""Parsing of the names of weeks, months, quarters and half-years, such as 2023-W03."""

import re
import unicodedata
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Bools, Ints
from bouts.data.counts import PERIOD_MONTHS, WEEKDAYS, Period, Weekday, floor_to_weekday
from bouts.readers.tables.cells import Cells

_SAMPLE_SIZE = 50
# The prefixes of each month's name in English, French, Spanish and Portuguese.
_MONTH_PREFIXES = (
    "jan|ene", "feb|fev", "mar", "apr|avr|abr", "may|mai", "jun|juin", "jul|juil", "aug|aou|ago",
    "sep|set", "oct|out", "nov", "dec|dic|dez",
)  # fmt: skip
_YEAR = r"(?P<year>(?:1[89]|2[01])\d\d)"
_MONTH = f"(?:{'|'.join(_MONTH_PREFIXES)})[a-z]*"
_NUMBER = r"(?P<number>\d\d?)"
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}[-/_ ,]*(?P<month>{_MONTH})\.?",
        rf"(?P<month>{_MONTH})(?: ?- ?(?P<last_month>{_MONTH}))?[-/_ ,.]*(?:de )?{_YEAR}",
        rf"(?P<month>{_MONTH})\.?[-/ ](?P<short_year>\d\d)",
        rf"{_YEAR}[-/_ ,]*(?P<unit>[a-z][a-z ]*?)[- ]?{_NUMBER}",
        rf"{_YEAR}(?:[-/_ ]|(?=\d\d)){_NUMBER}",
        # DHIS2 displays the week 2022SunW1 as "W1 2022Sun 2022".
        rf"(?P<unit>[a-z][a-z ]*?)?[- ]?{_NUMBER}[-/_ ,.]+{_YEAR}(?:(?P<weekday>[a-z]{{3}}) \d+)?",
    )
]


class _Unit(NamedTuple):
    """The meaning of the letters before a period's number.

    `first_weekday` is -1 if they do not give one. `offset_days` is added to the week's first day.
    """

    period: Period | None
    first_weekday: int = -1
    offset_days: int = 0


_UNITS = {
    "": _Unit(None),
    **dict.fromkeys(("w", "wk", "week", "semaine", "semana"), _Unit("week")),
    **dict.fromkeys(("ew", "se", "epiweek"), _Unit("week", WEEKDAYS.index("sunday"))),
    **{f"{name[:3]}w": _Unit("week", index) for index, name in enumerate(WEEKDAYS)},
    # CHAP's 2022-S01 starts on the Sunday that ends ISO week 1.
    "s": _Unit("week", 0, 6),
    "m": _Unit("month"),
    **dict.fromkeys(("q", "t", "quarter"), _Unit("quarter")),
    "h": _Unit("half-year"),
}


class PeriodName(NamedTuple):
    year: int
    number: int
    unit: _Unit
    has_short_year: bool = False


class NamedPeriods(NamedTuple):
    """The first day of each row's period, which is null for an empty cell.

    `is_extra_week` marks a week 53 in a year of 52 weeks, whose day is that of week 52.
    `assumed_weekday` is the first day of weeks whose names do not give one.
    """

    days: pl.Series
    period: Period
    is_extra_week: pl.Series
    assumed_weekday: Weekday | None = None


def are_period_names(texts: pl.Series) -> bool:
    """Return True if most of the first distinct `texts` name a period."""
    sample = texts.drop_nulls().head(10_000).unique(maintain_order=True).head(_SAMPLE_SIZE)
    names = [name for name in map(parse_period_name, sample) if name]
    if any(name.has_short_year for name in names):
        # Jan-21 is a month if Feb-21 follows it, and a day without a year if Jan-22 does.
        same_month_count = sum(first.number == second.number for first, second in pairwise(names))
        if 2 * same_month_count >= len(names) - 1:
            return False
    return 2 * len(names) > len(sample)


def parse_period_names(
    cells: Cells, default_period: Period | None, weekdays: tuple[Weekday, ...]
) -> NamedPeriods:
    """Parse a column of period names.

    `default_period` applies to numbers without a unit, as in 202203. A week starts on the first of
    `weekdays` whose calendar has every week 53 in `cells`. Week 1 contains 4 January.
    """
    texts = cells.values.drop_nulls().unique(maintain_order=True)
    names = {text: name for text in texts if (name := parse_period_name(text))}
    if all(re.fullmatch(r"\d{4}\W?[sS][12]", text) for text in names):  # DHIS2's half-years
        names = {text: name._replace(unit=_UNITS["h"]) for text, name in names.items()}
    if default_period is None:
        has_week_numbers = len({name.number for name in names.values() if name.number > 12}) > 1
        default_period = "week" if has_week_numbers else "month"
    periods = [name.unit.period or default_period for name in names.values()]
    period = max(dict.fromkeys(periods), key=periods.count)
    max_number = 53 if period == "week" else 12 // PERIOD_MONTHS[period]
    valid_names = {
        text: name
        for (text, name), name_period in zip(names.items(), periods, strict=True)
        if name_period == period and 1 <= name.number <= max_number
    }
    is_empty = cells.values.is_null()
    cells.reject_invalid(
        ~cells.values.is_in(list(valid_names)) & ~is_empty,
        f"is not a valid {period}, as the other rows are. Correct it, or remove the row.",
    )
    fields = np.array([(name.year, name.number, *name.unit[1:]) for name in valid_names.values()])
    codes = cells.values.cast(pl.Enum(list(valid_names))).to_physical()
    row_fields = fields[codes.forward_fill().backward_fill().to_numpy()]
    years, numbers, first_weekdays, offset_days = row_fields.T
    is_extra_week, assumed_weekday = np.zeros(len(years), bool), None
    if period == "week":
        years = _correct_week_years(years, numbers)
        calendars = {
            name: _compute_week_starts(
                years, numbers, np.where(first_weekdays < 0, WEEKDAYS.index(name), first_weekdays)
            )
            for name in weekdays
        }
        weekday = next((name for name in weekdays if not calendars[name][1].any()), weekdays[0])
        days, is_extra_week = calendars[weekday]
        days = days + offset_days
        assumed_weekday = weekday if (first_weekdays < 0).any() else None
    else:
        days = _to_days(years, (numbers - 1) * PERIOD_MONTHS[period])
    return NamedPeriods(
        pl.Series(days).set(is_empty, None), period, pl.Series(is_extra_week), assumed_weekday
    )


def parse_period_name(text: str) -> PeriodName | None:
    """Return the year, number and unit in `text`, or None if it does not name a period."""
    text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    if not (match := next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS)), None)):
        return None
    fields = match.groupdict()
    if short_year := fields.get("short_year"):
        year = int(short_year) + (2000 if int(short_year) < 70 else 1900)
    else:
        year = int(fields["year"])
    if month_name := fields.get("month"):
        month = _parse_month(month_name)
        month_count = _parse_month(fields.get("last_month") or month_name) - month + 1
        for period, period_months in PERIOD_MONTHS.items():
            if month_count == period_months and month % month_count == 0:
                return PeriodName(year, month // month_count + 1, _Unit(period), bool(short_year))
        return None
    unit = _UNITS.get((fields.get("weekday") or "") + (fields.get("unit") or "").replace(" ", ""))
    return PeriodName(year, int(fields["number"]), unit) if unit else None


def _parse_month(name: str) -> int:
    """Return the index of a month, from 0 for January."""
    return next(index for index, prefix in enumerate(_MONTH_PREFIXES) if re.match(prefix, name))


def _to_days(years: Ints, month_indices: Ints | int = 0) -> Ints:
    months = (years - 1970) * 12 + month_indices
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def _compute_week_starts(years: Ints, numbers: Ints, first_weekdays: Ints) -> tuple[Ints, Bools]:
    """Return each week's first day, and whether it lies beyond its year's last week."""
    year_starts = floor_to_weekday(_to_days(years) + 3, first_weekdays)
    days = year_starts + 7 * (numbers - 1)
    is_extra = days >= floor_to_weekday(_to_days(years + 1) + 3, first_weekdays)
    return days - 7 * is_extra, is_extra


def _correct_week_years(years: Ints, numbers: Ints) -> Ints:
    """Correct weeks around 1 January that have the year of a date instead of the week's year.

    The order of the rows shows them: 2020-52, 2021-53, 2021-01 and 2019-52, 2019-01, 2020-02.
    """
    starts = np.flatnonzero(np.diff(years * 100 + numbers, prepend=0))
    year, number = years[starts], numbers[starts]
    year_steps, shifts = np.diff(year), np.zeros(len(starts), np.int64)
    if 2 * ((np.diff(number) == 1) & (year_steps >= 0)).sum() < len(year_steps):
        return years  # the rows are not chronological
    is_turn = (number[:-2] >= 51) & (number[2:] <= 2)
    is_early = (year_steps[:-1] == 1) & (year_steps[1:] == 0) & (number[1:-1] >= 52)
    is_late = (year_steps[:-1] == 0) & (year_steps[1:] == 1) & (number[1:-1] == 1)
    shifts[1:-1] = is_turn * (is_late.astype(np.int64) - is_early)
    return years + shifts.repeat(np.diff(starts, append=len(years)))
