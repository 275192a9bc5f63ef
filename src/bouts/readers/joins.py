"""Building one recording from the simultaneous recordings of several files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bouts.data.labels import Labels
from bouts.data.recordings import Chunk, Recording, SignalRecording
from bouts.data.sensors import AXES, PRIMARY_SENSOR_NAME, Sensor, UnitConversion
from bouts.readers.assembly import sort_channels
from bouts.readers.columns import get_sensor_axis
from bouts.readers.gyroscopes import infer_recorded_unit
from bouts.readers.merging import SensorMerger
from bouts.readers.options import ReadOptions
from bouts.readers.units import describe_gyroscope, format_axes


@dataclass(eq=False)
class JoinInput:
    """One file's recording, under the name that it has on its own, and its sensor's placement."""

    recording: SignalRecording
    placement: str | None


class _Member(NamedTuple):
    """An input, and the file's name for each channel that it contributes."""

    recording: SignalRecording
    names: dict[str, str]


def join_recordings(
    inputs: Sequence[JoinInput], primary_placement: str | None, options: ReadOptions
) -> SignalRecording:
    """Return a recording of the requested sensors of all `inputs`, at the times of the first.

    The sensors at `primary_placement` keep their names, and the others get their placement as a
    prefix.
    """
    cluster = [_Member(item.recording, {}) for item in inputs]
    anchor = cluster[0].recording
    sensors: dict[str, Sensor] = {}
    conversions: dict[str, UnitConversion] = {}
    channels: list[str] = []
    unread: list[str] = []
    notes: list[str] = []
    for member, placement in zip(cluster, (item.placement for item in inputs), strict=True):
        part = member.recording
        prefix = None if placement == primary_placement else placement
        unread += [prefix_sensor_name(name, prefix) for name in part.unread_sensors]
        unit_notes = {conversion.note for conversion in part.conversions.values()}
        notes += [note for note in part.notes if note not in unit_notes]
        for file_sensor in part.sensors:
            sensor = _rename_sensor(file_sensor, placement, prefix, options)
            # A recording always has the sensor that provides its times.
            is_required = part is anchor and file_sensor is part.sensors[0]
            if not (
                is_required or options.channels is None or options.requests_sensor(sensor.name)
            ):
                unread.append(sensor.name)
            elif sensor.name not in sensors:
                conversion = part.conversions[file_sensor.name]
                old_axes, new_axes = format_axes(file_sensor.channels), format_axes(sensor.channels)
                note = conversion.note and conversion.note.replace(old_axes, new_axes)
                sensors[sensor.name] = sensor
                conversions[sensor.name] = conversion._replace(note=note)
                member.names.update(zip(sensor.channels, file_sensor.channels, strict=True))
        sensor_channels = {name for sensor in part.sensors for name in sensor.channels}
        for name in (name for name in part.channels if name not in sensor_channels):
            is_requested_as_is = name in (options.channels or ())
            joined_name = f"{prefix}_{name}" if prefix and not is_requested_as_is else name
            is_requested = options.channels is None or joined_name in options.channels
            if is_requested and joined_name not in channels:
                member.names[joined_name] = name
        channels += member.names
    joined = replace(
        anchor,
        channels=sort_channels(channels),
        labels=_choose_labels(cluster),
        loader=partial(_load_joined, cluster),
        sensors=tuple(sorted(sensors.values(), key=lambda item: (not item.is_primary, item.name))),
        conversions=conversions,
        unread_sensors=tuple(sorted(set(unread) - set(sensors))),
        parts=tuple(map(_make_part, inputs)),
    )
    joined = _infer_gyro_units(joined) if len(cluster) > 1 else joined
    notes += [conversion.note for conversion in joined.conversions.values() if conversion.note]
    return replace(joined, notes=tuple(dict.fromkeys(notes)))


def prefix_sensor_name(sensor_name: str, prefix: str | None) -> str:
    """Return the joined name of a sensor from a file whose placement is `prefix`."""
    if prefix and sensor_name == PRIMARY_SENSOR_NAME:
        return prefix
    return f"{prefix}_gyro" if prefix and sensor_name == "gyro" else sensor_name


def _rename_sensor(
    sensor: Sensor, placement: str | None, prefix: str | None, options: ReadOptions
) -> Sensor:
    """Return `sensor` as the joined recording has it, in the spelling that `options` requests."""
    name = prefix_sensor_name(sensor.name, prefix)
    defaults = sensor.channels if name == sensor.name else [f"{name}_{axis}" for axis in AXES]
    requested = {get_sensor_axis(channel): channel for channel in options.channels or ()}
    x, y, z = (requested.get((name, axis), defaults[index]) for index, axis in enumerate(AXES))
    return replace(sensor, name=name, placement=sensor.placement or placement, channels=(x, y, z))


def _make_part(member: JoinInput) -> SignalRecording:
    sensors = member.recording.sensors
    located = (replace(item, placement=item.placement or member.placement) for item in sensors)
    return replace(member.recording, sensors=tuple(located))


def get_clock_offset_ns(recording: Recording, reference: Recording) -> int:
    """Return the offset from the clock of `recording` to that of `reference`; 0 for like clocks."""
    if bool(recording.clock.zone) == bool(reference.clock.zone):
        return 0
    recording_offset_ns, reference_offset_ns = (
        item.clock.to_local_time_ns(item.start_ns) - item.start_ns
        for item in (recording, reference)
    )
    return recording_offset_ns - reference_offset_ns


def _shift_labels(labels: Labels, offset_ns: int) -> Labels:
    return Labels(labels.start_ns + offset_ns, labels.end_ns + offset_ns, labels.label)


def _clip_labels(labels: Labels, recording: Recording) -> Labels:
    start_ns, end_ns = np.clip(
        [labels.start_ns, labels.end_ns], recording.start_ns, recording.end_ns
    )
    return Labels(start_ns, end_ns, labels.label).select(start_ns < end_ns)


def _choose_labels(cluster: list[_Member]) -> Labels:
    """Return the labels of the first file that has any, within the joined recording."""
    anchor = cluster[0].recording
    part = next((member.recording for member in cluster if member.recording.labels), anchor)
    if part is anchor:
        return anchor.labels
    return _clip_labels(_shift_labels(part.labels, get_clock_offset_ns(part, anchor)), anchor)


def copy_labels_to_parts(recording: Recording) -> Recording:
    """Give the parts of a joined recording the labels and subject that label files gave it."""
    if not isinstance(recording, SignalRecording) or not recording.parts:
        return recording
    parts = []
    for part in recording.parts:
        offset_ns = get_clock_offset_ns(recording, part)
        labels, points = (
            _clip_labels(_shift_labels(spans, offset_ns), part)
            for spans in (recording.labels, recording.points)
        )
        part = replace(part, labels=labels, points=points)
        if recording.has_subject and not part.has_subject:
            part = replace(part, subject=recording.subject, has_subject=True)
        parts.append(part)
    return replace(recording, parts=tuple(parts))


def _infer_gyro_units(recording: SignalRecording) -> SignalRecording:
    """Infer gyroscope units again, now with the accelerometer from another file."""
    conversions = dict(recording.conversions)
    for sensor in recording.sensors:
        if sensor.unit == "rad/s" and conversions[sensor.name].is_inferred:
            unit = infer_recorded_unit(recording, sensor, is_converted=False)
            if unit in ("rad/s", "deg/s"):
                conversions[sensor.name] = describe_gyroscope(sensor, unit, True).conversion
    return replace(recording, conversions=conversions)


def _load_joined(cluster: list[_Member], channels: Sequence[str]) -> Iterator[Chunk]:
    """Yield `channels` at the times of the first member, in the units of their files."""
    anchor = cluster[0].recording
    anchor_channels, *other_channels = (
        [name for name in dict.fromkeys(channels) if name in member.names] for member in cluster
    )
    others = [pair for pair in zip(cluster[1:], other_channels, strict=True) if pair[1]]
    merged_channels = anchor_channels + [name for _, names in others for name in names]
    order = [merged_channels.index(name) for name in channels]
    secondaries = [_load_secondary(member, names, anchor) for member, names in others]
    merger = SensorMerger(
        len(anchor_channels),
        [len(names) for _, names in others],
        [member.recording.default_max_gap_ns for member, _ in others],
    )
    for chunk in anchor.loader([cluster[0].names[name] for name in anchor_channels]):
        time_ns, values = merger.merge_chunk(chunk, secondaries) if others else chunk
        yield Chunk(time_ns, values if merged_channels == list(channels) else values.take(order, 1))


def _load_secondary(member: _Member, channels: list[str], anchor: Recording) -> Iterator[Chunk]:
    part = member.recording
    file_channels = [member.names[name] for name in channels]
    offset_ns = get_clock_offset_ns(part, anchor)
    gravity_axes = [
        [file_channels.index(name) for name in sensor.channels]
        for sensor in part.sensors
        if sensor.has_gravity and set(sensor.channels) <= set(file_channels)
    ]
    for time_ns, values in part.loader(file_channels):
        for axes in gravity_axes:  # a sleeping logger's 0,0,0 is a gap, and must not be blended in
            values[np.flatnonzero(~values[:, axes].any(axis=1))[:, None], axes] = np.nan
        yield Chunk(time_ns + offset_ns, values)
