"""Keeping the windows of one burst in one fold."""

import numpy as np

from bouts.core.arrays import Ints
from bouts.data.bursts import find_clip_duration_ns, find_schedule
from bouts.data.window_table import WindowTable


def has_unordered_bursts(table: WindowTable) -> bool:
    """Return True if each recording is one undated burst, so that their order is no time."""
    is_dated = any(recording.clock.dated for recording in table.recordings)
    return not is_dated and find_clip_duration_ns(table.recordings) is not None


def align_burst_times(table: WindowTable) -> Ints:
    """Return each row's anchor or, in a recording of bursts, the start of its burst."""
    time_ns = table.anchor_ns.copy()
    is_clip = find_clip_duration_ns(table.recordings) is not None
    for index, observed in enumerate(table.observed):
        if len(observed) and (is_clip or find_schedule(observed.start_ns, observed.end_ns)):
            rows = table.get_rows(index)
            time_ns[rows] = observed.start_ns[_find_segments(table, index)]
    return time_ns


def assign_burst_folds(
    table: WindowTable, rows: Ints, count: int, seed: int, reference: WindowTable | None = None
) -> Ints:
    """Return a fold number for each of `rows`, by dealing out the shuffled bursts of each label.

    With `reference`, which has other windows of the same recordings, its bursts decide the folds.
    """
    keys = _get_burst_keys(table)[rows]
    known_keys, labels = keys, table.label[rows]
    if reference is not None:
        known_keys, labels = _get_burst_keys(reference), reference.label
    bursts, burst_indices = np.unique(known_keys, return_inverse=True)
    burst_labels = np.full(len(bursts), -1)
    np.maximum.at(burst_labels, burst_indices, labels)
    order = np.lexsort((np.random.default_rng(seed).random(len(bursts)), burst_labels))
    return (order.argsort() % count).take(bursts.searchsorted(keys), mode="clip")


def _find_segments(table: WindowTable, index: int) -> Ints:
    """Return the index of the observed segment of each row of the recording `index`."""
    anchor_ns = table.anchor_ns[table.get_rows(index)]
    return np.maximum(table.observed[index].start_ns.searchsorted(anchor_ns, "right") - 1, 0)


def _get_burst_keys(table: WindowTable) -> Ints:
    """Return a number for each row's segment, which is equal for copies of a recording."""
    digests = np.unique([recording.digest for recording in table.recordings], return_inverse=True)
    segments = [_find_segments(table, index) for index in range(len(table.recordings))]
    return digests[1][table.recording] << 32 | np.concatenate(segments)
