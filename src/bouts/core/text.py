"""Cleaning, comparing and formatting names."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

# A spreadsheet evaluates a cell that starts with this pattern, unless an apostrophe precedes it.
FORMULA_START = r"[=+\-@\t\r]"
_ESCAPED_FORMULA = re.compile(f"^'(?={FORMULA_START})")
_CONTROL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ufeff]")


def clean_text(text: str) -> str:
    """Remove redundant whitespace, control codes and a formula-escaping apostrophe."""
    text = unicodedata.normalize("NFC", " ".join(_CONTROL_CODES.sub("", text).split()))
    return _ESCAPED_FORMULA.sub("", text)


def normalize_name(text: str) -> str:
    """Return a key that ignores case, width, a final period and the form of 1, 01 and 1.0."""
    text = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
    number = re.fullmatch(r"0*(\d+)(?:\.0+)?", text)
    return number[1] if number else text


def is_letter_code(text: str) -> bool:
    """Return True for a label such as S or w2, whose case is significant."""
    return re.fullmatch(r"[^\W\d_]\d?", text) is not None


def normalize_label(text: str) -> str:
    """Return `normalize_name(text)`, or a letter code unchanged."""
    return text if is_letter_code(text) else normalize_name(text)


@lru_cache(maxsize=1 << 16)
def match_name(name: str, pattern: str) -> bool:
    """Return True if the normalized `name` matches `pattern`, with `*` and `?` as wildcards."""
    key, pattern_key = normalize_name(name), normalize_name(clean_text(pattern))
    if "*" in pattern_key or "?" in pattern_key:
        return fnmatchcase(key, pattern_key.replace("[", "[[]"))
    return key == pattern_key


def make_natural_key(name: object) -> str:
    """Return a sort key that puts day2 before day10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(name))


def join_names(items: Iterable[object], max_count: int = 8) -> str:
    """Join `items` with commas, truncating the list after `max_count`."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_recording_name(subject: str, name: str) -> str:
    """Return a recording's name, with its subject if that differs."""
    return name if subject == name else f"{name} of {subject}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
