"""Matching of label rows to recordings, by their names or else by their times."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option
from bouts.core.text import join_names, normalize_name
from bouts.data.recordings import Recording
from bouts.readers.labels.sheet_columns import ID_WORDS, SUBJECT_WORDS, split_words
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions

_EXTENSION = re.compile(r"(\.[A-Za-z]\w{1,6})+$")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_SUBJECT_PREFIXES = SUBJECT_WORDS | {"p", "s", "id", "tag", "collar"}
# Names that differ only in such a number may still belong to one subject.
_SEQUENCE_NUMBER = re.compile(r"(?:day|week|part|session|trial|video|v)\W?_?\d|\d{6}|\d-\d\d-\d")
_OTHER_PARTY_WORDS = {"partner", "recipient", "receiver", "target", "neighbour", "neighbor", "with"}


def _make_name_key(name: str) -> str:
    return normalize_name(_EXTENSION.sub("", name.replace("\\", "/")))


def _split_tokens(name: str) -> tuple[str, ...]:
    """Split "Cow_07-b" into "cow", "7" and "b"."""
    return tuple(map(normalize_name, _TOKEN.findall(name)))


def _find_subject_numbers(name: str) -> dict[str, str]:
    """Return the numbers in `name` that identify a subject, by what precedes them.

    The whole name counts as one such number, unless it has a date or a sequence number.
    """
    tokens = _split_tokens(name)
    numbers = {
        word: number
        for word, number in pairwise(tokens)
        if word in _SUBJECT_PREFIXES and number.isdecimal()
    }
    if not numbers and not _SEQUENCE_NUMBER.search(name.casefold()):
        template = " ".join("#" if token.isdecimal() else token for token in tokens)
        numbers[template] = " ".join(tokens)
    return numbers


class RecordingMatcher:
    """Matches label rows to recordings by their recording and subject, or else by the file name.

    If several recordings match, their time ranges must distinguish them.
    """

    def __init__(
        self, recordings: list[Recording], files: list[Spans], options: ReadOptions
    ) -> None:
        self._recordings, self._has_one_file = recordings, len(files) == 1
        self._subject_numbers = [_find_subject_numbers(item.subject) for item in recordings]
        self._may_infer_subject = options.columns.get("subject") != "" and not options.tier
        self._by_tokens: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_subject: dict[str, list[int]] = defaultdict(list)
        for index, recording in enumerate(recordings):
            base_name = recording.name.rpartition("/")[2]
            for key in {_make_name_key(recording.name), _make_name_key(base_name)}:
                self._by_name[key].append(index)
            self._by_subject[normalize_name(recording.subject)].append(index)
            self._by_tokens[_split_tokens(recording.subject)].append(index)
        self._labelled_subjects = {
            normalize_name(name) for spans in files for name in spans.rows["subject"].unique()
        }
        self._are_files_named = any(self._match_file_name(spans) for spans in files)

    def describe_mismatch(self, spans: Spans) -> str | None:
        """Return a message if the file is named after a subject that has no recording."""
        names = set(spans.rows["recording"])
        has_own_names = len(names) > 1 or (names != {""} and not spans.is_from_tool)
        if has_own_names or (spans.rows["subject"] != "").any() or self._match_file_name(spans):
            return None
        if any(_make_name_key(name) in self._by_name for name in names):
            return None
        if self._find_subject_column(spans, spans.rows) is not None:
            return None
        if not self._are_files_named and self._list_compatible(
            spans.stem, spans.sheet_name, *names
        ):
            return None
        subjects = dict.fromkeys(recording.subject for recording in self._recordings)
        name = next((name for name in names if name), f"{spans.stem} {spans.sheet_name}".strip())
        return (
            f"{spans.display_name} was not used: it is named after {name!r}, and the recordings "
            f"are of {join_names(subjects, 4)}. Rename it, or give it a subject column."
        )

    def _match_file_name(self, spans: Spans) -> list[int]:
        """Return the recordings that the worksheet, or else the file, is named after."""
        sheet_matches = self._match_name(spans.sheet_name, spans) if spans.sheet_name else []
        return sheet_matches or self._match_name(spans.stem, spans)

    def _match_name(self, name: str, spans: Spans) -> list[int]:
        """Return the recordings whose name or subject is `name`, or a part of it."""
        key = _make_name_key(name)
        matches = self._by_name.get(key) or self._by_subject.get(key, [])
        if matches or (spans.rows["subject"] != "").any():
            return matches
        tokens = _split_tokens(key)
        parts = {tokens[i:j] for j in range(len(tokens) + 1) for i in range(j)}
        parts = {
            part
            for part in parts & self._by_tokens.keys()
            if part == tokens or (not part[0].isdecimal() and part[-1].isdecimal())
        }
        return self._by_tokens[parts.pop()] if len(parts) == 1 else []

    def _list_compatible(self, *names: str) -> list[int]:
        """Return the recordings that are not numbered as another subject, as cow8 is for cow7."""
        numbers = dict(item for name in names for item in _find_subject_numbers(name).items())
        return [
            index
            for index, other_numbers in enumerate(self._subject_numbers)
            if all(numbers.get(key, number) == number for key, number in other_numbers.items())
        ]

    def _find_subject_column(self, spans: Spans, rows: pl.DataFrame) -> pl.Series | None:
        """Return the values for `rows` of a tier or column that names the recordings' subjects."""
        if not self._may_infer_subject or not len(rows) or (rows["subject"] != "").any():
            return None
        columns = [values.forward_fill().gather(rows["row"]) for values in spans.other_columns]
        for values in (*columns, rows["tier"]):
            words = split_words(values.name)
            if values.has_nulls() or words & _OTHER_PARTY_WORDS:
                continue
            names = set(map(normalize_name, values.unique()))
            matches = names & self._by_subject.keys()
            # Numbers also match by chance, as a row counter does.
            is_identifier = words & ID_WORDS and len(names) < len(values)
            if matches and (is_identifier or not any(name.isdecimal() for name in matches)):
                return values
        return None

    def match_rows(
        self, spans: Spans, rows: pl.DataFrame
    ) -> Iterator[tuple[str, pl.DataFrame, list[int]]]:
        """Yield each group's subject, its rows, and the indices of the recordings it may label."""
        file_matches = self._match_file_name(spans)
        if (subject_column := self._find_subject_column(spans, rows)) is not None:
            rows = rows.with_columns(subject=subject_column)
        row_subjects = set(map(normalize_name, rows["subject"].unique()))
        if len(row_subjects) > 1 and _make_name_key(spans.stem) in row_subjects:
            file_matches = []  # the file is named after one of its several subjects
        rows_by_name = rows.partition_by("recording", as_dict=True)
        # An annotation tool's name for a file's only observation need not be the recording's.
        is_name_arbitrary = len(rows_by_name) == 1 and spans.is_from_tool
        for (name,), name_rows in rows_by_name.items():
            indices = self._by_name.get(_make_name_key(str(name)), []) if name else []
            if not indices and (not name or is_name_arbitrary):
                indices = file_matches
                if not indices and (name_rows["subject"] != "").any():
                    indices = list(range(len(self._recordings)))
                elif not indices and (self._has_one_file or spans.clock.dated):
                    indices = self._list_compatible(spans.stem, spans.sheet_name, str(name))
            groups = name_rows.partition_by("subject", as_dict=True)
            subjects = [str(subject) for (subject,) in groups if subject]
            for (subject,), group in groups.items():
                if subject:
                    matches = self._filter_by_subject(indices, str(subject), subjects, spans)
                elif subjects:  # rows without a subject are ignored if other rows have one
                    continue
                else:
                    matches = indices
                self._check_unambiguous(matches, spans)
                yield str(subject), group, matches

    def _filter_by_subject(
        self, indices: list[int], subject: str, file_subjects: list[str], spans: Spans
    ) -> list[int]:
        """Return the `indices` of `subject`, or else those of the recordings without a subject."""
        matches = self._by_subject.get(normalize_name(subject))
        matches = matches or self._by_tokens.get(_split_tokens(subject), [])
        if len(indices) != len(self._recordings):
            matches = [index for index in indices if index in matches]
        if matches:
            return matches
        compatible = set(self._list_compatible(subject))
        anonymous = [
            index
            for index in indices
            if not (recording := self._recordings[index]).has_subject
            and index in compatible
            and normalize_name(recording.subject) not in self._labelled_subjects
        ]
        if anonymous and len(file_subjects) > 1:
            if any(_split_tokens(name) in self._by_tokens for name in file_subjects):
                return []
            raise InputError(
                f"{spans.display_name} labels several subjects ({join_names(file_subjects)}), and "
                f"{self._recordings[anonymous[0]].display_name} has no subject. Give "
                f"{format_read_option('subject', subject)}, or take it from the path with "
                f"{format_read_option('pattern', '{subject}.csv')}."
            )
        return anonymous

    def _check_unambiguous(self, indices: list[int], spans: Spans) -> None:
        recordings = [self._recordings[index] for index in indices]
        for first, second in pairwise(sorted(recordings, key=lambda recording: recording.start_ns)):
            # Two sensors on one subject share dated labels, or any labels if their names are equal.
            may_share_labels = first.subject == second.subject and (
                spans.clock.dated or first.name == second.name
            )
            do_overlap = second.start_ns < first.end_ns - first.step_ns
            are_times_relative = first.clock.dated and not spans.clock.dated
            if not may_share_labels and (do_overlap or are_times_relative):
                raise InputError(
                    f"{spans.display_name} could label {first.display_name} or "
                    f"{second.display_name}. Give it a subject or recording column, or name it "
                    "after its recording."
                )
