"""Forecasting case counts."""

from collections.abc import Mapping
from datetime import date
from typing import TYPE_CHECKING, Any

from bouts.core.errors import InputError
from bouts.core.operation import run_as_operation, submit_report
from bouts.core.output import PathLike
from bouts.readers.dataset import DataSource, load_dataset

if TYPE_CHECKING:
    from bouts.forecasting.forecasts import Forecast
    from bouts.recipes.loader import RecipeLike

_EPOCH = date(1970, 1, 1)


@run_as_operation
def forecast(
    data: DataSource,
    horizon: int = 4,
    recipe: "RecipeLike" = "outbreak",
    *,
    backtest_from: date | str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    report: PathLike | None = None,
) -> "Forecast":
    """Forecast the quantiles of each location's case counts, and its alert levels.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        Case counts by date and location. To add covariate or population tables, pass the result
        of `bouts.read(cases, covariates=..., population=...)`.
    horizon : int, default 4
        Forecast each of this many periods after the last reported one.
    recipe : str, path or Recipe, default "outbreak"
        A built-in recipe's name, or a TOML file with `task = "forecast"`.
    backtest_from : date or str, optional
        Forecast from every period since this date, and score the forecasts against baselines.
        A month, such as "2023-01", stands for its first day.
    settings : dict, optional
        Recipe keys to change, as in `{"reporting_delay": "14d"}`.
    seed : int, default 0
        The seed of a backtest's comparison methods.
    jobs : int, optional
        The thread count. By default the CPU count, up to 8.
    report : path, optional
        An HTML file to write.

    Returns
    -------
    Forecast

    Raises
    ------
    InputError
        If the data holds no case counts or too short a history, or `horizon`, `backtest_from` or
        a setting is invalid.

    Examples
    --------
    >>> import bouts
    >>> result = bouts.forecast(bouts.simulate_outbreak(locations=2, weeks=60), horizon=2)
    >>> result.latest["horizon"].unique().sort().to_list()
    [1, 2]
    """
    from bouts.forecasting.forecasts import make_forecast
    from bouts.forecasting.recipe import ForecastRecipe
    from bouts.recipes.loader import read_recipe, require_schema

    loaded = require_schema(read_recipe(recipe, settings), ForecastRecipe)
    from_day = None if backtest_from is None else parse_epoch_day(backtest_from)
    dataset = load_dataset(data, loaded.get_read_options())
    result = make_forecast(dataset, loaded, horizon, from_day, seed, jobs)
    if report:
        from bouts.report.forecast import write_forecast_report

        submit_report(lambda: write_forecast_report(report, result, dataset.collect_notes()))
    return result


def parse_epoch_day(value: date | str) -> int:
    """Return the days from 1970-01-01 to `value`. A month stands for its first day."""
    text = str(value)[: len("YYYY-MM-DD")]
    if len(text) == len("YYYY-MM"):
        text += "-01"
    try:
        return (date.fromisoformat(text) - _EPOCH).days
    except ValueError:
        raise InputError(f"{value!r} is no date. Write it as 2023-01-31.") from None
