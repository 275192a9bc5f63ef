"""Preventing an operation's outputs from replacing its inputs or each other.

Readers call `register_inputs` for every file that they use, and an operation calls
`declare_outputs` before it starts. Whichever call comes second raises the error.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path

from bouts.core.errors import InputError

PathLike = str | os.PathLike[str]
# The device and the inode, which all symbolic and hard links to a file share.
_FileId = tuple[int, int]


@dataclass
class _Scope:
    """The absolute paths of inputs, and the declared outputs, of one `guard_files` context."""

    inputs: dict[Path, None] = field(default_factory=dict)
    outputs: dict[Path, _FileId | None] = field(default_factory=dict)


_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("file_scopes", default=())


@contextmanager
def guard_files() -> Iterator[Iterable[Path]]:
    """Guard the files of this context, with those of enclosing ones. Yield a view of its inputs."""
    scope = _Scope()
    token = _scopes.set((*_scopes.get(), scope))
    try:
        yield scope.inputs.keys()
    finally:
        _scopes.reset(token)


def register_inputs(paths: Iterable[PathLike]) -> None:
    """Record that `paths` are read; raise InputError if one of them is a declared output."""
    if not (scopes := _scopes.get()):
        return
    inputs = dict.fromkeys(Path(path).absolute() for path in paths)
    for scope in scopes:
        scope.inputs |= inputs
    _check_disjoint({path: key for scope in scopes for path, key in scope.outputs.items()}, inputs)


def declare_outputs(*outputs: tuple[PathLike | None, tuple[str, ...]]) -> None:
    """Check and record the outputs, each a path or None with its valid suffixes; () allows any.

    Raise InputError if one cannot be written, is an input, or is the same file as another.
    """
    paths = [Path(path) for path, _ in outputs if path]
    file_ids = {path: _get_file_id(path) for path in paths}
    for path, suffixes in outputs:
        if path:
            check_output(Path(path), suffixes)
    for first, second in permutations(paths, 2):
        is_linked = file_ids[first] is not None and file_ids[first] == file_ids[second]
        if is_linked or second.resolve().is_relative_to(first.resolve()):
            raise InputError(
                f"The outputs {first} and {second} would be one file. Choose another name."
            )
    for scope in _scopes.get()[-1:]:
        scope.outputs |= file_ids


def get_declared_outputs() -> list[Path]:
    """Return the declared outputs of all enclosing contexts."""
    return [path for scope in _scopes.get() for path in scope.outputs]


def find_written_outputs() -> list[Path]:
    """Return the declared outputs that have been created or replaced since their declaration."""
    outputs = (item for scope in _scopes.get() for item in scope.outputs.items())
    return [path for path, file_id in outputs if _get_file_id(path) not in (None, file_id)]


def check_output(path: Path, suffixes: tuple[str, ...] = ()) -> None:
    """Raise InputError if `path` has none of `suffixes`, cannot be written, or is an input."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    try:
        directory = next(parent for parent in path.resolve().parents if parent.exists())
        is_special = path.exists() and not path.is_file()
    except (OSError, RuntimeError, StopIteration) as error:  # such as a loop of symbolic links
        cause = getattr(error, "strerror", None) or "it is not the path of a file"
        raise InputError(f"Cannot write {path}: {cause}.") from None
    if is_special:
        raise InputError(f"Cannot write {path}: it is a directory or a device, not a regular file.")
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"Cannot write {path}: {directory} is not a writable directory.")
    for scope in _scopes.get()[:1]:  # the outermost scope has the inputs of all
        _check_disjoint({path: _get_file_id(path)}, scope.inputs)


def _get_file_id(path: Path) -> _FileId | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _check_disjoint(outputs: Mapping[Path, _FileId | None], inputs: Iterable[Path]) -> None:
    if not (outputs_by_id := {key: path for path, key in outputs.items() if key}):
        return
    for source in inputs:
        if (key := _get_file_id(source)) and (output := outputs_by_id.get(key)):
            alias = "" if output.absolute() == source else f" (as {source})"
            raise InputError(
                f"{output} is an input{alias}, and would be overwritten. Choose another name."
            )
