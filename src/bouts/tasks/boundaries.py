"""Placing the boundary of two bouts between the centres of their windows."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import SECOND_NS
from bouts.core.jit import compile_inline, compile_kernel
from bouts.data.recordings import Recording
from bouts.data.window_table import BOUNDARY_SHIFT_COLUMN
from bouts.stage import Layout, StageState
from bouts.tasks.postprocessing import FitContext, Postprocessor
from bouts.windows.base import WindowScores

# Added to every probability, so that a classifier's certainty does not push a boundary to a centre.
_PROBABILITY_EPSILON = 1e-3
# A shift is whole tenths of a stride, so that rounding errors of the input rarely change it.
_STEPS_PER_STRIDE, _MAX_STEPS = 10, 4


class BoundaryInterpolator(Postprocessor):
    """Moves a change of class from midway between two windows to where their log odds cross.

    Otherwise every boundary would be up to half a stride off, which is much of a short bout. A
    window's centre keeps its label.
    """

    NAME = "boundary_interpolator"
    CHANGES_CLASS = False

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _BoundaryState(self.layout)

    def fit(self, context: FitContext) -> Self | None:
        return self


class _BoundaryState(StageState):
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._previous: Floats = np.empty((0, len(layout.classes)))  # the segment's last window

    def push(self, scores: WindowScores, /) -> Iterable[WindowScores]:
        probabilities = np.concatenate([self._previous, scores.probabilities])
        shifts = np.zeros(len(probabilities), np.int64)
        _find_shifts(
            probabilities, probabilities.argmax(axis=1), self._layout.window.stride, shifts
        )
        shift_ns = np.rint(
            shifts[len(self._previous) :] * (SECOND_NS / self._layout.rate_hz)
        ).astype(np.int64)
        self._previous = (
            probabilities[-1:].copy() if scores.segment.end_ns is None else probabilities[:0]
        )
        times = scores.times
        times = replace(times, label_start_ns=times.label_start_ns + shift_ns)
        return (replace(scores, times=times).add_columns({BOUNDARY_SHIFT_COLUMN: shift_ns}),)


@compile_kernel
def _find_shifts(probabilities: Floats, labels: Ints, stride: int, shifts: Ints) -> None:
    """Set the shift in samples for each row whose label differs from that of the row before."""
    for row in range(1, len(labels)):
        old, new = labels[row - 1], labels[row]
        if old != new:
            before = _compute_log_odds(probabilities[row - 1], old, new)
            after = _compute_log_odds(probabilities[row], new, old)
            strides = before / (before + after) - 0.5 if before + after > 0 else 0.0
            steps = min(max(round(strides * _STEPS_PER_STRIDE), -_MAX_STEPS), _MAX_STEPS)
            shifts[row] = int(steps * stride / _STEPS_PER_STRIDE)


@compile_inline
def _compute_log_odds(probabilities: Floats, label: int, other: int) -> float:
    return math.log(
        (probabilities[label] + _PROBABILITY_EPSILON)
        / (probabilities[other] + _PROBABILITY_EPSILON)
    )
