"""Case counts on a calendar, and covariates by availability date. Days count from 1970-01-01."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from bouts.core.arrays import Floats, Ints

Period = Literal["day", "week", "month", "quarter", "half-year"]
PERIOD_MONTHS: dict[Period, int] = {"month": 1, "quarter": 3, "half-year": 6}
PERIOD_DAYS: dict[Period, float] = {"day": 1, "week": 7}
PERIOD_DAYS |= {period: months * 365.25 / 12 for period, months in PERIOD_MONTHS.items()}
Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)


def get_weekdays(days: Ints) -> Ints:
    """Return each day's index in WEEKDAYS."""
    return (days + WEEKDAYS.index("thursday")) % 7


def floor_to_weekday(days: Ints, weekday: Ints | int) -> Ints:
    """Return the latest day with the index `weekday` that is not after each of `days`."""
    return days - (get_weekdays(days) - weekday) % 7


def floor_to_period(days: Ints, period: Period) -> Ints:
    """Return the first day of the month, quarter or half-year that contains each of `days`."""
    months = days.astype("M8[D]").astype("M8[M]")
    first_months = months - months.astype(np.int64) % PERIOD_MONTHS[period]
    return first_months.astype("M8[D]").astype(np.int64)


def add_periods(days: Ints, periods: Ints | int, period: Period) -> Ints:
    """Advance the period start dates `days` by `periods` periods."""
    if period not in PERIOD_MONTHS:
        return days + periods * int(PERIOD_DAYS[period])
    months = np.asarray(days).astype("M8[D]").astype("M8[M]") + periods * PERIOD_MONTHS[period]
    return months.astype("M8[D]").astype(np.int64)


def count_periods_between(days: Ints, period: Period) -> Ints:
    """Return the number of periods between consecutive start dates.

    The result is rounded, because some calendars lengthen a week to restart on 1 January.
    """
    return np.rint(np.diff(days) / PERIOD_DAYS[period]).astype(np.int64)


def fill_calendar(days: Ints, period: Period) -> Ints:
    """Insert the start dates of the periods that are missing between `days`."""
    period_counts = np.append(count_periods_between(days, period), 1)
    start_indices = period_counts.cumsum() - period_counts
    offsets = np.arange(period_counts.sum()) - start_indices.repeat(period_counts)
    return add_periods(days.repeat(period_counts), offsets, period)


class Covariate(NamedTuple):
    """An explanatory series, indexed by the day on which each value became available.

    Attributes
    ----------
    known_day : numpy.ndarray
        In ascending order, the first day at whose start each value was available.
    values : numpy.ndarray
        The values.
    """

    known_day: Ints
    values: Floats

    def get_values_as_of(self, start_days: Ints, stop_days: Ints) -> Floats:
        """Resample the series to intervals, using only what was available at each one's end.

        Parameters
        ----------
        start_days, stop_days : numpy.ndarray
            Each interval's first day, and the day after its last.

        Returns
        -------
        numpy.ndarray
            The mean of the values that became available during each interval. If none did, the
            latest value is carried forward for 7 days plus twice the time since its predecessor.
            After that the result is NaN.
        """
        start_indices = self.known_day.searchsorted(start_days, "right")
        stop_indices = self.known_day.searchsorted(stop_days, "right")
        value_counts = stop_indices - start_indices
        sums = np.append(0, self.values.cumsum())
        means = (sums[stop_indices] - sums[start_indices]) / np.maximum(value_counts, 1)
        latest = np.maximum(stop_indices - 1, 0)
        interval_days = np.diff(self.known_day, prepend=self.known_day[0] - 31).clip(max=366)
        max_age_days = 7 + 2 * interval_days[latest]
        is_valid = (stop_indices > 0) & (stop_days - self.known_day[latest] <= max_age_days)
        return np.where(value_counts > 1, means, np.where(is_valid, self.values[latest], np.nan))


class Counts(NamedTuple):
    """One location's case counts, for consecutive periods.

    Attributes
    ----------
    period : {"day", "week", "month", "quarter", "half-year"}
        The length of a period.
    days : numpy.ndarray
        The first day of each period, counted from 1970-01-01.
    cases, population : numpy.ndarray
        One value per period; NaN where missing.
    covariates : dict of str to Covariate
        The explanatory series, by name.

    Examples
    --------
    >>> import bouts
    >>> counts = bouts.read(bouts.simulate_outbreak(locations=1, weeks=10))[0].counts
    >>> counts.period, len(counts.cases), list(counts.covariates)
    ('week', 10, ['rain'])
    """

    period: Period
    days: Ints
    cases: Floats
    population: Floats
    covariates: dict[str, Covariate]

    @property
    def stop_days(self) -> Ints:
        """The day after each period's last."""
        return add_periods(self.days, 1, self.period)
