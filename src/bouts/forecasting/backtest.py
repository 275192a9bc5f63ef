"""Scoring forecasts from past origins against baselines and covariate controls."""

from dataclasses import replace
from typing import NamedTuple, TypedDict, TypeVar, cast

import numpy as np
import polars as pl

from bouts.core.arrays import Floats
from bouts.forecasting.levels import MAX_THRESHOLDS, assign_levels
from bouts.forecasting.panel import Panel, lag_series
from bouts.forecasting.quantiles import PanelForecast
from bouts.scoring import metrics

# Keys of `scores["methods"]`. A baseline's key is its name in the forecaster registry.
MAIN_METHOD = "forecast"
NO_CLIMATE_METHOD = "without climate"
_LAST_YEAR_METHOD = "with last year's climate"
_NOISE_METHOD = "with noise for climate"
_REFERENCE_BASELINE = "persistence"
_BASELINES = (_REFERENCE_BASELINE, "seasonal")

_SCORED_QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
# An outbreak starts when the top level follows this many periods below it.
_PRE_ONSET_PERIODS = 4
# Origins are grouped into this many consecutive blocks, whose errors are nearly independent.
_BLOCK_COUNT = 8

_Key = TypeVar("_Key", int, str)


class ErrorScores(TypedDict):
    """The accuracy of a set of quantile forecasts.

    Attributes
    ----------
    relative_wis : float or None
        The ratio of `wis` to that of the persistence baseline; None if the latter is 0.
    wis : float
        The mean weighted interval score of the median and the 50% and 90% intervals.
    mae : float
        The mean absolute error of the median.
    coverage_50, coverage_90 : float
        The fraction of the counts within each interval.
    """

    relative_wis: float | None
    wis: float
    mae: float
    coverage_50: float
    coverage_90: float


class AlertScores(TypedDict):
    """The accuracy of the alert levels. A score is None if it has no cases to average over.

    Attributes
    ----------
    level_f1 : float or None
        Macro F1 of the most probable level.
    outbreaks : int
        How often the top level followed four periods below it.
    warned : float or None
        The fraction of outbreaks with a warning: a probability of 0.5 or more for the top level.
    warning_periods : float or None
        The mean lead time: the maximum horizon from which every forecast gave a warning.
    false_warnings : float or None
        The fraction of warnings for which the observed level was not the top level.
    """

    level_f1: float | None
    outbreaks: int
    warned: float | None
    warning_periods: float | None
    false_warnings: float | None


class MethodScores(ErrorScores, AlertScores):
    """One method's scores overall, and its `ErrorScores` for each horizon."""

    by_horizon: dict[int, ErrorScores]


class ClimateScores(TypedDict):
    """The effect of the covariates.

    Attributes
    ----------
    helps : bool
        Whether the gain over every control exceeds its margin.
    against : dict
        For each control, the relative reduction in weighted interval score (`gain`), and the
        half-width of its 95% confidence interval (`margin`).
    """

    helps: bool
    against: dict[str, dict[str, float]]


class BacktestScores(MethodScores):
    """The `MethodScores` of the forecast, with breakdowns and comparisons.

    Attributes
    ----------
    forecasts, origins : int
        The number of scored forecasts, and of their distinct origins.
    by_location : dict of str to ErrorScores
        The scores of each location.
    methods : dict of str to MethodScores
        The scores of the forecast, each baseline and each control.
    climate : ClimateScores or None
        None if no covariate was used.
    """

    forecasts: int
    origins: int
    by_location: dict[str, ErrorScores]
    methods: dict[str, MethodScores]
    climate: ClimateScores | None


class Method(NamedTuple):
    """A registered forecaster, and the panel that it is given."""

    forecaster_name: str
    panel: Panel


def build_comparison_methods(main_method: Method, seed: int) -> dict[str, Method]:
    """Return the baselines, and controls that run `main_method` with substitute covariates.

    Last year's covariates preserve the seasonality but not the weather; noise preserves neither.
    """
    panel = main_method.panel
    methods = {name: Method(name, panel) for name in _BASELINES}
    if len(panel.covariates):
        # Time is drawn as the outer axis, so that appending periods leaves earlier noise unchanged.
        noise = np.random.default_rng(seed).normal(size=panel.covariates.shape[::-1]).T
        substitutes = {
            NO_CLIMATE_METHOD: np.empty((0, *panel.cases.shape)),
            _LAST_YEAR_METHOD: lag_series(panel.covariates, round(panel.periods_per_year)),
            _NOISE_METHOD: noise,
        }
        for name, covariates in substitutes.items():
            methods[name] = main_method._replace(panel=replace(panel, covariates=covariates))
    return methods


def compute_losses(forecast: PanelForecast, method_name: str) -> pl.DataFrame:
    """Return one row of losses and alert outcomes per target with an observed count."""
    panel, targets, predictions = forecast.panel, forecast.targets, forecast.predictions
    errors = targets.observed[:, None] - predictions.select_quantiles(_SCORED_QUANTILES)
    pinball_losses = np.maximum(_SCORED_QUANTILES * errors, (_SCORED_QUANTILES - 1) * errors)
    level = assign_levels(targets.observed, targets.thresholds)
    top_level = targets.thresholds.shape[1]
    target_period = targets.origin + targets.horizon
    previous_periods = target_period - np.arange(1, _PRE_ONSET_PERIODS + 1)[:, None]
    previous_cases = panel.cases[targets.location, previous_periods.clip(0, len(panel.days) - 1)]
    was_below_top = (assign_levels(previous_cases, targets.thresholds) < top_level).all(axis=0)
    columns = {
        "location": pl.Series(panel.locations).gather(targets.location),
        "origin_day": panel.days[targets.origin],
        "target_period": target_period,
        "horizon": targets.horizon,
        "wis": 2 * pinball_losses.mean(axis=1),
        "mae": np.abs(errors[:, 2]),
        "coverage_50": (errors[:, 1] >= 0) & (errors[:, 3] <= 0),
        "coverage_90": (errors[:, 0] >= 0) & (errors[:, 4] <= 0),
        "level": np.where(np.isnan(targets.thresholds).any(axis=1), -1, level),
        "predicted_level": np.nan_to_num(predictions.level_probabilities).argmax(axis=1),
        "is_warning": predictions.level_probabilities[:, -1] >= 0.5,
        "is_top_level": level == top_level,
        "is_onset": (level == top_level) & was_below_top,
    }
    losses = pl.DataFrame(columns).filter(~np.isnan(targets.observed))
    return losses.with_columns(method=pl.lit(method_name))


def score_backtest(losses: pl.DataFrame) -> BacktestScores:
    """Aggregate the rows that `compute_losses` returned for every method."""
    losses_by_method = {
        str(name): rows for (name,), rows in losses.partition_by("method", as_dict=True).items()
    }
    main_losses = losses_by_method[MAIN_METHOD]
    reference_losses = losses_by_method[_REFERENCE_BASELINE]
    method_scores: dict[str, MethodScores] = {
        name: {
            **_score_errors(rows, reference_losses),
            **_score_alerts(rows),
            "by_horizon": _score_errors_by(rows, reference_losses, "horizon", int),
        }
        for name, rows in losses_by_method.items()
    }
    has_controls = NO_CLIMATE_METHOD in losses_by_method
    return {
        **method_scores[MAIN_METHOD],
        "forecasts": len(main_losses),
        "origins": main_losses["origin_day"].n_unique(),
        "by_location": _score_errors_by(main_losses, reference_losses, "location", str),
        "methods": method_scores,
        "climate": _score_climate(losses_by_method) if has_controls else None,
    }


def _score_errors(losses: pl.DataFrame, reference_losses: pl.DataFrame) -> ErrorScores:
    means = losses.select(pl.mean("wis", "mae", "coverage_50", "coverage_90")).row(0, named=True)
    reference_total = float(reference_losses["wis"].sum())
    relative_wis = float(losses["wis"].sum()) / reference_total if reference_total else None
    return cast(ErrorScores, {"relative_wis": relative_wis, **means})


def _score_errors_by(
    losses: pl.DataFrame, reference_losses: pl.DataFrame, column: str, key_type: type[_Key]
) -> dict[_Key, ErrorScores]:
    groups = losses.sort(column).partition_by(column, as_dict=True)
    reference_groups = reference_losses.sort(column).partition_by(column, as_dict=True)
    return {
        key_type(key[0]): _score_errors(rows, reference_groups[key]) for key, rows in groups.items()
    }


def _score_alerts(losses: pl.DataFrame) -> AlertScores:
    losses = losses.filter(pl.col("level") >= 0)
    confusion = metrics.compute_confusion_matrix(
        losses["level"].to_numpy(), losses["predicted_level"].to_numpy(), MAX_THRESHOLDS + 1
    )
    outbreaks = (
        losses.sort("horizon")
        .group_by("location", "target_period")
        .agg(pl.first("is_onset"), lead_periods=pl.col("is_warning").cum_prod().sum())
        .filter("is_onset")
    )
    warnings = losses.filter("is_warning")
    return {
        "level_f1": metrics.compute_macro_f1(confusion) if len(losses) else None,
        "outbreaks": len(outbreaks),
        "warned": outbreaks.select((pl.col("lead_periods") > 0).mean()).item(),
        "warning_periods": outbreaks.select(pl.mean("lead_periods")).item(),
        "false_warnings": warnings.select((~pl.col("is_top_level")).mean()).item(),
    }


def _score_climate(losses_by_method: dict[str, pl.DataFrame]) -> ClimateScores:
    """Compare the main method with each control, by a paired t-test over blocks of origins.

    The test uses log ratios, because one epidemic's errors would dominate the differences.
    """
    from scipy.special import stdtrit

    origin_ranks = losses_by_method[MAIN_METHOD]["origin_day"].rank("dense").to_numpy() - 1
    blocks = origin_ranks.astype(np.int64) * _BLOCK_COUNT // (int(origin_ranks.max()) + 1)
    critical_t = round(float(stdtrit(_BLOCK_COUNT - 1, 0.975)), 3)

    def sum_by_block(method_name: str) -> Floats:
        wis = losses_by_method[method_name]["wis"].to_numpy()
        return np.bincount(blocks, wis, _BLOCK_COUNT).astype(float)

    comparisons = {}
    for name in (NO_CLIMATE_METHOD, _LAST_YEAR_METHOD, _NOISE_METHOD):
        log_ratios = np.log((sum_by_block(name) + 1e-9) / (sum_by_block(MAIN_METHOD) + 1e-9))
        log_margin = critical_t * log_ratios.std(ddof=1) / np.sqrt(_BLOCK_COUNT)
        comparisons[name] = {
            "gain": float(-np.expm1(-log_ratios.mean())),
            "margin": float(-np.expm1(-log_margin)),
        }
    return {
        "helps": all(result["gain"] > result["margin"] for result in comparisons.values()),
        "against": comparisons,
    }
