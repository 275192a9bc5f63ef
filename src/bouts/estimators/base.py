"""The classifier interface, and base classes for classifiers that a library fits."""

import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from pydantic import field_serializer

from bouts.core.arrays import Array, Floats, Ints, apply_softmax, divide_or_zero
from bouts.core.errors import InputError
from bouts.core.remedies import format_setting
from bouts.core.settings import Settings
from bouts.estimators.network import Network

ClassWeight = Literal["balanced", "capped", "root", "none"]
# Maps the total weight of each class to its target total, up to a common factor.
_TARGET_TOTALS: dict[str, Callable[[Array], Array]] = {
    "balanced": lambda totals: np.where(totals > 0, 1.0, 0.0),
    "capped": lambda totals: np.minimum(totals.max(), 4 * totals),
    "root": np.sqrt,
    "none": lambda totals: totals,
}

_context_lock = threading.Lock()
_context_stack = ExitStack()
_active_fit_count = 0


class Predictor(Protocol):
    """A fitted classifier. It consists of arrays, and does not need the library that fitted it."""

    def predict_probabilities(self, x: Floats) -> Floats:
        """Return probabilities of shape (rows, classes) for `x` of shape (rows, features)."""

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays that a model file stores."""


class TrainingSet(NamedTuple):
    """Training rows. Every label from 0 to `class_count` - 1 occurs."""

    x: Floats
    labels: Ints
    weights: Floats
    groups: Ints
    class_count: int
    class_names: tuple[str, ...] = ()


class FitResult(NamedTuple):
    """A predictor and its feature importances, which sum to 1, or None if it has none."""

    predictor: Predictor
    importances: Floats | None


class Classifier(Settings):
    """The `[classifier]` table of a recipe: a classifier's settings and its fitting method."""

    # The ranges that tuning searches if the recipe specifies none.
    SEARCH_SPACE: ClassVar[dict[str, str]] = {}

    name: str
    class_weight: ClassWeight = "balanced"

    def apply_class_weights(self, labels: Ints, weights: Floats) -> Floats:
        """Return `weights` rescaled per class according to `class_weight`, with the same sum."""
        totals = np.bincount(labels, weights)
        targets = _TARGET_TOTALS[self.class_weight](totals)
        class_factors = divide_or_zero(targets * (totals.sum() / targets.sum()), totals)
        return weights * class_factors[labels]

    def check_inputs(self, class_names: Sequence[str], feature_names: Sequence[str]) -> None:
        """Raise InputError if the classifier does not support these classes or features."""

    @abstractmethod
    def fit(
        self,
        training_set: TrainingSet,
        seed: int,
        thread_count: int,
        report_progress: Callable[[float], None],
    ) -> FitResult:
        """Fit a predictor. The result must not depend on `thread_count`.

        The values passed to `report_progress` must sum to 1.
        """

    @abstractmethod
    def load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> Predictor:
        """Invert `Predictor.to_arrays`. Raises ValueError or KeyError if `arrays` are invalid."""


@contextmanager
def library_fit_context() -> Iterator[None]:
    """Limit BLAS to one thread and suppress scikit-learn's ConvergenceWarning.

    Sums must not depend on the BLAS thread count, and a fixed epoch count needs no warning. Both
    settings are process-wide, so the last concurrent fit to finish restores them.
    """
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    global _active_fit_count
    with _context_lock:
        if not _active_fit_count:
            _context_stack.enter_context(threadpool_limits(1, "blas"))
            _context_stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore", ConvergenceWarning)
        _active_fit_count += 1
    try:
        yield
    finally:
        with _context_lock:
            _active_fit_count -= 1
            if not _active_fit_count:
                _context_stack.close()


class LibraryClassifier(Classifier):
    """A classifier that a library fits in one call on one thread.

    Its predictor is a `Network` unless the subclass overrides `load_predictor`.
    """

    @abstractmethod
    def fit_single_threaded(self, training_set: TrainingSet, seed: int) -> FitResult: ...

    def fit(
        self,
        training_set: TrainingSet,
        seed: int,
        thread_count: int,
        report_progress: Callable[[float], None],
    ) -> FitResult:
        with library_fit_context():
            result = self.fit_single_threaded(training_set, seed)
        report_progress(1)
        return result

    def load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> Predictor:
        return Network.from_arrays(arrays, feature_count, class_count)


class _SklearnPredictor(NamedTuple):
    model: Any
    class_count: int

    def predict_probabilities(self, x: Floats) -> Floats:
        if not len(x):
            return np.empty((0, self.class_count))
        if hasattr(self.model, "predict_proba"):
            return np.asarray(self.model.predict_proba(x), float)
        return apply_softmax(4 * np.eye(self.class_count)[self.model.predict(x)])

    def to_arrays(self) -> dict[str, Array]:
        raise InputError(
            "A model file holds only arrays, so it cannot hold a scikit-learn object. To save the "
            f"model, use a built-in classifier, as in {format_setting('classifier', 'forest')}."
        )


class SklearnClassifier(LibraryClassifier):
    """A user's scikit-learn classifier, which can be evaluated and applied but not saved.

    Each fit uses a clone of `estimator`. It receives unscaled features; pass a scikit-learn
    pipeline to scale them.
    """

    name: str = "scikit-learn"
    class_weight: ClassWeight = "none"
    estimator: Any

    @field_serializer("estimator", when_used="json")
    def _serialize_estimator(self, estimator: Any) -> str:
        return " ".join(repr(estimator).split())

    def fit_single_threaded(self, training_set: TrainingSet, seed: int) -> FitResult:
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        model = clone(self.estimator)
        unset_seed_keys = [
            key
            for key, value in model.get_params().items()
            if key.endswith("random_state") and value is None
        ]
        model.set_params(**dict.fromkeys(unset_seed_keys, seed))
        is_weighted = np.ptp(training_set.weights) > 0 and has_fit_parameter(model, "sample_weight")
        fit_arguments = {"sample_weight": training_set.weights} if is_weighted else {}
        model.fit(training_set.x, training_set.labels, **fit_arguments)
        return FitResult(
            _SklearnPredictor(model, training_set.class_count),
            getattr(model, "feature_importances_", None),
        )
