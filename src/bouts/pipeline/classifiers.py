"""The classifier stages, which fit an estimator to rows of a window table."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, SerializeAsAny, field_validator

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.parallel import raise_if_cancelled
from bouts.data.window_table import WindowTable
from bouts.estimators.base import Classifier, FitResult, Predictor, TrainingSet
from bouts.estimators.registry import parse_classifier
from bouts.estimators.two_stage import TwoStageClassifier, fit_two_stage
from bouts.stage import Stage

ProgressCallback = Callable[[float], None]


def ignore_progress(amount: float) -> None:
    """Discard a report of progress."""


class _ConstantPredictor:
    """The predictor of a fold whose training rows have one class."""

    def predict_probabilities(self, x: Floats) -> Floats:
        return np.ones((len(x), 1))

    def to_arrays(self) -> dict[str, Array]:
        return {}


class ClassifierStage(Stage):
    """Maps feature vectors to the probabilities of the layout's classes.

    `class_indices` are the classes that `predictor` learned, if a fold lacked some.
    """

    NAME = "classifier"
    INPUT = "features"
    OUTPUT = "probabilities"

    estimator: SerializeAsAny[Classifier]
    predictor: Any = Field(default=None, exclude=True, repr=False)
    class_indices: Any = Field(default=None, exclude=True, repr=False)
    importances: Any = Field(default=None, exclude=True, repr=False)

    @field_validator("estimator", mode="before")
    @classmethod
    def _parse_estimator(cls, value: Any) -> Classifier:
        return parse_classifier(value)

    def get_weights(self, table: WindowTable, rows: Ints) -> Floats:
        """Return the training weights of the labelled `rows`, class weights included."""
        return self.estimator.apply_class_weights(table.label[rows], table.weight[rows])

    def fit(
        self,
        table: WindowTable,
        rows: Ints,
        seed: int,
        threads: int,
        report_progress: ProgressCallback = ignore_progress,
    ) -> Self:
        """Return the stage fitted to the labelled `rows` and their augmented copies."""
        features, original_count = table.features[rows], len(rows)
        if augmented := table.augmented:
            is_included = np.isin(augmented.source_rows, rows)
            features = np.concatenate([features, augmented.features[is_included]])
            rows = np.concatenate([rows, augmented.source_rows[is_included]])
        class_indices, labels = np.unique(table.label[rows], return_inverse=True)
        names = tuple(table.classes[index] for index in class_indices)
        training_set = TrainingSet(
            features, labels, table.weight[rows], table.subject[rows], len(names), names
        )

        def fit_estimator(data: TrainingSet, progress_fraction: float = 1) -> FitResult:
            def advance(amount: float) -> None:
                raise_if_cancelled()
                report_progress(amount * progress_fraction)

            weights = self.estimator.apply_class_weights(data.labels, data.weights)
            return self.estimator.fit(data._replace(weights=weights), seed, threads, advance)

        if len(names) == 1:
            result = FitResult(_ConstantPredictor(), None)
        else:
            result = self._fit_predictor(fit_estimator, training_set, names, original_count)
        fitted = {
            "predictor": result.predictor,
            "importances": result.importances,
            "class_indices": class_indices if len(names) < len(table.classes) else None,
        }
        return self.model_copy(update=fitted)

    def predict(self, features: Floats) -> Floats:
        """Return windows by classes."""
        predictor: Predictor = self.predictor
        if self.class_indices is None:
            return predictor.predict_probabilities(features)
        probabilities = np.zeros((len(features), len(self.layout.classes)))
        probabilities[:, self.class_indices] = predictor.predict_probabilities(features)
        return probabilities

    def export_arrays(self) -> dict[str, Array]:
        predictor: Predictor = self.predictor
        return predictor.to_arrays()

    def load_arrays(self, arrays: Mapping[str, Array]) -> Self:
        counts = len(self.layout.feature_names), len(self.layout.classes)
        predictor = self._load_predictor(arrays, *counts)
        return self.model_copy(update={"predictor": predictor, "class_indices": None})

    def _fit_predictor(
        self,
        fit: Callable[..., FitResult],
        data: TrainingSet,
        names: tuple[str, ...],
        original_count: int,
    ) -> FitResult:
        return fit(data)

    def _load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> Predictor:
        return self.estimator.load_predictor(arrays, feature_count, class_count)


class TwoStageClassifierStage(ClassifierStage):
    """One estimator separates `background_class` from the rest, and a second classifies those."""

    NAME = "two_stage_classifier"

    background_class: str

    def _fit_predictor(
        self,
        fit: Callable[..., FitResult],
        data: TrainingSet,
        names: tuple[str, ...],
        original_count: int,
    ) -> FitResult:
        if self.background_class not in names:
            return fit(data)
        progress_fraction = 0.5 if len(names) > 2 else 1
        return fit_two_stage(
            lambda part: fit(part, progress_fraction),
            data,
            self.layout.primary_feature_count,
            names.index(self.background_class),
            original_count,
        )

    def _load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> Predictor:
        return TwoStageClassifier.from_arrays(self.estimator, arrays, feature_count, class_count)
