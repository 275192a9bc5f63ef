"""The two-threshold tree as a scikit-learn estimator. Loading a model never imports this."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.text import join_names
from bouts.estimators.thresholds import (
    BEHAVIOURS,
    CRITERIA,
    MAX_GRID_STEPS,
    Criterion,
    Method,
    ThresholdGrid,
    predict_roles,
)


class DualThresholdClassifier(ClassifierMixin, BaseEstimator):
    """A decision tree with two thresholds, for feeding, standing and lying cattle.

    A row is feeding if its first column exceeds threshold A; otherwise standing if its second
    column exceeds threshold B; otherwise lying (Vương Công Định, 2017). Further columns are
    ignored, and further labels are never predicted.

    Parameters
    ----------
    criterion : {"mean", "sensitivity", "precision", "specificity"}, default "mean"
        The score to maximise, averaged over the three roles. "mean" averages the other three.
    n_thresholds : int, default 300
        The number of evenly spaced candidates for each threshold, from 2 to 5,000.
    method : {"joint", "roc"}, default "joint"
        "joint" scores every pair of candidates. "roc" takes each threshold from the point of
        its own ROC curve that is nearest to the top left corner.
    roles : sequence of three labels, optional
        The labels for feeding, standing and lying. By default, the labels with those names.
        Failing that, the label with the highest mean in the first column is feeding; of the
        rest, the highest in the second column is standing and the lowest is lying.
    thresholds : tuple of two floats, optional
        Fixed values of A and B, used instead of the search's result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    thresholds_ : tuple of two floats
        A and B.
    roles_ : ndarray of shape (3,)
        The labels for feeding, standing and lying.
    grid_ : tuple of two ndarrays of shape (n_thresholds,)
        The candidates for A and for B.
    scores_ : ndarray of shape (n_thresholds, n_thresholds)
        The criterion for each candidate of A (rows) and B (columns).

    Examples
    --------
    >>> import bouts
    >>> X = [[0.09, 0.0], [0.02, 0.1], [0.01, -0.1]]
    >>> tree = bouts.DualThresholdClassifier().fit(X, ["feeding", "standing", "lying"])
    >>> tree.predict([[0.08, 0.0], [0.01, -0.2]]).tolist()
    ['feeding', 'lying']
    """

    classes_: Array
    thresholds_: tuple[float, float]
    roles_: Array
    grid_: tuple[Floats, Floats]
    scores_: Floats
    _leaf_labels: Ints

    def __init__(
        self,
        criterion: Criterion = "mean",
        n_thresholds: int = 300,
        *,
        method: Method = "joint",
        roles: Sequence[Hashable] | None = None,
        thresholds: tuple[float, float] | None = None,
    ) -> None:
        self.criterion, self.n_thresholds, self.method = criterion, n_thresholds, method
        self.roles, self.thresholds = roles, thresholds

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Assign the roles and search for the thresholds.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            At least two columns, usually VeDBA and SCAY.
        y : array-like of shape (n_samples,)
            The labels.

        Returns
        -------
        DualThresholdClassifier
            This estimator.

        Raises
        ------
        InputError
            If a parameter is invalid, or `roles` are not three labels of `y`.

        Examples
        --------
        >>> import bouts
        >>> X = [[0.09, 0.0], [0.02, 0.1], [0.01, -0.1]]
        >>> bouts.DualThresholdClassifier().fit(X, ["graze", "up", "down"]).roles_.tolist()
        ['graze', 'up', 'down']
        """
        if self.criterion not in CRITERIA:
            raise make_unknown_name_error("criterion", str(self.criterion), CRITERIA)
        if self.method not in ("joint", "roc"):
            raise make_unknown_name_error("method", str(self.method), ("joint", "roc"))
        if (
            not isinstance(self.n_thresholds, Integral)
            or not 2 <= self.n_thresholds <= MAX_GRID_STEPS
        ):
            raise InputError(
                f"n_thresholds must be an integer from 2 to {MAX_GRID_STEPS:,}, "
                f"not {self.n_thresholds!r}."
            )
        x, targets = validate_data(self, X, y, dtype=np.float64, ensure_min_features=2)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        check_classification_targets(self.classes_ if len(self.classes_) <= 20 else targets)
        self._leaf_labels = self._assign_leaf_labels(x, labels)
        roles = np.full(len(self.classes_), 3)
        roles[self._leaf_labels[::-1]] = [2, 1, 0]
        grid = ThresholdGrid.from_rows(x[:, :2], roles[labels], self.n_thresholds)
        self.roles_, self.grid_ = self.classes_[self._leaf_labels], (grid.a, grid.b)
        self.scores_ = grid.compute_scores(self.criterion)
        if self.thresholds is not None:
            self.thresholds_ = self.thresholds
        elif self.method == "joint":
            self.thresholds_ = grid.find_best_pair(self.scores_)
        else:
            self.thresholds_ = grid.choose_thresholds(self.method, self.criterion)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Predict the label of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The same columns as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `roles_`.

        Examples
        --------
        >>> import bouts
        >>> tree = bouts.DualThresholdClassifier(thresholds=(0.5, 0.0))
        >>> tree.fit([[1, 0], [0, 1], [0, -1]], [0, 1, 2]).predict([[0.4, 0.1]]).tolist()
        [1]
        """
        class_indices = self._predict_indices(X)
        return self.classes_[class_indices]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the predicted label of each row in one-hot form.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The same columns as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            1 for the predicted label and 0 for the others, in the order of `classes_`.

        Examples
        --------
        >>> import bouts
        >>> tree = bouts.DualThresholdClassifier().fit([[1, 0], [0, 1], [0, -1]], [0, 1, 2])
        >>> tree.predict_proba([[2, 0]]).tolist()
        [[1.0, 0.0, 0.0]]
        """
        class_indices = self._predict_indices(X)
        return np.eye(len(self.classes_))[class_indices]

    def _predict_indices(self, X: ArrayLike) -> Ints:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, reset=False)
        return self._leaf_labels[predict_roles(x, *self.thresholds_)]

    def _assign_leaf_labels(self, x: Floats, labels: Ints) -> Ints:
        """Return the class indices for feeding, standing and lying."""
        class_labels = self.classes_.tolist()
        if self.roles is not None:
            if len(self.roles) != 3 or not set(self.roles) <= set(class_labels):
                raise InputError(f"roles must be three of the labels {join_names(class_labels)}.")
            return np.array([class_labels.index(name) for name in self.roles])
        names = [str(name).casefold() for name in class_labels]
        if set(BEHAVIOURS) <= set(names):
            return np.array([names.index(name) for name in BEHAVIOURS])
        a_means, b_means = (np.bincount(labels, column) / np.bincount(labels) for column in x.T[:2])
        active = a_means.argmax()
        inactive = [label for label in np.argsort(b_means) if label != active] or [0]
        return np.array([active, inactive[-1], inactive[0]])
