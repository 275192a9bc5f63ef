"""Determining which triples are sensors, their units, and whether they include gravity."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bouts.core.remedies import format_read_option
from bouts.data.recordings import Recording, SignalRecording
from bouts.data.sensors import Sensor, UnitConversion
from bouts.readers.columns import Triple
from bouts.readers.gyroscopes import RAD_PER_UNIT, infer_angular_unit, remove_tilt_evidence
from bouts.readers.options import G_PER_UNIT, ReadOptions
from bouts.readers.statistics import GravityEstimator, GravityLevel, RecordingStatistics

# The mean magnitude of acceleration with gravity: 1 g at rest, and more in vigorous exercise.
_STRICT_RANGE_G = (0.7, 2.0)
_PLAUSIBLE_RANGE_G = (0.5, 3.5)
# Centripetal acceleration lengthens a wrist's mean vector to about 1.3 g in a fast walk. Movements
# that lengthen it more also lower the steadiness.
_MAX_MEAN_VECTOR_G, _MAX_VIGOROUS_STEADINESS = 1.35, 0.85
_MIN_MEAN_VECTOR_G = 0.55  # the part of gravity that remains in the mean, even at a swinging wrist
_MIN_STEADINESS = 0.25  # required for a unit that is taken from another sensor or an option
_MIN_CONSTANT_STEADINESS = 0.9
_GRAVITY_FREE_PLACEMENT = re.compile(r"(?:^|_)(?:linear|lin|user|free|body)(?:_|$)")


class ResolvedSensor(NamedTuple):
    """A sensor, and the conversion of the file's values to its unit."""

    sensor: Sensor
    conversion: UnitConversion


class DeclaredScale(NamedTuple):
    """What a format or the headings declare about x, y and z."""

    g_per_unit: float | None = None
    has_gravity: bool | None = None


def format_axes(channels: Sequence[str]) -> str:
    return "{}, {} and {}".format(*channels)


def is_plausible_gravity(magnitude_g: float) -> bool:
    return _PLAUSIBLE_RANGE_G[0] < magnitude_g < _PLAUSIBLE_RANGE_G[1]


def resolve_sensors(
    recordings: Sequence[RecordingStatistics], declared: DeclaredScale, options: ReadOptions
) -> list[list[ResolvedSensor]]:
    """Return the sensors of each recording of one file, the primary accelerometer first."""
    triples = recordings[0].triples
    resolved: dict[str, list[ResolvedSensor]] = {}
    primaries: list[ResolvedSensor] | None = None
    rejected = set()
    for triple in (triple for triple in triples if triple.quantity == "acceleration"):
        levels = [recording.gravity[triple.name].level for recording in recordings]
        resolved[triple.name] = resolve_accelerometer(triple, levels, declared, options, primaries)
        if triple.is_primary:
            primaries = resolved[triple.name]
        elif triple.is_ambiguous and not _shows_gravity(
            levels, resolved[triple.name], bool(primaries)
        ):
            # Beside x, y and z in raw counts, a triple of the same magnitude is in counts too.
            is_counts = primaries and _matches_primary(levels, recordings, triples[0])
            rejected |= set() if is_counts else {triple.name}
    ambiguous = {triple.name for triple in triples if triple.is_ambiguous}
    if not primaries and _is_skeleton(recordings, ambiguous, rejected):
        rejected = ambiguous
    resolved = {name: sensors for name, sensors in resolved.items() if name not in rejected}
    for triple in (triple for triple in triples if triple.quantity == "angular_velocity"):
        partner = recordings[0].find_accelerometer(triple.placement)
        accelerometers = resolved.get(partner.name) if partner else None
        resolved[triple.name] = _resolve_gyroscopes(triple, recordings, accelerometers, options)
    names = [triple.name for triple in triples if triple.name in resolved]
    return [[resolved[name][index] for name in names] for index in range(len(recordings))]


def resolve_accelerometer(
    triple: Triple,
    levels: Sequence[GravityLevel],
    declared: DeclaredScale,
    options: ReadOptions,
    primaries: Sequence[ResolvedSensor] | None = None,
) -> list[ResolvedSensor]:
    """Resolve `triple` in each recording of one file, given the primary accelerometer of each."""
    template = Sensor(name=triple.name, placement=triple.placement, channels=triple.channels)
    if triple.is_primary:
        heading_scale, has_gravity = declared
    else:
        heading_scale = G_PER_UNIT.get(triple.unit or "")
        has_gravity = False if _GRAVITY_FREE_PLACEMENT.search(triple.placement or "") else None
    # The option describes x, y and z. It applies to another sensor only if the values agree.
    uses_option = triple.is_primary or has_gravity is False
    scale = heading_scale or (options.g_per_unit if uses_option else None)
    results = _resolve_scales(template, levels, scale, has_gravity)
    # The option also overrides a heading that the values contradict.
    if heading_scale and options.g_per_unit and not all(result.sensor.unit for result in results):
        return _resolve_scales(template, levels, options.g_per_unit, has_gravity)
    if heading_scale or uses_option:
        return results
    for index, level in enumerate(levels):
        if results[index].sensor.unit or level.steadiness < _MIN_STEADINESS:
            continue
        candidates = [options.g_per_unit, declared.g_per_unit]
        if primaries and primaries[index].sensor.unit:
            candidates.append(primaries[index].conversion.scale)
            if level.is_steady:  # a limb in vigorous exercise exceeds _STRICT_RANGE_G
                scales = (G_PER_UNIT["g"], G_PER_UNIT["m/s2"])
                candidates += [scale for scale in scales if _is_gravity(level, scale)]
        for candidate in filter(None, candidates):
            if is_plausible_gravity(level.magnitude * candidate):
                note = _describe_borrowed_scale(triple, candidate)
                results[index] = ResolvedSensor(template, UnitConversion(candidate, True, note))
                break
    return results


def borrow_units(recordings: Sequence[Recording]) -> list[Recording]:
    """Give each accelerometer of unknown unit that of the other files, if its values agree.

    A clip of only running has no quiet moment that would show 1 g.
    """
    scales: dict[str, set[float]] = defaultdict(set)
    for recording in (item for item in recordings if isinstance(item, SignalRecording)):
        for sensor in recording.sensors:
            if sensor.is_accelerometer and sensor.unit and sensor.has_gravity:
                scales[sensor.name].add(recording.conversions[sensor.name].scale)
    return [
        _borrow_unit(recording, scales) if isinstance(recording, SignalRecording) else recording
        for recording in recordings
    ]


def _borrow_unit(recording: SignalRecording, scales: Mapping[str, set[float]]) -> SignalRecording:
    for sensor in recording.sensors:
        conversion = recording.conversions[sensor.name]
        if sensor.unit or not conversion.is_inferred or not scales.get(sensor.name):
            continue
        estimator = GravityEstimator()
        for chunk in recording.chunks(sensor.channels):
            estimator.add(list(chunk.values.T), max(recording.step_ns, 1))
        magnitude, steadiness = estimator.level
        matches = [
            scale for scale in scales[sensor.name] if is_plausible_gravity(magnitude * scale)
        ]
        if len(matches) != 1 or steadiness < _MIN_STEADINESS:
            continue
        note = f"{format_axes(sensor.channels)} were taken to have the unit of the other files."
        resolved = replace(sensor, unit="g", has_gravity=True)
        recording = replace(
            recording,
            sensors=tuple(resolved if item is sensor else item for item in recording.sensors),
            conversions={
                **recording.conversions,
                sensor.name: UnitConversion(matches[0], True, note),
            },
            notes=(*(text for text in recording.notes if text != conversion.note), note),
        )
    return recording


def _describe_borrowed_scale(triple: Triple, g_per_unit: float) -> str | None:
    if g_per_unit == 1:
        return None
    units = {G_PER_UNIT["mg"]: "mg", G_PER_UNIT["m/s2"]: "m/s²"}
    unit = units.get(g_per_unit, f"{1 / g_per_unit:g} counts per g")
    return f"{format_axes(triple.channels)} were taken as {unit}, judging by gravity."


def _shows_gravity(
    levels: Sequence[GravityLevel], results: Sequence[ResolvedSensor], has_primary: bool
) -> bool:
    """Return True if most recordings that have values show gravity in a resolved unit or in mg.

    Positions are unlikely beside x, y and z, so the test is stricter without `has_primary`.
    """
    votes = [
        (result.sensor.has_gravity and (has_primary or _is_gravity(level, result.conversion.scale)))
        if result.sensor.unit
        else (level.is_steady and _is_gravity(level, G_PER_UNIT["mg"]))
        for level, result in zip(levels, results, strict=True)
        if level.magnitude
    ]
    return 2 * sum(votes) > len(votes)


def _is_gravity(level: GravityLevel, g_per_unit: float) -> bool:
    """Return False for a nearly constant vector that is not 1 g long, such as a joint position."""
    magnitude_g = level.magnitude * g_per_unit
    is_vigorous = level.steadiness < _MAX_VIGOROUS_STEADINESS
    is_too_long = magnitude_g * level.steadiness > _MAX_MEAN_VECTOR_G and not is_vigorous
    return is_plausible_gravity(magnitude_g) and not is_too_long


def _is_skeleton(
    recordings: Sequence[RecordingStatistics], ambiguous: set[str], rejected: set[str]
) -> bool:
    """Return True if all `ambiguous` triples are joints, though only `rejected` ones show it.

    Some joint is often 1 or 9.8 units from the origin. It is then outnumbered by joints that are
    not, or one of those has the same order of magnitude.
    """
    if not rejected or 2 * len(rejected) > len(ambiguous):
        return bool(rejected)
    levels = {
        name: _compute_median_level([recording.gravity[name].level for recording in recordings])
        for name in ambiguous
    }
    return any(
        levels[joint].is_steady
        and levels[other].magnitude / 3 < levels[joint].magnitude < 3 * levels[other].magnitude
        for joint in rejected
        for other in ambiguous - rejected
    )


def _matches_primary(
    levels: Sequence[GravityLevel], recordings: Sequence[RecordingStatistics], primary: Triple
) -> bool:
    level = _compute_median_level(levels)
    reference = _compute_median_level([item.gravity[primary.name].level for item in recordings])
    is_steady = level.is_steady and reference.is_steady
    return is_steady and 0.7 < level.magnitude / reference.magnitude < 1.4


def _compute_median_level(levels: Sequence[GravityLevel]) -> GravityLevel:
    return GravityLevel(*map(float, np.median(levels, axis=0)))


def _infer_unit_from_gravity(level: GravityLevel) -> str | None:
    """Return "g" or "m/s2". A magnitude near 1,000 could be mg or 1,024 counts per g."""
    for unit in ("g", "m/s2"):
        magnitude_g = level.magnitude * G_PER_UNIT[unit]
        if (
            level.is_steady
            and magnitude_g * level.steadiness > _MIN_MEAN_VECTOR_G
            and _STRICT_RANGE_G[0] < magnitude_g < _STRICT_RANGE_G[1]
        ):
            return unit
    return None


def _resolve_scales(
    template: Sensor,
    levels: Sequence[GravityLevel],
    g_per_unit: float | None,
    has_gravity: bool | None,
) -> list[ResolvedSensor]:
    """Resolve each recording, with the unit of the file's median level as the fallback."""
    # A further sensor is often absent from some recordings.
    file_levels = levels if template.is_primary else [item for item in levels if item.magnitude]
    file_unit = None
    if has_gravity is not False and file_levels:
        file_unit = _infer_unit_from_gravity(_compute_median_level(file_levels))
    return [_resolve_scale(template, level, file_unit, g_per_unit, has_gravity) for level in levels]


def _resolve_scale(
    template: Sensor,
    level: GravityLevel,
    file_unit: str | None,
    g_per_unit: float | None,
    has_gravity: bool | None,
) -> ResolvedSensor:
    axes, is_inferred = format_axes(template.channels), g_per_unit is None
    if level.magnitude == 0:  # only filler or missing values, which the pipeline reports
        sensor = replace(template, has_gravity=has_gravity is not False)
        return ResolvedSensor(sensor, UnitConversion(g_per_unit or 1.0, is_inferred))
    note = None
    if g_per_unit is None and has_gravity is not False:
        unit = _infer_unit_from_gravity(level)
        if not unit and file_unit and is_plausible_gravity(level.magnitude * G_PER_UNIT[file_unit]):
            unit = file_unit
        g_per_unit = G_PER_UNIT[unit] if unit else None
        note = f"{axes} were taken as m/s², judging by gravity." if unit == "m/s2" else None
    if g_per_unit is None:
        shows_gravity = level.is_steady and level.magnitude > _STRICT_RANGE_G[0]
        sensor = replace(
            template, unit=None, has_gravity=has_gravity is not False and shows_gravity
        )
        note = f"The unit of {axes} is unknown; their magnitude at rest is {level.magnitude:,.2f}."
        return ResolvedSensor(sensor, UnitConversion(1.0, is_inferred, note))
    magnitude_g = level.magnitude * g_per_unit
    # A constant vector that is 1 g long in another unit is gravity under a wrong heading.
    is_mislabelled = (
        has_gravity is None
        and magnitude_g < _PLAUSIBLE_RANGE_G[0]
        and level.steadiness > _MIN_CONSTANT_STEADINESS
        and any(0.9 < level.magnitude * scale < 1.15 for scale in G_PER_UNIT.values())
    )
    if has_gravity is None:
        is_steady = level.is_steady or file_unit is not None
        has_gravity = magnitude_g > _PLAUSIBLE_RANGE_G[0] and is_steady
    if is_mislabelled or (has_gravity and magnitude_g > _PLAUSIBLE_RANGE_G[1]):
        note = f"In the unit given for {axes}, gravity would measure {magnitude_g:.3g} g."
        return ResolvedSensor(replace(template, unit=None), UnitConversion(1.0, is_inferred, note))
    note = note if has_gravity else f"{axes} do not include gravity."
    sensor = replace(template, has_gravity=has_gravity)
    return ResolvedSensor(sensor, UnitConversion(g_per_unit, is_inferred, note))


def _resolve_gyroscopes(
    triple: Triple,
    recordings: Sequence[RecordingStatistics],
    accelerometers: Sequence[ResolvedSensor] | None,
    options: ReadOptions,
) -> list[ResolvedSensor]:
    """Resolve `triple` in each recording of one file, with the file's evidence as the fallback."""
    if unit := triple.unit or options.gyro_unit:
        return [describe_gyroscope(triple, unit, is_inferred=False)] * len(recordings)
    evidence = [recording.get_rotation_evidence(triple.name) for recording in recordings]
    for index in range(len(recordings)):
        if not (accelerometers and accelerometers[index].sensor.has_gravity):
            evidence[index] = remove_tilt_evidence(evidence[index])
    file_evidence = np.concatenate(evidence)
    file_unit = infer_angular_unit(file_evidence, use_still_windows=False)
    weak_file_unit = infer_angular_unit(file_evidence)
    units = [
        infer_angular_unit(windows, use_still_windows=False)
        or file_unit
        or infer_angular_unit(windows)
        or weak_file_unit
        for windows in evidence
    ]
    if file_unit == "counts":  # slow movement in counts resembles fast movement in deg/s
        units = ["counts"] * len(units)
    return [describe_gyroscope(triple, unit, is_inferred=True) for unit in units]


def describe_gyroscope(
    triple: Triple | Sensor, unit: str | None, is_inferred: bool
) -> ResolvedSensor:
    """Return the gyroscope whose values are in `unit`. None means that rad/s is assumed."""
    axes, note = format_axes(triple.channels), None
    is_known = unit is None or unit in RAD_PER_UNIT
    if not is_known:
        note = f"The unit of {axes} is unknown; they are probably raw counts."
    elif unit is None:
        note = (
            f"{axes} were assumed to be in rad/s, since their values do not show the unit. If they "
            f"are not, give {format_read_option('gyro_unit', 'deg/s')}."
        )
    elif unit == "deg/s" and is_inferred:
        note = f"{axes} were taken as deg/s, judging by their values."
    sensor = Sensor(
        name=triple.name,
        quantity="angular_velocity",
        unit="rad/s" if is_known else None,
        placement=triple.placement,
        channels=triple.channels,
        has_gravity=False,
    )
    scale = RAD_PER_UNIT.get(unit or "", 1.0)
    return ResolvedSensor(sensor, UnitConversion(scale, is_inferred, note))
