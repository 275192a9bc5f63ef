"""The container of a `.bouts` file: a zip of `bouts.json` and NumPy arrays, with no pickle."""

import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np

from bouts.core.arrays import Array
from bouts.core.errors import InputError
from bouts.core.file_guard import register_inputs
from bouts.core.output import PathLike, open_atomic
from bouts.core.remedies import format_command
from bouts.core.settings import Settings
from bouts.core.version import __version__

MODEL_FORMAT = 2
MAX_MODEL_BYTES = 2 << 30
_MAX_METADATA_BYTES = 64 << 20
_MAX_COMPRESSION_RATIO = 100
_MAX_MEMBERS = 1000
_METADATA_NAME = "bouts.json"
_ARRAY_PREFIX, _ARRAY_SUFFIX = "arrays/", ".npy"
# What zipfile, the decompressors, json and NumPy's header parser raise for a corrupt file.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    KeyError,
    TypeError,
    SyntaxError,
    TokenError,
)


class BaseMetadata(Settings):
    """The keys of `bouts.json` that every model has."""

    format: int = MODEL_FORMAT
    written_by: str = __version__
    recipe: dict[str, Any]


@contextmanager
def report_corruption(path: PathLike) -> Iterator[None]:
    """Convert the errors of invalid stored values into an InputError about `path`."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise _make_corruption_error(path, str(error).partition("\n")[0]) from None


def _make_corruption_error(path: PathLike, cause: object) -> InputError:
    return InputError(
        f"{path} is damaged, or is not a bouts model ({cause}). Copy or train it again."
    )


def write_model_archive(path: PathLike, metadata: BaseMetadata, arrays: dict[str, Array]) -> None:
    """Write the file atomically; raise InputError if it would be too large to load."""
    members = {_METADATA_NAME: metadata.model_dump_json(indent=1).encode()}
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        members[f"{_ARRAY_PREFIX}{name}{_ARRAY_SUFFIX}"] = buffer.getvalue()
    total_bytes = sum(map(len, members.values()))
    if total_bytes > MAX_MODEL_BYTES or len(members[_METADATA_NAME]) > _MAX_METADATA_BYTES:
        raise InputError(
            f"The model is over the limit of {MAX_MODEL_BYTES >> 30} GB, and could not be loaded "
            "again. Train it with fewer trees or a larger min_leaf."
        )
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # Members have no timestamp, so that the same model gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=3)


def read_model_archive(path: PathLike) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the metadata and the arrays of a model file of this or an earlier format."""
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"There is no model file {path}. Make one with {format_command('train')}.")
    register_inputs([path])
    try:
        with zipfile.ZipFile(path) as archive:
            _check_sizes(path, archive)
            metadata = _check_format(path, json.loads(_read_member(archive, _METADATA_NAME)))
            return metadata, {
                name[len(_ARRAY_PREFIX) : -len(_ARRAY_SUFFIX)]: _parse_array(
                    _read_member(archive, name)
                )
                for name in archive.namelist()
                if name.startswith(_ARRAY_PREFIX)
            }
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise _make_corruption_error(path, error) from None


def _check_sizes(path: PathLike, archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    compressed_bytes = sum(member.compress_size for member in members)
    max_bytes = min(
        MAX_MODEL_BYTES, _MAX_METADATA_BYTES + _MAX_COMPRESSION_RATIO * compressed_bytes
    )
    is_large = (
        sum(member.file_size for member in members) > max_bytes or len(members) > _MAX_MEMBERS
    )
    if is_large or archive.getinfo(_METADATA_NAME).file_size > _MAX_METADATA_BYTES:
        raise InputError(
            f"{path} is too large. A model's limits are {MAX_MODEL_BYTES >> 30} GB unpacked, "
            f"{_MAX_COMPRESSION_RATIO} times its packed size, and {_MAX_METADATA_BYTES >> 20} MB "
            "of JSON."
        )


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Decompress no more than the declared size; reading past its end verifies the checksum."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size + 1)


def _check_format(path: PathLike, metadata: Any) -> dict[str, Any]:
    if metadata["format"] > MODEL_FORMAT:
        raise InputError(
            f"{path} has model format {metadata['format']}, newer than the {MODEL_FORMAT} that "
            f"bouts {__version__} reads. Upgrade bouts."
        )
    return metadata | {"recipe": dict(metadata["recipe"])}


def _parse_array(content: bytes) -> Array:
    """Unlike `np.load`, take the size from `content` and not from what its header claims."""
    stream = io.BytesIO(content)
    if np.lib.format.read_magic(stream) != (1, 0):
        raise ValueError("an array is of an unknown version")
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(content, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if is_fortran else "C").copy()
