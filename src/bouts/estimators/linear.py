"""Logistic regression and naive Bayes, each stored as a single-layer `Network`."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from bouts.estimators.base import FitResult, LibraryClassifier, TrainingSet
from bouts.estimators.network import Network, Scaler


class Logistic(LibraryClassifier):
    """Logistic regression. `cost` is the inverse of the L2 regularisation strength."""

    SEARCH_SPACE: ClassVar = {"cost": "0.001..100:log"}

    cost: float = Field(default=1.0, gt=0, le=1e9)

    def fit_single_threaded(self, training_set: TrainingSet, seed: int) -> FitResult:
        from sklearn.linear_model import LogisticRegression

        scaler = Scaler.fit_standard(training_set.x)
        model = LogisticRegression(C=self.cost, max_iter=300)
        model.fit(scaler(training_set.x), training_set.labels, training_set.weights)
        return FitResult(
            Network.from_layers(scaler, "plain", [(model.coef_.T, model.intercept_)]), None
        )


class NaiveBayes(LibraryClassifier):
    """Naive Bayes.

    The multinomial `kind` scales features to [0, 1]; the Bernoulli `kind` binarises each feature at
    its mean.
    """

    SEARCH_SPACE: ClassVar = {"kind": "gaussian,multinomial,bernoulli"}

    kind: Literal["gaussian", "multinomial", "bernoulli"] = "gaussian"

    def fit_single_threaded(self, training_set: TrainingSet, seed: int) -> FitResult:
        from sklearn import naive_bayes

        x, labels, weights = training_set.x, training_set.labels, training_set.weights
        scaler = Scaler.fit_min_max(x) if self.kind == "multinomial" else Scaler.fit_standard(x)
        model = getattr(naive_bayes, f"{self.kind.title()}NB")().fit(scaler(x), labels, weights)
        if self.kind == "gaussian":
            mean = model.theta_
            variance = np.maximum(model.var_, 1e-9)
            input_transform = "squares"
            coefficients = np.hstack([mean / variance, -0.5 / variance])
            constant_terms = (np.log(variance) + mean**2 / variance).sum(axis=1)
            biases = np.log(model.class_prior_) - constant_terms / 2
        elif self.kind == "bernoulli":
            log_absence = np.log1p(-np.exp(model.feature_log_prob_))
            input_transform, coefficients = "binary", model.feature_log_prob_ - log_absence
            biases = model.class_log_prior_ + log_absence.sum(axis=1)
        else:
            input_transform = "clipped"
            coefficients = model.feature_log_prob_
            biases = model.class_log_prior_
        return FitResult(
            Network.from_layers(scaler, input_transform, [(coefficients.T, biases)]), None
        )
