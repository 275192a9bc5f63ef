"""MbientLab MetaMotion: one CSV file per sensor, with UTC in `epoch (ms)` and local `time`."""

import re
from collections.abc import Iterable

from bouts.core.clock import Clock
from bouts.data.sensors import AXES
from bouts.readers.files import OTHER_SENSOR_REASON, File, NotARecordingError
from bouts.readers.merging import add_gyroscope
from bouts.readers.options import ReadOptions
from bouts.readers.source import GYRO_CHANNELS, Source
from bouts.readers.tables.kinds import open_table, require_table
from bouts.readers.tables.signals import create_signal_source

_SENSOR_AND_RATE = re.compile(r"_(Accelerometer|Gyroscope)(_\d+\.\d+Hz)?")
_RATES_HZ = (12.5, 25, 50, 100, 200, 400, 800, 1600, 3200)


def read_metamotion(file: File, options: ReadOptions) -> Source | None:
    table = open_table(file, options)
    # MetaBase for iOS spells the heading `epoc (ms)`.
    time_keys = [key for key in ("epoch", "epoc") if table and table.has_columns(key, "elapsed")]
    if not table or not time_keys:
        return None
    options = options.with_columns(time=time_keys[0])
    is_gyro_requested = options.requests_sensor("gyro")
    includes_axes = not set(AXES).isdisjoint(options.channels or AXES)
    is_companion = is_gyro_requested and includes_axes and not file.is_explicit
    if is_companion and _find_sibling(file, "Gyroscope", "Accelerometer"):
        raise NotARecordingError(file.display_name, OTHER_SENSOR_REASON)
    gyro_file = _find_sibling(file, "Accelerometer", "Gyroscope")
    if gyro_file and is_gyro_requested and includes_axes:
        source = create_signal_source(table, options.with_channels(AXES))
        gyro_table = require_table(gyro_file, options)
        gyroscope = create_signal_source(gyro_table, options.with_channels(GYRO_CHANNELS))
        add_gyroscope(source, gyroscope, GYRO_CHANNELS)
    else:
        source = create_signal_source(table, options)
        source.unread_sensors += ("gyro",) if gyro_file else ()
    if source.clock.dated:
        source.clock = Clock.for_timestamps(options.timezone or _parse_zone(table.column_names))
    if rate := re.search(r"_(\d+\.\d+)Hz", file.name):
        source.nominal_rate_hz = float(rate[1])
    return source


def _find_sibling(file: File, file_sensor: str, sibling_sensor: str) -> File | None:
    """Return the file of `sibling_sensor` from the same session, if `file` is of `file_sensor`."""
    match = _SENSOR_AND_RATE.search(file.name)
    if not match or match[1] != file_sensor:
        return None
    rates = [f"_{rate_hz:.3f}Hz" for rate_hz in _RATES_HZ] if match[2] else [""]
    prefix, suffix = file.name[: match.start()], file.name[match.end() :]
    siblings = (file.find_sibling(f"{prefix}_{sibling_sensor}{rate}{suffix}") for rate in rates)
    return next(filter(None, siblings), None)


def _parse_zone(headings: Iterable[str]) -> str:
    offset = re.search(r"\(([+-]?)([01]\d):?([0-5]\d)\)", " ".join(headings))
    return f"{offset[1] or '+'}{offset[2]}:{offset[3]}" if offset else "UTC"
