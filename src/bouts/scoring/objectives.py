"""The metrics that rank settings in a comparison or a search."""

from collections.abc import Callable, Sequence

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.text import normalize_name
from bouts.scoring.items import ScoreItems
from bouts.scoring.metrics import HEADLINE_METRICS, compute_class_rates, compute_roc_auc

# A function of the items, and of their rows' predicted labels and probabilities; higher is better.
Objective = Callable[[ScoreItems, Ints, Floats], float]

_CLASS_RATES = ("f1", "precision", "recall", "specificity")


def compute_class_auc(items: ScoreItems, probabilities: Floats, label: int) -> float | None:
    """Return the area under the ROC curve of `label` against all others, if it is defined."""
    if label >= probabilities.shape[1]:
        return None
    score = probabilities[items.rows, label] * items.is_covered
    return compute_roc_auc(items.truth == label, score, items.weights)


def make_objective(name: str, classes: Sequence[str], targets: Sequence[str]) -> Objective:
    """Return the metric `name`, for ranking settings.

    A class rate is averaged over the classes that occur, or over those in `f1:FOL+FKL`.
    `event_f1` is the mean F1 over a detector's target classes, `targets`.
    """
    names = (*HEADLINE_METRICS, "auc", "event_f1", *_CLASS_RATES)
    metric, _, detail = name.partition(":")
    if metric not in names or (detail and metric not in ("auc", *_CLASS_RATES)):
        raise make_unknown_name_error("metric", name, names)
    keys = list(map(normalize_name, classes))
    labels = [detail] if normalize_name(detail) in keys else list(filter(None, detail.split("+")))
    for label in labels:
        if normalize_name(label) not in keys:
            raise make_unknown_name_error("label", label, classes)
    if metric == "event_f1":
        if not targets:
            raise InputError("The metric event_f1 is for fall detectors. Name labels: f1:A+B.")
        metric, labels = "f1", list(targets)
    selected_keys = set(map(normalize_name, labels))

    def compute_metric(items: ScoreItems, predicted: Ints, probabilities: Floats) -> float:
        confusion = items.compute_confusion(predicted)
        if metric in HEADLINE_METRICS:
            return HEADLINE_METRICS[metric](confusion)
        indices = [
            index
            for index in np.flatnonzero(confusion.any(axis=1)).tolist()
            if not labels or normalize_name(items.labels[index]) in selected_keys
        ]
        if metric == "auc":
            values = [compute_class_auc(items, probabilities, index) or 0 for index in indices]
        else:
            values = compute_class_rates(confusion)[metric][indices].tolist()
        return float(np.mean(values)) if values else float("nan")

    return compute_metric
