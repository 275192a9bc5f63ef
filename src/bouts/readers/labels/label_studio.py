"""Label Studio's exports of time series, audio and video segments: JSON, JSON-MIN, CSV and TSV."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import polars as pl

from bouts.core.errors import InputError
from bouts.readers.files import File
from bouts.readers.labels.parsing import RawSpan, parse_raw_spans
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions

Task = dict[str, Any]
_SERIES_KEY, _MEDIA_KEY = "timeserieslabels", "labels"
_MEDIA_REGION = re.compile(rb'"channel"+: ?\d+,\s*"+labels"')
_FILE_NAME = re.compile(r"([^/\\=?&]+\.[A-Za-z]\w{1,6})(?:[?&#]|$)")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".parquet")


def read_label_studio(file: File, options: ReadOptions) -> Spans | None:
    """Read an export. The times of a time series are values of the data's time column."""
    head = file.head.replace(b"\0", b"") if b"\0" in file.head[:8] else file.head
    is_series = _SERIES_KEY.encode() in head
    if not file.encoding or not (is_series or (b'labels"' in head and _MEDIA_REGION.search(head))):
        return None
    try:
        tasks = _load_tasks(file.read_text().lstrip("\ufeff \t\r\n"))
        # JSON-MIN and CSV have a row for each annotation, with the ID of its task.
        last_tasks = {task.get("id", f"#{index}"): task for index, task in enumerate(tasks)}
        raw_spans = [span for task in last_tasks.values() for span in _extract_task_spans(task)]
    except (
        ValueError, LookupError, TypeError, AttributeError, RecursionError,
        pl.exceptions.PolarsError,
    ) as error:  # fmt: skip
        raise InputError(
            f"{file.display_name} is not a complete Label Studio export: {error!r}."
        ) from None
    spans = parse_raw_spans(file.display_name, raw_spans, None if is_series else "s", options)
    spans.may_be_rows = is_series
    if len(last_tasks) < len(tasks) or any(len(_list_annotations(task)) > 1 for task in tasks):
        spans.notes.append(
            f"{file.display_name}: of a task's several annotations, the last was taken."
        )
    return spans


def _load_tasks(text: str) -> list[Task]:
    if text.startswith(("[", "{")):
        content = json.loads(text)
        return content if isinstance(content, list) else [content]
    separator = max(",\t;", key=text.partition("\n")[0].count)
    frame = pl.read_csv(text.encode(), separator=separator, infer_schema=False)
    return [
        {
            name: json.loads(cell) if re.match(r"\[\s*\{", cell) else cell
            for name, cell in row.items()
            if cell
        }
        for row in frame.iter_rows(named=True)
    ]


def _list_annotations(task: Task) -> list[dict[str, Any]]:
    # Early versions of Label Studio use the key "completions".
    annotations = task.get("annotations") or task.get("completions") or []
    return [annotation for annotation in annotations if not annotation.get("was_cancelled")]


def _iter_regions(task: Task) -> Iterator[tuple[Any, str]]:
    """Yield each value that may be a labelled region, and the name of its control."""
    if annotations := _list_annotations(task):
        for result in annotations[-1]["result"]:
            yield result.get("value"), result.get("from_name", "")
    # JSON-MIN and CSV list the regions directly, under the name of their control.
    for control_name, value in task.items():
        if isinstance(value, list):
            yield from ((region, control_name) for region in value)


def _extract_task_spans(task: Task) -> list[RawSpan]:
    recording = _get_recording_name(task)
    return [
        RawSpan(str(region["start"]), str(region["end"]), str(label), "", recording, str(tier))
        for region, tier in _iter_regions(task)
        if isinstance(region, dict) and "start" in region and "text" not in region
        for label in region.get(_SERIES_KEY) or region.get(_MEDIA_KEY) or ()
    ]


def _get_recording_name(task: Task) -> str:
    """Return the stem of the task's table, or else of its media, without an upload's prefix."""
    paths = [
        PurePosixPath(match[1])
        for name, value in task.get("data", task).items()
        if isinstance(value, str)
        and name != "annotator"  # an email address
        and (match := _FILE_NAME.search(unquote(value[:2000])))
    ]
    paths.sort(key=lambda path: path.suffix.lower() not in _TABLE_SUFFIXES)
    return re.sub(r"^[0-9a-f]{8}-", "", paths[0].stem) if paths else ""
