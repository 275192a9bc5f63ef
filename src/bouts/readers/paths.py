"""What paths say about recordings: their names, and the sensors that recorded them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

from bouts.data.recordings import Recording
from bouts.readers.columns import parse_heading

PathParts = tuple[str, ...]
AnyRecording = TypeVar("AnyRecording", bound=Recording)

# In order of priority for the primary accelerometer: the trunk, the neck and head, then limbs.
_LOCATION_NAMES = (
    "waist hip pelvis lumbar sacrum lower_back back upper_back trunk torso chest sternum abdomen "
    "belt harness pocket collar neck head forehead halter jaw ear eartag thigh upper_leg knee "
    "shank shin calf lower_leg leg hind_leg front_leg foreleg ankle foot shoe shoulder upper_arm "
    "arm elbow forearm lower_arm wrist hand finger tail"
)
_LOCATIONS = _LOCATION_NAMES.split()
_SIDES = {"left": "left", "right": "right", "l": "left", "r": "right"}
_LOCATION_BY_LETTERS = {name.replace("_", ""): name for name in _LOCATIONS}

_SEPARATOR = "[-_ .]"
# A word is delimited by anything but a letter, or by a change of case as in LeftWrist.
_WORD_START = "(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_WORD_END = "(?:(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_LOCATION = "|".join(
    name.replace("_", f"{_SEPARATOR}?") for name in sorted(_LOCATIONS, key=len, reverse=True)
)
_SENSOR_WORD = re.compile(
    f"{_WORD_START}(?i:"
    f"(?:(?P<prefix>left|right|[lr](?={_SEPARATOR})){_SEPARATOR}?)?(?P<location>{_LOCATION})"
    f"(?:{_SEPARATOR}?(?P<suffix>left|right|(?<={_SEPARATOR})[lr](?![0-9])))?"
    "|(?P<side>left|right)"
    "|(?P<gyro>gyroscope|gyro|gyr)"
    "|(?P<acceleration>accelerometer|acceleration|accel|accl|acc)"
    f"){_WORD_END}"
)
_MENTIONS_GYROSCOPE = re.compile(f"(?i)(?<![a-z])(?:no|with|without|and){_SEPARATOR}?gyr")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{0,6}(\.gz)?$")
_PATTERN_FIELD = re.compile(r"(\{\w*\+?\}|\*)")
_SENSOR_FIELD = re.compile(r"\{sensor\+?\}", re.IGNORECASE)


def assign_names(entries: Sequence[tuple[PathParts, AnyRecording]]) -> list[AnyRecording]:
    """Fill in empty names and subjects with the shortest unique suffix of each path."""
    stems = {path: tuple(_EXTENSION.sub("", part) for part in path) for path, _ in entries}
    names: dict[PathParts, str] = {}
    for depth in range(1, max(map(len, stems)) + 1):
        suffix_counts = Counter(stem[-depth:] for stem in set(stems.values()))
        for path, stem in stems.items():
            if path not in names and (suffix_counts[stem[-depth:]] == 1 or depth >= len(stem)):
                names[path] = "/".join(stem[-depth:])
    return [
        replace(
            recording, subject=recording.subject or names[path], name=recording.name or names[path]
        )
        for path, recording in entries
    ]


def _parse_placement(match: re.Match[str]) -> str | None:
    """Return a placement such as "left_wrist", or None if `match` is a quantity word."""
    side = _SIDES.get((match["prefix"] or match["suffix"] or match["side"] or "").lower())
    location = _LOCATION_BY_LETTERS.get(re.sub(_SEPARATOR, "", match["location"] or "").lower())
    return "_".join(filter(None, (side, location))) or None


@lru_cache(maxsize=4096)
def find_placements(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(_parse_placement, _SENSOR_WORD.finditer(text))))


def has_sensor_words(path: PathParts) -> bool:
    return any(map(_SENSOR_WORD.search, path))


def is_side(placement: str) -> bool:
    """Return True for "left" and "right", which are as likely to be part of an activity's name."""
    return placement in _SIDES


def rank_placement(placement: str | None) -> tuple[int, str]:
    """Return a sort key that is smallest for the preferred primary placement."""
    if placement is None:
        return -1, ""
    location = re.sub("^(left|right)_|_(left|right)$", "", placement)
    return _LOCATIONS.index(location) if location in _LOCATIONS else len(_LOCATIONS), placement


def remove_sensor_words(text: str, placements: Collection[str] | None = None) -> str:
    """Remove quantity words and `placements`, by default all, each with one separator."""

    def mark_word(match: re.Match[str]) -> str:
        placement = _parse_placement(match)
        is_kept = placement and placements is not None and placement not in placements
        return match[0] if is_kept else "\0"

    return _remove_marks(_SENSOR_WORD.sub(mark_word, text))


def _remove_marks(text: str) -> str:
    """Remove each NUL with the separator before it, or at the start with the one after it."""
    return re.sub(f"^(?:\0{_SEPARATOR}*)+|{_SEPARATOR}*\0", "", text)


def remove_path_words(path: PathParts, placements: Collection[str] | None = None) -> PathParts:
    """Remove sensor words and extensions from `path`, and the components that become empty."""
    stems = (remove_sensor_words(_EXTENSION.sub("", part), placements) for part in path)
    return tuple(filter(None, stems))


class SensorField(NamedTuple):
    """The text that a pattern's `{sensor}` matched, and the path without it."""

    text: str
    remaining_path: PathParts

    @property
    def placement(self) -> str | None:
        text = remove_sensor_words(self.text, placements=())
        if len(placements := find_placements(text)) == 1 and not remove_sensor_words(text):
            return placements[0]
        return parse_heading(text).key or None


def has_sensor_field(pattern: str | None) -> bool:
    return bool(pattern and _SENSOR_FIELD.search(pattern))


def match_sensor_field(pattern: str | None, paths: Sequence[PathParts]) -> SensorField | None:
    """Match the `{sensor}` of `pattern` against the end of the first of `paths` that fits."""
    if not pattern or not has_sensor_field(pattern):
        return None
    pattern = pattern.replace("\\", "/").strip("/")
    expression = ""
    for index, token in enumerate(_PATTERN_FIELD.split(pattern)):
        field = "[^/]*" if token == "*" else "[^/]+" if token.endswith("+}") else "[^/]+?"
        if index % 2 == 0:
            expression += re.escape(token)
        else:
            expression += f"({field})" if _SENSOR_FIELD.fullmatch(token) else field
    depth = pattern.count("/") + 1
    for path in paths:
        suffix = "/".join(path[-depth:])
        suffix = suffix if "." in pattern.rpartition("/")[2] else _EXTENSION.sub("", suffix)
        if match := re.fullmatch(expression, suffix, re.IGNORECASE):
            marked = f"{suffix[: match.start(1)]}\0{suffix[match.end(1) :]}"
            stems = (_remove_marks(_EXTENSION.sub("", part)) for part in marked.split("/"))
            return SensorField(match[1], (*path[:-depth], *filter(None, stems)))
    return None


def is_gyroscope_path(path: PathParts, pattern: str | None) -> bool:
    """Return True if the file's name, its directory or its `{sensor}` says gyroscope only."""
    texts = [path[-1]]
    if len(path) > 1 and not remove_sensor_words(path[-2]):
        texts.append(path[-2])
    if field := match_sensor_field(pattern, [path]):
        texts.insert(0, field.text)
    for text in texts:
        words = {match.lastgroup for match in _SENSOR_WORD.finditer(text)}
        if words & {"gyro", "acceleration"}:
            return "acceleration" not in words and not _MENTIONS_GYROSCOPE.search(text)
    return False
