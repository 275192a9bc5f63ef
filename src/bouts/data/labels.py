"""Label spans on a recording's clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bouts.core.arrays import Array, Ints
from bouts.core.reserved_labels import NOT_WORN as NOT_WORN
from bouts.core.reserved_labels import UNKNOWN as UNKNOWN

UNLABELLED = ""


def list_output_labels(classes: Sequence[str]) -> tuple[str, ...]:
    """Return the labels that a model of `classes` can write, starting with `classes`."""
    return (*classes, *(name for name in (NOT_WORN, UNKNOWN) if name not in classes))


@dataclass(frozen=True)
class Labels:
    """Labelled intervals [start_ns, end_ns), in order of time and without overlap."""

    start_ns: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    end_ns: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    label: Array = field(default_factory=lambda: np.empty(0, object))

    def __len__(self) -> int:
        return len(self.label)

    @classmethod
    def from_span(cls, label: str, start_ns: int, end_ns: int) -> "Labels":
        """Return labels with one span."""
        return cls(np.array([start_ns]), np.array([end_ns]), np.array([label], object))

    @classmethod
    def concatenate(cls, parts: Sequence["Labels"]) -> "Labels":
        """Return the spans of all `parts`, in the order given."""
        columns = zip(*((part.start_ns, part.end_ns, part.label) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def select(self, rows: Array) -> "Labels":
        """Return the spans at the indices or the mask `rows`."""
        return Labels(self.start_ns[rows], self.end_ns[rows], self.label[rows])

    def find_span_indices(self, time_ns: Ints) -> Ints:
        """Return the index of the span that contains each time, or -1."""
        index = np.searchsorted(self.start_ns, time_ns, side="right") - 1
        return np.where(time_ns < self.end_ns[index], index, -1) if len(self) else index

    def get_labels_at(self, time_ns: Ints) -> Array:
        """Return the label at each time, or UNLABELLED."""
        labels = np.append(self.label, np.array([UNLABELLED], object))
        return labels[self.find_span_indices(time_ns)]

    def rename(self, new_names: Mapping[str, str]) -> "Labels":
        """Return renamed spans; those renamed to UNLABELLED are dropped."""
        label = np.array([new_names.get(name, name) for name in self.label], object)
        return Labels(self.start_ns, self.end_ns, label).merge_adjacent()

    def merge_adjacent(self) -> "Labels":
        """Drop unlabelled spans, and merge touching spans that have the same label."""
        is_labelled = self.label != UNLABELLED
        start_ns = self.start_ns[is_labelled]
        end_ns = self.end_ns[is_labelled]
        label = self.label[is_labelled].astype(object)
        if not len(label):
            return Labels()
        is_break = (label[1:] != label[:-1]) | (start_ns[1:] != end_ns[:-1])
        is_first, is_last = np.append(True, is_break), np.append(is_break, True)
        return Labels(start_ns[is_first], end_ns[is_last], label[is_first])

    def sum_durations_ns(self) -> dict[str, int]:
        """Return the total duration of each label."""
        totals: dict[str, int] = {}
        for label, duration_ns in zip(self.label, self.end_ns - self.start_ns, strict=True):
            totals[label] = totals.get(label, 0) + int(duration_ns)
        return totals
