"""The subjects who need a look: those with a recent flag, or without recent usable data."""

from typing import TYPE_CHECKING, Literal, TypedDict

import numpy as np

from bouts.core.arrays import Bools, Ints
from bouts.core.durations import SECOND_NS, UNIT_NS, format_duration
from bouts.summaries.days import format_day

if TYPE_CHECKING:
    from bouts.summaries.summary import Summary

RECENT_DAY_COUNT = 2
# Devices that are downloaded one after another end some hours apart.
_MIN_STOPPED_NS = 12 * UNIT_NS["h"]
_MIN_UNKNOWN_S = 2 * 3600

AttentionKind = Literal["flagged", "stopped", "no_valid_day", "unknown"]


class Attention(TypedDict):
    """A reason to look at a subject now.

    Attributes
    ----------
    subject : str
        The subject.
    kind : {"flagged", "stopped", "no_valid_day", "unknown"}
        A recent day is flagged; the data stopped while other subjects' went on; no recent day is
        valid; or a recent day has at least 2 hours of unknown time.
    reason : str
        A sentence with the details.
    """

    subject: str
    kind: AttentionKind
    reason: str


def find_attention(summary: "Summary") -> list[Attention]:
    """Return at most one item per subject, ordered by kind."""
    bouts, wear = summary.bouts, summary.wear
    end_ns = _compute_end_times_ns(summary)
    is_stopped, is_finished = classify_early_ends(summary)
    last_days = get_last_day_indices(summary)
    flags = sorted(summary.flags, key=lambda flag: (flag["day"], abs(flag["surprise"])))
    latest_flags = {flag["subject"]: flag for flag in flags}
    items: dict[AttentionKind, list[tuple[str, str]]] = {
        kind: [] for kind in ("flagged", "stopped", "no_valid_day", "unknown")
    }
    for subject in np.flatnonzero(~is_finished).tolist():
        name, last_day = bouts.subjects[subject], int(wear.days[last_days[subject]])
        recent_days = slice(wear.days.searchsorted(last_day - RECENT_DAY_COUNT + 1), None)
        if is_stopped[subject]:
            minute = np.datetime64(int(end_ns[subject]) // UNIT_NS["min"], "m")
            time = str(minute).replace("T", " at ")
            gap = format_duration(end_ns.max() - end_ns[subject])
            reason = f"{name}'s data stopped on {time}, {gap} before the latest data."
            items["stopped"].append((name, reason))
        elif summary.departures.is_flagged[subject, recent_days].any():
            items["flagged"].append((name, latest_flags[name]["reason"]))
        elif not wear.is_valid[subject, recent_days].any():
            items["no_valid_day"].append((name, format_no_valid_day(summary, subject, last_day)))
        elif (unknown_s := wear.unknown_s[subject, recent_days]).max() >= _MIN_UNKNOWN_S:
            day = int(recent_days.start + unknown_s.argmax())
            items["unknown"].append((name, _format_unknown_time(summary, subject, day)))
    return [
        Attention(subject=name, kind=kind, reason=reason)
        for kind, pairs in items.items()
        for name, reason in pairs
    ]


def classify_early_ends(summary: "Summary") -> tuple[Bools, Bools]:
    """Return the masks of the subjects whose data stopped, and of those whose recording finished.

    Both end before the latest data. Data has stopped if another subject who was recorded on its
    last day is still being recorded. Otherwise it is an earlier deployment, which has finished.
    """
    end_ns = _compute_end_times_ns(summary)
    ends_early = (end_ns.max() - end_ns >= _MIN_STOPPED_NS) & summary.bouts.clock.dated
    has_data = summary.wear.has_data
    first_current_day = np.argmax(has_data[~ends_early].any(axis=0))
    is_stopped = ends_early & (_find_last_true(has_data) >= first_current_day)
    return is_stopped, ends_early & ~is_stopped


def get_last_day_indices(summary: "Summary") -> Ints:
    """Return each subject's last day: the common one, unless their recording finished before it."""
    wear = summary.wear
    has_own_end = classify_early_ends(summary)[1] | (not summary.bouts.clock.dated)
    return np.where(has_own_end, _find_last_true(wear.has_data), wear.last_day_index)


def format_no_valid_day(summary: "Summary", subject: int, last_day: int) -> str:
    """Describe the invalid days up to `last_day`, which counts from 1970 or from time zero."""
    wear, clock = summary.wear, summary.bouts.clock
    valid_days = wear.days[wear.is_valid[subject] & (wear.days <= last_day)]
    since = f" after {format_day(valid_days[-1], clock)}" if len(valid_days) else ""
    is_included = (wear.days <= last_day) & (wear.days > valid_days.max(initial=wear.days[0] - 1))
    unknown_s = wear.unknown_s[subject, is_included].sum()
    durations_s = {
        "of behaviour": wear.wear_s[subject, is_included].sum() - unknown_s,
        "unknown": unknown_s,
        "not worn": wear.not_worn_s[subject, is_included].sum(),
    }
    parts = [
        f"{format_duration(duration_s * SECOND_NS)} {name}"
        for name, duration_s in durations_s.items()
        if duration_s > 0
    ]
    name = summary.bouts.subjects[subject]
    return f"{name} has no valid day{since}: {', '.join(parts) or 'there is no data'}."


def _format_unknown_time(summary: "Summary", subject: int, day_index: int) -> str:
    """Describe the unknown time of one day."""
    duration = format_duration(summary.wear.unknown_s[subject, day_index] * SECOND_NS)
    return (
        f"{summary.bouts.subjects[subject]} had {duration} of unknown time on "
        f"{summary.format_day(day_index)}, which can hide a change in behaviour."
    )


def _compute_end_times_ns(summary: "Summary") -> Ints:
    """Return the wall-clock time at which each subject's data ends."""
    bouts = summary.bouts
    local_ns = bouts.to_local_ns(bouts.end_ns, bouts.zone)
    end_ns = np.full(len(bouts.subjects), local_ns.min())
    np.maximum.at(end_ns, bouts.subject, local_ns)
    return end_ns


def _find_last_true(mask: Bools) -> Ints:
    return mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1)
