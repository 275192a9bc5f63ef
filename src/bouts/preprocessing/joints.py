"""Joint positions: restoring their values, selecting their channels, and changing their origin."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.remedies import format_setting
from bouts.core.text import join_names
from bouts.data.dataset import Dataset
from bouts.data.recordings import Chunk, Recording, SignalRecording
from bouts.data.sensors import AXES, PRIMARY_SENSOR_NAME
from bouts.readers.columns import parse_heading

_UNIT_SUFFIX = "(?:_(?:m|cm|mm))?"
_AXIS_AT_END = re.compile(f"(?P<joint>.*?)_?(?P<axis>[xyz]){_UNIT_SUFFIX}")
_AXIS_AT_START = re.compile(f"(?P<axis>[xyz])_(?P<joint>.+?){_UNIT_SUFFIX}")
_JOIN_NOTE = re.compile(r"Joined .* of simultaneous sensors")


class ChannelSelection(NamedTuple):
    """The channels to use, and those of the joint that they are relative to, if there is one."""

    channels: tuple[str, ...]
    reference: tuple[str, ...]


def undo_sensor_inference(data: Dataset) -> Dataset:
    """Return `data` without what the readers inferred by taking coordinates for sensors.

    An arm may well be 9.8 units long, and `wrist.csv` and `elbow.csv` need not be two worn
    devices. So joined files are separated again, and only a declared unit of x, y and z converts
    any values. A second call changes nothing.
    """
    recordings: list[Recording] = []
    for recording in data:
        if isinstance(recording, SignalRecording):
            recordings += map(_undo_inferred_units, _separate_files(recording))
        else:
            recordings.append(recording)
    was_joined = len(recordings) > len(data)
    notes = tuple(note for note in data.notes if not (was_joined and _JOIN_NOTE.match(note)))
    return replace(data, recordings=tuple(recordings), notes=notes)


def _separate_files(recording: SignalRecording) -> Sequence[SignalRecording]:
    """Return the joined files that may hold positions. One of those with gyroscopes is a device."""
    parts = [part for part in recording.parts if any(s.is_accelerometer for s in part.sensors)]
    is_one_device = len(parts) == 1 and len(recording.parts) > 1
    return parts if parts and not is_one_device else [recording]


def _undo_inferred_units(recording: SignalRecording) -> SignalRecording:
    conversion = recording.conversions.get(PRIMARY_SENSOR_NAME)
    is_declared = conversion is not None and not conversion.is_inferred
    return recording.keep_sensors([PRIMARY_SENSOR_NAME] if is_declared else [])


def find_joints(channels: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the x, y and z channels of each joint. The joint of plain x, y and z is named ""."""
    axes_by_joint: dict[str, dict[str, str]] = {}
    for channel in channels:
        if match := _AXIS_AT_END.fullmatch(channel) or _AXIS_AT_START.fullmatch(channel):
            axes_by_joint.setdefault(match["joint"], {})[match["axis"]] = channel
    return {
        joint: tuple(axes[axis] for axis in AXES)
        for joint, axes in axes_by_joint.items()
        if len(axes) == len(AXES)
    }


def select_channels(
    recording: Recording, requested: Sequence[str], relative_to: str | None
) -> ChannelSelection:
    """Return the channels of the `requested` joints or channels, and those of `relative_to`.

    By default they are x, y and z; or else all joints but the reference; or else every channel
    that is not a row index.
    """
    joints = find_joints(recording.channels)
    reference = _find_reference(recording, relative_to) if relative_to else ()
    channels_by_name = joints | {name: (name,) for name in recording.channels}
    groups = []
    for name in requested:
        if (key := parse_heading(name).key) not in channels_by_name:
            kind = f"channel or joint in {recording.display_name} called"
            raise make_unknown_name_error(kind, name, filter(None, channels_by_name))
        groups.append(channels_by_name[key])
    if not requested:
        if other_joints := [axes for axes in joints.values() if axes != reference]:
            groups = [joints[""]] if "" in joints else other_joints
        else:
            groups = [_find_measured_channels(recording)]
    channels = tuple(dict.fromkeys(c for group in groups for c in group if c not in reference))
    # Coordinates may be listed in any order, and are sorted into x, y and z of each joint.
    coordinates = tuple(channel for axes in find_joints(channels).values() for channel in axes)
    has_only_joints = len(coordinates) == len(channels)
    if not channels or (reference and not has_only_joints):
        available = [*filter(None, joints)] or recording.channels
        raise InputError(
            f"{recording.display_name}: name the joints or channels to use, as in "
            f"{format_setting('channels', 'wrist')}. It has {join_names(available, 60)}."
        )
    return ChannelSelection(coordinates if has_only_joints else channels, reference)


def _find_reference(recording: Recording, name: str) -> tuple[str, ...]:
    joints = find_joints(recording.channels)
    if reference := joints.get(parse_heading(name).key):
        return reference
    if joint_names := [*filter(None, joints)]:
        kind = f"joint in {recording.display_name} called"
        raise make_unknown_name_error(kind, name, joint_names)
    raise InputError(
        f"{recording.display_name} has no joints, only {join_names(recording.channels)}. A joint "
        f"is three columns, such as {name}_x, {name}_y and {name}_z."
    )


def _find_measured_channels(recording: Recording) -> tuple[str, ...]:
    """Return the channels that are neither empty nor an index, which rises by 1 on every row."""
    values = next(recording.chunks()).values
    is_excluded = (np.diff(values, axis=0) == 1).all(axis=0) | np.isnan(values).all(axis=0)
    return tuple(recording.channels[index] for index in np.flatnonzero(~is_excluded))


def subtract_reference(
    recording: Recording, channels: Sequence[str], reference: Sequence[str]
) -> Recording:
    """Return a recording of `channels` alone, with the joint `reference`, if any, as its origin."""
    recording.require_channels([*channels, *reference])

    def load_chunks(requested: Sequence[str]) -> Iterator[Chunk]:
        count = len(requested)
        origin_columns = [count + channels.index(name) % len(AXES) for name in requested]
        for time_ns, values in recording.chunks([*requested, *reference]):
            if reference:
                values = values[:, :count] - values[:, origin_columns]
            yield Chunk(time_ns, values)

    return SignalRecording(**recording.get_metadata(channels=tuple(channels)), loader=load_chunks)
