"""Reading of case counts, covariates and populations into a recording per location."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from bouts.core.arrays import Floats, Ints
from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS
from bouts.core.errors import InputError
from bouts.core.notes import make_list_note, truncate_notes
from bouts.core.text import format_count, join_names, normalize_name
from bouts.data.counts import (
    PERIOD_DAYS,
    Counts,
    Covariate,
    Period,
    count_periods_between,
    fill_calendar,
)
from bouts.data.dataset import Dataset
from bouts.data.recordings import CountRecording, Recording
from bouts.readers.columns import unify_spellings
from bouts.readers.counts.cases import CaseTable, parse_case_table
from bouts.readers.counts.duplicates import select_latest_vintage
from bouts.readers.counts.side_tables import (
    parse_covariate_table,
    parse_population_table,
    read_climate_index,
)
from bouts.readers.files import File, NotARecordingError
from bouts.readers.inputs import find_files, list_inputs
from bouts.readers.options import ReadOptions
from bouts.readers.tables.kinds import require_table
from bouts.readers.tables.table import Table
from bouts.readers.tables.typed import is_frame, open_frame_table

MAX_CELLS = 20_000_000  # locations times periods
MAX_COVARIATES = 100
_MAX_PLAUSIBLE_INCIDENCE = 0.1  # cases per person in one period


def read_counts(inputs: list[Any], options: ReadOptions) -> Dataset:
    """Read case counts from paths or frames, with `options.covariates` and `options.population`."""
    case_tables, skip_notes, skipped_files = [], [], []
    for source in _iter_sources(inputs, options):
        try:
            case_tables.append(parse_case_table(_to_table(source, options), options))
        except NotARecordingError as error:
            if not isinstance(source, File) or source.is_explicit:
                raise
            skip_notes.append(f"Skipped {source.name}: it {error.reason}.")
            skipped_files.append(source.display_name)
            source.is_skipped = True
    if not case_tables:
        raise InputError(
            f"No case counts were found in {join_names(inputs)}. {' '.join(skip_notes[:3])}"
        )
    location_keys = {
        normalize_name(name) for table in case_tables for name in table.rows["location"].unique()
    }
    covariate_tables = []
    for source in _iter_sources(options.covariates, options):
        rows = read_climate_index(source) if isinstance(source, File) else None
        if rows is None:
            table = _to_table(source, options)
            rows = parse_covariate_table(table, options, location_keys, case_tables[0].end_weekday)
        covariate_tables.append(rows)
    population_tables = [
        parse_population_table(_to_table(source, options), options)
        for source in _iter_sources(options.population, options)
    ]
    recordings, notes = _assemble_recordings(case_tables, covariate_tables, population_tables)
    notes += truncate_notes(skip_notes, 10)
    return Dataset(tuple(recordings), tuple(notes), skipped_files=tuple(skipped_files))


def _iter_sources(data: Any, options: ReadOptions) -> Iterator[File | Table]:
    inputs = [] if data is None else list_inputs(data)
    yield from map(open_frame_table, filter(is_frame, inputs))
    yield from find_files((path for path in inputs if not is_frame(path)), options)


def _to_table(source: File | Table, options: ReadOptions) -> Table:
    return require_table(source, options) if isinstance(source, File) else source


def _assemble_recordings(
    case_tables: Sequence[CaseTable],
    covariate_tables: list[pl.DataFrame],
    population_tables: list[pl.DataFrame],
) -> tuple[list[Recording], list[str]]:
    display_name = join_names((table.display_name for table in case_tables), 3)
    period = case_tables[0].period
    rows = _concatenate_cases(case_tables, display_name)
    inline_covariates = [rows for table in case_tables for rows in table.covariates]
    covariates = _group_by_location([*inline_covariates, *covariate_tables], "known_day")
    populations = _group_by_location(population_tables, "day")

    recordings, unmatched_names, implausible_names = [], [], []
    missing_count = 0
    groups = rows.sort("day").partition_by("location", as_dict=True, maintain_order=True)
    for (location,), location_rows in groups.items():
        name, reported_days = str(location), location_rows["day"].to_numpy()
        key = normalize_name(name)
        _check_unique_periods(reported_days, period, f"{display_name}, {name},")
        days = fill_calendar(reported_days, period)
        cases = np.full(len(days), np.nan)
        cases[days.searchsorted(reported_days)] = location_rows["cases"].to_numpy()
        population_rows = populations.get(key, populations.get(None, location_rows))
        population = _look_up_population(population_rows, days)
        covariate_frames = [covariates[scope] for scope in (None, key) if scope in covariates]
        counts = Counts(period, days, cases, population, _build_covariates(covariate_frames))
        recordings.append(_make_recording(name, display_name, counts))
        is_population_missing = population_tables and np.isnan(population).all()
        if is_population_missing or not all(_has_location(t, key) for t in covariate_tables):
            unmatched_names.append(name)
        if (cases > _MAX_PLAUSIBLE_INCIDENCE * population).any():
            implausible_names.append(name)
        missing_count += int(np.isnan(cases).sum())
    if len(unmatched_names) == len(recordings):
        raise InputError(
            "The covariates or populations name none of the locations "
            f"({join_names(unmatched_names, 5)}). Use the same location names in each table."
        )

    notes = [note for table in case_tables for note in table.notes]
    missing = f"; {format_count(missing_count, period)} with none are missing, not zero"
    notes.append(f"Counts are by {period}{missing if missing_count else ''}.")
    read_keys = {normalize_name(recording.name) for recording in recordings}
    all_names = {str(name) for table in case_tables for name in table.rows["location"].unique()}
    if empty_names := sorted(name for name in all_names if normalize_name(name) not in read_keys):
        notes.append(make_list_note("Excluded for having no counts: ", empty_names, "."))
    if unmatched_names:
        notes.append(
            make_list_note("No covariates or population were found for ", unmatched_names, ".")
        )
    if implausible_names:
        notes.append(
            f"The cases of one {period} exceed {_MAX_PLAUSIBLE_INCIDENCE:.0%} of the population "
            f"in {join_names(implausible_names)}; check both columns."
        )
    return sorted(recordings, key=lambda recording: recording.name), notes


def _concatenate_cases(tables: Sequence[CaseTable], display_name: str) -> pl.DataFrame:
    """Return the unique rows of the locations that have at least one count."""
    period = tables[0].period
    if any(table.period != period for table in tables):
        raise InputError(f"{display_name} count by different periods. Read them separately.")
    rows = pl.concat(table.rows for table in tables)
    if len(tables) > 1:
        rows = rows.with_columns(unify_spellings(rows["location"]))
        rows = select_latest_vintage(rows, ["location", "day"]).drop("as_of")
        rows = rows.unique(maintain_order=True)
    rows = rows.filter(pl.col("cases").is_not_null().any().over("location"))
    if not len(rows):
        raise InputError(f"{display_name} has no counts.")
    period_count = (rows.select(pl.max("day") - pl.min("day")).item() + 1) / PERIOD_DAYS[period]
    if period_count * rows["location"].n_unique() > MAX_CELLS:
        raise InputError(
            f"{display_name} has more than the limit of {MAX_CELLS:,} locations times periods."
        )
    return rows


def _check_unique_periods(days: Ints, period: Period, display_name: str) -> None:
    """Raise InputError if two of the sorted `days` are in the same period."""
    if not (steps := count_periods_between(days, period)).all():
        index = steps.argmin()
        first, second = days[index : index + 2].astype("datetime64[D]")
        dates = first if first == second else f"{first} and {second}"
        raise InputError(
            f"{display_name} has different counts for {dates}, in one {period}. Remove the "
            "row or the file that is out of date."
        )


def _has_location(rows: pl.DataFrame, key: str) -> bool:
    return any(name is None or normalize_name(name) == key for name in rows["location"].unique())


def _group_by_location(
    tables: list[pl.DataFrame], sort_column: str
) -> dict[str | None, pl.DataFrame]:
    """Group rows by normalized location. The key None has the rows for all locations."""
    if not tables:
        return {}
    rows = pl.concat(tables).sort(sort_column)
    keys = {name: normalize_name(name) for name in rows["location"].drop_nulls().unique()}
    rows = rows.with_columns(pl.col("location").replace(keys))
    groups = rows.partition_by("location", as_dict=True)
    return {None if key is None else str(key): group for (key,), group in groups.items()}


def _build_covariates(frames: list[pl.DataFrame]) -> dict[str, Covariate]:
    """Return the covariates by name. Values for one day, as from several stations, are averaged."""
    if not frames:
        return {}
    rows = pl.concat(frames).group_by("name", "known_day").agg(pl.mean("value"))
    groups = rows.sort("name", "known_day").partition_by("name", as_dict=True)
    if len(groups) > MAX_COVARIATES:
        raise InputError(f"There are {len(groups)} covariates, over the limit of {MAX_COVARIATES}.")
    return {
        str(name): Covariate(group["known_day"].to_numpy(), group["value"].to_numpy())
        for (name,), group in groups.items()
    }


def _look_up_population(rows: pl.DataFrame, days: Ints) -> Floats:
    """Return the latest population at each of `days`, or the first one for earlier days."""
    if not len(rows := rows.filter(pl.col("population") > 0)):
        return np.full(len(days), np.nan)
    latest_indices = rows["day"].to_numpy().searchsorted(days, "right") - 1
    return rows["population"].to_numpy()[latest_indices.clip(0)]


def _make_recording(name: str, display_name: str, counts: Counts) -> Recording:
    return CountRecording(
        subject=name,
        has_subject=True,
        name=name,
        source=display_name,
        clock=Clock.for_timestamps(),
        channels=("cases", *counts.covariates),
        row_count=len(counts.days),
        start_ns=int(counts.days[0]) * DAY_NS,
        end_ns=int(counts.stop_days[-1]) * DAY_NS,
        step_ns=round(PERIOD_DAYS[counts.period] * DAY_NS),
        digest=hashlib.sha256(name.encode() + counts.cases.tobytes()).hexdigest()[:20],
        counts=counts,
    )
