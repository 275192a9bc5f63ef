"""The k-nearest-neighbours classifier. Its model stores the features of every training window."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from bouts.core.arrays import Array, Floats, Ints, divide_or_zero, validate_floats
from bouts.core.jit import compile_kernel
from bouts.estimators.base import FitResult, LibraryClassifier, TrainingSet
from bouts.estimators.network import Scaler

MAX_BATCH_CELLS = 1 << 20  # the size of one batch's distance matrix


class NeighboursPredictor(NamedTuple):
    """`points` are the scaled training rows, with half their squared norms precomputed."""

    scaler: Scaler
    points: Floats
    half_squared_norms: Floats
    labels: Ints
    weights: Floats
    neighbour_count: int
    class_count: int

    def predict_probabilities(self, x: Floats) -> Floats:
        return self.scaler.apply_in_batches(
            x, self._count_votes, max(MAX_BATCH_CELLS // len(self.points), 64)
        )

    def _count_votes(self, scaled: Floats) -> Floats:
        nearest = np.zeros((len(scaled), min(self.neighbour_count, len(self.points))), np.int64)
        _find_nearest(
            scaled @ self.points.T, self.half_squared_norms, nearest, np.empty(nearest.shape[1])
        )
        flat_indices = np.arange(len(scaled))[:, None] * self.class_count + self.labels[nearest]
        votes = np.bincount(
            flat_indices.ravel(), self.weights[nearest].ravel(), len(scaled) * self.class_count
        )
        votes = votes.reshape(len(scaled), self.class_count)
        return divide_or_zero(votes, votes.sum(axis=1, keepdims=True))

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"points": self.points, "labels": self.labels, "weights": self.weights}
        return self.scaler._asdict() | arrays


class NearestNeighbours(LibraryClassifier):
    SEARCH_SPACE: ClassVar = {"neighbours": "1..100:log"}

    neighbours: int = Field(default=5, ge=1, le=1000)

    def fit_single_threaded(self, training_set: TrainingSet, seed: int) -> FitResult:
        x, labels, weights = training_set.x, training_set.labels, training_set.weights
        scaler = Scaler.fit_standard(x)
        arrays = scaler._asdict() | {"points": scaler(x), "labels": labels, "weights": weights}
        return FitResult(self.load_predictor(arrays, x.shape[1], training_set.class_count), None)

    def load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> NeighboursPredictor:
        points = validate_floats(arrays["points"], None, feature_count)
        labels, weights = (
            validate_floats(arrays[key], len(points)) for key in ("labels", "weights")
        )
        if not (labels.min() >= 0 and labels.max() < class_count and weights.min() > 0):
            raise ValueError("a neighbour's label is out of range, or its weight is not positive")
        scaler = Scaler.from_arrays(arrays, feature_count)
        half_squared_norms = np.square(points).sum(axis=1) / 2
        class_indices = labels.astype(np.int64)
        return NeighboursPredictor(
            scaler, points, half_squared_norms, class_indices, weights, self.neighbours, class_count
        )


@compile_kernel
def _find_nearest(
    dot_products: Floats, half_squared_norms: Floats, nearest: Ints, distances: Floats
) -> None:
    """Write each row's nearest points to `nearest`, in order. Ties go to the lowest index."""
    for row in range(len(dot_products)):
        for rank in range(len(distances)):
            distances[rank] = np.inf
        max_distance = np.inf
        for point in range(len(half_squared_norms)):
            distance = half_squared_norms[point] - dot_products[row, point]
            if distance < max_distance:
                rank = len(distances) - 1
                while rank and distances[rank - 1] > distance:
                    distances[rank] = distances[rank - 1]
                    nearest[row, rank] = nearest[row, rank - 1]
                    rank -= 1
                distances[rank], nearest[row, rank] = distance, point
                max_distance = distances[-1]
