"""Sensor Logger: a zip or directory with one CSV file per sensor, identified by its name."""

import csv
from dataclasses import replace

import polars as pl

from bouts.core.clock import Clock, parse_zone
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.data.sensors import AXES
from bouts.readers.files import OTHER_SENSOR_REASON, File, NotARecordingError
from bouts.readers.merging import add_channels, add_gravity, add_gyroscope
from bouts.readers.options import G_PER_UNIT, ReadOptions
from bouts.readers.source import GYRO_CHANNELS, Source
from bouts.readers.tables.kinds import open_table, require_table
from bouts.readers.tables.signals import create_signal_source

_TOTAL = "TotalAcceleration"
_LINEAR = "Accelerometer"
_UNCALIBRATED = "AccelerometerUncalibrated"
_WATCH = "Watch"
_WRIST_MOTION = "WristMotion"
_WATCH_FILES = (_WRIST_MOTION, _WATCH + _TOTAL, _WATCH + _UNCALIBRATED, _WATCH + _LINEAR)
_OTHER_SENSORS = ("Gravity", "Gyroscope", "Magnetometer")
# WristMotion has an Apple Watch's acceleration without gravity, its gravity and its rotation.
_WRIST_MOTION_HEADINGS = {
    f"{prefix}{axis.upper()}": heading.format(axis)
    for prefix, heading in {
        "acceleration": "linear_acc_{}",
        "gravity": "gravity_{}",
        "rotationRate": "gyro_{} (rad/s)",
    }.items()
    for axis in AXES
}
# The sets of files that give acceleration, in order of priority. The first names the recording.
_ACCELERATION_FILES = ((_TOTAL,), (_LINEAR, "Gravity"), (_UNCALIBRATED,), (_LINEAR,))
_WATCH_SENSOR = "wrist"


def read_sensor_logger(file: File, options: ReadOptions) -> Source | None:
    table = open_table(file, options)
    if not table or not table.has_columns("time", "seconds_elapsed"):
        return None
    sensor = file.name.split(".")[0]
    main_sensor = _choose_main_sensor(file, options)
    # This includes the location file, which is never read as part of an export.
    is_in_export = file.find_sibling("Metadata.csv") or sensor.startswith(
        (_LINEAR, _WATCH, _WRIST_MOTION, *_OTHER_SENSORS)
    )
    if not file.is_explicit and is_in_export and main_sensor not in (None, sensor):
        raise NotARecordingError(file.display_name, OTHER_SENSOR_REASON)
    if not _has_samples(file, options):
        return None
    metadata = _read_metadata(file)
    source = _read_axes(file, options)
    source.clock = Clock.for_timestamps(options.timezone or _get_zone(metadata))
    if sensor.removeprefix(_WATCH).startswith(_OTHER_SENSORS):
        _rename_axes(source, sensor.removeprefix(_WATCH))
        return source
    source.is_export = sensor == main_sensor
    if sensor in (_TOTAL, _LINEAR):
        source.g_per_unit, source.has_gravity = G_PER_UNIT["m/s2"], sensor == _TOTAL
    if sensor == _LINEAR and (gravity := _find_sibling(file, "Gravity", options)):
        add_gravity(source, _read_axes(gravity, options))
    _apply_android_signs(source, sensor, file, metadata, options)
    is_watch = sensor in _WATCH_FILES
    gyro_name = f"{_WATCH * is_watch}Gyroscope"
    if sensor == _WRIST_MOTION:
        return source
    if not options.requests_sensor("gyro"):
        gyro_file = file.find_sibling(f"{gyro_name}.csv")
        source.unread_sensors += ("gyro",) if gyro_file and gyro_file.size else ()
    elif gyro_file := _find_sibling(file, gyro_name, options):
        add_gyroscope(source, _read_axes(gyro_file, options), AXES)
    if not is_watch:
        _add_watch(source, file, metadata, options)
    return source


def _add_watch(source: Source, file: File, metadata: dict[str, str], options: ReadOptions) -> None:
    """Add the watch beside a phone as the sensor `wrist`, if that is requested."""
    siblings = (_find_sibling(file, sensor, options) for sensor in _WATCH_FILES)
    if (watch_file := next(filter(None, siblings), None)) is None:
        return
    if not options.requests_sensor(_WATCH_SENSOR):
        source.unread_sensors += (_WATCH_SENSOR,)
        option = format_read_option("sensors", _WATCH_SENSOR)
        source.notes.append(f"The watch's {watch_file.name} was not read; {option} adds it.")
        return
    watch = _read_axes(watch_file, options.model_copy(update={"sensors": ()}))
    _apply_android_signs(watch, watch_file.name.split(".")[0], file, metadata, options)
    add_channels(source, watch, AXES, [f"{_WATCH_SENSOR}_acc_{axis}" for axis in AXES])


def _has_samples(file: File | None, options: ReadOptions) -> bool:
    if not file or not (table := open_table(file, options)):
        return False
    axes = ("accelerationx", "gravityx") if file.name.startswith(_WRIST_MOTION) else AXES
    return table.has_columns("time", "seconds_elapsed", *axes) and len(table.sample[0]) > 0


def _find_sibling(file: File, sensor: str, options: ReadOptions) -> File | None:
    sibling = file.find_sibling(f"{sensor}.csv")
    return sibling if _has_samples(sibling, options) else None


def _read_axes(file: File, options: ReadOptions) -> Source:
    table = require_table(file, options)
    has_gyroscope = file.name.startswith(_WRIST_MOTION) and options.requests_sensor("gyro")
    if file.name.startswith(_WRIST_MOTION):
        names = [_WRIST_MOTION_HEADINGS.get(name, name) for name in table.column_names]
        table = replace(table, column_names=names)
    channels = (*AXES, *GYRO_CHANNELS) if has_gyroscope else AXES
    return create_signal_source(table, options.with_channels(channels))


def _choose_main_sensor(file: File, options: ReadOptions) -> str | None:
    for sensors in (*_ACCELERATION_FILES, *zip(_WATCH_FILES)):
        if all(_find_sibling(file, sensor, options) for sensor in sensors):
            return sensors[0]
    return None


def _rename_axes(source: Source, sensor: str) -> None:
    """Rename the x, y and z of another sensor, so that they are not taken for acceleration."""
    prefix = "gyro" if sensor.startswith("Gyroscope") else sensor.lower()
    names = {axis: f"{prefix}_{axis}" for axis in AXES}
    source.map_frames(lambda frame: frame.rename(names))
    source.declare_gyro_unit("rad/s")


def _read_metadata(file: File) -> dict[str, str]:
    metadata_file = file.find_sibling("Metadata.csv")
    lines = metadata_file.head_lines if metadata_file else []
    try:
        return next(csv.DictReader(lines[:2], restval=""), {})
    except csv.Error:
        return {}


def _get_zone(metadata: dict[str, str]) -> str:
    zone = metadata.get("recording timezone", "UTC")
    try:
        parse_zone(zone)
    except InputError:
        return "UTC"
    return zone


def _apply_android_signs(
    source: Source, sensor: str, file: File, metadata: dict[str, str], options: ReadOptions
) -> None:
    """Negate the acceleration of an iPhone, unless the app has standardised it."""
    platform = options.platform or metadata.get("platform", "").strip().lower()
    if not platform and (sensor.endswith(_TOTAL) or _find_sibling(file, _TOTAL, options)):
        platform = "android"
    if not platform and source.has_gravity is not False:
        raise InputError(
            f"{file.display_name} has no Metadata.csv beside it, and iOS and Android have "
            "opposite signs. Give the complete export, or "
            f"{format_read_option('platform', 'android')} (also for a standardised iPhone) or "
            f"{format_read_option('platform', 'ios')}."
        )
    if platform == "ios" and metadata.get("standardisation", "").strip().lower() != "true":
        source.map_frames(lambda frame: frame.with_columns(-pl.col(AXES)))
        source.notes.append("The iPhone's signs were converted to Android's.")
