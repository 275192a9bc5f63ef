"""Alert levels, defined by incidence thresholds or by quantiles of the counts."""

from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from bouts.core.arrays import Floats, Ints
from bouts.core.errors import InputError
from bouts.core.settings import Names, Settings, split_list
from bouts.data.counts import PERIOD_DAYS

TERCILES = (1 / 3, 2 / 3)
MAX_THRESHOLDS = 9
Numbers = Annotated[tuple[float, ...], BeforeValidator(split_list)]


class Levels(Settings):
    """The `[levels]` table of a recipe.

    A level covers the values above the previous threshold, up to and including its own.

    Attributes
    ----------
    cuts : tuple of float
        The thresholds, in cases per month per `per` people.
    per : float
        The population that `cuts` refer to. If 0, they refer to the entire location.
    quantiles : tuple of float
        If not empty, the thresholds are these quantiles of the data, and `cuts` is ignored.
    names : tuple of str
        The level names, one more than the thresholds. Empty means the default names.

    Examples
    --------
    >>> import bouts
    >>> bouts.load_recipe("outbreak").levels.labels
    ('none', 'low', 'high')
    """

    cuts: Numbers = (0, 1)
    per: float = Field(default=10_000, ge=0)
    quantiles: Numbers = ()
    names: Names = ()

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        thresholds = self.quantiles or self.cuts
        if (
            not 1 <= len(thresholds) <= MAX_THRESHOLDS
            or (np.diff(thresholds) < 0).any()
            or not all(0 < quantile < 1 for quantile in self.quantiles)
        ):
            raise InputError(
                f"Expected 1 to {MAX_THRESHOLDS} ascending cuts, or ascending quantiles between 0 "
                f"and 1; got {list(thresholds)}."
            )
        if self.names and len(self.names) != len(thresholds) + 1:
            raise InputError(
                f"Expected {len(thresholds) + 1} names, one more than the cuts; "
                f"got {len(self.names)}."
            )
        return self

    @property
    def labels(self) -> tuple[str, ...]:
        """The level names, lowest first: `names` if set, otherwise the defaults."""
        if self.names:
            return self.names
        thresholds = self.quantiles or self.cuts
        if len(thresholds) != 2:
            return tuple(f"level {index}" for index in range(len(thresholds) + 1))
        return ("none", "low", "high") if thresholds[0] == 0 else ("low", "medium", "high")

    def compute_incidence(self, cases: Floats, days: Floats | float, population: Floats) -> Floats:
        """Convert case counts to the unit of `cuts`.

        Parameters
        ----------
        cases : numpy.ndarray
            The case counts.
        days : numpy.ndarray or float
            The number of days that each count covers.
        population : numpy.ndarray
            The population for each count. Ignored if `per` is 0.

        Returns
        -------
        numpy.ndarray
            Cases per month per `per` people.
        """
        monthly_cases = cases * (PERIOD_DAYS["month"] / days)
        return monthly_cases * self.per / population if self.per else monthly_cases

    def resolve_population(self, has_population: bool) -> tuple["Levels", list[str]]:
        """Return levels that can be computed from data with or without a population.

        Without a population, `per` becomes 0 and terciles replace `cuts`, unless `quantiles` is
        set. `names` is kept only if it still has one name per level.

        Parameters
        ----------
        has_population : bool
            Whether any location has a population.

        Returns
        -------
        levels : Levels
            The levels to use.
        notes : list of str
            A note for the user if `cuts` was replaced.
        """
        if has_population or not self.per:
            return self, []
        if self.quantiles:
            return self.model_copy(update={"per": 0}), []
        names = self.names if len(self.names) == len(TERCILES) + 1 else ()
        levels = self.model_copy(update={"per": 0, "quantiles": TERCILES, "names": names})
        return levels, ["With no population, the levels are thirds of the observed counts."]


def assign_levels(values: Floats, thresholds: Floats) -> Ints:
    """Return each value's level index. `thresholds` has one more axis than `values`, the last.

    The tolerance stops a rounding error from lifting a value above a threshold that it equals.
    """
    return (values[..., None] > thresholds + 1e-9 * np.abs(thresholds)).sum(axis=-1)
