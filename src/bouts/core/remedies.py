"""The syntax of the options that messages suggest: keywords in Python, flags in a command."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

# A global, not a context variable, because worker threads raise errors too.
_is_command_line = False


@contextmanager
def use_command_line_syntax() -> Iterator[None]:
    """Format options as command-line flags inside this context."""
    global _is_command_line
    previous, _is_command_line = _is_command_line, True
    try:
        yield
    finally:
        _is_command_line = previous


def format_read_option(key: str, value: object, function: str = "read") -> str:
    """Return `--set unit=mg` or `bouts.read(..., unit="mg")`."""
    if _is_command_line:
        return _format_assignment("--set", key, value)
    return f"bouts.{function}(..., {key}={_format_literal(value)})"


def format_column_option(role: str, column: str = "NAME") -> str:
    """Return `--column time=NAME` or `bouts.read(..., columns={"time": "NAME"})`."""
    if _is_command_line:
        return _format_assignment("--column", role, column)
    return format_read_option("columns", {role: column})


def format_setting(key: str, value: object) -> str:
    """Return `--set window=4s` or `settings={"window": "4s"}`, for a recipe key."""
    if _is_command_line:
        return _format_assignment("--set", key, value)
    return f"settings={_format_literal({key: value})}"


def format_argument(name: str, value: object = True) -> str:
    """Return `--split time` or `split="time"`; a bool gives `--nested` or `--no-nested`."""
    if not _is_command_line:
        return f"{name}={_format_literal(value)}"
    flag = name.replace("_", "-")
    if isinstance(value, dict):
        return " ".join(_format_assignment(f"--{flag}", key, item) for key, item in value.items())
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag} {shlex.quote(str(value))}"


def format_read_argument(name: str, value: str = "FILE") -> str:
    """Return `--labels FILE` or `bouts.read(..., labels="FILE")`."""
    return format_argument(name, value) if _is_command_line else format_read_option(name, value)


def format_command(name: str) -> str:
    """Return `bouts inspect` or `bouts.inspect`."""
    return f"bouts {name}" if _is_command_line else f"bouts.{name}"


def _format_assignment(flag: str, key: str, value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return f"{flag} {shlex.quote(f'{key}={text}')}"


def _format_literal(value: object) -> str:
    if isinstance(value, dict):
        items = (f"{_format_literal(key)}: {_format_literal(item)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
