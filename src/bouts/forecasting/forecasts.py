"""Forecasting a dataset from its last period, or from every origin of a backtest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from bouts.core.arrays import Bools
from bouts.core.errors import InputError
from bouts.core.notes import make_list_note
from bouts.core.parallel import map_in_order
from bouts.core.progress import track_progress
from bouts.core.remedies import format_argument
from bouts.core.settings import check_seed
from bouts.core.text import format_count, join_names
from bouts.data.counts import Period, add_periods
from bouts.data.dataset import Dataset
from bouts.forecasting.backtest import (
    MAIN_METHOD,
    NO_CLIMATE_METHOD,
    BacktestScores,
    Method,
    build_comparison_methods,
    compute_losses,
    score_backtest,
)
from bouts.forecasting.forecasters import DEFAULT_FORECASTER, create_forecaster
from bouts.forecasting.panel import Panel, build_panels, select_covariate_names
from bouts.forecasting.quantiles import PanelForecast, QuantileForecast, Targets
from bouts.forecasting.recipe import ForecastRecipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bouts.plotting.forecasts import FanChart

MAX_HORIZON = 104
MAX_FORECASTS = 5_000_000
_MIN_OBSERVED_PERIODS = 3
_DEFAULT_CHART_COUNT = 6
# The number of periods before the last origin that a fan chart shows; a backtest may need more.
_MIN_CHART_PERIODS, _MAX_CHART_PERIODS = 40, 300


@dataclass(frozen=True, repr=False)
class Forecast:
    """The result of `bouts.forecast`.

    Attributes
    ----------
    recipe : ForecastRecipe
        The settings used, with the alert levels resolved for the data.
    covariates : list of str
        The names of the covariates used.
    panel_forecasts : list of PanelForecast
        The inputs and predictions as arrays, for each group of locations with a common calendar.
    scores : BacktestScores or None
        A dict of scores such as `relative_wis` and `coverage_90`; None unless it was a backtest
        with at least one observed outcome.
    notes : list of str
        Assumptions that were made, and locations that were excluded.

    Examples
    --------
    >>> import bouts
    >>> counts = bouts.simulate_outbreak(locations=2, weeks=60)
    >>> result = bouts.forecast(counts, horizon=2)
    >>> result.latest.select("location", "horizon", "median").shape
    (4, 3)
    >>> backtest = bouts.forecast(counts, horizon=1, backtest_from="2020-01-06")
    >>> backtest.scores["origins"]
    7
    """

    recipe: ForecastRecipe
    covariates: list[str]
    panel_forecasts: list[PanelForecast]
    scores: BacktestScores | None
    notes: list[str]

    @cached_property
    def table(self) -> pl.DataFrame:
        """Every forecast, in the hubverse model output format.

        The columns are `reference_date` (the first day of the origin period), `target`, `horizon`,
        `location`, `target_end_date`, `output_type`, `output_type_id` and `value`. The target
        `cases` has 23 quantiles; `level` and `usual range` have probabilities.
        """
        level_names = self.recipe.levels.labels
        tables = [forecast.build_hubverse_table(level_names) for forecast in self.panel_forecasts]
        return pl.concat(tables).sort("reference_date", "location", "horizon", maintain_order=True)

    @cached_property
    def latest(self) -> pl.DataFrame:
        """One row per location and horizon from the location's last origin, by descending risk.

        The columns are `reference_date`, `horizon`, `location`, `target_end_date`, `last` (the
        count at the origin), `low`, `median` and `high` (the 5%, 50% and 95% quantiles), `usual`
        (the upper limit of the usual range), `p_top_level`, `p_above_usual`, and `risk` (the mean
        of those two probabilities over the location's horizons).
        """
        tables = []
        for forecast in self.panel_forecasts:
            targets, predictions = forecast.targets, forecast.predictions
            low, median, high = predictions.select_quantiles([0.05, 0.5, 0.95]).T
            table = forecast.build_task_table().with_columns(
                last=forecast.panel.cases[targets.location, targets.origin],
                low=low,
                median=median,
                high=high,
                usual=targets.usual_max,
                p_top_level=predictions.level_probabilities[:, -1],
                p_above_usual=predictions.p_above_usual,
            )
            tables.append(table.fill_nan(None))
        reference_date = pl.col("reference_date")
        risk = pl.mean_horizontal("p_top_level", "p_above_usual").mean().over("location")
        return (
            pl.concat(tables)
            .filter(reference_date == reference_date.max().over("location"))
            .with_columns(risk=risk)
            .sort(
                -pl.col("risk").round(2),
                -pl.col("median").mean().over("location"),
                "location",
                "horizon",
                nulls_last=True,
            )
        )

    @property
    def max_horizon_rows(self) -> list[dict[str, Any]]:
        """Each location's row of `latest` at the maximum horizon, keyed by column name."""
        return self.latest.group_by("location", maintain_order=True).last().to_dicts()

    @property
    def period(self) -> Period:
        """The unit of the horizon: "day", "week", "month", "quarter" or "half-year"."""
        return self.panel_forecasts[0].panel.period

    def format_summary(self) -> list[str]:
        """Describe what was forecast or, for a backtest, how accurately.

        Returns
        -------
        list of str
            Lines of text, the headline first.
        """
        if self.scores:
            return _format_scores(self.scores)
        locations = format_count(self.latest["location"].n_unique(), "location")
        max_horizon, last_date = self.latest.select(pl.max("horizon", "reference_date")).row(0)
        return [
            f"Cases in {locations}, up to {format_count(max_horizon, self.period)} after "
            f"the count for {last_date}.",
            "How well this forecasts your data is not known until you backtest it.",
        ]

    def to_dict(self) -> dict[str, object]:
        """Convert the result to built-in types.

        Returns
        -------
        dict
            The keys `period`, `covariates`, `notes`, `scores` and `latest` (a list of rows).
        """
        return {
            "period": self.period,
            "covariates": self.covariates,
            "notes": self.notes,
            "scores": self.scores,
            "latest": self.latest.to_dicts(),
        }

    def plot(self, location: str | Sequence[str] | None = None) -> "Figure":
        """Plot the reported cases, and the latest forecast with its 50% and 90% intervals.

        For a backtest, the earlier forecasts at the maximum horizon are shown too.

        Parameters
        ----------
        location : str or sequence of str, optional
            The locations to plot. By default the six with the highest risk.

        Returns
        -------
        matplotlib.figure.Figure
            It is displayed as the result of a notebook cell, and `savefig` writes it to a file.

        Raises
        ------
        InputError
            If there is no forecast for a location.

        Examples
        --------
        >>> import bouts
        >>> result = bouts.forecast(bouts.simulate_outbreak(locations=2, weeks=60), horizon=2)
        >>> result.plot("simulated-2").axes[0].get_ylabel()
        'cases per week'
        """
        from bouts.plotting.forecasts import plot_fan_charts

        locations = self.latest["location"].unique(maintain_order=True).to_list()
        footnote = ""
        if location is None:
            selected = locations[:_DEFAULT_CHART_COUNT]
            if len(selected) < len(locations):
                footnote = (
                    f"The {len(selected)} of {len(locations):,} locations with the highest risk. "
                    "Select others with the parameter location."
                )
        else:
            selected = list(location) if isinstance(location, list | tuple) else [location]
            if not selected or not set(selected) <= set(locations):
                raise InputError(
                    f"There is no forecast for location={location!r}. The locations are "
                    f"{join_names(locations)}."
                )
        return plot_fan_charts([build_fan_chart(self, name) for name in selected], footnote)

    def __repr__(self) -> str:
        return "\n".join([*self.format_summary(), *self.notes])

    def _repr_html_(self) -> str:
        from bouts.plotting.html import render_html

        table = self.latest.group_by("location", maintain_order=True).last()
        columns = ("location", "risk", "last", "target_end_date", "low", "median", "high", "usual")
        caption = "The latest forecast at the maximum horizon, by descending risk"
        headline, *details = self.format_summary()
        return render_html(headline, [*details, *self.notes], {caption: table.select(columns)})


def build_fan_chart(forecast: Forecast, location: str) -> "FanChart":
    """Collect the counts and the quantiles that the fan chart of `location` shows."""
    from bouts.plotting.forecasts import FAN_QUANTILES, Fan, FanChart

    source = next(part for part in forecast.panel_forecasts if location in part.panel.locations)
    panel, targets = source.panel, source.targets
    location_index = panel.locations.index(location)
    rows = np.flatnonzero(targets.location == location_index)
    origins, horizons = targets.origin[rows], targets.horizon[rows]
    last_origin, max_horizon = origins.max(), horizons.max()
    period_count = np.clip(last_origin - origins.min(), _MIN_CHART_PERIODS, _MAX_CHART_PERIODS)
    first_period = max(last_origin - period_count, 0)
    periods = slice(first_period, last_origin + max_horizon + 1)
    target_days = add_periods(panel.days[origins], horizons, panel.period)
    quantiles = source.predictions.select_quantiles(FAN_QUANTILES)[rows]
    is_latest = origins == last_origin
    is_earlier = ~is_latest & (horizons == max_horizon) & (origins >= first_period)
    last_count = np.full(len(FAN_QUANTILES), panel.cases[location_index, last_origin])
    return FanChart(
        location=location,
        period=panel.period,
        days=panel.days[periods],
        cases=panel.cases[location_index, periods],
        latest=Fan(
            days=np.append(panel.days[last_origin], target_days[is_latest]),
            quantiles=np.vstack([last_count, quantiles[is_latest]]),
        ),
        earlier=Fan(days=target_days[is_earlier], quantiles=quantiles[is_earlier]),
        usual_max=targets.usual_max[rows[is_latest]],
    )


def _format_scores(scores: BacktestScores) -> list[str]:
    if scores["relative_wis"] is None:
        headline = "Nothing changed that could be forecast."
    else:
        headline = (
            f"The forecast's weighted interval score is {scores['relative_wis']:.2f} of "
            f"persistence's, over {format_count(scores['origins'], 'origin')}; the season alone "
            f"has {scores['methods']['seasonal']['relative_wis']:.2f}."
        )
    lines = [
        headline,
        f"Less is better. Its 90% intervals held {scores['coverage_90']:.0%} of the counts.",
    ]
    if climate := scores["climate"]:
        comparison = climate["against"][NO_CLIMATE_METHOD]
        effect = "helps" if climate["helps"] else "adds nothing that can be told from chance"
        lines.append(
            f"Climate {effect}. It changes the score by {-comparison['gain']:+.1%} ± "
            f"{comparison['margin']:.1%}, and must beat last year's climate and noise too."
        )
    return lines


def make_forecast(
    data: Dataset,
    recipe: ForecastRecipe,
    horizon: int,
    from_day: int | None,
    seed: int,
    jobs: int | None,
    forecaster_name: str = DEFAULT_FORECASTER,
) -> Forecast:
    """Forecast 1 to `horizon` periods with a registered forecaster.

    If `from_day` (days since 1970-01-01) is not None, backtest from every period that starts on or
    after it.
    """
    check_seed(seed)
    is_backtest = from_day is not None
    covariate_names = select_covariate_names(data, recipe.channels) if recipe.climate else []
    panels = build_panels(data, covariate_names)
    delay = panels[0].count_periods(recipe.reporting_delay)
    max_horizon = horizon + delay
    if horizon < 1 or max_horizon > MAX_HORIZON:
        raise InputError(
            f"The horizon must be from 1 to {MAX_HORIZON} periods, including a reporting_delay of "
            f"{format_count(delay, 'period')}; got {format_argument('horizon', horizon)}."
        )
    recipe, notes = _resolve_levels(recipe, panels)
    if delay:
        notes.append(
            f"The last {format_count(delay, panels[0].period)} are taken as not yet reported."
        )
    panel_forecasts, losses, excluded_locations = [], [], []
    for panel in panels:
        is_origin = _select_origins(panel, delay, from_day)
        excluded_locations += [panel.locations[i] for i in np.flatnonzero(~is_origin.any(axis=1))]
        if not is_origin.any():
            continue
        _check_forecast_count(int(is_origin.sum()), max_horizon)
        targets = Targets.from_origins(panel, is_origin, max_horizon, recipe)
        methods = {MAIN_METHOD: Method(forecaster_name, panel)}
        if is_backtest:
            methods |= build_comparison_methods(methods[MAIN_METHOD], seed)
        forecasts = _run_methods(methods, targets, recipe, jobs)
        panel_forecasts.append(forecasts[MAIN_METHOD])
        if is_backtest:
            losses += [compute_losses(forecast, name) for name, forecast in forecasts.items()]
    if not panel_forecasts:
        requirement = f"a location needs {_MIN_OBSERVED_PERIODS} reported counts"
        if is_backtest:
            requirement += ", up to a period that starts on or after the backtest's start date"
        raise InputError(f"There is nothing to forecast from: {requirement}.")
    if excluded_locations:
        suffix = (
            f". That leaves {len(data) - len(excluded_locations):,} of {len(data):,} locations."
        )
        notes.append(
            make_list_note("Excluded for having too few counts: ", excluded_locations, suffix)
        )
    scores = None
    if is_backtest and len(scored_losses := pl.concat(losses).filter(pl.col("horizon") > delay)):
        scores = score_backtest(scored_losses)
    return Forecast(recipe, covariate_names, panel_forecasts, scores, notes)


def _resolve_levels(
    recipe: ForecastRecipe, panels: list[Panel]
) -> tuple[ForecastRecipe, list[str]]:
    has_population = not all(np.isnan(panel.population).all() for panel in panels)
    levels, notes = recipe.levels.resolve_population(has_population)
    if levels.quantiles != recipe.levels.quantiles:
        # Names chosen for fixed incidence thresholds do not describe per-location terciles.
        levels = levels.model_copy(update={"names": ()})
    return recipe.model_copy(update={"levels": levels}), notes


def _check_forecast_count(origin_count: int, max_horizon: int) -> None:
    if (forecast_count := origin_count * max_horizon) > MAX_FORECASTS:
        raise InputError(
            f"{format_count(max_horizon, 'horizon')} at {origin_count:,} forecast origins give "
            f"{forecast_count:,} forecasts; the maximum is {MAX_FORECASTS:,}. Reduce the horizon, "
            f"or start later with {format_argument('backtest_from', 'DATE')}."
        )


def _run_methods(
    methods: dict[str, Method], targets: Targets, recipe: ForecastRecipe, jobs: int | None
) -> dict[str, PanelForecast]:
    with track_progress("Forecasting", len(methods)) as advance:

        def run_method(method: Method) -> PanelForecast:
            forecaster = create_forecaster(method.forecaster_name, method.panel, recipe)
            predictions = QuantileForecast.from_forecaster(forecaster, method.panel, targets)
            advance(1)
            return PanelForecast(method.panel, targets, predictions)

        return dict(zip(methods, map_in_order(run_method, methods.values(), jobs), strict=True))


def _select_origins(panel: Panel, delay: int, from_day: int | None) -> Bools:
    """Return a (locations, periods) mask: the last reported period, or all from `from_day` on."""
    is_observed = ~np.isnan(panel.cases)
    last_observed = len(panel.days) - 1 - is_observed[:, ::-1].argmax(axis=1)
    last_reported = np.minimum(last_observed, last_observed.max() - delay)
    is_eligible = is_observed & (is_observed.cumsum(axis=1) >= _MIN_OBSERVED_PERIODS)
    is_eligible &= np.arange(len(panel.days)) <= last_reported[:, None]
    if from_day is not None:
        return is_eligible & (panel.days >= from_day)
    remaining_count = is_eligible[:, ::-1].cumsum(axis=1)[:, ::-1]
    return is_eligible & (remaining_count == 1)
