"""One hyperparameter search: the optimizers, the loop, and the journal that lets it resume."""

import hashlib
import json
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bouts.core.arrays import Floats
from bouts.core.errors import InputError
from bouts.core.output import PathLike, open_atomic
from bouts.core.progress import track_progress
from bouts.data.dataset import Dataset
from bouts.experiments.cache import CacheEntry, WindowCache
from bouts.experiments.scorers import create_scorer
from bouts.experiments.variants import Candidate, SearchSpace
from bouts.recipes.schemas import Recipe, SearchSettings
from bouts.scoring.splits import SplitLike, Splitter

# In sides of the unit cube per round. Without a limit, a swarm with the constants of the recipe
# falls-2020 diverges.
_MAX_VELOCITY = 0.5
_JOURNAL_FORMAT = "bouts search 1"
# The releases in which the scores of candidates changed: first by window, then over labelled time.
_WINDOW_SCORING, _TIME_SCORING = "0.1.0", "0.2.0"
_MAX_JOURNAL_BYTES = 256 << 20
_SAVE_INTERVAL_S = 2

# Yields one round of points in the unit cube, and is sent their scores.
Optimizer = Generator[Floats, Floats, None]


def generate_swarm_points(
    dimension_count: int, settings: SearchSettings, rng: np.random.Generator
) -> Optimizer:
    """Particle swarm optimization (Kennedy and Eberhart, 1995). A particle stops at a bound."""
    shape = (settings.particles, dimension_count)
    position = rng.random(shape)
    velocity = rng.uniform(-_MAX_VELOCITY, _MAX_VELOCITY, shape)
    best_position = position.copy()
    best_score = np.full(settings.particles, -np.inf)
    while True:
        scores = yield position
        is_better = scores > best_score
        best_position[is_better], best_score[is_better] = position[is_better], scores[is_better]
        swarm_best = best_position[best_score.argmax()]
        velocity = (
            settings.inertia * velocity
            + settings.own_pull * rng.random(shape) * (best_position - position)
            + settings.swarm_pull * rng.random(shape) * (swarm_best - position)
        ).clip(-_MAX_VELOCITY, _MAX_VELOCITY)
        unbounded = position + velocity
        position = unbounded.clip(0, 1)
        velocity = np.where(position == unbounded, velocity, 0)


def generate_random_points(
    dimension_count: int, settings: SearchSettings, rng: np.random.Generator
) -> Optimizer:
    """Uniform random search, which ignores the scores."""
    while True:
        yield rng.random((settings.particles, dimension_count))


_OPTIMIZERS = {"pso": generate_swarm_points, "random": generate_random_points}


def open_journal(
    path: PathLike | None, data: Dataset, recipe: Recipe, split: SplitLike, cache: WindowCache
) -> "SearchJournal":
    """Return the journal at `path`, with its scores if they are for this search.

    A search that version 0.1.0 began goes on scoring by window, so that its scores are comparable.
    """

    def open_for(scoring: str, recipe: Recipe) -> SearchJournal:
        digest = _compute_digest(data, recipe, cache.get_entry(recipe), split, cache.seed, scoring)
        return SearchJournal(path, digest, is_by_window=scoring == _WINDOW_SCORING)

    journal = open_for(_TIME_SCORING, recipe)
    if journal.scores or not (path and Path(path).exists()):
        return journal
    changes = {"edges": False} if "edges" in type(recipe).model_fields else {}
    earlier_journal = open_for(_WINDOW_SCORING, recipe.model_copy(update=changes))
    return earlier_journal if earlier_journal.scores else journal


def _compute_digest(
    data: Dataset, recipe: Recipe, entry: CacheEntry, split: SplitLike, seed: int, scoring: str
) -> str:
    """Return a hash of all that a candidate's score depends on, apart from the candidate.

    Stored journals match only while this value stays the same. It hashes a `repr`, so the types
    of the parts matter too, and a new recipe key must be omitted while it has its default.
    `edges` is omitted because the sum of the features reflects it.
    """
    excluded: dict[str, Any] = dict.fromkeys(("edges", "unknown", "not_worn"), True)
    excluded["search"] = {"method", "rounds"}
    if not recipe.model_dump().get("sensors"):
        excluded["sensors"] = True
    if recipe.alarm.name is None:
        excluded["alarm"] = {"name"}
    labels = [
        (
            recording.subject,
            recording.digest,
            recording.start_ns,
            list(recording.labels.start_ns),
            list(recording.labels.end_ns),
            list(recording.labels.label),
        )
        for recording in data
    ]
    if isinstance(split, Splitter):  # its repr may hold an address, or omit its state
        rows = [fold.train.tobytes() for fold in entry.splits[0].folds]
        split = hashlib.sha256(b"/".join(rows)).hexdigest()
    feature_sum = entry.table.features.sum(dtype=float)
    identity = (recipe.model_dump_json(exclude=excluded), split, seed, labels, feature_sum)
    return hashlib.sha256(repr((scoring, identity)).encode()).hexdigest()


class SearchJournal:
    """The scores of a search so far. A search is seeded, so replaying them resumes it.

    Scores that were stored under another `digest` are for other data or settings, and are ignored.
    Without a `path`, the scores are kept only in memory.
    """

    def __init__(self, path: PathLike | None, digest: str, *, is_by_window: bool = False) -> None:
        self.is_by_window = is_by_window
        self._path = Path(path) if path else None
        self._digest = digest
        self.scores = self._read_scores(self._path) if self._path and self._path.exists() else {}
        self.resumed_count = len(self.scores)

    def save(self) -> None:
        if self._path:
            content = {"format": _JOURNAL_FORMAT, "about": self._digest, "scores": self.scores}
            with open_atomic(self._path) as file:
                file.write(json.dumps(content).encode())

    def delete(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)

    def _read_scores(self, path: Path) -> dict[str, float]:
        try:
            with path.open("rb") as file:
                content = json.loads(file.read(_MAX_JOURNAL_BYTES))
            if content["format"] != _JOURNAL_FORMAT:
                raise ValueError
            if content["about"] != self._digest:
                return {}
            return {key: float(score) for key, score in content["scores"].items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise InputError(f"{path} is not the journal of a search. Move or delete it.") from None


class SearchHistory(NamedTuple):
    """The candidates of a search in the order tried.

    Attributes
    ----------
    candidates : list of dict
        Each candidate's value of every varied key.
    scores : list of float
        Each candidate's score within the search.
    scoring_method : str
        How they were scored, such as "cross-validation".
    is_truncated : bool
        Whether the time limit ended the search before its budget was used.
    """

    candidates: list[Candidate]
    scores: list[float]
    scoring_method: str
    is_truncated: bool

    @property
    def best(self) -> Candidate:
        """The first candidate with the highest score."""
        return self.candidates[int(np.argmax(self.scores))]


def run_search(
    cache: WindowCache,
    space: SearchSpace,
    outer_fold: int | None,
    budget: int,
    timeout_s: float,
    journal: SearchJournal,
) -> SearchHistory:
    """Search within the training rows of `outer_fold`, or within all rows for None.

    The search ends after `budget` candidates, after `timeout_s`, or at a score of 1.
    """
    start_s = last_save_s = time.monotonic()
    settings = space.recipe.search
    scorer = create_scorer(cache, space, outer_fold, journal.is_by_window)
    rng = np.random.default_rng(cache.seed)
    optimizer = _OPTIMIZERS[settings.method](len(space), settings, rng)
    candidates: list[Candidate] = []
    scores: list[float] = []
    points = next(optimizer)
    is_timed_out = False
    try:
        with track_progress(f"Searching {budget:,} candidates", budget) as report_progress:
            while True:
                points = points[: budget - len(candidates)]
                batch = [scorer.round_candidate(space.get_candidate(point)) for point in points]
                keyed = [(f"{outer_fold} {candidate!r}", candidate) for candidate in batch]
                unscored = {key: candidate for key, candidate in keyed if key not in journal.scores}
                new_scores = scorer.score_candidates(list(unscored.values()))
                for key, score in zip(unscored, new_scores, strict=True):
                    journal.scores[key] = float(np.nan_to_num(score))
                    if time.monotonic() - last_save_s > _SAVE_INTERVAL_S:
                        journal.save()
                        last_save_s = time.monotonic()
                    if is_timed_out := time.monotonic() - start_s > timeout_s:
                        break
                for key, candidate in keyed:
                    if key in journal.scores:
                        candidates.append(candidate)
                        scores.append(journal.scores[key])
                report_progress(len(batch))
                if is_timed_out or len(candidates) == budget or max(scores) >= 1:
                    is_truncated = is_timed_out and len(candidates) < budget
                    return SearchHistory(candidates, scores, scorer.METHOD, is_truncated)
                points = optimizer.send(np.array(scores[-len(batch) :]))
    finally:
        if journal.scores:
            journal.save()
