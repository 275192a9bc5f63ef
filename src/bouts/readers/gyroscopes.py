"""Inferring whether a gyroscope's values are in rad/s, in deg/s or raw counts.

A rotation about an axis perpendicular to gravity turns the acceleration vector by the same angle.
So in a short window, the standard deviation of the integrated angle is close to that of the
acceleration in g if the values are in rad/s, and 57 times larger if they are in deg/s. The ratio
of the two is the *tilt ratio*. In recordings of people and cattle in rad/s, 98 % of the windows
with movement have a tilt ratio from 0.17 to 2.7.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import SECOND_NS
from bouts.data.recordings import Chunk, SignalRecording
from bouts.data.sensors import Sensor

RAD_PER_UNIT = {"rad/s": 1.0, "deg/s": math.pi / 180}
WINDOW_NS = 2 * SECOND_NS

# The columns of an evidence array, which has one row per window.
_TILT_RATIO, _MOVEMENT_G, _MEDIAN_SPEED, _PEAK_SPEED, _IS_INTEGER = range(5)
EVIDENCE_COLUMN_COUNT = 5

_MAX_WINDOWS_PER_CALL = 32
_MAX_WINDOW_ROWS = 2048
_BLOCK_COUNT = 8  # movement is measured on block means, which suppresses sensor noise
_MAX_STEP_S = 0.5
_NOISE_FLOOR_G = 0.02
_MIN_MOVEMENT_G = 0.04
_MIN_RATIO = 0.02  # below this, the gyroscope does not respond to the movement at all
_MAX_RAD_RATIO, _MIN_DEG_RATIO = 3.0, 8.0
# With this many windows, the median is reliable enough for a single threshold.
_RELIABLE_WINDOW_COUNT, _RATIO_THRESHOLD = 5, 5.0
_MAX_PEAK_RAD_S = 40.0  # above the range of a worn gyroscope, which is 2,000 deg/s
_MAX_SUSTAINED_RAD_S = 10.0
_MAX_PEAK_DEG_S = 4000.0
# Integer values above either limit are raw counts.
_MAX_INTEGER_RATIO, _MAX_INTEGER_PEAK = 130.0, 1200.0


def measure_windows(time_ns: Ints, gyro: Floats, acceleration: Floats | None) -> Floats:
    """Return the evidence of windows whose times have the shape (windows, samples).

    `gyro` and `acceleration` have the shape (3, windows, samples), and any unit. Windows with
    missing gyroscope values are excluded. The tilt ratio is NaN without `acceleration`, and for a
    window that is too short or has a gap.
    """
    evidence = np.full((len(time_ns), EVIDENCE_COLUMN_COUNT), np.nan)
    with np.errstate(all="ignore"):
        speeds = np.sort(np.linalg.norm(gyro, axis=0), axis=1)
        sample_count = speeds.shape[1]
        evidence[:, _MEDIAN_SPEED] = speeds[:, sample_count // 2]
        evidence[:, _PEAK_SPEED] = speeds[:, sample_count * 9 // 10]
        evidence[:, _IS_INTEGER] = (gyro == np.rint(gyro)).all(axis=(0, 2))
        if acceleration is not None and sample_count >= _BLOCK_COUNT:
            ratios, movements_g = _measure_tilt(time_ns, gyro, acceleration)
            evidence[:, _TILT_RATIO], evidence[:, _MOVEMENT_G] = ratios, movements_g
    return evidence[np.isfinite(speeds[:, -1]) & (speeds[:, -1] > 0)]


def _measure_tilt(time_ns: Ints, gyro: Floats, acceleration: Floats) -> tuple[Floats, Floats]:
    """Return each window's tilt ratio, and the standard deviation of its smoothed acceleration."""
    steps_s = np.diff(time_ns, axis=1, prepend=time_ns[:, :1]) / SECOND_NS
    acceleration_g = acceleration / np.linalg.norm(acceleration, axis=0).mean(axis=1)[:, None]
    vertical = acceleration_g.mean(axis=2, keepdims=True)
    vertical /= np.linalg.norm(vertical, axis=0)
    angles = np.cumsum(gyro * steps_s, axis=2)
    angles -= vertical * (angles * vertical).sum(axis=0)
    ratios = _compute_vector_std(angles) / (_compute_vector_std(acceleration_g) + _NOISE_FLOOR_G)
    is_valid = (np.abs(steps_s).max(axis=1) <= _MAX_STEP_S) & (steps_s.sum(axis=1) >= 1)
    block_length = time_ns.shape[1] // _BLOCK_COUNT
    blocks = acceleration_g[..., : block_length * _BLOCK_COUNT]
    block_means = blocks.reshape(3, len(time_ns), _BLOCK_COUNT, block_length).mean(axis=3)
    return np.where(is_valid, ratios, np.nan), _compute_vector_std(block_means)


def _compute_vector_std(vectors: Floats) -> Floats:
    return np.sqrt(vectors.var(axis=2).sum(axis=0))


def sample_evidence(
    time_ns: Ints, gyro: Iterable[Floats], acceleration: Iterable[Floats] | None, step_ns: int
) -> Floats:
    """Return the evidence of evenly spaced windows. Each sensor is given as its three columns."""
    length = max(min(WINDOW_NS // step_ns, _MAX_WINDOW_ROWS, len(time_ns)), 1)
    starts = np.arange(0, len(time_ns) - length + 1, length)
    rows = starts[:: math.ceil(len(starts) / _MAX_WINDOWS_PER_CALL), None] + np.arange(length)

    def gather(columns: Iterable[Floats]) -> Floats:
        return np.stack([column[rows] for column in columns], dtype=float)

    acceleration_windows = None if acceleration is None else gather(acceleration)
    return measure_windows(time_ns[rows], gather(gyro), acceleration_windows)


def _collect_evidence(chunks: Iterable[Chunk], step_ns: int) -> Floats:
    """Return the evidence in `chunks` of a gyroscope's axes, then optionally an accelerometer's."""
    parts: list[Floats] = [np.empty((0, EVIDENCE_COLUMN_COUNT))]
    for time_ns, values in chunks:
        if len(time_ns):
            acceleration = values.T[3:] if values.shape[1] > 3 else None
            parts.append(sample_evidence(time_ns, values.T[:3], acceleration, step_ns))
    return np.concatenate(parts)


def remove_tilt_evidence(evidence: Floats) -> Floats:
    """Return a copy without tilt ratios, which are invalid if acceleration excludes gravity."""
    evidence = evidence.copy()
    evidence[:, _TILT_RATIO] = np.nan
    return evidence


def infer_angular_unit(evidence: Floats, use_still_windows: bool = True) -> str | None:
    """Return "rad/s", "deg/s" or "counts", or None if `evidence` is inconclusive.

    Windows without movement are weak evidence. They cannot show rad/s, but a gyroscope's bias in
    deg/s would be a rotation in rad/s that the accelerometer contradicts.
    """
    if not len(evidence):
        return None
    ratios = evidence[:, _TILT_RATIO]
    is_moving = (evidence[:, _MOVEMENT_G] > _MIN_MOVEMENT_G) & (ratios > _MIN_RATIO)
    ratio = float(np.median(ratios[is_moving])) if is_moving.any() else math.nan
    sustained_speed, peak_speed = np.quantile(evidence[:, [_MEDIAN_SPEED, _PEAK_SPEED]], 0.95, 0)
    is_integer = evidence[:, _IS_INTEGER].all()
    has_count_range = ratio > _MAX_INTEGER_RATIO or peak_speed > _MAX_INTEGER_PEAK
    if peak_speed > _MAX_PEAK_DEG_S or (is_integer and has_count_range):
        return "counts"
    is_reliable = is_moving.sum() >= _RELIABLE_WINDOW_COUNT
    max_rad_ratio = _RATIO_THRESHOLD if is_reliable else _MAX_RAD_RATIO
    min_deg_ratio = _RATIO_THRESHOLD if is_reliable else _MIN_DEG_RATIO
    if peak_speed > _MAX_PEAK_RAD_S or ratio > min_deg_ratio:
        return "deg/s"
    # A rotation about the vertical leaves the tilt ratio small in any unit.
    if sustained_speed > _MAX_SUSTAINED_RAD_S:
        return "deg/s"
    if ratio <= max_rad_ratio:
        return "rad/s"
    still_ratios = ratios[~is_moving & np.isfinite(ratios)]
    if use_still_windows and len(still_ratios) and np.median(still_ratios) > _MIN_DEG_RATIO:
        return "counts" if is_integer and np.median(still_ratios) > _MAX_INTEGER_RATIO else "deg/s"
    return None


def find_reference_accelerometer(sensors: Sequence[Sensor], gyroscope: Sensor) -> Sensor | None:
    """Return the accelerometer that has gravity and the placement of `gyroscope`."""
    candidates = (sensor for sensor in sensors if sensor.is_accelerometer and sensor.has_gravity)
    return next((sensor for sensor in candidates if sensor.placement == gyroscope.placement), None)


def infer_recorded_unit(
    recording: SignalRecording, gyroscope: Sensor, is_converted: bool
) -> str | None:
    """Infer the unit of a gyroscope's values in the file or, if `is_converted`, in `chunks`."""
    reference = find_reference_accelerometer(recording.sensors, gyroscope)
    channels = [*gyroscope.channels, *(reference.channels if reference else ())]
    chunks = recording.chunks(channels) if is_converted else recording.loader(channels)
    return infer_angular_unit(_collect_evidence(chunks, max(recording.step_ns, 1)))
