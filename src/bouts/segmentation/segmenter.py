"""The `Segmenter`: resampling recordings, decoding their states, and its model file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Array, Floats, Ints, find_run_starts
from bouts.core.clock import Clock
from bouts.core.coverage import record_segments
from bouts.core.durations import SECOND_NS, parse_duration_ns
from bouts.core.errors import InputError, warn
from bouts.core.model_archive import BaseMetadata, report_corruption, write_model_archive
from bouts.core.output import PathLike
from bouts.core.parallel import broadcast_value, map_tasks
from bouts.core.remedies import format_argument
from bouts.core.text import format_count
from bouts.data.dataset import Dataset
from bouts.data.recordings import Chunk, Recording
from bouts.estimators.hmm.chain import Chain
from bouts.estimators.hmm.emissions import FAMILIES, Emissions
from bouts.estimators.hmm.estimator import HMM
from bouts.preprocessing.filters import SampleFilterState
from bouts.preprocessing.joints import subtract_reference, undo_sensor_inference
from bouts.preprocessing.resampling import ResampledChunk, ResamplerState, SampleGrid
from bouts.readers.dataset import DataSource, load_dataset
from bouts.recipes.segment import SegmentRecipe
from bouts.tasks.base import TableFormatter
from bouts.tasks.decoding import BoutMerger
from bouts.windows.base import Segment, WindowScores, WindowTimes

MAX_VALUES = 200_000_000  # samples, times the numbers that are held in memory for each
_MAX_GAP_SAMPLES = 1000


class ResampledRecording(NamedTuple):
    """A recording's evenly spaced samples, each of which applies until its `end_ns`.

    `edges` has the index of each segment's first sample, and then the sample count.
    """

    recording: Recording
    start_ns: Ints
    end_ns: Ints
    values: Floats
    edges: Ints

    @property
    def segment_lengths(self) -> Ints:
        return np.diff(self.edges)


def check_sample_count(recordings: Sequence[Recording], recipe: SegmentRecipe) -> None:
    """Raise InputError, before any is loaded, if `recordings` would not fit in memory together.

    Viterbi decoding needs a complete recording at once, and a fit needs all of them.
    """
    rate_hz = recipe.rate_hz or 0
    sample_count = sum(
        recording.row_count * max(rate_hz / (recording.rate_hz or np.inf), 1)
        for recording in recordings
    )
    state_count = recipe.max_states if recipe.states == "auto" else recipe.states
    max_count = MAX_VALUES // (6 * len(recipe.channels) + max(state_count, 8))
    if sample_count > max_count:
        raise InputError(
            f"There are {sample_count:,.0f} samples, over the limit of {max_count:,} for these "
            "channels and states. Use fewer of either, or shorter recordings with "
            f"{format_argument('per_recording')}."
        )


def resample_recording(
    recording: Recording, recipe: SegmentRecipe, reference: Sequence[str]
) -> ResampledRecording:
    """Resample onto a grid from the first sample, so that evenly spaced data is unchanged."""
    assert recipe.rate_hz is not None
    recording = subtract_reference(recording, recipe.channels, reference)
    time_ns, values = SampleFilterState(recipe.channels).filter_chunk(recording.samples())
    if not len(time_ns):
        raise InputError(f"{recording.display_name} has no row with a number in every channel.")
    if dropped_count := recording.row_count - len(time_ns):
        warn(f"{recording.display_name}: {format_count(dropped_count, 'row')} lacked a number.")
    period_ns = max(recording.step_ns, round(SECOND_NS / recipe.rate_hz))
    gap_ns = parse_duration_ns(recipe.max_gap) if recipe.max_gap else recording.default_max_gap_ns
    max_gap_ns = min(max(gap_ns, 3 * period_ns // 2), _MAX_GAP_SAMPLES * period_ns)
    grid = SampleGrid(recipe.rate_hz)
    resampler = ResamplerState(grid, max_gap_ns)
    chunks: list[ResampledChunk] = [
        *resampler.push(Chunk(time_ns - time_ns[0], values)),
        *resampler.close(),
    ]
    ticks = np.concatenate([chunk.first_tick + np.arange(len(chunk.values)) for chunk in chunks])
    chunk_stops = np.cumsum([len(chunk.values) for chunk in chunks])
    ends_segment = [chunk.segment_end_ns is not None for chunk in chunks]
    spans = [(c.segment_start_ns, c.segment_end_ns) for c in chunks if c.segment_end_ns is not None]
    record_segments(recording, ((time_ns[0] + a, time_ns[0] + b, True) for a, b in spans))
    return ResampledRecording(
        recording=recording,
        start_ns=time_ns[0] + grid.get_time_ns(ticks),
        end_ns=time_ns[0] + grid.get_time_ns(ticks + 1),
        values=np.concatenate([chunk.values for chunk in chunks]),
        edges=np.unique([0, *chunk_stops[ends_segment]]),
    )


class DecodedRecording(NamedTuple):
    """Each sample's state on the Viterbi `path`, and its probabilities given its whole segment."""

    resampled: ResampledRecording
    classes: tuple[str, ...]
    path: Ints
    probabilities: Floats

    @property
    def bout_start_indices(self) -> Ints:
        """The index of each bout's first sample."""
        return np.union1d(find_run_starts(self.path), self.resampled.edges[:-1])

    def format_table(self, clock: Clock, windows: bool) -> pl.DataFrame:
        """Return the bouts or, with `windows`, one row per sample. `clock` is the dataset's."""
        recording = self.resampled.recording
        clock = recording.clock.for_table(clock)
        formatter = TableFormatter(recording.subject, recording.name, clock, self.classes)
        times = self._get_sample_times()

        def select_scores(rows: slice) -> WindowScores:
            selected = times.select(rows)
            return WindowScores(
                times=selected,
                segment=Segment(int(selected.start_ns[0]), int(selected.end_ns[-1])),
                probabilities=self.probabilities[rows],
            )

        if windows:
            return formatter.format_windows(select_scores(slice(None)), self.path)
        bouts = []
        confidence = self.probabilities[np.arange(len(self.path)), self.path]
        for rows in starmap(slice, pairwise(self.resampled.edges)):
            bouts += BoutMerger().merge(select_scores(rows), self.path[rows], confidence[rows])
        return formatter.format_bouts(bouts)

    def _get_sample_times(self) -> WindowTimes:
        """Treat each sample as a window whose context is its whole segment."""
        resampled = self.resampled
        start_ns, edges, lengths = resampled.start_ns, resampled.edges, resampled.segment_lengths
        return WindowTimes(
            start_ns=start_ns,
            end_ns=resampled.end_ns,
            anchor_ns=start_ns,
            label_start_ns=start_ns,
            label_end_ns=resampled.end_ns,
            context_start_ns=start_ns[edges[:-1]].repeat(lengths),
            decided_ns=start_ns[edges[1:] - 1].repeat(lengths),
        )


class _SegmenterMetadata(BaseMetadata):
    """The `bouts.json` of a segmenter, which is the same in model formats 1 and 2."""

    reference: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Segmenter:
    """A hidden Markov model that assigns states to samples, from `bouts.segment` or `bouts.load`.

    It decodes complete segments, so it has no stream.

    Attributes
    ----------
    recipe : SegmentRecipe
        The settings, with the channels, the rate and the state count that fitting determined.
    reference : tuple of str
        The channels of the joint that the others are relative to; empty if there is none.
    hmm : HMM
        The fitted model, with its states in the order of `classes`.

    Examples
    --------
    >>> import bouts
    >>> segmenter = bouts.segment(bouts.simulate_rotation(), states=2).model
    >>> segmenter
    <Segmenter: 2 states, rotor>
    >>> segmenter.classes
    ('state 1', 'state 2')
    """

    recipe: SegmentRecipe
    reference: tuple[str, ...]
    hmm: HMM

    def __repr__(self) -> str:
        return f"<Segmenter: {format_count(len(self.classes), 'state')}, {self.recipe.emission}>"

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels of the states, in order of their first appearance in the training data."""
        return tuple(f"state {index + 1}" for index in range(len(self.hmm.startprob_)))

    def get_read_options(self) -> dict[str, Any]:
        """Return the options of `bouts.read` that select this model's channels."""
        return {"channels": (*self.recipe.channels, *self.reference)}

    def predict(
        self, data: DataSource, windows: bool = False, jobs: int | None = None
    ) -> pl.DataFrame:
        """Predict the bouts of each state in each recording.

        Parameters
        ----------
        data : Dataset, path or DataFrame
            Any input of `bouts.read` that has the model's channels. It is resampled to the
            model's rate.
        windows : bool, default False
            If True, return one row per sample, with a `p_<label>` column per state.
        jobs : int, optional
            The thread count. By default the CPU count, up to 8.

        Returns
        -------
        polars.DataFrame
            Columns `subject, recording, start, end, label, confidence, decided_at`. No bout spans
            a gap.

        Raises
        ------
        InputError
            If a channel is missing, or a recording is too long to hold in memory.

        Examples
        --------
        >>> import bouts
        >>> data = bouts.simulate_rotation(seed=3)
        >>> bouts.segment(data, states=2).model.predict(data)["label"].to_list()
        ['state 1', 'state 2']
        """
        dataset = load_dataset(data, self.get_read_options())
        return pl.concat(self.predict_in_parts(dataset, windows, jobs))

    def predict_in_parts(
        self, data: Dataset, windows: bool = False, jobs: int | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the table of `predict`, one recording at a time."""
        data = undo_sensor_inference(data)
        clock, handle = data.clock, broadcast_value(self)
        tasks = (
            (handle, resampled._replace(recording=resampled.recording.without_samples()))
            for resampled in map(self.resample, data)
        )
        for decoded in map_tasks(Segmenter.decode, tasks, jobs):
            yield decoded.format_table(clock, windows)

    def resample(self, recording: Recording) -> ResampledRecording:
        """Return the model's channels of `recording`, relative to `reference` and at its rate."""
        check_sample_count([recording], self.recipe)
        return resample_recording(recording, self.recipe, self.reference)

    def decode(self, resampled: ResampledRecording) -> DecodedRecording:
        """Return the Viterbi path and the posterior probabilities of a result of `resample`."""
        values, lengths = resampled.values, resampled.segment_lengths
        return DecodedRecording(
            resampled=resampled,
            classes=self.classes,
            path=self.hmm.predict(values, lengths),
            probabilities=self.hmm.predict_proba(values, lengths),
        )

    def save(self, path: PathLike) -> None:
        """Write the model to a `.bouts` file, which holds only data, for `bouts.load`.

        Parameters
        ----------
        path : str or path
            The file to write. An existing file is replaced atomically.
        """
        assert self.hmm.chain_ and self.hmm.emissions_
        recipe = self.recipe.to_resolved_dict()
        arrays = self.hmm.chain_.to_arrays() | self.hmm.emissions_.to_arrays()
        write_model_archive(
            path, _SegmenterMetadata(recipe=recipe, reference=self.reference), arrays
        )


def restore_segmenter(
    path: PathLike, values: dict[str, Any], arrays: dict[str, Array]
) -> Segmenter:
    """Return the segmenter from the content of its file."""
    metadata = _SegmenterMetadata.parse(values, f"{path} is damaged")
    recipe = SegmentRecipe.parse(metadata.recipe, f"The recipe in {path}")
    with report_corruption(path):
        if not (recipe.rate_hz and recipe.channels and len(metadata.reference) in (0, 3)):
            raise ValueError("it lacks its rate or its channels")
        chain = Chain.from_arrays(arrays)
        family = FAMILIES[recipe.emission]
        emissions = Emissions.from_arrays(arrays, family, len(recipe.channels), chain.state_count)
        hmm = HMM.from_components(chain, emissions, recipe.emission)
    return Segmenter(recipe, metadata.reference, hmm)
