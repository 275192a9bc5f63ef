"""Finding the column that distinguishes several sensors or subjects in one table."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from bouts.core.arrays import Floats, Ints
from bouts.core.remedies import format_column_option
from bouts.core.text import join_names
from bouts.readers.columns import find_triples
from bouts.readers.options import ReadOptions
from bouts.readers.paths import find_placements, is_gyroscope_path, is_side, remove_sensor_words
from bouts.readers.tables.cells import is_mostly_numeric, list_cells, to_numbers, to_text
from bouts.readers.tables.signals import find_text_columns, find_time_columns
from bouts.readers.tables.table import ColumnKind, RawBatch, Table

_ID = "_?(?:id|no|nr|num|number|name|code|identifier|serial|serial_number|mac|address)"
# The headings of what a subject is or wears. `tag` alone may be a label.
_SUBJECT_KEY = re.compile(
    "(?:animal|individual|bird|cat|calf|cow|deer|dog|ewe|fish|goat|hen|horse|pig|seal|sheep|sow|"
    f"athlete|player|worker|child|collar|eartag|ear_tag|device|logger|phone|watch)(?:{_ID})?"
    f"|(?:tag|transmitter){_ID}|serial(?:_number|_no)?|mac(?:_address)?"
)
_SENSOR_KEY = re.compile(
    f"(?:sensor|imu|node|accelerometer)(?:{_ID}|_?(?:type|location|position))?|placement|name"
)
# These headings name a sensor only if their values do. A position may also be a posture.
_PLACEMENT_KEYS = ("position", "location", "body_location", "body_part", "site", "type")
_DERIVED_SIGNAL = re.compile("linear|user|uncal|grav|magn?(?![a-z])|magnet", re.IGNORECASE)
_DEVICE_WORDS = re.compile(r"(?:sensor|imu|device|node|[\W\d_])*", re.IGNORECASE)
_MAX_INTERLEAVED_COUNT = 16
_MIN_SWITCH_COUNT = 3
_MAX_SENSOR_COUNT = 16
_MAX_COUNTED_KEYS = 1000
_MAX_NUMBERED_COUNT = 4
_MIN_CYCLE_FRACTION = 0.9
_MIN_JUMP_RATIO = 3  # between the changes of value across identifiers and within one


def find_identifier(table: Table, options: ReadOptions) -> int | None:
    """Return an unused column whose values split a recording into several sensors or subjects.

    It is found by its heading, or by rows of different signals that alternate with it.
    """
    axis_indices = _find_axis_columns(table)
    if not axis_indices or not (time_indices := find_time_columns(table, options)):
        return None
    text_columns = find_text_columns(table, options)
    key_indices = [*text_columns["subject"], *text_columns["recording"]]
    used = {*time_indices, *axis_indices, *key_indices, *text_columns["label"]}
    for name in options.columns:
        used.update(table.find_explicit_columns(name, options.columns, is_optional=True))
    used.update(filter(None, map(table.find_column, options.channels or ())))
    for index, heading in enumerate(table.headings):
        values = table.sample[index]
        if index in used or not heading.key or heading.axis:
            continue
        if 2 * (distinct_count := len(set(values.to_physical().to_list()))) > len(values):
            continue
        is_named = any(key.fullmatch(heading.key) for key in (_SUBJECT_KEY, _SENSOR_KEY))
        if heading.key in _PLACEMENT_KEYS and _get_sensor_name(str(values[0])):
            is_named = bool(_read_sensor_names(table, index)[0])
        if is_named and _varies_within_keys(table, index, key_indices):
            return index
        if 1 < distinct_count <= _MAX_INTERLEAVED_COUNT and _is_interleaved(
            table, index, key_indices, time_indices[-1], axis_indices
        ):
            return index
    return None


def assign_identifier(table: Table, index: int, options: ReadOptions) -> ReadOptions:
    """Return `options` with the column `index` as the subject, or as a part of the recording."""
    name = table.column_names[index]
    text_columns = find_text_columns(table, options)
    has_subject = text_columns["subject"] or options.subject or "subject" in options.columns
    if _SUBJECT_KEY.fullmatch(table.headings[index].key) and not has_subject:
        table.notes.append(
            f"Each value of {name!r} was taken as a subject. If one subject wore them all, give "
            f"{format_column_option('recording', name)}."
        )
        return options.with_columns(subject=name)
    if options.columns.get("recording") == "":
        return options
    table.notes.append(
        f"Each value of {name!r} was taken as a recording. If they are different subjects, give "
        f"{format_column_option('subject', name)}."
    )
    names = [*(table.column_names[i] for i in text_columns["recording"]), name]
    return options.model_copy(update={"columns": options.columns | {"recording": "+".join(names)}})


def split_sensors(table: Table, index: int) -> dict[str, Table]:
    """Return a table for each value of the column `index`, if these are placements or quantities.

    Beside an accelerometer's rows, those of other quantities than angular velocity are excluded.
    """
    sensor_names, other_names = _read_sensor_names(table, index)
    notes = list(table.notes)
    if other_names:
        notes.append(f"The rows of the sensors {join_names(other_names)} were left out.")
    return {
        sensor: _select_rows(table, index, name, notes) for name, sensor in sensor_names.items()
    }


def _read_sensor_names(table: Table, index: int) -> tuple[dict[str, str], list[str]]:
    """Return the sensor of each value of a column, and the other values; or nothing if unclear."""
    names = _read_distinct_rows(table, [index]).to_series().to_list()
    sensor_names = {name: sensor for name in names if (sensor := _get_sensor_name(name))}
    other_names = [name for name in names if name not in sensor_names]
    has_quantity = any(sensor.endswith("acc") for sensor in sensor_names.values())
    are_distinct = len(set(sensor_names.values())) == len(sensor_names) <= _MAX_SENSOR_COUNT
    if not are_distinct or (other_names and not has_quantity):
        return {}, []
    return sensor_names, other_names


def _get_sensor_name(text: str) -> str:
    """Return the placement and the quantity in `text`, such as "wrist_gyro", or "" for none."""
    if _DERIVED_SIGNAL.search(text):
        return ""
    words = [placement for placement in find_placements(text) if not is_side(placement)]
    if remove_sensor_words(text, placements=()) != text:
        words.append("gyro" if is_gyroscope_path((text,), None) else "acc")
    elif not _DEVICE_WORDS.fullmatch(remove_sensor_words(text)):  # an activity such as "leg raise"
        return ""
    return "_".join(words)


def _select_rows(table: Table, index: int, name: str, notes: list[str]) -> Table:
    """Return `table` with only the rows that have `name` in the column `index`.

    The other rows become empty, so that row numbers still match the file.
    """

    def read_raw_batches(kinds: Mapping[int, ColumnKind]) -> Iterator[RawBatch]:
        for first_row, columns in table.read_raw_batches({**kinds, index: "text"}):
            is_other = _clean_names(columns[index]) != name
            yield first_row, {i: columns[i].clone().set(is_other, None) for i in kinds}

    is_selected = _clean_names(table.sample[index]) == name
    sample = [column.filter(is_selected) for column in table.sample] if is_selected.any() else None
    column_names = ["" if i == index else text for i, text in enumerate(table.column_names)]
    return replace(
        table,
        column_names=column_names,
        sample=sample or table.sample,
        read_raw_batches=read_raw_batches,
        notes=list(notes),
    )


def _find_axis_columns(table: Table) -> list[int]:
    """Return the columns of the first three axes of a sensor, or none."""
    keys = [heading.key for heading in table.headings]
    indices = [index for index, heading in enumerate(table.headings) if heading.axis]
    if len(indices) < 3:
        indices = [keys.index(key) for triple in find_triples(keys, {}) for key in triple.channels]
    return indices


def _clean_names(values: pl.Series) -> pl.Series:
    return to_text(values).str.strip_chars().fill_null("")


def _read_distinct_rows(table: Table, indices: list[int]) -> pl.DataFrame:
    """Return the distinct rows of the columns `indices`, or enough to show that they are many."""
    distinct = pl.DataFrame(schema={str(index): pl.String for index in indices})
    for batch in table.iter_batches(dict.fromkeys(indices, "text")):
        rows = pl.DataFrame({str(index): to_text(batch[index].values) for index in indices})
        rows = rows.filter(pl.any_horizontal(pl.all().ne_missing(pl.all().shift())))
        distinct = pl.concat([distinct, rows]).unique(maintain_order=True)
        if len(distinct) > _MAX_COUNTED_KEYS:
            break
    distinct = pl.DataFrame(map(_clean_names, distinct)).unique(maintain_order=True)
    name = pl.col(str(indices[0]))
    return distinct.filter(name != "", name != table.column_names[indices[0]])  # a repeated header


def _varies_within_keys(table: Table, index: int, key_indices: list[int]) -> bool:
    """Return True if one subject and recording has several values in the column `index`."""
    rows = _read_distinct_rows(table, [index, *dict.fromkeys(key_indices)])
    return len(rows) > (rows.drop(str(index)).n_unique() if key_indices else 1)


def _is_interleaved(
    table: Table, index: int, key_indices: list[int], time_index: int, axis_indices: list[int]
) -> bool:
    """Return True if the column `index` cycles, or time steps back or the signal jumps with it."""
    identifiers = table.sample[index].to_list()
    key_columns = [table.sample[i].to_list() for i in key_indices]
    # Each row is paired with the previous row of its recording, and with that of its identifier.
    last_rows: dict[object, int] = {}
    switches, own_pairs = [], []
    for row, (identifier, *key) in enumerate(zip(identifiers, *key_columns, strict=True)):
        if identifier in (None, ""):
            continue
        recording_key, own_key = tuple(key), (*key, identifier)
        if identifiers[previous_row := last_rows.get(recording_key, row)] != identifier:
            switches.append((previous_row, row))
        if own_key in last_rows:
            own_pairs.append((last_rows[own_key], row))
        last_rows[recording_key] = last_rows[own_key] = row
    if len(switches) < _MIN_SWITCH_COUNT or not own_pairs:
        return False
    switch_rows, own_rows = np.array(switches), np.array(own_pairs)
    times = table.sample[time_index]
    ranks = (to_numbers(times) if is_mostly_numeric(times) else times).rank("dense")
    time_ranks = ranks.cast(pl.Float64).to_numpy()
    if (np.diff(time_ranks[own_rows]) < 0).any():
        return False
    back_count = np.count_nonzero(np.diff(time_ranks[switch_rows]) < 0)
    if back_count >= 2 and 3 * back_count >= len(switches):
        return True
    if 2 * len(switches) <= len(identifiers):
        return False
    # A fixed cycle of names is one of sensors, but 0, 1, 2 may count the samples of a packet.
    names = set(list_cells(to_text(table.sample[index])))
    if not _is_counter(names):
        if np.mean(np.diff(own_rows) == len(names)) > _MIN_CYCLE_FRACTION:
            return True
    elif len(names) > _MAX_NUMBERED_COUNT:  # its cycle could be as long as a movement's
        return False
    axes = [to_numbers(table.sample[i]).cast(pl.Float64).to_numpy() for i in axis_indices[:3]]
    values = np.column_stack(axes)
    return _measure_jump(values, switch_rows) > _MIN_JUMP_RATIO * _measure_jump(values, own_rows)


def _is_counter(names: set[str]) -> bool:
    """Return True for numbers that could be a sample's index or its milliseconds."""
    numbers = to_numbers(pl.Series(list(names), dtype=pl.String)).cast(pl.Float64).to_numpy()
    is_numeric = not np.isnan(numbers).any()
    return is_numeric and (len(numbers) > _MAX_NUMBERED_COUNT or bool((numbers <= 1).any()))


def _measure_jump(values: Floats, row_pairs: Ints) -> float:
    """Return the median distance between the `values` of the two rows of each pair."""
    with np.errstate(over="ignore", invalid="ignore"):
        distances = np.abs(values[row_pairs[:, 1]] - values[row_pairs[:, 0]]).sum(axis=1)
    distances = distances[np.isfinite(distances)]
    return float(np.median(distances)) if len(distances) else np.nan
