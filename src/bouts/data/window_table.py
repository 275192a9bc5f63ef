"""The window table: all that fitting, splitting and scoring need of a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Array, Bools, Floats, Ints
from bouts.data.labels import Labels, list_output_labels
from bouts.data.recordings import Recording

# The column that is True for a window that extends past its segment. Such a window decides a part
# of the bouts table, but tables and scores of windows omit it.
EDGE_COLUMN = "is_edge"
# The column that a postprocessor adds to say how far it moved the start of each window's label.
BOUNDARY_SHIFT_COLUMN = "boundary_shift_ns"


class AugmentedWindows(NamedTuple):
    """Features of transformed windows, which are trained on with `source_rows` and never tested."""

    source_rows: Ints
    features: Floats


@dataclass(frozen=True, kw_only=True)
class WindowTable:
    """One row per window, in order of recording and time.

    `recording` indexes `recordings`, and also `observed` (the segments), `truth` (the label spans)
    and a detector's `target_spans`. Those are kept beside the rows, so that time without a window
    can still be scored. `segment` counts the segments within a recording.

    A row's prediction fills [label_start_ns, label_end_ns) of the bouts table. These intervals
    cover each segment that has a row.

    `label` indexes `classes`, and is -1 for an unlabelled window. A window's features depend on
    the input from `context_start_ns` to `decided_ns`, which is what splits purge by. Predictions
    matter in the rows that are `is_scored`, and scores by window pool those in `is_headline`.
    `columns` holds the windower's further arrays. Subjects are not independent if they share their
    history, as districts share an epidemic.
    """

    recording: Ints
    segment: Ints
    start_ns: Ints
    end_ns: Ints
    anchor_ns: Ints
    label_start_ns: Ints
    label_end_ns: Ints
    context_start_ns: Ints
    decided_ns: Ints
    features: Floats
    feature_names: tuple[str, ...]
    columns: Mapping[str, Array] = field(default_factory=dict)
    recordings: tuple[Recording, ...]
    observed: tuple[Labels, ...]
    has_independent_subjects: bool = True
    augmented: AugmentedWindows | None = None

    classes: tuple[str, ...] = ()
    label: Ints
    weight: Floats
    is_scored: Bools
    is_headline: Bools
    truth: tuple[Labels, ...] = ()
    target_spans: tuple[Labels, ...] = ()

    def __len__(self) -> int:
        return len(self.recording)

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that a prediction indexes: `classes`, `not_worn` and `unknown`."""
        return list_output_labels(self.classes)

    @cached_property
    def subjects(self) -> tuple[str, ...]:
        """The subjects' names, in order of first appearance."""
        return tuple(dict.fromkeys(recording.subject for recording in self.recordings))

    @cached_property
    def subject_of_recording(self) -> Ints:
        """Each recording's index in `subjects`."""
        indices = {subject: index for index, subject in enumerate(self.subjects)}
        return np.array([indices[recording.subject] for recording in self.recordings])

    @property
    def subject(self) -> Ints:
        """Each row's index in `subjects`."""
        return self.subject_of_recording[self.recording]

    def get_rows(self, recording: int) -> slice:
        """Return the rows of the recording with that index."""
        return slice(*np.searchsorted(self.recording, [recording, recording + 1]))

    def get_features(self, rows: Ints) -> Floats:
        """Return the features of the ascending `rows`, without a copy if those are all rows."""
        return self.features if len(rows) == len(self) else self.features[rows]

    def shift_boundaries(self, shift_ns: Ints) -> "WindowTable":
        """Return the table with each row's label start moved, and so the end of the row before."""
        return replace(
            self,
            label_start_ns=self.label_start_ns + shift_ns,
            label_end_ns=self.label_end_ns + np.roll(shift_ns, -1),
        )

    def split_by_recording(self, values: Array) -> list[Array]:
        """Divide an array with one element per row into one array per recording."""
        return np.split(values, self.recording.searchsorted(np.arange(1, len(self.recordings))))

    def without_samples(self) -> "WindowTable":
        """Return a table whose recordings have only metadata, for sending to another process."""
        return replace(self, recordings=tuple(r.without_samples() for r in self.recordings))

    def find_segment_edges(self, rows: Ints) -> Ints:
        """Return the index in `rows` of each consecutive sequence's start, then `len(rows)`."""
        is_first = np.diff(rows, prepend=-2) != 1
        is_first[1:] |= (np.diff(self.recording[rows]) != 0) | (np.diff(self.segment[rows]) != 0)
        return np.append(np.flatnonzero(is_first), len(rows))

    def add_unlabelled_rows(self, rows: Ints) -> Ints:
        """Return the labelled `rows`, together with the unlabelled rows that follow each."""
        last_labelled = np.maximum.accumulate(np.where(self.label >= 0, np.arange(len(self)), 0))
        return np.flatnonzero(np.isin(last_labelled, rows))
