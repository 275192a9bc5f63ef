"""Finding the files of sensors that one subject wore at the same time, from paths and times."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from bouts.core.durations import SECOND_NS
from bouts.core.remedies import format_read_option
from bouts.core.text import format_count, join_names, normalize_name
from bouts.data.recordings import Recording, SignalRecording
from bouts.readers.joins import JoinInput, get_clock_offset_ns, join_recordings, prefix_sensor_name
from bouts.readers.options import ReadOptions
from bouts.readers.paths import (
    PathParts,
    SensorField,
    assign_names,
    find_placements,
    has_sensor_words,
    is_side,
    rank_placement,
    remove_path_words,
    remove_sensor_words,
)


@dataclass(eq=False)
class FileEntry:
    """One recording of a file, or a file that was skipped for having only unrequested sensors.

    The `subject` and `name` of `recording` are "" where only the path can give them.
    """

    path: PathParts
    container: PathParts = ()  # the path of its archive or workbook
    sensor_field: SensorField | None = None
    recording: Recording | None = None
    skipped_sensors: tuple[str, ...] = ()


@dataclass(eq=False)
class _Member(JoinInput):
    """A candidate for joining. `path_placements` are all the placement words in its path."""

    entry: FileEntry
    path_placements: tuple[str, ...]


@dataclass(frozen=True)
class JoinResult:
    """`used_entries` are the entries that were joined, renamed or counted as unread sensors."""

    recordings: dict[FileEntry, Recording]
    used_entries: set[FileEntry]
    notes: list[str]


def join_files(
    recordings: dict[FileEntry, Recording], skipped: Sequence[FileEntry], options: ReadOptions
) -> JoinResult:
    """Join simultaneous sensors, and name the channels of all `recordings` consistently."""
    entries = [*recordings, *skipped]
    root_depth = _count_common_directories([entry.path for entry in entries])
    has_words = any(
        item.sensor_field or has_sensor_words(item.path[root_depth:]) for item in entries
    )
    if not (has_words or skipped):
        return JoinResult(recordings, set(), [])
    members = [
        _Member(recording, None, entry, _get_placements(entry, root_depth))
        for entry, recording in recordings.items()
        if isinstance(recording, SignalRecording)
    ]
    clusters = _cluster_members(members, root_depth)
    results = dict(recordings)
    used_entries: set[FileEntry] = set()
    notes, primary_placement = [], None
    if has_joins := any(len(cluster) > 1 for cluster in clusters):
        primary_placement = _assign_placements(clusters)
        notes.append(_describe_joins(clusters, primary_placement))
        paths = _choose_paths(clusters, root_depth)
        for cluster in clusters:
            anchor = cluster[0]
            if len(cluster) > 1 or anchor.placement:
                used_entries.update(member.entry for member in cluster)
                results[anchor.entry] = join_recordings(cluster, primary_placement, options)
            for member in cluster[1:]:
                del results[member.entry]
        results = _rename_recordings(results, paths, clusters)
    skipped_by_key = defaultdict(list)
    for entry in skipped:
        skipped_by_key[_make_path_key(entry, root_depth)].append(entry)
    for anchor, *_ in clusters:
        placement = primary_placement if has_joins else _get_last(anchor.path_placements)
        for entry in skipped_by_key.get(_make_path_key(anchor.entry, root_depth), ()):
            skipped_placement = _get_last(_get_placements(entry, root_depth))
            prefix = None if skipped_placement == placement else skipped_placement
            names = [prefix_sensor_name(name, prefix) for name in entry.skipped_sensors]
            results[anchor.entry] = _add_unread_sensors(results[anchor.entry], names)
            used_entries.add(entry)
    return JoinResult(results, used_entries, notes)


def _count_common_directories(paths: Sequence[PathParts]) -> int:
    columns = zip(*(path[:-1] for path in paths), strict=False)
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, columns))


def _get_last(placements: Sequence[str]) -> str | None:
    return placements[-1] if placements else None


def _get_placements(entry: FileEntry, root_depth: int) -> tuple[str, ...]:
    if entry.sensor_field and entry.sensor_field.placement:
        return (entry.sensor_field.placement,)
    return tuple(name for part in entry.path[root_depth:] for name in find_placements(part))


def _make_path_key(entry: FileEntry, root_depth: int) -> PathParts:
    """Return a key that is equal for paths that differ only in sensor words."""
    path = entry.sensor_field.remaining_path if entry.sensor_field else entry.path
    return tuple(part.casefold() for part in remove_path_words(path[root_depth:]))


def _cluster_members(members: Sequence[_Member], root_depth: int) -> list[list[_Member]]:
    """Group the members to be joined. The first of a cluster provides the sample times."""

    def normalize(name: str) -> str:
        return normalize_name(remove_sensor_words(name) or name)

    def rank(member: _Member) -> tuple[bool, tuple[int, str]]:
        locations = [name for name in member.path_placements if not is_side(name)]
        return not member.recording.primary_sensor, rank_placement(_get_last(locations))

    groups: dict[object, list[list[_Member]]] = defaultdict(list)
    for member in sorted(members, key=rank):
        unnamed = member.entry.recording
        assert unnamed is not None
        path_key = _make_path_key(member.entry, root_depth)
        clusters = groups[path_key, normalize(unnamed.subject), normalize(unnamed.name)]
        for cluster in clusters:
            if all(_are_other_sensors(member, other) for other in cluster) and _are_simultaneous(
                cluster[0], member
            ):
                cluster.append(member)
                break
        else:
            clusters.append([member])
    return [cluster for clusters in groups.values() for cluster in clusters]


def _are_other_sensors(first: _Member, second: _Member) -> bool:
    """Return True if the two files hold different sensors, and not different activities."""
    if not (first.recording.sensors and second.recording.sensors):
        return False
    labels = [set(member.recording.labels.label) for member in (first, second)]
    if all(labels) and labels[0].isdisjoint(labels[1]):
        return False
    differences = set(first.path_placements) ^ set(second.path_placements)
    if not differences:
        names = {sensor.name for sensor in first.recording.sensors}
        return names.isdisjoint(sensor.name for sensor in second.recording.sensors)
    # turn_left.csv and turn_right.csv are two trials, unless their dates prove otherwise.
    has_location = not all(map(is_side, first.path_placements + second.path_placements))
    return has_location or first.recording.clock.dated or bool(first.entry.sensor_field)


def _measure_overlap_ns(first: Recording, second: Recording) -> int:
    offset_ns = get_clock_offset_ns(second, first)
    end_ns = min(first.end_ns, second.end_ns + offset_ns)
    return end_ns - max(first.start_ns, second.start_ns + offset_ns)


def _get_duration_ns(recording: Recording) -> int:
    return recording.end_ns - recording.start_ns


def _are_simultaneous(anchor: _Member, member: _Member) -> bool:
    first, second = anchor.recording, member.recording
    if first.clock.dated != second.clock.dated:
        return False
    duration_ns = min(_get_duration_ns(first), _get_duration_ns(second))
    if first.clock.dated or member.entry.sensor_field:
        return _measure_overlap_ns(first, second) > min(duration_ns // 4, 60 * SECOND_NS)
    # Undated clocks usually start at 0, so an overlap alone proves nothing.
    tolerance_ns = min(max(SECOND_NS, duration_ns // 50), duration_ns // 10)
    differences_ns = (first.start_ns - second.start_ns, first.end_ns - second.end_ns)
    return max(map(abs, differences_ns)) <= tolerance_ns


def _assign_placements(clusters: list[list[_Member]]) -> str | None:
    """Set each member's placement, sort each cluster, and return the primary placement."""
    candidates: set[str | None] = set()
    remaining = []
    for cluster in clusters:
        common = set.intersection(*(set(member.path_placements) for member in cluster))
        if all(set(member.path_placements) == common for member in cluster):
            remaining.append(cluster)
            continue
        for member in cluster:
            # A placement in all the paths is part of another name, as in wrist/fall_back.csv.
            names = [name for name in member.path_placements if name not in common]
            if names and all(map(is_side, names)):  # as in left/wrist.csv
                names += [name for name in member.path_placements if name in common][-1:]
            member.placement = "_".join(dict.fromkeys(names)) or None
        candidates.update(item.placement for item in cluster if item.recording.primary_sensor)
    joined_placements = {member.placement for cluster in clusters for member in cluster}
    for cluster in remaining if candidates else ():
        names = list(cluster[0].path_placements)
        known = [name for name in (*names, "_".join(names)) if name in joined_placements]
        locations = [name for name in names if not is_side(name)]
        for member in cluster:
            member.placement = _get_last(known or locations)
    if not candidates:  # only quantities were joined
        for cluster in remaining:
            locations = [name for name in cluster[0].path_placements if not is_side(name)]
            for member in cluster:
                member.placement = _get_last(locations)
        candidates = {cluster[0].placement for cluster in remaining if len(cluster) > 1}
    for cluster in clusters:
        cluster.sort(key=lambda m: (not m.recording.primary_sensor, rank_placement(m.placement)))
    return min(candidates, key=rank_placement, default=None)


def _choose_paths(clusters: list[list[_Member]], root_depth: int) -> dict[FileEntry, PathParts]:
    """Return each cluster's path without sensor words, unless another cluster would share it."""
    paths, keys = {}, {}
    for anchor, *_ in clusters:
        entry = anchor.entry
        assert entry.recording is not None
        path = entry.sensor_field.remaining_path if entry.sensor_field else entry.path
        words = _get_placement_words(anchor)
        paths[entry] = (*path[:root_depth], *remove_path_words(path[root_depth:], words))
        keys[entry] = (paths[entry], entry.recording.subject, entry.recording.name)
    counts = Counter(keys.values())
    return {entry: path for entry, path in paths.items() if path and counts[keys[entry]] == 1}


def _get_placement_words(member: _Member) -> list[str]:
    return [name for name in member.path_placements if name in (member.placement or "")]


def _rename_recordings(
    recordings: dict[FileEntry, Recording],
    paths: dict[FileEntry, PathParts],
    clusters: list[list[_Member]],
) -> dict[FileEntry, Recording]:
    """Assign names and subjects again, without the sensor words."""
    words = {anchor.entry: _get_placement_words(anchor) for anchor, *_ in clusters}
    unnamed = []
    for entry, recording in recordings.items():
        assert entry.recording is not None
        subject, name = entry.recording.subject, entry.recording.name
        if entry in words:
            subject = remove_sensor_words(subject, words[entry]) or subject
            name = remove_sensor_words(name, words[entry]) or name
        unnamed.append(
            (paths.get(entry, entry.path), replace(recording, subject=subject, name=name))
        )
    return dict(zip(recordings, assign_names(unnamed), strict=True))


def _add_unread_sensors(recording: Recording, names: list[str]) -> Recording:
    assert isinstance(recording, SignalRecording)
    unread = {*recording.unread_sensors, *names} - {sensor.name for sensor in recording.sensors}
    return replace(recording, unread_sensors=tuple(sorted(unread)))


def _describe_joins(clusters: list[list[_Member]], primary_placement: str | None) -> str:
    joined = [cluster for cluster in clusters if len(cluster) > 1]
    files = {member.recording.source for cluster in joined for member in cluster}
    example = " + ".join(member.recording.source for member in joined[0])
    note = (
        f"Joined {format_count(len(files), 'file')} of simultaneous sensors into "
        f"{format_count(len(joined), 'recording')}, such as {example}."
    )
    placements = {member.placement for cluster in clusters for member in cluster}
    others = sorted(filter(None, placements - {primary_placement}))
    if primary_placement:
        note += f" x, y and z are the sensor {primary_placement}."
    if others:
        note += f" The other placements are {join_names(others)}."
    return note


def describe_unjoined_overlaps(recordings: Sequence[Recording]) -> str | None:
    """Return a warning if two files of one subject have the same channels at the same time."""
    signals = [
        recording
        for recording in recordings
        if isinstance(recording, SignalRecording)
        and recording.has_subject
        and recording.clock.dated
    ]
    signals.sort(key=lambda recording: (recording.subject, recording.start_ns))
    pairs = [
        (first, second)
        for first, second in pairwise(signals)
        if first.subject == second.subject
        and first.source != second.source
        and not set(first.channels).isdisjoint(second.channels)
        and 2 * _measure_overlap_ns(first, second) > max(map(_get_duration_ns, (first, second)))
    ]
    if not pairs:
        return None
    first, second = pairs[0]
    more = f" ({format_count(len(pairs), 'such pair')} in total)" if len(pairs) > 1 else ""
    return (
        f"{first.display_name} and {second.display_name} are recordings of the subject "
        f"{first.subject} at the same time{more}, and are treated as separate recordings. If they "
        "are different sensors, join them with a pattern that has the field {sensor}, such as "
        f"{format_read_option('pattern', '{subject}_{sensor}.csv')}."
    )
