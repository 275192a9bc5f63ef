"""Actograms: images with one row of pixels per day, whose size does not grow with the bouts."""

import base64
import io
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.colors import to_rgb
from matplotlib.image import imsave

from bouts.core.arrays import Ints
from bouts.core.durations import DAY_NS, SECOND_NS, UNIT_NS
from bouts.data.labels import Labels
from bouts.data.recordings import Recording
from bouts.summaries.days import Bouts, format_day

MAX_DAYS = 42
_SLOT_NS = 3 * UNIT_NS["min"]
_MIN_SLOT_COVERAGE = 0.1  # a slot with less of every label is drawn as unobserved
_UNOBSERVED_COLOR = "#f4f5f7"


class RecordingActograms(NamedTuple):
    """Named actograms of the same `days` of one recording, as data URLs."""

    recording: Recording
    days: list[str | int]
    images: dict[str, str]


def render_actograms(
    bouts: Bouts, subjects: Ints, days: Ints, colors: Mapping[str, str]
) -> Iterator[str]:
    """Yield a PNG data URL for each of `subjects`. A slot shows the label that lasts longest."""
    label_colors = [colors[label] for label in bouts.labels]
    palette = np.array([to_rgb(color) for color in (_UNOBSERVED_COLOR, *label_colors)])
    shape = (len(days), DAY_NS // _SLOT_NS, len(palette))
    is_recent = bouts.end_ns > (days[0] - 1) * DAY_NS
    for subject in subjects:
        subject_bouts = bouts.select_rows((bouts.subject == subject) & is_recent)
        fragments = subject_bouts.split_by_slot(_SLOT_NS)
        is_visible = np.isin(fragments.day, days)
        indices = (
            days.searchsorted(fragments.day[is_visible]),
            fragments.slot[is_visible],
            subject_bouts.label[fragments.bout_index[is_visible]] + 1,
        )
        cells = np.ravel_multi_index(indices, shape)
        totals_s = np.bincount(cells, fragments.duration_s[is_visible], int(np.prod(shape)))
        totals_s = totals_s.reshape(shape).astype(float)
        totals_s[..., 0] = _MIN_SLOT_COVERAGE * _SLOT_NS / SECOND_NS
        buffer = io.BytesIO()
        pixels = palette[totals_s.argmax(axis=2)]
        imsave(buffer, pixels, format="png", origin="upper", metadata={"Software": None})  # type: ignore[dict-item]
        yield f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def render_recording_actograms(
    recording: Recording, truth: Labels, predicted: Labels, colors: Mapping[str, str]
) -> RecordingActograms:
    """Render the last days that have predictions, and the true labels of those days if any."""
    clock = recording.clock
    extent_ns = np.array([predicted.start_ns[0], predicted.end_ns[-1] - 1])
    first_day, last_day = clock.to_local_ns(extent_ns) // DAY_NS
    days = np.arange(max(first_day, last_day - MAX_DAYS + 1), last_day + 1)
    images = {}
    for name, labels in (("Truth", truth), ("Predicted", predicted)):
        if labels:
            frame = pl.DataFrame(
                {"label": labels.label.tolist(), "start": labels.start_ns, "end": labels.end_ns}
            ).with_columns(subject=pl.lit(""), recording=pl.lit(""))
            bouts = Bouts.from_frame(frame, clock)
            (images[name],) = render_actograms(bouts, np.zeros(1, int), days, colors)
    return RecordingActograms(recording, [format_day(day, clock) for day in days], images)
