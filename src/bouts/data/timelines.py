"""Converting recordings to timelines, for `Dataset.plot` and the reports."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from bouts.core.clock import parse_zone
from bouts.core.durations import SECOND_NS, parse_duration_ns
from bouts.core.errors import InputError
from bouts.core.text import format_count, join_names, make_natural_key
from bouts.data.labels import Labels
from bouts.data.recordings import CountRecording, EventRecording, Recording, SignalRecording
from bouts.data.sensors import AXES, Sensor
from bouts.plotting.style import assign_colors
from bouts.plotting.timelines import (
    EventPanel,
    LabelRow,
    SignalPanel,
    TimeAxis,
    Timeline,
    plot_timelines,
)

TimeLimit = float | str | date | timedelta | None

_MAX_PANELS_PER_RECORDING = 6
_MAX_PANELS_PER_FIGURE = 6  # when the recordings are not given
_AXIS_SUFFIX = re.compile(r"(.*?)_?[xyz]")


class ChannelGroup(NamedTuple):
    """Up to three channels that have one unit, and so can share a y axis."""

    name: str
    channels: tuple[str, ...]
    sensor: Sensor | None = None

    @property
    def title(self) -> str:
        """The name, with a sensor's quantity and unit."""
        if self.sensor is None:
            return self.name
        quantity = self.sensor.quantity.replace("_", " ")
        name = quantity if self.name == quantity else f"{self.name}: {quantity}"
        return f"{name} ({self.sensor.unit or 'unknown unit'})"


def group_channels(channels: Sequence[str], sensors: Sequence[Sensor]) -> list[ChannelGroup]:
    """Group `channels` by sensor, and the others if their names differ only in a final x, y or z.

    The sensors come first. Any remaining channel is a group of its own, since its unit is unknown.
    """
    groups = [
        ChannelGroup(sensor.name, members, sensor)
        for sensor in sensors
        if (members := tuple(name for name in sensor.channels if name in channels))
    ]
    grouped = {name for group in groups for name in group.channels}
    members_by_key: dict[tuple[str, bool], list[str]] = {}
    for name in dict.fromkeys(channels):
        if name not in grouped:
            match = _AXIS_SUFFIX.fullmatch(name)
            members_by_key.setdefault((match[1] if match else name, bool(match)), []).append(name)
    for (stem, _), names in members_by_key.items():
        if 1 < len(names) <= len(AXES):
            groups.append(ChannelGroup(stem, tuple(names)))
        else:
            groups += [ChannelGroup(name, (name,)) for name in names]
    return groups


def create_time_axis(recording: Recording) -> TimeAxis:
    """Return the axis of the complete recording."""
    return TimeAxis(recording.clock, recording.start_ns, recording.end_ns)


def create_label_row(axis: TimeAxis, spans: Labels, points: Labels | None = None) -> LabelRow:
    """Return a row of `spans`, with a marker at each of `points`."""
    row = LabelRow(axis)
    row.add_spans(spans.start_ns, spans.end_ns, spans.label)
    if points:
        row.add_markers(points.start_ns, points.label)
    return row


def create_label_rows(recording: Recording, axis: TimeAxis) -> dict[str, LabelRow]:
    """Return the row of the recording's own labels by name, or nothing if it has none."""
    if not (recording.labels or recording.points):
        return {}
    return {"labels": create_label_row(axis, recording.labels, recording.points)}


def collect_label_names(recordings: Sequence[Recording]) -> list[str]:
    """Return the labels of all spans and instants, in natural sort order."""
    names = {
        name
        for recording in recordings
        for labels in (recording.labels, recording.points)
        for name in labels.label
    }
    return sorted(names, key=make_natural_key)


def build_panels(
    recording: Recording, axis: TimeAxis, channels: Sequence[str], max_count: int | None
) -> Sequence[SignalPanel | EventPanel]:
    """Read the recording once, and return a panel for up to `max_count` groups of `channels`."""
    if isinstance(recording, EventRecording):
        return [EventPanel(axis, recording.events["time"].to_numpy())]
    all_groups = group_channels(channels, _get_sensors(recording))
    groups = all_groups[:max_count]
    panels = [
        SignalPanel(axis, group.title, group.channels, recording.default_max_gap_ns)
        for group in groups
    ]
    if omitted_count := sum(len(group.channels) for group in all_groups[len(groups) :]):
        panels[-1].title += f"  [{format_count(omitted_count, 'further channel')} not shown]"
    split_indices = np.cumsum([len(group.channels) for group in groups])[:-1]
    for chunk in recording.chunks([name for group in groups for name in group.channels]):
        parts = np.split(chunk.values, split_indices, axis=1)
        for group, panel, values in zip(groups, panels, parts, strict=True):
            if group.sensor and group.sensor.has_gravity and len(group.channels) == len(AXES):
                # Devices fill a dropout with zeros, which gravity rules out as a measurement.
                values[(values[:, 0] == 0) & (values[:, 1] == 0) & (values[:, 2] == 0)] = np.nan
            panel.add_samples(chunk.time_ns, values)
        if len(chunk.time_ns) and chunk.time_ns[-1] >= axis.end_ns:
            break
    return panels


def plot_recordings(
    recordings: Sequence[Recording],
    selection: int | str | Sequence[int | str] | None,
    channels: str | Sequence[str] | None,
    start: TimeLimit,
    end: TimeLimit,
) -> Figure:
    """Return the figure of `Dataset.plot`."""
    if not recordings:
        raise InputError("The dataset has no recordings to plot.")
    requested = [channels] if isinstance(channels, str) else channels
    selected = recordings if selection is None else _select_recordings(recordings, selection)
    timelines: list[Timeline] = []
    panel_count = 0
    for recording in selected:
        names = requested or _get_default_channels(recording)
        is_events = isinstance(recording, EventRecording)
        panel_count += 1 if is_events else len(group_channels(names, _get_sensors(recording)))
        if selection is None and timelines and panel_count > _MAX_PANELS_PER_FIGURE:
            break
        axis = _limit_time_axis(recording, start, end)
        if is_events and requested:
            panels: Sequence[SignalPanel | EventPanel] = _build_event_panels(recording, axis, names)
        else:
            max_count = None if requested else _MAX_PANELS_PER_RECORDING
            panels = build_panels(recording, axis, names, max_count)
        title = recording.name
        if recording.subject != recording.name:
            title += f" (subject {recording.subject})"
        rows = create_label_rows(recording, axis)
        timelines.append(Timeline(axis=axis, title=title, panels=panels, rows=rows))
    footnote = ""
    if len(timelines) < len(selected):
        footnote = (
            f"Showing {len(timelines)} of {len(selected):,} recordings. Select others with the "
            "parameter recording."
        )
    # The colours are those of the complete dataset, so that they agree between its figures.
    colors = assign_colors(collect_label_names(recordings))
    return plot_timelines(timelines, colors, footnote=footnote)


def _get_sensors(recording: Recording) -> Sequence[Sensor]:
    return recording.sensors if isinstance(recording, SignalRecording) else ()


def _get_default_channels(recording: Recording) -> Sequence[str]:
    return ["cases"] if isinstance(recording, CountRecording) else recording.channels


def _build_event_panels(
    recording: Recording, axis: TimeAxis, sensor_names: Sequence[str]
) -> list[EventPanel]:
    assert isinstance(recording, EventRecording)
    if unknown := [name for name in sensor_names if name not in recording.channels]:
        raise InputError(
            f"{recording.display_name} lacks the sensors {join_names(unknown)}; it has "
            f"{join_names(recording.channels)}."
        )
    events, panels = recording.events, []
    for name in sensor_names:
        panel = EventPanel(axis, events.filter(events["sensor"] == name)["time"].to_numpy())
        panel.title = f"{name}: {panel.title}"
        panels.append(panel)
    return panels


def _select_recordings(
    recordings: Sequence[Recording], selection: int | str | Sequence[int | str]
) -> list[Recording]:
    keys = [selection] if isinstance(selection, str | int | np.integer) else list(selection)
    if not keys:
        raise InputError("recording is an empty list. Give an index or a name.")
    selected = []
    for key in keys:
        if isinstance(key, str):
            matches = [recording for recording in recordings if recording.name == key]
            matches = matches or [recording for recording in recordings if recording.subject == key]
        else:
            matches = [recordings[key]] if -len(recordings) <= key < len(recordings) else []
        if not matches:
            raise InputError(
                f"There is no recording {key!r}. Give an index from 0 to {len(recordings) - 1}, a "
                f"subject, or one of the names {join_names(r.name for r in recordings)}."
            )
        selected += matches
    return selected


def _limit_time_axis(recording: Recording, start: TimeLimit, end: TimeLimit) -> TimeAxis:
    start_ns, end_ns = recording.start_ns, recording.end_ns
    if start is not None:
        start_ns = max(start_ns, _parse_time_ns(recording, "start", start))
    if end is not None:
        end_ns = min(end_ns, _parse_time_ns(recording, "end", end))
    if end_ns <= start_ns and (start, end) != (None, None):
        format_time = recording.clock.format_time
        raise InputError(
            f"start={start!r} and end={end!r} select no part of {recording.name}, which runs from "
            f"{format_time(recording.start_ns)} to {format_time(recording.end_ns)}."
        )
    return TimeAxis(recording.clock, start_ns, end_ns)


def _parse_time_ns(recording: Recording, parameter: str, value: TimeLimit) -> int:
    """Convert a timestamp, or a duration since the start of the recording, to a time."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, Real) and np.isfinite(seconds := float(value)):
        return recording.start_ns + round(seconds * SECOND_NS)
    with suppress(InputError):
        return recording.start_ns + parse_duration_ns(str(value))
    try:
        timestamp = datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError(
            f"{parameter}={value!r} is not a number of seconds, a duration such as '10min', or a "
            "timestamp such as '2024-05-01 08:00'."
        ) from None
    clock = recording.clock
    if not clock.dated:
        raise InputError(
            f"{parameter}={value!r} is a timestamp, but {recording.name} has no dates. Give a "
            "duration since its start, such as '10min'."
        )
    if not (clock.zone and timestamp.tzinfo):  # times without a zone are stored as if in UTC
        timestamp = timestamp.replace(tzinfo=parse_zone(clock.zone) if clock.zone else UTC)
    return round(timestamp.timestamp() * 1e6) * 1000
