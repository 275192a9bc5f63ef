"""The interface of postprocessors, and running them over the rows of a window table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bouts.core.arrays import Array, Floats, Ints
from bouts.data.window_table import BOUNDARY_SHIFT_COLUMN, WindowTable
from bouts.scoring.splits import Fold, make_inner_folds
from bouts.stage import Stage, StateChain
from bouts.windows.base import Segment, WindowScores, WindowTimes

_HELD_OUT_FOLD_COUNT = 2  # without augmented windows, they cost no more together than one fit


class RowScores(NamedTuple):
    """The class probabilities and the named arrays of some rows of a window table."""

    probabilities: Floats
    columns: Mapping[str, Array]

    @property
    def boundary_shift_ns(self) -> Ints:
        """How far postprocessors moved the start of each row's label."""
        return self.columns.get(BOUNDARY_SHIFT_COLUMN, np.zeros(len(self.probabilities), np.int64))

    def select(self, indices: Array) -> "RowScores":
        """Return the scores at the indices or the mask `indices`."""
        columns = {name: values[indices] for name, values in self.columns.items()}
        return RowScores(self.probabilities[indices], columns)


class HeldOutScores(NamedTuple):
    """An inner fold, and the scores of its `rows`: the test rows and unlabelled ones."""

    fold: Fold
    rows: Ints
    scores: RowScores


@dataclass(kw_only=True)
class FitContext:
    """The training `rows` of a fold, and what a stage after the classifier may learn from them.

    `predict_held_out(table, train, test)` fits the classifier on the rows `train` and returns the
    probabilities of the rows `test`. `get_weights(rows)` gives the weights that it trains with.
    `fitted_stages` are the postprocessors before the one that is being fitted.
    """

    table: WindowTable
    rows: Ints
    seed: int
    predict_held_out: Callable[[WindowTable, Ints, Ints], Floats]
    get_weights: Callable[[Ints], Floats]
    fitted_stages: list["Postprocessor"] = field(default_factory=list)
    _classified: list[HeldOutScores] | None = None

    def get_held_out_scores(self) -> list[HeldOutScores]:
        """Return the output of the classifier and of `fitted_stages` on each inner fold.

        The classifiers of the inner folds are fitted once, for all stages that ask.
        """
        table = replace(self.table, augmented=None)
        if self._classified is None:
            self._classified = []
            for fold in make_inner_folds(table, self.rows, _HELD_OUT_FOLD_COUNT):
                rows = fold.test if fold.context_rows is None else fold.context_rows
                probabilities = self.predict_held_out(table, fold.train, rows)
                self._classified.append(HeldOutScores(fold, rows, RowScores(probabilities, {})))
        return [
            HeldOutScores(
                fold, rows, postprocess_rows(self.fitted_stages, table, rows, raw.probabilities)
            )
            for fold, rows, raw in self._classified
        ]


class Postprocessor(Stage):
    """An optional stage whose state takes and yields `WindowScores`.

    Its state yields every window once and in order, and the last ones with their segment's end.
    """

    INPUT = "probabilities"
    OUTPUT = "probabilities"
    # False if the most probable class stays the same, so that a search can rank without the stage.
    CHANGES_CLASS: ClassVar[bool] = True
    NEEDS_FIT: ClassVar[bool] = True  # False if models that never fitted the stage can use it
    SWITCH: ClassVar[str | None] = None  # the recipe key that removes it, from a fitted model too

    def fit(self, context: FitContext) -> Self | None:
        """Return the fitted stage, or None if the pipeline is better without it."""
        raise NotImplementedError

    def compute_columns(self, features: Floats) -> dict[str, Array]:
        """Return named arrays that the state needs. Each row depends on its own features alone."""
        return {}


def add_stage_columns(
    stages: Sequence[Postprocessor], features: Floats, columns: Mapping[str, Array]
) -> dict[str, Array]:
    """Return `columns` together with those that `stages` compute from `features`."""
    result = dict(columns)
    for stage in stages:
        result |= stage.compute_columns(features)
    return result


def postprocess_rows(
    stages: Sequence[Postprocessor], table: WindowTable, rows: Ints, probabilities: Floats
) -> RowScores:
    """Run the states of `stages` over the ascending `rows`, as a stream of each recording would."""
    columns = {name: values[rows] for name, values in table.columns.items()}
    if not stages or not len(rows):
        return RowScores(probabilities, columns)
    scores = WindowScores(
        times=WindowTimes(**{name: getattr(table, name)[rows] for name in WindowTimes.__slots__}),
        segment=Segment(0, None),
        probabilities=probabilities,
        columns=add_stage_columns(stages, table.get_features(rows), columns),
    )
    parts: list[WindowScores] = []
    recording_index, state = -1, StateChain(())
    for start, stop in pairwise(table.find_segment_edges(rows).tolist()):
        if table.recording[rows[start]] != recording_index:
            recording_index, state = table.recording[rows[start]], StateChain(stages)
        part = scores.select(slice(start, stop))
        part.segment = Segment(int(part.times.label_start_ns[0]), int(part.times.label_end_ns[-1]))
        parts += state.push(part)
    return RowScores(
        np.concatenate([part.probabilities for part in parts]),
        {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns},
    )
