"""Progress reporting on standard error, which is disabled outside `show_progress`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_enabled = ContextVar("is_progress_enabled", default=False)


@contextmanager
def show_progress(is_shown: bool = True) -> Iterator[None]:
    """Report the progress of the calls inside a `with` block on standard error.

    A terminal shows progress bars. Any other stream gets one line per stage.

    Parameters
    ----------
    is_shown : bool, default True
        If False, disable progress reporting inside the block.

    Returns
    -------
    context manager
        Restores the previous setting on exit.

    Examples
    --------
    >>> import bouts
    >>> with bouts.show_progress():
    ...     result = bouts.forecast(bouts.simulate_outbreak(locations=1, weeks=20))
    """
    token = _is_enabled.set(is_shown)
    try:
        yield
    finally:
        _is_enabled.reset(token)


@contextmanager
def track_progress(stage: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe callback that adds an amount of completed work to the stage's bar."""
    if not (_is_enabled.get() and sys.stderr.isatty()):
        if _is_enabled.get():
            print(f"{stage}...", file=sys.stderr)
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(stage, total=total)
        yield lambda amount: display.advance(task, amount)
