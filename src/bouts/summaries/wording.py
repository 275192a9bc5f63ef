"""The sentences of a summary, which the command, the report and notebooks share."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bouts.core.arrays import divide_or_zero
from bouts.core.clock import get_fixed_offset_ns
from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.remedies import format_argument, format_read_option
from bouts.core.text import format_count, join_names
from bouts.summaries.attention import classify_early_ends
from bouts.summaries.departures import (
    MIN_BASELINE_DAYS,
    MIN_BASELINE_DAYS_IN_GROUP,
    MIN_GROUP_SIZE,
)

if TYPE_CHECKING:
    from bouts.summaries.summary import Summary

# The group's relative change gets a note above this value.
_GROUP_CHANGE_NOTE_THRESHOLD = 0.25
_MAX_GROUP_NOTES = 10


def format_headline(summary: "Summary") -> str:
    """Return the judgement. It never says that nobody needs a look if nobody was assessed."""
    subjects = format_count(len(summary.bouts.subjects), "subject")
    if not summary.wear.is_valid.any():
        min_wear = format_hours(summary.wear.min_wear_s)
        return f"No day is valid, which takes {min_wear} of wear, so no daily pattern was assessed."
    if count := len(summary.attention):
        names = summary.bouts.subjects
        who = names[0] if len(names) == 1 else f"{count:,} of {subjects}"
        return f"{who} need{'s' * (count == 1)} a look{_format_as_of(summary)}."
    if not summary.is_assessed.any():
        return f"There are too few valid days to detect departures in {subjects}."
    flagged_count = len({flag["subject"] for flag in summary.flags})
    if flagged_count:
        return (
            f"{flagged_count:,} of {subjects} departed from their pattern on earlier days, most "
            f"recently on {_format_day_name(summary.flags[-1]['day'])}."
        )
    assessed_count = summary.wear_table["assessed"].sum()
    return (
        f"No departure was found, but only {assessed_count:,} of {_count_days(summary)} could be "
        "assessed."
    )


def format_coverage(summary: "Summary") -> str:
    """Return the numbers of valid, assessed and flagged days."""
    valid, assessed, flagged = (
        summary.wear_table.select("valid", "assessed", "flagged").sum().row(0)
    )
    return (
        f"Of {_count_days(summary)}, {valid:,} {'is' if valid == 1 else 'are'} valid, {assessed:,} "
        f"{'was' if assessed == 1 else 'were'} assessed and {flagged:,} "
        f"{'is' if flagged == 1 else 'are'} flagged."
    )


def format_wear(summary: "Summary") -> str:
    """Return the total wear time, and the rule for a valid day."""
    wear = summary.wear
    worn, unknown, not_worn, min_wear = (
        format_hours(float(np.sum(duration_s)))
        for duration_s in (wear.wear_s, wear.unknown_s, wear.not_worn_s, wear.min_wear_s)
    )
    text = f"The bouts cover {worn} of wear time"
    if wear.unknown_s.any():
        text += f", of which {unknown} is unknown: the model named no behaviour"
    if wear.not_worn_s.any():
        text += f". Another {not_worn} was not worn, and is left out"
    return f"{text}. A day is valid if it has {min_wear} of wear time that is not unknown."


def list_data_problems(summary: "Summary") -> list[str]:
    """Return the reasons for a look other than flags, unless the headline covers them all."""
    if not summary.wear.is_valid.any():
        return []
    return [item["reason"] for item in summary.attention if item["kind"] != "flagged"]


def build_notes(summary: "Summary") -> list[str]:
    """Return the notes on bursts, overlaps, the time zone, unassessed days and the group."""
    bouts, notes = summary.bouts, _describe_bursts(summary)
    if bouts.overlap_ns > SECOND_NS:
        overlap = format_duration(bouts.overlap_ns)
        notes.append(f"A subject's bouts overlap for {overlap}, which was counted once.")
    if any(zone and get_fixed_offset_ns(zone) == 0 for zone in bouts.zones):
        option = format_read_option("timezone", "Europe/Paris", "summarize")
        scope = "Days" if len(bouts.zones) == 1 else "Some days"
        notes.append(f"{scope} are in UTC. For local days, use {option}.")
    notes += _describe_unassessed_days(summary)
    is_finished = classify_early_ends(summary)[1]
    if is_finished.any():
        names = join_names(bouts.subjects[index] for index in np.flatnonzero(is_finished))
        notes.append(f"These subjects' data ended before the latest recordings began: {names}.")
    departures = summary.departures
    is_scored = ~np.isnan(departures.surprise)
    group_change = divide_or_zero(
        np.where(is_scored, departures.group_factor - 1, 0).sum(axis=0), is_scored.sum(axis=0)
    )
    changed_cells = np.argwhere(np.abs(group_change) > _GROUP_CHANGE_NOTE_THRESHOLD)
    return notes + [
        f"On {summary.format_day(day)} the whole group's {bouts.labels[label]} was "
        f"{format_change(group_change[day, label])}, which flags nobody."
        for day, label in changed_cells[-_MAX_GROUP_NOTES:]
    ]


def format_change(fraction: float) -> str:
    """Return `up 20%` or `down 20%`."""
    return f"{'up' if fraction > 0 else 'down'} {abs(fraction):.0%}"


def format_hours(duration_s: float) -> str:
    """Format a total in hours rather than days, or in a smaller unit if it is under 2 hours."""
    if duration_s < 7200:
        return format_duration(duration_s * SECOND_NS)
    return f"{duration_s / 3600:,.1f}".removesuffix(".0") + " h"


def _describe_bursts(summary: "Summary") -> list[str]:
    if not (schedules := summary.burst_schedules):
        return []
    duration, period = map(format_duration, np.median(list(schedules.values()), axis=0))
    return [
        f"{join_names(schedules)} {'has' if len(schedules) == 1 else 'have'} bursts of {duration} "
        f"every {period}. Each burst stands for the time until the next is due, so durations and "
        "wear time are estimates, and bouts shorter than that period are not measured."
    ]


def _describe_unassessed_days(summary: "Summary") -> list[str]:
    table, notes = summary.wear_table, []
    if len(invalid := table.filter(~pl.col("valid"))):
        notes.append(
            f"Not assessed, because they are not valid: {_list_days(summary, invalid)}. To change "
            f"the rule, use {format_argument('min_wear', '10h')}."
        )
    if len(early := table.filter(pl.col("valid") & ~pl.col("assessed"))):
        notes.append(
            f"Not assessed, because that takes {MIN_BASELINE_DAYS} earlier valid days, or "
            f"{MIN_BASELINE_DAYS_IN_GROUP} in a group of {MIN_GROUP_SIZE} or more: "
            f"{_list_days(summary, early)}. An unusual day among them is not flagged."
        )
    return notes


def _list_days(summary: "Summary", rows: pl.DataFrame) -> str:
    """List runs of consecutive days, each with the subjects who share it."""
    day = pl.col("day")
    run_index = (day.to_physical().diff().over("subject") != 1).fill_null(True).cum_sum()
    runs = (
        rows.group_by("subject", run_index.alias("run"), maintain_order=True)
        .agg(first=day.first(), last=day.last())
        .group_by("first", "last", maintain_order=True)
        .agg("subject")
        .sort("first", "last")
    )
    texts = []
    for first, last, subjects in runs.rows():
        text = _format_day_name(first) + ("" if first == last else f" to {last}")
        if len(summary.bouts.subjects) > 1:
            text += f" ({subjects[0] if len(subjects) == 1 else f'{len(subjects):,} subjects'})"
        texts.append(text)
    return join_names(texts)


def _count_days(summary: "Summary") -> str:
    noun = "day" if len(summary.bouts.subjects) == 1 else "subject-day"
    return format_count(len(summary.wear_table), noun)


def _format_as_of(summary: "Summary") -> str:
    is_dated = summary.bouts.clock.dated
    return f" as of {summary.format_day(summary.wear.last_day_index)}" if is_dated else ""


def _format_day_name(day: object) -> str:
    return f"day {day}" if isinstance(day, int) else str(day)
