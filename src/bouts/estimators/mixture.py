"""A mixture of axis-aligned normal distributions, for measuring how typical a feature vector is."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from bouts.core.arrays import Array, Floats, Ints, validate_floats
from bouts.core.jit import compile_kernel

_MAX_COMPONENTS = 32
_MIN_COMPONENT_ROWS = 20
_KMEANS_ITERATIONS, _ITERATIONS = 4, 8
_PRIOR_ROWS = 10  # the weight of the pooled variance in a component's variance
_MIN_VARIANCE = 0.01  # of a feature whose overall variance is 1
_MAX_VALUE = 1e6  # of a standardized feature, so that its square fits a float32


def compute_group_moments(x: Floats, groups: Ints) -> tuple[Floats, Floats, Floats]:
    """Return the row count, the means and the variances of each non-negative group that occurs."""
    counts = np.bincount(groups)[:, None].astype(float)
    sums = np.zeros((2, len(counts), x.shape[1]))
    _sum_groups(x, groups, sums)
    occurs = counts[:, 0] > 0
    means, mean_squares = sums[:, occurs] / counts[occurs]
    return counts[occurs], means, np.maximum(mean_squares - means * means, 0)


class Projection(NamedTuple):
    """Selects the features at `indices` and standardizes them.

    Where `is_rooted`, a feature's square root is taken first. Powers and variances span orders of
    magnitude, and would otherwise make all quiet windows look alike.
    """

    indices: Ints
    is_rooted: Array
    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, x: Floats) -> Self:
        """Return the projection that standardizes all features of `x`."""
        is_rooted = x.min(axis=0) >= 0
        values = np.where(is_rooted, np.sqrt(np.abs(x)), x).astype(float)
        centre, scale = values.mean(axis=0), values.std(axis=0)
        scale = np.where(scale > 1e-6 * np.abs(centre), scale, np.maximum(np.abs(centre), 1))
        return cls(np.arange(x.shape[1]), is_rooted, centre, scale)

    def select(self, columns: Ints) -> Self:
        """Return the projection onto some of this one's output columns."""
        return self._replace(**{name: values[columns] for name, values in self._asdict().items()})

    def apply(self, x: Floats) -> Floats:
        """Return rows by selected features, as float32."""
        out = np.empty((len(x), len(self.indices)), np.float32)
        _project_rows(np.ascontiguousarray(x), *self, out)
        return out

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], feature_count: int) -> Self:
        """Return a stored projection; raise ValueError if it is invalid."""
        indices = validate_floats(arrays["indices"], None).astype(np.int64)
        is_rooted, centre, scale = (
            validate_floats(arrays[name], len(indices)) for name in cls._fields[1:]
        )
        if not ((indices >= 0) & (indices < feature_count) & (scale > 0)).all():
            raise ValueError("its typical features are not among its features")
        return cls(indices, is_rooted > 0, centre, scale)


class Mixture(NamedTuple):
    """The `means` and the `variances` of the components, as features by components."""

    means: Floats
    variances: Floats

    @classmethod
    def fit(cls, x: Floats, seed: int) -> Self:
        """Fit by k-means, and then by assigning each row to its most likely component."""
        count = min(max(len(x) // _MIN_COMPONENT_ROWS, 1), _MAX_COMPONENTS)
        means = x[np.random.default_rng(seed).choice(len(x), count, replace=False)]
        mixture = cls._from_rows(means, np.ones_like(means))
        for iteration in range(_ITERATIONS):
            counts, means, variances = compute_group_moments(x, mixture.match(x)[0])
            if iteration < _KMEANS_ITERATIONS:
                variances = np.ones_like(means)
            else:
                squares = counts * variances
                squares += _PRIOR_ROWS * squares.sum(axis=0) / len(x)
                variances = squares / (counts + _PRIOR_ROWS) + _MIN_VARIANCE
            mixture = cls._from_rows(means, variances)
        return mixture

    @classmethod
    def _from_rows(cls, means: Floats, variances: Floats) -> Self:
        return cls(*(np.ascontiguousarray(rows.T, np.float32) for rows in (means, variances)))

    def match(self, x: Floats) -> tuple[Ints, Floats]:
        """Return each row's most likely component, and its mean squared z-score in that one."""
        components, distances = np.empty(len(x), np.int64), np.empty(len(x))
        log_volumes = np.log(self.variances).sum(axis=0)
        sums = np.empty_like(log_volumes)
        _match_components(
            x, self.means, 1 / self.variances, log_volumes, sums, components, distances
        )
        return components, distances

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], feature_count: int) -> Self:
        """Return a stored mixture; raise ValueError if it is invalid."""
        means = validate_floats(arrays["means"], feature_count, None)
        variances = validate_floats(arrays["variances"], *means.shape)
        if not ((np.abs(means) <= _MAX_VALUE) & (variances > 1e-6) & (variances < 1e30)).all():
            raise ValueError("its typical values are out of range")
        return cls._from_rows(means.T, variances.T)


@compile_kernel
def _sum_groups(x: Floats, groups: Ints, sums: Floats) -> None:
    for row in range(len(x)):
        totals, squares = sums[0, groups[row]], sums[1, groups[row]]
        for column in range(x.shape[1]):
            value = np.float64(x[row, column])
            totals[column] += value
            squares[column] += value * value


@compile_kernel
def _project_rows(
    x: Floats, indices: Ints, is_rooted: Array, centre: Floats, scale: Floats, out: Floats
) -> None:
    for row in range(len(x)):
        for column in range(len(indices)):
            value = x[row, indices[column]]
            if is_rooted[column]:
                value = np.copysign(np.sqrt(abs(value)), value)
            z_score = (value - centre[column]) / scale[column]
            out[row, column] = min(max(z_score, -_MAX_VALUE), _MAX_VALUE)


@compile_kernel
def _match_components(
    x: Floats,
    means: Floats,
    precisions: Floats,
    log_volumes: Floats,
    sums: Floats,
    components: Ints,
    distances: Floats,
) -> None:
    """The inner loop runs over components, so it vectorizes without reordering any sum."""
    for row in range(len(x)):
        sums[:] = 0
        for column in range(x.shape[1]):
            value = x[row, column]
            for component in range(len(sums)):
                difference = value - means[column, component]
                sums[component] += difference * difference * precisions[column, component]
        best = 0
        for component in range(1, len(sums)):
            if sums[component] + log_volumes[component] < sums[best] + log_volumes[best]:
                best = component
        components[row], distances[row] = best, sums[best] / x.shape[1]
