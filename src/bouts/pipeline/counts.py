"""Case counts as the input of a classification pipeline: daily covariates, labelled by level."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import DAY_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_read_argument
from bouts.core.text import join_names
from bouts.data.counts import Counts
from bouts.data.dataset import Dataset
from bouts.data.labels import UNLABELLED, Labels
from bouts.data.recordings import Chunk, Recording, SignalRecording
from bouts.forecasting.levels import Levels, assign_levels
from bouts.forecasting.panel import get_counts, select_covariate_names
from bouts.pipeline.inputs import Input, StreamReader
from bouts.readers.options import ReadOptions
from bouts.recipes.schemas import CountRecipe


class _DailyCovariates(SignalRecording):
    """A location's counts after `CountInput` has converted them."""


class CountInput(Input):
    """Gives the covariates `channels` of `lag_days` earlier as one sample per day.

    The `stride_days` around the centre of each window of `window_days` are labelled with the level
    of the window's cases.
    """

    NAME = "count_input"
    HAS_INDEPENDENT_SUBJECTS = False  # locations share their outbreaks

    window_days: int = Field(ge=1, le=100_000)
    stride_days: int = Field(default=1, ge=1)
    lag_days: int = Field(ge=0, le=100_000)
    levels: Levels

    def prepare_dataset(self, data: Dataset) -> Dataset:
        return replace(data, recordings=tuple(map(self._convert_to_daily, data)))

    def create_reader(self, options: ReadOptions, window_ns: int) -> StreamReader:
        raise InputError("Case counts have no stream. Use predict on all of them.")

    def _convert_to_daily(self, recording: Recording) -> Recording:
        if isinstance(recording, _DailyCovariates):
            return recording
        counts = get_counts(recording)
        covariates = (item for name, item in counts.covariates.items() if name in self.channels)
        last_known_day = min((covariate.known_day[-1] for covariate in covariates), default=0)
        # With a lag, the covariates extend beyond the last count.
        days = np.arange(counts.days[0], max(counts.stop_days[-1], last_known_day + self.lag_days))
        first_days, incidence = _compute_incidence(counts, self.levels, self.window_days)
        names = np.array(self.levels.labels, object)[
            assign_levels(incidence, np.array(self.levels.cuts))
        ]
        start_ns = first_days * DAY_NS + (self.window_days - self.stride_days) * DAY_NS // 2
        labels = Labels(
            start_ns,
            start_ns + self.stride_days * DAY_NS,
            np.where(np.isnan(incidence), UNLABELLED, names),
        ).select(first_days % self.stride_days == 0)
        metadata = recording.get_metadata(
            channels=tuple(counts.covariates),
            row_count=len(days),
            end_ns=int(days[-1] + 1) * DAY_NS,
            step_ns=DAY_NS,
            labels=labels.merge_adjacent(),
        )
        daily = _DailyCovariates(**metadata, loader=partial(self._load_covariates, counts, days))
        daily.require_channels(self.channels)
        return daily

    def _load_covariates(self, counts: Counts, days: Ints, names: Sequence[str]) -> Iterator[Chunk]:
        starts = days - self.lag_days
        columns = [counts.covariates[name].get_values_as_of(starts, starts + 1) for name in names]
        yield Chunk(days * DAY_NS, np.column_stack(columns))


def resolve_count_settings(recipe: CountRecipe, data: Dataset) -> tuple[dict[str, Any], list[str]]:
    """Return the covariates and the level thresholds for `data`, and notes on them."""
    names, notes = select_covariate_names(data, recipe.channels), []
    if not recipe.channels and (subsets := [n for n in names if _is_subset_of_cases(n, data)]):
        notes.append(f"Excluded, since they look like parts of the cases: {join_names(subsets)}.")
        names = [name for name in names if name not in subsets]
    if not names:
        raise InputError(
            "This recipe learns from covariates. Give some with "
            f"{format_read_argument('covariates')}."
        )
    all_counts = list(map(get_counts, data))
    has_population = not all(np.isnan(counts.population).all() for counts in all_counts)
    levels, level_notes = recipe.levels.resolve_population(has_population)
    if levels.quantiles:
        window_days = recipe.window_spec.length
        values = np.concatenate([_compute_incidence(c, levels, window_days)[1] for c in all_counts])
        if np.isnan(values).all():
            raise InputError(f"No window of {recipe.window} has all its counts. Shorten it.")
        thresholds = tuple(np.nanquantile(values, levels.quantiles).tolist())
        levels = Levels(cuts=thresholds, per=levels.per, names=levels.labels)
    return {"channels": tuple(names), "levels": levels}, notes + level_notes


def _compute_incidence(counts: Counts, levels: Levels, window_days: int) -> tuple[Ints, Floats]:
    """Return each window's first day and incidence; a period's cases are divided over its days."""
    period_days = np.diff(counts.days, append=counts.stop_days[-1])
    daily_cases = (counts.cases / period_days).repeat(period_days)
    if len(daily_cases) < window_days:
        return np.empty(0, np.int64), np.empty(0)
    totals = np.lib.stride_tricks.sliding_window_view(daily_cases, window_days).sum(axis=1)
    population = counts.population.repeat(period_days)[: len(totals)]
    return counts.days[0] + np.arange(len(totals)), levels.compute_incidence(
        totals, window_days, population
    )


def _is_subset_of_cases(name: str, data: Dataset) -> bool:
    """Return True for integers that never exceed their period's cases, which leak the label."""
    pairs = [item.samples(["cases", name]).values for item in data if name in item.channels]
    cases, values = np.concatenate(pairs).T
    is_subset = (values % 1 == 0) & (values >= 0) & (values <= cases)
    return bool(is_subset[~np.isnan(cases + values)].all() and (values == cases).any())
