"""Atomic file output, and CSV and Parquet table writers."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl

from bouts.core.errors import name_write_errors
from bouts.core.file_guard import PathLike as PathLike
from bouts.core.file_guard import check_output
from bouts.core.text import FORMULA_START

TABLE_SUFFIXES = (".csv", ".parquet")
_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
_NUMBER_PATTERN = r"^[+-]?\d+(\.\d+)?$"


@contextmanager
def open_atomic(path: PathLike, is_private: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file in the same directory, which replaces `path` on success.

    With `is_private`, only the owner can read the file. Otherwise an existing mode is preserved.
    Raise InputError if `path` is an input of the current operation.
    """
    check_output(Path(path))
    target = Path(path).resolve()
    temporary_path = target.with_name(f".bouts-{secrets.token_hex(6)}.part")
    with name_write_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        mode = 0o600 if is_private else target.stat().st_mode if target.exists() else None
        try:
            unnamed_file = _open_unnamed(target.parent)
            with unnamed_file or temporary_path.open("xb") as file:
                if mode is not None:
                    os.chmod(file.fileno() if unnamed_file else temporary_path, mode)  # noqa: PTH101
                yield file
                file.flush()
                os.fsync(file.fileno())
                if unnamed_file:
                    _link_unnamed(file.fileno(), temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def _open_unnamed(directory: Path) -> BinaryIO | None:
    """Open a file with no name, which not even SIGKILL leaves behind. None if unsupported."""
    if not hasattr(os, "O_TMPFILE") or not _DESCRIPTOR_DIRECTORY.is_dir():
        return None
    try:
        return os.fdopen(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:
        return None


def _link_unnamed(descriptor: int, path: Path) -> None:
    source = _DESCRIPTOR_DIRECTORY / str(descriptor)
    try:
        # `src_dir_fd` selects linkat, which can follow the link; an absolute `source` ignores it.
        os.link(source, path, src_dir_fd=descriptor, follow_symlinks=True)
    except OSError:  # the file system has no hard links
        path.touch(source.stat().st_mode, exist_ok=False)
        shutil.copy(source, path)


def write_table(path: PathLike, frames: Iterable[pl.DataFrame]) -> int:
    """Write one or more frames of one schema as CSV or Parquet, and return the row count."""
    check_output(Path(path), TABLE_SUFFIXES)
    write = write_csv if Path(path).suffix.lower() == ".csv" else _write_parquet
    with open_atomic(path) as file:
        return write(file, _batch_frames(frames))


def _batch_frames(frames: Iterable[pl.DataFrame], min_rows: int = 50_000) -> Iterator[pl.DataFrame]:
    """Concatenate small frames, because each write has a fixed cost."""
    buffered: list[pl.DataFrame] = []
    row_count = 0
    for frame in frames:
        buffered.append(frame)
        row_count += len(frame)
        if row_count >= min_rows or len(buffered) >= 500:
            yield pl.concat(buffered)
            buffered, row_count = [], 0
    if buffered:
        yield pl.concat(buffered)


def _format_csv(frame: pl.DataFrame, include_header: bool) -> str:
    """Serialize `frame`, escaping text that a spreadsheet would evaluate as a formula."""
    text = pl.col(pl.String)
    is_formula = text.str.contains(f"^{FORMULA_START}") & ~text.str.contains(_NUMBER_PATTERN)
    escaped = frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
    # Always six decimals, because some parsers infer the column's format from the first row.
    has_time_zone = any(getattr(dtype, "time_zone", None) for dtype in frame.dtypes)
    datetime_format = "%Y-%m-%dT%H:%M:%S%.6f" + ("%:z" if has_time_zone else "")
    return escaped.write_csv(include_header=include_header, datetime_format=datetime_format)


def write_csv(file: BinaryIO, frames: Iterator[pl.DataFrame]) -> int:
    """Write `frames` under one header, and return the row count."""
    row_count = 0
    for index, frame in enumerate(frames):
        file.write(_format_csv(frame, include_header=index == 0).encode())
        row_count += len(frame)
    return row_count


def _write_parquet(file: BinaryIO, frames: Iterator[pl.DataFrame]) -> int:
    from pyarrow.parquet import ParquetWriter

    first_frame, row_count = next(frames), 0
    string_columns = [name for name, dtype in first_frame.schema.items() if dtype == pl.String]
    schema = first_frame.head(0).to_arrow().schema
    with ParquetWriter(file, schema, compression="zstd", use_dictionary=string_columns) as writer:
        for frame in chain([first_frame], frames):
            writer.write_table(frame.to_arrow())
            row_count += len(frame)
    return row_count
