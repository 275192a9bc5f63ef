"""Acceleration in raw counts, whose zero may lie in the middle of the converter's range."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Floats
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.data.sensors import AXES
from bouts.readers.options import ReadOptions
from bouts.readers.source import Frames, Source

# The factor by which the median magnitude of a worn device can differ from 1 g.
_MAX_GRAVITY_RATIO = 1.6
_MIN_CHECKED_ROWS = 10


class Coding(NamedTuple):
    """A scale of raw counts: acceleration in g is (count - `zero_count`) / `counts_per_g`."""

    zero_count: float
    counts_per_g: float

    def measure_gravity_g(self, counts: Floats) -> float:
        """Return the median magnitude of `counts`, of shape (samples, 3), or 0 if it is empty."""
        norms = np.linalg.norm(counts - self.zero_count, axis=1)
        norms = norms[np.isfinite(norms)]
        return float(np.median(norms)) / self.counts_per_g if len(norms) else 0.0

    def describe(self) -> str:
        zero = f", with 0 g at {self.zero_count:g}" if self.zero_count else ""
        return f"x, y and z were taken as {self.counts_per_g:g} counts per g{zero}."


def choose_coding(
    display_name: str, counts: Floats, codings: Sequence[Coding], options: ReadOptions
) -> Coding | None:
    """Return the one of a format's `codings` in which `counts` show gravity, or None.

    The options `zero_count` and `counts_per_g` replace its values, unless gravity contradicts them.
    """

    def measure_error(coding: Coding) -> float:
        return abs(math.log(coding.measure_gravity_g(counts) or math.inf))

    coding = min(codings, key=measure_error)
    if measure_error(coding) > math.log(_MAX_GRAVITY_RATIO):
        return None
    zero_count = coding.zero_count if options.zero_count is None else options.zero_count
    requested = Coding(zero_count, options.counts_per_g or coding.counts_per_g)
    if measure_error(requested) > math.log(_MAX_GRAVITY_RATIO):
        raise InputError(
            f"{display_name}: with counts_per_g={requested.counts_per_g:g} and zero_count="
            f"{zero_count:g}, gravity would measure {requested.measure_gravity_g(counts):.2g} g. "
            f"Omit both options: the format has {coding.counts_per_g:g} counts per g."
        )
    return requested


def centre_counts(display_name: str, source: Source, options: ReadOptions) -> None:
    """Subtract `zero_count` from x, y and z, or reject counts that evidently need it."""
    if source.is_centred or source.kind != "samples":
        return
    if options.zero_count is not None:
        centred = pl.selectors.by_name(AXES, require_all=False) - options.zero_count
        source.map_frames(lambda frame: frame.with_columns(centred))
    elif options.counts_per_g and source.g_per_unit is None:
        coding = Coding(0, options.counts_per_g)
        source.add_transform(lambda frames: _check_centred(display_name, coding, frames))


def _check_centred(display_name: str, coding: Coding, frames: Frames) -> Frames:
    """Raise InputError if the first frame is positive on all axes, and always well above 1 g."""
    for index, frame in enumerate(frames):
        if not index and set(AXES) <= set(frame.columns):
            counts = frame.select(AXES).drop_nulls().drop_nans().to_numpy()
            if len(counts) >= _MIN_CHECKED_ROWS and np.quantile(counts, 0.05, axis=0).min() > 0:
                _check_magnitude(display_name, coding, counts)
        yield frame


def _check_magnitude(display_name: str, coding: Coding, counts: Floats) -> None:
    min_g = np.quantile(np.linalg.norm(counts, axis=1), 0.05) / coding.counts_per_g
    if _MAX_GRAVITY_RATIO < min_g < math.inf:
        zero_count = 2 ** round(math.log2(np.median(counts)))
        raise InputError(
            f"{display_name}: at {coding.counts_per_g:g} counts per g, gravity would measure "
            f"{coding.measure_gravity_g(counts):.2g} g, and x, y and z are all positive. If 0 g "
            f"is the middle of their range, give that count, as in "
            f"{format_read_option('zero_count', zero_count)}. Otherwise correct counts_per_g."
        )
