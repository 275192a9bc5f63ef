"""Merging windows into bouts, and revising the bouts of a device that turns out to be unworn."""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Floats, Ints, find_run_starts
from bouts.data.labels import NOT_WORN, list_output_labels
from bouts.preprocessing.wear import (
    NOT_STILL,
    STILL_SINCE_COLUMN,
    extend_over_period,
)
from bouts.tasks.base import Decoder, choose_labels
from bouts.windows.base import NOT_WORN_COLUMN, WindowScores

# Probabilities are summed as integers in this unit, so that the sum is independent of chunking.
_PROBABILITY_SCALE = 1 << 30


class DecodedBout(NamedTuple):
    """A maximal interval with one predicted label."""

    start_ns: int
    end_ns: int
    label: int
    decided_ns: int
    probability_sum: int
    window_count: int

    @property
    def confidence(self) -> float:
        """The mean probability of the label over the bout's windows."""
        return self.probability_sum / self.window_count / _PROBABILITY_SCALE


class BoutMerger:
    """Merges windows into bouts. A segment's first and last bout extend to its edges."""

    def __init__(self) -> None:
        self.open_bout: DecodedBout | None = None

    def merge(self, scores: WindowScores, labels: Ints, confidence: Floats) -> list[DecodedBout]:
        """Return the bouts that the windows of `scores` complete."""
        times, segment, bout = scores.times, scores.segment, self.open_bout
        scaled = (confidence * _PROBABILITY_SCALE).astype(np.int64)
        completed = []
        for start, stop in pairwise([*find_run_starts(labels).tolist(), len(labels)]):
            label = int(labels[start])
            if bout is None:
                bout = DecodedBout(segment.start_ns, 0, label, 0, 0, 0)
            elif bout.label != label:
                boundary_ns = int(times.label_start_ns[start])
                completed.append(bout._replace(end_ns=boundary_ns))
                bout = DecodedBout(boundary_ns, 0, label, 0, 0, 0)
            bout = DecodedBout(
                start_ns=bout.start_ns,
                end_ns=int(times.label_end_ns[stop - 1]),
                label=label,
                decided_ns=int(times.decided_ns[stop - 1]),
                probability_sum=bout.probability_sum + int(scaled[start:stop].sum()),
                window_count=bout.window_count + stop - start,
            )
        if bout and segment.observed_until_ns is not None:
            bout = bout._replace(end_ns=segment.observed_until_ns)
        if bout and segment.end_ns is not None:
            completed.append(bout._replace(end_ns=segment.end_ns))
            bout = None
        self.open_bout = bout
        return [bout for bout in completed if bout.end_ns > bout.start_ns]


class _Hypothesis(NamedTuple):
    """One interpretation of the current stillness, and the bouts that it has completed."""

    merger: BoutMerger
    bouts: list[DecodedBout]


class BoutDecoder(Decoder):
    """Labels each window and merges the windows into bouts.

    While the device is still, but not yet for long enough to count as unworn, both outcomes are
    decoded, and neither's bouts are returned. So a returned bout is never revised.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._not_worn_label = list_output_labels(classes).index(NOT_WORN)
        self._worn = _Hypothesis(BoutMerger(), [])
        self._not_worn: _Hypothesis | None = None
        self._still_since_ns = NOT_STILL

    @property
    def provisional(self) -> list[DecodedBout]:
        merger, bouts = self._worn
        return [*bouts, merger.open_bout] if merger.open_bout else list(bouts)

    @property
    def current(self) -> DecodedBout | None:
        return self._worn.merger.open_bout

    def push(self, scores: WindowScores, /) -> list[DecodedBout]:
        if NOT_WORN_COLUMN not in scores.columns:
            return self._merge(scores)
        since_ns = scores.columns[STILL_SINCE_COLUMN]
        is_not_worn = extend_over_period(since_ns, scores.columns[NOT_WORN_COLUMN])
        scores = scores.add_columns({NOT_WORN_COLUMN: is_not_worn})
        if not len(scores):
            return self._postpone(scores) if self._not_worn else self._merge(scores)
        is_continued = since_ns[0] == self._still_since_ns
        is_undecided = since_ns[-1] != NOT_STILL and not is_not_worn[-1]
        if is_continued and is_undecided and since_ns[-1] == since_ns[0]:
            return self._postpone(scores)
        bouts = self._settle(is_not_worn=bool(is_continued and is_not_worn[0]))
        if not is_undecided:
            return bouts + self._merge(scores)
        decided, undecided = scores.split(int((since_ns == since_ns[-1]).argmax()))
        bouts += self._merge(decided)
        self._still_since_ns = int(since_ns[-1])
        self._not_worn = _Hypothesis(copy(self._worn.merger), [])
        return bouts + self._postpone(undecided)

    def advance(self, time_ns: int) -> list[DecodedBout]:
        """A caller who reports a gap expects its bouts, even if the stillness goes on after it."""
        return [] if self.current else self.close()

    def close(self) -> list[DecodedBout]:
        return self._settle(is_not_worn=False)

    def _merge(self, scores: WindowScores) -> list[DecodedBout]:
        labels, confidence = choose_labels(self._classes, scores.probabilities, scores.columns)
        return self._worn.merger.merge(scores, labels, confidence)

    def _postpone(self, scores: WindowScores) -> list[DecodedBout]:
        assert self._not_worn is not None
        self._worn.bouts.extend(self._merge(scores))
        merger, bouts = self._not_worn
        labels = np.full(len(scores), self._not_worn_label)
        bouts += merger.merge(scores, labels, np.zeros(len(scores)))
        return []

    def _settle(self, *, is_not_worn: bool) -> list[DecodedBout]:
        """Keep one hypothesis about the current stillness, and return its bouts."""
        merger, bouts = self._not_worn if is_not_worn and self._not_worn else self._worn
        self._worn, self._not_worn = _Hypothesis(merger, []), None
        self._still_since_ns = NOT_STILL
        return bouts
