"""Public data sets from body-worn sensors: UCI HAPT, MobiFall, MobiAct and SisFall.

Each has a gyroscope, which is returned in rad/s if `options.sensors` or `options.channels` asks
for it.
"""

import math
import re
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from bouts.core.clock import Clock
from bouts.data.labels import Labels
from bouts.data.sensors import AXES
from bouts.readers.devices.companions import add_gyroscope
from bouts.readers.files import OTHER_SENSOR_REASON, File, NotARecordingError
from bouts.readers.options import G_PER_UNIT, ReadOptions
from bouts.readers.source import GYRO_CHANNELS, Source
from bouts.readers.tables.delimited import open_delimited_table
from bouts.readers.tables.header import Layout
from bouts.readers.tables.kinds import open_table
from bouts.readers.tables.signals import create_signal_source

_HAPT_RATE_HZ = 50.0
_HAPT_STEP_NS = 20_000_000
_HAPT_FILE_NAME = re.compile(
    r"(?P<sensor>acc|gyro)_(?P<recording>exp(?P<experiment>\d+)_(?P<subject>user\d+))\.txt"
)
_SISFALL_RATE_HZ = 200.0
# SisFall's Readme.txt gives each scale as 2 * range / 2^bits.
_SISFALL_G_PER_COUNT = 2 * 16 / 2**13
_SISFALL_RAD_S_PER_COUNT = math.radians(2 * 2000 / 2**16)


def read_hapt(file: File, options: ReadOptions) -> Source | None:
    """Read UCI HAPT's RawData: x, y and z at 50 Hz, with spans of rows in `labels.txt`."""
    if file.name == "labels.txt" and file.find_sibling("../activity_labels.txt"):
        reason = "holds labels, which are read with the files beside it"
        raise NotARecordingError(file.display_name, reason)
    # The files have no header, so only the name identifies the format.
    if not (match := _HAPT_FILE_NAME.match(file.name)):
        return None
    if match["sensor"] == "gyro":
        raise NotARecordingError(file.display_name, OTHER_SENSOR_REASON, "Give its acc_ file.")
    options = options.model_copy(update={"sample_rate_hz": _HAPT_RATE_HZ})
    gyroscope_name = file.name.replace("acc_", "gyro_", 1)
    source = _read_sensor_files(file, gyroscope_name, _read_hapt_axes, options)
    source.g_per_unit, source.has_gravity, source.nominal_rate_hz = 1.0, True, _HAPT_RATE_HZ
    source.subject, source.name = match["subject"], match["recording"]
    source.labels = _read_hapt_labels(file, int(match["experiment"]))
    return source


def _read_hapt_axes(file: File, options: ReadOptions) -> Source:
    return create_signal_source(open_delimited_table(file, Layout(" ", list(AXES), 0)), options)


def _read_hapt_labels(file: File, experiment: int) -> Labels:
    """Read the lines of `experiment`: experiment, user, activity, first and last row (from 1)."""
    label_file = file.find_sibling("labels.txt")
    legend_file = file.find_sibling("../activity_labels.txt")
    names = dict(re.findall(r"(\d+) +(\S+)", legend_file.read_text())) if legend_file else {}
    pattern = (
        rf"(?m)^{experiment} \d+ (?P<activity>\d+) (?P<first>\d{{1,9}}) (?P<last>\d{{1,9}})\s*$"
    )
    matches = re.finditer(pattern, label_file.read_text() if label_file else "")
    rows = sorted(matches, key=lambda row: int(row["first"]))
    return Labels(
        np.array([int(row["first"]) - 1 for row in rows], np.int64) * _HAPT_STEP_NS,
        np.array([int(row["last"]) for row in rows], np.int64) * _HAPT_STEP_NS,
        np.array([names.get(row["activity"], row["activity"]) for row in rows], object),
    )


def read_mobifall(file: File, options: ReadOptions) -> Source | None:
    """Read MobiFall or MobiAct's raw data: `#` lines, `@DATA`, then the uptime and m/s²."""
    if not file.head.startswith(b"#") or "@DATA" not in file.head_lines[:40]:
        return None
    # The header also has the subject's name and age, so no message may quote it.
    header = "\n".join(file.head_lines[: file.head_lines.index("@DATA")])
    if "(m/s^2)" not in header:
        raise NotARecordingError(file.display_name, OTHER_SENSOR_REASON, "Give its _acc_ file.")
    gyroscope_name = file.name.replace("_acc_", "_gyro_", 1)
    source = _read_sensor_files(file, gyroscope_name, _read_mobifall_axes, options)
    _configure_phone_source(source)
    source.notes.clear()
    if match := re.match(r"([A-Z]{3})_acc_(\d+)_(\d+)", file.name):
        source.label, source.subject = match[1], f"sub{match[2]}"
        source.name = "_".join(match.groups())
    elif match := re.search(r"#Activity: \d+ - (\w+)(?s:.*)#Subject ID: (\d+)", header):
        source.label, source.subject = match[1], f"sub{match[2]}"
    return source


def _read_mobifall_axes(file: File, options: ReadOptions) -> Source:
    if "@DATA" not in file.head_lines:
        raise NotARecordingError(file.display_name, "has no @DATA line")
    layout = Layout(",", ["time (ns)", *AXES], file.head_lines.index("@DATA") + 1)
    return create_signal_source(open_delimited_table(file, layout), options)


def read_mobiact(file: File, options: ReadOptions) -> Source | None:
    """Read MobiAct's annotated files, such as `FOL_1_1_annotated.csv`, with a label per row."""
    table = open_table(file, options)
    if not table or not table.has_columns("timestamp", "rel_time", "acc_x", "azimuth", "label"):
        return None
    source = create_signal_source(table, options.with_columns(time="rel_time"))
    _configure_phone_source(source)
    source.declare_gyro_unit("rad/s")
    if match := re.match(r"([A-Z]{3})_(\d+)_(\d+)", file.name):
        source.subject, source.name = f"sub{match[2]}", match[0]
    return source


def _configure_phone_source(source: Source) -> None:
    """Set the unit to m/s², and replace the phone's uptime with seconds from the first sample."""
    source.add_transform(_subtract_first_time)
    source.clock = Clock()
    source.g_per_unit, source.has_gravity = G_PER_UNIT["m/s2"], True


def _subtract_first_time(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    first_ns = None
    for frame in filter(len, frames):
        first_ns = frame["time"][0] if first_ns is None else first_ns
        yield frame.with_columns(pl.col("time") - first_ns)


def read_sisfall(file: File, options: ReadOptions) -> Source | None:
    """Read SisFall: raw counts at 200 Hz of an ADXL345, an ITG3200 and an unused MMA8451Q."""
    if not re.match(rb"( *-?\d+,){8} *-?\d+;\s", file.head):
        return None
    options = options.model_copy(update={"sample_rate_hz": _SISFALL_RATE_HZ})
    channels: tuple[str, ...] = AXES
    if has_gyroscope := options.requests_sensor("gyro"):
        channels = (*AXES, *GYRO_CHANNELS)
    layout = Layout(",", [*channels, *[""] * (9 - len(channels))], 0)
    source = create_signal_source(open_delimited_table(file, layout), options)
    if has_gyroscope:
        angular_velocity = pl.col(GYRO_CHANNELS) * _SISFALL_RAD_S_PER_COUNT
        source.map_frames(lambda frame: frame.with_columns(angular_velocity))
        source.declare_gyro_unit("rad/s")
    else:
        source.unread_sensors = ("gyro",)
    source.g_per_unit, source.has_gravity = _SISFALL_G_PER_COUNT, True
    source.nominal_rate_hz = _SISFALL_RATE_HZ
    if match := re.match(r"([DF]\d\d)_(S[AE]\d\d)_R\d\d", file.name):
        # A few file names have the wrong subject, so the directory takes precedence.
        directory = file.parts[-2]
        source.subject = directory if re.fullmatch(r"S[AE]\d\d", directory) else match[2]
        source.label, source.name = match[1], match[0]
    return source


def _read_sensor_files(
    file: File,
    gyroscope_name: str,
    read_axes: Callable[[File, ReadOptions], Source],
    options: ReadOptions,
) -> Source:
    """Read an accelerometer's file, joined with its sibling `gyroscope_name` if that is requested.

    `read_axes` reads either file to the channels x, y and z.
    """
    gyroscope_file = file.find_sibling(gyroscope_name) if gyroscope_name != file.name else None
    axes_options = options.with_channels(AXES)
    if gyroscope_file and options.requests_sensor("gyro"):
        source = read_axes(file, axes_options)
        add_gyroscope(source, read_axes(gyroscope_file, axes_options), AXES)
        return source
    source = read_axes(file, options)
    source.unread_sensors = ("gyro",) if gyroscope_file else ()
    return source
