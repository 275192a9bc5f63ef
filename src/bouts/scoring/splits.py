"""Dividing a window table into folds without leakage."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from bouts.core.arrays import Array, Bools, Ints
from bouts.core.errors import InputError
from bouts.core.remedies import format_argument, format_column_option, format_read_option
from bouts.core.text import format_count, join_names, make_natural_key
from bouts.data.labels import UNLABELLED, Labels
from bouts.data.recordings import Recording
from bouts.data.window_table import WindowTable
from bouts.scoring.burst_folds import align_burst_times, assign_burst_folds, has_unordered_bursts

DEFAULT_FOLD_COUNT = 5
_MAX_COLUMN_FOLDS = 100
_SPLIT_PATTERN = (
    r"(subject|burst|shuffled)(:([2-9]|[1-9]\d{1,5}))?|time(:0?\.0*[1-9]\d*)?|column:.+"
)
_UNSEEN_SUBJECTS_CLAIM = "on subjects that the model never saw"
_LATER_TIME_CLAIM = "on later time of the same subjects"

ColumnReader = Callable[[str, Sequence[Recording]], list[Labels]]


@runtime_checkable
class Splitter(Protocol):
    """A scikit-learn cross-validation splitter, such as `GroupKFold`."""

    def split(self, X: Any, y: Any, groups: Any) -> Iterable[tuple[Ints, Ints]]:
        """Yield the training and test indices of each fold."""

    def get_n_splits(self, X: Any, y: Any, groups: Any) -> int:
        """Return the number of folds."""


SplitLike = str | Splitter | None


class Fold(NamedTuple):
    """Rows of a window table. Training rows are labelled; test rows need not be.

    If the test rows are scattered, smoothing runs over `context_rows`, which include them.
    """

    held_out: str
    train: Ints
    test: Ints
    purged_count: int = 0
    number: int = 0
    context_rows: Ints | None = None


class Split(NamedTuple):
    """Folds, with `claim`, which ends the sentence "Macro F1 is 0.9", and their `method`.

    In a split that `is_forward`, each fold trains only on the time before its test rows.
    """

    name: str
    claim: str
    method: str
    folds: list[Fold]
    is_leakage_free: bool = True
    is_forward: bool = False


def check_split(split: object) -> None:
    """Raise InputError unless `split` is None, a split's name or a scikit-learn splitter."""
    is_name = isinstance(split, str) and re.fullmatch(_SPLIT_PATTERN, split)
    is_splitter = isinstance(split, Splitter) and not isinstance(split, type)
    if not (split is None or is_name or is_splitter):
        raise InputError(
            f"{split!r} is not a split. Use subject, subject:N, time, time:0.7, burst, "
            "column:NAME or shuffled."
        )


def make_split(
    table: WindowTable,
    split: SplitLike,
    seed: int,
    read_column: ColumnReader,
    reference: WindowTable | None = None,
) -> Split:
    """Return the folds of `split`: by default by subject, or forward in time for one subject.

    The folds hold the same subjects, times or column values as they would in `reference`, which
    has other windows of the same recordings.
    """
    check_split(split)
    reference = table if reference is None else reference
    if isinstance(split, Splitter):
        result = _split_by_splitter(table, reference, split)
    else:
        result = _split_by_name(table, reference, split, seed, read_column)
    folds = [
        fold._replace(number=number)
        for number, fold in enumerate(result.folds)
        if len(fold.train) and table.is_scored[fold.test].any()
    ]
    if not folds:
        raise InputError(
            f"There is too little labelled data for the split {result.name!r}: no window is left "
            "to train on, or to test, once those that overlap are purged. Record more, or train "
            f"with {format_argument('evaluate', False)}."
        )
    return result._replace(folds=folds)


def make_inner_folds(table: WindowTable, rows: Ints, count: int = DEFAULT_FOLD_COUNT) -> list[Fold]:
    """Return folds within the training `rows`: by subject, by burst or by blocks of time."""
    groups = get_subject_groups(table, rows)
    numbers = np.full(len(table), -1)
    if groups.any() and table.has_independent_subjects:
        numbers[rows] = groups % count
    elif has_unordered_bursts(table):
        numbers[rows] = assign_burst_folds(table, rows, count, seed=0)
    else:
        ordered = rows[np.argsort(table.anchor_ns[rows], kind="stable")] if groups.any() else rows
        numbers[ordered] = np.arange(len(rows)) * count // len(rows)
    folds = (
        _make_purged_fold(table, "", (numbers >= 0) & (numbers != number), numbers == number)
        for number in range(count)
    )
    return [
        fold._replace(context_rows=table.add_unlabelled_rows(fold.test))
        for fold in folds
        if len(fold.train) and len(fold.test)
    ]


def get_subject_groups(table: WindowTable, rows: Ints) -> Ints:
    """Return the subject group of each of `rows`, numbered consecutively from 0."""
    return np.unique(_group_subjects(table)[rows], return_inverse=True)[1]


def _group_subjects(table: WindowTable) -> Ints:
    """Return each row's subject index; subjects who share a copy of a recording get the same."""
    groups = np.arange(len(table.subjects))
    subject_by_digest: dict[str, int] = {}
    for recording, subject in zip(table.recordings, table.subject_of_recording, strict=True):
        other = subject_by_digest.setdefault(recording.digest, subject)
        if groups[subject] != groups[other]:
            groups[groups == groups[subject]] = groups[other]
    return groups[table.subject]


def _split_by_name(
    table: WindowTable, reference: WindowTable, name: str | None, seed: int, read: ColumnReader
) -> Split:
    has_several = len(np.unique(_group_subjects(reference)[reference.label >= 0])) > 1
    default = "burst" if has_unordered_bursts(reference) else "time"
    default = "subject" if has_several and table.has_independent_subjects else default
    kind, _, detail = (name or default).partition(":")
    if kind == "time":
        return _split_forward(table, reference, float(detail) if detail else None)
    if kind == "column":
        return _split_by_column(table, reference, detail, read)
    if kind == "burst":
        return _split_by_burst(table, reference, seed, int(detail or DEFAULT_FOLD_COUNT))
    if kind == "shuffled":
        return _split_shuffled(table, seed, int(detail or DEFAULT_FOLD_COUNT))
    if not has_several:
        raise InputError(
            "A split by subject needs two subjects with different, labelled recordings. Name their "
            f"column with {format_column_option('subject')}, or use "
            f"{format_argument('split', 'time')}."
        )
    return _split_by_subject(table, reference, int(detail or DEFAULT_FOLD_COUNT))


def _split_by_subject(table: WindowTable, reference: WindowTable, fold_count: int) -> Split:
    scored_groups = np.unique(_group_subjects(reference)[reference.is_scored])
    ordered = sorted(scored_groups, key=lambda group: make_natural_key(table.subjects[group]))
    groups = _group_subjects(table)
    masks = (np.isin(groups, ordered[i::fold_count]) for i in range(min(fold_count, len(ordered))))
    folds = [_make_subject_fold(table, ~is_test, is_test) for is_test in masks]
    if all(recording.has_subject for recording in table.recordings):
        method = (
            f"The {len(ordered)} subjects were divided into {len(folds)} folds, and each fold was "
            "scored by a model fitted on the others."
        )
        return Split("subject", _UNSEEN_SUBJECTS_CLAIM, method, folds)
    method = (
        f"The data does not name its subjects, so whole files were held out in {len(folds)} folds. "
        "If one person made several files, this says nothing about the next person: name the "
        f"subjects, as in {format_read_option('pattern', '{subject}_{trial}.csv')}."
    )
    return Split("recording", "on files that the model never saw", method, folds)


def _make_subject_fold(table: WindowTable, may_train: Bools, is_test: Bools) -> Fold:
    names = (table.subjects[index] for index in np.unique(table.subject[is_test]))
    held_out = join_names(sorted(names, key=make_natural_key), 30)
    return _make_purged_fold(table, held_out, may_train, is_test)


def _split_by_burst(table: WindowTable, reference: WindowTable, seed: int, count: int) -> Split:
    numbers = assign_burst_folds(table, np.arange(len(table)), count, seed, reference)
    folds = [
        _make_purged_fold(table, f"bursts, fold {n + 1}", numbers != n, numbers == n)
        for n in range(count)
    ]
    method = (
        f"Whole bursts were divided at random into {count} folds, with each label in proportion. "
        "This says nothing about another animal or day: to hold those out, name the subjects."
    )
    return Split("burst", "on bursts that the model never saw", method, folds)


def _split_forward(table: WindowTable, reference: WindowTable, fraction: float | None) -> Split:
    position = _compute_time_fractions(table, reference)
    block_count = DEFAULT_FOLD_COUNT + 1
    edges = [fraction, 1.0] if fraction else [(i + 1) / block_count for i in range(block_count)]
    folds = []
    for start, end in pairwise(edges):
        is_test = (position >= start) & ((position < end) | (end == 1))
        held_out = f"{start:.0%} to {end:.0%} of the labelled time"
        folds.append(_make_purged_fold(table, held_out, position < start, is_test))
    method = (
        "Each block of time was scored by a model fitted only on what came before it. Training "
        "windows that share samples or context with it were purged."
    )
    name = f"time:{fraction:g}" if fraction else "time"
    return Split(name, _LATER_TIME_CLAIM, method, folds, is_forward=True)


def _compute_time_fractions(table: WindowTable, reference: WindowTable) -> Array:
    """Return the fraction of the reference's headline windows that precede each row."""
    timeline, time_ns = _get_timelines(table)
    reference_timeline, reference_ns = _get_timelines(reference)
    fractions = np.zeros(len(table))
    for rows in _group_rows(timeline):
        is_counted = (reference_timeline == timeline[rows[0]]) & reference.is_headline
        counted_ns = np.sort(reference_ns[is_counted])
        fractions[rows] = counted_ns.searchsorted(time_ns[rows]) / max(len(counted_ns), 1)
    return fractions


def _get_timelines(table: WindowTable) -> tuple[Ints, Ints]:
    """Return each row's timeline and time on it.

    Dated recordings share the calendar. Otherwise each subject has a timeline, on which their
    recordings lie end to end in the order read. The rows of one burst have the same time.
    """
    anchor_ns = align_burst_times(table)
    if all(recording.clock.dated for recording in table.recordings):
        return np.zeros(len(table), int), anchor_ns
    start_ns, end_ns = np.array([(r.start_ns, r.end_ns) for r in table.recordings]).T
    shift_ns = np.cumsum(end_ns - start_ns) - end_ns
    return table.subject, anchor_ns + shift_ns[table.recording]


def _split_by_column(
    table: WindowTable, reference: WindowTable, name: str, read_column: ColumnReader
) -> Split:
    is_metadata = name in ("subject", "recording")
    spans = [] if is_metadata else read_column(name, table.recordings)

    def get_values(windows: WindowTable) -> Array:
        if is_metadata:
            names = [r.subject if name == "subject" else r.name for r in windows.recordings]
            return np.array(names, object)[windows.recording]
        anchors = windows.split_by_recording(windows.anchor_ns)
        return np.concatenate(list(map(Labels.get_labels_at, spans, anchors)))

    labelled_values = set(get_values(reference)[reference.label >= 0]) - {UNLABELLED}
    distinct = sorted(labelled_values, key=make_natural_key)
    if len(distinct) < 2:
        raise InputError(
            f"The column {name!r} needs two values or more on labelled rows to split by."
        )
    count = len(distinct) if len(distinct) <= _MAX_COLUMN_FOLDS else DEFAULT_FOLD_COUNT
    fold_by_value = {value: index % count for index, value in enumerate(distinct)}
    numbers = np.array([fold_by_value.get(value, -1) for value in get_values(table)])
    folds = [
        _make_purged_fold(
            table, f"{name} {join_names(distinct[n::count])}", numbers != n, numbers == n
        )
        for n in range(count)
    ]
    groups = _group_subjects(table)
    if any(np.intersect1d(groups[fold.train], groups[fold.test]).size for fold in folds):
        claim = f"on held-out values of {name!r}, of subjects that the model also trained on"
    else:
        claim = f"on held-out values of {name!r}, and subjects unseen"
    method = (
        f"The values of {name!r} were held out in {format_count(count, 'fold')}, overlaps purged."
    )
    return Split(f"column:{name}", claim, method, folds)


def _split_shuffled(table: WindowTable, seed: int, fold_count: int) -> Split:
    numbers = np.random.default_rng(seed).permutation(len(table)) % fold_count
    folds = [
        Fold(
            "random windows",
            np.flatnonzero((numbers != number) & (table.label >= 0)),
            np.flatnonzero(numbers == number),
            context_rows=np.arange(len(table)),
        )
        for number in range(fold_count)
    ]
    method = (
        "Windows were assigned to folds at random, as many papers do. Each one's overlapping "
        "neighbours were trained on, so this score will not hold on new data."
    )
    claim = "on shuffled windows, which inflates it"
    return Split("shuffled", claim, method, folds, is_leakage_free=False)


def _split_by_splitter(table: WindowTable, reference: WindowTable, splitter: Splitter) -> Split:
    """Apply `splitter` to the labelled rows, with subjects as groups, and check it for leakage.

    A row that several folds test is scored in the first.
    """
    name = type(splitter).__name__
    groups, reference_groups = _group_subjects(table), _group_subjects(reference)
    pairs = _run_splitter(reference, splitter)
    group_pairs = [[np.unique(reference_groups[rows]) for rows in pair] for pair in pairs]
    is_tested, folds = np.zeros(len(table), bool), []
    if not any(np.intersect1d(train, test).size for train, test in group_pairs):
        for train, test in group_pairs:
            is_test = np.isin(groups, test) & ~is_tested
            folds.append(_make_subject_fold(table, np.isin(groups, train), is_test))
            is_tested |= is_test
        has_subjects = all(recording.has_subject for recording in table.recordings)
        claim = _UNSEEN_SUBJECTS_CLAIM if has_subjects else "on files that the model never saw"
        return Split(name, claim, f"{name} made {format_count(len(folds), 'fold')}.", folds)
    pairs = pairs if reference is table else _run_splitter(table, splitter)
    timeline, time_ns = _get_timelines(table)
    is_forward = not np.ptp(timeline) and all(
        time_ns[train].max() < time_ns[test].min() for train, test in pairs
    )
    for number, (train, test) in enumerate(pairs, 1):
        may_train, is_test = np.zeros((2, len(table)), bool)
        may_train[train], is_test[table.add_unlabelled_rows(test)] = True, True
        is_test &= ~is_tested
        is_tested |= is_test
        if is_forward:
            folds.append(_make_purged_fold(table, f"fold {number}", may_train, is_test))
        else:
            test = np.flatnonzero(is_test)
            folds.append(Fold(f"fold {number}", train, test, context_rows=np.arange(len(table))))
    if is_forward:
        method = f"{name} made folds that run forward in time, and overlaps were purged."
        return Split(name, _LATER_TIME_CLAIM, method, folds, is_forward=True)
    method = (
        f"{name} made folds that train on windows of the subjects that they test, so this score "
        "will not hold on new data."
    )
    claim = f"on folds of {name} that share subjects, which inflates it"
    return Split(name, claim, method, folds, is_leakage_free=False)


def _run_splitter(table: WindowTable, splitter: Splitter) -> list[tuple[Ints, Ints]]:
    """Return the table rows of each fold's training and test set."""
    rows = np.flatnonzero(table.label >= 0)
    labels = np.array(table.classes)[table.label[rows]]
    groups = np.array(table.subjects)[_group_subjects(table)[rows]]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            pairs = list(splitter.split(table.features[rows], labels, groups))
    except ValueError as error:
        raise InputError(f"split={splitter!r} cannot divide this data: {error}") from None
    return [(np.sort(rows[train]), np.sort(rows[test])) for train, test in pairs]


def _group_rows(keys: Ints) -> list[Ints]:
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _make_purged_fold(table: WindowTable, held_out: str, may_train: Bools, is_test: Bools) -> Fold:
    """Return a fold without the training rows whose input overlaps that of a test row."""
    may_train = may_train & (table.label >= 0)
    from_ns, until_ns = table.context_start_ns, np.maximum(table.decided_ns, table.anchor_ns)
    # A subject's dated recordings share a clock, so two devices may have recorded the same time.
    is_dated = np.array([recording.clock.dated for recording in table.recordings])[table.recording]
    is_train = may_train.copy()
    for rows in _group_rows(np.where(is_dated, ~table.subject, table.recording)):
        test, train = rows[is_test[rows]], rows[may_train[rows]]
        if len(test) and len(train):
            test = test[np.argsort(from_ns[test])]
            started_count = from_ns[test].searchsorted(until_ns[train], "right")
            test_until_ns = np.maximum.accumulate(until_ns[test])[started_count - 1]
            is_train[train] = (started_count == 0) | (test_until_ns < from_ns[train])
    purged_count = int(may_train.sum() - is_train.sum())
    return Fold(held_out, np.flatnonzero(is_train), np.flatnonzero(is_test), purged_count)
