"""The meaning of column headings, and the unification of different spellings of a name."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from bouts.core.text import clean_text, normalize_name
from bouts.data.sensors import (
    ANGULAR_UNITS,
    AXES,
    PRIMARY_SENSOR_NAME,
    ChannelName,
    Quantity,
    parse_channel_name,
    split_unit_suffix,
)

# The default column names of each role, in order of priority.
ROLES = {
    role: names.split()
    for role, names in {
        "time": "time t timestamp time_stamp datetime date_time unix_time unixtime unix_timestamp "
        "epoch epoch_time utc_time time_utc timestamp_utc local_time ts seconds_elapsed "
        "elapsed_time elapsed rel_time seconds millis milliseconds micros microseconds nanos "
        "nanoseconds last_changed date",
        "subject": "subject subject_id subjectid participant participant_id person person_id "
        "patient patient_id user user_id userid cow cow_id animal animal_id individual wearer "
        "volunteer subj pid id",
        "recording": "recording recording_id trial trial_id segment segment_id session session_id "
        "experiment file filename file_name",
        "label": "label labels activity activity_label behaviour behavior class classification "
        "annotation activity_name activity_id",
        "start": "start start_time starttime begin begin_time onset from",
        "end": "end end_time endtime stop stop_time offset to finish",
        "duration": "duration",
    }.items()
}

# Roles that only event and count tables have, so a signal's channel may have one of these names.
TABLE_SPECIFIC_ROLES = {
    role: names.split()
    for role, names in {
        "sensor": "sensor sensor_id sensor_name entity_id entity",
        "cases": "cases disease_cases new_cases total_cases case_count cases_total suspected_cases "
        "confirmed_cases reported_cases n_cases cas casos cholera dengue malaria",
        "location": "location district province region department governorate state city county "
        "country area orgunit org_unit place admin1 admin2 adm1 adm2 municipality "
        "organisation_unit organisationunitname organisationunit location_name geo_value "
        "country_area_territory jurisdiction",
        "population": "population pop inhabitants",
        "period": "time_period period week_start week_start_date week_starting week_ending "
        "week_end week_end_date week_ending_date weekendingdate target_end_date iso_weekstartdate "
        "periodid periodname time_value onset_date date_onset date_of_onset onset report_date "
        "date_reported year_week yearweek year_month epiweek epi_week "
        "week month semaine semana",
        "room": "room location area",
        "value": "value state message status reading",
    }.items()
}
KNOWN_NAMES = {name for names in TABLE_SPECIFIC_ROLES.values() for name in names}
_RELATED_ROLES = ({"time", "start", "end", "duration", "period"}, {"sensor", "room"})

UNITS = {
    spelling: unit
    for unit, spellings in {
        "g": "g gs gforce",
        "mg": "mg millig",
        "m/s2": "m/s2 ms2 ms-2 m/s/s mps2 m/sec2 mss",
        "counts": "counts count lsb raw",
        "rad/s": "rad/s rads",
        "deg/s": "deg/s °/s dps degs",
        "s": "s sec secs second seconds",
        "ms": "ms msec msecs millis millisec millisecond milliseconds",
        "us": "us μs usec micros microsecond microseconds",
        "ns": "ns nsec nanos nanosecond nanoseconds",
        "min": "min mins minutes",
        "h": "h hr hrs hours",
        "d": "d days",
    }.items()
    for spelling in spellings.split()
}

_ACCELERATION = "acc|accl|accel|acceleration|accelerometer"
# The words around an axis letter that identify each kind of signal, in order of priority.
_SIGNAL_WORDS = {
    "bare": "",
    "total": f"total_?(?:{_ACCELERATION})|gf|g_?force",
    "acceleration": f"(?:raw_?)?(?:{_ACCELERATION})|a",
    "linear": f"(?:linear|lin|user|free|body)_?(?:{_ACCELERATION})",
    "gravity": "gravity|grav",
    "gyro": "gyro|gyr|gyroscope|rotation_?rate|w",
}
_AXIS_PATTERNS = {
    sensor: re.compile(
        f"(?:{words})_?(?:axis_?)?([xyz])(?:_?axis)?|([xyz])(?:_?axis)?_?(?:{words})"
    )
    for sensor, words in _SIGNAL_WORDS.items()
}
_BRACKETED_UNIT = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]")
_SUFFIXED_UNIT = re.compile(r"(.+?)(?:[ _]in)?(?:[ _]|\s*/\s*)(m_s2|m_s_2|[^ _]+)")

# A time whose unit is part of its name, as in `millis`, `timeMs` or `sensor_time_us`.
_SHORT_UNITS = "ms|us|ns|millis|micros|nanos|(?:milli|micro|nano)seconds"
_TIME_WITH_UNIT = re.compile(
    rf".*(?:time|stamp|elapsed|epoch)_?({_SHORT_UNITS}|sec|seconds)"
    rf"|({_SHORT_UNITS})(?:_?(?:since|elapsed|time).*)?|(seconds)(?:_.*)?"
)


class Heading(NamedTuple):
    """A parsed heading: `key` is the name in lower case with underscores, without its `unit`.

    If the heading names an axis without a placement, `sensor` is a key of `_SIGNAL_WORDS` and
    `axis` is x, y or z.
    """

    key: str
    unit: str | None
    sensor: str | None
    axis: str | None

    @property
    def role(self) -> str | None:
        return _ROLE_BY_NAME.get(self.key)


_ROLE_BY_NAME = {name: role for role, names in ROLES.items() for name in names}


def can_share_column(assigned_role: str, role: str) -> bool:
    """Return True if a column with `assigned_role` may also get `role` from its name."""
    # These two only group rows, as with one recording per activity or one subject per sensor.
    if assigned_role == "recording" or (assigned_role == "subject" and role != "label"):
        return True
    return any({assigned_role, role} <= related for related in _RELATED_ROLES)


def normalize_unit(unit: str) -> str:
    """Return the spelling of `unit` that is looked up in UNITS."""
    return re.sub(r"[\s^_*·()\[\]]", "", unicodedata.normalize("NFKC", unit).casefold())


def _make_key(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")


def _parse_axis(key: str) -> tuple[str | None, str | None]:
    """Return the kind of signal and the axis that `key` names, or two Nones."""
    for sensor, pattern in _AXIS_PATTERNS.items():
        if match := pattern.fullmatch(key):
            return sensor, match[1] or match[2]
    return None, None


@lru_cache(maxsize=4096)
def parse_heading(name: str) -> Heading:
    """Parse a column heading such as `Acc X (m/s²)`."""
    name = unicodedata.normalize("NFKC", name[:200]).casefold().strip()
    unit = None
    if match := _BRACKETED_UNIT.fullmatch(name):
        name = match[1]
        unit = UNITS.get(normalize_unit(match[2]), match[2])
    elif (match := _SUFFIXED_UNIT.fullmatch(name)) and normalize_unit(match[2]) in UNITS:
        stem = _make_key(match[1])
        has_known_stem = stem in _ROLE_BY_NAME or _parse_axis(stem)[0]
        if has_known_stem and _make_key(name) not in _ROLE_BY_NAME:
            name, unit = match[1], UNITS[normalize_unit(match[2])]
    key = _make_key(name)
    if not unit and (match := _TIME_WITH_UNIT.fullmatch(key)):
        unit = UNITS.get(match[1] or match[2] or match[3])
    return Heading(key, unit, *_parse_axis(key))


OTHER_UNIT = "other"  # a unit that no accelerometer or gyroscope has, such as mm or µT


def parse_sensor_unit(heading: Heading) -> str | None:
    """Return g, mg, m/s2, rad/s, deg/s, counts or OTHER_UNIT; None if `heading` gives no unit."""
    if not heading.unit:
        return split_unit_suffix(heading.key)[1]
    spelling = normalize_unit(heading.unit).replace("\u2212", "-").replace(".", "")
    return split_unit_suffix(f"x_{spelling}")[1] or OTHER_UNIT


class Triple(NamedTuple):
    """The x, y and z channels of a possible sensor, and the `unit` that the file declares.

    If `is_ambiguous`, neither a word nor a unit gives the quantity, so the channels may be
    positions.
    """

    name: str
    quantity: Quantity
    placement: str | None
    channels: tuple[str, str, str]
    unit: str | None = None
    is_ambiguous: bool = False

    @property
    def is_primary(self) -> bool:
        return self.channels == AXES


def find_triples(channels: Iterable[str], units: Mapping[str, str]) -> list[Triple]:
    """Return the complete triples among `channels`: x, y, z first, then in order of name."""
    channels = list(channels)
    triples = {}
    if set(AXES) <= set(channels):
        triples[PRIMARY_SENSOR_NAME] = Triple(PRIMARY_SENSOR_NAME, "acceleration", None, AXES)
    groups: dict[str, dict[str, tuple[str, ChannelName]]] = {}
    for channel in channels:
        unit = units.get(channel)
        if channel in AXES or unit == OTHER_UNIT or not (parsed := parse_channel_name(channel)):
            continue
        if unit in ANGULAR_UNITS:
            parsed = parsed._replace(quantity="angular_velocity")
        groups.setdefault(parsed.sensor_name, {}).setdefault(parsed.axis, (channel, parsed))
    for name, axes in sorted(groups.items()):
        if len(axes) < len(AXES) or name in triples:
            continue
        names = (axes["x"][0], axes["y"][0], axes["z"][0])
        parsed = axes["x"][1]
        declared_units = {units[channel] for channel in names if channel in units}
        # Axes in different units have no common factor, so they are treated like raw counts.
        unit = "counts" if len(declared_units) > 1 else next(iter(declared_units), None)
        is_ambiguous = not (parsed.quantity or unit)
        quantity = parsed.quantity or "acceleration"
        triples[name] = Triple(name, quantity, parsed.placement, names, unit, is_ambiguous)
    return list(triples.values())


def get_sensor_axis(channel: str) -> tuple[str, str] | None:
    """Return the sensor name and axis of `channel`, which are equal for all its spellings."""
    parsed = parse_channel_name(channel)
    return (parsed.sensor_name, parsed.axis) if parsed else None


class SpellingUnifier:
    """Maps every spelling of a name to the first one that it was called with."""

    def __init__(self, get_key: Callable[[str], str] = normalize_name) -> None:
        self._get_key = get_key
        self._name_by_key: dict[str, str] = {}
        self._name_by_text: dict[str, str] = {}

    def __call__(self, text: str) -> str:
        if text not in self._name_by_text:
            name = clean_text(text)
            self._name_by_text[text] = self._name_by_key.setdefault(self._get_key(name), name)
        return self._name_by_text[text]

    def get_notes(self, role: str) -> list[str]:
        """Return one note for each spelling that was replaced, or that differs only in case."""
        names = {clean_text(text): name for text, name in self._name_by_text.items()}
        notes = [
            f"The {role} {spelling!r} was taken as {name!r}."
            for spelling, name in names.items()
            if spelling != name
        ]
        return notes + [
            f"The {role}s {key!r} and {key.lower()!r} were kept apart."
            for key in self._name_by_key
            if key != key.lower() and key.lower() in self._name_by_key
        ]


def unify_spellings(names: pl.Series, get_key: Callable[[str], str] = normalize_name) -> pl.Series:
    """Replace every spelling of a name with the first one in `names`."""
    unify = SpellingUnifier(get_key)
    texts = names.unique(maintain_order=True)
    replacements = {text: unify(text) for text in texts if unify(text) != text}
    return names.replace(replacements) if replacements else names
