"""The result of `bouts.summarize`: a table of daily totals, and flags with explanations."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, TypedDict

import numpy as np
import polars as pl

from bouts.core.arrays import Bools, Floats, divide_or_zero
from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.text import format_count
from bouts.data.bursts import BurstSchedule
from bouts.data.labels import NOT_WORN, UNKNOWN
from bouts.summaries import wording
from bouts.summaries.attention import Attention, find_attention
from bouts.summaries.bursts import scale_bursts
from bouts.summaries.days import Bouts, HourlyTotals, format_day
from bouts.summaries.departures import Departures, find_departures
from bouts.summaries.wear import DEFAULT_MIN_WEAR, Wear

# The group's relative change is mentioned in a flag's reason above this value.
_GROUP_CHANGE_REASON_THRESHOLD = 0.1
# A reason gives a relative change only if the baseline is longer than this.
_MIN_RATIO_BASELINE_S = 600
# A reason gives the observed time if it is shorter than this.
_COMPLETE_DAY_S = 22.5 * 3600
_MIN_REASON_UNKNOWN_S = 600


class Flag(TypedDict):
    """A departure of one subject's time in one label from its baseline.

    Attributes
    ----------
    subject, label : str
        The subject and the label.
    day : str or int
        The local ISO date or, for times without dates, the number of days since time zero.
    reason : str
        A sentence that compares the day with the baseline.
    surprise : float
        The signed z-score of the change.
    """

    subject: str
    day: str | int
    label: str
    reason: str
    surprise: float


@dataclass(frozen=True, repr=False)
class Summary:
    """The result of `bouts.summarize`.

    Attributes
    ----------
    bouts : Bouts
        The input bouts as arrays, with overlaps removed.
    hourly_totals : HourlyTotals
        The seconds by subject, day, hour and label.
    wear : Wear
        The wear time and validity by subject and day.
    departures : Departures
        The baselines and anomaly scores by subject, day and behaviour.
    input_notes : tuple of str
        The notes from reading the bouts, which `notes` starts with.
    burst_schedules : dict
        The schedule of each subject whose bouts were scaled from bursts to their periods.

    Examples
    --------
    >>> import bouts
    >>> summary = bouts.summarize(bouts.simulate_herd(cows=6, days=12, lame_from_day=10))
    >>> summary.table.select("subject", "label").row(0)
    ('simulated-1', 'feeding')
    >>> any(flag["subject"] == "simulated-1" for flag in summary.flags)
    True
    """

    bouts: Bouts
    hourly_totals: HourlyTotals
    wear: Wear
    departures: Departures
    input_notes: tuple[str, ...] = ()
    burst_schedules: dict[str, BurstSchedule] = field(default_factory=dict)

    @classmethod
    def from_bouts(cls, bouts: Bouts, min_wear: str = DEFAULT_MIN_WEAR) -> Self:
        """Aggregate bouts by hour, and score each valid day.

        Parameters
        ----------
        bouts : Bouts
            The bouts of all subjects.
        min_wear : str, default "12h"
            The time with a behaviour's label that makes a day valid.

        Returns
        -------
        Summary

        Raises
        ------
        InputError
            If subjects times hours times labels exceeds 200 million, or `min_wear` is invalid.
        """
        bouts, schedules = scale_bursts(bouts)
        totals = HourlyTotals.from_bouts(bouts)
        wear = Wear.from_totals(totals, min_wear)
        return cls(bouts, totals, wear, find_departures(totals, wear.is_valid), (), schedules)

    @cached_property
    def is_assessed(self) -> Bools:
        """Whether a day was valid and had enough valid earlier days, by subject and day."""
        return np.asarray((~np.isnan(self.departures.surprise)).any(axis=2))

    @cached_property
    def table(self) -> pl.DataFrame:
        """One row per subject, day with data, and label other than `not_worn`.

        The columns are `subject`, `day`, `label`, `duration_s`, `share` (of `wear_s`), `bouts`,
        `mean_bout_s`, `observed_s` (equal to `wear_s`), `expected_s`, `surprise` (a z-score),
        `flagged`, and the day's `wear_s`, `not_worn_s`, `unknown_s` and `valid`. `bouts` and
        `mean_bout_s` assign an entire bout to the day on which it starts. `expected_s` and
        `surprise` are null if the day was not assessed, and for `unknown`.
        """
        bouts, totals, wear = self.bouts, self.hourly_totals, self.wear
        labels = [label for label in bouts.labels if label != NOT_WORN]
        daily_s = np.dstack([totals.seconds.sum(axis=2), wear.unknown_s])[..., : len(labels)]
        shape = daily_s.shape
        bouts = bouts.select_rows(bouts.label < len(labels))
        start_day_index = totals.days.searchsorted(bouts.compute_start_days())
        bout_cells = np.ravel_multi_index((bouts.subject, start_day_index, bouts.label), shape)
        bout_s = (bouts.end_ns - bouts.start_ns) / SECOND_NS
        bout_counts = np.bincount(bout_cells, minlength=daily_s.size).reshape(shape)
        total_bout_s = np.bincount(bout_cells, bout_s, daily_s.size).reshape(shape)
        has_rows = wear.has_data | bout_counts.any(axis=2)
        cells = np.nonzero(np.broadcast_to(has_rows[..., None], shape))
        subject_index, day_index, label_index = cells
        day_cells = subject_index, day_index
        wear_s = wear.wear_s[day_cells]
        mean_bout_s = divide_or_zero(total_bout_s[cells], bout_counts[cells])
        departures = self.departures
        padding = ((0, 0), (0, 0), (0, 1))  # for `unknown`, which is not scored
        expected_s, surprise = (
            np.pad(values, padding, constant_values=np.nan)[cells]
            for values in (departures.baseline_s * departures.group_factor, departures.surprise)
        )
        columns = {
            "subject": pl.Series(bouts.subjects).gather(subject_index),
            "day": self._convert_days(pl.Series(totals.days[day_index])),
            "label": pl.Series(labels, dtype=pl.String).gather(label_index),
            "duration_s": daily_s[cells].round(6),
            "share": divide_or_zero(daily_s[cells], wear_s),
            "bouts": bout_counts[cells],
            "mean_bout_s": np.where(bout_counts[cells], mean_bout_s, np.nan),
            "observed_s": wear_s,
            "expected_s": expected_s,
            "surprise": surprise,
            "flagged": np.pad(departures.is_flagged, padding)[cells],
            **{name: values[day_cells] for name, values in wear.get_columns().items()},
        }
        return pl.DataFrame(columns).fill_nan(None)

    @cached_property
    def wear_table(self) -> pl.DataFrame:
        """One row per subject and day, including the days without data.

        The columns are `subject`, `day`, `wear_s`, `not_worn_s`, `unknown_s` (a part of `wear_s`),
        `valid`, `assessed` and `flagged`.
        """
        stopped = {item["subject"] for item in self.attention if item["kind"] == "stopped"}
        frame = self.wear.tabulate_calendar(
            np.array([name in stopped for name in self.bouts.subjects]),
            assessed=self.is_assessed,
            flagged=np.asarray(self.departures.is_flagged.any(axis=2)),
        )
        subjects = pl.Series("subject", self.bouts.subjects).gather(frame["subject"])
        return frame.with_columns(subjects, self._convert_days(frame["day"]))

    @cached_property
    def label_table(self) -> pl.DataFrame:
        """One row per label, over all subjects. Nothing is scaled to 24 hours.

        The columns are `label`, `duration_s`, `share` (of the wear time), and the means
        `valid_day_s` and `valid_day_bouts` of the valid days, which are null if there are none.
        """
        return self.table.group_by("label", maintain_order=True).agg(
            pl.sum("duration_s"),
            share=(pl.sum("duration_s") / pl.sum("wear_s")).fill_nan(None),
            valid_day_s=pl.col("duration_s").filter("valid").mean(),
            valid_day_bouts=pl.col("bouts").filter("valid").mean(),
        )

    @cached_property
    def attention(self) -> list[Attention]:
        """The subjects who need a look now, as dicts of `subject`, `kind` and `reason`."""
        return find_attention(self)

    @cached_property
    def flags(self) -> list[Flag]:
        """The departures by day, as dicts of `subject`, `day`, `label`, `reason` and `surprise`."""
        flagged_cells = np.argwhere(self.departures.is_flagged.swapaxes(0, 1)).tolist()
        return [
            Flag(
                subject=self.bouts.subjects[subject],
                day=self.format_day(day),
                label=self.bouts.labels[label],
                reason=self._format_reason(subject, day, label),
                surprise=float(self.departures.surprise[subject, day, label]),
            )
            for day, subject, label in flagged_cells
        ]

    @cached_property
    def notes(self) -> list[str]:
        """Remarks on the input, the time zone, unassessed days and changes of the entire group."""
        return [*self.input_notes, *wording.build_notes(self)]

    def format_day(self, day_index: int) -> str | int:
        """Format a day as in `flags`.

        Parameters
        ----------
        day_index : int
            An index into `hourly_totals.days`.

        Returns
        -------
        str or int
            The local ISO date or, for times without dates, the number of days since time zero.
        """
        return format_day(self.hourly_totals.days[day_index], self.bouts.clock)

    def format_summary(self) -> str:
        """State how many subjects need a look, and how many days were assessed.

        Returns
        -------
        str
            Up to three sentences.
        """
        return f"{wording.format_headline(self)} {wording.format_coverage(self)}"

    def to_dict(self) -> dict[str, object]:
        """Convert the result to built-in types.

        Returns
        -------
        dict
            The keys `summary`, `attention`, `flags`, `notes`, `min_wear_s`, and the rows of
            `label_table`, `wear_table` and `table` as `labels`, `wear` and `days`.
        """
        return {
            "summary": self.format_summary(),
            "attention": self.attention,
            "flags": self.flags,
            "notes": self.notes,
            "min_wear_s": self.wear.min_wear_s,
            "labels": self.label_table.to_dicts(),
            "wear": self.wear_table.to_dicts(),
            "days": self.table.to_dicts(),
        }

    def __repr__(self) -> str:
        reasons = [*wording.list_data_problems(self), *(flag["reason"] for flag in self.flags)]
        return "\n".join([self.format_summary(), *reasons, wording.format_wear(self), *self.notes])

    def _repr_html_(self) -> str:
        from bouts.plotting.html import render_html

        flags = [
            {key: value for key, value in flag.items() if key != "surprise"}
            for flag in reversed(self.flags)
        ]
        mean_hours = self.compute_valid_day_means_s() / 3600
        names = [f"{label} (h)" for label in (*self.bouts.behaviours, UNKNOWN)]
        daily_means = pl.DataFrame(
            [
                pl.Series("subject", self.bouts.subjects, pl.String),
                pl.Series("valid days", self.wear.is_valid.sum(axis=1)),
                *map(pl.Series, names, mean_hours.T),
            ]
        ).fill_nan(None)
        tables = {"Flags, latest first": pl.DataFrame(flags), "Mean per valid day": daily_means}
        lines = [wording.format_wear(self), *self.notes, *wording.list_data_problems(self)]
        return render_html(self.format_summary(), lines, tables)

    def compute_valid_day_means_s(self) -> Floats:
        """Average each subject's valid days.

        Returns
        -------
        numpy.ndarray
            Shape (subjects, behaviours + 1), with `unknown` last. NaN without a valid day.
        """
        daily_s = np.dstack([self.hourly_totals.seconds.sum(axis=2), self.wear.unknown_s])
        is_valid = self.wear.is_valid[..., None]
        day_counts = is_valid.sum(axis=1)
        means_s = divide_or_zero((daily_s * is_valid).sum(axis=1), day_counts)
        return np.where(day_counts, means_s, np.nan)

    def _convert_days(self, days: pl.Series) -> pl.Series:
        return days.cast(pl.Date) if self.bouts.clock.dated else days

    def _format_reason(self, subject: int, day: int, label: int) -> str:
        duration_s = self.hourly_totals.seconds[subject, day, :, label].sum()
        observed_s, unknown_s = self.wear.wear_s[subject, day], self.wear.unknown_s[subject, day]
        baseline_s = self.departures.baseline_s[subject, day, label]
        group_change = self.departures.group_factor[subject, day, label] - 1
        day_count = int(self.departures.baseline_day_count[subject, day])
        reason = (
            f"{self.bouts.subjects[subject]} had {format_duration(duration_s * SECOND_NS)} of "
            f"{self.bouts.labels[label]} on {self.format_day(day)}, against a usual "
            f"{format_duration(baseline_s * SECOND_NS)} over "
            f"{format_count(day_count, 'recent day')}"
        )
        if baseline_s > _MIN_RATIO_BASELINE_S:
            reason += f" ({wording.format_change(duration_s / baseline_s - 1)})"
        if observed_s < _COMPLETE_DAY_S:
            reason += f", in the {format_duration(observed_s * SECOND_NS)} that were observed"
        if unknown_s > _MIN_REASON_UNKNOWN_S:
            reason += f", besides {format_duration(unknown_s * SECOND_NS)} of unknown time"
        if abs(group_change) > _GROUP_CHANGE_REASON_THRESHOLD:
            reason += f", while the others' was {wording.format_change(group_change)}"
        return f"{reason}."
