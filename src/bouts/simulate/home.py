"""Synthetic sensor events from a home with one resident."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

_START_DATE = datetime(2025, 3, 3)
_DAY_S = 86_400


class _Activity(NamedTuple):
    room: str
    motion_interval_s: float  # the mean time between motion events
    door_sensor: str | None  # triggered near the start and the end


class _ScheduleEntry(NamedTuple):
    label: str
    start_h: float  # the mean hour of day; if below 1, the time since the previous start
    start_std_h: float
    daily_probability: float


class _Bout(NamedTuple):
    start_s: float
    label: str


_ACTIVITIES = {
    "sleeping": _Activity("bedroom", 2400, None),
    "toilet": _Activity("bathroom", 30, None),
    "shower": _Activity("bathroom", 20, "shower_door"),
    "cooking": _Activity("kitchen", 15, "fridge"),
    "eating": _Activity("living_room", 60, None),
    "medicine": _Activity("kitchen", 20, "medicine_cabinet"),
    "out": _Activity("hall", np.inf, "front_door"),
    "relaxing": _Activity("living_room", 300, None),
}
_DAILY_SCHEDULE = (
    _ScheduleEntry("toilet", 3, 1, 0.5),
    _ScheduleEntry("sleeping", 0.06, 0.01, 1),
    _ScheduleEntry("toilet", 7, 0.4, 1),
    _ScheduleEntry("shower", 0.08, 0.02, 0.8),
    _ScheduleEntry("cooking", 0.25, 0.05, 1),
    _ScheduleEntry("eating", 0.2, 0.04, 1),
    _ScheduleEntry("medicine", 0.3, 0.05, 1),
    _ScheduleEntry("relaxing", 0.03, 0.005, 1),
    _ScheduleEntry("out", 10, 0.5, 0.7),
    _ScheduleEntry("relaxing", 14, 1, 1),
    _ScheduleEntry("toilet", 16.5, 0.4, 1),
    _ScheduleEntry("relaxing", 0.06, 0.01, 1),
    _ScheduleEntry("cooking", 18.3, 0.3, 1),
    _ScheduleEntry("eating", 0.5, 0.1, 1),
    _ScheduleEntry("relaxing", 0.4, 0.05, 1),
    _ScheduleEntry("toilet", 22.5, 0.4, 1),
    _ScheduleEntry("sleeping", 0.1, 0.02, 1),
)


def simulate_home(days: int = 21, seed: int = 0) -> pl.DataFrame:
    """Simulate labelled sensor events from a home with one resident.

    Motion and door sensors report `on` and `off`, and a thermometer reports every 15 minutes. The
    labels are sleeping, toilet, shower, cooking, eating, medicine, out and relaxing. The data is
    for demos and tests, not for validation.

    Parameters
    ----------
    days : int, default 21
        The number of days, starting on 2025-03-03.
    seed : int, default 0
        The random seed.

    Returns
    -------
    polars.DataFrame
        One row per sensor event, with columns `time`, `sensor`, `value`, `label` and `subject`.

    Examples
    --------
    >>> import bouts
    >>> bouts.simulate_home(days=1).select("sensor", "value", "label").row(0)
    ('bedroom_motion', 'on', 'sleeping')
    """
    rng = np.random.default_rng(seed)
    bouts = _sample_bouts(rng, days)
    starts_s = [bout.start_s for bout in bouts]
    events = []
    for bout, end_s in zip(bouts, [*starts_s[1:], _DAY_S * days], strict=True):
        events += _sample_events(rng, bout, end_s)
    for reading_s in np.arange(0, _DAY_S * days, 900.0).tolist():
        temperature = 20 + np.sin(reading_s / 13_751) + rng.normal(0, 0.1)
        events.append((reading_s, "temperature", f"{temperature:.1f}"))
    event_times_s, sensors, values = zip(*sorted(events), strict=True)
    time_s = np.array(event_times_s)
    bout_index = np.array(starts_s).searchsorted(time_s, "right") - 1
    return pl.DataFrame(
        {
            "time": np.datetime64(_START_DATE, "ms") + (1000 * time_s).astype(np.int64),
            "sensor": sensors,
            "value": values,
            "label": pl.Series([bout.label for bout in bouts]).gather(bout_index),
        }
    ).with_columns(subject=pl.lit("simulated-home"))


def _sample_bouts(rng: np.random.Generator, day_count: int) -> list[_Bout]:
    bouts = [_Bout(0.0, "sleeping")]
    for day in range(day_count):
        for entry in _DAILY_SCHEDULE:
            previous = bouts[-1]
            reference_s = previous.start_s if entry.start_h < 1 else _DAY_S * day
            start_s = 3600 * rng.normal(entry.start_h, entry.start_std_h) + reference_s
            if rng.random() < entry.daily_probability and entry.label != previous.label:
                bouts.append(_Bout(max(start_s, previous.start_s + 40), entry.label))
    return bouts


def _sample_events(
    rng: np.random.Generator, bout: _Bout, end_s: float
) -> list[tuple[float, str, str]]:
    """Return the bout's events as (time in seconds, sensor, value)."""
    activity, start_s = _ACTIVITIES[bout.label], bout.start_s
    motion_count = rng.poisson(max(end_s - start_s, 0) / activity.motion_interval_s)
    motion_times_s = (start_s, end_s - 8, *rng.uniform(start_s, end_s, motion_count))
    pulses = [(time_s, f"{activity.room}_motion") for time_s in motion_times_s]
    if door := activity.door_sensor:
        pulses += [(time_s, door) for time_s in (start_s + 10, end_s - 20) if rng.random() < 0.9]
    events = []
    for time_s, sensor in pulses:
        events += [(time_s, sensor, "on"), (time_s + rng.uniform(2, 6), sensor, "off")]
    return events
