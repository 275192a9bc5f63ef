"""The context of one command or one call of a public function, and the writing of its report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from bouts.core.coverage import track_coverage
from bouts.core.errors import warn
from bouts.core.file_guard import declare_outputs, guard_files
from bouts.core.notes import record_warnings

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# The keyword-only parameters by which public functions take the files that they write.
_OUTPUT_KEYWORDS = ("report", "journal")

_deferred_reports: ContextVar[list[Callable[[], None]] | None] = ContextVar("reports", default=None)


@contextmanager
def start_operation() -> Iterator[None]:
    """Guard the files of this context, and collect the warnings and the coverage for its report."""
    with guard_files(), record_warnings(), track_coverage():
        yield


def run_as_operation(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a public function that writes files, which are checked before it starts."""

    @wraps(function)
    def run_function(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        paths: list[Any] = [keywords.get(name) for name in _OUTPUT_KEYWORDS]
        with start_operation():
            declare_outputs(*((path, ()) for path in paths))
            return function(*arguments, **keywords)

    return run_function


@contextmanager
def defer_reports() -> Iterator[None]:
    """Postpone `submit_report` until `flush_reports`, or until this context exits without error.

    A command thereby writes its models and tables first, and keeps them if a report fails.
    """
    token = _deferred_reports.set([])
    try:
        yield
        flush_reports()
    finally:
        _deferred_reports.reset(token)


def flush_reports() -> None:
    """Write the deferred reports, each in the context of the operation that submitted it."""
    reports = _deferred_reports.get() or []
    while reports:
        reports.pop(0)()


def submit_report(write_report: Callable[[], None], is_optional: bool = False) -> None:
    """Call `write_report`: later inside `defer_reports`, and otherwise now.

    If it is called now and `is_optional`, an OSError becomes a warning, so that the caller can
    still return a fitted model.
    """
    if (reports := _deferred_reports.get()) is not None:
        reports.append(partial(copy_context().run, write_report))
        return
    try:
        write_report()
    except OSError as error:
        if not is_optional:
            raise
        warn(f"The model has no report. {error.strerror or error}")
