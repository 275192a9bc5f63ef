"""BORIS: its tabular export (a row per START and STOP), aggregated export and project file."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, UNIT_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option
from bouts.readers.files import File
from bouts.readers.labels.alignment import convert_local_to_utc
from bouts.readers.labels.day_times import HOUR_NS
from bouts.readers.labels.parsing import TimeColumns, parse_paired_spans, parse_spans
from bouts.readers.labels.spans import MAX_SPANS, Spans
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import to_text
from bouts.readers.tables.kinds import open_table
from bouts.readers.tables.table import Table
from bouts.readers.tables.typed import open_frame_table

_NO_SUBJECT = "No focal subject"
_NO_MODIFIER = "None"
_MODIFIER_KEY = re.compile(r"modifiers?(_\d+)?")
_OBSERVATION_KEYS = ("observation_id", "observation_type", "observation_date")
_PROJECT_KEYS = (b'"behaviors_conf"', b'"project_format_version"', b'"subjects_conf"')
_PROJECT_COLUMNS = (
    "Observation id", "Observation type", "Observation date", "Time", "Subject", "Behavior",
    "Modifiers", "Behavior type",
)  # fmt: skip
# An observation whose first event is this close to its own time of day counts from midnight.
_MAX_START_DELAY_NS = 15 * UNIT_NS["min"]


def read_boris(file: File, options: ReadOptions) -> Spans | None:
    is_project = file.name.lower().endswith(".boris") or (
        file.head[:100].lstrip().startswith(b"{") and any(key in file.head for key in _PROJECT_KEYS)
    )
    table = _open_project(file) if is_project else open_table(file, options)
    if not table or not table.has_columns("subject", "behavior"):
        return None
    type_key = "behavior_type" if table.has_columns("behavior_type") else "status"
    is_aggregated = table.has_columns(type_key, "start", "stop")
    if not is_aggregated and not table.has_columns(type_key, "time"):
        return None
    # A project's independent variables are columns too, so the positions vary.
    index_by_key = {heading.key: i for i, heading in reversed(list(enumerate(table.headings)))}
    sample_types = to_text(table.sample[index_by_key[type_key]]).str.to_uppercase()
    if not sample_types.is_in(["START", "STOP", "POINT", "STATE"]).any():
        return None
    return _parse_table(table, index_by_key, type_key, is_aggregated, options)


def _parse_table(
    table: Table,
    index_by_key: dict[str, int],
    type_key: str,
    is_aggregated: bool,
    options: ReadOptions,
) -> Spans:
    columns = table.read_columns(range(len(table.column_names)), MAX_SPANS)
    texts = [to_text(cells.values).fill_null("").str.strip_chars() for cells in columns.values()]
    metadata = {row[0]: row[1] for row in table.preamble if len(row) > 1}
    observations = pl.DataFrame({"row": texts[0]}).select(
        pl.lit(texts[index_by_key[key]]).alias(key)
        if key in index_by_key
        else pl.repeat(metadata.get(key.replace("_", " ").capitalize(), ""), pl.len()).alias(key)
        for key in _OBSERVATION_KEYS
    )
    explicit = {
        role: indices
        for role in ("label", "subject", "recording")
        if (indices := table.find_explicit_columns(role, options.columns, is_optional=True))
    }
    modifiers = [
        i for i, heading in enumerate(table.headings) if _MODIFIER_KEY.fullmatch(heading.key)
    ]

    def join_texts(indices: list[int]) -> pl.Series:
        parts = [
            pl.lit(texts[i].replace(["", _NO_MODIFIER if i in modifiers else _NO_SUBJECT], None))
            for i in indices
        ]
        return pl.select(pl.concat_str(parts, separator="/", ignore_nulls=True)).to_series()

    roles = {"subject": [index_by_key["subject"]], "label": [index_by_key["behavior"]]} | explicit
    names = observations.select(recording="observation_id").with_columns(
        **{role: join_texts(indices) for role, indices in roles.items()}
    )
    row_types = texts[index_by_key[type_key]].str.to_uppercase()
    modifier_texts = join_texts(modifiers) if modifiers else None
    if is_aggregated:
        start_index, stop_index = index_by_key["start"], index_by_key["stop"]
        end_texts = texts[start_index].zip_with(row_types == "POINT", texts[stop_index])
        end = columns[stop_index]._replace(values=end_texts)
        spans = parse_spans(TimeColumns(columns[start_index], end, unit="s"), names, options)
    else:
        times = TimeColumns(columns[index_by_key["time"]], unit="s")
        spans = parse_paired_spans(times, row_types, names, options, modifier_texts)
    spans.explicit_roles = tuple(explicit)
    if "label" not in explicit and modifier_texts is not None and (modifier_texts != "").any():
        joined_names = "+".join(table.column_names[i] for i in [*roles["label"], *modifiers])
        spans.notes.append(
            f"{table.display_name}: the modifiers were ignored. To add them to the labels, give "
            f"{format_column_option('label', joined_names)}."
        )
    if spans.clock.dated or options.video_start or options.label_unit not in (None, "clock"):
        return spans
    return _apply_live_clock(spans, observations[spans.rows["row"]], options)


def _apply_live_clock(spans: Spans, observations: pl.DataFrame, options: ReadOptions) -> Spans:
    """Read the times of live observations that "start from current time" as seconds of the day.

    An export does not record that setting, so the time of the first event is the evidence.
    """
    is_live = observations["observation_type"].str.contains("(?i)live")
    if not len(spans.rows) or not (is_live.all() or options.label_unit == "clock"):
        return spans
    timestamps = observations["observation_date"].str.replace("T", " ").str.head(19)
    date_ns = timestamps.str.to_datetime("%F %T", time_unit="ns", strict=False).to_physical()
    first_ns = spans.rows.select(pl.min("start").over("recording")).to_series()
    is_near_date = ((first_ns - date_ns % DAY_NS).abs() < _MAX_START_DELAY_NS).fill_null(False)
    if (is_near_date & (first_ns > _MAX_START_DELAY_NS)).all():
        times_ns = spans.rows.select(pl.col("start", "end") + date_ns // DAY_NS * DAY_NS).to_numpy()
        if options.timezone:
            times_ns = convert_local_to_utc(times_ns, options.timezone, spans.display_name)
        times = pl.DataFrame(times_ns, ["start", "end"], orient="row")
        clock = Clock.for_timestamps(options.timezone)
        return replace(spans, rows=spans.rows.with_columns(times), clock=clock)
    if options.label_unit == "clock" or (first_ns > HOUR_NS).all():
        return replace(spans, is_time_of_day=True, is_wall_clock=True)
    return spans


def _open_project(file: File) -> Table:
    """Return a project's events as a table in the layout of the tabular export."""
    try:
        rows = list(_iter_project_rows(json.loads(file.read_text())))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{file.display_name} is not a complete BORIS project: {error!r}. Export its events "
            "from BORIS as a table."
        ) from None
    if not rows:
        raise InputError(f"{file.display_name} holds no labelled span.")
    frame = pl.DataFrame(rows, schema=dict.fromkeys(_PROJECT_COLUMNS, pl.String), orient="row")
    return open_frame_table(frame, file.display_name)


def _iter_project_rows(project: dict[str, Any]) -> Iterator[list[str]]:
    behaviors = project["behaviors_conf"].values()
    state_codes = {item["code"] for item in behaviors if "state" in item["type"].lower()}
    for name, observation in project["observations"].items():
        # The events of a state alternate between its start and its stop.
        event_counts: Counter[tuple[str, ...]] = Counter()
        for time, subject, code, modifiers, *_ in observation["events"]:
            event_counts[subject, code, modifiers] += 1
            state_type = "START" if event_counts[subject, code, modifiers] % 2 else "STOP"
            row = (name, observation["type"], observation["date"], time, subject, code, modifiers)
            yield [*map(str, row), state_type if code in state_codes else "POINT"]
