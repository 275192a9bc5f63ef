"""Notes for the user: their abridged and complete forms, and the warnings of one operation."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from bouts.core.text import join_names

_recorded_warnings: ContextVar[dict[str, None] | None] = ContextVar("recorded", default=None)


class AbridgedNote(str):
    """The text for a terminal. JSON output and reports show `complete_notes` instead."""

    complete_notes: tuple[str, ...] = ()


def abridge_notes(text: str, complete_notes: Iterable[str]) -> str:
    """Return `text` as a note that `expand_notes` replaces with `complete_notes`."""
    note = AbridgedNote(text)
    note.complete_notes = tuple(complete_notes)
    return note


def make_list_note(prefix: str, names: Iterable[object], suffix: str, max_count: int = 8) -> str:
    """Return a note that lists up to `max_count` of `names`, and all of them when expanded."""
    names = list(names)
    text = f"{prefix}{join_names(names, max_count)}{suffix}"
    if len(names) <= max_count:
        return text
    return abridge_notes(text, [f"{prefix}{join_names(names, len(names))}{suffix}"])


def truncate_notes(notes: Sequence[str], max_count: int, suffix: str = ".") -> list[str]:
    """Return the first `max_count` of `notes`, and an abridged note for the others."""
    if not (excess := notes[max_count:]):
        return list(notes)
    return [*notes[:max_count], abridge_notes(f"And {len(excess):,} more{suffix}", excess)]


def expand_notes(notes: Iterable[str]) -> list[str]:
    """Return the complete text of each distinct note."""
    texts: list[str] = []
    for note in notes:
        texts += expand_notes(note.complete_notes) if isinstance(note, AbridgedNote) else [note]
    return list(dict.fromkeys(texts))


@contextmanager
def record_warnings() -> Iterator[None]:
    """Store the warnings that are issued in this context, for `get_recorded_warnings`."""
    token = _recorded_warnings.set({})
    try:
        yield
    finally:
        _recorded_warnings.reset(token)


def record_warning(message: str) -> None:
    """Store `message` if `record_warnings` is active."""
    if (messages := _recorded_warnings.get()) is not None:
        messages[message] = None


def get_recorded_warnings() -> list[str]:
    """Return the distinct warnings of the innermost `record_warnings` context."""
    return list(_recorded_warnings.get() or ())
