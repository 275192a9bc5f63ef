"""Rendering a template to a self-contained page, with its figures as inline SVG."""

import io
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bouts.core.coverage import get_coverage
from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.notes import expand_notes, get_recorded_warnings
from bouts.core.output import PathLike, open_atomic
from bouts.core.page_identity import make_page_metadata
from bouts.core.text import format_count
from bouts.core.version import __version__
from bouts.data.recordings import FeatureTable, Recording
from bouts.data.timelines import build_panels, create_time_axis
from bouts.plotting.style import use_style
from bouts.plotting.timelines import LabelRow, Timeline, plot_timelines
from bouts.report.findings import OverviewRow, format_percent

MAX_TIMELINES = 12
_MAX_PANELS = 4
_SVG_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text: searchable, sharp, and in the reader's fonts
    "svg.hashsalt": "bouts",  # element IDs, and so the pages, are reproducible
    "savefig.bbox": "standard",
}


class RecordingTimeline(NamedTuple):
    """A recording, and its timeline as SVG."""

    recording: Recording
    svg: Markup


def write_page(
    path: PathLike, template: str, *, data_notes: Sequence[str] = (), **values: Any
) -> None:
    """Render `template` with `values`, which are escaped, and write it atomically.

    Every page starts with the coverage of the current operation, and ends with its warnings and
    `data_notes`.
    """
    environment = Environment(
        loader=PackageLoader("bouts.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_score": lambda value: "n/a" if value is None else f"{value:.3f}",
        "format_integer": lambda value: f"{value:,}",
        "format_count": format_count,
        "format_percent": format_percent,
        "format_seconds": lambda seconds: format_duration(seconds * SECOND_NS),
    }
    input_warnings = expand_notes(get_recorded_warnings())
    coverage_notes = get_coverage().format_notes()
    page = environment.get_template(template).render(
        version=__version__,
        page_metadata=make_page_metadata(path),
        coverage_notes=coverage_notes,
        warning_count=len(input_warnings),
        data_notes=expand_notes([*input_warnings, *coverage_notes, *data_notes]),
        **values,
    )
    with open_atomic(path) as file:
        file.write(page.encode(errors="replace"))


def render_svg(source: Figure | Axes, description: str) -> Markup:
    """Return a figure, or the figure of some axes, as an `svg` element without a fixed size."""
    figure = source.get_figure(root=True) if isinstance(source, Axes) else source
    assert figure is not None
    buffer, metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with use_style(), matplotlib.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        # Only the layout uses Matplotlib's font; the browser draws the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata=metadata, transparent=True)
    document = buffer.getvalue()
    view_box = re.findall(r'viewBox="[^"]*"', document)[0]
    start_tag = Markup(f'<svg {view_box} role="img" aria-label="{{}}">').format(description)
    return start_tag + Markup(document[document.index(">", document.index("<svg")) + 1 :])


def select_drawn_indices(ranked_rows: Sequence[OverviewRow]) -> list[int]:
    """Return the indices of the recordings that get a timeline."""
    return [row.index for row in ranked_rows if row.index is not None][:MAX_TIMELINES]


def render_timeline(
    recording: Recording,
    channels: Sequence[str],
    rows: Mapping[str, LabelRow],
    colors: Mapping[str, str],
) -> RecordingTimeline:
    """Render `channels` above `rows`. A feature table shows its own columns instead."""
    axis = create_time_axis(recording)
    if isinstance(recording, FeatureTable):
        channels = recording.channels
    panels = build_panels(recording, axis, channels, _MAX_PANELS)
    timeline = Timeline(axis=axis, panels=panels, rows=rows)
    figure = plot_timelines([timeline], colors, has_legend=False)
    return RecordingTimeline(recording, render_svg(figure, f"Timeline of {recording.name}"))
