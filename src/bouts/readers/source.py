"""The result type of signal readers, and the helpers that build its frames and its clock."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

import numpy as np
import polars as pl

from bouts.core.arrays import Floats, Ints
from bouts.core.clock import Clock, parse_zone
from bouts.core.errors import InputError
from bouts.data.labels import Labels
from bouts.data.recordings import Chunk
from bouts.data.sensors import AXES

TEXT_COLUMNS = ("subject", "recording", "label")
GYRO_CHANNELS = ("gyro_x", "gyro_y", "gyro_z")

Frames = Iterator[pl.DataFrame]


@dataclass
class Source:
    """One file's rows, in file order. A reader does not have to sort, split or scale them.

    Attributes
    ----------
    frames : callable
        Returns a new iterator of frames on each call. A frame has `time` in nanoseconds on
        `clock`, float channels, and optionally the TEXT_COLUMNS. x, y and z have Android's signs.
    g_per_unit, has_gravity
        The scale of x, y and z, and whether they include gravity. None means infer it.
    is_centred : bool
        True if the reader has subtracted the count of 0 g, and applied the option `zero_count`.
    units : dict
        The declared unit of other channels, as `parse_sensor_unit` returns it.
    unread_sensors : tuple of str
        The sensors that the file or its export has, but that are not in the frames.
    subject, name, label
        Values for the complete file, which apply if no column gives them.
    is_export : bool
        True if the file represents its directory, which then names the recording.
    kind : {"samples", "features", "events"}
        With "features", each row holds one window's features. With "events" there is one frame,
        which has the text columns `sensor`, `room` and `value` instead of channels.
    notes : list of str
        A reader may append to it while its frames are read.
    """

    frames: Callable[[], Frames]
    clock: Clock
    g_per_unit: float | None = None
    has_gravity: bool | None = None
    is_centred: bool = False
    nominal_rate_hz: float | None = None
    units: dict[str, str] = field(default_factory=dict)
    unread_sensors: tuple[str, ...] = ()
    subject: str | None = None
    name: str | None = None
    label: str | None = None
    labels: Labels | None = None
    is_export: bool = False
    kind: Literal["samples", "features", "events"] = "samples"
    notes: list[str] = field(default_factory=list)

    def add_transform(self, transform: Callable[[Frames], Frames]) -> None:
        """Apply `transform` to every iterator that `frames` returns from now on."""
        frames = self.frames
        self.frames = lambda: transform(frames())

    def map_frames(self, function: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        """Apply `function` to each frame."""
        self.add_transform(lambda frames: map(function, frames))

    def declare_gyro_unit(self, unit: str) -> None:
        """Set the unit of GYRO_CHANNELS, unless their headings have already given one."""
        self.units = dict.fromkeys(GYRO_CHANNELS, unit) | self.units


def make_axes_frame(time_ns: Ints, xyz: Floats) -> pl.DataFrame:
    """Return a frame of time, x, y and z, from an array of shape (samples, 3)."""
    return pl.DataFrame(
        {"time": time_ns} | dict(zip(AXES, np.ascontiguousarray(xyz.T), strict=True))
    )


def make_chunk(frame: pl.DataFrame, channels: Sequence[str]) -> Chunk:
    """Copy the `channels` of `frame` into a new float64 array."""
    values = np.empty((len(frame), len(channels)))
    for index, name in enumerate(channels):
        values[:, index] = frame[name].to_numpy()
    return Chunk(frame["time"].to_numpy(), values)


def make_uniform_times_ns(first_row: int, row_count: int, rate_hz: float) -> Ints:
    """Return the times of `row_count` rows from `first_row`, where row 0 is at time 0."""
    rows = np.arange(first_row, first_row + row_count)
    return np.rint(rows * (1e9 / rate_hz)).astype(np.int64)


_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


def to_wall_clock_ns(timestamp: datetime) -> int:
    """Return the local nanoseconds since 1970. Raises ValueError outside 1970 to 2100."""
    if not 1970 <= timestamp.year <= 2100:
        raise ValueError(f"the year {timestamp.year} is out of range")
    return (timestamp - _EPOCH) // _MICROSECOND * 1000


def resolve_logger_clock(
    start_ns: int, file_zone: str | None, user_zone: str | None
) -> tuple[Clock, int]:
    """Return the clock, and the UTC offset to subtract from the logger's times.

    A logger's clock is set once, and does not follow daylight saving time. So the offset is that
    of `file_zone`, or else that of `user_zone` at `start_ns`.
    """
    for zone in filter(None, (file_zone, user_zone)):
        try:
            offset = parse_zone(zone).utcoffset(_EPOCH + start_ns // 1000 * _MICROSECOND)
        except InputError:  # `user_zone` is already validated, but `file_zone` may be corrupt
            continue
        assert offset is not None
        return Clock.for_timestamps(user_zone or zone), offset // _MICROSECOND * 1000
    return Clock.for_timestamps(), 0
