"""Running a pipeline's window stages over a dataset, and collecting the window table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bouts.core.arrays import Array, Floats, Ints
from bouts.core.coverage import record_segments, report_exclusions
from bouts.core.errors import warn
from bouts.core.notes import make_list_note
from bouts.core.parallel import map_in_order
from bouts.core.progress import track_progress
from bouts.data.dataset import Dataset
from bouts.data.labels import Labels
from bouts.data.recordings import Recording
from bouts.data.window_table import AugmentedWindows, WindowTable
from bouts.pipeline.classifiers import ProgressCallback
from bouts.pipeline.pipeline import Pipeline
from bouts.scoring.detection import find_target_indices
from bouts.stage import Stage, StateChain
from bouts.tasks.non_wear import backdate_long_stillness
from bouts.windows.base import Segment, WindowBatch, WindowTimes


def replay_dataset(
    pipeline: Pipeline, data: Dataset, report_progress: ProgressCallback
) -> Iterator[tuple[int, WindowBatch]]:
    """Yield the windows of a prepared dataset, each batch with its recording's index.

    Recordings that give no window are reported in a warning, or in an InputError if all do.
    """
    problems = []
    names_by_warning: dict[str, dict[str, None]] = defaultdict(dict)
    stages = pipeline.window_stages
    for index, recording in enumerate(data):
        if problem := next(filter(None, (s.find_problem(recording) for s in stages)), None):
            problems.append((recording, problem))
            continue
        state = pipeline.create_window_state(recording)
        window_count = 0
        segments: list[tuple[int, int, bool]] = []
        batches = _replay_recording(pipeline, recording, state, report_progress)
        for batch in backdate_long_stillness(batches):
            window_count += len(batch)
            start_ns, end_ns = batch.segment.start_ns, batch.segment.end_ns
            if end_ns is not None:
                is_short = not window_count and _explain_no_windows(
                    stages, recording, end_ns - start_ns
                )
                segments.append((start_ns, end_ns, not is_short))
                window_count = 0
            yield index, batch
        for message, names in state.get_warnings().items():
            names_by_warning[message] |= dict.fromkeys(names)
        max_segment_ns = max((end_ns - start_ns for start_ns, end_ns, _ in segments), default=0)
        is_analysed = any(is_analysed for _, _, is_analysed in segments)
        if not is_analysed and (problem := _explain_no_windows(stages, recording, max_segment_ns)):
            problems.append((recording, problem))
        else:
            record_segments(
                recording, segments, state.count_invalid_rows() + state.count_late_rows()
            )
    report_exclusions(problems, len(data) - len(problems))
    for message, affected in names_by_warning.items():
        if affected:
            warn(make_list_note(f"{message}: ", affected, ".", 20))


def _explain_no_windows(
    stages: Sequence[Stage], recording: Recording, segment_ns: int
) -> str | None:
    """Return why a segment of `segment_ns` gave no window, or None if that is a valid result."""
    reasons = (stage.explain_no_windows(recording, segment_ns) for stage in stages)
    return next(filter(None, reasons), None)


def _replay_recording(
    pipeline: Pipeline, recording: Recording, state: StateChain, report_progress: ProgressCallback
) -> Iterator[WindowBatch]:
    for item, row_count in pipeline.input.read_items(recording):
        yield from state.push(item)
        report_progress(row_count)
    yield from state.close()


class _TablePart(NamedTuple):
    recording_index: int
    segment: Segment
    times: WindowTimes
    features: Floats
    columns: dict[str, Array]
    augmented: AugmentedWindows | None


def build_window_table(
    pipeline: Pipeline,
    data: Dataset,
    jobs: int | None,
    *,
    is_complete: bool = False,
    augmentation_seed: int | None = None,
) -> WindowTable:
    """Return the window table of a prepared dataset, for `Task.attach_labels` to label.

    Unless it `is_complete`, it has only the windows that the task needs. A complete table without
    augmentation does not depend on the labels, so they can be attached again after an edit.
    """
    pipeline = pipeline.adapt_to_dataset(data)
    task = pipeline.task
    truth = [task.get_truth(recording) for recording in data]
    target_spans = list(map(task.get_target_spans, data, truth))

    def extract_part(item: tuple[int, WindowBatch]) -> _TablePart:
        index, batch = item
        rows = np.arange(len(batch))
        if not is_complete:
            rows = rows[task.mask_needed_windows(truth[index], batch.times.anchor_ns)]
        times, augmented = batch.times.select(rows), None
        if augmentation_seed is not None:
            is_target = find_target_indices(target_spans[index], times.anchor_ns) >= 0
            copies = pipeline.windower.augment(batch, rows, is_target, [augmentation_seed, index])
            if copies:
                features = pipeline.extractor.extract(copies.samples, copies.start_indices)
                augmented = AugmentedWindows(copies.source_rows, features)
        features = pipeline.extractor.extract(batch.samples, batch.start_indices[rows])
        columns = {name: values[rows] for name, values in batch.columns.items()}
        return _TablePart(index, batch.segment, times, features, columns, augmented)

    with track_progress("Extracting features", data.row_count) as report_progress:
        batches = replay_dataset(pipeline, data, report_progress)
        parts = list(map_in_order(extract_part, batches, jobs))
    return _concatenate_parts(pipeline, data, parts)


def _concatenate_parts(pipeline: Pipeline, data: Dataset, parts: list[_TablePart]) -> WindowTable:
    """Join `parts`, which is emptied so that the features are not held in memory twice."""
    segments: list[list[tuple[int, int]]] = [[] for _ in data]
    segment_numbers = []
    for part in parts:
        segment_numbers.append(len(segments[part.recording_index]))
        if part.segment.end_ns is not None:
            segments[part.recording_index].append((part.segment.start_ns, part.segment.end_ns))
    counts = np.array([len(part.times) for part in parts])
    recording = np.repeat([part.recording_index for part in parts], counts)
    segment_start_ns = np.repeat([part.segment.start_ns for part in parts], counts)
    times = WindowTimes.concatenate([part.times for part in parts])
    columns = {k: np.concatenate([part.columns[k] for part in parts]) for k in parts[0].columns}
    source_rows: list[Ints] = [
        part.augmented.source_rows + offset
        for part, offset in zip(parts, counts.cumsum() - counts, strict=True)
        if part.augmented
    ]
    features = [part.features for part in parts]
    augmented_features = [part.augmented.features for part in parts if part.augmented]
    parts.clear()
    lookback_ns = sum(stage.lookback_ns for stage in pipeline.preprocessors)
    row_count, segment = len(recording), np.repeat(segment_numbers, counts)
    observed = tuple(map(_convert_to_spans, segments))
    first_segments = np.cumsum([0, *map(len, observed)])
    label_start_ns, label_end_ns = _tile_segments(
        times.label_start_ns, first_segments[recording] + segment, Labels.concatenate(observed)
    )
    return WindowTable(
        recording=recording,
        segment=segment,
        start_ns=times.start_ns,
        end_ns=times.end_ns,
        anchor_ns=times.anchor_ns,
        label_start_ns=label_start_ns,
        label_end_ns=label_end_ns,
        context_start_ns=np.maximum(times.context_start_ns - lookback_ns, segment_start_ns),
        decided_ns=times.decided_ns,
        features=_concatenate_and_clear(features),
        feature_names=pipeline.extractor.feature_names,
        columns=columns,
        recordings=data.recordings,
        observed=observed,
        has_independent_subjects=pipeline.input.HAS_INDEPENDENT_SUBJECTS,
        augmented=(
            AugmentedWindows(
                np.concatenate(source_rows), _concatenate_and_clear(augmented_features)
            )
            if source_rows
            else None
        ),
        label=np.full(row_count, -1),
        weight=np.ones(row_count),
        is_scored=np.zeros(row_count, bool),
        is_headline=np.zeros(row_count, bool),
    )


def _tile_segments(start_ns: Ints, segment: Ints, segments: Labels) -> tuple[Ints, Ints]:
    """Extend each row to the next one, and a segment's outer rows to its edges, as bouts do."""
    start_ns = np.where(np.diff(segment, prepend=-1) != 0, segments.start_ns[segment], start_ns)
    is_last = np.diff(segment, append=-1) != 0
    return start_ns, np.where(is_last, segments.end_ns[segment], np.roll(start_ns, -1))


def _concatenate_and_clear(arrays: list[Floats]) -> Floats:
    result = np.concatenate(arrays)
    arrays.clear()
    return result


def _convert_to_spans(segments: list[tuple[int, int]]) -> Labels:
    start_ns, end_ns = np.array(segments, np.int64).reshape(-1, 2).T
    return Labels(start_ns, end_ns, np.full(len(segments), "observed", object))
