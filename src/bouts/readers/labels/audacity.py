"""Audacity's label tracks: tab-separated start, end and label, without a header."""

import re

from bouts.readers.files import File
from bouts.readers.labels.parsing import RawSpan, parse_raw_spans
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions

# Audacity writes at least six decimals, which distinguishes a track from a three-channel table.
_LINE = re.compile(r"(-?\d+[.,]\d{6,}\t){2}(?!(?=.*[-.,eE])[-\d.,eE]{5,}$)[^\t]*")
_EDITED_LINE = re.compile(r"(-?[\d.,]+\t){2}(?!-?[\d.,]+[eE][-+]?\d+$)[^\t]*[^\W\d][^\t]*")


def read_audacity(file: File, options: ReadOptions) -> Spans | None:
    first_line = next((line for line in file.head_lines if line.strip()), "")
    if not (_LINE.fullmatch(first_line) or _EDITED_LINE.fullmatch(first_line)):
        return None
    raw_spans = []
    for line in file.read_text().splitlines():
        # A line that starts with a backslash has the frequency range of the previous label. It
        # becomes an empty span, so that row numbers match the file.
        fields = [] if line.startswith("\\") else line.split("\t", 2)
        start, end, label = fields + [""] * (3 - len(fields))
        raw_spans.append(RawSpan(start, end, label))
    return parse_raw_spans(file.display_name, raw_spans, "s", options)
