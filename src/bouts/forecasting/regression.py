"""Ridge regression of the change in log cases, with a heteroscedastic model of its errors.

One model is fitted per horizon, in three stages: coefficients that all locations share, each
location's deviation from them, and covariate effects on the residuals. A period's features use
only data that was available at its end.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bouts.core.arrays import Bools, Floats
from bouts.forecasting.panel import YEAR_DAYS, Panel, compute_ewma, lag_series
from bouts.forecasting.recipe import RidgeSettings

# Cases added before the logarithm, because small counts are mostly sampling noise.
_LOG_OFFSET = 3.0
_HALF_LIFE_PERIODS = (1, 2, 4, 8)
# The weight of the prior error model, as a number of training rows.
_PRIOR_ROW_COUNT = 40
# A location's first observations are excluded from training.
_WARM_UP_PERIODS = 3


@dataclass(frozen=True, kw_only=True)
class RegressionFit:
    """The parameters for one horizon, fitted on the data up to the period `origin`."""

    origin: int
    shared_coefficients: Floats
    local_coefficients: Floats
    covariate_coefficients: Floats
    scale_coefficients: Floats
    error_quantiles: Floats  # in units of the predicted error scale


class PanelRegression:
    """Computes a panel's features once, then fits and predicts at any forecast origin.

    Feature arrays have shape (locations, periods, features). `probabilities` selects the
    quantiles that `predict` returns.
    """

    def __init__(self, panel: Panel, settings: RidgeSettings, probabilities: Floats) -> None:
        self._settings = settings
        self._probabilities = probabilities
        self._periods_per_year = periods_per_year = panel.periods_per_year
        self._log_cases = log_cases = np.log(panel.cases + _LOG_OFFSET)
        self._recent_level = recent_level = compute_ewma(log_cases, 0.5)
        self._sqrt_cases = np.exp(compute_ewma(log_cases, 1) / 2)
        is_observed = ~np.isnan(log_cases)
        self._is_trainable = is_observed & (is_observed.cumsum(axis=1) > _WARM_UP_PERIODS)

        # NaN before a location's first count, so that its features are 0 there.
        intercept = np.where(np.isnan(recent_level), np.nan, 1.0)
        sampling_noise = 1 / self._sqrt_cases
        # The deviation of each moving average, and of the latest count, from the recent level.
        half_lives = (*_HALF_LIFE_PERIODS, periods_per_year)
        averages = [compute_ewma(log_cases, half_life) for half_life in half_lives]
        deviations = [series - recent_level for series in (*averages, log_cases)]
        long_term_deviation = np.tanh(compute_ewma(log_cases, 4 * periods_per_year) - recent_level)
        seasonal_terms = _compute_fourier_terms(panel)
        self._seasonal_count = len(seasonal_terms)
        self._features = _stack_features(
            *deviations,
            *(2 * sampling_noise * deviation for deviation in deviations),
            *(long_term_deviation * deviation for deviation in deviations),
            _average_other_locations(deviations[0], is_observed),
            _average_other_locations(deviations[2], is_observed),
            intercept,
            *(intercept * term for term in seasonal_terms),
        )
        self._covariate_features = _compute_anomalies(panel.covariates, periods_per_year)

        naive_error = np.abs(log_cases - lag_series(recent_level, 1))
        recent_error = compute_ewma(naive_error, 8)
        total_recent_error = np.where(is_observed, np.nan_to_num(recent_error), 0).sum(axis=0)
        mean_recent_error = total_recent_error / is_observed.sum(axis=0).clip(1)
        # `_fit_error_model` has prior coefficients for the first three.
        self._scale_features = _stack_features(
            intercept,
            sampling_noise,
            recent_error,
            compute_ewma(naive_error, 40),
            intercept * mean_recent_error,
            np.abs(deviations[-1]),
            np.abs(deviations[1]),
        )
        # A normal distribution with heavier tails, in units of the mean absolute error.
        normal = np.array([NormalDist().inv_cdf(probability) for probability in probabilities])
        self._prior_error_quantiles = 1.15 * (normal + 0.06 * normal**3)

    def fit(self, origin: int, horizon: int) -> RegressionFit:
        """Fit on the periods whose outcome, `horizon` periods later, was known at `origin`."""
        settings = self._settings
        stop = max(origin - horizon + 1, 0)
        change = self._log_cases[:, horizon : horizon + stop] - self._recent_level[:, :stop]
        is_used = self._is_trainable[:, :stop] & ~np.isnan(change)
        outcomes = np.where(is_used, change, 0)

        # Forecasts are scored in cases, so periods with more cases get more weight.
        half_life = settings.half_life_years * self._periods_per_year
        decay = 0.5 ** ((origin - np.arange(stop)) / half_life)
        weights = np.where(is_used, self._sqrt_cases[:, :stop] * decay, 0)
        weights *= is_used.sum() / max(weights.sum(), 1e-300)

        # Locations have correlated outbreaks, so the penalty grows with their number.
        features = self._features[:, :stop]
        gram, moments = _build_normal_equations(features, weights, outcomes)
        location_count = max(is_used.any(axis=1).sum(), 1)
        shared_penalty = settings.penalty * location_count
        shared = _solve_ridge(gram.sum(axis=0), moments.sum(axis=0), shared_penalty)

        # A location's deviation from the shared fit has a separate penalty for the seasonal terms.
        penalties = np.full(len(shared), settings.local_penalty)
        penalties[-self._seasonal_count :] = settings.season_penalty
        mean_weight = (weights.sum(axis=1) / is_used.sum(axis=1).clip(1)).clip(1e-9)[:, None]
        local = _solve_ridge(gram, moments - gram @ shared, penalties * mean_weight)
        local *= location_count > 1
        residuals = outcomes - (features @ (shared + local)[..., None])[..., 0]

        anomalies = self._covariate_features[:, :stop]
        gram, moments = _build_normal_equations(anomalies, weights, residuals)
        covariate_penalty = settings.climate_penalty * max(anomalies.any(axis=(0, 1)).sum(), 1)
        effects = _solve_ridge(gram.sum(axis=0), moments.sum(axis=0), covariate_penalty)
        residuals = residuals - anomalies @ effects

        scale_coefficients, error_quantiles = self._fit_error_model(
            self._scale_features[:, :stop][is_used], residuals[is_used], weights[is_used], horizon
        )
        return RegressionFit(
            origin=origin,
            shared_coefficients=shared,
            local_coefficients=local,
            covariate_coefficients=effects,
            scale_coefficients=scale_coefficients,
            error_quantiles=error_quantiles,
        )

    def predict(self, fit: RegressionFit, origin: int) -> Floats:
        """Return quantiles of the case count, with shape (locations, probabilities)."""
        coefficients = fit.shared_coefficients + fit.local_coefficients
        change = (self._features[:, origin] * coefficients).sum(axis=1)
        change += self._covariate_features[:, origin] @ fit.covariate_coefficients
        centre = self._recent_level[:, origin] + change.clip(-4, 4)
        scale = self._scale_features[:, origin] @ fit.scale_coefficients
        errors = scale[:, None] * fit.error_quantiles
        return (np.exp(centre[:, None] + errors.clip(max=5)) - _LOG_OFFSET).clip(0)

    def _fit_error_model(
        self, features: Floats, residuals: Floats, weights: Floats, horizon: int
    ) -> tuple[Floats, Floats]:
        """Return the coefficients of the error scale, and the quantiles of the scaled errors.

        Both are shrunk towards a prior for count data, which dominates if there are few rows.
        """
        from scipy.optimize import nnls

        prior_coefficients = np.zeros(features.shape[1])
        prior_coefficients[:3] = 0.08 * np.sqrt(horizon), 0.5, 0.5 * np.sqrt(horizon)
        row_count = len(residuals)
        if row_count < 2:
            return prior_coefficients, self._prior_error_quantiles
        # In-sample residuals underestimate out-of-sample errors.
        errors = residuals * (1 + 4 / (row_count + 4))
        root_weights = np.sqrt(weights)
        data_weight = row_count / (row_count + _PRIOR_ROW_COUNT)
        estimate, _ = nnls(
            features * root_weights[:, None], np.abs(errors) * root_weights, maxiter=1000
        )
        coefficients = data_weight * estimate + (1 - data_weight) * prior_coefficients
        coefficients[0] += 0.01
        scaled_errors = errors / (features @ coefficients)
        order = np.argsort(scaled_errors)
        cdf = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
        empirical = np.interp(self._probabilities, cdf, scaled_errors[order])
        quantiles = data_weight * empirical + (1 - data_weight) * self._prior_error_quantiles
        return coefficients, quantiles


def _stack_features(*columns: Floats) -> Floats:
    return np.nan_to_num(np.stack(columns, axis=-1))


def _average_other_locations(values: Floats, is_observed: Bools) -> Floats:
    """Return the leave-one-out mean over the locations observed in each period."""
    observed_values = np.where(is_observed, values, 0)
    other_count = np.maximum(is_observed.sum(axis=0) - is_observed, 1)
    return (observed_values.sum(axis=0) - observed_values) / other_count


def _compute_fourier_terms(panel: Panel) -> list[Floats]:
    """Return annual harmonics; for daily counts, which follow the working week, weekly ones too."""
    phase = 2 * np.pi * panel.days / YEAR_DAYS
    waves = (np.sin, np.cos)
    terms = [0.3 * wave(order * phase) / order for order in (1, 2) for wave in waves]
    if panel.period == "day":
        terms += [
            0.3 * wave(order * phase * YEAR_DAYS / 7) for order in (1, 2, 3) for wave in waves
        ]
    return terms


def _compute_anomalies(covariates: Floats, periods_per_year: float) -> Floats:
    """Return each covariate's z-score against its own past, at lags of 0, 1 and 4 periods."""
    mean = compute_ewma(covariates, 2 * periods_per_year)
    std = np.sqrt(compute_ewma(np.square(covariates - mean), 2 * periods_per_year))
    with np.errstate(invalid="ignore", divide="ignore"):
        z_scores = np.where(std > 1e-9 * np.abs(mean), (covariates - mean) / std, 0)
    z_scores = np.nan_to_num(z_scores).clip(-4, 4)
    lagged = [z_scores, *(lag_series(compute_ewma(z_scores, lag), lag) for lag in (1, 4))]
    return np.nan_to_num(np.moveaxis(np.concatenate(lagged), 0, -1)).copy()


def _build_normal_equations(
    features: Floats, weights: Floats, outcomes: Floats
) -> tuple[Floats, Floats]:
    """Return X'WX and X'Wy for each location."""
    weighted = (features * weights[..., None]).mT
    return weighted @ features, (weighted @ outcomes[..., None])[..., 0]


def _solve_ridge(gram: Floats, moments: Floats, penalties: Floats | float) -> Floats:
    diagonal = np.eye(moments.shape[-1]) * np.broadcast_to(penalties, moments.shape)[..., None]
    return np.linalg.solve(gram + diagonal, moments[..., None])[..., 0]
