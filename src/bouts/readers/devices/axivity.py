"""Axivity's .cwa: a header, then blocks of 512 bytes, each with a clock reading and a checksum."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, cast

import numpy as np
import polars as pl

from bouts.core.arrays import Array, Bools, Floats, Ints, find_run_starts
from bouts.core.durations import DAY_NS, SECOND_NS
from bouts.core.errors import InputError
from bouts.core.text import format_count
from bouts.readers.devices.wall_clock import resolve_logger_clock
from bouts.readers.files import File
from bouts.readers.options import ReadOptions
from bouts.readers.source import GYRO_CHANNELS, Source, make_axes_frame

_HEADER_BYTES = 1024  # never read, since its annotations may name the wearer
_FIELDS = {  # the type and the byte offset of each field
    "mark": ("S2", 0),
    "fraction": ("<u2", 4),
    "counter": ("<u4", 10),
    "clock": ("<u4", 14),
    "scales": ("<u2", 18),
    "rate": ("u1", 24),
    "layout": ("u1", 25),
    "anchor": ("<i2", 26),
    "count": ("<u2", 28),
    "data": ("(240,)<i2", 30),
    "checksum": ("<u2", 510),
}
_BLOCK = np.dtype(cast(Any, _FIELDS))
# The maximum samples per block, by layout: axes in the high nibble, bytes per value in the low.
_CAPACITY = {0x30: 120, 0x32: 80, 0x62: 40, 0x92: 26}
_BLOCKS_PER_READ = 2048


def read(file: File, options: ReadOptions) -> Source | None:
    if not file.head.startswith(b"MD\xfc\x03"):
        return None
    first_blocks = next(_read_valid_blocks(file, []), None)
    if first_blocks is None:
        raise InputError(f"{file.display_name} is an Axivity file with no valid block of samples.")
    clock, offset_ns = resolve_logger_clock(
        int(_decode_clock_ns(first_blocks)[0][0]), None, options.timezone
    )
    layout, rate = int(first_blocks["layout"][0]), int(first_blocks["rate"][0])
    rate_hz = 3200 / 2 ** (15 - rate % 16)
    notes: list[str] = []

    def read_frames() -> Iterator[pl.DataFrame]:
        for blocks, time_ns in _assign_times(
            _read_valid_blocks(file, notes, (layout, rate)), rate_hz
        ):
            yield _decode_samples(blocks, time_ns - offset_ns, layout)

    source = Source(
        read_frames, clock, g_per_unit=1.0, has_gravity=True, nominal_rate_hz=rate_hz, notes=notes
    )
    source.declare_gyro_unit("rad/s")
    return source


def _read_valid_blocks(
    file: File, notes: list[str], settings: tuple[int, int] | None = None
) -> Iterator[Array]:
    """Yield arrays of the blocks with a correct checksum, and the layout and rate `settings`."""
    remainder, skip_bytes, damaged_count = b"", _HEADER_BYTES, 0
    for data in file.iter_blocks(_BLOCKS_PER_READ * _BLOCK.itemsize):
        data, skip_bytes = (remainder + data)[skip_bytes:], 0
        count = len(data) // _BLOCK.itemsize
        blocks = np.frombuffer(data, _BLOCK, count)
        remainder = data[count * _BLOCK.itemsize :]
        words = np.frombuffer(data, "<u2", count * 256).reshape(count, 256)
        capacity = np.select(
            [blocks["layout"] == key for key in _CAPACITY], list(_CAPACITY.values())
        )
        is_valid = (blocks["mark"] == b"AX") & (words.sum(axis=1, dtype=np.uint16) == 0)
        is_valid &= (
            (blocks["count"] > 0) & (blocks["count"] <= capacity) & _decode_clock_ns(blocks)[1]
        )
        if settings:
            is_valid &= (blocks["layout"] == settings[0]) & (blocks["rate"] == settings[1])
        damaged_count += count - int(is_valid.sum())
        if is_valid.any():
            yield blocks[is_valid]
    file.is_truncated |= bool(remainder)
    if damaged_count:
        notes.append(f"{format_count(damaged_count, 'damaged block')} left out as gaps.")


def _decode_clock_ns(blocks: Array) -> tuple[Ints, Bools]:
    """Return each block's clock reading, which has integer seconds, and whether it is valid."""
    packed = blocks["clock"].astype(np.int64)
    month, day, hour = packed >> 22 & 15, packed >> 17 & 31, packed >> 12 & 31
    minute, second = packed >> 6 & 63, packed & 63
    months = ((packed >> 26) + 30) * 12 + month - 1
    days = months.astype("M8[M]").astype("M8[D]").astype(np.int64) + day - 1
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (hour < 24) & (minute < 60)
    return days * DAY_NS + (hour * 3600 + minute * 60 + second) * SECOND_NS, is_valid


def _assign_times(groups: Iterator[Array], rate_hz: float) -> Iterator[tuple[Array, Ints]]:
    """Yield blocks with the time of each of their sample slots.

    The last block of a group needs the clock of the next group, so it is buffered, together with
    a few earlier ones from which the rate is measured.
    """
    buffered, emitted_count = None, 0
    for group in chain(groups, [None]):
        parts = [part for part in (buffered, group) if part is not None]
        if not parts:
            return
        blocks = np.concatenate(parts)
        first_ns, period_ns = _compute_block_times(blocks, rate_hz)
        ready = slice(emitted_count, len(blocks) - (group is not None))
        slots = np.arange(_CAPACITY[int(blocks["layout"][0])])
        offsets_ns = (period_ns[ready, None] * slots).astype(np.int64)
        yield blocks[ready], first_ns[ready, None] + offsets_ns
        buffered = blocks[-16:]
        emitted_count = len(buffered) - 1


def _compute_block_times(blocks: Array, rate_hz: float) -> tuple[Ints, Floats]:
    """Return each block's start time and sample period, by the logger's clock.

    `rate_hz` is only nominal, and an error of 1 % would add up to 14 minutes a day.
    """
    has_fraction = blocks["fraction"] >> 15
    fraction_s = has_fraction * (blocks["fraction"] & 0x7FFF) / 32768
    anchor_ns = _decode_clock_ns(blocks)[0] + (fraction_s * SECOND_NS).astype(np.int64)
    anchor = blocks["anchor"] + np.floor(fraction_s * rate_hz)  # the sample taken at that time
    counts = blocks["count"].astype(np.int64)
    nominal_ns = SECOND_NS / rate_hz
    index = np.cumsum(counts) - counts + anchor
    expected_ns = np.diff(index) * nominal_ns
    is_contiguous = (
        np.abs(np.diff(anchor_ns) - expected_ns) <= 0.1 * np.abs(expected_ns) + 0.1 * SECOND_NS
    )
    is_contiguous &= np.diff(blocks["counter"].astype(np.int64)) == 1
    segments = np.append(0, np.cumsum(~is_contiguous))
    start_indices = find_run_starts(segments)
    last_indices = np.append(start_indices[1:], len(blocks)) - 1
    sample_counts = index[last_indices] - index[start_indices]
    measured_ns = (anchor_ns[last_indices] - anchor_ns[start_indices]) / np.maximum(
        sample_counts, 1
    )
    is_plausible = np.abs(measured_ns / nominal_ns - 1) < 0.1
    period_ns = np.where(is_plausible, measured_ns, nominal_ns)[segments]
    first_ns = anchor_ns - (anchor * period_ns).astype(np.int64)
    period_ns[:-1] = np.where(is_contiguous, np.diff(first_ns) / counts[:-1], period_ns[:-1])
    return first_ns, period_ns


def _decode_samples(blocks: Array, time_ns: Ints, layout: int) -> pl.DataFrame:
    capacity, axes = _CAPACITY[layout], layout >> 4
    data = np.ascontiguousarray(blocks["data"])
    if layout == 0x30:  # three signed 10-bit values and a shared exponent
        words = data.view("<i4").ravel()
        step_g = np.float32(1 / 256) * (1 << (words >> 30 & 3)).astype(np.float32)
        xyz = np.stack(
            [(words << shift >> 22).astype(np.float32) * step_g for shift in (22, 12, 2)]
        )
        frame = make_axes_frame(time_ns.ravel(), xyz.T)
    else:  # the gyroscope, if there is one, precedes the accelerometer
        counts = data[:, : capacity * axes].reshape(len(blocks), capacity, axes).astype(np.float32)
        scales = blocks["scales"].astype(np.float32)[:, None, None]
        xyz = counts[..., 3:6] if axes > 3 else counts
        frame = make_axes_frame(time_ns.ravel(), (xyz / 2 ** (8 + scales // 8192)).reshape(-1, 3))
        if axes > 3:
            gyro_rad_s = np.radians(counts[..., :3] * 8000 / 2 ** (scales // 1024 % 8) / 32768)
            frame = frame.with_columns(
                **dict(zip(GYRO_CHANNELS, gyro_rad_s.reshape(-1, 3).T, strict=True))
            )
    is_used = np.arange(capacity) < blocks["count"][:, None]
    return frame if is_used.all() else frame.filter(is_used.ravel())
