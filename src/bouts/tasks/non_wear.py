"""Labelling the windows of an unworn device as `not_worn`."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from bouts.core.reserved_labels import is_non_wear_name
from bouts.data.recordings import Recording
from bouts.preprocessing.wear import (
    LONG_STILL_COLUMN,
    NOT_STILL,
    STILL_SINCE_COLUMN,
    extend_over_period,
)
from bouts.stage import StageState
from bouts.tasks.postprocessing import FitContext, Postprocessor
from bouts.windows.base import NOT_WORN_COLUMN, WindowBatch, WindowScores


class NonWearLabeller(Postprocessor):
    """Marks the windows of the still periods that `WearMonitor` found too long for a wearer.

    A model that has learned non-wear decides for itself: one with a class of such a name, or with
    a class whose training windows mostly lie in such periods.
    """

    NAME = "non_wear_labeller"
    CHANGES_CLASS = False
    NEEDS_FIT = False
    SWITCH = "not_worn"

    def create_state(self, recording: Recording | None = None) -> StageState | None:
        return None if any(map(is_non_wear_name, self.layout.classes)) else _LabellerState()

    def fit(self, context: FitContext) -> Self | None:
        table, rows = context.table, context.rows
        if (is_long_still := table.columns.get(LONG_STILL_COLUMN)) is None:  # a feature table
            return self
        labels = table.label[rows]
        is_learned = 2 * np.bincount(labels, is_long_still[rows]) > np.bincount(labels)
        return None if is_learned.any() else self


class _LabellerState(StageState):
    def push(self, scores: WindowScores, /) -> Iterable[WindowScores]:
        if (is_long_still := scores.columns.get(LONG_STILL_COLUMN)) is None:
            return (scores,)
        return (scores.add_columns({NOT_WORN_COLUMN: is_long_still}),)


def backdate_long_stillness(batches: Iterable[WindowBatch]) -> Iterator[WindowBatch]:
    """Yield one recording's batches, with each long still period marked from its start.

    A batch is delayed while it ends in a period that may yet become long. A stream cannot wait, so
    its decoder revises bouts instead.
    """
    delayed: deque[tuple[int, WindowBatch]] = deque()
    undecided_ns = NOT_STILL
    for batch in batches:
        if len(batch) and (since_ns := batch.columns.get(STILL_SINCE_COLUMN)) is not None:
            is_long = extend_over_period(since_ns, batch.columns[LONG_STILL_COLUMN])
            batch.columns = {**batch.columns, LONG_STILL_COLUMN: is_long}
            if is_long[0]:
                for _, earlier in delayed:
                    columns = earlier.columns
                    columns[LONG_STILL_COLUMN][columns[STILL_SINCE_COLUMN] == since_ns[0]] = True
            undecided_ns = NOT_STILL if is_long[-1] else int(since_ns[-1])
        delayed.append((undecided_ns, batch))
        while delayed and (undecided_ns == NOT_STILL or delayed[0][0] != undecided_ns):
            yield delayed.popleft()[1]
    yield from (batch for _, batch in delayed)
