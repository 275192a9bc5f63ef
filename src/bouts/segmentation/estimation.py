"""Fitting segmenters to a dataset, and scoring their states against any labels that it has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Array, Ints
from bouts.core.durations import round_rate_hz
from bouts.core.errors import InputError
from bouts.core.parallel import map_in_order
from bouts.core.progress import track_progress
from bouts.core.settings import check_seed
from bouts.core.text import format_count, join_names
from bouts.data.dataset import Dataset
from bouts.data.labels import UNLABELLED
from bouts.data.recordings import Recording
from bouts.data.sensors import AXES
from bouts.estimators.hmm.baum_welch import estimate_chain
from bouts.estimators.hmm.emissions import FAMILIES
from bouts.estimators.hmm.estimator import HMM
from bouts.preprocessing.joints import find_joints, select_channels, undo_sensor_inference
from bouts.recipes.segment import SegmentRecipe
from bouts.scoring.judgement import grade_alignment
from bouts.scoring.metrics import alignment
from bouts.segmentation.segmenter import (
    DecodedRecording,
    ResampledRecording,
    Segmenter,
    check_sample_count,
    resample_recording,
)

_TOLERANCE_PER_VALUE = 1e-5  # of the log-likelihood
# Added to each state's transition counts, in total, since other recordings may make transitions
# that the training data never made.
_TRANSITION_PSEUDOCOUNT = 0.1
# Shorter fits mostly hold the GIL, so threads would only wait for each other.
_MIN_ROWS_PER_THREADED_FIT = 20_000
_ALIGNMENT_KEYS = ("alignment", "alignment_of_one_state")


class SegmenterFit(NamedTuple):
    """A segmenter and the recordings that it decoded. `bics` has the BIC by state count."""

    model: Segmenter
    decoded: list[DecodedRecording]
    bics: dict[int, float] | None = None

    @property
    def path(self) -> Ints:
        """The state of each sample of all the recordings."""
        return np.concatenate([recording.path for recording in self.decoded])


@dataclass(frozen=True, repr=False)
class Segmentation:
    """The result of `bouts.segment`.

    Attributes
    ----------
    data : Dataset
        The recordings, with notes on the choice of channels and states.
    fits : list of SegmenterFit
        Each fitted `model` with its `decoded` recordings. There is one fit, or with
        `per_recording` one per recording.

    Examples
    --------
    >>> import bouts
    >>> result = bouts.segment(bouts.simulate_rotation(seed=3), states=2)
    >>> result.bouts["label"].to_list()
    ['state 1', 'state 2']
    >>> result.summary["alignment"] > 0.95
    True
    """

    data: Dataset
    fits: list[SegmenterFit]

    def __repr__(self) -> str:
        return "\n".join(self.format_summary())

    def _repr_html_(self) -> str:
        from bouts.plotting.html import render_html

        return render_html("Segmentation", self.format_summary())

    @property
    def model(self) -> Segmenter:
        """The fitted `Segmenter`. Raises InputError if each of several recordings has its own."""
        if len(self.fits) > 1:
            raise InputError("Each recording has its own model. Fit one to all, to save or apply.")
        return self.fits[0].model

    @property
    def bouts(self) -> pl.DataFrame:
        """One row per bout: `subject, recording, start, end, label, confidence, decided_at`."""
        return self._format_table(windows=False)

    @property
    def windows(self) -> pl.DataFrame:
        """One row per sample, with a `p_<label>` column per state."""
        return self._format_table(windows=True)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The result as values that JSON can hold.

        The keys are `emission`, `channels`, `alignment`, `alignment_of_one_state`, `models` and
        `notes`. The alignments are means over the models, and None without labels. Each model has
        `recordings`, `rate_hz`, `states`, `transitions`, `bic` and its own alignments.
        """
        recipe = self.fits[0].model.recipe
        models = list(map(_summarize_fit, self.fits))
        labelled = [model for model in models if model["alignment"] is not None]
        alignments = {
            key: float(np.mean([model[key] for model in labelled])) if labelled else None
            for key in _ALIGNMENT_KEYS
        }
        return {
            "emission": recipe.emission,
            "channels": list(recipe.channels),
            **alignments,
            "models": models,
            "notes": self.data.collect_notes(),
        }

    def format_summary(self) -> list[str]:
        """Return the judgement, then the states and bouts, and their alignment with any labels."""
        summary = self.summary
        state_counts = [len(model["states"]) for model in summary["models"]]
        states = format_count(max(state_counts), "state")
        if min(state_counts) < max(state_counts):
            states = f"{min(state_counts)} to {states}"
        recordings = format_count(len(self.data), "recording")
        if len(self.fits) > 1:
            recordings = f"each of {recordings}"
        bout_count = sum(state["bouts"] for model in summary["models"] for state in model["states"])
        lines = [
            self._format_judgement(),
            f"{states} of {summary['emission']} emissions in {recordings}, and "
            f"{format_count(bout_count, 'bout')}.",
        ]
        if summary["alignment"] is not None:
            lines.append(
                f"Their alignment with the labels is {summary['alignment']:.3f}; one state "
                f"throughout would score {summary['alignment_of_one_state']:.3f}."
            )
        return lines

    def _format_judgement(self) -> str:
        if (grade := grade_alignment(self.summary)) is None:
            return "Without two or more true labels, nothing shows that the states are behaviours."
        grades = [grade_alignment(model) for model in self.summary["models"]]
        poor_count = grades.count("poorly")
        if grade == "poorly" or not poor_count:
            return f"The states match the true labels {grade}."
        recordings = format_count(len(grades), "recording")
        return (
            f"The states match the true labels {grade}, but poorly in {poor_count} of {recordings}."
        )

    def _format_table(self, windows: bool) -> pl.DataFrame:
        clock = self.data.clock
        tables = (
            decoded.format_table(clock, windows) for fit in self.fits for decoded in fit.decoded
        )
        return pl.concat(tables, how="diagonal", rechunk=True)


class _FitInput(NamedTuple):
    """The recordings of one fit, and the recipe with their rate."""

    recipe: SegmentRecipe
    recordings: list[ResampledRecording]


def segment_dataset(
    data: Dataset,
    recipe: SegmentRecipe,
    *,
    is_emission_explicit: bool,
    per_recording: bool,
    seed: int,
    jobs: int | None,
) -> Segmentation:
    """Fit and decode. Channels that are not 3-D points get Gaussian emissions by default."""
    check_seed(seed)
    data = undo_sensor_inference(data)
    channels, reference = select_channels(data[0], recipe.channels, recipe.relative_to)
    recipe = recipe.model_copy(update={"channels": channels})
    origin = f", relative to {recipe.relative_to}" if reference else ""
    notes = [f"Channels: {join_names(channels, 12)}{origin}."]
    are_points = len(AXES) * len(find_joints(channels)) == len(channels)
    if not are_points and not is_emission_explicit and FAMILIES[recipe.emission].is_geometric:
        notes.append("They are not x, y and z of points, so the emissions are Gaussian.")
        recipe = recipe.model_copy(update={"emission": "gaussian"})
    groups = [[recording] for recording in data] if per_recording else [list(data)]
    inputs = (_prepare_fit(group, recipe, reference) for group in groups)
    threads = jobs if data.row_count > _MIN_ROWS_PER_THREADED_FIT * len(groups) else 1
    fit_group = partial(_fit_segmenter, reference=reference, seed=seed)
    fits = []
    with track_progress("Finding states", len(groups)) as report_progress:
        for fit in map_in_order(fit_group, inputs, threads):
            fits.append(fit)
            report_progress(1)
    if any(fit.bics and len(fit.model.classes) == recipe.max_states for fit in fits):
        notes.append(
            f"BIC was still falling at max_states, {recipe.max_states}. It treats samples as "
            "independent, so it favours many states in smooth motion: give a number instead."
        )
    if any(len(np.unique(fit.path)) < len(fit.model.classes) for fit in fits):
        notes.append("Some states are never visited; the data may hold fewer.")
    return Segmentation(replace(data, notes=(*data.notes, *notes)), fits)


def apply_segmenter(model: Segmenter, data: Dataset, jobs: int | None) -> Segmentation:
    """Decode `data` with a fitted `model`."""
    data = undo_sensor_inference(data)
    decoded = map_in_order(model.decode, map(model.resample, data), jobs)
    return Segmentation(data, [SegmenterFit(model, list(decoded))])


def _prepare_fit(
    recordings: Sequence[Recording], recipe: SegmentRecipe, reference: tuple[str, ...]
) -> _FitInput:
    if not recipe.rate_hz:
        rate_hz = round_rate_hz(median_high(recording.rate_hz for recording in recordings) or 1.0)
        recipe = recipe.model_copy(update={"rate_hz": rate_hz})
    check_sample_count(recordings, recipe)
    resampled = [resample_recording(recording, recipe, reference) for recording in recordings]
    return _FitInput(recipe, resampled)


def _fit_segmenter(fit_input: _FitInput, reference: tuple[str, ...], seed: int) -> SegmenterFit:
    recipe, recordings = fit_input.recipe, fit_input.recordings
    values = np.concatenate([resampled.values for resampled in recordings])
    lengths = np.concatenate([resampled.segment_lengths for resampled in recordings])
    hmm = HMM(
        recipe.states,
        recipe.emission,
        n_iter=recipe.rounds,
        tol=_TOLERANCE_PER_VALUE * values.size,
        n_init=recipe.starts,
        max_states=recipe.max_states,
        random_state=seed,
    )
    try:
        path = hmm.fit(values, lengths).predict(values, lengths)
    except InputError as error:
        names = dict.fromkeys(resampled.recording.display_name for resampled in recordings)
        raise InputError(f"{join_names(names, 3)}: {error}") from None
    resolved = recipe.model_copy(update={"states": len(hmm.startprob_)})
    model = Segmenter(resolved, reference, _generalize_hmm(hmm, path))
    return SegmenterFit(model, list(map(model.decode, recordings)), getattr(hmm, "bics_", None))


def _generalize_hmm(hmm: HMM, path: Ints) -> HMM:
    """Return `hmm` with its states in order of first appearance in `path`, for other recordings.

    Those may start in any state, and make any transition.
    """
    assert hmm.emissions_ is not None
    state_count = len(hmm.startprob_)
    _, first_indices = np.unique(np.append(path, range(state_count)), return_index=True)
    order = np.argsort(first_indices)
    visit_counts = np.bincount(path, minlength=state_count)
    counts = hmm.transmat_ * visit_counts[:, None] + _TRANSITION_PSEUDOCOUNT / state_count
    chain = estimate_chain(np.ones(state_count), counts[np.ix_(order, order)])
    return HMM.from_components(chain, hmm.emissions_.reorder_states(order), hmm.emission)


def _summarize_fit(fit: SegmenterFit) -> dict[str, Any]:
    model, path = fit.model, fit.path
    state_count, rate_hz = len(model.classes), model.recipe.rate_hz or 1
    bout_states = [decoded.path[decoded.bout_start_indices] for decoded in fit.decoded]
    bout_counts = np.bincount(np.concatenate(bout_states), minlength=state_count).tolist()
    durations_s = (np.bincount(path, minlength=state_count) / rate_hz).tolist()
    joints = list(find_joints(model.recipe.channels))
    states = []
    for index, geometries in enumerate(model.hmm.geometry_):
        names = joints if len(joints) == len(geometries) else [""] * len(geometries)
        points = []
        for name, geometry in zip(names, geometries, strict=True):
            step_rad = geometry["step_rad"]
            rad_per_s = None if step_rad is None else step_rad * rate_hz
            points.append({"point": name, **geometry, "rad_per_s": rad_per_s})
        states.append(
            {
                "label": model.classes[index],
                "seconds": durations_s[index],
                "bouts": bout_counts[index],
                "geometry": points,
            }
        )
    return {
        "recordings": [decoded.resampled.recording.name for decoded in fit.decoded],
        "rate_hz": rate_hz,
        "states": states,
        "transitions": model.hmm.transmat_.tolist(),
        "bic": fit.bics,
        **score_alignment([decoded.resampled for decoded in fit.decoded], path),
    }


def score_alignment(
    recordings: Sequence[ResampledRecording], path: Ints
) -> dict[str, float | None]:
    """Compare `path`, and a constant one, with the label at the midpoint of each sample."""
    labels: Array = np.concatenate(
        [
            resampled.recording.labels.get_labels_at(
                resampled.start_ns // 2 + resampled.end_ns // 2
            )
            for resampled in recordings
        ]
    )
    if not (is_labelled := labels != UNLABELLED).any():
        return dict.fromkeys(_ALIGNMENT_KEYS)
    codes = pl.Series(labels[is_labelled], dtype=pl.String).rank("dense").to_numpy()
    return {
        "alignment": alignment(codes, path[is_labelled]),
        "alignment_of_one_state": alignment(codes, np.zeros(len(codes))),
    }
