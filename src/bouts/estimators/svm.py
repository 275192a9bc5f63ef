"""Support vector machines. A softmax of their decision scores is used as the probabilities."""

from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from bouts.core.arrays import Array, Floats, Ints, apply_softmax, validate_floats
from bouts.core.errors import InputError
from bouts.core.remedies import format_setting
from bouts.estimators.base import FitResult, LibraryClassifier, Predictor, TrainingSet
from bouts.estimators.neighbours import MAX_BATCH_CELLS
from bouts.estimators.network import Network, Scaler

MAX_KERNEL_ROWS = 200_000  # training time is quadratic in the row count
_LOGIT_SCALE = 2  # logits per unit of decision score


class RbfPredictor(NamedTuple):
    """A one-vs-one RBF classifier in libsvm's layout. `scaler` includes the kernel width.

    The support `vectors` are sorted by class, with `counts` per class. `duals` has one row for each
    class other than a vector's own.
    """

    scaler: Scaler
    vectors: Floats
    counts: Ints
    duals: Floats
    biases: Floats

    def predict_probabilities(self, x: Floats) -> Floats:
        squared_norms = np.square(self.vectors).sum(axis=1)
        batch_rows = MAX_BATCH_CELLS // max(len(self.vectors), len(self.counts) ** 2)
        return self.scaler.apply_in_batches(
            x, lambda scaled: self._vote_one_vs_one(scaled, squared_norms), batch_rows
        )

    def _vote_one_vs_one(self, scaled: Floats, squared_norms: Floats) -> Floats:
        class_count = len(self.counts)
        stops = self.counts.cumsum()
        kernel = np.exp(
            2 * scaled @ self.vectors.T
            - squared_norms
            - np.square(scaled).sum(axis=1, keepdims=True)
        )
        spans = map(slice, stops - self.counts, stops)
        sums = np.stack([kernel[:, span] @ self.duals[:, span].T for span in spans], axis=1)
        first, second = np.triu_indices(class_count, 1)
        margins = np.zeros((len(scaled), class_count, class_count))
        margins[:, first, second] = (
            sums[:, first, second - 1] + sums[:, second, first] + self.biases
        )
        margins -= margins.mT
        # The one-vs-one votes decide; the sum of the margins only breaks ties.
        margin_sums = margins.sum(axis=2)
        return apply_softmax(
            _LOGIT_SCALE
            * ((margins > 0).sum(axis=2) + margin_sums / (3 * (np.abs(margin_sums) + 1)))
        )

    def to_arrays(self) -> dict[str, Array]:
        return self.scaler._asdict() | {
            "vectors": self.vectors,
            "counts": self.counts,
            "duals": self.duals,
            "biases": self.biases,
        }


class SupportVectorMachine(LibraryClassifier):
    """An RBF or linear SVM. `gamma` is in units of 1 / feature count."""

    SEARCH_SPACE: ClassVar = {"cost": "0.1..100:log", "gamma": "0.05..10:log"}

    kernel: Literal["rbf", "linear"] = "rbf"
    cost: float = Field(default=1.0, gt=0, le=1e6)
    gamma: float = Field(default=1.0, gt=0, le=1e6)
    most_windows: int | None = Field(default=None, ge=100)

    def fit_single_threaded(self, training_set: TrainingSet, seed: int) -> FitResult:
        from sklearn.svm import SVC, LinearSVC

        x, labels, weights = training_set.x, training_set.labels, training_set.weights
        class_count = training_set.class_count
        scaler = Scaler.fit_standard(x)
        if self.kernel == "linear":
            model = LinearSVC(C=self.cost, dual=False, tol=1e-3).fit(scaler(x), labels, weights)
            layer = _LOGIT_SCALE * model.coef_.T, _LOGIT_SCALE * model.intercept_
            return FitResult(Network.from_layers(scaler, "plain", [layer]), None)
        if self.most_windows and len(x) > self.most_windows:
            rows, weights = _subsample_rows(labels, weights, self.most_windows, seed)
            x, labels = x[rows], labels[rows]
        if len(x) > MAX_KERNEL_ROWS:
            raise InputError(
                f"An RBF SVM takes up to {MAX_KERNEL_ROWS:,} windows, got {len(x):,}. Train on a "
                f"subsample with {format_setting('classifier.most_windows', 20000)}."
            )
        scaler = scaler._replace(scale=scaler.scale * np.sqrt(x.shape[1] / self.gamma))
        model = SVC(C=self.cost, gamma=1.0).fit(scaler(x), labels, weights)
        # scikit-learn negates libsvm's coefficients for two classes.
        sign = -1 if class_count == 2 else 1
        duals, biases = sign * model.dual_coef_, sign * model.intercept_
        predictor = RbfPredictor(scaler, model.support_vectors_, model.n_support_, duals, biases)
        return FitResult(self.load_predictor(predictor.to_arrays(), x.shape[1], class_count), None)

    def load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> Predictor:
        if self.kernel == "linear":
            return super().load_predictor(arrays, feature_count, class_count)
        counts = validate_floats(arrays["counts"], class_count).astype(np.int64)
        return RbfPredictor(
            Scaler.from_arrays(arrays, feature_count),
            validate_floats(arrays["vectors"], int(counts.sum()), feature_count),
            counts,
            validate_floats(arrays["duals"], class_count - 1, int(np.abs(counts).sum())),
            validate_floats(arrays["biases"], class_count * (class_count - 1) // 2),
        )


def _subsample_rows(labels: Ints, weights: Floats, max_rows: int, seed: int) -> tuple[Ints, Floats]:
    """Draw up to an equal quota of rows per class; return them and their compensated weights."""
    order = np.random.default_rng(seed).permutation(len(labels))
    counts = np.bincount(labels)
    class_quota = max(max_rows // len(counts), 1)
    rows = np.concatenate(
        [order[labels[order] == label][:class_quota] for label in range(len(counts))]
    )
    new_weights = weights[rows] * (counts / np.minimum(counts, class_quota))[labels[rows]]
    return rows, new_weights / new_weights.mean()
