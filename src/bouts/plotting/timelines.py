"""Timelines: signal panels above rows of labels, on one time axis.

Data is reduced to a fixed number of columns as it is added, so neither memory nor the size of a
figure grows with the duration.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bouts.core.arrays import Array, Floats, Ints, find_run_starts
from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, SECOND_NS, UNIT_NS, format_duration
from bouts.plotting import style

_SIGNAL_COLUMN_COUNT = 900
_LABEL_COLUMN_COUNT = 1800
_EVENT_BIN_COUNT = 450
_MIN_COLUMN_COVERAGE = 0.05  # a column with less of every label stays blank
_CHANNEL_COLORS = ("#1c2430", "#7b8798", "#b9a26b")
_MAX_LEGEND_LABELS = 48
_MAX_ROW_NAME_LENGTH = 28

# The layout is computed in inches. That is faster than constrained layout, and aligns all figures.
_WIDTH_IN = 11.0
_MIN_LEFT_MARGIN_IN, _RIGHT_MARGIN_IN = 0.85, 0.4
_TITLE_IN, _PANEL_HEADER_IN, _LABEL_ROW_IN, _AXIS_IN = 0.24, 0.22, 0.24, 0.48
_SINGLE_PANEL_IN, _STACKED_PANEL_IN = 1.3, 0.9
_LEGEND_ROW_IN, _CHARACTER_IN = 0.2, 0.08


@dataclass(frozen=True)
class TimeAxis:
    """The interval [start_ns, end_ns) on `clock`. Dated times are shown as local time."""

    clock: Clock
    start_ns: int
    end_ns: int

    @property
    def duration_ns(self) -> int:
        """The length of the interval, and at least 1."""
        return max(self.end_ns - self.start_ns, 1)

    @property
    def unit(self) -> str:
        """The unit of the x coordinates: days for dates, and otherwise s, min or h."""
        if self.clock.dated:
            return "d"
        if self.duration_ns < 20 * UNIT_NS["min"]:
            return "s"
        return "min" if self.duration_ns < 4 * UNIT_NS["h"] else "h"

    def convert_offsets(self, offset_ns: Array) -> Floats:
        """Convert times since `start_ns` to x coordinates. The UTC offset at the start applies."""
        if not self.clock.dated:
            return (self.start_ns + offset_ns) / UNIT_NS[self.unit]
        return date2num(self._local_start) + offset_ns / DAY_NS

    def configure(self, axes: Axes) -> None:
        """Set the limits, the ticks and the label of the x axis."""
        if self.clock.dated:
            style.set_date_ticks(axes, 11, show_offset=False)
            start = self._local_start.astype("M8[m]").item()
            zone = f" ({self.clock.zone})" if self.clock.zone else ""
            axes.set_xlabel(f"from {start:%Y-%m-%d %H:%M}{zone}", loc="left", labelpad=1)
        else:
            axes.ticklabel_format(axis="x", useOffset=False, style="plain")
            axes.set_xlabel(f"time ({self.unit})", labelpad=1)
        axes.set_xlim(*self.convert_offsets(np.array([0, max(self.duration_ns, SECOND_NS // 10)])))

    @property
    def _local_start(self) -> np.datetime64:
        return np.datetime64(self.clock.to_local_time_ns(self.start_ns) // 1000, "us")


class SignalPanel:
    """The minimum and maximum per column of up to three channels that have one unit."""

    def __init__(
        self, axis: TimeAxis, title: str, channels: Sequence[str], max_gap_ns: int
    ) -> None:
        self.title = title
        self._axis, self._channels, self._max_gap_ns = axis, channels, max_gap_ns
        self._column_ns = axis.duration_ns // _SIGNAL_COLUMN_COUNT + 1
        shape = (axis.duration_ns // self._column_ns + 1, len(channels))
        self._minima, self._maxima = np.full(shape, np.nan), np.full(shape, np.nan)

    def add_samples(self, time_ns: Ints, values: Floats) -> None:
        """Add samples in order of time. Those outside the axis are ignored."""
        rows = slice(*time_ns.searchsorted([self._axis.start_ns, self._axis.end_ns]))
        if rows.start == rows.stop:
            return
        sample_columns = (time_ns[rows] - self._axis.start_ns) // self._column_ns
        start_indices = find_run_starts(sample_columns)
        columns = sample_columns[start_indices]
        for extrema, function in ((self._minima, np.fmin), (self._maxima, np.fmax)):
            chunk_extrema = function.reduceat(values[rows], start_indices)
            extrema[columns] = function(extrema[columns], chunk_extrema)

    def draw(self, axes: Axes) -> None:
        """Draw each channel's envelope, with a break at each gap."""
        offset_ns = np.arange(len(self._minima)) * self._column_ns + self._column_ns // 2
        filled = np.flatnonzero(~np.isnan(self._minima).all(axis=1))
        # An empty column breaks the line only where it begins a gap.
        is_before_gap = np.diff(offset_ns[filled]) > self._max_gap_ns + self._column_ns
        columns = np.union1d(filled, filled[:-1][is_before_gap] + 1)
        x = self._axis.convert_offsets(offset_ns[columns])
        handles = {
            channel: axes.fill_between(
                x,
                self._minima[columns, index],
                self._maxima[columns, index],
                color=_CHANNEL_COLORS[index],
                alpha=0.75,
                linewidth=0.8,
            )
            for index, channel in enumerate(self._channels)
        }
        # A column between two gaps has no line to a neighbour, and would be invisible.
        is_isolated = np.append(True, is_before_gap) & np.append(is_before_gap, True)
        if len(filled) and len(isolated := filled[is_isolated]):
            x = self._axis.convert_offsets(offset_ns[isolated])
            for values, color in zip(self._maxima[isolated].T, _CHANNEL_COLORS, strict=False):
                axes.plot(x, values, ".", color=color, markersize=3, clip_on=False)
        if len(handles) > 1:
            position = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
            style.add_legend(
                axes, handles, ncols=len(handles), handlelength=1, borderpad=0.1, **position
            )


class EventPanel:
    """A histogram of the times of sensor events."""

    def __init__(self, axis: TimeAxis, time_ns: Ints) -> None:
        self._axis = axis
        self._counts, self._edges_ns = np.histogram(
            time_ns - axis.start_ns, _EVENT_BIN_COUNT, (0, axis.duration_ns)
        )
        self.title = f"sensor events per {format_duration(axis.duration_ns / _EVENT_BIN_COUNT)}"

    def draw(self, axes: Axes) -> None:
        """Draw the histogram."""
        edges = self._axis.convert_offsets(self._edges_ns)
        axes.stairs(self._counts, edges, fill=True, color=_CHANNEL_COLORS[0])


class LabelRow:
    """Label spans and instants. Each column shows the label that covers most of it."""

    def __init__(self, axis: TimeAxis) -> None:
        self._axis = axis
        self._coverage: dict[str, Floats] = {}
        self._has_marker: dict[str, Array] = {}

    @property
    def span_labels(self) -> list[str]:
        """The labels that have a span within the axis."""
        return [label for label, coverage in self._coverage.items() if coverage.any()]

    @property
    def marker_labels(self) -> list[str]:
        """The labels that have an instant within the axis."""
        return [label for label, has_marker in self._has_marker.items() if has_marker.any()]

    def add_spans(self, start_ns: Ints, end_ns: Ints, labels: Array) -> None:
        """Add spans, which may be in any order and may overlap."""
        starts = self._convert_to_columns(start_ns).clip(0, _LABEL_COLUMN_COUNT)
        ends = self._convert_to_columns(end_ns).clip(0, _LABEL_COLUMN_COUNT)
        for label in dict.fromkeys(labels):
            rows = (labels == label) & (ends > starts)
            coverage = _integrate_steps(starts[rows]) - _integrate_steps(ends[rows])
            self._coverage[label] = self._coverage.get(label, 0) + coverage

    def add_markers(self, time_ns: Ints, labels: Array) -> None:
        """Add instants, such as detections."""
        columns = self._convert_to_columns(time_ns)
        is_visible = (columns >= 0) & (columns <= _LABEL_COLUMN_COUNT)
        for label in dict.fromkeys(labels):
            has_marker = self._has_marker.setdefault(label, np.zeros(_LABEL_COLUMN_COUNT + 1, bool))
            has_marker[columns[is_visible & (labels == label)].round().astype(int)] = True

    def draw(self, axes: Axes, y: float, colors: Mapping[str, str]) -> None:
        """Draw the row centred on `y`, with a height just under 1."""
        offsets_ns = np.linspace(0, self._axis.duration_ns, _LABEL_COLUMN_COUNT + 1)
        edges = self._axis.convert_offsets(offsets_ns)
        if self._coverage:
            minimum = np.full(_LABEL_COLUMN_COUNT, _MIN_COLUMN_COVERAGE)
            # Rounding keeps summation error from alternating between labels that tie.
            codes = np.round([minimum, *self._coverage.values()], 6).argmax(axis=0)
            starts = find_run_starts(codes)
            spans = np.column_stack([edges[starts], np.diff(edges[[*starts, -1]])])
            palette = ["none", *(colors.get(label, "none") for label in self._coverage)]
            axes.broken_barh(
                spans.tolist(),
                (y - 0.42, 0.84),
                facecolors=[palette[code] for code in codes[starts]],
                linewidth=0,
                antialiased=False,
            )
        else:
            axes.axhline(y, color=style.GRID_COLOR, linewidth=1, zorder=1)
        for label, has_marker in self._has_marker.items():
            x = edges[has_marker]
            axes.add_line(_create_markers(x, np.full(len(x), y), colors[label]))

    def _convert_to_columns(self, time_ns: Ints) -> Floats:
        return (time_ns - self._axis.start_ns) * (_LABEL_COLUMN_COUNT / self._axis.duration_ns)


def _integrate_steps(positions: Floats) -> Floats:
    """Return each column's integral of the sum of unit steps that rise at `positions`."""
    columns = positions.astype(int)
    counts = np.bincount(columns, minlength=_LABEL_COLUMN_COUNT + 1)
    fractions = np.bincount(columns, positions - columns, _LABEL_COLUMN_COUNT + 1)
    return (counts.cumsum() - fractions)[:-1]


def _create_markers(x: Floats, y: Floats, color: str) -> Line2D:
    return Line2D(
        x,
        y,
        linestyle="none",
        marker="v",
        markersize=8,
        markerfacecolor=color,
        markeredgecolor="white",
        markeredgewidth=0.6,
        clip_on=False,
    )


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """The panels and the named label rows that share `axis`."""

    axis: TimeAxis
    title: str = ""
    panels: Sequence[SignalPanel | EventPanel] = ()
    rows: Mapping[str, LabelRow] = field(default_factory=dict)

    @property
    def panel_height_in(self) -> float:
        """The height of each panel, without its header."""
        return _SINGLE_PANEL_IN if len(self.panels) == 1 else _STACKED_PANEL_IN

    @property
    def height_in(self) -> float:
        """The total height, with the title and the time axis."""
        panels_in = len(self.panels) * (_PANEL_HEADER_IN + self.panel_height_in)
        return _TITLE_IN * bool(self.title) + panels_in + len(self.rows) * _LABEL_ROW_IN + _AXIS_IN


def plot_timelines(
    timelines: Sequence[Timeline],
    colors: Mapping[str, str],
    has_legend: bool = True,
    footnote: str = "",
) -> Figure:
    """Return a figure of `timelines`, one below the other. `colors` is by label."""
    rows = [row for timeline in timelines for row in timeline.rows.values()]
    row_names = [name for timeline in timelines for name in timeline.rows]
    name_length = min(max(map(len, row_names), default=0), _MAX_ROW_NAME_LENGTH)
    left_in = max(_MIN_LEFT_MARGIN_IN, 0.2 + name_length * _CHARACTER_IN)
    with style.use_style():
        handles = _create_legend_handles(rows, colors) if has_legend else {}
        label_length = max((len(style.truncate_text(label, 48)) for label in handles), default=0)
        entry_in = 0.45 + label_length * _CHARACTER_IN
        column_count = max(int((_WIDTH_IN - left_in) / entry_in), 1)
        top_in = 0.1 + _LEGEND_ROW_IN * -(-len(handles) // column_count) + 0.08 * bool(handles)
        timelines_in = sum(timeline.height_in for timeline in timelines)
        height_in = top_in + timelines_in + _TITLE_IN * bool(footnote)
        figure = style.NotebookFigure((_WIDTH_IN, height_in))
        if handles:
            style.add_legend(
                figure,
                handles,
                loc="upper left",
                bbox_to_anchor=(left_in / _WIDTH_IN, 1 - 0.08 / height_in),
                ncols=column_count,
                borderaxespad=0,
                borderpad=0,
                handlelength=1,
                columnspacing=1.5,
            )
        for timeline in timelines:
            _draw_timeline(figure, timeline, colors, left_in, top_in)
            top_in += timeline.height_in
        if footnote:
            figure.text(left_in / _WIDTH_IN, 0.08 / height_in, footnote, color=style.MUTED_COLOR)
    return figure


def _create_legend_handles(
    rows: Sequence[LabelRow], colors: Mapping[str, str]
) -> dict[str, Artist]:
    span_labels = {label for row in rows for label in row.span_labels}
    marker_labels = {label for row in rows for label in row.marker_labels}
    handles: dict[str, Artist] = {}
    for label, color in colors.items():
        if label in span_labels:
            handles[label] = Patch(facecolor=color)
        elif label in marker_labels:
            handles[label] = _create_markers(np.empty(0), np.empty(0), color)
    if len(handles) <= _MAX_LEGEND_LABELS:
        return handles
    remainder = f"and {len(handles) - _MAX_LEGEND_LABELS + 1:,} more"
    handles = dict(list(handles.items())[: _MAX_LEGEND_LABELS - 1])
    return handles | {remainder: Patch(facecolor="none")}


def _draw_timeline(
    figure: Figure, timeline: Timeline, colors: Mapping[str, str], left_in: float, top_in: float
) -> None:
    """Draw `timeline` from `top_in` inches below the top of `figure`."""
    figure_height_in, left = figure.get_figheight(), left_in / _WIDTH_IN
    stack: list[Axes] = []

    def append_axes(header_in: float, height_in: float) -> Axes:
        nonlocal top_in
        top_in += header_in + height_in
        width = 1 - left - _RIGHT_MARGIN_IN / _WIDTH_IN
        bounds = (left, 1 - top_in / figure_height_in, width, height_in / figure_height_in)
        stack.append(figure.add_axes(bounds, sharex=stack[0] if stack else None))
        return stack[-1]

    if timeline.title:
        top_in += _TITLE_IN
        title = style.truncate_text(timeline.title, 100)
        figure.text(left, 1 - (top_in - 0.07) / figure_height_in, title, size=10, weight="bold")
    for panel in timeline.panels:
        axes = append_axes(_PANEL_HEADER_IN, timeline.panel_height_in)
        panel.draw(axes)
        title = style.truncate_text(panel.title, 60)
        axes.set_title(title, size=9, weight="normal", color=style.MUTED_COLOR, pad=3, y=1)
        axes.ticklabel_format(axis="y", useOffset=False, style="plain")
        axes.locator_params(axis="y", nbins=4)
        axes.spines["bottom"].set_visible(not timeline.rows and panel is timeline.panels[-1])
    if timeline.rows:
        axes = append_axes(0, len(timeline.rows) * _LABEL_ROW_IN)
        for index, row in enumerate(timeline.rows.values()):
            row.draw(axes, index, colors)
        names = [style.truncate_text(name, _MAX_ROW_NAME_LENGTH) for name in timeline.rows]
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.spines[:].set_visible(False)
    for axes in stack[:-1]:
        axes.tick_params(axis="x", length=0, labelbottom=False)
    timeline.axis.configure(stack[-1])
