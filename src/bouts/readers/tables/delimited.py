"""Delimited text tables.

Arrow parses each block of lines. A block that Arrow rejects is parsed with the `csv` module, so a
malformed line slows only its own block.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from statistics import median

import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv

from bouts.core.errors import InputError
from bouts.core.parallel import map_in_order
from bouts.readers.columns import parse_heading
from bouts.readers.files import File
from bouts.readers.tables.cells import UNAMBIGUOUS_DECIMAL_COMMA, may_have_grouped_integers
from bouts.readers.tables.footer import describe_footer, is_footer
from bouts.readers.tables.header import Layout, split_line
from bouts.readers.tables.table import ColumnKind, RawBatch, Table
from bouts.readers.tables.times import infer_arrow_time_type

MAX_COLUMNS = 2000
_BLOCK_BYTES = 4 << 20
_FOOTER_BYTES = 1 << 14
_SAMPLE_LINES = 200
_TRUNCATION_CONTEXT_LINES = 50
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")
_TRAILING_DECIMALS = re.compile(rb"\d((?:[.,]\d*)?)$")
_COMMENT = re.compile(r"\s*(#|//)")


def open_delimited_table(file: File, layout: Layout) -> Table:
    """Open a text file as a table. Without a header, the columns are named "1", "2" and so on."""
    split = partial(split_line, separator=layout.separator)
    first_line = layout.first_data_line
    lines = file.head_lines[first_line : first_line + _SAMPLE_LINES]
    rows = [cells for cells in map(split, lines) if any(cells)]
    names = layout.column_names or [str(index + 1) for index in range(len(rows[0]) if rows else 0)]
    if is_padded := layout.separator == "\t" and _is_padded(names, rows):
        names, rows = list(filter(None, names)), [list(filter(None, row)) for row in rows]
    names = _align_header(names, rows)
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{file.display_name} has more than the limit of {MAX_COLUMNS:,} columns.")
    median_width = min(len(names), median(map(len, rows))) if rows else 0
    sample_rows = [row for row in rows if 2 * len(row) > median_width or _has_time(row)]
    sample = list(_transpose_rows(sample_rows, range(len(names))).values())
    parser = _BlockParser(file, layout, sample, is_padded)
    return Table(
        file.display_name,
        names,
        sample,
        parser.read_raw_batches,
        has_header=layout.column_names is not None,
        preamble=list(map(split, file.head_lines[:first_line])),
        notes=parser.notes,
    )


def _align_header(names: list[str], rows: list[list[str]]) -> list[str]:
    """Drop a comment marker before the header, or add the name that R omits for its row numbers."""
    widths = {len(row) for row in rows[:-1]}
    if widths == {len(names) - 1} and names[0].startswith(("#", ";", "%", "//")):
        return names if parse_heading(names[0]).role else names[1:]
    has_row_numbers = all(row[-1] and row[0].strip('"').isdigit() for row in rows[:-1])
    is_numbered = has_row_numbers and len({row[0] for row in rows}) == len(rows)
    if widths == {len(names) + 1} and is_numbered and rows[0][0].strip('"') == "1":
        return ["", *names]
    return names


def _is_padded(names: list[str], rows: list[list[str]]) -> bool:
    """Return True if runs of tabs align the cells for a reader, and enclose no empty cells."""
    name_count = sum(map(bool, names))
    named_indices = {index for index, name in enumerate(names) if name}
    return all(sum(map(bool, row)) == name_count for row in rows) and any(
        cell and index not in named_indices for row in rows for index, cell in enumerate(row)
    )


def _has_time(cells: list[str]) -> bool:
    return len(cells) > 2 and any(re.search(r"\d:\d\d", cell) for cell in cells)


def _transpose_rows(rows: list[list[str]], indices: Iterable[int]) -> dict[int, pl.Series]:
    return {
        index: pl.Series([row[index] if index < len(row) else "" for row in rows], dtype=pl.String)
        for index in indices
    }


def _infer_arrow_type(kind: ColumnKind, sample: pl.Series) -> pa.DataType:
    if kind == "text":
        return pa.string()
    # As a float, 1.024 with a thousands separator would be misread. As an integer it is invalid,
    # so its block is parsed as text.
    if may_have_grouped_integers(sample):
        return pa.int64()
    return pa.float64() if kind == "number" else infer_arrow_time_type(sample)


def _ends_quoted_cell(lines: list[bytes]) -> bool:
    """Return True if the last line closes a quote that one of the lines before it opened."""
    return lines[-1].count(b'"') % 2 == 1 and any(line.count(b'"') % 2 for line in lines[:-1])


class _BlockParser:
    def __init__(
        self, file: File, layout: Layout, sample: list[pl.Series], is_padded: bool
    ) -> None:
        self._is_padded = is_padded
        self._file = file
        self._separator = layout.separator
        self._first_data_line = layout.first_data_line
        self._sample = sample
        self._column_count = len(sample)
        self.notes: list[str] = []

    def read_raw_batches(self, kinds: Mapping[int, ColumnKind]) -> Iterator[RawBatch]:
        first_row = self._first_data_line + 1
        blocks = self._strip_footer(self._iter_data_blocks())
        parse = partial(self._parse_with_arrow, self._make_convert_options(kinds))
        jobs = None if self._file.size > _BLOCK_BYTES else 1
        for block, columns in map_in_order(lambda block: (block, parse(block)), blocks, jobs):
            columns = columns or self._parse_with_csv(block, kinds, first_row)
            yield first_row, columns
            first_row += len(next(iter(columns.values())))

    def _iter_data_blocks(self) -> Iterator[bytes]:
        lines_to_skip = self._first_data_line
        buffered = b""
        for block in self._file.iter_text_blocks(_BLOCK_BYTES):
            offset = 0
            while lines_to_skip and offset < len(block):
                line = _LINE.match(block, offset)
                assert line is not None
                offset = line.end()
                lines_to_skip -= 1
            block = buffered + block[offset:] if buffered or offset else block
            # A block that ends inside a quoted cell is joined to the next. That is done only once
            # in succession, so that an unmatched quote cannot buffer the whole file.
            ends_in_quotes = not buffered and b'"' in block and block.count(b'"') % 2
            buffered = block if ends_in_quotes else b""
            if block and not buffered:
                yield self._collapse_spaces(block)
        if buffered:
            yield self._collapse_spaces(buffered)

    def _collapse_spaces(self, block: bytes) -> bytes:
        if self._is_padded:
            return re.sub(rb"(?m)^\t|\t(?=\r?$)", b"", re.sub(rb"\t[ \t]+", b"\t", block))
        if self._separator != " " or not re.search(rb"  |\t|(?m:^ | \r?$)", block):
            return block
        return re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", block))

    def _strip_footer(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Remove trailing padding, blank lines, footer lines and a truncated last line."""
        last_block = next(blocks, b"")
        for block in blocks:
            if block.endswith((b"\n", b"\r")) and len(block) > 4096:
                yield last_block
                last_block = b""
            last_block = last_block + block if last_block else block
        body_end = last_block.rfind(b"\n", 0, max(len(last_block) - _FOOTER_BYTES, 0)) + 1
        lines = last_block[body_end:].rstrip(b"\0\x1a").splitlines(keepends=True)
        footer_rows: list[list[str]] = []
        while lines and not _ends_quoted_cell(lines):
            cells = split_line(lines[-1].decode(errors="replace").strip("\r\n"), self._separator)
            is_unterminated = not lines[-1].endswith((b"\n", b"\r"))
            previous_lines = lines[-_TRUNCATION_CONTEXT_LINES - 1 : -1]
            if any(cells) and is_footer(cells, self._sample):
                footer_rows.insert(0, cells)
            elif is_unterminated and (
                self._file.is_truncated or self._is_truncated_row(cells, previous_lines)
            ):
                self._file.is_truncated |= any(cells)
            elif any(cells):
                break
            lines.pop()
        if footer_rows and (note := describe_footer(footer_rows)) not in self.notes:
            self.notes.append(note)
        if body_end or lines:
            yield b"".join([last_block[:body_end], *lines])

    def _is_truncated_row(self, cells: list[str], previous_lines: list[bytes]) -> bool:
        """Return whether the last row is incomplete.

        It is if it ends before a column that is never empty in the sample, or if its last number
        has fewer decimals than that of each of `previous_lines`.
        """
        if any((column[:-1] != "").all() for column in self._sample[len(cells) :]):
            return True
        decimals = _TRAILING_DECIMALS.search(cells[-1].encode() if cells else b"")
        if not decimals or len(previous_lines) < _TRUNCATION_CONTEXT_LINES:
            return False
        previous_decimals = (
            _TRAILING_DECIMALS.search(line.rstrip().rpartition(self._separator.encode())[2])
            for line in previous_lines
        )
        return all(match and len(match[1]) > len(decimals[1]) for match in previous_decimals)

    def _make_convert_options(
        self, kinds: Mapping[int, ColumnKind]
    ) -> list[arrow_csv.ConvertOptions]:
        """Return the options to try in order: typed columns, then all columns as text."""
        has_decimal_commas = any(
            "," in cell and re.match(UNAMBIGUOUS_DECIMAL_COMMA, cell)
            for index, kind in kinds.items()
            if kind != "text"
            for cell in self._sample[index]
        )
        column_types = {
            str(index): _infer_arrow_type(kind, self._sample[index])
            for index, kind in kinds.items()
        }
        make_options = partial(arrow_csv.ConvertOptions, include_columns=list(column_types))
        decimal_point = "," if has_decimal_commas else "."
        return [
            make_options(column_types=column_types, decimal_point=decimal_point),
            make_options(column_types=dict.fromkeys(column_types, pa.string())),
        ]

    def _parse_with_arrow(
        self, candidate_options: list[arrow_csv.ConvertOptions], block: bytes
    ) -> dict[int, pl.Series] | None:
        """Return the block's columns, or None if Arrow cannot parse it correctly."""
        if f'{self._separator} "'.encode() in block[:4096]:  # Arrow ignores a quote after a space
            return None
        names = list(map(str, range(self._column_count)))
        read_options = arrow_csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, column_names=names
        )
        # Empty lines are kept as empty rows, so that row numbers match the file.
        parse_options = arrow_csv.ParseOptions(delimiter=self._separator, ignore_empty_lines=False)
        for convert_options in candidate_options:
            try:
                table = arrow_csv.read_csv(
                    pa.py_buffer(block), read_options, parse_options, convert_options
                )
            except pa.ArrowInvalid:
                continue
            # An unclosed quote merges the following lines into one cell.
            if b'"' not in block or len(table) >= block.count(b"\n"):
                return {int(name): pl.Series(table[name]) for name in table.column_names}
        return None

    def _parse_with_csv(
        self, block: bytes, kinds: Mapping[int, ColumnKind], first_row: int
    ) -> dict[int, pl.Series]:
        try:
            text = io.StringIO(block.decode(), newline="")
        except UnicodeError:
            raise self._file.make_encoding_error() from None
        reader = csv.reader(text, delimiter=self._separator, skipinitialspace=True)
        rows: list[list[str]] = []
        try:
            for cells in reader:
                rows.append(self._validate_row(cells))
        except csv.Error as error:
            raise InputError(
                f"{self._file.display_name}, row {first_row + len(rows)}: {error}."
            ) from None
        return _transpose_rows(rows, kinds)

    def _validate_row(self, cells: list[str]) -> list[str]:
        """Return `cells`, or no cells for a comment. Raise csv.Error for a malformed row."""
        column_count = self._column_count
        if len(cells) != column_count and cells and _COMMENT.match(cells[0]):
            return []
        if any("\n" in cell and cell.count(self._separator) >= column_count - 1 for cell in cells):
            raise csv.Error("a quote opens here and is not closed")
        if len(cells) > column_count and "".join(cells[column_count:]).strip():
            raise csv.Error(
                f"it has {len(cells)} cells, but the table has {column_count} columns. If a comma "
                "is both the separator and the decimal mark, export it with another separator"
            )
        return cells
