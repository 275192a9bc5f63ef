"""Labelling the windows that are unlike the training data as `unknown`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import Field, InstanceOf

from bouts.core.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    add_key_prefix,
    select_key_prefix,
    validate_floats,
)
from bouts.core.durations import SECOND_NS
from bouts.core.jit import compile_inline, compile_kernel
from bouts.data.recordings import Recording
from bouts.data.window_table import WindowTable
from bouts.estimators.mixture import Mixture, Projection, compute_group_moments
from bouts.preprocessing.wear import FAULT_COLUMN
from bouts.scoring.detection import FALL_WORD
from bouts.scoring.splits import Fold, get_subject_groups, make_inner_folds
from bouts.stage import StageState
from bouts.tasks.postprocessing import FitContext, Postprocessor
from bouts.windows.base import WindowScores

_DISTANCES_COLUMN = "novelty_distances"  # windows by views
_MIN_ROWS = 40  # fewer training windows do not show what is typical
_MAX_REFERENCE_ROWS = 4000
# The fraction of the reference that is augmented, so that the tilts that were learned are typical.
_AUGMENTED_FRACTION = 0.3
_PERSISTENCE_ROWS = 3
# Each view's number of features, and its penalty for features that differ between subjects. The
# first view mostly sees the posture. The second still works where every subject wears the device
# differently.
_VIEW_SELECTIONS = ((24, 0), (48, 2))
_SHORT_NS, _LONG_NS = 9 * SECOND_NS, 60 * SECOND_NS
_MAX_COUNT = 1000
# The quantiles of the held-out medians that become the thresholds.
_SHORT_QUANTILE, _LONG_QUANTILE, _RELEASE_QUANTILE = 0.998, 0.993, 0.9
# A behaviour that lasts seconds in the training data may last minutes later, so the long threshold
# is at least this quantile of the short medians.
_SUSTAINED_QUANTILE = 0.95
_CONTEXT_QUANTILE = 0.995
# Few subjects understate how far the next one differs, so the thresholds are multiplied by
# exp(_MARGIN / subject_count ** 3), up to _MAX_MARGIN_FACTOR.
_MARGIN, _MAX_MARGIN_FACTOR = 18.0, 3.5
_MIN_THRESHOLD = 2.0  # a typical window's distance is about 1
_MAX_FAULT_FRACTION = 0.01


class View(NamedTuple):
    """What the training windows look like in some of the features.

    `thresholds` are the distances for the short median, the long median, and the release.
    """

    projection: Projection
    mixture: Mixture
    thresholds: Floats

    def compute_distances(self, features: Floats) -> Floats:
        """Return each window's mean squared z-score in its most likely component."""
        return self.mixture.match(self.projection.apply(features))[1]


class NoveltyDetector(Postprocessor):
    """Marks a window as `unknown` if, in any view, recent windows are far from the training data.

    The median distance of the last `short_count` windows finds a new behaviour within seconds. That
    of the last `long_count` finds the smaller but lasting shift of another placement or species,
    and applies until the short median falls to the release threshold. Fitting takes the thresholds
    from held-out subjects. With `marks_faults`, the faults that `WearMonitor` finds count too. It
    is False if the training data has such faults itself, as a simulated signal may.

    A fall is rare and violent, and so often unlike the training data. A window whose most probable
    class is named as a fall is therefore never marked.
    """

    NAME = "novelty_detector"
    CHANGES_CLASS = False
    SWITCH = "unknown"

    short_count: int = Field(default=1, ge=1, le=_MAX_COUNT)
    long_count: int = Field(default=1, ge=1, le=_MAX_COUNT)
    view_count: int = Field(default=1, ge=1, le=16)
    marks_faults: bool = True
    views: tuple[InstanceOf[View], ...] = Field(default=(), exclude=True, repr=False)

    @property
    def lookback_ns(self) -> int:
        return self.layout.convert_to_ns((self.long_count - 1) * self.layout.window.stride)

    def compute_columns(self, features: Floats) -> dict[str, Array]:
        distances = [view.compute_distances(features) for view in self.views]
        return {_DISTANCES_COLUMN: np.column_stack(distances)}

    def create_state(self, recording: Recording | None = None) -> StageState:
        return _NoveltyState(self)

    def fit(self, context: FitContext) -> Self | None:
        table, rows = context.table, context.rows
        if len(rows) < _MIN_ROWS or not (folds := make_inner_folds(table, rows)):
            return None
        stride_ns = self.layout.convert_to_ns(self.layout.window.stride)
        counts = {
            "short_count": int(np.clip(_SHORT_NS // stride_ns, 3, _MAX_COUNT)),
            "long_count": int(np.clip(_LONG_NS // stride_ns, 9, _MAX_COUNT)),
        }
        rng = np.random.default_rng(context.seed)
        sample_rows = _sample_rows(table, rows, rng)
        features = _mix_in_augmented(table, sample_rows, rng)
        projections = _select_projections(table, rows, sample_rows)
        fits = (_fit_view(context, folds, p, sample_rows, features, counts) for p in projections)
        if not (views := tuple(filter(None, fits))):
            return None
        is_faulty = table.columns.get(FAULT_COLUMN, np.zeros(len(table), bool))[rows]
        fitted = {
            "view_count": len(views),
            "marks_faults": bool(is_faulty.mean() <= _MAX_FAULT_FRACTION),
            "views": views,
        }
        return self.model_copy(update=counts | fitted)

    def export_arrays(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for index, (projection, mixture, thresholds) in enumerate(self.views):
            parts = {**projection._asdict(), **mixture._asdict(), "thresholds": thresholds}
            arrays |= add_key_prefix(str(index), parts)
        return arrays

    def load_arrays(self, arrays: Mapping[str, Array]) -> Self:
        views = []
        for index in range(self.view_count):
            parts = select_key_prefix(str(index), arrays)
            projection = Projection.from_arrays(parts, len(self.layout.feature_names))
            mixture = Mixture.from_arrays(parts, len(projection.indices))
            views.append(View(projection, mixture, validate_floats(parts["thresholds"], 3)))
        return self.model_copy(update={"views": tuple(views)})


def _sample_rows(table: WindowTable, rows: Ints, rng: np.random.Generator) -> Ints:
    """Return a sample of `rows` that favours the rare classes."""
    labels = table.label[rows]
    weights = np.bincount(labels)[labels] ** -0.5
    count = min(len(rows), _MAX_REFERENCE_ROWS)
    return rng.choice(rows, count, replace=False, p=weights / weights.sum())


def _mix_in_augmented(table: WindowTable, rows: Ints, rng: np.random.Generator) -> Floats:
    """Return the features of `rows`, some of which are replaced by their augmented copies."""
    features = table.features[rows]
    if augmented := table.augmented:
        copy_indices = np.full(len(table), -1)
        copy_indices[augmented.source_rows] = np.arange(len(augmented.source_rows))
        is_replaced = (rng.random(len(rows)) < _AUGMENTED_FRACTION) & (copy_indices[rows] >= 0)
        features[is_replaced] = augmented.features[copy_indices[rows[is_replaced]]]
    return features


def _select_projections(table: WindowTable, rows: Ints, sample_rows: Ints) -> list[Projection]:
    """Return the distinct views' features: those that persist over a few windows.

    They describe the posture and the movement. The others are mostly noise, and would hide a shift.
    """
    later_rows = rows.take(rows.searchsorted(sample_rows) + _PERSISTENCE_ROWS, mode="clip")
    projection = Projection.fit(features := table.features[sample_rows])
    z_scores = projection.apply(features)
    persistence = (z_scores * projection.apply(table.features[later_rows])).mean(axis=0)
    labels = table.label[sample_rows]
    subject_labels = table.subject[sample_rows] * len(table.classes) + labels
    subject_variance = _explain_variance(z_scores, subject_labels)
    subject_variance -= _explain_variance(z_scores, labels)
    selections = dict.fromkeys(
        tuple(sorted(np.argsort(penalty * subject_variance - persistence, kind="stable")[:count]))
        for count, penalty in _VIEW_SELECTIONS
    )
    return [projection.select(np.array(columns)) for columns in selections]


def _explain_variance(z_scores: Floats, groups: Ints) -> Floats:
    """Return the variance of each column that the means of `groups` account for."""
    counts, means, _ = compute_group_moments(z_scores, np.unique(groups, return_inverse=True)[1])
    variance: Floats = (counts * np.square(means)).sum(axis=0) / len(groups)
    return variance


def _fit_view(
    context: FitContext,
    folds: Sequence[Fold],
    projection: Projection,
    sample_rows: Ints,
    features: Floats,
    counts: Mapping[str, int],
) -> View | None:
    """Fit the mixture to the sample's `features`, and the thresholds to the held-out folds.

    The result is None if no fold has a class that its training rows have too.
    """
    table, points, medians = context.table, projection.apply(features), []
    for fold in folds:
        if not (is_train := np.isin(sample_rows, fold.train)).any():
            continue
        rows = fold.test if fold.context_rows is None else fold.context_rows
        mixture = Mixture.fit(points[is_train], context.seed)
        distances = mixture.match(projection.apply(table.features[rows]))[1]
        if not (is_known := np.isin(table.label[rows], np.unique(table.label[fold.train]))).any():
            continue
        # Unlabelled windows, and those of a class that the fold lacks, may well be unknown. They
        # must not raise the thresholds through their neighbours' medians.
        limit = np.quantile(distances[is_known], _CONTEXT_QUANTILE)
        distances[~is_known] = np.minimum(distances[~is_known], limit)
        frame = pl.DataFrame({"distance": distances, "recording": table.recording[rows]}).select(
            pl.col("distance").rolling_median(count, min_samples=1).over("recording").alias(name)
            for name, count in counts.items()
        )
        medians.append(frame.to_numpy()[is_known])
    if not medians:
        return None
    short, long = np.concatenate(medians).T
    subject_count = get_subject_groups(table, context.rows).max() + 1
    long_limit = max(np.quantile(long, _LONG_QUANTILE), np.quantile(short, _SUSTAINED_QUANTILE))
    limits = np.array([np.quantile(short, _SHORT_QUANTILE), long_limit])
    factor = min(np.exp(_MARGIN / subject_count**3), _MAX_MARGIN_FACTOR)
    limits = np.maximum(limits * factor, _MIN_THRESHOLD)
    thresholds = np.append(limits, np.quantile(short, _RELEASE_QUANTILE))
    return View(projection, Mixture.fit(points, context.seed), thresholds)


class _NoveltyState(StageState):
    """Whether the latest windows exceeded each threshold of each view, also across gaps."""

    def __init__(self, stage: NoveltyDetector) -> None:
        self._marks_faults = stage.marks_faults
        self._is_fall = np.array([bool(FALL_WORD.search(name)) for name in stage.layout.classes])
        self._thresholds = np.array([view.thresholds for view in stage.views])
        self._counts = np.array([stage.short_count, stage.long_count, stage.short_count])
        self._is_above = np.empty((0, *self._thresholds.shape), bool)

    def push(self, scores: WindowScores, /) -> Iterable[WindowScores]:
        is_new_above = scores.columns[_DISTANCES_COLUMN][:, :, None] > self._thresholds
        is_above = np.concatenate([self._is_above, is_new_above])
        self._is_above = is_above[-self._counts.max() :].copy()
        is_unknown = np.zeros(len(scores), bool)
        _mark_unknown(is_above, self._counts, is_unknown)
        if self._marks_faults:
            is_unknown |= scores.columns.get(FAULT_COLUMN, False)
        is_unknown &= ~self._is_fall[scores.probabilities.argmax(axis=1)]
        return (scores.mark_unknown(is_unknown),)


@compile_kernel
def _mark_unknown(is_above: Bools, counts: Ints, is_unknown: Bools) -> None:
    """Decide the last rows of `is_above`. A median is above a threshold if most values are."""
    first_row = len(is_above) - len(is_unknown)
    for view in range(is_above.shape[1]):
        short = long = release = 0
        for row in range(len(is_above)):
            short += _count_change(is_above, row, view, 0, counts[0])
            long += _count_change(is_above, row, view, 1, counts[1])
            release += _count_change(is_above, row, view, 2, counts[2])
            short_size, long_size = min(row + 1, counts[0]), min(row + 1, counts[1])
            is_lasting = 2 * long > long_size and 2 * release > short_size
            if row >= first_row and (is_lasting or 2 * short > short_size):
                is_unknown[row - first_row] = True


@compile_inline
def _count_change(is_above: Bools, row: int, view: int, threshold: int, count: int) -> int:
    is_leaving = row >= count and is_above[row - count, view, threshold]
    return int(is_above[row, view, threshold]) - int(is_leaving)
