"""Forecast targets, their predicted quantiles and level probabilities, and the hubverse table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from bouts.core.arrays import Bools, Floats, Ints
from bouts.data.counts import add_periods
from bouts.forecasting.forecasters import QUANTILE_GRID, Forecaster
from bouts.forecasting.levels import Levels, assign_levels
from bouts.forecasting.panel import Panel, compute_row_quantiles
from bouts.forecasting.recipe import ForecastRecipe

# The quantiles that forecast hubs require.
HUB_QUANTILES = np.array([0.01, 0.025, *np.arange(5, 100, 5) / 100, 0.975, 0.99])
_HUB_GRID_INDICES = np.abs(QUANTILE_GRID[:, None] - HUB_QUANTILES).argmin(axis=0)
# Each quantile of the grid carries the probability mass between the midpoints to its neighbours.
_GRID_MASS = np.diff([0, *(QUANTILE_GRID[1:] + QUANTILE_GRID[:-1]) / 2, 1])


@dataclass(frozen=True, kw_only=True)
class Targets:
    """The quantities to forecast, one per row, sorted by origin, horizon and location.

    Attributes
    ----------
    location, origin : numpy.ndarray
        Indices into the panel's locations and periods.
    horizon : numpy.ndarray
        The number of periods after the origin.
    thresholds : numpy.ndarray
        Shape (targets, levels - 1): the level thresholds in cases, as known at the origin.
    usual_max : numpy.ndarray
        The upper limit of the usual range, as known at the origin; NaN if undefined.
    observed : numpy.ndarray
        The reported count; NaN if unknown.
    """

    location: Ints
    origin: Ints
    horizon: Ints
    thresholds: Floats
    usual_max: Floats
    observed: Floats

    @classmethod
    def from_origins(
        cls, panel: Panel, is_origin: Bools, max_horizon: int, recipe: ForecastRecipe
    ) -> Self:
        """Enumerate horizons 1 to `max_horizon` for the (locations, periods) mask `is_origin`."""
        keys, thresholds, usual_max = [], [], []
        for origin in np.flatnonzero(is_origin.any(axis=0)).tolist():
            locations = np.flatnonzero(is_origin[:, origin])
            thresholds += _compute_thresholds(panel, locations, origin, max_horizon, recipe.levels)
            for horizon in range(1, max_horizon + 1):
                keys.append(np.broadcast_arrays(locations, origin, horizon))
                usual_max.append(_compute_usual_max(panel, locations, origin, horizon, recipe))
        locations, origins, horizons = np.concatenate(keys, axis=1)
        padded_cases = np.pad(panel.cases, ((0, 0), (0, max_horizon)), constant_values=np.nan)
        return cls(
            location=locations,
            origin=origins,
            horizon=horizons,
            thresholds=np.concatenate(thresholds),
            usual_max=np.concatenate(usual_max),
            observed=padded_cases[locations, origins + horizons],
        )


def _compute_thresholds(
    panel: Panel, locations: Ints, origin: int, max_horizon: int, levels: Levels
) -> list[Floats]:
    """Return one (locations, thresholds) array per horizon, in cases.

    An incidence threshold depends on the length of the target period, which varies for months.
    """
    if levels.quantiles:
        history = panel.cases[locations, : origin + 1]
        return [compute_row_quantiles(history, np.array(levels.quantiles))] * max_horizon
    start_days = add_periods(panel.days[origin], np.arange(1, max_horizon + 2), panel.period)
    one_case = np.ones(len(locations))
    population = panel.population[locations, origin]
    return [
        np.array(levels.cuts) / levels.compute_incidence(one_case, day_count, population)[:, None]
        for day_count in np.diff(start_days)
    ]


def _compute_usual_max(
    panel: Panel, locations: Ints, origin: int, horizon: int, recipe: ForecastRecipe
) -> Floats:
    periods = panel.find_season_periods(origin, origin + horizon, recipe.usual_years)
    history = panel.cases[locations][:, periods]
    usual_max = compute_row_quantiles(history, np.array([recipe.usual_quantile]))[:, 0]
    # A range needs counts from more than one earlier year.
    periods_per_season = 2 * panel.season_radius + 1
    usual_max[(~np.isnan(history)).sum(axis=1) <= periods_per_season] = np.nan
    return usual_max


@dataclass(frozen=True, kw_only=True)
class QuantileForecast:
    """One forecaster's predictions, with one row per target.

    Attributes
    ----------
    quantiles : numpy.ndarray
        The case count at each of HUB_QUANTILES.
    level_probabilities : numpy.ndarray
        The probability of each alert level; NaN if the thresholds are unknown.
    p_above_usual : numpy.ndarray
        The probability of exceeding the usual range; NaN if it is undefined.
    """

    quantiles: Floats
    level_probabilities: Floats
    p_above_usual: Floats

    @classmethod
    def from_forecaster(cls, forecaster: Forecaster, panel: Panel, targets: Targets) -> Self:
        """Predict every target.

        Quantiles are rounded here and nowhere else, if all counts up to the origin are integers.
        """
        is_integer = ~np.logical_or.accumulate((panel.cases % 1 > 0).any(axis=0))
        target_count, threshold_count = targets.thresholds.shape
        quantiles = np.empty((target_count, len(HUB_QUANTILES)))
        level_probabilities = np.empty((target_count, threshold_count + 1))
        p_above_usual = np.empty(target_count)
        # One call predicts all the locations that share an origin and a horizon.
        is_boundary = (np.diff(targets.origin) != 0) | (np.diff(targets.horizon) != 0)
        for rows in np.split(np.arange(target_count), np.flatnonzero(is_boundary) + 1):
            origin, horizon = int(targets.origin[rows[0]]), int(targets.horizon[rows[0]])
            values = forecaster.predict_quantiles(origin, horizon)[targets.location[rows]]
            if is_integer[origin]:
                values = values.round()
            level = assign_levels(values, targets.thresholds[rows, None])
            is_in_level = level[..., None] == np.arange(threshold_count + 1)
            quantiles[rows] = values[:, _HUB_GRID_INDICES]
            level_probabilities[rows] = _GRID_MASS @ is_in_level
            p_above_usual[rows] = (values > targets.usual_max[rows, None]) @ _GRID_MASS
        level_probabilities[np.isnan(targets.thresholds).any(axis=1)] = np.nan
        p_above_usual[np.isnan(targets.usual_max)] = np.nan
        return cls(
            quantiles=quantiles,
            level_probabilities=level_probabilities.round(6),
            p_above_usual=p_above_usual.round(6),
        )

    def select_quantiles(self, probabilities: ArrayLike) -> Floats:
        """Return shape (targets, probabilities), using the nearest of HUB_QUANTILES."""
        return self.quantiles[:, np.abs(HUB_QUANTILES[:, None] - probabilities).argmin(axis=0)]


class PanelForecast(NamedTuple):
    """The forecast for one panel.

    Attributes
    ----------
    panel : Panel
        The input counts and covariates.
    targets : Targets
        What was forecast.
    predictions : QuantileForecast
        The predictions, aligned with `targets`.
    """

    panel: Panel
    targets: Targets
    predictions: QuantileForecast

    def build_task_table(self) -> pl.DataFrame:
        """Return the hubverse task ID columns, with one row per target."""
        panel, targets = self.panel, self.targets
        reference_days = panel.days[targets.origin]
        end_days = add_periods(reference_days, targets.horizon + 1, panel.period) - 1
        return pl.DataFrame(
            {
                "reference_date": pl.Series(reference_days).cast(pl.Date),
                "horizon": targets.horizon,
                "location": pl.Series(panel.locations).gather(targets.location),
                "target_end_date": pl.Series(end_days).cast(pl.Date),
            }
        )

    def build_hubverse_table(self, level_names: Sequence[str]) -> pl.DataFrame:
        """Return the predictions in the hubverse model output format, omitting NaN values."""
        predictions = self.predictions
        quantile_names = [f"{probability:g}" for probability in HUB_QUANTILES]
        p_above = predictions.p_above_usual
        range_probabilities = np.column_stack([1 - p_above, p_above]).round(6)
        tasks = self.build_task_table()
        tables = []
        for target, output_type, output_type_ids, values in (
            ("cases", "quantile", quantile_names, predictions.quantiles),
            ("level", "pmf", list(level_names), predictions.level_probabilities),
            ("usual range", "pmf", ["within", "above"], range_probabilities),
        ):
            rows, columns = np.nonzero(~np.isnan(values))
            tables.append(
                tasks[rows].select(
                    "reference_date",
                    pl.lit(target).alias("target"),
                    "horizon",
                    "location",
                    "target_end_date",
                    output_type=pl.lit(output_type),
                    output_type_id=pl.Series(output_type_ids).gather(columns),
                    value=pl.Series(values[rows, columns]),
                )
            )
        return pl.concat(tables)
