"""ActiGraph's formats.

ActiLife's raw CSV has ten header lines, then samples at a uniform rate from the start time. A .gt3x
is a zip of `info.txt` and `log.bin`, which has one record per second.
"""

import json
import re
import struct
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import reduce
from itertools import chain, product
from operator import xor

import numpy as np
import polars as pl

from bouts.core.arrays import Array, Floats
from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.core.text import format_count
from bouts.data.sensors import AXES
from bouts.readers.files import File, NotARecordingError
from bouts.readers.inputs import find_archive_member
from bouts.readers.options import ReadOptions
from bouts.readers.source import (
    Source,
    make_axes_frame,
    make_uniform_times_ns,
    resolve_logger_clock,
    to_wall_clock_ns,
)
from bouts.readers.tables.dates import parse_date_candidates
from bouts.readers.tables.delimited import open_delimited_table
from bouts.readers.tables.header import SEPARATORS, Layout, split_line
from bouts.readers.tables.signals import create_signal_source

_HEADER_LINES = 10


def read_actigraph_csv(file: File, options: ReadOptions) -> Source | None:
    if b"Data File Created By ActiGraph" not in file.head[:200].replace(b"\0", b""):
        return None
    if len(file.head_lines) <= _HEADER_LINES:
        raise InputError(f"{file.display_name} is truncated: it ends within its header.")
    header = "\n".join(file.head_lines[:_HEADER_LINES])
    rate = re.search(r"at ([1-9]\d{0,3}) Hz", header)
    if not rate or re.search(r"Epoch Period.*\) (?!00:00:00)\d", header):
        remedy = "Export the raw data from ActiLife, or give the .gt3x file."
        raise NotARecordingError(
            file.display_name, "holds activity counts, not acceleration", remedy
        )
    rate_hz = int(rate[1])
    start_ns, order = _parse_start(file, header)
    table = open_delimited_table(file, _find_layout(file.head_lines[_HEADER_LINES]))
    overrides = {"sample_rate_hz": rate_hz, "date_order": order, "timezone": None}
    source = create_signal_source(table, options.model_copy(update=overrides).with_channels(AXES))
    has_times = source.clock.dated
    source.clock, offset_ns = resolve_logger_clock(start_ns, None, options.timezone)
    shift_ns = (0 if has_times else start_ns) - offset_ns
    source.g_per_unit, source.has_gravity, source.nominal_rate_hz = 1.0, True, rate_hz
    source.map_frames(lambda frame: frame.with_columns(pl.col("time") + shift_ns))
    source.add_transform(lambda frames: _drop_filler(frames, rate_hz, source.notes))
    return source


def _parse_start(file: File, header: str) -> tuple[int, str]:
    """Return the start time, and the order of day, month and year."""
    try:
        pattern = re.findall(r"date format (\S+)", header)[0].lower()
        order = "".join(sorted("dmy", key=pattern.index))
        midnight_ns = parse_date_candidates(re.findall(r"Start Date ([^\s,;]+)", header)[0], order)[
            order
        ]
        time_of_day = datetime.strptime(re.findall(r"Start Time ([\d:]+)", header)[0], "%H:%M:%S")
    except (LookupError, ValueError):
        raise InputError(
            f"{file.display_name}: the start date and time in its header cannot be read. Export "
            "it again."
        ) from None
    return midnight_ns + to_wall_clock_ns(time_of_day.replace(year=1970)), order


def _find_layout(line: str) -> Layout:
    """Return the layout from the first line after the header, which may be names or a sample."""
    separator = next((candidate for candidate in SEPARATORS if candidate in line), ",")
    cells = split_line(line, separator)
    if "Accelerometer" in line:
        return Layout(separator, cells, _HEADER_LINES + 1)
    names = ["time", *AXES] if ":" in line else list(AXES)
    return Layout(separator, names + [""] * (len(cells) - len(names)), _HEADER_LINES)


def _drop_filler(
    frames: Iterator[pl.DataFrame], rate_hz: int, notes: list[str]
) -> Iterator[pl.DataFrame]:
    """Drop the seconds in which the device slept, which repeat the previous value or are 0,0,0."""
    previous = np.zeros((1, len(AXES)))
    remainder = None
    dropped_count = 0
    for frame in filter(len, frames):
        frame = frame if remainder is None else pl.concat([remainder, frame])
        complete_count = len(frame) // rate_hz * rate_hz
        frame, remainder = frame[:complete_count], frame[complete_count:]
        values = np.concatenate([previous, frame.select(AXES).to_numpy()])
        is_filler = (values[1:] == values[:-1]).all(axis=1) | ~values[1:].any(axis=1)
        is_asleep = is_filler.reshape(-1, rate_hz).all(axis=1).repeat(rate_hz)
        previous = values[-1:]
        dropped_count += int(is_asleep.sum())
        yield frame.filter(~is_asleep)
    if remainder is not None:
        yield remainder
    if dropped_count:
        notes.append(
            f"{dropped_count:,} filler rows, where the device slept, were left out as gaps."
        )


_HEADER = struct.Struct("<BBIH")  # separator, type, local seconds, payload size
_SEPARATOR = b"\x1e"
# The types of record with samples: 12-bit y, x, z; 16-bit x, y, z; and 12-bit x, y, z.
_PACKED_YXZ, _UNPACKED, _PACKED_XYZ = 0x00, 0x1A, 0x1B
_PARAMETERS = 0x15
_SCALE_KEY = struct.pack("<HH", 0, 55)  # the address space and identifier of ACCEL_SCALE
_MAX_RECORD_BYTES = _HEADER.size + 0xFFFF + 1
_BLOCK_BYTES = 2 << 20
_MAX_FALSE_STARTS = 1_000_000
_TICKS_AT_1970 = 621_355_968_000_000_000  # of 100 ns, since year 1
# Counts per g if info.txt gives no scale, by the prefix of the serial number.
_COUNTS_PER_G = {"NEO": 341.0, "CLE": 341.0, "MOS": 256.0}


def read_gt3x(file: File, options: ReadOptions) -> Source | None:
    if not file.head.startswith(b"PK\x03\x04"):
        return None
    info_file, log = find_archive_member(file, "info.txt"), find_archive_member(file, "log.bin")
    if info_file is None:
        return None
    if log is None:
        raise InputError(
            f"{file.display_name} has the layout of ActiGraph firmware up to 2.5, which bouts "
            "does not read. Export it from ActiLife as a raw CSV."
        )
    # Only specific fields are used, since the others may name the wearer.
    info = dict(re.findall(r"(?m)^([A-Za-z ]+): *(\S+)", info_file.head.decode("latin-1")))
    try:
        rate_hz = int(info["Sample Rate"])
        scale = float(info.get("Acceleration Scale", "0").replace(",", "."))
        scale = _read_scale_parameter(log.head) or scale
        scale = scale or options.counts_per_g or _COUNTS_PER_G[info["Serial Number"][:3]]
        start_ns = (int(info["Start Date"]) - _TICKS_AT_1970) * 100
        if not (1 <= rate_hz <= 10_000 and 1 <= scale <= 1e6 and 0 <= start_ns < 4e18):
            raise ValueError
    except (KeyError, ValueError):
        raise InputError(
            f"{file.display_name}: info.txt lacks a readable rate, scale or start date. If it is "
            f"the scale, give it with {format_read_option('counts_per_g', 256)}."
        ) from None
    zone = info.get("TimeZone")
    zone = f"+{zone}" if zone and zone[0].isdigit() else zone
    clock, offset_ns = resolve_logger_clock(start_ns, zone, options.timezone)
    notes: list[str] = []

    calibration = _read_calibration(file, rate_hz)
    # ActiGraph documents that this firmware of the wGT3X-BT turns the axes by 90° about z.
    is_turned = info.get("Serial Number", "").startswith("MOS") and info.get("Firmware") == "1.6.0"
    if is_turned:
        notes.append("Firmware 1.6.0 turns x and y by 90°, which was corrected.")

    def read_frames() -> Iterator[pl.DataFrame]:
        offsets_ns = make_uniform_times_ns(0, rate_hz, rate_hz) - offset_ns
        first_second, last_second, second_count = 2**32, 0, 0
        for record_type, seconds, payloads in _read_records(log, rate_hz, notes):
            if record_type == _UNPACKED:
                counts = np.frombuffer(payloads, "<i2").reshape(-1, 3)
            else:
                counts = _unpack_samples(payloads, len(seconds), rate_hz)
            if record_type == _PACKED_YXZ:
                counts = (
                    counts * np.array([1, -1, 1], np.int16) if is_turned else counts[:, [1, 0, 2]]
                )
            xyz = calibration(counts) if calibration else counts / np.float32(scale)
            time_ns = (np.array(seconds)[:, None] * SECOND_NS + offsets_ns).ravel()
            first_second, last_second = min(first_second, seconds[0]), max(last_second, seconds[-1])
            second_count += len(seconds)
            yield make_axes_frame(time_ns, xyz)
        missing_count = last_second + 1 - first_second - second_count
        if missing_count > 0 and not any("damaged" in note for note in notes):
            duration = format_duration(missing_count * SECOND_NS)
            notes.append(
                f"No samples were stored for {duration}, as in idle sleep: those are gaps."
            )

    return Source(
        read_frames, clock, g_per_unit=1.0, has_gravity=True, nominal_rate_hz=rate_hz, notes=notes
    )


def _read_scale_parameter(head: bytes) -> float | None:
    """Return ACCEL_SCALE, if the records that precede the samples have it."""
    offset = 0
    while head[offset : offset + 1] == _SEPARATOR and offset + _HEADER.size <= len(head):
        _, record_type, _, size = _HEADER.unpack_from(head, offset)
        record = head[offset : offset + _HEADER.size + size + 1]
        offset += len(record)
        if record_type in (_UNPACKED, _PACKED_XYZ) or reduce(xor, record) != 0xFF:
            break
        for start in range(_HEADER.size, len(record) - 8, 8) if record_type == _PARAMETERS else ():
            if record[start : start + 4] == _SCALE_KEY:
                # A signed fraction of 24 bits, and a signed binary exponent of 8.
                fraction = int.from_bytes(record[start + 4 : start + 7], "little", signed=True)
                return fraction * 2.0 ** (struct.unpack_from("b", record, start + 7)[0] - 23)
        if record_type == _PACKED_YXZ and size > 1:
            break
    return None


def _read_calibration(file: File, rate_hz: int) -> Callable[[Array], Floats] | None:
    """Return the conversion of counts to g, if `calibration.json` says that they need one."""
    if (member := find_archive_member(file, "calibration.json")) is None:
        return None
    try:
        values = json.loads(member.read_text(1 << 20))
        if values.get("isCalibrated", True):
            return None
        if values["calibrationMethod"] != 2:
            raise ValueError
        offsets = np.array([float(values[f"offset{axis}_{rate_hz}"]) for axis in "XYZ"])
        # Sensitivities are in hundredths of a count per g. Those across axes are relative to 250.
        gains = np.array(
            [
                1 / (sensitivity / 100) if a == b else 1 / (sensitivity / 100 + 250) - 1 / 250
                for a, b in map(sorted, product("XYZ", repeat=2))
                for sensitivity in [float(values[f"sensitivity{a}{b}_{rate_hz}"])]
            ]
        ).reshape(3, 3)
    except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError, RecursionError):
        raise InputError(
            f"{file.display_name} holds uncalibrated samples, and its calibration.json has no "
            f"values of method 2 for {rate_hz} Hz. Export it as a raw CSV."
        ) from None
    return lambda counts: (counts - offsets) @ gains


def _read_records(
    log: File, rate_hz: int, notes: list[str]
) -> Iterator[tuple[int, list[int], bytes]]:
    """Yield the type, the seconds and the payloads of each block's valid sample records."""
    packed_size = (9 * rate_hz + 1) // 2
    sizes = {_UNPACKED: 6 * rate_hz, _PACKED_YXZ: packed_size, _PACKED_XYZ: packed_size}
    data, damaged_count, false_start_count, is_out_of_sync = b"", 0, 0, False
    for block in chain(log.iter_blocks(_BLOCK_BYTES), [b""]):
        data += block
        # A record's bytes XOR to 0xFF. With cumulative XORs, each check takes constant time.
        cumulative_xor = b"\0" + np.bitwise_xor.accumulate(np.frombuffer(data, np.uint8)).tobytes()
        records: dict[int, tuple[list[int], list[bytes]]] = {
            record_type: ([], []) for record_type in sizes
        }
        offset = 0
        limit = len(data) - (_MAX_RECORD_BYTES if block else _HEADER.size)
        while 0 <= (start := data.find(_SEPARATOR, offset)) < limit:
            _, record_type, second, size = _HEADER.unpack_from(data, start)
            stop = start + _HEADER.size + size + 1
            is_samples = size == sizes.get(record_type)
            is_valid = stop <= len(data) and cumulative_xor[start] ^ cumulative_xor[stop] == 0xFF
            # After damage, 1 in 256 false starts passes the checksum, so only a sample record
            # resynchronizes.
            if not is_valid or (is_out_of_sync and not is_samples) or second > 4e9:
                damaged_count, false_start_count = (
                    damaged_count + (not is_out_of_sync),
                    false_start_count + 1,
                )
                offset, is_out_of_sync = start + 1, True
                if false_start_count > _MAX_FALSE_STARTS:
                    raise InputError(
                        f"{log.display_name} is too damaged to read. Download it again."
                    )
                continue
            if is_samples:
                records[record_type][0].append(second)
                records[record_type][1].append(data[start + _HEADER.size : stop - 1])
            damaged_count += not is_out_of_sync and start > offset and any(data[offset:start])
            offset, is_out_of_sync = stop, False
        data = data[max(offset, limit) :]
        for record_type, (seconds, payloads) in records.items():
            if seconds:
                yield record_type, seconds, b"".join(payloads)
    if damaged_count:
        notes.append(
            f"The file is damaged or truncated in {format_count(damaged_count, 'section')}, "
            "read as gaps."
        )


def _unpack_samples(payloads: bytes, second_count: int, rate_hz: int) -> Array:
    """Decode big-endian 12-bit values. A second with an odd count is padded to a full byte."""
    data = np.frombuffer(payloads, np.uint8).reshape(second_count, -1)
    triples = np.pad(data, ((0, 0), (0, -data.shape[1] % 3))).astype(np.uint16).reshape(-1, 3)
    high, middle, low = triples.T
    pairs = np.column_stack([high << 8 | middle, middle << 12 | low << 4]).view(np.int16) >> 4
    return pairs.reshape(second_count, -1)[:, : 3 * rate_hz].reshape(-1, 3)
