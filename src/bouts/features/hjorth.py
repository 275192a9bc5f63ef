"""Hjorth's parameters (1970). Derivatives are first differences of the samples, per second."""

from bouts.core.arrays import Floats
from bouts.core.jit import compile_kernel
from bouts.core.simd import LANES, broadcast, divide_lanes, load, sqrt
from bouts.features.batch import (
    Feature,
    FeatureBatch,
    Rows,
    allocate_results,
    make_channel_features,
)
from bouts.features.gravity import compute_gravity_components
from bouts.features.time import VAR, compute_block_moments, compute_moments, store_statistics

_PARAMETERS = ("activity", "mobility", "complexity")


def _compute_block_parameters(blocks: Floats, variances: Floats, rate_hz: float) -> Floats:
    results = allocate_results(len(_PARAMETERS), blocks)
    _fill_parameters(blocks, variances, float(rate_hz), results)
    return results


def _compute_parameters(batch: FeatureBatch) -> Floats:
    return _compute_block_parameters(
        batch.blocks, batch.compute_once(compute_moments)[VAR], batch.rate_hz
    )


def _compute_parameters_by_gravity(batch: FeatureBatch) -> Rows:
    """Return the parameters of the components parallel and perpendicular to gravity."""
    blocks = batch.compute_once(compute_gravity_components)
    names = [f"{component}_{name}" for name in _PARAMETERS for component in ("along", "across")]
    parameters = _compute_block_parameters(
        blocks, compute_block_moments(blocks)[VAR], batch.rate_hz
    )
    return names, parameters.reshape(len(names), -1)


@compile_kernel
def _fill_parameters(blocks: Floats, variances: Floats, rate_hz: float, results: Floats) -> None:
    length = blocks.shape[2]
    for offset in range(0, variances.size, LANES):
        first, last = offset * length, offset * length + (length - 1) * LANES
        slope = load(blocks, first + LANES) - load(blocks, first)
        # Sums of differences telescope, so their means need only the first and last samples.
        mean_slope = (load(blocks, last) - load(blocks, first)) / (length - 1)
        mean_curvature = (load(blocks, last) - load(blocks, last - LANES) - slope) / (length - 2)
        slope_square_sum = (slope - mean_slope) * (slope - mean_slope)
        curvature_square_sum = broadcast(0.0)
        for i in range(first + LANES, last, LANES):
            next_slope = load(blocks, i + LANES) - load(blocks, i)
            curvature = next_slope - slope - mean_curvature
            slope = next_slope
            slope_square_sum += (slope - mean_slope) * (slope - mean_slope)
            curvature_square_sum += curvature * curvature
        activity = load(variances, offset)
        slope_var = slope_square_sum / (length - 1)
        mobility = sqrt(divide_lanes(slope_var, activity))
        complexity = divide_lanes(
            sqrt(divide_lanes(curvature_square_sum / (length - 2), slope_var)), mobility
        )
        store_statistics(results, offset, (activity, mobility * rate_hz, complexity))


_FEATURE_NAMES = [f"hjorth_{name}" for name in _PARAMETERS]
FEATURES = make_channel_features(_FEATURE_NAMES, _compute_parameters, _FEATURE_NAMES, min_samples=4)
BY_GRAVITY = Feature(
    _compute_parameters_by_gravity, "gravity", min_samples=4, is_sign_invariant=True
)
