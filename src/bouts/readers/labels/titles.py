"""The subject and the date that a label sheet states above its table."""

import re
from datetime import date, timedelta

from bouts.core.durations import DAY_NS
from bouts.readers.labels.sheet_columns import ID_WORDS, SUBJECT_WORDS, split_words
from bouts.readers.tables.dates import parse_date_candidates
from bouts.readers.tables.table import Table

_DATE = re.compile(
    r"(?i)(?<!\d)(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|20\d{6}|\d\d?[ -][a-z]{3,9}[ -]\d{4}"
    r"|[a-z]{3,9} \d\d?,? \d{4})(?!\d)"
)
_EXPORT_DETAIL = re.compile(r"(?i)export|creat|print|saved|generat|modif|updat")
_DATE_KEY = re.compile(r"(?i)\W*(obs\w* )?date( of obs\w*)?")


def _list_fields(table: Table) -> list[tuple[str, str]]:
    """Return the names and values above the header, written `Cow: 7` or in adjacent cells."""
    fields: list[tuple[str, str]] = []
    for cells in table.preamble[: _find_header_index(table)]:
        parts = [part.strip() for cell in cells for part in cell.split(":", 1) if part.strip()]
        if len(parts) % 2 == 0:
            fields += zip(parts[::2], parts[1::2], strict=True)
    return fields


def _find_header_index(table: Table) -> int:
    """Return the index of the last line of the preamble that has the first column's name."""
    name = next(filter(None, table.column_names), "")
    return max((i for i, cells in enumerate(table.preamble) if name in cells), default=0)


def find_title_subject(table: Table) -> str | None:
    subjects = {
        value
        for name, value in _list_fields(table)
        if (words := split_words(name)) & SUBJECT_WORDS - {"user"}
        and words <= SUBJECT_WORDS | ID_WORDS
        and len(value.split()) <= 2
        and not split_words(value) <= SUBJECT_WORDS | ID_WORDS | {"data", "labels", "details"}
    }
    return subjects.pop() if len(subjects) == 1 else None


def find_title_dates(table: Table, file_name: str, order: str | None) -> tuple[list[str], bool]:
    """Return the possible ISO dates in the title or else in `file_name`.

    Also return whether the title declares the date, as in `Date: 14 May 2024`.
    """
    declared = " ".join(value for name, value in _list_fields(table) if _DATE_KEY.fullmatch(name))
    lines = (" ".join(cells) for cells in table.preamble)
    title = " ; ".join(line for line in lines if not _EXPORT_DETAIL.search(line))
    texts = _DATE.findall(declared) or _DATE.findall(title) or _DATE.findall(file_name)
    midnights_ns = {
        midnight_ns
        for text in texts
        for candidate_order, midnight_ns in parse_date_candidates(text, order).items()
        if candidate_order != "ymd"
    }
    dates = [str(date(1970, 1, 1) + timedelta(time_ns // DAY_NS)) for time_ns in midnights_ns]
    return sorted(dates), bool(_DATE.search(declared))
