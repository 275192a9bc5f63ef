"""Tracking an accelerometer's stillness and faults, to find the time in which it was not worn.

A still period is a run of epochs in which no axis varies by more than a sensor's noise. It counts
as unworn once it has lasted longer than a sleeper lies still, unless it shows the slow movement of
a breathing body. Each conclusion uses only earlier samples, so a stream reaches it too.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bouts.core.arrays import Array, Bools, Floats, Ints
from bouts.core.durations import SECOND_NS, UNIT_NS
from bouts.core.jit import compile_inline, compile_kernel
from bouts.data.recordings import Chunk, Recording
from bouts.data.sensors import Sensor
from bouts.preprocessing.calibration import (
    EPOCH_NS,
    MAX_STILL_STD_G,
    MIN_EPOCH_SAMPLES,
    MIN_NOT_WORN_NS,
)
from bouts.preprocessing.faults import MAX_MEAN_G, MIN_MOVING_STD_G
from bouts.stage import Stage, StageState

NOT_STILL = int(np.iinfo(np.int64).min)
MAX_STILL_GAP_NS = 30 * SECOND_NS  # a longer gap could hide a movement
# The columns that the monitor adds to windows.
STILL_SINCE_COLUMN = "still_since_ns"  # the start of the window's still period, or NOT_STILL
LONG_STILL_COLUMN = "is_long_still"  # whether that period counts as unworn
FAULT_COLUMN = "is_faulty"

# A device on a table lies on one of its faces. At any other angle it may be on a sleeper, and must
# be still for as long as Choi et al. (2011) require.
_MIN_TILTED_NOT_WORN_NS = 90 * UNIT_NS["min"]
_MIN_FLAT_COSINE = float(np.cos(np.radians(10)))
# An epoch has slow movement if its one-second means vary by this much, and by more than its noise
# explains: `_MIN_SLOW_RATIO` is an F statistic.
_MIN_SLOW_STD_G, _MIN_SLOW_RATIO = 0.0025, 4
_MAX_SLOW_FRACTION = 0.1  # of a period's epochs
_MIN_STUCK_BLOCKS = 3
_MAX_MEAN_CHANGE_G = 0.05  # from one still epoch to the next

_CHANGE_COLUMNS = ("time_ns", "since_ns", "is_long", "is_faulty", "still_until_ns")
_PERIOD_FIELDS = ["since_ns", "is_long", "epochs", "slow_epochs"]  # those of a StillPeriod
# The kernel's state. A block is one second. Sums are of the differences from the epoch's first
# sample, `origin`, so that a constant axis gives exact zeros.
_STATE_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in (*_PERIOD_FIELDS, "is_stuck", "is_out_of_range")),
        *((name, np.int64) for name in ("last_ns", "still_until_ns", "epoch_end_ns")),
        *((name, np.int64) for name in ("count", "blocks", "block_count", "block_end_ns")),
        *((name, np.float64, 3) for name in ("origin", "sums", "squares", "previous_mean")),
        *((name, np.float64, 3) for name in ("block_sums", "block_squares")),
    ]
)


class Interval(NamedTuple):
    start_ns: int
    end_ns: int


class StillPeriod(NamedTuple):
    """The current still period, with its counts of epochs and of those with slow movement."""

    since_ns: int
    is_long: bool
    epoch_count: int = 0
    slow_epoch_count: int = 0


class WearMonitor(Stage):
    """Passes samples on unchanged, and adds the stillness and faults of a sensor to each window.

    It watches the first accelerometer with gravity. Its state outlasts any journal, so it declares
    no lookback; the service carries it over with `StillPeriod`.
    """

    NAME = "wear_monitor"
    INPUT = "samples"
    OUTPUT = "samples"

    def create_state(self, recording: Recording | None = None) -> "WearState | None":
        sensor = find_monitored_sensor(self.layout.sensors)
        return WearState(self.layout.get_axis_indices(sensor)) if sensor else None


def find_monitored_sensor(sensors: Iterable[Sensor]) -> Sensor | None:
    """Return the first accelerometer whose values are in g and include gravity."""
    return next((s for s in sensors if s.is_accelerometer and s.has_gravity and s.unit), None)


class WearState(StageState):
    """The kernel's state, and the changes of status that later windows may still refer to."""

    def __init__(self, axes: Iterable[int] = range(3)) -> None:
        self._axes = np.array(list(axes), np.int64)
        self._state = np.zeros(1, _STATE_DTYPE)
        self._state[["since_ns", "last_ns", "still_until_ns"]] = NOT_STILL
        self._changes = np.array([[NOT_STILL, NOT_STILL, 0, 0, 0]])  # rows of _CHANGE_COLUMNS

    @property
    def period(self) -> StillPeriod | None:
        """The current still period, if there is one."""
        since_ns, is_long, *counts = self._state[_PERIOD_FIELDS][0].item()
        return None if since_ns == NOT_STILL else StillPeriod(since_ns, bool(is_long), *counts)

    def resume(self, period: StillPeriod) -> None:
        """Continue `period`, which began before the first sample of this new state."""
        self._state[_PERIOD_FIELDS] = tuple(period)

    def push(self, chunk: Chunk, /) -> Iterable[Chunk]:
        changes = np.empty((len(chunk.time_ns), len(_CHANGE_COLUMNS)), np.int64)
        if count := _track_stillness(chunk.time_ns, chunk.values, self._axes, self._state, changes):
            self._changes = np.concatenate([self._changes, changes[:count]])
        return (chunk,)

    def compute_columns(self, anchor_ns: Ints, decided_ns: Ints) -> dict[str, Array]:
        """A window lies in a still period if that lasts from its anchor to its decision."""
        rows = self._changes[:, 0].searchsorted(decided_ns, "right") - 1
        _, since_ns, is_long, is_faulty, _ = self._changes[rows].T
        self._changes = self._changes[rows[-1] if len(rows) else 0 :]
        is_still = since_ns <= anchor_ns
        return {
            STILL_SINCE_COLUMN: np.where(is_still, since_ns, NOT_STILL),
            LONG_STILL_COLUMN: is_still & (is_long > 0),
            FAULT_COLUMN: is_faulty > 0,
        }

    def list_not_worn(self, end_ns: int) -> list[Interval]:
        """Return the unworn intervals up to `end_ns`, if `compute_columns` was never called."""
        _, since_ns, is_long, _, until_ns = self._changes.T
        intervals = np.column_stack([since_ns, np.append(until_ns[1:], end_ns)])[is_long > 0]
        return list(map(Interval._make, intervals.tolist()))


def extend_over_period(since_ns: Ints, is_long: Bools) -> Bools:
    """Return True for all windows of each still period in which any window `is_long`."""
    return np.isin(since_ns, np.unique(since_ns[is_long])) if is_long.any() else is_long


@compile_kernel
def _track_stillness(
    time_ns: Ints, values: Floats, axes: Ints, states: Array, changes: Ints
) -> int:
    """Update `states[0]`, write a row of `changes` for each new status, and return their count."""
    state, change_count = states[0], 0
    for i in range(len(time_ns)):
        now_ns = time_ns[i]
        is_first = state.last_ns == NOT_STILL
        if is_first or now_ns >= state.block_end_ns:
            before = _get_status(state)
            if is_first:
                _start_epoch(state, now_ns)
            elif now_ns - state.last_ns > MAX_STILL_GAP_NS:
                _end_period(state)
                state.is_stuck = state.is_out_of_range = 0
                _start_epoch(state, now_ns)
            else:
                _close_block(state)
                if now_ns >= state.epoch_end_ns and state.count >= MIN_EPOCH_SAMPLES:
                    _close_epoch(state)
                    _start_epoch(state, state.epoch_end_ns)
            state.epoch_end_ns = now_ns - now_ns % EPOCH_NS + EPOCH_NS
            state.block_end_ns = now_ns - now_ns % SECOND_NS + SECOND_NS
            if is_first or _get_status(state) != before:
                row = changes[change_count]
                row[1], row[2], row[3] = _get_status(state)
                row[0], row[4] = now_ns, state.still_until_ns
                change_count += 1
        for axis in range(3):
            if state.count == 0:
                state.origin[axis] = values[i, axes[axis]]
            difference = values[i, axes[axis]] - state.origin[axis]
            state.block_sums[axis] += difference
            state.squares[axis] += difference * difference
        state.count += 1
        state.block_count += 1
        state.last_ns = now_ns
    return change_count


@compile_inline
def _get_status(state: Any) -> tuple[int, int, int]:
    return state.since_ns, state.is_long, state.is_stuck | state.is_out_of_range


@compile_inline
def _end_period(state: Any) -> None:
    state.since_ns, state.is_long, state.epochs, state.slow_epochs = NOT_STILL, 0, 0, 0


@compile_inline
def _start_epoch(state: Any, start_ns: int) -> None:
    """Reset the sums. Every epoch starts as still, until its samples show otherwise."""
    if state.since_ns == NOT_STILL:
        state.since_ns = start_ns
    state.count = state.block_count = state.blocks = 0
    for axis in range(3):
        state.sums[axis] = state.squares[axis] = 0.0
        state.block_sums[axis] = state.block_squares[axis] = 0.0


@compile_inline
def _get_variance(state: Any, axis: int) -> float:
    return float(state.squares[axis] / state.count - (state.sums[axis] / state.count) ** 2)


@compile_inline
def _close_block(state: Any) -> None:
    """Add the last second to the epoch, and conclude what the epoch shows already."""
    state.blocks += 1
    for axis in range(3):
        state.sums[axis] += state.block_sums[axis]
        state.block_squares[axis] += state.block_sums[axis] ** 2 / state.block_count
        state.block_sums[axis] = 0.0
    state.block_count = 0
    variances = (_get_variance(state, 0), _get_variance(state, 1), _get_variance(state, 2))
    # With a margin of 2, the rest of the epoch cannot bring its variance back under the limit.
    if max(variances) * min(state.blocks * SECOND_NS / EPOCH_NS, 1) > 2 * MAX_STILL_STD_G**2:
        _end_period(state)
    if state.blocks >= _MIN_STUCK_BLOCKS and state.count >= MIN_EPOCH_SAMPLES:
        state.is_stuck = min(variances) == 0 and max(variances) > MIN_MOVING_STD_G**2


@compile_inline
def _has_slow_movement(state: Any, axis: int) -> bool:
    slow = state.block_squares[axis] / state.count - (state.sums[axis] / state.count) ** 2
    noise = (_get_variance(state, axis) - slow) / max(state.count - state.blocks, 1)
    is_significant = slow > _MIN_SLOW_RATIO * noise * (state.blocks - 1)
    return bool(state.count >= 2 * state.blocks and is_significant and slow > _MIN_SLOW_STD_G**2)


@compile_inline
def _close_epoch(state: Any) -> None:
    max_variance = max_mean = max_change = squared_norm = 0.0
    is_slow = False
    for axis in range(3):
        mean = state.origin[axis] + state.sums[axis] / state.count
        max_variance = max(max_variance, _get_variance(state, axis))
        max_mean, squared_norm = max(max_mean, abs(mean)), squared_norm + mean * mean
        max_change = max(max_change, abs(mean - state.previous_mean[axis]))
        is_slow |= _has_slow_movement(state, axis)
        state.previous_mean[axis] = mean
    state.is_out_of_range = max_mean > MAX_MEAN_G
    follows_still_epoch = state.still_until_ns > state.since_ns
    has_turned = follows_still_epoch and max_change > _MAX_MEAN_CHANGE_G
    if max_variance >= MAX_STILL_STD_G**2 or has_turned or state.is_out_of_range:
        _end_period(state)
    if state.since_ns == NOT_STILL:
        return
    state.epochs += 1
    state.slow_epochs += is_slow
    state.still_until_ns = state.epoch_end_ns
    is_flat = max_mean >= _MIN_FLAT_COSINE * np.sqrt(squared_norm)
    min_duration_ns = MIN_NOT_WORN_NS if is_flat else _MIN_TILTED_NOT_WORN_NS
    if not state.is_long and state.still_until_ns - state.since_ns >= min_duration_ns:
        state.is_long = 1
        if state.slow_epochs > _MAX_SLOW_FRACTION * state.epochs:
            _end_period(state)  # which also limits how long any decision is held back
