"""The `Feature` record, and windows in the memory layout of the feature kernels."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.jit import compile_kernel
from bouts.core.settings import Settings
from bouts.core.simd import LANES, allocate_aligned, gather, store

Result = TypeVar("Result")

# The name of each row (usually a channel), and the values as rows by windows.
Rows = tuple[Sequence[str], Floats]

# What a feature is computed from:
#   "channels"       all channels, once
#   "vector"         each sensor's axes, or all channels if there is no sensor
#   "gravity"        each sensor's axes, with gravity's direction from the accelerometer beside it
#   "accelerometer"  each accelerometer's axes
Scope = Literal["channels", "vector", "gravity", "accelerometer"]


@dataclass(kw_only=True)
class FeatureBatch:
    """Windows of one segment of evenly spaced samples.

    `samples` is samples by channels, and includes `lookback` samples before each window and
    `lookahead` after it. The length of `start_indices` is a multiple of LANES. `axes` are the
    channel indices of the sensor that a feature should use. For a gyroscope, `gravity_batch` has
    the same windows of the accelerometer on its device. `settings` are those of feature families.
    """

    samples: Floats
    start_indices: Ints
    length: int
    rate_hz: float
    channels: tuple[str, ...]
    axes: Sequence[int]
    lookback: int = 0
    lookahead: int = 0
    gravity_batch: "FeatureBatch | None" = None
    settings: dict[type[Settings], Any] = field(default_factory=dict)
    _cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def blocks(self) -> Floats:
        """The windows' samples, indexed by channel, block of LANES windows, sample and lane."""
        return self.compute_once(_make_window_blocks)

    def compute_once(self, compute: Callable[["FeatureBatch"], Result]) -> Result:
        """Return `compute(self)`, cached for the other features of this batch."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]


@dataclass(frozen=True)
class Feature:
    """A function of windows, with what a pipeline must know about it.

    `min_samples` is the shortest window that it accepts. It `is_sign_invariant` if negating all
    axes of an accelerometer, as iOS does, leaves it unchanged. `version` must rise whenever its
    values change, since models store it.
    """

    compute: Callable[[FeatureBatch], Rows]
    scope: Scope = "channels"
    min_samples: int = 2
    is_sign_invariant: bool = False
    version: int = 1


def make_channel_features(
    names: Sequence[str],
    compute: Callable[[FeatureBatch], Floats],
    sign_invariant_names: Collection[str] = (),
    min_samples: int = 2,
) -> dict[str, Feature]:
    """Return one feature per name from `compute`, which gives statistics by channels by windows."""

    def select_statistic(index: int) -> Callable[[FeatureBatch], Rows]:
        return lambda batch: (batch.channels, batch.compute_once(compute)[index])

    return {
        name: Feature(
            select_statistic(index),
            min_samples=min_samples,
            is_sign_invariant=name in sign_invariant_names,
        )
        for index, name in enumerate(names)
    }


def allocate_results(statistic_count: int, blocks: Floats) -> Floats:
    """Return an uninitialized array of statistics by channels by windows."""
    return np.empty((statistic_count, len(blocks), blocks.shape[1] * LANES))


def allocate_blocks(channel_count: int, window_count: int, length: int) -> Floats:
    """Return an uninitialized array in the layout of `FeatureBatch.blocks`."""
    shape = (channel_count, window_count // LANES, length, LANES)
    return allocate_aligned(channel_count * window_count * length).reshape(shape)


def pad_to_lanes(start_indices: Ints) -> Ints:
    """Repeat the last window until the window count is a multiple of LANES."""
    if padding := -len(start_indices) % LANES:
        return np.concatenate([start_indices, start_indices[-1:].repeat(padding)])
    return start_indices


def make_blocks(samples: Floats, start_indices: Ints, length: int) -> Floats:
    """Copy windows of `samples` into the layout of `FeatureBatch.blocks`."""
    start_indices = pad_to_lanes(start_indices)
    blocks = allocate_blocks(samples.shape[1], len(start_indices), length)
    _fill_blocks(samples, start_indices, blocks)
    return blocks


def _make_window_blocks(batch: FeatureBatch) -> Floats:
    return make_blocks(batch.samples, batch.start_indices, batch.length)


@compile_kernel
def _fill_blocks(samples: Floats, start_indices: Ints, blocks: Floats) -> None:
    channel_count, block_count, length, _ = blocks.shape
    for block in range(block_count):
        s, c = start_indices[block * LANES :], channel_count
        offsets = (s[0] * c, s[1] * c, s[2] * c, s[3] * c, s[4] * c, s[5] * c, s[6] * c, s[7] * c)
        for channel in range(channel_count):
            start = (channel * block_count + block) * length * LANES
            for i in range(length):
                store(blocks, start + i * LANES, gather(samples, offsets, i * c + channel))
