"""Recognition of the totals and remarks below a text table."""

import re

import polars as pl

from bouts.core.text import format_count, join_names
from bouts.readers.tables.cells import is_mostly_numeric, matches_mostly

_SUMMARY_WORD = r"\W*((grand )?totals?|sum|mean|average|end of \w+)\b"
_STARTS_WITH_SUMMARY = re.compile(_SUMMARY_WORD, re.IGNORECASE)
_IS_SUMMARY = re.compile(rf"{_SUMMARY_WORD}( (of|for|all|cases|rows|values?)\b.*)?\W*", re.I)
_IS_TOTAL = re.compile(r"\W*(grand )?totals?\W*", re.IGNORECASE)
# A date, a time of day, or a period such as 2024-W05.
_TIME = r"^\d+[-/:]\w|^\d+\.\d+\.\d|^\d{4} ?[WwQq]\d|^\d\d? [A-Za-z]{3}"


def is_footer(cells: list[str], sample: list[pl.Series]) -> bool:
    """Return whether a last row is no data, given the first rows of each column in `sample`.

    A name may begin with a summary's word, as the district Mean Chey does, so the other cells
    of the row decide.
    """
    index, text = next((index, cell) for index, cell in enumerate(cells) if cell)
    is_remark = text.startswith("```") or (len(cells) == 1 and not re.match(r"[-+]?\d", text))
    if not (is_remark or _STARTS_WITH_SUMMARY.match(text)):
        return False
    if index < len(sample) and text in sample[index][:-1]:
        return False
    if is_remark or index >= len(sample) or _IS_TOTAL.fullmatch(text):
        return True
    if is_mostly_numeric(sample[index]) or matches_mostly(sample[index], _TIME):
        return True
    columns = list(zip([*cells, *[""] * len(sample)], sample, strict=False))
    if any(re.search(_TIME, cell) and matches_mostly(column, _TIME) for cell, column in columns):
        return False
    is_incomplete = any(not cell and (column[:-1] != "").all() for cell, column in columns)
    return is_incomplete or bool(_IS_SUMMARY.fullmatch(text))


def describe_footer(rows: list[list[str]]) -> str:
    """Return the note on the footer `rows`, with the first text of each."""
    texts = dict.fromkeys(repr(next(filter(None, cells))[:40]) for cells in rows)
    row_count = format_count(len(rows), "row")
    return f"A footer of {row_count} below the table was left out: {join_names(texts, 3)}."
