"""Writers of binary logger formats, from the vendors' specifications, for tests and benchmarks."""

import zipfile
from datetime import datetime, timedelta

import numpy as np

START = datetime(2024, 3, 9, 23, 59, 50)
START_S = int((START - datetime(1970, 1, 1)).total_seconds())


def simulate_counts(row_count, seed=0):
    """Return noisy x, y, z at 256 counts per g, with gravity along z."""
    return np.random.default_rng(seed).integers(-60, 60, (row_count, 3), np.int16) + np.int16(
        [0, 0, 256]
    )


def encode_cwa_header():
    return b"MD\xfc\x03".ljust(64, b"\0") + b"_sc=Wearer+Name".ljust(960, b" ")


def encode_cwa_blocks(xyz, true_hz=100.0, first_block=0, gyro=None):
    """Encode 120 packed samples per block, or 40 of 16 bits with `gyro`, at a nominal 100 Hz."""
    samples_per_block = 120 if gyro is None else 40
    index = first_block + np.arange(len(xyz) // samples_per_block)
    # The clock is read at each block's tenth sample.
    seconds, fraction = np.divmod(
        np.rint((index * samples_per_block + 10) / true_hz * 32768), 32768
    )
    timestamp = (START_S + seconds.astype(np.int64)).astype("M8[s]")
    months, days = timestamp.astype("M8[M]"), timestamp.astype("M8[D]")
    month, day, second_of_day = (
        months.astype(int),
        (days - months).astype(int),
        (timestamp - days).astype(int),
    )
    clock = (month // 12 - 30) << 26 | (month % 12 + 1) << 22 | (day + 1) << 17
    clock |= second_of_day // 3600 << 12 | second_of_day // 60 % 60 << 6 | second_of_day % 60
    words = np.zeros((len(index), 256), "<u2")
    words[:, 0], words[:, 1], words[:, 2] = 0x5841, 508, fraction.astype(int) | 0x8000
    words[:, 5], words[:, 6] = index & 0xFFFF, index >> 16
    words[:, 7], words[:, 8] = clock & 0xFFFF, clock >> 16
    words[:, 13] = (10 - np.floor(fraction / 32768 * 100)).astype(np.int16).view("<u2")
    words[:, 14] = samples_per_block
    xyz = xyz[: len(index) * samples_per_block]
    if gyro is None:
        x, y, z = (xyz.astype(np.int32) & 0x3FF).T
        words[:, 12], data = 0x304A, (x | y << 10 | z << 20).astype("<u4")
    else:  # 256 counts per g, and a range of 2,000 deg/s
        words[:, 9], words[:, 12] = 2 << 10, 0x624A
        data = np.hstack([gyro[: len(xyz)], xyz]).astype("<i2")
    words[:, 15:255] = data.ravel().view("<u2").reshape(len(index), 240)
    words[:, 255] = -words.sum(axis=1, dtype=np.int64) & 0xFFFF
    return words.tobytes()


def encode_gt3x_records(xyz, rate_hz=100, first_second=0, is_packed=False):
    seconds = xyz[: len(xyz) // rate_hz * rate_hz].reshape(-1, rate_hz, 3)
    if is_packed:
        bits = seconds[:, :, [1, 0, 2], None] >> np.arange(11, -1, -1) & 1
        payloads = np.packbits(bits.reshape(len(seconds), -1).astype(np.uint8), axis=1)
    else:
        payloads = seconds.astype("<i2").reshape(len(seconds), -1).view(np.uint8)
    headers = np.zeros(len(seconds), "u1,u1,<u4,<u2")
    headers["f0"], headers["f1"], headers["f3"] = 0x1E, 0 if is_packed else 0x1A, payloads.shape[1]
    headers["f2"] = START_S + first_second + np.arange(len(seconds))
    records = np.hstack([headers.view(np.uint8).reshape(-1, 8), payloads])
    return np.column_stack([records, ~np.bitwise_xor.reduce(records, axis=1)]).tobytes()


def write_gt3x(path, parts, rate_hz=100, compression=zipfile.ZIP_STORED):
    ticks = (START - datetime(1, 1, 1)) // timedelta(microseconds=1) * 10
    info = f"Serial Number: TAS1\r\nSample Rate: {rate_hz}\r\nStart Date: {ticks}\r\n"
    info += "TimeZone: 01:00:00\r\nAcceleration Scale: 256,0\r\nSubject Name: Wearer Name\r\n"
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("info.txt", info)
        with archive.open("log.bin", "w") as log:
            for part in parts:
                log.write(part)
    return path


def encode_geneactiv_bin(xyz):
    """Encode at 100 Hz, with a gain and an offset that give 256 counts per g."""
    lines = ["Device Identity", "Device Type:GENEActiv", "Measurement Frequency:100 Hz"]
    lines += ["Time Zone:GMT +01:00", "Subject Notes:Wearer Name"]
    lines += [line for axis in "xyz" for line in (f"{axis} gain:25600", f"{axis} offset:100")]
    for index, page in enumerate(xyz[: len(xyz) // 300 * 300].reshape(-1, 300, 3) + 1):
        timestamp = START + timedelta(seconds=3 * index)
        lines += ["Recorded Data", f"Sequence Number:{index}", f"Page Time:{timestamp}:000"]
        lines += ["Temperature:21.5", "Measurement Frequency:100.0"]
        lines.append("".join(f"{x:03X}{y:03X}{z:03X}000" for x, y, z in page & 0xFFF))
    return "\r\n".join([*lines, ""]).encode()
