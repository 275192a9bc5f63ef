"""Renaming, merging and ignoring labels: the `[labels]` table of a recipe."""

import numpy as np
from pydantic import Field

from bouts.core.durations import parse_duration_ns
from bouts.core.errors import warn
from bouts.core.remedies import format_setting
from bouts.core.settings import Duration, Names, Settings
from bouts.core.text import clean_text, is_letter_code, join_names, match_name, normalize_label
from bouts.data.dataset import Dataset
from bouts.data.labels import UNLABELLED, Labels


def _match_label(label: str, pattern: str) -> bool:
    return label == pattern if is_letter_code(pattern) else match_name(label, pattern)


class LabelMapping(Settings):
    """Names other than letter codes match in any letter case, and `*` matches any text.

    `between` labels the intervals between two spans, up to the duration `between_up_to`.
    """

    rename: dict[str, str] = Field(default_factory=dict)
    ignore: Names = ()
    keep: Names = ()
    between: str | None = None
    between_up_to: Duration = "6h"

    def apply(self, labels: Labels) -> Labels:
        """Return the mapped label spans."""
        if self.between:
            gaps_ns = labels.start_ns[1:] - labels.end_ns[:-1]
            rows = np.flatnonzero(
                (gaps_ns > 0) & (gaps_ns <= parse_duration_ns(self.between_up_to))
            )
            labels = Labels(
                np.insert(labels.start_ns, rows + 1, labels.end_ns[rows]),
                np.insert(labels.end_ns, rows + 1, labels.start_ns[rows + 1]),
                np.insert(labels.label, rows + 1, clean_text(self.between)),
            )
        return labels.rename({name: self.map_name(name) for name in set(labels.label)})

    def map_name(self, name: str) -> str:
        """Apply the last matching rename; `ignore` matches the old or the new name."""
        matches = [new for pattern, new in self.rename.items() if _match_label(name, pattern)]
        new_name = clean_text(matches[-1]) if matches else name
        if any(_match_label(text, pattern) for text in (name, new_name) for pattern in self.ignore):
            return UNLABELLED
        is_kept = not self.keep or any(_match_label(new_name, pattern) for pattern in self.keep)
        return new_name if is_kept else UNLABELLED

    def warn_of_unused_names(self, data: Dataset) -> None:
        """Warn of names that match no label in `data`, and of labels that `keep` excludes."""
        names = {name for item in data for name in (*item.labels.label, *item.points.label)}
        present = set(map(normalize_label, [*names, self.between or "", *self.rename.values()]))
        patterns = (*self.rename, *self.ignore)
        if unused := [p for p in patterns if normalize_label(p) not in present and "*" not in p]:
            warn(f"There are no such labels to rename or ignore: {join_names(unused)}.")
        without_keep = self.model_copy(update={"keep": ()})
        if excluded := sorted(
            n for n in names if without_keep.map_name(n) and not self.map_name(n)
        ):
            warn(
                f"Excluded, as the recipe keeps only {join_names(self.keep)}: "
                f"{join_names(excluded)}. To use one, rename it, as in "
                f"{format_setting('labels.rename.OLD', 'NEW')}."
            )
