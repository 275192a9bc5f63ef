"""Each subject's wear time by day, and the rule for a valid day."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from bouts.core.arrays import Array, Bools, Floats, Ints
from bouts.core.durations import parse_duration_s
from bouts.core.errors import InputError
from bouts.summaries.days import HourlyTotals
from bouts.summaries.departures import LOOKBACK_DAYS

DEFAULT_MIN_WEAR = "12h"
# Data that ends just past midnight must not make that day the last one.
_MIN_LAST_DAY_S = 3600


def check_min_wear(min_wear: str) -> str:
    """Return `min_wear`, or raise InputError unless it is above 0 and at most a day."""
    if not 0 < parse_duration_s(min_wear) <= 86_400:
        raise InputError(f"min_wear must be above 0 and at most 24h; got {min_wear!r}.")
    return min_wear


@dataclass(frozen=True, kw_only=True)
class Wear:
    """Wear time, in arrays of shape (subjects, days).

    Attributes
    ----------
    days : numpy.ndarray
        The days of `HourlyTotals`.
    wear_s : numpy.ndarray
        The time with any label but `not_worn`. It includes `unknown_s`.
    not_worn_s, unknown_s : numpy.ndarray
        The time with these labels.
    is_valid : numpy.ndarray
        Whether the wear time, without the unknown time, is at least `min_wear_s`.
    """

    days: Ints
    wear_s: Floats
    not_worn_s: Floats
    unknown_s: Floats
    is_valid: Bools
    min_wear_s: float

    @classmethod
    def from_totals(cls, totals: HourlyTotals, min_wear: str) -> Self:
        """Sum the hours of each day."""
        min_wear_s = parse_duration_s(check_min_wear(min_wear))
        behaviour_s, unknown_s = totals.seconds.sum(axis=(2, 3)), totals.unknown_s.sum(axis=2)
        return cls(
            days=totals.days,
            wear_s=(behaviour_s + unknown_s).round(6),
            not_worn_s=totals.not_worn_s.sum(axis=2).round(6),
            unknown_s=unknown_s.round(6),
            is_valid=behaviour_s.round(6) >= min_wear_s,
            min_wear_s=min_wear_s,
        )

    @property
    def has_data(self) -> Bools:
        """Whether a day has any label, including `not_worn`."""
        return self.wear_s + self.not_worn_s > 0

    @property
    def last_day_index(self) -> int:
        """The index of the last day on which any subject has an hour of data, or else any data."""
        max_data_s = (self.wear_s + self.not_worn_s).max(axis=0)
        indices = np.flatnonzero(max_data_s >= _MIN_LAST_DAY_S)
        return int(indices[-1]) if len(indices) else len(self.days) - 1

    def get_columns(self) -> dict[str, Array]:
        """Return the arrays by their column names."""
        return {
            "wear_s": self.wear_s,
            "not_worn_s": self.not_worn_s,
            "unknown_s": self.unknown_s,
            "valid": self.is_valid,
        }

    def tabulate_calendar(self, is_extended: Bools, **other_columns: Array) -> pl.DataFrame:
        """Return a row per subject index and day, with zeros for the days without data.

        A subject's days end with their data or, where `is_extended`, on the last day. A gap longer
        than LOOKBACK_DAYS separates two deployments, and gets no rows.
        """
        cells = np.nonzero(self.has_data)
        columns = {
            name: array[cells] for name, array in (self.get_columns() | other_columns).items()
        }
        frame = pl.DataFrame({"subject": cells[0], "day": self.days[cells[1]], **columns})
        day = pl.col("day")
        stop_days = np.where(is_extended, self.days[self.last_day_index] + 1, 0)
        stop_day = pl.max_horizontal(pl.Series(stop_days[cells[0]]), day + 1)
        next_day = day.shift(-1).over("subject").fill_null(stop_day)
        next_day = pl.when(next_day - day > LOOKBACK_DAYS).then(day + 1).otherwise(next_day)
        calendar = frame.select("subject", day=pl.int_ranges(day, next_day)).explode("day")
        rows = calendar.join(frame, ["subject", "day"], "left", maintain_order="left")
        return rows.fill_null(strategy="zero")
