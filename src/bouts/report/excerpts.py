"""Small plots of the signal around detections and missed events.

A page may have hundreds, so they are SVG paths that need no Matplotlib figure.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import SECOND_NS
from bouts.data.recordings import FeatureTable, Recording
from bouts.data.timelines import ChannelGroup, group_channels
from bouts.pipeline.pipeline import Pipeline

MAX_EXCERPTS = 300
_MAX_GROUPS = 3
_MIN_DURATION_NS = 10 * SECOND_NS
_COLUMN_COUNT, _HEIGHT = 200, 320  # the SVG view box
_ACCELERATION_RANGE_G = (-1.5, 4.0)


class ExcerptRequest(NamedTuple):
    """The time on which an excerpt is centred."""

    recording: Recording
    time_ns: int
    caption: str


class Excerpt(NamedTuple):
    """`paths` has SVG path data by channel group: each channel's, and last the main line's."""

    recording: Recording
    time: str
    caption: str
    paths: list[list[str]]


class Scale(NamedTuple):
    """The y range of one channel group, which all excerpts of a gallery share."""

    title: str
    low: float
    high: float

    def convert_values(self, values: Floats) -> Floats:
        """Return the SVG y coordinates of `values`, clipped to the view box."""
        return (self.high - values.clip(self.low, self.high)) / (self.high - self.low) * _HEIGHT

    @property
    def zero_y(self) -> int:
        """The SVG y coordinate of zero, or of the nearest edge."""
        return round(float(self.convert_values(np.zeros(1))[0]))


class Gallery(NamedTuple):
    """The excerpts of the first requests out of `total_count`."""

    excerpts: list[Excerpt]
    scales: list[Scale]
    duration_s: float
    total_count: int


def build_gallery(requests: Sequence[ExcerptRequest], pipeline: Pipeline) -> Gallery:
    """Read the pipeline's channels around each request. Each recording is read once."""
    window_ns = pipeline.windower.window_ns
    duration_ns = _MIN_DURATION_NS if window_ns <= _MIN_DURATION_NS else 2 * window_ns
    if not requests:
        return Gallery([], [], duration_ns / SECOND_NS, 0)
    if isinstance(first_recording := requests[0].recording, FeatureTable):
        groups = group_channels(first_recording.channels, ())[:_MAX_GROUPS]
    else:
        groups = group_channels(pipeline.channels, pipeline.sensors)[:_MAX_GROUPS]
    requests_by_recording: dict[Recording, list[ExcerptRequest]] = {}
    for request in requests[:MAX_EXCERPTS]:
        requests_by_recording.setdefault(request.recording, []).append(request)
    parts = [
        _read_lines(recording, groups, np.array([r.time_ns for r in members]), duration_ns)
        for recording, members in requests_by_recording.items()
    ]
    lines_by_group = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    scales = list(map(_choose_scale, groups, lines_by_group))
    excerpts = []
    ordered = (request for members in requests_by_recording.values() for request in members)
    for index, request in enumerate(ordered):
        recording = request.recording
        max_gap_columns = max(recording.default_max_gap_ns * _COLUMN_COUNT / duration_ns, 1)
        paths = [
            [_format_path(scale.convert_values(line), max_gap_columns) for line in lines[index]]
            for scale, lines in zip(scales, lines_by_group, strict=True)
        ]
        time = recording.clock.format_time(request.time_ns)
        excerpts.append(Excerpt(recording, time, request.caption, paths))
    return Gallery(excerpts, scales, duration_ns / SECOND_NS, len(requests))


def _read_lines(
    recording: Recording, groups: Sequence[ChannelGroup], centres_ns: Ints, duration_ns: int
) -> list[Floats]:
    """Return an array of shape (excerpts, lines, columns) for each group.

    The lines are each channel's latest value and, for several channels, their maximum magnitude.
    """
    sizes = [len(group.channels) for group in groups]
    arrays = [np.full((len(centres_ns), n + (n > 1), _COLUMN_COUNT), np.nan) for n in sizes]
    starts_ns = centres_ns - duration_ns // 2
    for chunk in recording.chunks([name for group in groups for name in group.channels]):
        starts, stops = chunk.time_ns.searchsorted([starts_ns, starts_ns + duration_ns])
        for index in np.flatnonzero(stops > starts):
            rows = slice(starts[index], stops[index])
            columns = (chunk.time_ns[rows] - starts_ns[index]) * _COLUMN_COUNT // duration_ns
            parts = np.split(chunk.values[rows], np.cumsum(sizes)[:-1], axis=1)
            for lines, values, size in zip(arrays, parts, sizes, strict=True):
                lines[index, :size, columns] = values
                if size > 1:
                    np.fmax.at(lines[index, size], columns, np.linalg.norm(values, axis=1))
    return arrays


def _choose_scale(group: ChannelGroup, lines: Floats) -> Scale:
    """Use a fixed range for acceleration in g, and otherwise that of the values."""
    if group.sensor and group.sensor.unit == "g":
        return Scale(group.title, *_ACCELERATION_RANGE_G)
    values = lines[np.isfinite(lines)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    margin = 0.03 * (high - low) or 1.0
    return Scale(group.title, low - margin, high + margin)


def _format_path(y: Floats, max_gap_columns: float) -> str:
    """Return SVG path data for one y coordinate per column, with a break at each gap."""
    columns = np.flatnonzero(np.isfinite(y))
    commands = np.where(np.diff(columns, prepend=-np.inf) > max_gap_columns, "M", " ")
    points = zip(commands.tolist(), columns.tolist(), y[columns].tolist(), strict=True)
    return "".join(f"{command}{column},{height:.0f}" for command, column, height in points)
