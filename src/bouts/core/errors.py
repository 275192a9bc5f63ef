"""The error and the warning that report problems with a user's input."""

import errno
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

from bouts.core.notes import record_warning
from bouts.core.text import join_names

_collected_warnings: ContextVar[dict[str, None] | None] = ContextVar("warnings", default=None)


class InputError(ValueError):
    """Invalid input. The message gives the file, the position, the cause and the remedy.

    Examples
    --------
    >>> import bouts
    >>> try:
    ...     bouts.load_recipe("activity", {"window": "2"})
    ... except bouts.InputError as error:
    ...     print("not a duration" in str(error))
    True
    """


class InputWarning(UserWarning):
    """Part of the input was excluded or repaired, and the rest was used.

    Examples
    --------
    >>> import warnings
    >>> import bouts
    >>> with warnings.catch_warnings(action="error", category=bouts.InputWarning):
    ...     data = bouts.read(bouts.simulate_activity(subjects=1, duration_s=30))
    """


def warn(message: str) -> None:
    """Issue an `InputWarning`, or store it if `collect_warnings` is active."""
    if (messages := _collected_warnings.get()) is not None:
        messages[message] = None
    else:
        record_warning(message)
        warnings.warn(message, InputWarning, stacklevel=_find_caller_stacklevel())


def _find_caller_stacklevel() -> int:
    """Return the `stacklevel` of the first frame outside this package, as seen from `warn`."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "bouts":
        level, frame = level + 1, frame.f_back
    return level


@contextmanager
def collect_warnings(messages: dict[str, None]) -> Iterator[None]:
    """Store warnings as keys of `messages`. Unlike `warnings` filters, this is per thread."""
    token = _collected_warnings.set(messages)
    try:
        yield
    finally:
        _collected_warnings.reset(token)


@contextmanager
def name_write_errors(destination: object) -> Iterator[None]:
    """Add `destination` to the message of an OSError, keeping its `errno` and so its type."""
    try:
        yield
    except OSError as error:
        message = f"Cannot write {destination}: {error.strerror or error}."
        raise OSError(error.errno or errno.EIO, message) from error


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """Return an error for a `name` that is not in `choices`, suggesting the closest match."""
    choices = list(choices)
    closest = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    return InputError(
        f"There is no {kind} {name!r}.{hint} The choices are {join_names(choices, 60)}."
    )


def make_missing_extra_error(feature: str, extra: str) -> InputError:
    """Return an error for a `feature` whose optional dependencies are not installed."""
    return InputError(
        f"{feature} needs the extra {extra!r}. In a clone of bouts, run: pip install '.[{extra}]'"
    )
