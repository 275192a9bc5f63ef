"""The two-threshold decision tree for cattle (Vương Công Định, 2017), and its threshold search.

A row is active (feeding) if its first column exceeds threshold A; otherwise upper (standing) if its
second column exceeds threshold B; otherwise lower (lying). `roles` number these 0, 1 and 2, and are
3 for a row of any other class.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from bouts.core.arrays import Array, Floats, Ints, divide_or_zero, validate_floats
from bouts.core.durations import UNIT_NS, parse_duration_ns
from bouts.core.errors import InputError
from bouts.core.jit import compile_inline, compile_kernel
from bouts.core.remedies import format_setting
from bouts.core.settings import split_list
from bouts.core.text import join_names, normalize_name
from bouts.estimators.base import Classifier, ClassWeight, FitResult, TrainingSet

MAX_GRID_STEPS = 5000
Criterion = Literal["sensitivity", "precision", "specificity", "mean"]
Method = Literal["joint", "roc"]
_CRITERION_WEIGHTS = {
    "sensitivity": (1.0, 0.0, 0.0),
    "precision": (0.0, 1.0, 0.0),
    "specificity": (0.0, 0.0, 1.0),
    "mean": (1 / 3, 1 / 3, 1 / 3),
}
CRITERIA = tuple(_CRITERION_WEIGHTS)

BEHAVIOURS = ("feeding", "standing", "lying")
# For each leaf, the roles that it may predict, by preference. A fold may lack a behaviour.
_LEAF_ROLE_PREFERENCES = ((0, 1, 2), (1, 2, 0), (2, 1, 0))
# The thesis's thresholds in g, by window length in minutes and criterion.
_PUBLISHED_THRESHOLDS = {
    (10, "sensitivity"): (0.0334, -0.0571),
    (10, "precision"): (0.0264, 0.0343),
    (10, "specificity"): (0.0334, 0.0030),
    (10, "mean"): (0.0334, 0.0343),
    (5, "sensitivity"): (0.0348, -0.0535),
    (5, "precision"): (0.0299, 0.0595),
}


class ThresholdGrid(NamedTuple):
    """Evenly spaced candidate values `a` and `b` of the two thresholds.

    `a_indices` and `b_indices` hold, for each row, the first candidate that the row does not
    exceed.
    """

    a: Floats
    b: Floats
    a_indices: Ints
    b_indices: Ints
    roles: Ints

    @classmethod
    def from_rows(cls, x: Floats, roles: Ints, step_count: int) -> "ThresholdGrid":
        a, b = (np.linspace(float(column.min()), float(column.max()), step_count) for column in x.T)
        return cls(a, b, a.searchsorted(x[:, 0]), b.searchsorted(x[:, 1]), roles.astype(np.int64))

    def compute_scores(self, criterion: str) -> Floats:
        """Return the criterion's mean over the three roles, of shape (len(a), len(b)).

        A rate whose denominator is 0 counts as 0.
        """
        order = np.argsort(self.a_indices)
        scores = np.empty((len(self.a), len(self.b)))
        sorted_rows = self.a_indices[order], self.b_indices[order], self.roles[order]
        totals = np.bincount(self.roles, minlength=4).astype(float)
        _score_pairs(
            *sorted_rows, totals, _CRITERION_WEIGHTS[criterion], np.zeros((6, len(self.b))), scores
        )
        return scores

    def find_best_pair(self, scores: Floats) -> tuple[float, float]:
        """Return the thresholds with the highest score. Ties go to the lowest pair."""
        a, b = np.unravel_index((scores >= scores.max() - 1e-12).argmax(), scores.shape)
        return float(self.a[a]), float(self.b[b])

    def compute_roc_curves(self) -> list[tuple[Floats, Floats]]:
        """Return the false and true positive rates at each candidate, for A and for B.

        A separates active rows from the rest, and B upper rows from lower rows.
        """

        def compute_exceedance_rate(indices: Ints) -> Floats:
            return divide_or_zero(
                len(indices) - np.bincount(indices, minlength=len(self.a)).cumsum(),
                np.array(len(indices)),
            )

        a, b, roles = self.a_indices, self.b_indices, self.roles
        pairs = (a[roles != 0], a[roles == 0]), (b[roles == 2], b[roles == 1])
        return [
            (compute_exceedance_rate(negatives), compute_exceedance_rate(positives))
            for negatives, positives in pairs
        ]

    def find_roc_corners(self) -> tuple[int, int]:
        """Return the index of the point nearest to the top left corner of each ROC curve."""
        a, b = (
            int(np.hypot(false_positive_rate, 1 - true_positive_rate).argmin())
            for false_positive_rate, true_positive_rate in self.compute_roc_curves()
        )
        return a, b

    def choose_thresholds(self, method: str, criterion: str) -> tuple[float, float]:
        """Return thresholds A and B by `method`. The method "roc" ignores `criterion`."""
        if method == "joint":
            return self.find_best_pair(self.compute_scores(criterion))
        a, b = self.find_roc_corners()
        return float(self.a[a]), float(self.b[b])


def predict_roles(x: Floats, a: float, b: float) -> Ints:
    """Return the role of each row of `x` under thresholds `a` and `b`."""
    return np.where(x[:, 0].astype(float) > a, 0, np.where(x[:, 1].astype(float) > b, 1, 2))


@compile_kernel
def _score_pairs(
    a_indices: Ints,
    b_indices: Ints,
    roles: Ints,
    totals: Floats,
    weights: tuple[float, float, float],
    buffer: Floats,
    scores: Floats,
) -> None:
    """Write the score of every pair of thresholds to `scores`.

    As A increases, the rows at or below it are added to histograms over B, whose cumulative sums
    give each pair's confusion matrix.
    """
    # Each has three histograms: of all rows, of upper rows and of lower rows.
    counts, sums, step_count = buffer[:3], buffer[3:], scores.shape[1]
    row_count = len(roles)
    row = 0
    active_true_positives = totals[0]
    upper_total = 0.0
    for a in range(len(scores)):
        while row < row_count and a_indices[row] <= a:
            for histogram in range(3):
                counts[histogram, b_indices[row]] += histogram == 0 or roles[row] == histogram
            active_true_positives -= roles[row] == 0
            upper_total += roles[row] == 1
            row += 1
        all_below = upper_below = lower_below = 0.0
        for b in range(step_count):
            all_below += counts[0, b]
            upper_below += counts[1, b]
            lower_below += counts[2, b]
            sums[0, b], sums[1, b], sums[2, b] = all_below, upper_below, lower_below
        active = _score_role(active_true_positives, row_count - row, totals[0], row_count, weights)
        for b in range(step_count):
            upper = _score_role(
                upper_total - sums[1, b], row - sums[0, b], totals[1], row_count, weights
            )
            lower = _score_role(sums[2, b], sums[0, b], totals[2], row_count, weights)
            scores[a, b] = (active + upper + lower) / 3


@compile_inline
def _score_role(
    true_positives: float,
    predicted_count: float,
    actual_count: float,
    row_count: int,
    weights: tuple[float, float, float],
) -> float:
    """Return the weighted sum of one role's sensitivity, precision and specificity."""
    specificity = (row_count - actual_count - (predicted_count - true_positives)) / max(
        row_count - actual_count, 1.0
    )
    return (
        weights[0] * true_positives / max(actual_count, 1.0)
        + weights[1] * true_positives / max(predicted_count, 1.0)
        + weights[2] * specificity
    )


class ThresholdTree(NamedTuple):
    """The fitted tree. `labels` holds the class index of each of the three leaves."""

    thresholds: Floats
    labels: Ints
    class_count: int

    def predict_probabilities(self, x: Floats) -> Floats:
        return np.eye(self.class_count)[self.labels[predict_roles(x, *self.thresholds)]]

    def to_arrays(self) -> dict[str, Array]:
        return {"thresholds": self.thresholds, "labels": self.labels}


def get_roles(class_names: Sequence[str]) -> Ints:
    return np.array([BEHAVIOURS.index(normalize_name(name)) for name in class_names])


class TwoThresholds(Classifier):
    """The two-threshold tree as a recipe's classifier. Setting `thresholds` skips the search."""

    SEARCH_SPACE: ClassVar = {
        "criterion": "sensitivity,precision,specificity,mean",
        "method": "joint,roc",
    }

    class_weight: ClassWeight = "none"
    method: Method = "joint"
    criterion: Criterion = "mean"
    steps: int = Field(default=300, ge=2, le=MAX_GRID_STEPS)
    thresholds: Annotated[tuple[float, float] | None, BeforeValidator(split_list)] = None

    def check_inputs(self, class_names: Sequence[str], feature_names: Sequence[str]) -> None:
        if sorted(map(normalize_name, class_names)) != sorted(BEHAVIOURS):
            raise InputError(
                f"The two-threshold tree needs the labels {join_names(BEHAVIOURS)}, and has "
                f"{join_names(class_names)}. Rename the labels, as in "
                f"{format_setting('labels.rename.resting', 'lying')}."
            )
        if len(feature_names) != 2:
            raise InputError(
                "The two-threshold tree takes two features, such as vedba,scay, "
                f"not {len(feature_names)}."
            )

    def fit(
        self,
        training_set: TrainingSet,
        seed: int,
        thread_count: int,
        report_progress: Callable[[float], None],
    ) -> FitResult:
        roles = get_roles(training_set.class_names)
        grid = ThresholdGrid.from_rows(training_set.x, roles[training_set.labels], self.steps)
        thresholds = self.thresholds or grid.choose_thresholds(self.method, self.criterion)
        class_by_role = {role: label for label, role in enumerate(roles.tolist())}
        labels = np.array(
            [
                next(class_by_role[role] for role in preferences if role in class_by_role)
                for preferences in _LEAF_ROLE_PREFERENCES
            ]
        )
        report_progress(1)
        return FitResult(
            ThresholdTree(np.array(thresholds), labels, training_set.class_count), None
        )

    def get_published_tree(self, window: str) -> ThresholdTree:
        """Return the tree with `thresholds`, or else the thesis's for `window` and `criterion`.

        Its classes are in the order of BEHAVIOURS.
        """
        minutes = parse_duration_ns(window) / UNIT_NS["min"]
        thresholds = self.thresholds or _PUBLISHED_THRESHOLDS.get((minutes, self.criterion))  # type: ignore[arg-type]
        if not thresholds:
            raise InputError(
                "The thesis has thresholds for windows of 10min, and for 5min by sensitivity or "
                f"precision, but not for window={window} and criterion={self.criterion}. Set them "
                f"with {format_setting('classifier.thresholds', '0.033,0.034')}."
            )
        return ThresholdTree(np.array(thresholds), np.arange(3), 3)

    def load_predictor(
        self, arrays: Mapping[str, Array], feature_count: int, class_count: int
    ) -> ThresholdTree:
        labels = validate_floats(arrays["labels"], 3).astype(np.int64)
        if feature_count != 2 or not 0 <= labels.min() <= labels.max() < class_count:
            raise ValueError("the threshold tree does not match the feature count or class count")
        return ThresholdTree(validate_floats(arrays["thresholds"], 2), labels, class_count)
