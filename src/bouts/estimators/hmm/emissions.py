"""The emission density of each step under each state, and the weighted moments that fit it."""

from collections.abc import Mapping
from typing import NamedTuple, TypedDict, cast

import numpy as np

from bouts.core.arrays import Array, Floats, Ints, validate_floats
from bouts.core.jit import compile_kernel
from bouts.core.simd import LANES, allocate_aligned_zeros, broadcast, load, store
from bouts.estimators.hmm.chain import allocate_table, pad_to_lanes
from bouts.estimators.hmm.families import (
    MIN_VARIANCE,
    Conformal,
    Conformal2014,
    Diagonal,
    EmissionFamily,
    Gaussian,
    Geometry,
    Moments,
    Rotor,
)

FAMILIES: dict[str, EmissionFamily] = {
    "gaussian": Gaussian(),
    "diagonal": Diagonal(),
    "conformal-2014": Conformal2014(),
    "conformal": Conformal(),
    "rotor": Rotor(),
}
_BLOCK_STEPS = 64


class PartGeometry(TypedDict):
    """The geometry of one part in one state. Undefined values are None."""

    centre: list[float] | None
    radius: float | None
    axis: list[float] | None
    step_rad: float | None


class Observations(NamedTuple):
    """Transformed steps. `features` has shape (steps, parts, features).

    `masked_rows` are the rows without a full lookback, which carry no evidence about the state.
    """

    features: Floats
    boundaries: Ints
    masked_rows: Ints


class FeatureTransform(NamedTuple):
    """Standardises each channel and computes the family's features.

    Fitting on standardised channels makes the result independent of the unit.
    """

    family: EmissionFamily
    origin: Floats
    scale: Floats

    @classmethod
    def fit(cls, x: Floats, family: EmissionFamily) -> "FeatureTransform":
        mean = np.ones(len(x)) @ x / len(x)
        shifted = x - x[0]  # so that a constant channel has a variance of exactly 0
        variance = np.einsum("tc,tc->c", shifted, shifted) / len(x) - np.square(mean - x[0])
        variance = np.full_like(variance, variance.mean()) if family.is_geometric else variance
        scale = np.sqrt(np.where(variance > 0, variance, 1))
        return cls(family, mean * family.is_centred, scale)

    def apply(self, x: Floats, boundaries: Ints) -> Observations:
        points = np.empty(x.shape)
        _standardise_channels(x, self.origin, self.scale, points)
        part_size = self.family.get_part_size(x.shape[1])
        rows = boundaries[:-1, None] + np.arange(self.family.lookback_steps)
        features = self.family.compute_features(
            points.reshape(len(x), x.shape[1] // part_size, part_size)
        )
        return Observations(features, boundaries, rows[rows < boundaries[1:, None]])


class Emissions(NamedTuple):
    """The fitted densities of all states.

    A state's log density is its `log_peak` minus half the squared norm of `whitening @ (features,
    1)`. `whitening` has shape (states, parts, residuals, features + 1).
    """

    transform: FeatureTransform
    moments: Moments
    whitening: Floats
    log_peak: Floats

    @classmethod
    def from_moments(
        cls, transform: FeatureTransform, moments: Moments, min_variance: float = MIN_VARIANCE
    ) -> "Emissions":
        residuals = transform.family.fit(moments)
        directions, mean = residuals.directions, residuals.mean
        variances = np.maximum(residuals.variances, min_variance)
        linear = directions / np.sqrt(variances)[..., None]
        log_peak = (
            -np.log(2 * np.pi * variances).sum(axis=(1, 2)) / 2 - np.log(transform.scale).sum()
        )
        whitening = np.concatenate([linear, -linear @ mean[..., None]], axis=-1)
        return cls(transform, moments, whitening, log_peak)

    def compute_log_densities(
        self, observations: Observations, table: Floats | None = None
    ) -> Floats:
        """Return the log densities as a padded table, reusing `table` if it is not None."""
        state_count = len(self.log_peak)
        table = allocate_table(len(observations.features), state_count) if table is None else table
        whitening = pad_to_lanes(self.whitening.reshape(state_count, -1).T)
        _compute_log_densities(
            observations.features, whitening, pad_to_lanes(self.log_peak[None]), table
        )
        table[observations.masked_rows] = 0
        return table

    def count_parameters(self) -> int:
        state_count, part_count = self.whitening.shape[:2]
        return state_count * part_count * self.transform.family.count_parameters(self._part_size)

    def compute_means(self) -> Floats:
        """Return the channel means of each state, in the data's unit."""
        means = self.moments.mean[..., : self._part_size].reshape(len(self.log_peak), -1)
        return means * self.transform.scale + self.transform.origin

    def compute_covariances(self) -> Floats:
        """Return the channel covariance of each state, which is 0 between parts."""
        blocks = self.moments.covariance[..., : self._part_size, : self._part_size]
        scale = self.transform.scale
        block_diagonal = np.einsum("spij,pq->spiqj", blocks, np.eye(blocks.shape[1]))
        return block_diagonal.reshape(len(blocks), len(scale), -1) * np.outer(scale, scale)

    def compute_geometry(self) -> list[list[PartGeometry]]:
        """Return the geometry in the data's unit, by state and part."""
        family, scale = self.transform.family, self.transform.scale
        if family.is_geometric:
            geometry = family.compute_geometry(self.moments)
            origin = self.transform.origin.reshape(-1, self._part_size)
            geometry = geometry._replace(
                centre=geometry.centre * scale[0] + origin, radius=geometry.radius * scale[0]
            )
        else:  # per-channel scales would distort the geometry, so use unscaled moments
            part_size = EmissionFamily.get_part_size(family, len(scale))
            part_shape = (len(scale) // part_size, part_size)
            blocks = self.compute_covariances().reshape(-1, *part_shape, *part_shape)
            mean = self.compute_means().reshape(-1, *part_shape)
            geometry = family.compute_geometry(Moments(mean, np.einsum("spipj->spij", blocks)))
        state_count, part_count = geometry.radius.shape
        return [
            [_select_part(geometry, state, part) for part in range(part_count)]
            for state in range(state_count)
        ]

    @property
    def _part_size(self) -> int:
        return len(self.transform.scale) // self.whitening.shape[1]

    def reorder_states(self, order: Ints) -> "Emissions":
        moments = Moments(self.moments.mean[order], self.moments.covariance[order])
        return Emissions(self.transform, moments, self.whitening[order], self.log_peak[order])

    def to_arrays(self) -> dict[str, Array]:
        fitted = {"whitening": self.whitening, "log_peak": self.log_peak}
        return {"origin": self.transform.origin, "scale": self.transform.scale} | (
            self.moments._asdict() | fitted
        )

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, Array],
        family: EmissionFamily,
        channel_count: int,
        state_count: int,
    ) -> "Emissions":
        """Validate every shape, since the kernels do not. Raises ValueError or KeyError."""
        part_size = family.get_part_size(channel_count)
        leading_shape = (state_count, channel_count // part_size)
        feature_count = family.compute_features(np.zeros((1, 1, part_size))).shape[-1]
        unit_moments = Moments(np.zeros((1, 1, feature_count)), np.eye(feature_count)[None, None])
        residual_count = family.fit(unit_moments).variances.shape[-1]
        origin = validate_floats(arrays["origin"], channel_count)
        scale = validate_floats(arrays["scale"], channel_count)
        if scale.min() <= 0:
            raise ValueError("a channel's scale is not positive")
        return cls(
            FeatureTransform(family, origin, scale),
            Moments(
                validate_floats(arrays["mean"], *leading_shape, feature_count),
                validate_floats(arrays["covariance"], *leading_shape, feature_count, feature_count),
            ),
            validate_floats(arrays["whitening"], *leading_shape, residual_count, feature_count + 1),
            validate_floats(arrays["log_peak"], state_count),
        )


def _select_part(geometry: Geometry, state: int, part: int) -> PartGeometry:
    """Return one part's geometry as Python values, with None for undefined ones."""
    result = dict.fromkeys(geometry._fields)
    for name, values in geometry._asdict().items():
        if values is not None and not np.isnan(values[state, part]).any():
            result[name] = values[state, part].tolist()
    return cast(PartGeometry, result)


def compute_weighted_moments(
    observations: Observations, table: Floats, state_count: int
) -> tuple[Floats, Moments]:
    """Return each state's total weight and moments. Zeroes the masked rows of `table`."""
    _, part_count, feature_count = observations.features.shape
    table[observations.masked_rows] = 0
    sums = allocate_aligned_zeros(part_count * (feature_count + 1) ** 2 * table.shape[1])
    _add_weighted_products(observations.features, table, sums)
    products = sums.reshape(part_count, feature_count + 1, feature_count + 1, -1).transpose(
        3, 0, 1, 2
    )[:state_count]
    weights = products[:, 0, -1, -1]
    raw_moments = products / np.maximum(products[..., -1:, -1:], 1e-300)
    mean = raw_moments[..., -1, :-1]
    return weights, Moments(mean, raw_moments[..., :-1, :-1] - mean[..., None] * mean[..., None, :])


@compile_kernel
def _standardise_channels(x: Floats, origin: Floats, scale: Floats, out: Floats) -> None:
    for step in range(len(x)):
        for channel in range(x.shape[1]):
            out[step, channel] = (x[step, channel] - origin[channel]) / scale[channel]


@compile_kernel
def _compute_log_densities(
    features: Floats, whitening: Floats, log_peak: Floats, table: Floats
) -> None:
    """Write the log densities to `table`, with states in the SIMD lanes.

    Four steps (a, b, c, d) share each load. `whitening` has one row per part, residual and term.
    """
    step_count, part_count, feature_count = features.shape
    flat_features = features.reshape(-1)
    width = table.shape[1]
    stride = part_count * feature_count
    residual_count = len(whitening) // (part_count * (feature_count + 1))
    for a in range(0, step_count, 4):
        b, c, d = min(a + 1, step_count - 1), min(a + 2, step_count - 1), min(a + 3, step_count - 1)
        for lane in range(0, width, LANES):
            sum_a = sum_b = sum_c = sum_d = broadcast(0.0)
            offset = lane
            for part_start in range(0, stride, feature_count):
                for _ in range(residual_count):
                    residual_a = residual_b = residual_c = residual_d = load(
                        whitening, offset + feature_count * width
                    )
                    for term in range(part_start, part_start + feature_count):
                        coefficient = load(whitening, offset)
                        residual_a += flat_features[np.uint64(a * stride + term)] * coefficient
                        residual_b += flat_features[np.uint64(b * stride + term)] * coefficient
                        residual_c += flat_features[np.uint64(c * stride + term)] * coefficient
                        residual_d += flat_features[np.uint64(d * stride + term)] * coefficient
                        offset += width
                    sum_a, sum_b = sum_a + residual_a * residual_a, sum_b + residual_b * residual_b
                    sum_c, sum_d = sum_c + residual_c * residual_c, sum_d + residual_d * residual_d
                    offset += width
            peak = load(log_peak, lane)
            store(table, a * width + lane, peak - 0.5 * sum_a)
            store(table, b * width + lane, peak - 0.5 * sum_b)
            store(table, c * width + lane, peak - 0.5 * sum_c)
            store(table, d * width + lane, peak - 0.5 * sum_d)


@compile_kernel
def _add_weighted_products(features: Floats, table: Floats, sums: Floats) -> None:
    """Add each part's weighted outer products of (features, 1) to `sums`.

    A block of steps stays in the CPU cache while every product is accumulated over it.
    """
    step_count, part_count, feature_count = features.shape
    flat_features = features.reshape(-1)
    width = table.shape[1]
    for block_start in range(0, step_count, _BLOCK_STEPS):
        for part in range(part_count):
            for i in range(feature_count + 1):
                for j in range(i + 1):
                    for lane in range(0, width, LANES):
                        total = broadcast(0.0)
                        for step in range(block_start, min(block_start + _BLOCK_STEPS, step_count)):
                            offset = (step * part_count + part) * feature_count
                            a = flat_features[np.uint64(offset + i)] if i < feature_count else 1.0
                            b = flat_features[np.uint64(offset + j)] if j < feature_count else 1.0
                            total += a * b * load(table, step * width + lane)
                        part_offset = part * (feature_count + 1) ** 2 * width + lane
                        total += load(sums, part_offset + (i * (feature_count + 1) + j) * width)
                        store(sums, part_offset + (i * (feature_count + 1) + j) * width, total)
                        store(sums, part_offset + (j * (feature_count + 1) + i) * width, total)
