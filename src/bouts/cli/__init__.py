"""The command line. Commands import the library when they run, so that --help is instant."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from bouts.cli import (
    compare,
    convert,
    demo,
    evaluate,
    forecast,
    inspect,
    predict,
    recipes,
    replay,
    segment,
    serve,
    summarize,
    train,
    tune,
)
from bouts.cli.options import expand_option_groups
from bouts.cli.printing import print_coverage, print_to_stderr, print_warnings
from bouts.core.errors import InputError
from bouts.core.file_guard import find_written_outputs
from bouts.core.operation import defer_reports, start_operation
from bouts.core.progress import show_progress
from bouts.core.remedies import use_command_line_syntax
from bouts.core.text import join_names
from bouts.core.version import __version__


def _run_in_operation(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` to guard its files, write its reports last and print its coverage."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        with start_operation():
            try:
                with defer_reports():
                    command(**arguments)
            except OSError:
                if paths := find_written_outputs():
                    print_to_stderr(f"Saved before the error: {join_names(paths)}")
                raise
            print_coverage()

    return run_command


app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    recipes.recipes,
    inspect.inspect,
    convert.convert,
    train.train,
    evaluate.evaluate,
    predict.predict,
    compare.compare,
    tune.tune,
    summarize.summarize,
    segment.segment,
    forecast.forecast,
    serve.serve,
    replay.replay,
):
    app.command()(_run_in_operation(expand_option_groups(command)))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"bouts {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn sensor time series into bouts of behaviour, with scores that hold for new subjects.

    Start with: bouts demo
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv`. Invalid input exits with status 2."""
    # SystemExit unwinds the stack, so that partially written files are removed.
    for number in (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP")):
        if number and signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, lambda signal_number, _: sys.exit(128 + signal_number))
    # --jobs sets the thread count, and BLAS threads would only oversubscribe the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports create many long-lived objects; GC passes over them would take 25% of a short run.
    gc.set_threshold(30_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        with use_command_line_syntax(), show_progress(), print_warnings():
            app(arguments, prog_name="bouts")
    except (InputError, OSError) as error:
        is_complete_message = isinstance(error, OSError) and error.strerror and not error.filename
        print_to_stderr(f"Error: {error.args[1] if is_complete_message else error}")
        sys.exit(2)
