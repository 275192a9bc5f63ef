"""What a score counts: intervals of labelled time, or labelled windows."""

from dataclasses import dataclass, replace

import numpy as np

from bouts.core.arrays import Array, Bools, Ints
from bouts.core.durations import SECOND_NS
from bouts.data.labels import Labels
from bouts.data.window_table import WindowTable
from bouts.scoring.metrics import compute_confusion_matrix

NO_BOUT = "no_bout"  # the prediction for labelled time in a segment that gave no window


@dataclass(frozen=True, kw_only=True)
class ScoreItems:
    """Items with one true and one predicted label, in order of recording and time.

    An item that `is_covered` takes the prediction of its table row in `rows`. Any other is
    predicted as NO_BOUT, and its row only assigns it to a fold. `truth` indexes `labels`, which
    start with the table's and end with NO_BOUT. `spans` numbers the label spans. `weights` are
    seconds, or the integer 1 for windows.
    """

    labels: tuple[str, ...]
    rows: Ints
    recording: Ints
    spans: Ints
    truth: Ints
    weights: Array
    is_covered: Bools

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, indices: Array) -> "ScoreItems":
        """Return the items at the indices or the mask `indices`."""
        names = ("rows", "recording", "spans", "truth", "weights", "is_covered")
        return replace(self, **{name: getattr(self, name)[indices] for name in names})

    def select_rows(self, rows: Ints) -> "ScoreItems":
        """Return the items of the distinct table `rows`, with `rows` replaced by their indices."""
        indices = np.full(max(self.rows.max(initial=0), rows.max(initial=0)) + 1, -1)
        indices[rows] = np.arange(len(rows))
        return replace(self, rows=indices[self.rows]).select(indices[self.rows] >= 0)

    def get_predicted(self, predicted: Ints) -> Ints:
        """Return each item's predicted label, given that of each row."""
        return np.where(self.is_covered, predicted[self.rows], len(self.labels) - 1)

    def compute_confusion(self, predicted: Ints) -> Array:
        """Return the summed weights by true and predicted label, given the label of each row."""
        return compute_confusion_matrix(
            self.truth, self.get_predicted(predicted), len(self.labels), self.weights
        )


def collect_windows(table: WindowTable) -> ScoreItems:
    """Return one item for each headline row, with the label at its anchor."""
    rows = np.flatnonzero(table.is_headline)
    spans = _find_span_numbers(table.truth, table.split_by_recording(table.anchor_ns))[rows]
    # A detector's window may lie in no span, and then counts as a span of its own.
    spans = np.where(spans < 0, -1 - rows, spans)
    return ScoreItems(
        labels=(*table.labels, NO_BOUT),
        rows=rows,
        recording=table.recording[rows],
        spans=spans,
        truth=table.label[rows],
        weights=np.ones(len(rows), np.int64),
        is_covered=np.ones(len(rows), bool),
    )


def collect_labelled_time(table: WindowTable) -> ScoreItems:
    """Return the observed, labelled time, divided at the edges of spans and of rows."""
    starts, columns = [], []
    for index, (truth, observed) in enumerate(zip(table.truth, table.observed, strict=True)):
        rows = table.get_rows(index)
        covered = Labels(table.label_start_ns[rows], table.label_end_ns[rows], table.label[rows])
        tilings = (truth, observed, covered)
        edges_ns = np.unique(np.concatenate([ns for s in tilings for ns in (s.start_ns, s.end_ns)]))
        start_ns = edges_ns[:-1]
        is_scored = truth.find_span_indices(start_ns) >= 0
        is_scored &= observed.find_span_indices(start_ns) >= 0
        starts.append(start_ns := start_ns[is_scored])
        is_covered = covered.find_span_indices(start_ns) >= 0
        if len(covered):
            item_rows = (
                rows.start + np.maximum(covered.start_ns.searchsorted(start_ns, "right"), 1) - 1
            )
        else:
            item_rows = np.full(len(start_ns), _find_row_of_subject(table, index))
        columns.append((item_rows, is_covered, np.diff(edges_ns)[is_scored] / SECOND_NS))
    all_rows, is_covered, durations_s = map(np.concatenate, zip(*columns, strict=True))
    spans, names = _find_span_numbers(table.truth, starts), Labels.concatenate(table.truth).label
    labels = (*table.labels, *sorted(set(names[np.unique(spans)]) - set(table.labels)), NO_BOUT)
    indices = {name: index for index, name in enumerate(labels[:-1])}
    return ScoreItems(
        labels=labels,
        rows=all_rows,
        recording=np.repeat(np.arange(len(starts)), list(map(len, starts))),
        spans=spans,
        truth=np.array([indices.get(name, -1) for name in names], np.int64)[spans],
        weights=durations_s,
        is_covered=is_covered,
    )


def _find_span_numbers(truth: tuple[Labels, ...], times_ns: list[Ints]) -> Ints:
    """Return the index among all recordings' spans for the times of each recording, or -1."""
    offsets = np.cumsum([0, *map(len, truth)])
    indices = map(Labels.find_span_indices, truth, times_ns)
    pairs = zip(indices, offsets, strict=False)
    return np.concatenate([np.where(index < 0, -1, index + offset) for index, offset in pairs])


def _find_row_of_subject(table: WindowTable, recording_index: int) -> int:
    """Return a row near a recording that has none, from the same subject if possible."""
    row = min(table.get_rows(recording_index).start, len(table) - 1)
    is_same_subject = table.subject_of_recording == table.subject_of_recording[recording_index]
    if is_same_subject[table.recording[row]]:
        return int(row)
    subject_rows = np.flatnonzero(is_same_subject[table.recording])
    return int(subject_rows[-1] if len(subject_rows) else row)
