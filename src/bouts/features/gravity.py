"""Components parallel and perpendicular to gravity, which are invariant to sensor orientation.

Gravity's direction is that of the window's mean acceleration. A gyroscope uses that of the
accelerometer on its device, so that its component along gravity is the yaw rate.
"""

from functools import partial

from bouts.core.arrays import Floats
from bouts.core.geometry import normalize_vectors
from bouts.core.jit import compile_kernel
from bouts.core.simd import LANES, load, sqrt, store
from bouts.features.batch import Feature, FeatureBatch, Rows, allocate_blocks
from bouts.features.time import (
    KURTOSIS,
    MAX,
    MEAN,
    MIN,
    MOMENTS,
    SKEW,
    STD,
    compute_block_moments,
    compute_moments,
)

_STATISTICS = [MEAN, STD, SKEW, KURTOSIS, MIN, MAX]


def compute_gravity_direction(batch: FeatureBatch) -> Floats:
    """Return gravity's unit vector in each window, as axes by windows."""
    if batch.gravity_batch:
        return batch.gravity_batch.compute_once(compute_gravity_direction)
    return normalize_vectors(batch.compute_once(compute_moments)[MEAN].take(batch.axes, axis=0))


def compute_gravity_components(batch: FeatureBatch) -> Floats:
    """Return blocks of two channels: the component along gravity, and the norm across it."""
    components = allocate_blocks(2, len(batch.start_indices), batch.length)
    x, y, z = (batch.blocks[axis] for axis in batch.axes)
    _fill_components(
        x, y, z, batch.compute_once(compute_gravity_direction), components[0], components[1]
    )
    return components


def _compute_component_statistics(batch: FeatureBatch) -> Floats:
    return compute_block_moments(batch.compute_once(compute_gravity_components))[_STATISTICS]


@compile_kernel
def _fill_components(
    x: Floats, y: Floats, z: Floats, up: Floats, along: Floats, across: Floats
) -> None:
    length, window_count = x.shape[1], up.shape[1]
    for offset in range(0, window_count, LANES):
        ux, uy, uz = (
            load(up, offset),
            load(up, window_count + offset),
            load(up, 2 * window_count + offset),
        )
        for i in range(offset * length, (offset + LANES) * length, LANES):
            ax, ay, az = load(x, i), load(y, i), load(z, i)
            vertical = ax * ux + ay * uy + az * uz
            hx, hy, hz = ax - vertical * ux, ay - vertical * uy, az - vertical * uz
            store(along, i, vertical)
            store(across, i, sqrt(hx * hx + hy * hy + hz * hz))


def _get_component_statistics(component_index: int, batch: FeatureBatch) -> Rows:
    names = [MOMENTS[statistic] for statistic in _STATISTICS]
    return names, batch.compute_once(_compute_component_statistics)[:, component_index]


def _compute_tilt(batch: FeatureBatch) -> Rows:
    """Return the cosine of each axis's angle to the vertical."""
    return ("x", "y", "z"), batch.compute_once(compute_gravity_direction)


FEATURES: dict[str, Feature] = {
    "along_gravity": Feature(
        partial(_get_component_statistics, 0), "gravity", is_sign_invariant=True
    ),
    "across_gravity": Feature(
        partial(_get_component_statistics, 1), "gravity", is_sign_invariant=True
    ),
    "tilt": Feature(_compute_tilt, "accelerometer"),
}
