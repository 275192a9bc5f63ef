"""GENEActiv's CSV and .bin. Their headers describe the wearer, so only specific fields are read."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain

import numpy as np
import polars as pl

from bouts.core.arrays import Ints
from bouts.core.clock import Clock
from bouts.core.errors import InputError
from bouts.core.text import format_count
from bouts.data.sensors import AXES
from bouts.readers.devices.wall_clock import resolve_logger_clock, to_wall_clock_ns
from bouts.readers.files import File, NotARecordingError
from bouts.readers.options import ReadOptions
from bouts.readers.source import Source, make_axes_frame
from bouts.readers.tables.delimited import open_delimited_table
from bouts.readers.tables.header import Layout, split_line
from bouts.readers.tables.signals import create_signal_source

_CSV_COLUMNS = ["time", *AXES, "lux", "button", "temperature"]
_PAGE_MARKER = b"Recorded Data"
_PAGE = re.compile(
    rb"Page Time:(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d):(\d{3})\s"
    rb"(?:[^\n]*\n){1,8}?Measurement Frequency:(\d{1,4}(?:[.,]\d+)?)[^\n]*\n([0-9A-Fa-f]*)"
)
_PAGE_SAMPLES, _SAMPLE_DIGITS = 300, 12
_MAX_PAGE_BYTES = 1 << 16


def read(file: File, options: ReadOptions) -> Source | None:
    start = file.head[:300].replace(b"\0", b"")
    if b"Device Identity" in start and b"Device Type:GENEA" in start:
        return _read_bin(file, options)
    match = re.search(rb"Device Type\"?([,;\t])\"?GENEA", start)
    return _read_csv(file, match[1].decode(), options) if match else None


def _get_header_field(header: str, name: str) -> str:
    match = re.search(rf"(?m)^{name}[:,;\t]([^\r\n;\t]*)", header)
    return match[1].strip(", \0") if match else ""


def _apply_header(source: Source, header: str, options: ReadOptions) -> Source:
    """Set the rate, the scale and the clock. Sample times are local, in the header's zone."""
    rate = re.match(r"\d+([.,]\d+)?", _get_header_field(header, "Measurement Frequency"))
    source.nominal_rate_hz = float(rate[0].replace(",", ".")) if rate else None
    first_frame = next(filter(len, source.frames()), None)
    start_ns = 0 if first_frame is None else first_frame["time"][0]
    source.clock, offset_ns = resolve_logger_clock(
        start_ns, _get_header_field(header, "Time Zone"), options.timezone
    )
    source.map_frames(lambda frame: frame.with_columns(pl.col("time") - offset_ns))
    source.g_per_unit, source.has_gravity = 1.0, True
    return source


def _read_csv(file: File, separator: str, options: ReadOptions) -> Source:
    first_line = next(
        (n for n, line in enumerate(file.head_lines) if re.match(r'"?\d{4}-', line)), None
    )
    if first_line is None:
        raise InputError(f"{file.display_name} is truncated: it has a header and no samples.")
    column_count = len(split_line(file.head_lines[first_line], separator))
    if column_count > len(_CSV_COLUMNS) + 1:
        remedy = "Export the raw data, or give the .bin file."
        raise NotARecordingError(
            file.display_name, "holds summaries of epochs, not samples", remedy
        )
    layout = Layout(separator, [*_CSV_COLUMNS, ""][:column_count], first_line)
    local_options = options.model_copy(update={"timezone": None}).with_channels(
        options.channels or AXES
    )
    source = create_signal_source(open_delimited_table(file, layout), local_options)
    return _apply_header(source, "\n".join(file.head_lines[:first_line]), options)


def _read_bin(file: File, options: ReadOptions) -> Source:
    header = file.head.partition(_PAGE_MARKER)[0].decode("latin-1")
    try:
        gains = np.array(
            [int(_get_header_field(header, f"{axis} gain")) for axis in AXES], np.int32
        )
        offsets = np.array(
            [int(_get_header_field(header, f"{axis} offset")) for axis in AXES], np.int32
        )
        if not gains.all():
            raise ValueError
    except (ValueError, OverflowError):
        raise InputError(
            f"{file.display_name}: the calibration in its header cannot be read."
        ) from None
    notes: list[str] = []

    def read_frames() -> Iterator[pl.DataFrame]:
        for time_ns, digits in _read_pages(file, notes):
            yield make_axes_frame(
                time_ns, ((_decode_counts(digits) * 100.0 - offsets) / gains).astype(np.float32)
            )

    return _apply_header(Source(read_frames, Clock(), notes=notes), header, options)


def _read_pages(file: File, notes: list[str]) -> Iterator[tuple[Ints, bytes]]:
    """Yield the times and the hexadecimal digits of the samples in each block of the file."""
    remainder, damaged_count, is_header = b"", 0, True
    for block in chain(file.iter_blocks(4 << 20), [b""]):
        pages = (remainder + block).split(_PAGE_MARKER)
        remainder = pages.pop()[:_MAX_PAGE_BYTES] if block else b""
        starts_ns, periods_ns, digits = [], [], []
        for page in pages[is_header:]:
            try:
                timestamp, ms, rate, data = _PAGE.findall(page[:_MAX_PAGE_BYTES])[0]
                start_ns = (
                    to_wall_clock_ns(datetime.fromisoformat(timestamp.decode())) + int(ms) * 10**6
                )
                period_ns = 1e9 / max(float(rate.replace(b",", b".")), 1e-3)
            except (IndexError, ValueError):
                data = b""
            is_complete = len(data) == _PAGE_SAMPLES * _SAMPLE_DIGITS
            is_truncated = not block and not is_complete and page.endswith(data)
            file.is_truncated |= is_truncated
            damaged_count += not (is_complete or is_truncated)
            if data and (is_complete or is_truncated):
                starts_ns.append(start_ns)
                periods_ns.append(period_ns)
                digits.append(data[: len(data) // _SAMPLE_DIGITS * _SAMPLE_DIGITS])
        is_header &= not pages
        if block_digits := b"".join(digits):
            offsets_ns = np.rint(np.outer(periods_ns, np.arange(_PAGE_SAMPLES))).astype(np.int64)
            time_ns = (np.array(starts_ns)[:, None] + offsets_ns).ravel()
            yield time_ns[: len(block_digits) // _SAMPLE_DIGITS], block_digits
    if damaged_count:
        notes.append(f"{format_count(damaged_count, 'damaged page')} left out as gaps.")


def _decode_counts(digits: bytes) -> Ints:
    """Return x, y and z: the first three 12-bit values of each sample, in two's complement."""
    data = np.frombuffer(bytes.fromhex(digits.decode()), np.uint8).reshape(-1, 6).astype(np.uint16)
    x = data[:, 0] << 8 | data[:, 1]
    y = data[:, 1] << 12 | data[:, 2] << 4
    z = data[:, 3] << 8 | data[:, 4]
    return np.column_stack([x, y, z]).view(np.int16) >> 4  # the shift extends the sign
