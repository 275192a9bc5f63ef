"""The emission families: Gaussian, conformal and rotor densities.

In every family, some linear functions of a step's features (the residuals) are independent and
normal. One kernel therefore computes all densities, and each family is fitted from the weighted
moments of its features alone. The channels are divided into parts, such as joints, which are
independent given the state.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Floats, Ints, divide_or_zero
from bouts.core.errors import InputError

# Relative to the data's variance. Without it, a state could collapse to a point.
MIN_VARIANCE = 1e-6

# The ratio of radius to RMS distance above which a state's path counts as straight.
_MAX_RADIUS_RATIO = 1e4


class Moments(NamedTuple):
    """Feature moments: `mean` has shape (states, parts, features); `covariance` one more axis."""

    mean: Floats
    covariance: Floats


class Residuals(NamedTuple):
    """The residuals `directions @ (features - mean)` and their variances, by state and part."""

    directions: Floats
    mean: Floats
    variances: Floats


class Geometry(NamedTuple):
    """Geometry by state and part. `axis` needs 3-D points, and `step_rad` a rotation."""

    centre: Floats
    radius: Floats
    axis: Floats | None
    step_rad: Floats | None = None


class EmissionFamily(ABC):
    lookback_steps = 0  # the number of earlier steps in a step's features
    is_geometric = True  # the channels are coordinates with a common unit
    is_centred = True

    def get_part_size(self, channel_count: int) -> int:
        return channel_count if channel_count % 3 else 3

    def compute_features(self, points: Floats) -> Floats:
        """Return the features of centred, scaled `points` of shape (steps, parts, coordinates)."""
        return points

    @abstractmethod
    def fit(self, moments: Moments) -> Residuals: ...

    @abstractmethod
    def compute_geometry(self, moments: Moments) -> Geometry: ...

    @abstractmethod
    def count_parameters(self, part_size: int) -> int:
        """Return the number of free parameters for one part of one state."""

    def sample(self, moments: Moments, path: Ints, rng: np.random.Generator) -> Floats:
        raise InputError(
            "A conformal density does not integrate to 1, so it cannot be sampled. Use the "
            "emission gaussian, diagonal or rotor."
        )


def compute_principal_axes(covariance: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvectors as rows and their variances, in ascending order of variance."""
    variances, eigenvectors = np.linalg.eigh(covariance)
    return eigenvectors.mT, variances


class Gaussian(EmissionFamily):
    """A Gaussian with a full covariance matrix."""

    is_geometric = False

    def get_part_size(self, channel_count: int) -> int:
        return channel_count

    def fit(self, moments: Moments) -> Residuals:
        directions, variances = compute_principal_axes(moments.covariance)
        return Residuals(directions, moments.mean, variances)

    def compute_geometry(self, moments: Moments) -> Geometry:
        """Return the mean, the RMS distance from it, and the direction of least variance."""
        directions, variances = compute_principal_axes(moments.covariance)
        axis = directions[..., 0, :] if variances.shape[-1] == 3 else None
        return Geometry(moments.mean, np.sqrt(variances.clip(0).sum(axis=-1)), axis)

    def count_parameters(self, part_size: int) -> int:
        return part_size * (part_size + 3) // 2

    def sample(self, moments: Moments, path: Ints, rng: np.random.Generator) -> Floats:
        directions, variances = compute_principal_axes(moments.covariance)
        points = rng.normal(size=(len(path), *moments.mean.shape[1:]))
        for state, mean in enumerate(moments.mean):
            deviations = points[path == state] * np.sqrt(variances[state].clip(0))
            points[path == state] = mean + np.einsum("tpr,prf->tpf", deviations, directions[state])
        return points


class Diagonal(Gaussian):
    """A Gaussian with a diagonal covariance matrix."""

    def get_part_size(self, channel_count: int) -> int:
        return 1


class Conformal(EmissionFamily):
    """A density of a point's distances to spheres (Nguyễn, Phạm and Tachibana, 2014).

    A sphere or a plane is a linear function of the features x and |x|². Taubin's sphere fit makes
    the density independent of the origin and the unit.
    """

    def compute_features(self, points: Floats) -> Floats:
        return np.concatenate([points, np.square(points).sum(axis=-1, keepdims=True)], axis=-1)

    def fit(self, moments: Moments) -> Residuals:
        to_local = _build_local_transform(moments)
        directions, variances = compute_principal_axes(to_local @ moments.covariance @ to_local.mT)
        # As in the paper, the sphere count equals the dimension count.
        return Residuals(directions[..., :-1, :] @ to_local, moments.mean, variances[..., :-1])

    def compute_geometry(self, moments: Moments) -> Geometry:
        """Fit a circle in the plane of greatest variance. It is NaN for a straight path."""
        to_local = _build_local_transform(moments)
        part_size = to_local.shape[-1] - 1
        directions, _ = compute_principal_axes(moments.covariance[..., :-1, :-1])
        plane = directions[..., -2:, :]
        in_plane = np.concatenate([plane @ to_local[..., :-1, :], to_local[..., -1:, :]], axis=-2)
        circle = compute_principal_axes(in_plane @ moments.covariance @ in_plane.mT)[0][..., 0, :]
        curvature = np.where(
            np.abs(circle[..., -1:]) > 1 / _MAX_RADIUS_RATIO, circle[..., -1:], np.nan
        )
        rms_distance = _compute_rms_distance(moments)[..., None]
        shift = -rms_distance / curvature * (circle[..., None, :-1] @ plane)[..., 0, :]
        return Geometry(
            moments.mean[..., :-1] + shift,
            (rms_distance / np.abs(curvature))[..., 0],
            directions[..., 0, :] if part_size == 3 else None,
        )

    def count_parameters(self, part_size: int) -> int:
        return part_size * (part_size + 5) // 2


class Conformal2014(Conformal):
    """The published fit: least squares subject to |s| = 1, about the data's origin."""

    is_centred = False

    def fit(self, moments: Moments) -> Residuals:
        covariance = moments.covariance
        part_size = covariance.shape[-1] - 1
        # On a sphere about the origin, |x|² varies only by rounding error and must not be a
        # regressor.
        has_variance = covariance[..., -1:, -1:] > 1e-12 * np.square(moments.mean[..., -1:, None])
        slopes = divide_or_zero(covariance[..., :-1, -1:], covariance[..., -1:, -1:] * has_variance)
        to_residuals = np.zeros((*slopes.shape[:-1], part_size + 1))
        to_residuals[..., :-1] = np.eye(part_size)
        to_residuals[..., -1:] = -slopes
        directions, variances = compute_principal_axes(to_residuals @ covariance @ to_residuals.mT)
        return Residuals(directions @ to_residuals, moments.mean, variances)


def _compute_rms_distance(moments: Moments) -> Floats:
    variance = np.trace(moments.covariance[..., :-1, :-1], axis1=-2, axis2=-1)
    return np.sqrt(np.maximum(variance, MIN_VARIANCE))


def _build_local_transform(moments: Moments) -> Floats:
    """Return the map from (x, |x|²) to (x, |x - mean|² / (2 RMS distance)), both lengths."""
    to_local = np.zeros(moments.covariance.shape) + np.eye(moments.mean.shape[-1])
    to_local[..., -1, :-1] = -2 * moments.mean[..., :-1]
    to_local[..., -1, :] /= 2 * _compute_rms_distance(moments)[..., None]
    return to_local


# A longer lookback averages out more noise, but is biased for longer after a state change.
_ROTOR_LOOKBACK_STEPS = 3
_LAGS = np.arange(1, _ROTOR_LOOKBACK_STEPS + 1)
_LEVENBERG_MARQUARDT_STEPS = 2  # few, because the initial estimate is close
_FINITE_DIFFERENCE_RAD = 1e-6
_PERTURBATIONS = np.vstack([np.zeros(3), _FINITE_DIFFERENCE_RAD * np.eye(3)])[:, None, None]
# Maps a vector to its flattened cross-product matrix.
_TO_CROSS_MATRIX = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)
_CIRCLE = Conformal()


class Rotor(EmissionFamily):
    """A density in which each state is a constant rotation about a fitted centre.

    A point is expected on the state's circle, at the mean of the previous points rotated forward to
    the current step. The features are the point, its |x|², and the previous points.
    """

    lookback_steps = _ROTOR_LOOKBACK_STEPS

    def get_part_size(self, channel_count: int) -> int:
        if channel_count % 3:
            raise InputError(
                f"A rotation needs x, y and z of each point, but there are {channel_count} "
                "channels. Use the emission gaussian for other channels."
            )
        return 3

    def compute_features(self, points: Floats) -> Floats:
        features = np.zeros((*points.shape[:2], 4 + 3 * _ROTOR_LOOKBACK_STEPS))
        features[..., :4] = _CIRCLE.compute_features(points)
        for lag in _LAGS:
            features[lag:, :, 1 + 3 * lag : 4 + 3 * lag] = points[:-lag]
        return features

    def fit(self, moments: Moments) -> Residuals:
        """Fit five residuals: three of the prediction error, two of the distance to the circle."""
        to_errors = _build_error_transform(_fit_rotation(moments.covariance))
        circle = _CIRCLE.fit(_get_point_moments(moments))
        directions = np.zeros((*to_errors.shape[:2], 5, to_errors.shape[-1]))
        directions[..., :3, :] = to_errors
        directions[..., 3:, :4] = circle.directions[..., :2, :]
        variances = np.empty(directions.shape[:-1])
        variances[..., :3] = (to_errors @ moments.covariance * to_errors).sum(axis=(2, 3))[
            ..., None
        ] / 3
        variances[..., 3:] = circle.variances[..., :2]
        return Residuals(directions, moments.mean, variances)

    def compute_geometry(self, moments: Moments) -> Geometry:
        """Return each state's circle, with the axis oriented so that rotation is right-handed."""
        circle = _CIRCLE.compute_geometry(_get_point_moments(moments))
        centre, radius, axis = circle.centre, circle.radius, circle.axis
        assert axis is not None
        step_rad = (axis * _fit_rotation(moments.covariance)).sum(axis=-1)
        return Geometry(
            centre, radius, axis * np.copysign(1, step_rad)[..., None], np.abs(step_rad)
        )

    def count_parameters(self, part_size: int) -> int:
        return 15  # a rotation, a translation, a circle and three variances

    def sample(self, moments: Moments, path: Ints, rng: np.random.Generator) -> Floats:
        """Start on the first state's circle, apply each step's rotation, and add noise."""
        rotations = _compute_rotation_powers(_fit_rotation(moments.covariance))[:, :, 0]
        shifts = moments.mean[..., :3, None] - rotations @ moments.mean[..., 4:7, None]
        circle = _CIRCLE.compute_geometry(_get_point_moments(moments))
        centre, radius = circle.centre, circle.radius
        outward = moments.mean[..., :3] - centre
        on_circle = (
            centre + outward * divide_or_zero(radius, np.linalg.norm(outward, axis=-1))[..., None]
        )
        point = np.where(np.isnan(on_circle), moments.mean[..., :3], on_circle)[path[0], ..., None]
        points = np.empty((len(path), *point.shape[:-1]))
        for step, state in enumerate(path):
            point = rotations[state] @ point + shifts[state]
            points[step] = point[..., 0]
        # The prediction error also contains the noise of the previous points.
        noise = np.sqrt(
            self.fit(moments).variances[..., :1].clip(0) / (1 + 1 / _ROTOR_LOOKBACK_STEPS)
        )
        return rng.normal(points, noise[path])


def _get_point_moments(moments: Moments) -> Moments:
    return Moments(moments.mean[..., :4], moments.covariance[..., :4, :4])


def _compute_rotation_powers(rotation_vector: Floats) -> Floats:
    """Return the matrices of 1, 2, ... steps of each rotation vector (Rodrigues' formula)."""
    angle = np.sqrt(np.square(rotation_vector).sum(axis=-1, keepdims=True)) + 1e-300
    cross = (rotation_vector / angle @ _TO_CROSS_MATRIX).reshape(
        *rotation_vector.shape[:-1], 1, 3, 3
    )
    angles = (angle * _LAGS)[..., None, None]
    return np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * (cross @ cross)


def _build_error_transform(rotation_vector: Floats) -> Floats:
    """Return the linear map from features to the prediction error.

    The centre of rotation adds only a constant, which subtracting the feature mean removes.
    """
    to_errors = np.zeros((*rotation_vector.shape[:-1], 3, 4 + 3 * _ROTOR_LOOKBACK_STEPS))
    to_errors[..., :3] = np.eye(3)
    to_errors[..., 4:] = (
        _compute_rotation_powers(rotation_vector)
        .swapaxes(-3, -2)
        .reshape(*rotation_vector.shape, -1)
        / -_ROTOR_LOOKBACK_STEPS
    )
    return to_errors


def _fit_rotation(covariance: Floats) -> Floats:
    """Return the least-squares rotation vector, starting from Kabsch's solution for lag 1."""
    left, _, right = np.linalg.svd(covariance[..., :3, 4:7])
    left[..., -1] *= np.linalg.det(left @ right)[..., None]
    matrix = left @ right
    sine = matrix.reshape(*matrix.shape[:-2], 9) @ _TO_CROSS_MATRIX.T / 2
    sine_norm = np.sqrt(np.square(sine).sum(axis=-1, keepdims=True))
    cosine = (np.trace(matrix, axis1=-2, axis2=-1)[..., None] - 1) / 2
    rotation_vector = sine * divide_or_zero(np.arctan2(sine_norm, cosine), sine_norm)
    for _ in range(_LEVENBERG_MARQUARDT_STEPS):
        to_errors = _build_error_transform(rotation_vector + _PERTURBATIONS)
        to_errors[1:] = (to_errors[1:] - to_errors[0]) / _FINITE_DIFFERENCE_RAD
        products = np.einsum("aspij,bspij->spab", to_errors @ covariance, to_errors)
        normal_matrix = products[..., 1:, 1:]
        damping = 1e-6 * np.abs(np.trace(normal_matrix, axis1=-2, axis2=-1)) + 1e-12
        damped = normal_matrix + damping[..., None, None] * np.eye(3)
        rotation_vector = rotation_vector - np.linalg.solve(damped, products[..., 1:, :1])[..., 0]
    return rotation_vector
