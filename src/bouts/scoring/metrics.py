"""Metrics and their intervals. In a confusion matrix, rows are true and columns predicted."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from bouts.core.arrays import Array, Bools, Floats, Ints, divide_or_zero, find_run_starts
from bouts.core.errors import InputError

_RELIABILITY_BIN_COUNT = 10


def compute_confusion_matrix(
    truth: Ints, predicted: Ints, class_count: int, weights: Array | None = None
) -> Array:
    """Return the count, or the sum of `weights`, for each true and predicted class."""
    sums = np.bincount(truth * class_count + predicted, weights, class_count**2)
    return sums.reshape(class_count, class_count).astype(int if weights is None else weights.dtype)


def compute_accuracy(confusion: Array) -> float:
    """Return the fraction of correct predictions."""
    return float(divide_or_zero(np.trace(confusion), confusion.sum()))


def compute_class_rates(confusion: Array) -> dict[str, Floats]:
    """Return each class's precision, recall, specificity and F1; 0 where undefined."""
    true_positives = np.diag(confusion)
    true_counts, predicted_counts = confusion.sum(axis=1), confusion.sum(axis=0)
    negatives = confusion.sum() - true_counts
    return {
        "precision": divide_or_zero(true_positives, predicted_counts),
        "recall": divide_or_zero(true_positives, true_counts),
        "specificity": divide_or_zero(negatives - (predicted_counts - true_positives), negatives),
        "f1": divide_or_zero(2 * true_positives, true_counts + predicted_counts),
    }


def compute_macro_f1(confusion: Array) -> float:
    """Return the mean F1 over the classes that occur in the truth."""
    occurs = confusion.any(axis=1)
    return float(divide_or_zero(compute_class_rates(confusion)["f1"][occurs].sum(), occurs.sum()))


def compute_mcc(confusion: Array) -> float:
    """Return the multiclass Matthews correlation coefficient (Gorodkin, 2004)."""
    true, predicted = confusion.sum(axis=1, dtype=float), confusion.sum(axis=0, dtype=float)
    variances = [max(sums.sum() ** 2 - sums @ sums, 0) for sums in (true, predicted)]
    covariance = np.trace(confusion) * true.sum() - predicted @ true
    return float(divide_or_zero(covariance, np.sqrt(variances[0] * variances[1])))


HEADLINE_METRICS: dict[str, Callable[[Array], float]] = {
    "accuracy": compute_accuracy,
    "macro_f1": compute_macro_f1,
    "mcc": compute_mcc,
}


def compute_headline_metrics(confusion: Array) -> dict[str, float]:
    """Return accuracy, macro F1 and MCC by name."""
    return {name: metric(confusion) for name, metric in HEADLINE_METRICS.items()}


def alignment(truth: ArrayLike, found: ArrayLike) -> float:  # `found` is the released name
    """Measure the agreement of two state sequences, whatever their states are called.

    It is the cosine between the two matrices that say which pairs of steps share a state.

    Parameters
    ----------
    truth, found : array_like, shape (steps,)
        The reference states and the estimated ones.

    Returns
    -------
    float
        From 0 to 1, where 1 means the same partition of the steps.

    Examples
    --------
    >>> import bouts
    >>> bouts.alignment(["a", "a", "b"], [2, 2, 1])
    1.0
    """
    rows, columns = (np.unique(states, return_inverse=True)[1] for states in (truth, found))
    if rows.shape != columns.shape or rows.ndim != 1 or not len(rows):
        raise InputError("An alignment needs two sequences of one length.")
    joint_pairs, row_pairs, column_pairs = (
        np.square(np.unique(codes, return_counts=True)[1], dtype=float).sum()
        for codes in (rows * (columns.max() + 1) + columns, rows, columns)
    )
    return float(joint_pairs / np.sqrt(row_pairs * column_pairs))


def compute_roc_curve(
    is_positive: Bools, score: Floats, weights: Array | int = 1
) -> tuple[Floats, Floats]:
    """Return the false and true positive rates at each distinct score, in descending order."""
    order = np.argsort(-score)
    counts = np.append(find_run_starts(score[order]), len(order))
    true_positives, false_positives = (
        np.append(0, np.cumsum((mask * weights)[order]))[counts]
        for mask in (is_positive, ~is_positive)
    )
    return (
        divide_or_zero(false_positives, false_positives[-1]),
        divide_or_zero(true_positives, true_positives[-1]),
    )


def compute_roc_auc(is_positive: Bools, score: Floats, weights: Array | int = 1) -> float | None:
    """Return the area under the ROC curve, or None if only one class occurs."""
    if is_positive.all() or not is_positive.any():
        return None
    false_rate, true_rate = compute_roc_curve(is_positive, score, weights)
    return float(np.trapezoid(true_rate, false_rate))


def estimate_intervals(confusions: Sequence[Array]) -> dict[str, list[float]] | None:
    """Return 95 % intervals of the pooled headline metrics, from groups such as subjects.

    The jackknife with Student's t stays wide for few groups, where a bootstrap would not.
    """
    if len(confusions) < 2:
        return None
    total, intervals = np.sum(confusions, axis=0), {}
    for name, metric in HEADLINE_METRICS.items():
        margin = _compute_jackknife_margin(np.array([metric(total - part) for part in confusions]))
        minimum = -1.0 if metric is compute_mcc else 0.0
        intervals[name] = [max(metric(total) - margin, minimum), min(metric(total) + margin, 1.0)]
    return intervals


def estimate_rate_interval(counts: Array, sizes: Array, is_fraction: bool) -> list[float] | None:
    """Return a 95 % interval of sum(counts) / sum(sizes), from each subject's count and size.

    It spans both the exact interval (Clopper-Pearson for a fraction, otherwise Poisson), which is
    right for rare events, and the jackknife interval, which is right where subjects differ.
    """
    from scipy.special import betaincinv, gammaincinv

    count, size = counts.sum(), sizes.sum()
    if not size:
        return None
    if is_fraction:
        low = betaincinv(count, size - count + 1, 0.025) if count else 0
        high = betaincinv(count + 1, size - count, 0.975) if count < size else 1
    else:
        low = gammaincinv(count, 0.025) / size if count else 0
        high = gammaincinv(count + 1, 0.975) / size
    has_data = sizes > 1e-4
    if has_data.sum() > 1:
        leave_one_out = (count - counts) / np.maximum(size - sizes, 1e-9)
        margin = _compute_jackknife_margin(leave_one_out[has_data])
        low, high = min(low, count / size - margin), max(high, count / size + margin)
    return [max(float(low), 0.0), min(float(high), 1.0 if is_fraction else np.inf)]


def _compute_jackknife_margin(leave_one_out: Floats) -> float:
    from scipy.special import stdtrit

    degrees = len(leave_one_out) - 1
    return float(stdtrit(degrees, 0.975) * np.sqrt(degrees * leave_one_out.var()))


def compute_reliability(
    confidence: Floats, is_correct: Bools, weights: Array
) -> list[dict[str, float]]:
    """Return the `share`, the mean `confidence` and the `accuracy` of each tenth of confidence.

    Tenths without predictions are omitted.
    """
    bins = np.minimum(confidence * _RELIABILITY_BIN_COUNT, _RELIABILITY_BIN_COUNT - 1).astype(int)
    totals, confidence_sums, correct_sums = (
        np.bincount(bins, weights * values) for values in (1, confidence, is_correct)
    )
    return [
        {
            "share": float(totals[index] / totals.sum()),
            "confidence": float(confidence_sums[index] / totals[index]),
            "accuracy": float(correct_sums[index] / totals[index]),
        }
        for index in np.flatnonzero(totals)
    ]


def compute_calibration_error(reliability: Sequence[dict[str, float]]) -> float:
    """Return the mean distance between confidence and accuracy (expected calibration error)."""
    return sum(part["share"] * abs(part["confidence"] - part["accuracy"]) for part in reliability)
