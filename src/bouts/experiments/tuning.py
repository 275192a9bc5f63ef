"""Searching a recipe's settings, and scoring the result on data that the search never saw."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bouts.core.errors import InputError
from bouts.core.output import PathLike
from bouts.core.parallel import allocate_threads, map_tasks
from bouts.core.progress import track_progress
from bouts.core.remedies import format_command
from bouts.core.text import format_count
from bouts.data.dataset import Dataset
from bouts.data.window_table import WindowTable
from bouts.experiments.cache import WindowCache
from bouts.experiments.evaluation import pool_folds, run_fold
from bouts.experiments.search import (
    SearchHistory,
    open_journal,
    run_search,
)
from bouts.experiments.variants import SearchSpace
from bouts.pipeline.model import Model, fit_model
from bouts.recipes.schemas import LATER_STAGE_KEYS, Recipe
from bouts.scoring.judgement import assess_skill
from bouts.scoring.splits import SplitLike, check_split
from bouts.scoring.windows import Evaluation

MAX_CANDIDATES = 100_000
# These change the features of a window table or their augmented copies, but not its rows.
_FEATURE_KEYS = {"features", "magnitude", "tilt_deg"}


@dataclass(frozen=True, kw_only=True)
class TuningPlan:
    """What to search, and how. `timeout_s` is for all searches together."""

    space: SearchSpace
    budget: int
    timeout_s: float
    is_nested: bool
    split: SplitLike
    journal_path: PathLike | None

    def __post_init__(self) -> None:
        check_split(self.split)
        if not 1 <= self.budget <= MAX_CANDIDATES or self.timeout_s <= 0:
            raise InputError(
                f"The budget must be 1 to {MAX_CANDIDATES:,}, and the time limit above 0."
            )
        for key in self.space.ranges if self.is_nested else ():
            if key.partition(".")[0] not in LATER_STAGE_KEYS | _FEATURE_KEYS:
                raise _make_nested_windows_error(key)


@dataclass(frozen=True, kw_only=True, repr=False)
class Tuning:
    """The result of `bouts.tune`.

    Attributes
    ----------
    model : Model
        The model with the `best` settings, fitted on all the data. Its `scores` are from the
        held-out data.
    score : float
        The metric with tuned settings, on held-out data that the search never saw.
    default_score : float
        The metric of the untuned recipe on the same data.
    history : SearchHistory
        The `candidates` of the search that chose the model's settings, and their `scores`.
    evaluation : Evaluation
        The held-out predictions behind `score`.
    seconds : float
        The duration of feature extraction, searching, scoring and the final fit.
    notes : list of str
        Whether the search resumed or reached the time limit, and warnings about the data.

    Examples
    --------
    >>> import bouts
    >>> data = bouts.simulate_activity(subjects=3, duration_s=120)
    >>> settings = {"classifier": "tree", "features": "mean,std"}
    >>> tuning = bouts.tune(data, vary={"window": "2s,4s"}, budget=2, settings=settings)
    >>> tuning.model.recipe.window == tuning.best["window"]
    True
    """

    model: Model
    score: float
    default_score: float
    history: SearchHistory
    evaluation: Evaluation
    seconds: float
    notes: list[str]

    @property
    def best(self) -> dict[str, Any]:
        """The chosen value of each varied key."""
        return self.history.best

    def to_dict(self) -> dict[str, Any]:
        """Return the held-out scores and the search's history, as values that JSON can hold."""
        settings, history = self.model.recipe.search, self.history
        return self.evaluation.scores.to_dict() | {
            "search": settings.method,
            "metric": settings.metric,
            "best": self.best,
            "score": self.score,
            "default_score": self.default_score,
            "search_score": max(history.scores),
            "scored_by": history.scoring_method,
            "is_cut_short": history.is_truncated,
            "seconds": self.seconds,
            "history": [
                {"settings": candidate, "score": score}
                for candidate, score in zip(history.candidates, history.scores, strict=True)
            ],
        }

    def format_summary(self) -> list[str]:
        """Return the judgement, the held-out scores and the best settings, and then `notes`."""
        metric, history = self.model.recipe.search.metric, self.history
        best_values = ", ".join(f"{key} = {value}" for key, value in self.best.items())
        return [
            self._format_judgement(),
            f"Tuned, {metric} is {self.score:.3f} {self.evaluation.split.claim}; the untuned "
            f"recipe scores {self.default_score:.3f} there.",
            f"The best of {format_count(len(history.scores), 'candidate')} has {best_values}.",
            f"Within the search it scored {max(history.scores):.3f} by {history.scoring_method}, "
            "which selecting it has inflated.",
            *self.notes,
        ]

    def _format_judgement(self) -> str:
        scores, gain = self.evaluation.scores, round(self.score - self.default_score, 3)
        if assess_skill(scores.honest or scores) == "none":
            return "Even tuned, the model is no better than guessing."
        if gain <= 0:
            return f"Tuning {'made the model worse' if gain else 'did not improve the model'}."
        intervals = scores.interval or {}
        low, high = intervals.get(
            self.model.recipe.search.metric, intervals.get("macro_f1", (0, 1))
        )
        if gain < (high - low) / 2:
            return f"Tuning gained {gain:.3f}, which is less than the score's uncertainty."
        return f"Tuning clearly improved the model, by {gain:.3f}."

    def __repr__(self) -> str:
        return "\n".join(self.format_summary())

    def _repr_html_(self) -> str:
        from bouts.plotting.html import render_html

        return render_html("Tuning", self.format_summary())


def tune_recipe(data: Dataset, plan: TuningPlan, seed: int, jobs: int | None) -> Tuning:
    """Run the searches of `plan`, score their results on held-out folds, and fit the best."""
    start_s = time.perf_counter()
    space, recipe, metric = plan.space, plan.space.recipe, plan.space.recipe.search.metric
    cache = WindowCache(data, plan.split, seed, jobs)
    entry = cache.get_entry(recipe)
    entry.make_objective(metric)  # rejects an unknown metric before any fold runs
    split = entry.splits[0]
    if not split.is_leakage_free:
        raise InputError(
            f"The split {split.name} trains on windows next to those that it tests, so a search "
            "would tune the leak. Use a split by subject, or forward in time."
        )
    fold_numbers = [fold.number for fold in split.folds]
    outer_folds: list[int | None]
    if plan.is_nested:
        # Nested folds only score the method; the model's settings come from a search of all rows.
        outer_folds = [*fold_numbers, None]
    else:
        fold_numbers = [fold_numbers[-1 if split.is_forward else 0]]
        outer_folds = [*fold_numbers]
    journal = open_journal(plan.journal_path, data, recipe, plan.split, cache)
    timeout_s = plan.timeout_s / len(outer_folds)
    histories = [
        run_search(cache, space, outer_fold, plan.budget, timeout_s, journal)
        for outer_fold in outer_folds
    ]
    best_recipes = [space.build_recipe(history.best) for history in histories]
    with track_progress("Scoring on held-out data", None):
        recipes_by_fold = dict(zip(fold_numbers, best_recipes, strict=False))
        evaluation, score = _score_held_out(cache, recipes_by_fold, metric)
        _, default_score = _score_held_out(cache, dict.fromkeys(fold_numbers, recipe), metric)
    model = _fit_final_model(cache, best_recipes[-1])
    notes = []
    if journal.resumed_count:
        notes.append(f"It resumed from {format_count(journal.resumed_count, 'scored candidate')}.")
    if any(history.is_truncated for history in histories):
        remedy = " Run it again to resume." if plan.journal_path else ""
        notes.append(f"The search stopped at the time limit.{remedy}")
    else:
        journal.delete()
    return Tuning(
        model=replace(model, scores=evaluation.scores),
        score=score,
        default_score=default_score,
        history=histories[-1],
        evaluation=evaluation,
        seconds=time.perf_counter() - start_s,
        notes=[*notes, *cache.collect_notes()],
    )


def _fit_final_model(cache: WindowCache, recipe: Recipe) -> Model:
    entry = cache.get_entry(recipe)
    pipeline = entry.build_pipeline(recipe)
    return fit_model(entry.resolve_recipe(recipe), pipeline, entry.table, cache.seed, cache.jobs)


def _score_held_out(
    cache: WindowCache, recipes_by_fold: Mapping[int, Recipe], metric: str
) -> tuple[Evaluation, float]:
    """Run each outer fold with its own recipe; return the pooled evaluation and its `metric`."""
    entries = [cache.get_entry(recipe) for recipe in recipes_by_fold.values()]
    folds = [
        fold
        for number, entry in zip(recipes_by_fold, entries, strict=True)
        for fold in entry.splits[0].folds
        if fold.number == number
    ]
    if len(folds) < len(entries):
        raise InputError("The best settings leave no window to score in the held-out data.")
    table, full_split = entries[0].table, entries[0].splits[0]
    if not all(_has_same_rows(entry.table, table) for entry in entries):
        raise _make_nested_windows_error("a varied key")
    pipelines = [
        entry.build_pipeline(recipe)
        for entry, recipe in zip(entries, recipes_by_fold.values(), strict=True)
    ]
    thread_counts = allocate_threads(cache.jobs, len(folds))
    tasks = (
        (entry.table_handle, fold, pipeline, cache.seed, thread_count)
        for entry, fold, pipeline, thread_count in zip(
            entries, folds, pipelines, thread_counts, strict=True
        )
    )
    scope = "Each fold had its own search." if len(folds) > 1 else "Only one fold was scored."
    split = full_split._replace(
        folds=folds,
        claim=f"{full_split.claim}, held out from the search too",
        method=f"{full_split.method} {scope} No search saw what it was scored on.",
    )
    results = list(map_tasks(run_fold, tasks, cache.jobs))
    evaluation = pool_folds(table, split, pipelines[0], results)
    rows = np.concatenate([fold.test for fold in folds])
    objective = entries[0].make_objective(metric)
    items = pipelines[0].task.collect_score_items(evaluation.table).select_rows(rows)
    score = objective(items, evaluation.predicted[rows], evaluation.probabilities[rows])
    return evaluation, float(np.nan_to_num(score))


def _has_same_rows(table: WindowTable, other: WindowTable) -> bool:
    return table.classes == other.classes and np.array_equal(table.anchor_ns, other.anchor_ns)


def _make_nested_windows_error(key: str) -> InputError:
    return InputError(
        f"Nested folds are pooled, so they need the same windows, which {key} changes. Search it "
        f"without nested folds, or choose it with {format_command('compare')}."
    )
