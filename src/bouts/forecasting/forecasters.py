"""The `Forecaster` protocol, its implementations and their registry."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from bouts.core.arrays import Floats
from bouts.core.errors import make_unknown_name_error
from bouts.forecasting.panel import Panel, compute_row_quantiles, lag_series
from bouts.forecasting.recipe import ForecastRecipe
from bouts.forecasting.regression import PanelRegression, RegressionFit

# A predictive distribution is represented by its quantiles at these probabilities.
QUANTILE_GRID = np.union1d(np.arange(1, 100) / 100, [0.025, 0.975])


class Forecaster(Protocol):
    """A forecasting method, bound to one panel. One thread calls it, with ascending origins."""

    def predict_quantiles(self, origin: int, horizon: int) -> Floats:
        """Forecast the cases in period `origin + horizon`, using no period after `origin`.

        The result has shape (locations, QUANTILE_GRID), and is non-negative and non-decreasing
        along each row. It is not rounded, so that forecasts can be combined.
        """


class RidgeForecaster:
    """Ridge regression, fitted again whenever the last fit is `recipe.refit` old."""

    def __init__(self, panel: Panel, recipe: ForecastRecipe) -> None:
        covariates = lag_series(panel.covariates, panel.count_periods(recipe.covariate_lag))
        self._regression = PanelRegression(
            replace(panel, covariates=covariates), recipe.model, QUANTILE_GRID
        )
        self._refit_periods = max(panel.count_periods(recipe.refit), 1)
        self._fits_by_horizon: dict[int, RegressionFit] = {}

    def predict_quantiles(self, origin: int, horizon: int) -> Floats:
        fit = self._fits_by_horizon.get(horizon)
        if fit is None or not 0 <= origin - fit.origin < self._refit_periods:
            fit = self._fits_by_horizon[horizon] = self._regression.fit(origin, horizon)
        return self._regression.predict(fit, origin)


class PersistenceForecaster:
    """The last count, plus the location's symmetrized past errors in log(1 + cases)."""

    def __init__(self, panel: Panel, recipe: ForecastRecipe) -> None:
        self._panel = panel

    def predict_quantiles(self, origin: int, horizon: int) -> Floats:
        log_cases = np.log1p(self._panel.cases[:, : origin + 1])
        errors = log_cases[:, horizon:] - log_cases[:, :-horizon]
        error_quantiles = compute_row_quantiles(np.hstack([errors, -errors]), QUANTILE_GRID)
        return np.expm1(log_cases[:, -1:] + np.nan_to_num(error_quantiles)).clip(0)


class SeasonalForecaster:
    """The counts of the same season in all earlier years; in the first year, all counts so far."""

    def __init__(self, panel: Panel, recipe: ForecastRecipe) -> None:
        self._panel = panel

    def predict_quantiles(self, origin: int, horizon: int) -> Floats:
        panel = self._panel
        year_count = int(origin / panel.periods_per_year) + 1
        periods = panel.find_season_periods(origin, origin + horizon, year_count)
        seasonal = compute_row_quantiles(panel.cases[:, periods], QUANTILE_GRID)
        fallback = compute_row_quantiles(panel.cases[:, : origin + 1], QUANTILE_GRID)
        return np.where(np.isnan(seasonal), fallback, seasonal)


FORECASTERS: dict[str, Callable[[Panel, ForecastRecipe], Forecaster]] = {
    "ridge": RidgeForecaster,
    "persistence": PersistenceForecaster,
    "seasonal": SeasonalForecaster,
}
DEFAULT_FORECASTER = "ridge"


def create_forecaster(name: str, panel: Panel, recipe: ForecastRecipe) -> Forecaster:
    """Instantiate the entry `name` of FORECASTERS."""
    if name not in FORECASTERS:
        raise make_unknown_name_error("forecaster", name, FORECASTERS)
    return FORECASTERS[name](panel, recipe)
