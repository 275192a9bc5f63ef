"""Postprocessors for sensor events, which keep a label within what its evidence supports."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from bouts.core.arrays import Array, Floats, validate_floats
from bouts.core.durations import SECOND_NS
from bouts.data.recordings import Recording
from bouts.stage import StageState
from bouts.tasks.postprocessing import FitContext, Postprocessor
from bouts.windows.base import WindowScores
from bouts.windows.events import PENDING_COLUMN, SILENCE_COLUMN

_LIMIT_FACTOR, _LIMIT_MARGIN_S = 2.0, 900.0
# A silence counts for a label up to this multiple of the label's duration so far. A label that
# starts a minute before the morning's first event then does not inherit the night's silence.
_MAX_SILENCE_PER_DURATION = 3


class SilenceLimit(Postprocessor):
    """Marks a window unknown if the silence far exceeds any that training showed for its label.

    Before the first event of a segment the silence is infinite, so every label is beyond its limit.
    """

    NAME = "silence_limit"
    CHANGES_CLASS = False
    SWITCH = "unknown"

    limits_s: Any = Field(default=None, exclude=True, repr=False)

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _SilenceState(self.limits_s)

    def fit(self, context: FitContext) -> Self | None:
        table, rows = context.table, context.rows
        if SILENCE_COLUMN not in table.columns:  # a feature table
            return None
        labels, anchor_ns = table.label[rows], table.anchor_ns[rows]
        is_first = np.diff(labels, prepend=-1) != 0
        is_first[table.find_segment_edges(rows)[:-1]] = True
        duration_s = (anchor_ns - anchor_ns[is_first][is_first.cumsum() - 1]) / SECOND_NS
        silence_s = np.nan_to_num(table.columns[SILENCE_COLUMN][rows], posinf=0)
        max_s = np.zeros(len(table.classes))
        np.maximum.at(max_s, labels, np.minimum(silence_s, _MAX_SILENCE_PER_DURATION * duration_s))
        return self.model_copy(update={"limits_s": _LIMIT_FACTOR * max_s + _LIMIT_MARGIN_S})

    def export_arrays(self) -> dict[str, Array]:
        return {"limits_s": self.limits_s}

    def load_arrays(self, arrays: Mapping[str, Array]) -> Self:
        limits_s = validate_floats(arrays["limits_s"], len(self.layout.classes))
        if not (limits_s > 0).all():
            raise ValueError("its silence limits are not positive")
        return self.model_copy(update={"limits_s": limits_s})


class _SilenceState(StageState):
    def __init__(self, limits_s: Floats) -> None:
        self._limits_s = limits_s

    def push(self, scores: WindowScores, /) -> Iterable[WindowScores]:
        limits_s = self._limits_s[scores.probabilities.argmax(axis=1)]
        return (scores.mark_unknown(scores.columns.get(SILENCE_COLUMN, 0) > limits_s),)


class PulseDiscount(Postprocessor):
    """Lowers the confidence while a single pulse is pending, and never changes the label.

    Training rarely shows a stray pulse, so the classifier takes each pulse as real. With
    `stray_probability`, the window is instead given equal probabilities for all classes.
    """

    NAME = "pulse_discount"
    CHANGES_CLASS = False

    stray_probability: float = Field(default=0.3, ge=0, lt=1)

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _DiscountState(self.stray_probability)

    def fit(self, context: FitContext) -> Self | None:
        return self if PENDING_COLUMN in context.table.columns else None


class _DiscountState(StageState):
    def __init__(self, stray_probability: float) -> None:
        self._stray_probability = stray_probability

    def push(self, scores: WindowScores, /) -> Iterable[WindowScores]:
        probabilities = scores.probabilities.copy()
        rows = np.flatnonzero(scores.columns.get(PENDING_COLUMN, False))
        uniform = 1 / probabilities.shape[1]
        probabilities[rows] += self._stray_probability * (uniform - probabilities[rows])
        return (replace(scores, probabilities=probabilities),)
