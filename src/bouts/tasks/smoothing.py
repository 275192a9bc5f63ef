"""Smoothing class probabilities with a hidden Markov model, at a bounded delay."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, InstanceOf

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.jit import compile_kernel
from bouts.data.recordings import Recording
from bouts.estimators.hmm.baum_welch import count_transitions, estimate_chain
from bouts.estimators.hmm.chain import MAX_LAG_STEPS, Chain, LaggedDecoder, pad_to_lanes
from bouts.scoring.metrics import compute_confusion_matrix, compute_macro_f1
from bouts.stage import StageState
from bouts.tasks.postprocessing import FitContext, Postprocessor
from bouts.windows.base import WindowScores, WindowTimes

# Added to every probability, so that a zero cannot exclude a class from HMM smoothing.
_PROBABILITY_EPSILON = 1e-6
_TRANSITION_PSEUDOCOUNT = 0.1
_DECIDED_ROW = WindowTimes.__slots__.index("decided_ns")


class SmoothingModel(NamedTuple):
    """A class's likelihood is (probability / prior) ** power.

    The power corrects for overlapping windows, which repeat evidence, and for the classifier's
    over- or underconfidence.
    """

    chain: Chain
    priors: Floats
    power: float

    def compute_likelihoods(self, probabilities: Floats) -> Floats:
        """Return windows by classes."""
        out = np.empty(probabilities.shape)
        _compute_likelihoods(np.ascontiguousarray(probabilities), self.priors, self.power, out)
        return out

    def smooth(self, probabilities: Floats, edges: Ints, lag: int) -> Floats:
        """Return the smoothed probabilities of the complete segments between `edges`."""
        table = pad_to_lanes(self.compute_likelihoods(probabilities))
        self.chain.filter_likelihoods(table, edges, 0, len(table))
        return self.chain.smooth_lagged(table, edges, lag, len(table))


class HmmSmoother(Postprocessor):
    """Combines each window's probabilities with all earlier ones and the next `lag` windows.

    Fitting tries each of `powers` on inner folds: the default ones suit an overconfident
    classifier and a forest. The stage is dropped if it does not raise macro F1, unless
    `is_always_kept`.
    """

    NAME = "hmm_smoother"

    lag: int = Field(ge=0, le=MAX_LAG_STEPS)
    is_always_kept: bool = False
    powers: tuple[float, ...] = (0.8, 2.0)
    model: InstanceOf[SmoothingModel] | None = Field(default=None, exclude=True, repr=False)

    @property
    def lookahead_ns(self) -> int:
        return self.layout.convert_to_ns(self.lag * self.layout.window.stride)

    def create_state(self, recording: Recording | None = None) -> StageState:
        assert self.model is not None
        return _SmootherState(self.model, self.lag)

    def fit(self, context: FitContext) -> Self | None:
        table = context.table
        class_count = len(table.classes)
        confusions = np.zeros((1 + len(self.powers), class_count, class_count), np.int64)
        for fold, rows, (unsmoothed, _) in context.get_held_out_scores():
            model, edges = _estimate_model(context, fold.train), table.find_segment_edges(rows)
            smoothed = (
                model._replace(power=power).smooth(unsmoothed, edges, self.lag)
                for power in self.powers
            )
            for confusion, probabilities in zip(confusions, [unsmoothed, *smoothed], strict=True):
                predicted = probabilities[table.label[rows] >= 0].argmax(axis=1)
                confusion += compute_confusion_matrix(
                    table.label[fold.test], predicted, class_count
                )
        unsmoothed_score, *scores = map(compute_macro_f1, confusions)
        if max(scores) <= unsmoothed_score and not self.is_always_kept:
            return None
        model = _estimate_model(context, context.rows)._replace(
            power=self.powers[np.argmax(scores)]
        )
        return self.model_copy(update={"model": model})

    def export_arrays(self) -> dict[str, Array]:
        assert self.model is not None
        chain, priors, power = self.model
        return chain.to_arrays() | {"priors": priors, "power": np.array(power)}

    def load_arrays(self, arrays: Mapping[str, Array]) -> Self:
        chain, class_count = Chain.from_arrays(arrays), len(self.layout.classes)
        priors, power = np.array(arrays["priors"], float), float(arrays["power"])
        is_valid = 0 < power <= 10 and ((priors > 1e-12) & (priors <= 1)).all()
        if not is_valid or priors.shape != (class_count,) or chain.state_count != class_count:
            raise ValueError("its smoothing does not fit its classes")
        return self.model_copy(update={"model": SmoothingModel(chain, priors, power)})


def _estimate_model(context: FitContext, rows: Ints) -> SmoothingModel:
    """Count the transitions in `rows`, also across unlabelled time, as a stream meets them."""
    table = context.table
    labels, class_count = table.label[rows], len(table.classes)
    is_pair = (np.diff(table.recording[rows]) == 0) & (np.diff(table.segment[rows]) == 0)
    transitions = count_transitions(labels[:-1][is_pair], labels[1:][is_pair], class_count)
    totals = np.bincount(labels, context.get_weights(rows), class_count)
    totals[totals == 0] = totals.mean()  # a class that was never learned has no prior to divide by
    chain = estimate_chain(np.ones(class_count), transitions + _TRANSITION_PSEUDOCOUNT)
    return SmoothingModel(chain, totals / totals.sum(), 1.0)


class _SmootherState(StageState):
    """Buffers each window until `lag` later ones have arrived, or its segment has ended."""

    def __init__(self, model: SmoothingModel, lag: int) -> None:
        self._model, self._lag = model, lag
        self._decoder = LaggedDecoder(model.chain, lag)
        self._times: Ints = np.empty((len(WindowTimes.__slots__), 0), np.int64)
        self._columns: Mapping[str, Array] = {}

    def push(self, scores: WindowScores, /) -> Iterable[WindowScores]:
        likelihoods = self._model.compute_likelihoods(scores.probabilities)
        probabilities = self._decoder.push(likelihoods, scores.segment.end_ns is not None)
        count = len(probabilities)
        times = np.concatenate([self._times, scores.times.to_array()], axis=1)
        columns = {
            name: np.concatenate([self._columns.get(name, values[:0]), values])
            for name, values in scores.columns.items()
        }
        self._times = times[:, count:].copy()
        self._columns = {name: values[count:].copy() for name, values in columns.items()}
        decided_times = WindowTimes.from_array(times[:, :count])
        deciding_rows = np.arange(self._lag, self._lag + count)
        decided_times.decided_ns = times[_DECIDED_ROW].take(deciding_rows, mode="clip")
        smoothed = WindowScores(
            times=decided_times,
            segment=scores.segment,
            probabilities=probabilities,
            columns={name: values[:count] for name, values in columns.items()},
        )
        return (smoothed,)


@compile_kernel
def _compute_likelihoods(probabilities: Floats, priors: Floats, power: float, out: Floats) -> None:
    """A kernel, because NumPy's power can round a value differently by its position in an array."""
    for row in range(len(out)):
        for label in range(len(priors)):
            ratio = (probabilities[row, label] + _PROBABILITY_EPSILON) / priors[label]
            out[row, label] = ratio**power
