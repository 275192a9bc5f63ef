"""The report of a summary: the subjects who need a look, and each subject's days."""

from typing import Any

import numpy as np
import polars as pl

from bouts.core.output import PathLike
from bouts.core.text import join_names
from bouts.data.labels import UNKNOWN
from bouts.plotting.style import assign_colors
from bouts.report.days import MAX_DAYS, render_actograms
from bouts.report.page import write_page
from bouts.summaries import wording
from bouts.summaries.attention import RECENT_DAY_COUNT, classify_early_ends, get_last_day_indices
from bouts.summaries.summary import Summary

_MAX_ACTOGRAMS = 120
_MAX_BEHAVIOUR_COLUMNS = 6
_STATUS_BY_KIND = {
    "flagged": "flagged",
    "stopped": "data stopped",
    "no_valid_day": "no valid recent day",
    "unknown": "much unknown time",
}


def write_herd_report(path: PathLike, summary: Summary) -> None:
    """Write the page.

    The subjects who need a look come first, then those with earlier flags. Within each group, the
    order is by the recent days' descending absolute z-score.
    """
    bouts, departures, wear = summary.bouts, summary.departures, summary.wear
    statuses = {item["subject"]: _STATUS_BY_KIND[item["kind"]] for item in summary.attention}
    recent_days = slice(max(wear.last_day_index + 1 - RECENT_DAY_COUNT, 0), None)
    z_scores = np.nan_to_num(np.abs(departures.surprise[:, recent_days]))
    order = np.lexsort(
        (
            -z_scores.max(axis=(1, 2), initial=0),
            ~np.asarray(departures.is_flagged.any(axis=(1, 2))),
            np.array([name not in statuses for name in bouts.subjects]),
        )
    )
    behaviour_s = summary.hourly_totals.seconds.sum(axis=2)
    columns = np.sort(np.argsort(-behaviour_s.sum(axis=(0, 1)))[:_MAX_BEHAVIOUR_COLUMNS]).tolist()
    if UNKNOWN in bouts.labels:
        columns.append(len(bouts.behaviours))
    hours = np.dstack([behaviour_s, wear.unknown_s])[..., columns] / 3600
    mean_hours = summary.compute_valid_day_means_s()[:, columns] / 3600
    colors = assign_colors(bouts.labels)
    last_days, is_finished = get_last_day_indices(summary), classify_early_ends(summary)[1]
    days_by_subject = summary.wear_table.partition_by("subject", as_dict=True)
    reasons = _collect_reasons(summary)
    rows = []
    for rank, subject in enumerate(order.tolist()):
        name, last_day = bouts.subjects[subject], last_days[subject]
        days = days_by_subject.get((name,), summary.wear_table.clear())
        default_status = "" if summary.is_assessed[subject, recent_days].any() else "not assessed"
        if is_finished[subject]:
            default_status = f"ended {summary.format_day(last_day)}"
        has_actogram = rank < _MAX_ACTOGRAMS and len(days)
        rows.append(
            {
                "name": name,
                "needs_look": name in statuses,
                "status": statuses.get(name, default_status),
                "day_count": len(days),
                **days.select("valid", "assessed", "flagged").sum().row(0, named=True),
                "wear_h": wear.wear_s[subject, last_day] / 3600,
                "hours": list(zip(hours[subject, last_day], mean_hours[subject], strict=True)),
                "reasons": reasons.get(name, []),
                "recent": _build_days(summary, subject, days, colors) if has_actogram else None,
            }
        )
    write_page(
        path,
        "herd.html",
        headline=wording.format_headline(summary),
        coverage=wording.format_coverage(summary),
        wear_text=wording.format_wear(summary),
        attention=summary.attention if wear.is_valid.any() else [],
        label_rows=summary.label_table.rows(named=True),
        rows=rows,
        labels=[bouts.labels[column] for column in columns],
        omitted_label_count=max(len(bouts.behaviours) - _MAX_BEHAVIOUR_COLUMNS, 0),
        zones=join_names(filter(None, bouts.zones)),
        max_days=MAX_DAYS,
        colors=colors,
        format_total=wording.format_hours,
        notes=summary.notes,
    )


def _collect_reasons(summary: Summary) -> dict[str, list[str]]:
    """Return each subject's problem with their data, followed by their flags, latest first."""
    reasons: dict[str, list[str]] = {}
    problems = [item for item in summary.attention if item["kind"] != "flagged"]
    flags = sorted(summary.flags, key=lambda f: (f["day"], abs(f["surprise"])), reverse=True)
    for item in (*problems, *flags):
        reasons.setdefault(item["subject"], []).append(item["reason"])
    return reasons


def _build_days(
    summary: Summary, subject: int, days: pl.DataFrame, colors: dict[str, str]
) -> dict[str, Any]:
    days = days.tail(MAX_DAYS)
    day_numbers = days["day"].to_physical().to_numpy().astype(np.int64)
    (image,) = render_actograms(summary.bouts, np.array([subject]), day_numbers, colors)
    return {"image": image, "days": days.rows(named=True)}
