"""A table row for each recording or subject, ordered by how unusual it is. It draws no figures."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bouts.core.text import format_count, make_natural_key

# A finding of this severity or more needs a look. For lost time, it is the fraction of the time.
ATTENTION_SEVERITY = 0.2
_MIN_REPORTED_SEVERITY = 0.05
_MIN_COMPARED_ROWS = 3
# An outlier's labels differ from the median's for this fraction of the time or more, and by
# _OUTLIER_RATIO times as much as those of the median row do.
_MIN_OUTLIER_DISTANCE = 0.3
_OUTLIER_RATIO = 2


class Finding(NamedTuple):
    """A sentence on a recording. `severity` orders findings, and is at most 2."""

    severity: float
    text: str


@dataclass(kw_only=True)
class OverviewRow:
    """One recording or subject.

    Attributes
    ----------
    index : int or None
        The recording's index in the dataset; None for a subject or an excluded recording.
    labels_s, other_s : mapping of str to float
        The seconds of each behaviour, and those of each kind of time without one.
    tiebreaker : float
        Orders rows of equal severity, highest first.
    """

    subject: str
    name: str
    index: int | None = None
    labels_s: Mapping[str, float] = field(default_factory=dict)
    other_s: Mapping[str, float] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    tiebreaker: float = 0

    @property
    def duration_s(self) -> float:
        """The total of `labels_s` and `other_s`."""
        return sum(self.labels_s.values()) + sum(self.other_s.values())

    @property
    def severity(self) -> float:
        """The highest severity of the findings."""
        return max((finding.severity for finding in self.findings), default=0)

    @property
    def needs_attention(self) -> bool:
        """Whether a finding reaches `ATTENTION_SEVERITY`."""
        return self.severity >= ATTENTION_SEVERITY

    def add_fraction_finding(self, fraction: float, template: str, weight: float = 1) -> None:
        """Add `template` with `fraction` as a percentage, unless the fraction is negligible."""
        if fraction >= _MIN_REPORTED_SEVERITY:
            severity = fraction * (weight if fraction >= ATTENTION_SEVERITY else 1)
            self.findings.append(Finding(severity, template.format(format_percent(fraction))))


def format_percent(fraction: float) -> str:
    """Format `fraction` without rounding a part to nothing or to the total."""
    if 0 < fraction < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < fraction < 1 - 1e-9 else f"{fraction:.0%}"


def sum_durations(durations: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Return the total of each key, longest first."""
    totals = Counter[str]()
    for durations_s in durations:
        totals.update(durations_s)
    return dict(totals.most_common())


def add_label_outliers(rows: Sequence[OverviewRow]) -> None:
    """Add a finding to each row whose labels are far from the median of all rows.

    The distance is the total variation between the fractions of labelled time. It is also each
    row's `tiebreaker`.
    """
    rows = [row for row in rows if sum(row.labels_s.values())]
    if len(rows) < _MIN_COMPARED_ROWS:
        return
    labels = list(sum_durations(row.labels_s for row in rows))
    fractions = np.array([[row.labels_s.get(label, 0.0) for label in labels] for row in rows])
    fractions /= fractions.sum(axis=1, keepdims=True)
    medians = np.median(fractions, axis=0)
    distances = abs(fractions - medians).sum(axis=1) / 2
    threshold = max(_MIN_OUTLIER_DISTANCE, _OUTLIER_RATIO * float(np.median(distances)))
    # If each recording is a clip of one label, a different label is nothing unusual.
    are_clips = np.mean(fractions.max(axis=1) > 0.95) > 0.5
    for row, row_fractions, distance in zip(rows, fractions, distances.tolist(), strict=True):
        row.tiebreaker = distance
        if distance >= threshold and not are_clips:
            index = int(abs(row_fractions - medians).argmax())
            text = (
                f"Unlike the others: {labels[index]} is {format_percent(row_fractions[index])} of "
                f"its labelled time, against a median of {format_percent(medians[index])}."
            )
            row.findings.append(Finding(distance, text))


def rank_rows(rows: Iterable[OverviewRow]) -> list[OverviewRow]:
    """Return `rows` with the most unusual first, and sort the findings of each likewise."""
    rows = sorted(rows, key=lambda row: make_natural_key((row.subject, row.name)))
    for row in rows:
        row.findings.sort(key=lambda finding: -finding.severity)
    return sorted(rows, key=lambda row: (-row.severity, -row.tiebreaker))


def group_by_subject(rows: Sequence[OverviewRow]) -> list[OverviewRow]:
    """Return a ranked row for each subject, or nothing if those would not add to `rows`."""
    groups: dict[str, list[OverviewRow]] = {}
    for row in rows:
        groups.setdefault(row.subject, []).append(row)
    if len(groups) in (1, len(rows)):
        return []
    subject_rows = []
    for subject, members in groups.items():
        row = OverviewRow(
            subject=subject,
            name=subject,
            labels_s=sum_durations(member.labels_s for member in members),
            other_s=sum_durations(member.other_s for member in members),
        )
        if text := format_attention(members):
            row.findings.append(Finding(max(member.severity for member in members), text))
        subject_rows.append(row)
    add_label_outliers(subject_rows)
    return rank_rows(subject_rows)


def format_attention(rows: Sequence[OverviewRow]) -> str:
    """Return a sentence that counts the recordings which need a look, or "" if none does."""
    if not (count := sum(row.needs_attention for row in rows)):
        return ""
    return f"{count:,} of {format_count(len(rows), 'recording')} need{'s' * (count == 1)} a look."
