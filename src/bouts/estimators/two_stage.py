"""A detector of target events, followed by a classifier of the kind of target event.

A single classifier over all classes spends its splits on separating the kinds, and detects worse.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from bouts.core.arrays import Array, Floats, add_key_prefix, select_key_prefix
from bouts.estimators.base import Classifier, FitResult, Predictor, TrainingSet


class TwoStageClassifier(NamedTuple):
    """Predicts P(target event) * P(kind | target event) for every class but the background.

    `detector` receives the first `detector_feature_count` features. `kind_predictor` receives all
    features, and is None if there is only one kind. `background_class` is a class index.
    """

    detector: Predictor
    kind_predictor: Predictor | None
    detector_feature_count: int
    background_class: int

    def predict_probabilities(self, x: Floats) -> Floats:
        detector_x = np.ascontiguousarray(x[:, : self.detector_feature_count])
        background, target = self.detector.predict_probabilities(detector_x).T
        by_kind = target[:, None]
        if self.kind_predictor is not None:
            by_kind = by_kind * self.kind_predictor.predict_probabilities(x)
        return np.insert(by_kind, self.background_class, background, axis=1)

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"layout": np.array([self.detector_feature_count, self.background_class])}
        arrays |= add_key_prefix("detector", self.detector.to_arrays())
        if self.kind_predictor is not None:
            arrays |= add_key_prefix("kinds", self.kind_predictor.to_arrays())
        return arrays

    @classmethod
    def from_arrays(
        cls,
        classifier: Classifier,
        arrays: Mapping[str, Array],
        feature_count: int,
        class_count: int,
    ) -> Self:
        """Load both stages with `classifier`. Raises ValueError or KeyError on invalid arrays."""
        detector_feature_count, background_class = map(int, arrays["layout"])
        if not (
            0 < detector_feature_count <= feature_count and 0 <= background_class < class_count
        ):
            raise ValueError("the two-stage layout does not match the feature count or class count")
        detector_arrays = select_key_prefix("detector", arrays)
        detector = classifier.load_predictor(detector_arrays, detector_feature_count, 2)
        kind_predictor = None
        if class_count > 2:
            kind_arrays = select_key_prefix("kinds", arrays)
            kind_predictor = classifier.load_predictor(kind_arrays, feature_count, class_count - 1)
        return cls(detector, kind_predictor, detector_feature_count, background_class)


def fit_two_stage(
    fit: Callable[[TrainingSet], FitResult],
    training_set: TrainingSet,
    detector_feature_count: int,
    background_class: int,
    original_row_count: int,
) -> FitResult:
    """Fit both stages with `fit`. The importances are the detector's.

    The kind predictor is fitted on the first `original_row_count` rows only, because the augmented
    rows after them make the kinds less distinct.
    """
    x, labels = training_set.x, training_set.labels
    weights, groups = training_set.weights, training_set.groups
    is_target = labels != background_class
    detector_x = np.ascontiguousarray(x[:, :detector_feature_count])
    detection = fit(TrainingSet(detector_x, is_target.astype(np.int64), weights, groups, 2))
    kind_predictor = None
    if (kind_count := training_set.class_count - 1) > 1:
        rows = np.flatnonzero(is_target[:original_row_count])
        kinds = labels[rows] - (labels[rows] > background_class)
        kind_set = TrainingSet(x[rows], kinds, weights[rows], groups[rows], kind_count)
        kind_predictor = fit(kind_set).predictor
    importances = detection.importances
    if importances is not None:
        importances = np.pad(importances, (0, x.shape[1] - detector_feature_count))
    predictor = TwoStageClassifier(
        detection.predictor, kind_predictor, detector_feature_count, background_class
    )
    return FitResult(predictor, importances)
