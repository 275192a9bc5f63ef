"""What microcontrollers send to a computer: Arduino serial logs, and Edge Impulse's JSON."""

import json
import re
from dataclasses import replace

import numpy as np
import polars as pl

from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option
from bouts.core.text import format_count
from bouts.data.sensors import AXES
from bouts.readers.files import File
from bouts.readers.options import ReadOptions
from bouts.readers.source import Source
from bouts.readers.tables.signals import create_signal_source
from bouts.readers.tables.typed import open_frame_table

_SERIAL_LINE = r'^"?(\d\d:\d\d:\d\d[.,]\d+) -> ?(.*)'
_WORD = r"[A-Za-z]\w*"


def read_serial_log(file: File, options: ReadOptions) -> Source | None:
    """Read the Arduino IDE's Serial Monitor, whose lines are `09:00:00.020 -> 0.15,-0.31,0.92`."""
    if not any(" -> " in line and re.match(_SERIAL_LINE, line) for line in file.head_lines[:20]):
        return None
    lines = pl.Series(file.read_text().splitlines()).str.extract_groups(_SERIAL_LINE)
    rows = lines.struct.rename_fields(["time", "text"]).struct.unnest().drop_nulls()
    text = rows["text"].str.replace_many({'"': "", "\u2212": "-"}).str.strip_chars()
    has_decimal_commas = 2 * text.str.contains(r"\d,\d+[;\t]").sum() > len(text)
    number = rf"-?\b\d+(?:[.{',' * has_decimal_commas}]\d+)?(?:[eE][-+]?\d+)?"
    # A sketch also prints messages. The samples are the most frequent shape of a line with numbers.
    shapes = text.str.replace_all(number, "#").str.replace_all(r"\s+", " ")
    frequent = shapes.filter(shapes.str.contains("#")).mode().sort()
    if frequent.is_empty():
        return None
    is_sample = shapes == frequent[0]
    values = text.filter(is_sample).str.extract_all(number)
    names = _find_names(frequent[0], text[: is_sample.arg_max()].to_list())
    frame = pl.DataFrame(
        [
            rows["time"].filter(is_sample).alias("1"),
            *(values.list.get(index).alias(name) for index, name in enumerate(names)),
        ]
    )
    table = replace(open_frame_table(frame), display_name=file.display_name)
    options = options.with_columns(time="1")
    if not table.has_axes and len(names) == len(AXES):
        options = options.with_columns(**dict(zip(AXES, names, strict=True)))
    elif not (table.has_axes or "x" in options.columns or {*(options.channels or ())} - {*AXES}):
        remedy = ", ".join(map(format_column_option, AXES, names))
        raise InputError(
            f"{file.display_name} has the values {', '.join(names)} after each time, and does not "
            f"say which are the acceleration. Name them, as in {remedy}."
        )
    source = create_signal_source(table, options)
    if other_count := int((~is_sample & (text != "")).sum()):
        source.notes.append(f"{format_count(other_count, 'line')} without a sample left out.")
    return source


def _find_names(shape: str, previous_lines: list[str]) -> list[str]:
    """Return the names before each value, or those on an earlier line, or else 2, 3, 4..."""
    count = shape.count("#")
    candidates = [re.findall(rf"({_WORD})[ :=]*#", shape)]
    candidates += [
        re.findall(_WORD, line) for line in reversed(previous_lines) if re.search("(?i)x", line)
    ]
    for names in candidates:
        if len(names) == len(set(names)) == count:
            # Beside aX, the Arduino examples call the gyroscope gX.
            has_acceleration = "ax" in map(str.lower, names)
            return [
                re.sub("(?i)^g(?=[xyz]$)", "gyro_", n) if has_acceleration else n for n in names
            ]
    return [str(number) for number in range(2, count + 2)]


def read_edge_impulse(file: File, options: ReadOptions) -> Source | None:
    """Read a sample in Edge Impulse's data acquisition format."""
    first_line = file.head[:100].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \r\n\t")
    if not first_line.startswith(b"{") or b'"payload"' not in file.head.replace(b"\0", b""):
        return None
    if '"interval_ms"' not in (text := file.read_text()):
        return None
    try:
        payload = json.loads(text.removeprefix("\ufeff"))["payload"]
        names = [f"{sensor['name']} ({sensor['units']})" for sensor in payload["sensors"]]
        values = np.array(payload["values"], float).reshape(len(payload["values"]), len(names))
        frame = pl.DataFrame(values, [name.removesuffix(" (N/A)") for name in names], orient="row")
        if not 0.01 <= (interval_ms := float(payload["interval_ms"])) <= 1e7:
            raise ValueError
    except (LookupError, TypeError, ValueError, RecursionError, pl.exceptions.PolarsError):
        raise InputError(
            f"{file.display_name} is not a complete Edge Impulse sample: its payload needs "
            "interval_ms, sensors, and a value for each sensor in each row. Export it again."
        ) from None
    table = replace(open_frame_table(frame), display_name=file.display_name)
    rate_hz = 1000 / interval_ms
    source = create_signal_source(table, options.model_copy(update={"sample_rate_hz": rate_hz}))
    source.nominal_rate_hz = rate_hz
    return source
