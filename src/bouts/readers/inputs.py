"""Expansion of input paths to files: globs, directories, zip archives and workbooks.

Nothing is extracted to disk.
"""

import csv
import glob
import io
import os
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.file_guard import register_inputs
from bouts.core.output import PathLike
from bouts.core.text import make_natural_key
from bouts.readers.files import ARCHIVE_ERRORS, File, check_uncompressed_size
from bouts.readers.options import ReadOptions
from bouts.readers.tables.typed import is_frame

MAX_ARCHIVE_MEMBERS = 200_000
_MAX_WORKBOOK_BYTES = 2 << 30
_MAX_SHEET_CELLS = 50_000_000
_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
# Members that identify a zip file as a workbook, or as a format that is read as one file.
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_SINGLE_FILE_MEMBERS = {"log.bin", "activity.bin", "bouts.json"}
_SHEET_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')


def list_inputs(data: Any) -> list[Any]:
    """Return `data` as a list of paths and frames, or raise InputError for any other type."""
    inputs = list(data) if isinstance(data, list | tuple | Iterator) else [data]
    for value in inputs:
        if not (is_frame(value) or isinstance(value, str | os.PathLike)):
            raise InputError(f"Expected paths or frames, but got {type(value).__name__}.")
    return inputs


def find_files(paths: Iterable[PathLike], options: ReadOptions) -> Iterator[File]:
    """Yield each file that `paths` refer to once, with archives and workbooks expanded.

    Each is registered as an input, unless the consumer sets its `is_skipped`. A directory may hold
    the outputs of an earlier run, which the next run must be able to replace.
    """
    matches = [match for path in paths for match in _expand_path(Path(path).expanduser())]
    register_inputs(path for path, is_explicit in matches if is_explicit)
    seen_paths: set[Path] = set()
    for path, is_explicit in matches:
        if (resolved_path := path.resolve()) not in seen_paths:
            seen_paths.add(resolved_path)
            file = make_disk_file(path, is_explicit, options.encoding)
            yield from _expand_container(file, options, in_archive=False)
            if not file.is_skipped:
                register_inputs([path])


def make_disk_file(path: Path, is_explicit: bool = True, encoding: str | None = None) -> File:
    def find_sibling(name: str) -> File | None:
        if not (sibling_path := path.parent / name).is_file():
            return None
        register_inputs([sibling_path])
        return make_disk_file(sibling_path, False, encoding)

    parts = Path(os.path.normpath(path.absolute())).parts
    return File(
        display_name=_make_printable(str(path)),
        parts=tuple(map(_make_printable, parts)),
        size=path.stat().st_size,
        opener=lambda: path.open("rb"),
        find_sibling=find_sibling,
        is_explicit=is_explicit,
        explicit_encoding=encoding,
        path=path,
    )


def _make_printable(name: str) -> str:
    """Replace the bytes of a file name that are not valid UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def _is_hidden(parts: Iterable[str]) -> bool:
    return any(part.startswith((".", "~$", "__MACOSX")) for part in parts)


def _expand_path(path: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the files of a path, directory or glob, each with its `File.is_explicit`."""
    if path.is_file():
        yield path, True
        return
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is not a regular file. Save the data to a file first.")
    matches = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"There is no file or directory {path}.")
    for match in sorted(matches, key=make_natural_key):
        descendants = [
            descendant
            for descendant in match.rglob("*")
            if not _is_hidden(descendant.relative_to(match).parts)
        ]
        for candidate in sorted([match, *descendants], key=make_natural_key):
            if candidate.is_file():
                yield candidate, False


def _expand_container(file: File, options: ReadOptions, in_archive: bool) -> Iterator[File]:
    """Yield a workbook's sheets, an archive's members, or else the file itself."""
    with file.open() as stream:
        magic = stream.read(4)
    archive = _open_archive(file) if magic == _ZIP_MAGIC else None
    member_names = set(archive.namelist()) if archive else set()
    if magic == _XLS_MAGIC or member_names & _WORKBOOK_MEMBERS:
        if archive:
            _check_workbook_size(file, archive)
        yield from _iter_sheets(file, options)
    elif archive and not in_archive and not member_names & _SINGLE_FILE_MEMBERS:
        for member in _iter_members(file):
            yield from _expand_container(member, options, in_archive=True)
    else:
        yield file


@lru_cache(maxsize=4)  # only a few archives stay open, since a dataset may have thousands
def _open_archive(file: File) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file.path or file.opener())
    except (*ARCHIVE_ERRORS, ValueError):
        raise InputError(
            f"{file.display_name} is a zip archive that is damaged or truncated. Copy or export "
            "it again."
        ) from None
    if len(archive.infolist()) > MAX_ARCHIVE_MEMBERS:
        raise InputError(
            f"{file.display_name} holds more than the limit of {MAX_ARCHIVE_MEMBERS:,} files."
        )
    check_uncompressed_size(file.display_name, _sum_member_sizes(archive), file.size)
    return archive


def _sum_member_sizes(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def find_archive_member(file: File, name: str) -> File | None:
    """Return the member `name` of the zip archive `file`, or None."""

    def find_sibling(relative_path: str) -> File | None:
        sibling_name = posixpath.normpath(posixpath.join(name, "..", relative_path))
        return find_archive_member(file, sibling_name)

    try:
        size = _open_archive(file).getinfo(name).file_size
    except KeyError:
        return None
    return File(
        display_name=f"{file.display_name}/{name}",
        parts=(*file.parts, *name.split("/")),
        size=size,
        opener=lambda: _open_archive(file).open(name),
        find_sibling=find_sibling,
        is_explicit=False,
        explicit_encoding=file.explicit_encoding,
        container=file.parts,
    )


def _iter_members(file: File) -> Iterator[File]:
    names = {
        name
        for name in _open_archive(file).namelist()
        if not name.endswith("/") and not _is_hidden(name.split("/"))
    }
    for name in sorted(names, key=make_natural_key):
        member = find_archive_member(file, name)
        assert member is not None
        member.is_explicit = file.is_explicit and len(names) == 1
        yield member


def _check_workbook_size(file: File, archive: zipfile.ZipFile) -> None:
    """Limit each sheet's bounding rectangle, all of which is loaded into memory."""
    uncompressed_bytes = _sum_member_sizes(archive)
    check_uncompressed_size(file.display_name, uncompressed_bytes, file.size, _MAX_WORKBOOK_BYTES)
    for name in archive.namelist():
        sheet = find_archive_member(file, name) if name.startswith("xl/worksheets/") else None
        if not sheet or not (dimension := _SHEET_DIMENSION.search(sheet.read_prefix(4096))):
            continue
        last_column, last_row = dimension[1].decode(), int(dimension[2])
        column_count = 0
        for letter in last_column:
            column_count = 26 * column_count + ord(letter) - ord("A") + 1
        if column_count * last_row > _MAX_SHEET_CELLS:
            raise InputError(
                f"{file.display_name} reaches cell {last_column}{last_row}, over the limit of "
                f"{_MAX_SHEET_CELLS:,} cells per sheet. Delete the cells outside the table, or "
                "save it as CSV."
            )


def _iter_sheets(file: File, options: ReadOptions) -> Iterator[File]:
    """Yield each sheet as an in-memory CSV file, so that one table reader serves both formats."""
    from python_calamine import CalamineError, CalamineWorkbook

    @contextmanager
    def convert_errors() -> Iterator[None]:
        try:
            yield
        except (CalamineError, OverflowError) as error:
            raise InputError(f"Cannot read the workbook {file.display_name}: {error}.") from None

    with file.open() as stream:
        content = io.BytesIO(stream.read())
    with convert_errors():
        workbook = CalamineWorkbook.from_filelike(content)
    sheet_names = workbook.sheet_names
    if options.sheet and options.sheet not in sheet_names and file.is_explicit:
        raise make_unknown_name_error(
            f"sheet in {file.display_name} called", options.sheet, sheet_names
        )

    @cache
    def load_sheet(name: str) -> File | None:
        if name not in sheet_names:
            return None
        with convert_errors():
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
        text = io.StringIO()
        csv.writer(text).writerows(map(_to_csv_value, row) for row in rows)
        csv_bytes = text.getvalue().encode()
        is_only_sheet = len(sheet_names) == 1
        return File(
            display_name=f"{file.display_name}, sheet {name}",
            parts=file.parts if is_only_sheet else (*file.parts, name),
            size=len(csv_bytes),
            opener=partial(io.BytesIO, csv_bytes),
            find_sibling=load_sheet,
            is_explicit=file.is_explicit and (is_only_sheet or name == options.sheet),
            explicit_encoding="utf-8",
            container=file.parts,
        )

    selected_names = [options.sheet] if options.sheet in sheet_names else sheet_names
    yield from filter(None, map(load_sheet, selected_names))


def _to_csv_value(cell: object) -> object:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    if isinstance(cell, datetime | time):
        return cell.isoformat()
    return cell.total_seconds() if isinstance(cell, timedelta) else cell
