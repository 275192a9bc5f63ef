"""Terminal output: results go to standard output, and all other messages to standard error."""

import json
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bouts.core.coverage import get_coverage
from bouts.core.errors import InputWarning, name_write_errors
from bouts.core.notes import expand_notes
from bouts.core.operation import flush_reports

if TYPE_CHECKING:
    import polars as pl

    from bouts.scoring.scores import Scores

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_MAX_RECORDED_NOTES = 10_000  # bounds the memory of a long-running service

# The notes and warnings of the current command. One message can arrive as both, or once per fold.
_printed_notes: dict[str, None] = {}


def _escape_control_characters(text: str) -> str:
    """Prevent a label or a file name from injecting terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


@contextmanager
def _write_to_stdout() -> Iterator[None]:
    """Flush on exit, so that a failed write raises an error here that names standard output."""
    with name_write_errors("standard output"):
        yield
        sys.stdout.flush()


def print_lines(*lines: str) -> None:
    """Print `lines` to standard output."""
    with _write_to_stdout():
        for line in lines:
            print(_escape_control_characters(line))


def print_to_stderr(*lines: str) -> None:
    """Print `lines` to standard error."""
    for line in lines:
        print(_escape_control_characters(line), file=sys.stderr)


def take_new_notes(notes: Iterable[str]) -> list[str]:
    """Return the `notes` that this command has not printed yet, and record them as printed."""
    new_notes = [note for note in dict.fromkeys(notes) if note not in _printed_notes]
    if len(_printed_notes) < _MAX_RECORDED_NOTES:
        _printed_notes.update(dict.fromkeys(new_notes))
    return new_notes


@contextmanager
def print_warnings() -> Iterator[None]:
    """Print each distinct warning once, without its source location, inside this context."""

    def print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        # `str` would drop the complete text of an abridged note.
        if take_new_notes([message.args[0] if isinstance(message, InputWarning) else str(message)]):
            print_to_stderr(f"Warning: {message}")

    _printed_notes.clear()
    with warnings.catch_warnings(action="always", category=InputWarning):
        warnings.showwarning = print_warning
        yield


def print_coverage() -> None:
    """Print what was not analysed to standard error, unless that has been printed."""
    print_to_stderr(*take_new_notes(get_coverage().format_notes()))


def print_paths(**paths: Path | None) -> None:
    """Write the pending reports, then print a line such as `Report: m.html` for each path."""
    flush_reports()
    print_coverage()
    print_lines(*(f"{name.title()}: {path}" for name, path in paths.items() if path))


def print_json(values: Mapping[str, Any], **paths: Path | None) -> None:
    """Write the pending reports, then print `values` and `paths` as one JSON object.

    Its `notes` also get every note and warning of the command, and `coverage` is added if
    anything was not analysed.
    """
    flush_reports()
    coverage = get_coverage()
    notes = [*values.get("notes", ()), *_printed_notes, *coverage.format_notes()]
    values = {**values, "notes": expand_notes(notes)}
    if coverage.format_notes():
        values["coverage"] = coverage.to_dict()
    print_plain_json(values | {name: path and str(path) for name, path in paths.items()})


def print_plain_json(values: Mapping[str, Any]) -> None:
    """Print exactly `values` as one JSON object, with times in ISO 8601."""
    text = json.dumps(values, indent=1, allow_nan=False, default=lambda time: time.isoformat())
    with _write_to_stdout():
        print(text)


def print_csv(frames: Iterator["pl.DataFrame"]) -> None:
    """Print `frames` as one CSV table."""
    from bouts.core.output import write_csv

    with _write_to_stdout():
        write_csv(sys.stdout.buffer, frames)


def print_table(rows: Sequence[Sequence[str]], text_column_count: int = 1) -> None:
    """Print `rows`, with the first `text_column_count` columns aligned left and the rest right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(widths[index]) if index < text_column_count else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        )
        print_lines("  ".join(cells).rstrip())


def format_cell(value: float | None, format_spec: str) -> str:
    """Return a table cell, which is empty for None."""
    return "" if value is None else format(value, format_spec)


def print_scores(scores: "Scores") -> None:
    """Print the summary, the per-class table and the notes of `scores`."""
    from bouts.scoring.wording import grade_labels

    metrics, grades = ("f1", "precision", "recall", "specificity"), grade_labels(scores)
    print_lines(*scores.format_summary(), "")
    if scores.events:
        print_lines("By window:")
    rows = [
        [label, *(f"{values[metric]:.3f}" for metric in metrics), f"{values['windows']:,}"]
        for label, values in scores.per_class.items()
    ]
    header = ["label", "F1", *metrics[1:], "windows"]
    if grades:
        header, rows = [*header, "judgement"], [[*row, grades[row[0]]] for row in rows]
    print_table([header, *rows])
    if notes := take_new_notes(scores.notes):
        print_lines("", *notes)
