"""Aggregation of bouts by subject, local day and time of day."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, SECOND_NS, UNIT_NS
from bouts.core.errors import InputError
from bouts.core.reserved_labels import is_non_wear_name
from bouts.core.text import make_natural_key, normalize_label, normalize_name
from bouts.data.labels import NOT_WORN, UNKNOWN
from bouts.readers.columns import unify_spellings

MAX_CELLS = 200_000_000  # one cell per subject, hour and label
_MAX_FRAGMENTS = 50_000_000
_ZONE_RESOLUTION_NS = 15 * UNIT_NS["min"]  # every UTC offset is a multiple of this


def format_day(day: int, clock: Clock) -> str | int:
    """Return an ISO date or, if `clock` has no dates, the number of days since time zero."""
    return str(date(1970, 1, 1) + timedelta(int(day))) if clock.dated else int(day)


class BoutFragments(NamedTuple):
    """Bouts split at time slot boundaries, with one element per fragment."""

    bout_index: Ints
    day: Ints
    slot: Ints
    duration_s: Floats


@dataclass(frozen=True, kw_only=True)
class Bouts:
    """Non-overlapping bouts as arrays, with one element per bout.

    Attributes
    ----------
    subject, label, zone : numpy.ndarray
        Indices into `subjects`, `labels` and `zones`.
    start_ns, end_ns : numpy.ndarray
        The bout's interval on `clock`.
    subjects, labels : list of str
        The names, in natural sort order, except that `unknown` and `not_worn` are the last labels.
    clock : Clock
        The time base.
    zones : list of str or None
        The time zones, which define the local days.
    overlap_ns : int
        The total duration that was removed because input bouts overlapped.
    """

    subject: Ints
    label: Ints
    zone: Ints
    start_ns: Ints
    end_ns: Ints
    subjects: list[str]
    labels: list[str]
    clock: Clock
    zones: list[str | None]
    overlap_ns: int = 0

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, clock: Clock) -> Self:
        """Convert the columns `subject, recording, label, start, end`.

        An optional column `zone` replaces the zone of `clock`. Where a subject's bouts overlap, as
        with two sensors, a behaviour takes precedence over `unknown`, that over `not_worn`, and
        otherwise the earlier bout. Adjacent bouts with the same label are merged.
        """
        if "zone" not in frame:
            frame = frame.with_columns(zone=pl.lit(clock.zone, pl.String))
        zones = frame["zone"].unique().sort().to_list()
        frame = frame.with_columns(zone=pl.col("zone").rank("dense").fill_null(1) - 1)
        non_wear_names = list(filter(is_non_wear_name, frame["label"].unique()))
        frame = frame.with_columns(pl.col("label").replace(non_wear_names, NOT_WORN))
        names = {}
        for column, get_key in (("subject", normalize_name), ("label", normalize_label)):
            values = unify_spellings(frame[column], get_key)
            names[column] = sorted(values.unique(), key=make_natural_key)
            if column == "label":
                names[column].sort(key=_get_precedence_rank)
            codes = {name: index for index, name in enumerate(names[column])}
            frame = frame.with_columns(values.replace_strict(codes, return_dtype=pl.Int64))
        # Without dates, each recording has its own time base.
        timeline_keys = ["subject"] if clock.dated else ["subject", "recording"]
        frame = frame.select(*timeline_keys, "label", "zone", "start", "end")
        start, end = pl.col("start"), pl.col("end")
        total_duration = (end - start).cast(pl.Float64).sum()
        input_duration_ns = frame.select(total_duration).item()
        starts_new_bout = pl.any_horizontal(
            start.ne_missing(end.shift()),
            *(pl.col(key).ne_missing(pl.col(key).shift()) for key in (*timeline_keys, "label")),
        )
        ranks = [_get_precedence_rank(label) for label in names["label"]]
        merged = (
            _remove_overlaps(frame, timeline_keys, ranks)
            .group_by(starts_new_bout.cum_sum().alias("bout"), maintain_order=True)
            .agg(pl.first("subject", "label", "zone", "start"), end.last())
        )
        return cls(
            subject=merged["subject"].to_numpy(),
            label=merged["label"].to_numpy(),
            zone=merged["zone"].to_numpy(),
            start_ns=merged["start"].to_numpy(),
            end_ns=merged["end"].to_numpy(),
            subjects=names["subject"],
            labels=names["label"],
            clock=clock,
            zones=zones,
            overlap_ns=int(input_duration_ns - merged.select(total_duration).item()),
        )

    @property
    def behaviours(self) -> list[str]:
        """The labels other than `unknown` and `not_worn`. They are a prefix of `labels`."""
        return [label for label in self.labels if not _get_precedence_rank(label)]

    def select_rows(self, mask: Array) -> Self:
        """Return the bouts for which `mask` is True."""
        return replace(
            self,
            subject=self.subject[mask],
            label=self.label[mask],
            zone=self.zone[mask],
            start_ns=self.start_ns[mask],
            end_ns=self.end_ns[mask],
        )

    def compute_start_days(self) -> Ints:
        """Return the local day on which each bout starts."""
        return self.to_local_ns(self.start_ns, self.zone) // DAY_NS

    def to_local_ns(self, time_ns: Ints, zone_index: Ints) -> Ints:
        """Convert each time to the wall-clock time of its zone in `zones`."""
        local_ns = np.empty_like(time_ns)
        for index, zone in enumerate(self.zones):
            rows = zone_index == index if len(self.zones) > 1 else slice(None)
            local_ns[rows] = Clock.for_timestamps(zone).to_local_ns(time_ns[rows])
        return local_ns

    def split_by_slot(self, slot_ns: int) -> BoutFragments:
        """Split the bouts at every multiple of `slot_ns` in the local day.

        When daylight saving time ends, the slots of one hour occur twice.
        """
        step_ns = min(slot_ns, _ZONE_RESOLUTION_NS) if any(self.zones) else slot_ns
        start_steps = self.start_ns // step_ns
        stop_steps = -(-self.end_ns // step_ns)
        fragment_counts = np.maximum(stop_steps - start_steps, 1)
        if fragment_counts.sum() > _MAX_FRAGMENTS:
            max_days = _MAX_FRAGMENTS // (DAY_NS // _ZONE_RESOLUTION_NS)
            raise InputError(
                f"The total duration of the bouts exceeds the limit of {max_days:,} days. Check "
                "their times, or summarize fewer subjects at once."
            )
        bout_index = np.arange(len(fragment_counts)).repeat(fragment_counts)
        start_indices = fragment_counts.cumsum() - fragment_counts
        steps = np.arange(len(bout_index)) + (start_steps - start_indices)[bout_index]
        step_start_ns = steps * step_ns
        end_ns = np.minimum(self.end_ns[bout_index], step_start_ns + step_ns)
        duration_ns = end_ns - np.maximum(self.start_ns[bout_index], step_start_ns)
        local_ns = self.to_local_ns(step_start_ns, self.zone[bout_index])
        day, time_of_day_ns = np.divmod(local_ns, DAY_NS)
        return BoutFragments(bout_index, day, time_of_day_ns // slot_ns, duration_ns / SECOND_NS)


def _get_precedence_rank(label: str) -> int:
    return {UNKNOWN: 1, NOT_WORN: 2}.get(label, 0)


def _remove_overlaps(frame: pl.DataFrame, keys: list[str], ranks: Sequence[int]) -> pl.DataFrame:
    """Sort by `keys` and time, and give shared time to the label with the lowest of `ranks`."""
    start, end = pl.col("start"), pl.col("end")
    frame = frame.sort(*keys, "start", maintain_order=True)
    previous_end = end.cum_max().shift().over(keys)
    if not frame.select((start < previous_end).any()).item():
        return frame
    rank = pl.lit(pl.Series(ranks)).gather(pl.col("label"))
    tiers = [
        frame.filter(rank == value)
        .with_columns(start=pl.max_horizontal(start, previous_end))
        .filter(start <= end)
        for value in sorted(set(ranks))
    ]
    if len(tiers) == 1:
        return tiers[0]
    # Between consecutive edges, each tier has at most one bout.
    intervals = (
        pl.concat(frame.select(*keys, start=edge) for edge in (start, end))
        .unique()
        .sort(*keys, "start")
        .with_columns(interval_end=start.shift(-1).over(keys))
    )
    covered = pl.concat(
        intervals.join_asof(tier.filter(start < end), on="start", by=keys, check_sortedness=False)
        .filter(start < end)
        .with_columns(end="interval_end")
        .select(frame.columns)
        for tier in tiers
    ).unique([*keys, "start"], keep="first")
    return pl.concat([tiers[0].filter(start == end), covered]).sort(*keys, "start", "end")


@dataclass(frozen=True, kw_only=True)
class HourlyTotals:
    """The time spent in each label, by local hour.

    Attributes
    ----------
    days : numpy.ndarray
        The days with at least one bout, counted from 1970-01-01 or from time zero.
    seconds : numpy.ndarray
        Shape (subjects, days, 24, behaviours).
    unknown_s, not_worn_s : numpy.ndarray
        Shape (subjects, days, 24).
    """

    days: Ints
    seconds: Array
    unknown_s: Array
    not_worn_s: Array

    @classmethod
    def from_bouts(cls, bouts: Bouts) -> Self:
        """Aggregate `bouts`, or raise InputError if the result would exceed MAX_CELLS."""
        fragments = bouts.split_by_slot(UNIT_NS["h"])
        days, day_index = np.unique(fragments.day, return_inverse=True)
        shape = (len(bouts.subjects), len(days), 24, len(bouts.labels))
        if np.prod(shape, dtype=float) > MAX_CELLS:
            raise InputError(
                f"{len(bouts.subjects):,} subjects by {len(days):,} days by 24 hours by "
                f"{len(bouts.labels):,} labels exceeds the limit of {MAX_CELLS:,} cells. "
                "Summarize fewer subjects or days at once."
            )
        subject, label = bouts.subject[fragments.bout_index], bouts.label[fragments.bout_index]
        cells = np.ravel_multi_index((subject, day_index, fragments.slot, label), shape)
        seconds = np.bincount(cells, fragments.duration_s, int(np.prod(shape))).reshape(shape)
        unknown_s, not_worn_s = (
            seconds[..., bouts.labels.index(name)] if name in bouts.labels else np.zeros(shape[:3])
            for name in (UNKNOWN, NOT_WORN)
        )
        behaviour_s = seconds[..., : len(bouts.behaviours)]
        return cls(days=days, seconds=behaviour_s, unknown_s=unknown_s, not_worn_s=not_worn_s)
