"""Calibrating probabilities, so that a confidence is the fraction of such labels that is right."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, InstanceOf

from bouts.core.arrays import Array, Floats, Ints, validate_floats
from bouts.core.jit import compile_kernel
from bouts.data.recordings import Recording
from bouts.scoring.items import collect_labelled_time
from bouts.scoring.metrics import compute_confusion_matrix, compute_mcc
from bouts.stage import StageState
from bouts.tasks.postprocessing import FitContext, Postprocessor
from bouts.windows.base import WindowScores

# Added to every probability: HMM smoothing gives values far too small to carry information.
_PROBABILITY_EPSILON = 1e-9
# The grid of parameters, evenly spaced in the logarithm of a power and the logit of a fraction.
_LOG_POWERS, _FRACTION_LOGITS = np.linspace(-3, 2, 26), np.linspace(-7.5, 4.5, 31)
_MAX_FIT_WINDOWS = 2000
# The loss per window for a squared distance of 1 between a class's parameters and the common ones.
_CLASS_PENALTY = 0.001
# An inner fold's classifier has half of the training data, and errs more often than the final one.
# This fraction of its errors is discounted, times its MCC: more data does not help a mere guess.
_ERROR_DISCOUNT = 0.25


class ConfidenceScaling(NamedTuple):
    """A power and a uniform fraction for each class, which apply where it is the most probable."""

    powers: Floats
    uniform_fractions: Floats

    def apply(self, probabilities: Floats) -> Floats:
        """Return the calibrated probabilities, as windows by classes."""
        out = np.empty(probabilities.shape)
        _calibrate_rows(np.ascontiguousarray(probabilities, float), *self, out)
        return out

    @classmethod
    def fit(cls, probabilities: Floats, truth: Ints) -> Self:
        """Minimize the log loss of the confidence, with each class drawn to common parameters."""
        count, class_count = probabilities.shape
        predicted = probabilities.argmax(axis=1)
        mcc = compute_mcc(compute_confusion_matrix(truth, predicted, class_count))
        # One added error among the right labels keeps a small sample from suggesting certainty.
        targets = np.where(predicted == truth, 1 - 1 / (count + 2), _ERROR_DISCOUNT * max(mcc, 0))
        powers, fractions = np.exp(_LOG_POWERS), 1 / (1 + np.exp(-_FRACTION_LOGITS))
        losses = np.zeros((class_count, len(powers), len(fractions)))
        cells = np.add.outer(predicted * len(fractions), np.arange(len(fractions))).ravel()
        for index, power in enumerate(powers):
            scaling = cls(np.full(class_count, power), np.zeros(class_count))
            scaled = scaling.apply(probabilities).max(axis=1)[:, None]
            confidence = (1 - fractions) * scaled + fractions / class_count
            loss = targets[:, None] * np.log(confidence / (1 - confidence)) + np.log1p(-confidence)
            losses[:, index] = -np.bincount(cells, loss.ravel(), losses[:, 0].size).reshape(
                class_count, -1
            )
        power_index, fraction_index = np.unravel_index(losses.sum(axis=0).argmin(), losses[0].shape)
        distances = np.add.outer(
            np.square(_LOG_POWERS - _LOG_POWERS[power_index]),
            np.square(_FRACTION_LOGITS - _FRACTION_LOGITS[fraction_index]),
        )
        losses += max(_CLASS_PENALTY * count, 1) * distances
        best = np.unravel_index(losses.reshape(class_count, -1).argmin(axis=1), distances.shape)
        return cls(powers[best[0]], fractions[best[1]])


class ConfidenceCalibrator(Postprocessor):
    """Raises the probabilities to a power, normalizes them, and mixes in a uniform distribution.

    The first step is temperature scaling (Guo et al., 2017). The second accounts for the errors
    that a classifier makes with certainty, as it does on a subject who moves unlike the others.
    Neither changes the order of the classes. It is fitted to the labelled time of inner folds,
    after the earlier postprocessors. Without inner folds, the stage is dropped.
    """

    NAME = "confidence_calibrator"
    CHANGES_CLASS = False

    scaling: InstanceOf[ConfidenceScaling] | None = Field(default=None, exclude=True, repr=False)

    def create_state(self, recording: Recording | None = None) -> StageState:
        assert self.scaling is not None
        return _CalibratorState(self.scaling)

    def fit(self, context: FitContext) -> Self | None:
        table, parts = context.table, []
        held_out, shift_ns = context.get_held_out_scores(), np.zeros(len(table), np.int64)
        for _, rows, scores in held_out:
            shift_ns[rows] = scores.boundary_shift_ns
        all_items = collect_labelled_time(table.shift_boundaries(shift_ns))
        for fold, rows, (probabilities, _) in held_out:
            items = all_items.select_rows(rows)
            # The final classifier knows the classes that this fold lacked, so their errors say
            # nothing about it.
            is_used = items.is_covered & np.isin(items.truth, np.unique(table.label[fold.train]))
            items = items.select(is_used & (table.label[rows[items.rows]] >= 0))
            parts.append((probabilities[items.rows], items.truth, items.weights))
        if not sum(len(truth) for _, truth, _ in parts):
            return None
        probabilities, truth, durations_s = map(np.concatenate, zip(*parts, strict=True))
        indices = _sample_systematically(durations_s, min(len(truth), _MAX_FIT_WINDOWS))
        scaling = ConfidenceScaling.fit(probabilities[indices], truth[indices])
        return self.model_copy(update={"scaling": scaling})

    def export_arrays(self) -> dict[str, Array]:
        assert self.scaling is not None
        return self.scaling._asdict()

    def load_arrays(self, arrays: Mapping[str, Array]) -> Self:
        class_count = len(self.layout.classes)
        powers, fractions = (
            validate_floats(arrays[name], class_count) for name in ConfidenceScaling._fields
        )
        if not ((powers > 0) & (powers <= 10) & (fractions >= 0) & (fractions < 1)).all():
            raise ValueError("its confidence calibration is out of range")
        return self.model_copy(update={"scaling": ConfidenceScaling(powers, fractions)})


def _sample_systematically(weights: Array, count: int) -> Ints:
    """Return evenly spaced indices, each with a frequency in proportion to its weight."""
    totals = np.cumsum(weights, dtype=float)
    return totals.searchsorted((np.arange(count) + 0.5) * totals[-1] / count)


class _CalibratorState(StageState):
    def __init__(self, scaling: ConfidenceScaling) -> None:
        self._scaling = scaling

    def push(self, scores: WindowScores, /) -> Iterable[WindowScores]:
        return (replace(scores, probabilities=self._scaling.apply(scores.probabilities)),)


@compile_kernel
def _calibrate_rows(probabilities: Floats, powers: Floats, fractions: Floats, out: Floats) -> None:
    """A kernel, because NumPy's power can round a value differently by its position in an array."""
    class_count = out.shape[1]
    for row in range(len(out)):
        best, total = 0, 0.0
        for label in range(class_count):
            if probabilities[row, label] > probabilities[row, best]:
                best = label
        for label in range(class_count):
            out[row, label] = (probabilities[row, label] + _PROBABILITY_EPSILON) ** powers[best]
            total += out[row, label]
        for label in range(class_count):
            scaled = out[row, label] / total
            out[row, label] = (1 - fractions[best]) * scaled + fractions[best] / class_count
