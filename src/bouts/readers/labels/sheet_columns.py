"""The roles of a label sheet's columns, including headings that only label sheets use."""

import re

import polars as pl

from bouts.core.durations import UNIT_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option
from bouts.readers.columns import UNITS, parse_heading
from bouts.readers.options import ReadOptions
from bouts.readers.tables.cells import (
    TIME_OF_DAY,
    is_mostly_numeric,
    matches_mostly,
    strip_cells,
    to_numbers,
)
from bouts.readers.tables.table import MissingColumnError, Table

Roles = dict[str, list[int]]
EXPLICIT_ROLES = ("start", "end", "duration", "label", "subject", "recording")
SUBJECT_WORDS = frozenset(
    "subject subj participant person patient user volunteer individual animal focal cow calf "  # noqa: SIM905
    "heifer steer bull sheep ewe lamb goat horse pig sow dog cat hen bird seal".split()
)
ID_WORDS = frozenset(("id", "no", "nr", "number", "name", "code", "tag", "collar"))
_START_WORDS = {"start", "started", "starts", "begin", "began", "onset", "from"}
_END_WORDS = {"end", "ended", "ends", "stop", "stopped", "finish", "finished", "until", "till"}
_LABEL_WORDS = {"label", "behaviour", "behavior", "behaviours", "behaviors", "activity", "posture"}
_DATE_WORDS = {"date", "day", "datum", "fecha", "data", "dato"}
_CONTEXT_WORDS = {*_LABEL_WORDS, "of", "bout", "event", "observation", "observed", "obs"}
_TIME_WORDS = {*_CONTEXT_WORDS, *UNITS, "time", "timestamp", "datetime", "t", "ts", "at", "in"}
_TIME_WORDS |= {"unix", "epoch", "local", "clock", "video"}
# A heading has a role if it has one of the first words, and all others are among the second.
_WORDS_BY_ROLE = {
    "start": (_START_WORDS, _TIME_WORDS),
    "end": (_END_WORDS, _TIME_WORDS),
    "duration": ({"duration", "dur", "length"}, _TIME_WORDS),
    "label": (_LABEL_WORDS, _CONTEXT_WORDS | {"name", "code", "main"}),
    "subject": (SUBJECT_WORDS, ID_WORDS),
    "date": (_DATE_WORDS, _CONTEXT_WORDS | _START_WORDS | {"session", "recording", "study"}),
    "end_date": ({"date"}, _END_WORDS | {"to", "of"}),
    "time": ({"time", "timestamp"}, _TIME_WORDS | {"day", "change"}),
}
_DATE = (
    r"(?i)^(\d{1,4}[-/. ]+\w+[-/., ]+\d{2,4}|[a-z]{3,}\W.*\d\W.*\d\d|[3-7]\d{4}([.,]0+)?$|\d{8}$)"
)
_CLOCK_TIME = r"\d:\d\d"
_OTHER_TABLE_ROLES = ("sensor", "value", "cases", "location")


def split_words(heading: str) -> set[str]:
    """Return the words of a heading such as `startTime (ms)`, without the bracketed part."""
    return set(parse_heading(re.sub(r"(?<=[a-z])(?=[A-Z][a-zD])", " ", heading)).key.split("_"))


def get_time_unit(heading: str) -> str | None:
    """Return the unit in a heading such as `Start (ms)` or `start_unix_ms`."""
    units = (UNITS.get(word) for word in sorted(split_words(heading)))
    return parse_heading(heading).unit or next((unit for unit in units if unit in UNIT_NS), None)


def find_roles(table: Table, options: ReadOptions) -> Roles:
    """Return the column indices of each role that the table has."""
    roles = {
        role: table.find_role_columns(role, options.columns, is_optional=True)
        for role in EXPLICIT_ROLES
    }
    if (tier_index := table.find_column("tier")) is not None:
        roles["tier"] = [tier_index]
    for role, date_role in (("start", "date"), ("end", "end_date")):
        if len(roles[role]) == 2 and holds_dates(table.sample[roles[role][0]]):  # as in Date+Time
            roles[date_role], roles[role] = roles[role][:1], roles[role][1:]
    for role in _WORDS_BY_ROLE:
        if not roles.get(role) and options.columns.get(role) != "":
            roles[role] = _find_by_words(table, role, roles)
    roles["date"] = roles.get("date") or _find_date_columns(table, roles)
    if roles.get("end_date") == roles.get("date"):
        roles.pop("end_date", None)
    time_indices = roles.pop("time", [])
    if not roles["start"] and roles["label"]:
        time_indices = time_indices or table.find_default_columns("time", options.columns)
        roles["start"] = table.find_explicit_columns("time", options.columns, True) or time_indices
    if not roles["subject"] and options.columns.get("subject") != "":
        roles["subject"] = _find_repeating_id(table, roles)
    if roles["date"] == roles["start"]:  # the only times are those of the column `date`
        del roles["date"]
    return {role: indices for role, indices in roles.items() if indices}


def list_other_columns(table: Table, roles: Roles) -> list[int]:
    """Return the indices of the columns without a role."""
    assigned = {index for indices in roles.values() for index in indices}
    return [index for index in range(len(table.column_names)) if index not in assigned]


def _find_by_words(table: Table, role: str, roles: Roles) -> list[int]:
    role_words, other_words = _WORDS_BY_ROLE[role]
    matches = [
        index
        for index in list_other_columns(table, roles)
        if (words := split_words(table.column_names[index])) & role_words
        and words <= role_words | other_words
        and (not role.endswith("date") or holds_dates(table.sample[index]))
    ]
    if role.endswith("date"):
        return sorted(matches, key=lambda index: len(table.column_names[index]))[:1]
    return matches if len(matches) == 1 else []


def holds_dates(values: pl.Series) -> bool:
    """Return whether a column has dates, and no other time of day than midnight."""
    text = strip_cells(values.head(200)).drop_nulls()
    has_times = text.str.replace(r"\b(0?0:00|12:00.* [aA][mM]$).*", "").str.contains(_CLOCK_TIME)
    return text.str.contains(_DATE).any() and not has_times.any()


def _find_date_columns(table: Table, roles: Roles) -> list[int]:
    """Return the column `date` unless it has times of day, or else `year`, `month` and `day`."""
    indices = {table.headings[index].key: index for index in list_other_columns(table, roles)}
    if "date" in indices and not matches_mostly(table.sample[indices["date"]], TIME_OF_DAY):
        return [indices["date"]]
    keys = ("year", "month", "day")
    return [indices[key] for key in keys] if set(keys) <= indices.keys() else []


def _find_repeating_id(table: Table, roles: Roles) -> list[int]:
    """Return the column `id` if its values repeat, and are not codes for the labels."""
    for index in list_other_columns(table, roles):
        if table.headings[index].key == "id" and roles["label"]:
            ids, labels = strip_cells(table.sample[index]), table.sample[roles["label"][0]]
            pairs = pl.DataFrame({"id": ids.forward_fill(), "label": labels}).drop_nulls()
            if (
                pairs.filter(strip_cells(pairs["label"]).is_not_null())
                .unique()["id"]
                .is_duplicated()
                .any()
            ):
                return [index]
    return []


def is_label_sheet(table: Table, roles: Roles, options: ReadOptions) -> bool:
    """Return whether a table of unknown purpose holds labels, and not samples, events or counts."""
    if "start" not in roles or "label" not in roles:
        return False
    has_start_heading = "start" in options.columns or bool(
        split_words(table.column_names[roles["start"][-1]]) & _START_WORDS
        or table.find_default_columns("start", options.columns)
    )
    if has_start_heading and ("end" in roles or "duration" in roles):
        return True
    if any(table.find_role_columns(role, options.columns, True) for role in _OTHER_TABLE_ROLES):
        return False
    start = table.sample[roles["start"][-1]]
    has_times = is_mostly_numeric(start) or strip_cells(start).str.contains(_CLOCK_TIME).any()
    other_columns = (table.sample[index] for index in list_other_columns(table, roles))
    return has_times and not any(map(is_mostly_numeric, other_columns))


def check_roles(table: Table, roles: Roles, options: ReadOptions) -> None:
    """Raise if a required column is missing, or if a column without a role may be the end."""
    if missing_roles := [role for role in ("label", "start") if role not in roles]:
        option = format_column_option(missing_roles[0])
        remedy = f"A label table needs start and label, and may have end; name them as in {option}."
        raise MissingColumnError(table, f"has no column for {missing_roles[0]}", remedy)
    if "end" in roles or "duration" in roles or options.columns.get("end") == "":
        return
    start = table.sample[roles["start"][-1]]
    for index in list_other_columns(table, roles):
        name = table.column_names[index]
        if not split_words(name) & ID_WORDS and _may_be_end(table.sample[index], start):
            raise InputError(
                f"{table.display_name} has no column for end, and {name!r} may hold times. Give "
                f"{format_column_option('end', name)} or {format_column_option('duration', name)}. "
                f"If each label lasts until the next row, give {format_column_option('end', '')}."
            )


def _may_be_end(values: pl.Series, start: pl.Series) -> bool:
    """Return whether `values` are times, or numbers that vary and are not a row counter."""
    if is_mostly_numeric(values):
        steps = to_numbers(values).cast(pl.Float64).drop_nulls().diff().drop_nulls()
        is_later = is_mostly_numeric(start) and (to_numbers(values) > to_numbers(start)).all()
        return is_later or not steps.is_in([0.0, 1.0]).all()
    is_time = strip_cells(values).drop_nulls().str.contains(rf"^[\w\s/.,-]{{0,20}}{_CLOCK_TIME}")
    return 2 * is_time.sum() > len(is_time)
