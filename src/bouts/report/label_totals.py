"""The time that a prediction gave each label, for the printed summary, the JSON and the report."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.notes import make_list_note
from bouts.core.reserved_labels import NOT_WORN, UNKNOWN
from bouts.core.text import format_count, format_recording_name, join_names
from bouts.data.dataset import Dataset
from bouts.report.findings import ATTENTION_SEVERITY, format_percent, sum_durations
from bouts.tasks.base import Decision

_UNKNOWN_CAUSES = (
    "The sensor may have another placement, species or unit, or the behaviour may be one that the "
    "model never learned. The other labels there may be wrong too: train on data like this."
)


class LabelTotals:
    """The duration of each label in each recording of a prepared dataset, and its bout count."""

    def __init__(self, data: Dataset, labels: Sequence[str]) -> None:
        self._data, self._labels = data, labels
        self._durations_ns = [Counter[str]() for _ in data]
        self.bout_counts = Counter[str]()

    def add_decisions(self, recording_index: int, decisions: Sequence[Decision]) -> None:
        """Add a recording's newly completed bouts."""
        for bout in decisions:
            label = self._labels[bout.label]
            self._durations_ns[recording_index][label] += int(bout.end_ns - bout.start_ns)
            self.bout_counts[label] += 1

    def get_durations_s(
        self, index: int | None = None
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Return the seconds of the behaviours, longest first, and of `unknown` and `not_worn`.

        They are those of the recording at `index`, or by default of all.
        """
        parts = self._durations_ns if index is None else [self._durations_ns[index]]
        behaviours_s = {label: ns / SECOND_NS for label, ns in sum_durations(parts).items()}
        return behaviours_s, {label: behaviours_s.pop(label, 0.0) for label in (UNKNOWN, NOT_WORN)}

    def get_unknown_fraction(self, index: int | None = None) -> float:
        """Return the fraction of the worn time that is `unknown`."""
        behaviours_s, reserved_s = self.get_durations_s(index)
        unknown_s = reserved_s[UNKNOWN]
        return unknown_s and unknown_s / (unknown_s + sum(behaviours_s.values()))

    def format_unknown_warning(self) -> str | None:
        """Return a warning that names the recordings in which much of the time is `unknown`."""
        fractions = [(self.get_unknown_fraction(i), item) for i, item in enumerate(self._data)]
        names = [
            f"{format_recording_name(item.subject, item.name)} ({format_percent(fraction)})"
            for fraction, item in sorted(fractions, key=lambda pair: -pair[0])
            if fraction >= ATTENTION_SEVERITY
        ]
        if not names:
            return None
        prefix = (
            f"Much of {format_count(len(names), 'recording')} is unlike the model's training data, "
            f"and is labelled {UNKNOWN}: "
        )
        return make_list_note(prefix, names, f". {_UNKNOWN_CAUSES}")

    def format_summary(self) -> list[str]:
        """Return a sentence on the behaviours, and one on the labelled time without a behaviour."""
        behaviours_s, reserved_s = self.get_durations_s()
        total_s = sum(behaviours_s.values()) + sum(reserved_s.values())

        def format_parts(durations_s: dict[str, float]) -> str:
            parts = (
                f"{label} {format_duration(time_s * SECOND_NS)} "
                f"({format_percent(time_s / total_s)})"
                for label, time_s in durations_s.items()
                if time_s
            )
            return join_names(parts, 12)

        lines = [f"Behaviours: {format_parts(behaviours_s) or 'none'}."]
        if any(reserved_s.values()):
            lines.append(f"No behaviour: {format_parts(reserved_s)}.")
        return lines

    def to_dict(self) -> dict[str, Any]:
        """Return the totals, and in `recordings` those of each recording, as JSON values."""

        def make_record(index: int | None) -> dict[str, Any]:
            behaviours_s, reserved_s = self.get_durations_s(index)
            reserved = {f"{label}_s": time_s for label, time_s in reserved_s.items()}
            return {"behaviours_s": behaviours_s, **reserved}

        recordings = [
            {"subject": recording.subject, "recording": recording.name, **make_record(index)}
            for index, recording in enumerate(self._data)
            if self._durations_ns[index]
        ]
        return make_record(None) | {"recordings": recordings}
