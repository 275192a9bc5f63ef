"""The recipe schema of the task `forecast`."""

from typing import Any, Literal

from pydantic import Field

from bouts.core.settings import BaseRecipe, Duration, Names, Settings
from bouts.forecasting.levels import Levels


class RidgeSettings(Settings):
    """The `[model]` table of a forecast recipe.

    Attributes
    ----------
    penalty : float
        Ridge penalty, per location, of the coefficients that all locations share.
    local_penalty : float
        Ridge penalty of a location's deviation from the shared non-seasonal coefficients.
    season_penalty : float
        Ridge penalty of a location's deviation from the shared seasonal coefficients.
    climate_penalty : float
        Ridge penalty, per feature, of the covariate coefficients.
    half_life_years : float
        The age at which a training row has half its weight.
    """

    penalty: float = Field(default=3.0, gt=0)
    local_penalty: float = Field(default=3000.0, gt=0)
    season_penalty: float = Field(default=10.0, gt=0)
    climate_penalty: float = Field(default=300.0, gt=0)
    half_life_years: float = Field(default=6.0, gt=0)


class ForecastRecipe(BaseRecipe):
    """The settings of `bouts.forecast`.

    Attributes
    ----------
    channels : tuple of str
        The covariates to use. Empty means all.
    climate : bool
        If False, no covariate is used.
    covariate_lag : str
        The delay with which covariates become available.
    reporting_delay : str
        Counts more recent than this are treated as unreported. The forecast origin moves back,
        and the horizons extend to the same dates.
    refit : str
        In a backtest, the time after which a model is fitted again.
    usual_quantile : float
        The quantile of the same season's counts at which the usual range ends.
    usual_years : int
        The maximum number of earlier years that define the usual range.
    levels : Levels
        The alert levels.
    model : RidgeSettings
        The hyperparameters of the regression.

    Examples
    --------
    >>> import bouts
    >>> bouts.load_recipe("outbreak").usual_quantile
    0.75
    """

    PURPOSE = "forecasts case counts"
    COMMAND = "forecast"

    task: Literal["forecast"] = "forecast"
    channels: Names = ()
    climate: bool = True
    covariate_lag: Duration = "0d"
    reporting_delay: Duration = "0d"
    refit: Duration = "0d"
    usual_quantile: float = Field(default=0.75, gt=0, lt=1)
    usual_years: int = Field(default=5, ge=2, le=100)
    levels: Levels = Levels()
    model: RidgeSettings = RidgeSettings()

    def get_read_options(self) -> dict[str, Any]:
        """Return the reading options that make `bouts.read` parse tables as case counts."""
        return {"counts": True}
