"""The colours, style and figure class that all plots share.

Figures are created without pyplot, so they need no display, and no global registry keeps them.
"""

import io
from collections.abc import Iterable, Iterator, Mapping
from colorsys import hls_to_rgb
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from bouts.core.reserved_labels import NOT_WORN, UNKNOWN

TEXT_COLOR = "#1c2430"
MUTED_COLOR = "#5d6878"
GRID_COLOR = "#dde2e9"
ACCENT_COLOR = "#2563a8"
ALERT_COLOR = "#c8372d"
# No behaviour is grey, so these labels cannot be mistaken for one.
RESERVED_LABEL_COLORS = {UNKNOWN: "#6f7885", NOT_WORN: "#c9ced6"}

# Keyword arguments that put a legend above the top left corner of its axes.
LEGEND_ABOVE: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}

_PALETTE = (
    "#2563a8", "#f08c1e", "#2e9a62", "#8e5bb5", "#d9486e", "#2fb3c4", "#8c5a3c", "#b8b421",
    "#8fb8ea", "#f7c58b", "#97d6ae", "#cdb2e6", "#f2a7bb", "#14555c", "#c9a68f", "#5c5a10",
    "#12306b", "#a85200", "#6fd13b", "#e23fd0", "#7a1230", "#a5ecec", "#f5e342", "#4b1f7a",
)  # fmt: skip
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label with dollar signs is not a formula
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "text.color": TEXT_COLOR,
    "figure.facecolor": "white",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.facecolor": "white",
    "axes.grid": False,
    "axes.labelcolor": MUTED_COLOR,
    "axes.edgecolor": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.labelsize": 9,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "grid.color": GRID_COLOR,
    "legend.fontsize": 9,
    "legend.frameon": False,
}
# For ticks at intervals of years, months, days, hours, minutes and seconds.
_DATE_FORMATS = ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S.%f"]
_CSS_PIXELS_PER_INCH = 96
_PIXEL_RATIO = 2


class NotebookFigure(Figure):
    """A figure that IPython displays as a cell's result, even if pyplot was never imported."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=_PIXEL_RATIO * _CSS_PIXELS_PER_INCH)
        return buffer.getvalue(), {"width": round(self.get_figwidth() * _CSS_PIXELS_PER_INCH)}


@contextmanager
def use_style() -> Iterator[None]:
    """Apply the style to the artists created in this context, then restore `rcParams`."""
    with matplotlib.rc_context(_STYLE):
        yield


def create_figure(width_in: float, height_in: float) -> Figure:
    """Return an empty figure with constrained layout."""
    return NotebookFigure((width_in, height_in), layout="constrained")


def create_axes(width_in: float, height_in: float) -> Axes:
    """Return the only axes of a new figure."""
    return create_figure(width_in, height_in).add_subplot()


def assign_colors(labels: Iterable[str]) -> dict[str, str]:
    """Return a colour for each label, in order, followed by `unknown` and `not_worn` if present.

    Those two are always the same greys, and do not change the colours of the other labels.
    """
    names = dict.fromkeys(labels)
    behaviours = (label for label in names if label not in RESERVED_LABEL_COLORS)
    colors = {label: _get_color(index) for index, label in enumerate(behaviours)}
    return colors | {key: color for key, color in RESERVED_LABEL_COLORS.items() if key in names}


def _get_color(index: int) -> str:
    """Beyond the palette, step the hue by the golden ratio, so that no colour repeats."""
    if index < len(_PALETTE):
        return _PALETTE[index]
    return to_hex(hls_to_rgb(index * 0.618034 % 1, (0.3, 0.55, 0.75)[index % 3], 0.45))


def truncate_text(text: str, max_length: int = 34) -> str:
    """Return `text` on one line, ending in an ellipsis if it is longer than `max_length`."""
    text = " ".join(text.split())
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def add_legend(parent: Axes | Figure, handles: Mapping[str, Artist], **options: Any) -> Legend:
    """Add a legend with the keys of `handles` as its labels.

    The texts are set afterwards, since Matplotlib omits labels that start with an underscore.
    """
    legend = parent.legend(list(handles.values()), ["label"] * len(handles), **options)
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set_text(truncate_text(label, 48))
    return legend


def set_date_ticks(axes: Axes, max_tick_count: int, show_offset: bool = True) -> None:
    """Format the x axis, whose values are Matplotlib dates without a time zone."""
    locator = AutoDateLocator("UTC", minticks=3, maxticks=max_tick_count)
    axes.xaxis.set_major_locator(locator)
    formatter = ConciseDateFormatter(locator, "UTC", _DATE_FORMATS, show_offset=show_offset)
    axes.xaxis.set_major_formatter(formatter)
