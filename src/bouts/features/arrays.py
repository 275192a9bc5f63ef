"""`window_features`: the feature kernels for an array of evenly spaced samples."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from bouts.core.arrays import Bools, Floats, Ints
from bouts.core.durations import count_samples
from bouts.core.errors import InputError
from bouts.data.sensors import AXES, Sensor
from bouts.features.extractor import FeatureCalculator
from bouts.stage import Layout, WindowSpec
from bouts.windows.sliding import pad_by_mirroring

_MAX_COPIED_VALUES = 1 << 20  # bounds the copy of an input in another dtype or memory layout


def window_features(
    x: ArrayLike,
    rate_hz: float,
    window: str = "2s",
    step: str | None = None,
    features: Sequence[str] = ("time", "frequency", "hjorth"),
    channels: Sequence[str] | None = None,
    past: str = "0s",
    delay: str = "0s",
) -> pl.DataFrame:
    """Compute the features of each complete window of an array.

    Parameters
    ----------
    x : array_like, shape (samples, channels)
        Evenly spaced samples.
    rate_hz : float
        The sample rate.
    window, step : str
        The window's duration and stride, both rounded to whole samples. By default the stride is
        half the window.
    features : sequence of str
        Names of features or feature families.
    channels : sequence of str, optional
        The channel names. By default a frame's column names, or x, y, z for three channels, or
        ch0, ch1 and so on.
    past, delay : str
        The lookback and lookahead of the `context` family.

    Returns
    -------
    polars.DataFrame
        `start` and `end` in seconds, then one column per feature, such as `x_mean`. The features
        of a window with a NaN in it or in its context are NaN.

    Raises
    ------
    InputError
        If a feature is unknown, or `x` is not numeric or is shorter than one window.

    Examples
    --------
    >>> import numpy as np
    >>> import bouts
    >>> bouts.window_features(np.arange(8.0), rate_hz=2, features=["mean"]).rows()
    [(0.0, 2.0, 1.5), (1.0, 3.0, 3.5), (2.0, 4.0, 5.5)]
    """
    samples = _convert_to_samples(x)
    if not 0 < rate_hz < np.inf:
        raise InputError(f"rate_hz must be a positive number, not {rate_hz}.")
    length = count_samples(window, rate_hz)
    stride = max(length // 2, 1) if step is None else count_samples(step, rate_hz)
    spec = WindowSpec(length, stride, count_samples(past, rate_hz), count_samples(delay, rate_hz))
    if stride < 1 or min(spec.lookback, spec.lookahead) < 0:
        raise InputError(
            f"The step must be a sample ({1 / rate_hz:g}s) or more, and past and delay 0s or more."
        )
    if len(samples) < length:
        raise InputError(
            f"x has {len(samples):,} samples, fewer than the {length:,} of one window. "
            "It must be samples by channels; otherwise shorten the window."
        )
    channel_names = _get_channel_names(x, samples.shape[1], channels)
    sensors = (Sensor(),) if set(AXES) <= set(channel_names) else ()
    layout = Layout(channels=channel_names, sensors=sensors, rate_hz=rate_hz, window=spec)
    calculator = FeatureCalculator([features] if isinstance(features, str) else features, layout)
    start_indices = np.arange(0, len(samples) - length + 1, stride)
    table = np.empty((2 + len(calculator.column_names), len(start_indices)))
    table[0], table[1] = start_indices / rate_hz, (start_indices + length) / rate_hz
    if spec.lookback or spec.lookahead:
        samples = pad_by_mirroring(samples, length, spec.lookback, spec.lookahead)
    _fill_features(table[2:], calculator, samples, start_indices, spec)
    return pl.from_numpy(table.T, ["start", "end", *calculator.column_names], orient="row")


def _convert_to_samples(x: ArrayLike) -> Floats:
    samples = np.asarray(x)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiub" or not samples.size:
        raise InputError(
            f"x must be numbers, samples by channels, not {samples.dtype} of shape {samples.shape}."
        )
    return samples.reshape(len(samples), -1)


def _get_channel_names(x: object, count: int, channels: Sequence[str] | None) -> tuple[str, ...]:
    names = channels if channels is not None else getattr(x, "columns", None)
    if names is None:
        return AXES if count == len(AXES) else tuple(f"ch{index}" for index in range(count))
    if len(set(names)) != count or len(names) != count:
        raise InputError(f"x has {count} channels, so it needs {count} different names.")
    return tuple(map(str, names))


def _fill_features(
    out: Floats,
    calculator: FeatureCalculator,
    samples: Floats,
    start_indices: Ints,
    spec: WindowSpec,
) -> None:
    part_size = max(_MAX_COPIED_VALUES // (spec.stride * samples.shape[1]) // 64, 1) * 64
    for start in range(0, len(start_indices), part_size):
        indices, part = start_indices[start : start + part_size], out[:, start : start + part_size]
        values = np.require(samples[indices[0] : indices[-1] + spec.span], np.float64, ["C", "W"])
        indices = indices - indices[0]
        is_finite = np.isfinite(values)
        if not (is_complete := is_finite.all()):
            values = np.where(is_finite, values, 0)
        for windows, results in calculator.compute_batches(values, indices + spec.lookback):
            np.concatenate(results, out=part[:, windows])
        if not is_complete:
            part[:, _mask_incomplete_windows(is_finite, indices, spec.span)] = np.nan


def _mask_incomplete_windows(is_finite: Bools, start_indices: Ints, span: int) -> Bools:
    missing_counts = np.append(0, np.cumsum(~is_finite.all(axis=1)))
    return missing_counts[start_indices + span] > missing_counts[start_indices]
