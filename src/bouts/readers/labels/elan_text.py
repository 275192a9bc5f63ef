"""ELAN's tab-delimited and CSV exports, with a column per tier or a row per annotation.

An export has two or three of begin, end and duration, each in one to four notations.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise, product
from typing import NamedTuple

from bouts.core.durations import UNIT_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_column_option
from bouts.readers.files import File
from bouts.readers.labels.parsing import RawSpan, parse_raw_spans
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions
from bouts.readers.tables.header import split_line

# The notations, in the order of their columns.
_NOTATIONS = {
    "hh:mm:ss.ms": re.compile(r"\d+:\d\d:\d\d[.,]\d+"),
    "ss.msec": re.compile(r"\d+([.,]\d+)?"),
    "msec": re.compile(r"\d+"),
    "timecode": re.compile(r"\d+:\d\d:\d\d[:;]\d\d"),
}
_FRAME_RATES_HZ = {"PAL": 25, "NTSC": 30, "PAL-50": 50}
_TIME_HEADING = re.compile(r"(Begin Time|End Time|Duration) - (.+)")
_FILE_HEADINGS = ("File", "File Path")
_DOCUMENT_NAME = re.compile(r"(?i)([^#/\\]+)\.eaf$")
_SEPARATORS = "\t;,"
_TOLERANCE_MS = 2
_DETECTION_ROW_COUNT = 50


class _Row(NamedTuple):
    """A line's cells, and the document that the nearest line above it names."""

    number: int
    cells: list[str]
    document: str


class _RowLayout(NamedTuple):
    """The columns of an export without a header: names, then times, then the label."""

    name_count: int  # the tier and the participant are optional
    notations: tuple[str, ...]
    field_count: int

    @property
    def label_index(self) -> int:
        return self.name_count + len(self.notations) * self.field_count

    @property
    def is_redundant(self) -> bool:
        """Whether the times of a row must agree with each other, which identifies the format."""
        return len(self.notations) * self.field_count > 2

    def get_fields(self, cells: list[str]) -> list[str]:
        """Return the times in the first notation."""
        return cells[self.name_count : self.label_index : len(self.notations)]

    def matches(self, cells: list[str]) -> bool:
        if len(cells) <= self.label_index:
            return False
        times = list(zip(cells[self.name_count :], self.notations * self.field_count, strict=False))
        if not all(_NOTATIONS[notation].fullmatch(cell) for cell, notation in times):
            return False
        values = [_to_milliseconds(cell, name) for cell, name in times if name != "timecode"]
        if not (step := len(values) // self.field_count):
            return True
        errors = [value - values[index - index % step] for index, value in enumerate(values)]
        if self.field_count == 3:
            errors.append(values[0] + values[2 * step] - values[step])
        return all(abs(error) <= _TOLERANCE_MS for error in errors)


# The layouts that explain the most columns are first. Integers are msec rather than ss.msec.
_ROW_LAYOUTS = sorted(
    (
        _RowLayout(name_count, notations, field_count)
        for count in range(1, len(_NOTATIONS) + 1)
        for notations in combinations(_NOTATIONS, count)
        for name_count, field_count in product(range(3), (2, 3))
    ),
    key=lambda layout: (-layout.label_index, layout.name_count, "ss.msec" in layout.notations),
)


def read_elan_text(file: File, options: ReadOptions) -> Spans | None:
    for separator in _SEPARATORS:
        rows = _iter_rows(file.head_lines[:_DETECTION_ROW_COUNT], separator)
        if not (first_row := next(rows, None)) or len(first_row.cells) < 3:
            continue
        if _TIME_HEADING.fullmatch(first_row.cells[0]):
            return _read_tier_columns(file, separator, options)
        is_quoted = file.head_lines[first_row.number - 1].startswith('"')
        if _find_layout([first_row], separator == "\t" or is_quoted, is_sample=True):
            sample = [first_row, *rows]
            if _find_layout(sample, separator == "\t" or is_quoted):
                return _read_annotation_rows(file, separator, options)
    return None


def _iter_rows(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    """Yield the rows, without the lines that name a document or its media."""
    document = ""
    for number, line in enumerate(lines, 1):
        cells = split_line(line, separator)
        filled_cells = list(filter(None, cells))
        if len(filled_cells) == 1 and (match := _DOCUMENT_NAME.search(filled_cells[0])):
            document = match[1]
        elif filled_cells and not filled_cells[0].startswith("#"):
            yield _Row(number, cells, document)


def _to_milliseconds(cell: str, notation: str, frame_rate_hz: int = 25) -> int:
    if notation == "msec":
        return int(cell)
    fields = [float(field) for field in re.split("[:;]", cell.replace(",", "."))]
    seconds = fields.pop() / frame_rate_hz if notation == "timecode" else 0.0
    seconds += sum(field * 60**power for power, field in enumerate(reversed(fields)))
    return round(1000 * seconds)


def _find_layout(rows: list[_Row], is_native: bool, is_sample: bool = False) -> _RowLayout | None:
    """Return the layout of all `rows`, or None if they may be a table of another format.

    `is_native` is whether the separator and the quotes are ELAN's own.
    """
    if not any(cell[:1].isdecimal() for cell in rows[0].cells[:3]):
        return None
    for layout in _ROW_LAYOUTS:
        if not all(layout.matches(row.cells) for row in rows):
            continue
        if is_sample:
            return layout
        # A letter in a label distinguishes the rows from those of a signal without a header.
        labels = (row.cells[layout.label_index] for row in rows)
        has_text = any(re.search(r"[^\W\d_eE]", label) for label in labels)
        has_tier = layout.name_count > 0 and re.match(r"[^\W\d]", rows[0].cells[0])
        has_duration = any(len(set(layout.get_fields(row.cells))) > 1 for row in rows)
        if layout.is_redundant and has_duration and (has_text or has_tier):
            return layout
        is_clock = ":" in rows[0].cells[layout.name_count]
        if is_native and has_text and (has_tier or is_clock):
            return layout
    return None


def _read_annotation_rows(file: File, separator: str, options: ReadOptions) -> Spans:
    rows = list(_iter_rows(file.read_text().splitlines(), separator))
    layout = _find_layout(rows, is_native=True)
    if layout is None:
        layout = _find_layout(rows[:1], is_native=True, is_sample=True)
        number = next((r.number for r in rows if not (layout and layout.matches(r.cells))), 1)
        raise InputError(f"{file.display_name}, row {number} is not tier, begin, end and label.")
    raw_spans = []
    for _, cells, document in rows:
        start, end = layout.get_fields(cells)[:2]
        tier, participant = [*cells[: layout.name_count], "", ""][:2]
        document = _find_document(cells[layout.label_index + 1 :]) or document
        label = cells[layout.label_index]
        raw_spans.append(RawSpan(start, end, label, participant, document, tier))
    raw_spans = _convert_to_milliseconds(raw_spans, layout.notations[0])
    column_number = layout.name_count + len(layout.notations) + 1
    is_duration = layout.field_count == 2 and _is_duration(file, raw_spans, column_number, options)
    return _parse_export(file, raw_spans, layout.notations[0], is_duration, options)


def _find_document(cells: Iterable[str]) -> str:
    return next((match[1] for cell in cells if (match := _DOCUMENT_NAME.search(cell))), "")


def _convert_to_milliseconds(raw_spans: Sequence[RawSpan], notation: str) -> list[RawSpan]:
    """Convert the times. A bare timecode has the lowest frame rate that its frames allow."""
    frame_rate_hz = _FRAME_RATES_HZ.get(notation, 25)
    if notation == "timecode":
        max_frame = max(int(time[-2:]) for span in raw_spans for time in span[:2])
        frame_rate_hz = next((rate for rate in _FRAME_RATES_HZ.values() if rate > max_frame), 50)
    notation = notation if notation in _NOTATIONS else "timecode"

    def convert(cell: str) -> str:
        is_valid = _NOTATIONS[notation].fullmatch(cell)
        return str(_to_milliseconds(cell, notation, frame_rate_hz)) if is_valid else cell

    return [span._replace(start=convert(span.start), end=convert(span.end)) for span in raw_spans]


def _is_duration(
    file: File, raw_spans: list[RawSpan], column_number: int, options: ReadOptions
) -> bool:
    """Decide whether the second time is a duration or an end. Ambiguity is an error.

    The annotations of a tier never overlap, and often adjoin.
    """
    if options.columns.get("duration") or options.columns.get("end"):
        return bool(options.columns.get("duration"))
    times_by_tier = defaultdict(list)
    for span in raw_spans:
        times_by_tier[span.recording, span.tier].append((int(span.start), int(span.end)))
    pairs = [
        (start, second, next_start)
        for times in times_by_tier.values()
        for (start, second), (next_start, _) in pairwise(times)
        if next_start >= start
    ]
    if any(start + second > next_start for start, second, next_start in pairs):
        return False
    if any(int(span.end) < int(span.start) for span in raw_spans):
        return True
    if any(second == next_start for _, second, next_start in pairs):
        return False
    if any(start + second == next_start for start, second, next_start in pairs):
        return True
    if all(span.start == "0" for span in raw_spans):
        return False
    raise InputError(
        f"Column {column_number} of {file.display_name} could be the end or the duration. Give "
        f"{format_column_option('end', str(column_number))} or "
        f"{format_column_option('duration', str(column_number))}."
    )


def _read_tier_columns(file: File, separator: str, options: ReadOptions) -> Spans:
    header, *rows = _iter_rows(file.read_text().splitlines(), separator)
    names = header.cells
    notations = [match[2] for name in names if (match := _TIME_HEADING.fullmatch(name))]
    notation, second = next(
        (
            (notation, f"{field} - {notation}")
            for notation, field in product(notations, ("End Time", "Duration"))
            if f"Begin Time - {notation}" in names and f"{field} - {notation}" in names
        ),
        ("", ""),
    )
    if notation not in _NOTATIONS and notation not in _FRAME_RATES_HZ:
        raise InputError(
            f"{file.display_name} needs begin and end times as ss.msec, msec or hh:mm:ss.ms."
        )
    tiers = [n for n in names if n and n not in _FILE_HEADINGS and not _TIME_HEADING.fullmatch(n)]
    raw_spans = []
    for row in (row for row in rows if row.cells != names):
        cells = defaultdict(str, zip(names, row.cells, strict=False))
        document = _find_document(cells[name] for name in _FILE_HEADINGS) or row.document
        start, end = cells[f"Begin Time - {notation}"], cells[second]
        raw_spans += [
            RawSpan(start, end, cells[tier], "", document, tier) for tier in tiers if cells[tier]
        ]
    raw_spans = _convert_to_milliseconds(raw_spans, notation)
    return _parse_export(file, raw_spans, notation, second.startswith("Duration"), options)


def _parse_export(
    file: File, raw_spans: list[RawSpan], notation: str, is_duration: bool, options: ReadOptions
) -> Spans:
    """Parse spans in milliseconds. `label_unit` applies only if the file has integers."""
    unit = "ms"
    if notation != "msec":
        options = options.model_copy(update={"label_unit": None})
    elif options.label_unit in UNIT_NS:
        unit = options.label_unit
    spans = parse_raw_spans(file.display_name, raw_spans, unit, options, is_duration)
    spans.is_time_of_day = False  # 00:01:02 is relative to the start of the video
    return spans
