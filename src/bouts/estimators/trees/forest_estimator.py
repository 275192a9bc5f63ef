"""The forest as a scikit-learn estimator. Loading a model never imports this."""

from collections.abc import Mapping
from math import isqrt, log2
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.errors import InputError
from bouts.core.parallel import count_threads, map_in_order
from bouts.estimators.base import TrainingSet
from bouts.estimators.trees.ensemble import TreeEnsemble
from bouts.estimators.trees.forest import ForestSettings, fit_forest
from bouts.estimators.trees.splits import TreeSettings

_ROWS_PER_TASK = 4096


class ForestClassifier(ClassifierMixin, BaseEstimator):
    """A random forest or extra-trees classifier with the scikit-learn interface.

    Splits minimise Gini impurity, on features binned to bytes in large nodes. Missing values,
    sparse matrices and `sample_weight` are not supported.

    Parameters
    ----------
    n_estimators : int, default 100
        The number of trees.
    splitter : {"best", "random"}, default "best"
        "best" gives a random forest, and "random" extra trees.
    max_features : {"sqrt", "log2"}, int, float or None, default "sqrt"
        The count or fraction of features that a split considers. None means all.
    max_depth : int, optional
        The maximum tree depth. By default, unlimited.
    min_samples_leaf : int, default 1
        The minimum number of rows in a leaf.
    min_weight_fraction_leaf : float, default 0.0
        The minimum fraction of the total weight in a leaf, up to 0.5.
    bootstrap : bool, optional
        Whether each tree draws a sample with replacement. By default, True for a random
        forest, and for extra trees only if an out-of-bag score is computed.
    max_samples : int or float, optional
        The count or fraction of rows that each tree draws; of groups, if `fit` gets `groups`.
    class_weight : "balanced" or mapping from label to float, optional
        The weight of each class. By default, all rows have equal weight.
    oob_score : bool, default False
        Whether to compute the out-of-bag score. Passing `groups` to `fit` implies it, unless
        `bootstrap` is False.
    n_jobs : int or None, default 1
        The thread count. It does not affect the result.
    random_state : int or numpy.random.RandomState, optional
        The seed. NumPy's global generator is never used.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    feature_importances_ : ndarray of shape (n_features,)
        The normalised mean impurity decrease of each feature.
    oob_score_ : float
        The out-of-bag accuracy, if computed.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        The out-of-bag probabilities, if computed; 0 for a row that every tree drew.

    Examples
    --------
    >>> import bouts
    >>> X, y = [[0.0], [0.1], [0.9], [1.0]] * 5, ["rest", "rest", "walk", "walk"] * 5
    >>> forest = bouts.ForestClassifier(n_estimators=10, random_state=0).fit(X, y)
    >>> forest.predict([[0.05], [0.95]]).tolist()
    ['rest', 'walk']
    """

    classes_: Array
    feature_importances_: Floats
    trees_: TreeEnsemble
    oob_score_: float
    oob_decision_function_: Floats

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        splitter: Literal["best", "random"] = "best",
        max_features: int | float | Literal["sqrt", "log2"] | None = "sqrt",
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        min_weight_fraction_leaf: float = 0.0,
        bootstrap: bool | None = None,
        max_samples: int | float | None = None,
        class_weight: Literal["balanced"] | Mapping[str, float] | Mapping[int, float] | None = None,
        oob_score: bool = False,
        n_jobs: int | None = 1,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.splitter = splitter
        self.max_features = max_features
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.bootstrap = bootstrap
        self.max_samples = max_samples
        self.class_weight = class_weight
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the forest.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite features, which are converted to float32.
        y : array-like of shape (n_samples,)
            The labels.
        groups : array-like of shape (n_samples,), optional
            The group of each row, such as its subject. Each tree then draws complete groups,
            and `oob_score_` is the accuracy on held-out groups. Bagging by row inflates that
            score if rows are correlated, as overlapping windows are.

        Returns
        -------
        ForestClassifier
            This estimator.

        Raises
        ------
        InputError
            If a parameter is invalid, or `groups` has only one distinct value.

        Examples
        --------
        >>> import bouts
        >>> X, y = [[0.0], [1.0]] * 4, [0, 1] * 4
        >>> subjects = ["a", "a", "b", "b", "c", "c", "d", "d"]
        >>> bouts.ForestClassifier(random_state=0).fit(X, y, groups=subjects).oob_score_
        1.0
        """
        x, targets = validate_data(self, X, y, dtype=np.float32, order="C")
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        weights = compute_sample_weight(self.class_weight, targets)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise InputError("class_weight must be finite, not negative, and not all zero.")
        group_indices = np.arange(len(x)) if groups is None else _encode_groups(groups, len(x))
        needs_oob_score = self.oob_score or (groups is not None and self.bootstrap is not False)
        forest = fit_forest(
            TrainingSet(x, labels, weights, group_indices, len(self.classes_)),
            self._get_forest_settings(
                x.shape[1], int(group_indices.max()) + 1, weights.sum(), needs_oob_score
            ),
            self._draw_seed(),
            count_threads(self.n_jobs or 1),
            needs_oob_score,
        )
        self.trees_, self.feature_importances_ = forest.trees, forest.importances
        self._fast_path_shape = None if hasattr(self, "feature_names_in_") else x.shape[1:]
        for attribute in ("oob_score_", "oob_decision_function_"):
            self.__dict__.pop(attribute, None)
        if forest.out_of_bag_probabilities is not None:
            self.oob_decision_function_ = forest.out_of_bag_probabilities
            is_correct = (forest.out_of_bag_probabilities.argmax(axis=1) == labels)[
                forest.out_of_bag_probabilities.any(axis=1)
            ]
            self.oob_score_ = float(is_correct.mean()) if len(is_correct) else float("nan")
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Predict class probabilities, averaged over the trees.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The same columns as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities in the order of `classes_`.

        Raises
        ------
        ValueError
            If `X` is not finite or has the wrong number of columns.

        Examples
        --------
        >>> import bouts
        >>> forest = bouts.ForestClassifier(bootstrap=False).fit([[0.0], [1.0]], [0, 1])
        >>> forest.predict_proba([[0.9]]).tolist()
        [[0.0, 1.0]]
        """
        # scikit-learn's validation takes many times longer than predicting one row, so float
        # arrays of the fitted width skip it.
        is_float_array = type(X) is np.ndarray and X.dtype.kind == "f" and X.size
        if is_float_array and X.shape[1:] == self.__dict__.get("_fast_path_shape"):  # type: ignore[union-attr]
            x = np.ascontiguousarray(X, np.float32)
        else:
            check_is_fitted(self)
            x = validate_data(self, X, dtype=np.float32, order="C", reset=False)
        if len(x) <= _ROWS_PER_TASK or self.n_jobs in (None, 1):
            return self.trees_.predict_probabilities(x)
        batches = (x[start : start + _ROWS_PER_TASK] for start in range(0, len(x), _ROWS_PER_TASK))
        return np.concatenate(
            list(map_in_order(self.trees_.predict_probabilities, batches, self.n_jobs))
        )

    def predict(self, X: ArrayLike) -> Array:
        """Predict the most probable label of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The same columns as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.

        Examples
        --------
        >>> import bouts
        >>> forest = bouts.ForestClassifier(bootstrap=False).fit([[0.0], [1.0]], ["a", "b"])
        >>> forest.predict([[0.2]]).tolist()
        ['a']
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _draw_seed(self) -> int:
        if self.random_state is None:
            return int(np.random.default_rng().integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _get_forest_settings(
        self, feature_count: int, group_count: int, total_weight: float, needs_oob_score: bool
    ) -> ForestSettings:
        if self.splitter not in ("best", "random"):
            raise InputError(f"splitter must be 'best' or 'random', not {self.splitter!r}.")
        if not 0 <= self.min_weight_fraction_leaf <= 0.5:
            raise InputError(
                "min_weight_fraction_leaf must be from 0 to 0.5, "
                f"not {self.min_weight_fraction_leaf!r}."
            )
        is_extra_trees = self.splitter == "random"
        is_bagged = (
            (needs_oob_score or not is_extra_trees) if self.bootstrap is None else self.bootstrap
        )
        if not is_bagged and (needs_oob_score or self.max_samples is not None):
            raise InputError("oob_score and max_samples need bootstrap=True.")
        bag_fraction = (
            _resolve_count("max_samples", self.max_samples, group_count) / group_count
            if is_bagged
            else None
        )
        named_counts: dict[object, int] = {
            "sqrt": isqrt(feature_count),
            "log2": max(int(log2(feature_count)), 1),
        }
        tree_settings = TreeSettings(
            _resolve_count(
                "max_features",
                named_counts.get(self.max_features, self.max_features),
                feature_count,
            ),
            2**31 if self.max_depth is None else _validate_count("max_depth", self.max_depth),
            _validate_count("min_samples_leaf", self.min_samples_leaf),
            is_extra_trees,
            float(self.min_weight_fraction_leaf * total_weight * (bag_fraction or 1)),
        )
        return ForestSettings(
            _validate_count("n_estimators", self.n_estimators), tree_settings, bag_fraction
        )


def _validate_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be an integer of at least 1, not {value!r}.")
    return int(value)


def _resolve_count(name: str, value: Any, total: int) -> int:
    """Convert a count, a fraction of `total`, or None for all of `total`, to a count."""
    if value is None:
        return total
    if isinstance(value, Integral) and int(value) >= 1:
        return min(int(value), total)
    if isinstance(value, Real) and 0 < float(value) <= 1:
        return max(int(float(value) * total), 1)
    raise InputError(f"{name} must be a positive integer or a fraction in (0, 1], not {value!r}.")


def _encode_groups(groups: ArrayLike, row_count: int) -> Ints:
    group_indices = np.unique(column_or_1d(groups), return_inverse=True)[1]
    check_consistent_length(group_indices, range(row_count))
    if not group_indices.any():
        raise InputError("Bagging by group needs two groups or more. Omit groups to bag by row.")
    return group_indices
