"""Sensor events: tables of events or intervals, Home Assistant's history, and streams."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from bouts.core.clock import Clock
from bouts.core.durations import SECOND_NS
from bouts.core.errors import InputError, make_unknown_name_error, warn
from bouts.core.notes import make_list_note
from bouts.core.remedies import format_column_option
from bouts.core.text import format_count
from bouts.data.events import (
    AVAILABILITY_STATES,
    AVAILABLE_VALUE,
    LAST_EVENT_NS,
    NO_DATA,
    STATES,
    UNAVAILABLE_VALUE,
)
from bouts.data.labels import Labels
from bouts.data.recordings import EventRecording, Recording
from bouts.readers.assembly import NameRegistry, split_rows
from bouts.readers.chunks import FrameReader
from bouts.readers.columns import unify_spellings
from bouts.readers.files import NotARecordingError
from bouts.readers.options import ReadOptions
from bouts.readers.source import Source
from bouts.readers.tables.cells import Cells, join_columns, to_text
from bouts.readers.tables.signals import create_time_parser, find_text_columns, find_time_columns
from bouts.readers.tables.table import ColumnKind, Table
from bouts.readers.tables.typed import is_frame, to_polars

MAX_EVENTS = 50_000_000


def read_event_table(table: Table, options: ReadOptions) -> Source | None:
    """Return None unless the table has a sensor or a room, and a value or a start and an end."""
    if (columns := EventColumns.from_table(table, options)) is None:
        return None

    def iter_frames() -> Iterator[pl.DataFrame]:
        frames, event_count, columns.untimed_count = [], 0, 0
        for batch in table.iter_batches(columns.kinds):
            frames.append(columns.parse_batch(batch))
            event_count += len(frames[-1])
            if event_count > MAX_EVENTS:
                raise InputError(
                    f"{table.display_name} has more than the limit of {MAX_EVENTS:,} events."
                )
        if columns.untimed_count:
            table.notes.append(
                f"{format_count(columns.untimed_count, 'event')} with no time left out."
            )
        if frames:
            events = pl.concat(frames)
            is_history = table.has_columns("last_changed")
            yield _filter_state_changes(events, table.notes, options) if is_history else events

    return Source(iter_frames, columns.clock, notes=table.notes, kind="events")


class EventColumns:
    """The roles of a table's columns, and the conversion of its cells to events."""

    def __init__(self, table: Table, roles: dict[str, list[int]], options: ReadOptions) -> None:
        self._roles = roles
        has_intervals = "time" not in roles
        time_indices = roles["start" if has_intervals else "time"]
        self._parser = create_time_parser(table, time_indices, options, not has_intervals)
        self.clock: Clock = self._parser.clock
        self.kinds: dict[int, ColumnKind] = {
            index: "text" for indices in roles.values() for index in indices
        }
        self.untimed_count = 0
        table.report_roles(roles)

    @classmethod
    def from_table(cls, table: Table, options: ReadOptions) -> "EventColumns | None":
        """Return the columns of an event table, or None for any other table."""

        def find_columns(role: str) -> list[int]:
            return table.find_role_columns(role, options.columns, is_optional=True)

        if table.has_axes:
            return None
        roles = {role: find_columns(role) for role in ("sensor", "room", "value")}
        if not (roles["sensor"] or roles["room"]):
            return None
        values = [
            value.lower()
            for index in roles["value"]
            for value in to_text(table.sample[index]).drop_nulls()
        ]
        # A location with numeric values is more likely a count or a sample than an event.
        if not roles["sensor"] and not any(value in STATES and value.isalpha() for value in values):
            return None
        if roles["value"] and (time_indices := find_time_columns(table, options)):
            roles["time"] = time_indices
            if not roles["sensor"] and (detail_index := table.find_column("detail")) is not None:
                roles["detail"] = [detail_index]
        else:
            for role in ("start", "end"):
                roles[role] = table.prepend_date_column(find_columns(role), "date")
            if not (roles["start"] and roles["end"]):
                return None
            roles["value"] = []
        roles |= find_text_columns(table, options)
        return cls(table, {role: indices for role, indices in roles.items() if indices}, options)

    def parse_batch(self, batch: dict[int, Cells]) -> pl.DataFrame:
        """Convert cells to events. An interval gives "on" at its start and "off" at its end."""
        columns = {}
        for role, indices in self._roles.items():
            is_time = role in ("time", "start", "end")
            cells = join_columns([batch[index] for index in indices], " " if is_time else "_")
            if is_time:
                columns[role] = self._parser.parse(cells)
            else:
                columns[role] = to_text(cells.values).str.strip_chars()
        frame = fill_sensor_and_room(pl.DataFrame(columns))
        if "time" not in frame:
            frame = pl.concat(
                frame.with_columns(time=pl.col(role), value=pl.lit(state))
                for role, state in (("start", "on"), ("end", "off"))
            )
        if frame["time"].has_nulls():
            self.untimed_count += len(
                frame.filter(pl.col("time").is_null(), pl.col("sensor") != "")
            )
        return frame.drop("start", "end", strict=False).drop_nulls("time")


def fill_sensor_and_room(frame: pl.DataFrame) -> pl.DataFrame:
    """Add the column `sensor` or `room` if it is missing.

    The default sensor name is the room, followed by `detail`, a location within it.
    """
    room, detail = pl.col("room"), pl.col("detail")
    if "sensor" not in frame:
        detailed_name = pl.when(detail != room).then(room + " " + detail).otherwise(room)
        frame = frame.with_columns(sensor=detailed_name if "detail" in frame else room)
    if "room" not in frame:
        frame = frame.with_columns(room=pl.lit(""))
    return frame.drop("detail", strict=False).with_columns(pl.col("sensor", "room").fill_null(""))


def is_valid_event() -> pl.Expr:
    """Return an expression that is True for rows with a sensor and a value outside NO_DATA."""
    return ~_has_value_in([*NO_DATA, AVAILABLE_VALUE]) & (pl.col("sensor") != "")


def _is_availability_change() -> pl.Expr:
    return _has_value_in([*AVAILABILITY_STATES]) & (pl.col("sensor") != "")


def _has_value_in(values: list[str]) -> pl.Expr:
    return pl.col("value").fill_null("").str.to_lowercase().is_in(values)


def _filter_state_changes(
    history: pl.DataFrame, notes: list[str], options: ReadOptions
) -> pl.DataFrame:
    """Drop the rows of a Home Assistant history that are not state changes.

    The export repeats a state after `unavailable`, which becomes AVAILABLE_VALUE. It begins with
    each entity's initial state, which is kept unless it is "off", since a door that starts open
    must be known.
    """
    value = pl.col("value")
    is_label_sensor = pl.col("sensor") == (options.label_sensor or "")
    is_unavailable = _has_value_in([UNAVAILABLE_VALUE]) & ~is_label_sensor
    rows = history.sort("time", maintain_order=True)
    rows = rows.filter(is_valid_event() | is_label_sensor | is_unavailable)
    rows = rows.with_columns(is_unavailable=is_unavailable)
    is_unavailable = pl.col("is_unavailable")
    last_state = pl.when(~is_unavailable).then(value.fill_null("")).forward_fill().shift()
    is_first = pl.col("time") == pl.col("time").filter(~is_unavailable).min()
    is_repeated = value.fill_null("").eq_missing(last_state.over("sensor"))
    is_change = ~(is_unavailable | is_repeated | (is_first & value.eq_missing("off")))
    is_recovery = ~is_unavailable & is_unavailable.shift(fill_value=False).over("sensor")
    rows = rows.with_columns(is_change=is_change, is_recovery=is_recovery & ~is_change)
    rows = rows.filter(pl.any_horizontal("is_change", "is_unavailable", "is_recovery"))
    if dropped_count := len(history) - len(rows):
        notes.append(f"{format_count(dropped_count, 'row')} with no data or no change left out.")
    value = pl.when("is_recovery").then(pl.lit(AVAILABLE_VALUE)).otherwise(value)
    return rows.with_columns(value=value).select(history.columns)


MAX_SENSORS = 10_000
_DIGEST_EVENT_COUNT = 10_000
_EVENT_COLUMNS = ("time", "sensor", "room", "value")


def assemble_events(
    display_name: str, source: Source, options: ReadOptions, vocabulary: NameRegistry
) -> list[Recording]:
    """Return a recording for each subject and recording name, with sorted, unique events."""
    groups = list(split_rows(map(_unify_spellings, source.frames()), vocabulary))
    recordings: list[Recording] = []
    empty_names = []
    for (subject, name), rows in groups:
        notes = list(source.notes)
        if not rows["time"].is_sorted():
            notes.append("The events were out of order, and were sorted.")
            rows = rows.sort("time", maintain_order=True)
        rows, label_rows = _split_label_sensor(rows, options.label_sensor, display_name, vocabulary)
        events = rows.filter(is_valid_event())
        events = events.unique(["time", "sensor", "value"], maintain_order=True)
        availability = rows.filter(_is_availability_change()).select(_EVENT_COLUMNS)
        if dropped_count := len(rows) - len(events):
            dropped = format_count(dropped_count, "row")
            notes.append(f"{dropped} with no data, or repeated, left out.")
        if not len(events):
            empty_names.append(name or subject)
            continue
        # Simultaneous events are put a nanosecond apart, so that each can have its own label.
        row_index = pl.int_range(pl.len())
        events = events.with_columns(time=(pl.col("time") - row_index).cum_max() + row_index)
        sensors = tuple(events["sensor"].unique().sort())
        if len(sensors) > MAX_SENSORS:
            raise InputError(
                f"{display_name} has more than the limit of {MAX_SENSORS:,} sensors. Name their "
                f"column with {format_column_option('sensor')}."
            )
        end_ns = events["time"][-1] + LAST_EVENT_NS
        labels = _build_labels(events if label_rows is None else label_rows, end_ns, vocabulary)
        subject = subject or vocabulary.normalize_subject(options.subject or source.subject or "")
        recordings.append(
            EventRecording(
                subject=subject,
                has_subject=bool(subject),
                name=name or source.name or "",
                source=display_name,
                clock=source.clock,
                channels=sensors,
                row_count=len(events),
                start_ns=events["time"][0],
                end_ns=end_ns,
                step_ns=0,
                digest=_compute_digest(events),
                labels=labels,
                notes=tuple(dict.fromkeys(notes)),
                events=events.select(_EVENT_COLUMNS),
                availability=availability if len(availability) else None,
                has_event_labels=label_rows is None and bool(labels),
            )
        )
    if not recordings:
        reason = "has no events: no row has a time, a sensor and a value"
        raise NotARecordingError(display_name, reason)
    if empty_names:
        warn(
            make_list_note(f"Excluded from {display_name} for having no events: ", empty_names, ".")
        )
    return recordings


def _unify_spellings(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(unify_spellings(frame[role]) for role in ("sensor", "room"))


def _compute_digest(events: pl.DataFrame) -> str:
    """Hash the event count, and the first events' sensors and times in whole seconds."""
    first_events = events.select(pl.col("time") // SECOND_NS, "sensor").head(_DIGEST_EVENT_COUNT)
    return hashlib.sha256(f"{len(events)} {first_events.write_csv()}".encode()).hexdigest()[:20]


def _split_label_sensor(
    rows: pl.DataFrame, label_sensor: str | None, display_name: str, vocabulary: NameRegistry
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Return the other sensors' rows, and those of `label_sensor` with its values as labels."""
    if not label_sensor:
        return rows, None
    is_label_sensor = pl.col("sensor").str.to_lowercase() == label_sensor.lower()
    if not len(label_rows := rows.filter(is_label_sensor)):
        raise make_unknown_name_error(
            f"sensor in {display_name} called", label_sensor, rows["sensor"].unique().sort()
        )
    values = label_rows.select(pl.when(is_valid_event()).then("value")).to_series()
    codes = pl.Series(map(vocabulary.encode_label, values), dtype=pl.UInt16)
    return rows.filter(~is_label_sensor), label_rows.with_columns(label=codes)


def _build_labels(rows: pl.DataFrame, end_ns: int, vocabulary: NameRegistry) -> Labels:
    """Return the spans in which each row's label lasts until the next row, or until `end_ns`."""
    if "label" not in rows:
        return Labels()
    label = pl.col("label")
    changes = rows.filter(label.ne_missing(label.shift()), pl.col("time") < end_ns)
    start_ns = changes["time"].to_numpy()
    names = np.array(vocabulary.labels, object)[changes["label"].to_numpy()]
    return Labels(start_ns, np.append(start_ns, end_ns)[1:], names).merge_adjacent()


class EventReader(FrameReader):
    """Parses frames of sensor events. The first frame determines the columns and the clock."""

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._columns: EventColumns | None = None

    def read(self, data: Any) -> pl.DataFrame | None:
        """Return the columns time, sensor, room and value, or None if `data` is empty.

        `data` is a frame, or a dict of scalars for a single event.
        """
        if not is_frame(data):
            raise InputError("Events are a frame or a dict, with a time, a sensor and a value.")
        if not len(frame := to_polars(data)):
            return None
        if self._columns is None:
            self._columns = EventColumns.from_table(self._open_first_frame(frame), self._options)
            if self._columns is None:
                raise InputError("This model takes events, with a time, a sensor and a value.")
            self.clock = self._columns.clock
        events = self._columns.parse_batch(self._select_cells(frame, self._columns.kinds))
        self._check_names(events)
        events = events.filter(is_valid_event() | _is_availability_change())
        return events.sort("time", maintain_order=True)
