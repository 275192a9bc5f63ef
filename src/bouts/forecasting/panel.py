"""Panels of locations on a common calendar, and operations on their time series.

In the series functions, time is the last axis and NaN is a missing value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import DAY_NS, parse_duration_ns
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.remedies import format_column_option
from bouts.data.counts import PERIOD_DAYS, Counts, Period, add_periods, fill_calendar
from bouts.data.dataset import Dataset
from bouts.data.recordings import CountRecording, Recording

YEAR_DAYS = 365.25


@dataclass(frozen=True, kw_only=True)
class Panel:
    """The case counts of locations whose periods start on the same days.

    Attributes
    ----------
    locations : list of str
        The location names.
    period : {"day", "week", "month", "quarter", "half-year"}
        The length of a period.
    days : numpy.ndarray
        The first day of each period, counted from 1970-01-01.
    cases, population : numpy.ndarray
        Shape (locations, periods); NaN where missing.
    covariates : numpy.ndarray
        Shape (covariates, locations, periods). Each value was available by the end of its period.
    """

    locations: list[str]
    period: Period
    days: Ints
    cases: Floats
    population: Floats
    covariates: Floats

    @property
    def periods_per_year(self) -> float:
        """The mean number of periods in a year."""
        return YEAR_DAYS / PERIOD_DAYS[self.period]

    @property
    def season_radius(self) -> int:
        """The number of complete periods in two weeks."""
        return int(self.periods_per_year / 26)

    def count_periods(self, duration: str) -> int:
        """Convert `duration` to periods, rounding up. Both 30 and 31 days are one month."""
        day_count = parse_duration_ns(duration) / DAY_NS
        if day_count < 0:
            raise InputError(f"A delay or a lag cannot be negative; got {duration}.")
        return math.ceil(day_count / PERIOD_DAYS[self.period] - 0.05)

    def find_season_periods(self, origin: int, target: int, year_count: int) -> Ints:
        """Return the indices of the periods in the same season as the period `target`.

        They are within `season_radius` of its date in each of the `year_count` preceding years,
        and no later than `origin`.
        """
        centres = np.rint(target - self.periods_per_year * np.arange(1, year_count + 1)).astype(int)
        offsets = np.arange(-self.season_radius, self.season_radius + 1)
        periods = (centres[:, None] + offsets).ravel()
        return periods[(periods >= 0) & (periods <= origin)]


def get_counts(recording: Recording) -> Counts:
    """Return the recording's case counts, or raise InputError if it is of another type."""
    if not isinstance(recording, CountRecording):
        raise InputError(
            f"{recording.display_name} has no case counts. Name their column with "
            f"{format_column_option('cases')}."
        )
    return recording.counts


def select_covariate_names(data: Dataset, requested_names: Sequence[str]) -> list[str]:
    """Validate and return `requested_names`; if it is empty, return every covariate of `data`."""
    available_names = list(
        dict.fromkeys(name for recording in data for name in get_counts(recording).covariates)
    )
    for name in requested_names:
        if name not in available_names:
            raise make_unknown_name_error("covariate", name, available_names or ["none"])
    return list(requested_names) or available_names


def build_panels(data: Dataset, covariate_names: Sequence[str]) -> list[Panel]:
    """Group the locations by calendar.

    Locations whose weeks start on different weekdays get separate panels. Otherwise one location's
    period would extend beyond another's forecast origin, and leak future counts.
    """
    groups: list[tuple[Ints, list[Recording]]] = []
    for recording in data:
        counts = get_counts(recording)
        for index, (days, recordings) in enumerate(groups):
            merged_days = np.union1d(days, counts.days)
            if (np.diff(merged_days) > 0.85 * PERIOD_DAYS[counts.period]).all():
                groups[index] = merged_days, [*recordings, recording]
                break
        else:
            groups.append((counts.days, [recording]))
    return [_build_panel(days, recordings, covariate_names) for days, recordings in groups]


def _build_panel(days: Ints, recordings: list[Recording], covariate_names: Sequence[str]) -> Panel:
    period = get_counts(recordings[0]).period
    days = fill_calendar(days, period)
    stop_days = add_periods(days, 1, period)
    shape = len(recordings), len(days)
    cases, population = np.full(shape, np.nan), np.full(shape, np.nan)
    covariates = np.full((len(covariate_names), *shape), np.nan)
    for location, recording in enumerate(recordings):
        counts = get_counts(recording)
        periods = days.searchsorted(counts.days)
        cases[location, periods] = counts.cases
        population[location, periods] = counts.population
        for index, name in enumerate(covariate_names):
            if name in counts.covariates:
                covariate = counts.covariates[name]
                covariates[index, location] = covariate.get_values_as_of(days, stop_days)
    return Panel(
        locations=[recording.name for recording in recordings],
        period=period,
        days=days,
        cases=cases,
        population=population,
        covariates=covariates,
    )


def compute_ewma(values: Floats, half_life: float) -> Floats:
    """Return the causal exponentially weighted moving average; NaN before the first value."""
    decay = 0.5 ** (1 / half_life)
    is_observed = ~np.isnan(values)
    sums = np.moveaxis(np.stack([np.where(is_observed, values, 0), is_observed]), -1, 0).copy()
    for step in range(1, len(sums)):
        sums[step] += decay * sums[step - 1]
    total, weight = np.moveaxis(sums, 0, -1)
    return np.divide(total, weight, out=np.full(values.shape, np.nan), where=weight > 1e-200)


def lag_series(values: Floats, lag: int) -> Floats:
    """Delay `values` by a non-negative number of periods, padding with NaN."""
    lagged = np.full(values.shape, np.nan)
    if lag < values.shape[-1]:
        lagged[..., lag:] = values[..., : values.shape[-1] - lag]
    return lagged


def compute_row_quantiles(values: Floats, probabilities: Floats) -> Floats:
    """Return shape (rows, probabilities). Equals `np.nanquantile`, which loops over the rows."""
    sorted_values = np.sort(np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan), axis=1)
    last_index = (np.count_nonzero(~np.isnan(values), axis=1) - 1).clip(0)[:, None]
    position = last_index * probabilities
    lower_index = position.astype(int)
    lower = np.take_along_axis(sorted_values, lower_index, 1)
    upper = np.take_along_axis(sorted_values, np.minimum(lower_index + 1, last_index), 1)
    return lower + (upper - lower) * (position - lower_index)
