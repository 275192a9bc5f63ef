"""Mapping the columns of a signal table to channels."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.errors import InputError
from bouts.data.sensors import AXES, PRIMARY_SENSOR_NAME, parse_channel_name
from bouts.readers.columns import (
    ROLES,
    Heading,
    Triple,
    find_triples,
    get_sensor_axis,
    parse_sensor_unit,
)
from bouts.readers.gyroscopes import RAD_PER_UNIT
from bouts.readers.options import G_PER_UNIT, ReadOptions, is_gyroscope_name
from bouts.readers.tables.cells import is_mostly_numeric, to_numbers
from bouts.readers.tables.table import Table
from bouts.readers.units import DeclaredScale, is_plausible_gravity

# `convert` writes this value to a column `gravity` if x, y and z exclude gravity.
GRAVITY_REMOVED = "removed"
# `convert` lists in this column the sensors whose units could not be inferred from their values.
CONVERTED_SENSORS_COLUMN = "converted_sensors"
_ACCELERATION_UNITS = (None, "counts", *G_PER_UNIT)
_RESERVED_NAMES = {"", *AXES, *ROLES}
_ACCELERATION_KINDS = ("bare", "total", "acceleration", "linear")


class ChannelMap(NamedTuple):
    """The channels of a table.

    Each channel is a weighted sum of columns: `terms` maps its name to the weight of each column
    index. `units` are the declared units of the results, apart from x, y and z, which have
    `scale`. `sensor_names` are all the sensors of the table, and `unread_sensors` those that are
    not among the channels.
    """

    terms: dict[str, dict[int, float]]
    scale: DeclaredScale
    units: dict[str, str]
    sensor_names: tuple[str, ...]
    unread_sensors: tuple[str, ...]


def find_channels(
    table: Table, reserved: set[int], options: ReadOptions, is_gyroscope: bool = False
) -> ChannelMap:
    """Map the columns other than `reserved`, which hold the time, the names and the label.

    If `is_gyroscope`, columns that are called only x, y and z are angular velocity.
    """
    headings = table.headings
    requested = options.channels
    columns = _get_assigned_columns(table, options)
    gyro_columns = _find_gyro_axes(table, columns) if is_gyroscope else {}
    if has_gyro_axes := bool(gyro_columns):
        columns = {name: index for name, index in columns.items() if name not in AXES}
        columns |= gyro_columns
    if not has_gyro_axes and (requested is None or set(requested) & set(AXES)):
        columns = _find_axes(table, columns, *_ACCELERATION_KINDS) | columns
    axis_headings = [headings[columns[axis]] for axis in AXES if axis in columns]
    is_linear = any(heading.sensor == "linear" for heading in axis_headings)
    gravity_columns = _find_axes(table, {}, "gravity") if is_linear else {}
    gravity_columns = gravity_columns if len(gravity_columns) == len(AXES) else {}
    reserved = reserved | {*columns.values(), *gravity_columns.values()}
    for index, heading in enumerate(headings):
        name = _get_channel_name(heading)
        is_available = name not in columns and name not in _RESERVED_NAMES and index not in reserved
        if is_available and (requested or _may_hold_samples(name, table.sample[index])):
            columns[name] = index
    _resolve_aliases(table, columns, requested or ())

    units = {name: unit for name, i in columns.items() if (unit := _get_loaded_unit(headings[i]))}
    triples = [
        triple
        for triple in find_triples(columns, units)
        if not triple.is_ambiguous or _may_be_acceleration(table, triple, columns, options)
    ]
    selected = {*(columns if requested is None else requested), *AXES}
    for triple in find_triples(columns, units) if options.sensors else ():
        if options.with_channels(None).requests_sensor(triple.name):
            selected.update(triple.channels)
    terms = {
        name: {index: RAD_PER_UNIT.get(headings[index].unit or "", 1.0)}
        for name, index in columns.items()
        if name in selected
    }
    for axis, index in gravity_columns.items():
        gravity, linear = headings[index], axis_headings[0]
        terms[axis][index] = _get_g_per_unit(gravity, linear) / _get_g_per_unit(linear, gravity)
    converted = _get_marker_text(table, CONVERTED_SENSORS_COLUMN).split()
    for triple in find_triples(terms, units) if converted else ():
        if triple.name in converted:
            unit = "rad/s" if is_gyroscope_name(triple.name) else "g"
            units = dict.fromkeys(triple.channels, unit) | units
    sensor_names = [triple.name for triple in triples]
    if not has_gyro_axes and "x" not in columns and _has_acceleration(headings):
        sensor_names.insert(0, PRIMARY_SENSOR_NAME)
    return ChannelMap(
        terms,
        _find_declared_scale(table, axis_headings, bool(gravity_columns) if is_linear else None),
        units,
        tuple(dict.fromkeys(sensor_names)),
        tuple(triple.name for triple in triples if not set(triple.channels) <= selected),
    )


def _get_assigned_columns(table: Table, options: ReadOptions) -> dict[str, int]:
    """Return the column of each channel that `options.columns` maps."""
    assigned = {
        name: table.find_explicit_columns(name, options.columns)
        for name in options.columns
        if name not in ROLES
    }
    if any(len(indices) > 1 for indices in assigned.values()):
        raise InputError("Only the time, subject, recording and label can join columns as A+B.")
    return {name: indices[0] for name, indices in assigned.items() if indices}


def _find_gyro_axes(table: Table, assigned: dict[str, int]) -> dict[str, int]:
    """Return x, y and z as gyroscope channels, unless the headings show that they are not."""
    headings = table.headings
    if "gyro_x" in (*assigned, *map(_get_channel_name, headings)):
        return {}
    columns = _find_axes(table, assigned, "bare") | assigned
    indices = {axis: columns[axis] for axis in AXES if axis in columns}
    for heading in (headings[index] for index in indices.values()):
        if heading.unit in G_PER_UNIT or heading.sensor in _ACCELERATION_KINDS[1:]:
            return {}
    return {f"gyro_{axis}": index for axis, index in indices.items()}


def _may_hold_samples(name: str, first_rows: pl.Series) -> bool:
    """Return True for numbers, and for a sensor's axis that is empty in the first rows."""
    is_empty = first_rows.null_count() == len(first_rows)
    return is_mostly_numeric(first_rows) or (is_empty and get_sensor_axis(name) is not None)


def _resolve_aliases(table: Table, columns: dict[str, int], requested: Sequence[str]) -> None:
    """Add to `columns` the `requested` channels that the table spells differently."""
    for name in requested:
        if name in (*columns, *AXES, *ROLES):
            continue
        index = table.find_column(name)
        if index is None:
            index = _find_equivalent_column(table, columns, name)
        if index is not None:
            for other in [other for other in columns if columns[other] == index]:
                if other not in (*requested, *AXES):
                    del columns[other]
            columns[name] = index


def _find_equivalent_column(table: Table, columns: dict[str, int], channel: str) -> int | None:
    if not (sensor_axis := get_sensor_axis(channel)):
        return None
    for name, index in columns.items():
        if get_sensor_axis(name) == sensor_axis:
            return index
    # `gyro_x` also matches a gyroscope at any placement whose heading has a unit, since stored
    # models use that name for such a column.
    sensor_name, axis = sensor_axis
    for index, heading in enumerate(table.headings) if sensor_name == "gyro" else ():
        if heading.unit in RAD_PER_UNIT and heading.key.endswith(f"_{axis}"):
            return index
    return None


def _get_loaded_unit(heading: Heading) -> str | None:
    """Return the unit of a column's values after the weight in `ChannelMap.terms`."""
    if heading.unit in RAD_PER_UNIT:
        return "rad/s"
    return heading.unit if heading.unit in _ACCELERATION_UNITS[1:] else parse_sensor_unit(heading)


def _may_be_acceleration(
    table: Table, triple: Triple, columns: dict[str, int], options: ReadOptions
) -> bool:
    """Return False if the first rows of `triple` have a magnitude that is 1 g in no unit."""
    if options.channels is None:  # all columns are read, so their statistics will decide
        return True
    axes = [to_numbers(table.sample[columns[name]]).cast(pl.Float64) for name in triple.channels]
    with np.errstate(over="ignore"):
        norms = np.linalg.norm([axis.to_numpy() for axis in axes], axis=0)
    norms = norms[norms > 0]
    scales = filter(None, (*G_PER_UNIT.values(), options.g_per_unit))
    return not len(norms) or any(is_plausible_gravity(np.median(norms) * scale) for scale in scales)


def _has_acceleration(headings: Collection[Heading]) -> bool:
    axes = {
        heading.axis
        for heading in headings
        if heading.sensor in _ACCELERATION_KINDS and heading.unit in _ACCELERATION_UNITS
    }
    return len(axes) == len(AXES)


def _get_marker_text(table: Table, key: str) -> str:
    """Return the distinct texts in the first rows of the column `key`, separated by spaces."""
    columns = (table.sample[i] for i, heading in enumerate(table.headings) if heading.key == key)
    texts = (column.drop_nulls().unique() for column in columns if column.dtype == pl.String)
    return " ".join(text for column in texts for text in column)


def _find_declared_scale(
    table: Table, axis_headings: list[Heading], has_gravity: bool | None
) -> DeclaredScale:
    units = {heading.unit for heading in axis_headings if heading.unit in G_PER_UNIT}
    if len(units) > 1:
        raise InputError(
            f"{table.display_name} gives x, y and z in different units. Use one for all."
        )
    if GRAVITY_REMOVED in _get_marker_text(table, "gravity").split():
        return DeclaredScale(G_PER_UNIT[units.pop() if units else "g"], has_gravity=False)
    return DeclaredScale(G_PER_UNIT[units.pop()] if units else None, has_gravity)


def _get_g_per_unit(heading: Heading, fallback: Heading) -> float:
    """Return the scale of a column, which has the unit of `fallback` if it declares none."""
    return G_PER_UNIT.get(heading.unit or fallback.unit or "", 1.0)


def _find_axes(table: Table, assigned: dict[str, int], *kinds: str) -> dict[str, int]:
    """Return the columns of the first kind with all three axes, or else of the first with any."""
    incomplete: dict[str, int] = {}
    headings = table.headings
    for kind in kinds:
        columns = {}
        for axis in (axis for axis in AXES if axis not in assigned):
            matches = [
                index
                for index, heading in enumerate(headings)
                if (heading.sensor, heading.axis) == (kind, axis)
                and heading.unit in _ACCELERATION_UNITS
                and index not in assigned.values()
            ]
            if (index := table.get_unique_match(matches, axis)) is not None:
                columns[axis] = index
        if set(AXES) <= {*columns, *assigned}:
            return columns
        incomplete = incomplete or columns
    return incomplete


def _get_channel_name(heading: Heading) -> str:
    """Return the channel name of a column other than x, y and z, or "" if it is no channel."""
    axis = heading.key[-1:] if heading.key[-2:] in ("_x", "_y", "_z") else heading.axis
    if axis and (heading.sensor == "gyro" or heading.unit in RAD_PER_UNIT):
        parsed = parse_channel_name(heading.key)
        has_placement = parsed and parsed.placement and parsed.quantity == "angular_velocity"
        return heading.key if has_placement else f"gyro_{axis}"
    if heading.sensor == "bare" and heading.unit:  # a position or a field, not an acceleration
        return f"{heading.axis}_{heading.unit}"
    return "" if heading.role == "time" else heading.key
