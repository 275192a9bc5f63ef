"""An input file: on disk, gzipped, a member of an archive, or a sheet of a workbook."""

import codecs
import gzip
import io
import lzma
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes

from bouts.core.errors import InputError
from bouts.core.remedies import format_read_option

MAX_UNCOMPRESSED_BYTES = 64 << 30
_RATIO_CHECK_MIN_BYTES = 256 << 20  # up to this size, any compression ratio is accepted
_MAX_COMPRESSION_RATIO = 250
_MAX_LINE_BYTES = 16 << 20
_HEAD_BYTES = 1 << 18
_HEAD_LINE_COUNT = 500
_ENCODING_SAMPLE_BYTES = 4 << 20
_GZIP_MAGIC = b"\x1f\x8b\x08"
_NON_ASCII_BYTES = bytes(range(128, 256))

# The exceptions that the standard library raises for a damaged or encrypted archive.
ARCHIVE_ERRORS = (
    zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError,
    UnicodeDecodeError, OSError,
)  # fmt: skip

OTHER_SENSOR_REASON = "holds another sensor than the accelerometer that goes with it"


class NotARecordingError(InputError):
    """The file holds no recording. In a directory, such a file is skipped and reported."""

    def __init__(self, display_name: str, reason: str, remedy: str = "") -> None:
        super().__init__(f"{display_name} {reason}. {remedy}".strip())
        self.display_name, self.reason = display_name, reason


def check_uncompressed_size(
    display_name: str,
    uncompressed_bytes: int,
    compressed_bytes: int,
    max_bytes: int = MAX_UNCOMPRESSED_BYTES,
) -> None:
    """Raise InputError if the size or the compression ratio suggests a decompression bomb."""
    ratio_limit = max(_RATIO_CHECK_MIN_BYTES, _MAX_COMPRESSION_RATIO * compressed_bytes)
    if uncompressed_bytes > min(max_bytes, ratio_limit):
        raise InputError(
            f"{display_name} decompresses to more than the limit: {max_bytes >> 30} GB, or "
            f"{_MAX_COMPRESSION_RATIO} times its compressed size above "
            f"{_RATIO_CHECK_MIN_BYTES >> 20} MB. If the file is valid, decompress it or save it "
            "as CSV, and read the result."
        )


@dataclass(eq=False)
class File:
    """The bytes and the text of one input, wherever it is stored.

    Attributes
    ----------
    display_name : str
        The name that messages use.
    parts : tuple of str
        The components of the absolute path, including those inside an archive.
    size : int
        The stored size in bytes.
    opener : callable
        Returns a new binary stream of the stored bytes.
    find_sibling : callable
        Returns the file at a path such as "meta/time.csv", relative to this file's directory,
        or None.
    is_explicit : bool
        Whether the user named this file itself, rather than a directory or a glob.
    explicit_encoding : str or None
        The encoding to use instead of detecting one.
    path : Path or None
        The path, if the file is directly on disk.
    container : tuple of str
        The `parts` of the archive or workbook that contains the file.
    is_truncated : bool
        Set by a reader that reaches an incomplete end.
    is_skipped : bool
        Set by a reader that found nothing to use in the file, which an output may then replace.
    cache : dict
        Parsed content that several readers share.
    """

    display_name: str
    parts: tuple[str, ...]
    size: int
    opener: Callable[[], IO[bytes]]
    find_sibling: Callable[[str], "File | None"]
    is_explicit: bool
    explicit_encoding: str | None = None
    path: Path | None = None
    container: tuple[str, ...] = ()
    is_truncated: bool = False
    is_skipped: bool = False
    cache: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.parts[-1]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the stored bytes, converting I/O and archive errors to InputError."""
        try:
            with self.opener() as stream:
                yield stream
        except ARCHIVE_ERRORS as error:
            cause = getattr(error, "strerror", None) or f"it is damaged or locked ({error})"
            raise InputError(f"Cannot read {self.display_name}: {cause}.") from None

    def iter_blocks(self, size: int) -> Iterator[bytes]:
        """Yield the content, decompressed if it is gzipped, in blocks of about `size` bytes."""
        with self.open() as stream:
            is_gzipped = stream.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
            stream.seek(0)
            if not is_gzipped:
                yield from iter(lambda: stream.read(size), b"")
                return
            gzip_stream = gzip.GzipFile(fileobj=stream)
            total_bytes = 0
            block = bytearray()
            try:
                # `read` would discard its buffered bytes when a truncated stream raises EOFError.
                while part := gzip_stream.read1(size):
                    total_bytes += len(part)
                    block += part
                    check_uncompressed_size(self.display_name, total_bytes, self.size)
                    if len(block) >= size:
                        yield bytes(block)
                        block.clear()
            except EOFError:
                self.is_truncated = True
            yield bytes(block)

    def read_prefix(self, size: int) -> bytes:
        return next(self.iter_blocks(size), b"")[:size]

    @cached_property
    def head(self) -> bytes:
        """The first bytes of the content, for format detection."""
        return self.read_prefix(_HEAD_BYTES)

    @cached_property
    def head_lines(self) -> list[str]:
        """The first complete lines, for format detection. Empty if the content is not text."""
        text = self.head.decode(self.encoding, "replace") if self.encoding else ""
        text = io.StringIO(text.removeprefix("\ufeff"), newline=None).read()
        lines = text.split("\n", _HEAD_LINE_COUNT)
        is_entire_file = len(self.head) < _HEAD_BYTES and len(lines) <= _HEAD_LINE_COUNT
        return lines if is_entire_file and lines[-1] else lines[:-1]

    @cached_property
    def encoding(self) -> str | None:
        """The codec name, or None if the content is not text."""
        if self.explicit_encoding:
            return self.explicit_encoding
        sample = self.read_prefix(_ENCODING_SAMPLE_BYTES)
        if len(sample) == _ENCODING_SAMPLE_BYTES:  # the sample may end inside a character
            sample = sample.rstrip(_NON_ASCII_BYTES)
        # Character statistics mislead on tables, which are mostly digits. `steps`, `chunk_size`
        # and `threshold` disable them, so byte-order marks and validity decide.
        match = from_bytes(
            sample,
            cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
            steps=1,
            chunk_size=1,
            threshold=math.inf,
            preemptive_behaviour=False,
        ).best()
        return None if match is None else codecs.lookup(match.encoding).name

    def get_notes(self) -> list[str]:
        """Return the notes about the content that has been read so far."""
        notes = []
        if self.is_truncated:
            notes.append("The file is truncated; its complete part was read.")
        # cp1252 is the only detected encoding that can be wrong. `vars` does not trigger detection.
        if vars(self).get("encoding") == "cp1252" and not self.explicit_encoding:
            option = format_read_option("encoding", "NAME")
            notes.append(f"The text was read as Windows-1252; {option} selects another encoding.")
        return notes

    def clear_cache(self) -> None:
        """Free the data cached for format detection, since a dataset may refer to many files."""
        self.cache.clear()
        for name in ("head", "head_lines"):
            vars(self).pop(name, None)

    def iter_text_blocks(self, size: int) -> Iterator[bytes]:
        """Yield the content as UTF-8, in blocks of complete lines.

        Only the last block may lack a line terminator.
        """
        remainder = b""
        for block in self._transcode_to_utf8(self.iter_blocks(size)):
            stop = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if stop:
                yield b"".join([remainder, memoryview(block)[:stop]])
            remainder = block[stop:] if stop else remainder + block
            if len(remainder) > _MAX_LINE_BYTES:
                raise InputError(
                    f"{self.display_name} has a line over the limit of {_MAX_LINE_BYTES >> 20} MB."
                )
        if remainder:
            yield remainder

    def read_text(self, max_bytes: int = 256 << 20) -> str:
        """Return the entire content, for formats whose files are small."""
        content = bytearray()
        for block in self._transcode_to_utf8(self.iter_blocks(1 << 20)):
            content += block
            if len(content) > max_bytes:
                raise InputError(f"{self.display_name} is over the limit of {max_bytes >> 20} MB.")
        try:
            return content.decode()
        except UnicodeError:
            raise self.make_encoding_error() from None

    def make_encoding_error(self) -> InputError:
        return InputError(
            f"{self.display_name} is not valid {self.encoding} throughout. Save it as UTF-8, or "
            f"give its encoding, as in {format_read_option('encoding', 'cp1252')}."
        )

    def _transcode_to_utf8(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        if self.encoding == "utf-8":
            yield next(blocks, b"").removeprefix(codecs.BOM_UTF8)
            yield from blocks
            return
        decoder = codecs.getincrementaldecoder(self.encoding or "utf-8")()
        try:
            yield from (decoder.decode(block).encode() for block in blocks)
        except UnicodeError:
            raise self.make_encoding_error() from None
