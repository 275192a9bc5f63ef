"""Rewriting uncommon spellings of times as ones that the time parser reads."""

import re
from itertools import pairwise

import polars as pl

from bouts.readers.tables.cells import list_cells, to_text

# A pattern and its replacement, in the syntax of Polars.
Rewrite = tuple[str, str]

_YEAR_MONTH_DAY = r"((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_COMPACT_TIME = r"([01]\d|2[0-3])([0-5]\d)([0-5]\d)"
_REWRITES: tuple[Rewrite, ...] = (
    # 20240514090000250 and 20240514T090000.25
    (
        rf"^{_YEAR_MONTH_DAY}[T _-]?{_COMPACT_TIME}(?:[.,_](\d+)|(\d{{3}}))?(Z|[+-][\d:]+)?$",
        "${1}-${2}-${3} ${4}:${5}:${6}.${7}${8}0${9}",
    ),
    # 2024-05-14 090000, from two columns
    (rf"^(\d+[-/.]\d+[-/.]\d+) {_COMPACT_TIME}([.,]\d+)?$", "${1} ${2}:${3}:${4}${5}"),
    # 14.05.2024 09.00.00 and 2024-05-14_09-00-00
    (r"^(\d+[-/.]\d+[-/.]\d+)[T _](\d\d?)[.-](\d\d)[.-](\d\d)", "${1} ${2}:${3}:${4}"),
    # Tue May 14 09:00:00 2024, with an optional zone before the year
    (r"^(\w{3} \w{3} +\d\d?) (\d\d:[\d:.]+(?: [-+\w]+)?) (\d{4})$", "${1} ${3} ${2}"),
    # A spreadsheet's day number and fraction of a day, from two columns
    (r"^(\d{5}) 0([.,]\d+)?$", "${1}${2}"),
)
# 09:00:01.20 from a program that prints 20 ms without its leading zero
_MILLISECONDS = re.compile(r":\d\d?[.,:](\d{1,3})(?!\d|[.:]\d)")
_PAD_MILLISECONDS: tuple[Rewrite, ...] = (
    (r"(\d:\d\d?:\d\d?[.,:])(\d)\b", "${1}00${2}"),
    (r"(\d:\d\d?:\d\d?[.,:])(\d\d)\b", "${1}0${2}"),
)


def find_rewrites(sample: pl.Series) -> tuple[Rewrite, ...]:
    """Return the rewrites that times like `sample` need, which are none for most columns."""
    if sample.dtype != pl.String and not sample.dtype.is_integer():
        return ()
    first_cells = list_cells(sample.head(20))
    for rewrite in _REWRITES if first_cells else ():
        if all(re.search(rewrite[0], cell) for cell in first_cells):
            return (rewrite,)
    has_fractions = first_cells and first_cells[0].count(":") >= 2
    return _PAD_MILLISECONDS if has_fractions and _has_unpadded_milliseconds(sample) else ()


def apply_rewrites(values: pl.Series, rewrites: tuple[Rewrite, ...]) -> pl.Series:
    for pattern, replacement in rewrites:
        values = to_text(values).str.strip_chars().str.replace(pattern, replacement)
    return values


def _has_unpadded_milliseconds(sample: pl.Series) -> bool:
    """Return True if the fractions of a second increase as integers, but not as decimals."""
    matches = (_MILLISECONDS.search(cell, cell.find(":") + 1) for cell in list_cells(sample))
    fractions = [(match.string[: match.start(1)], match[1]) for match in matches if match]
    pairs = [
        (first[1], second[1]) for first, second in pairwise(fractions) if first[0] == second[0]
    ]
    integer_back_count = sum(int(second) < int(first) for first, second in pairs)
    decimal_back_count = sum(float(f".{second}") < float(f".{first}") for first, second in pairs)
    has_leading_zero = any(len(text) > 1 and text[0] == "0" for _, text in fractions)
    return not has_leading_zero and 2 * integer_back_count < decimal_back_count
