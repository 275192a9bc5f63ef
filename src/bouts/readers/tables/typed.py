"""Tables with typed columns: Parquet files, and Polars, pandas or Arrow frames."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import polars as pl
import pyarrow as pa

from bouts.core.clock import get_table_zone
from bouts.core.errors import InputError
from bouts.readers.files import File
from bouts.readers.tables.table import FRAME_DISPLAY_NAME, ColumnKind, RawBatch, Table

_BATCH_ROWS = 1 << 17
_SAMPLE_ROWS = 200
_PANDAS_INDEX_COLUMN = "__index_level_0__"  # the name under which pandas stores an unnamed index


def is_frame(data: object) -> bool:
    is_pandas = type(data).__module__.startswith("pandas") and hasattr(data, "columns")
    return is_pandas or isinstance(data, pl.DataFrame | pl.LazyFrame | pa.Table | dict)


def to_polars(data: Any) -> pl.DataFrame:
    """Convert a value that `is_frame` accepts. A named or temporal pandas index is kept."""
    if isinstance(data, pl.DataFrame):
        return data
    if isinstance(data, pl.LazyFrame):
        return data.collect()
    try:
        if isinstance(data, dict):
            return pl.DataFrame(data)
        if isinstance(data, pa.Table):
            return pl.DataFrame(pa.table(list(map(_name_zone, data.columns)), data.column_names))
        if data.index.dtype.kind in "Mm" and "time" not in data.columns:
            data = data.rename_axis(data.index.name or "time")
        has_index = any(name and name not in data.columns for name in data.index.names)
        frame = data.reset_index() if has_index else data.copy(deep=False)
        for name, dtype in frame.dtypes.items():
            if (zone := getattr(dtype, "tz", None)) and zone.utcoffset(None):
                frame[name] = frame[name].dt.tz_convert(get_table_zone(pa.timestamp("ns", zone).tz))
        return pl.from_pandas(frame)
    except (pl.exceptions.PolarsError, pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"The frame is not a table of scalar columns: {error}") from None


def _name_zone(column: Any) -> Any:
    """Replace the fixed offset of an Arrow timestamp column with a zone that Polars takes."""
    zone = getattr(column.type, "tz", None)
    if not zone or zone[0] not in "+-":
        return column
    return column.cast(pa.timestamp(column.type.unit, get_table_zone(zone)))


def open_frame_table(data: Any, display_name: str = FRAME_DISPLAY_NAME) -> Table:
    frame = to_polars(data)

    def read_raw_batches(kinds: Mapping[int, ColumnKind]) -> Iterator[RawBatch]:
        for offset in range(0, len(frame), _BATCH_ROWS):
            yield offset, {i: frame.to_series(i).slice(offset, _BATCH_ROWS) for i in kinds}

    sample = frame.head(_SAMPLE_ROWS).get_columns()
    return Table(display_name, frame.columns, sample, read_raw_batches)


def open_parquet_table(file: File) -> Table:
    """Open a Parquet file as a table, without its nested columns."""
    with _open_parquet(file) as parquet:
        fields = [field for field in parquet.schema_arrow if not pa.types.is_nested(field.type)]
        names = [field.name for field in fields]
        batches = parquet.iter_batches(_SAMPLE_ROWS, columns=names, use_threads=False)
        first_batch = next(batches, pa.schema(fields).empty_table())
        first_batch.validate(full=True)
        sample = [pl.Series(_name_zone(column)) for column in first_batch.columns]

    def read_raw_batches(kinds: Mapping[int, ColumnKind]) -> Iterator[RawBatch]:
        first_row = 1
        with _open_parquet(file) as parquet:
            requested = [names[index] for index in kinds]
            for batch in parquet.iter_batches(_BATCH_ROWS, columns=requested, use_threads=False):
                batch.validate(full=True)  # the Parquet reader does not validate UTF-8
                yield first_row, {i: pl.Series(_name_zone(batch[names[i]])) for i in kinds}
                first_row += len(batch)

    column_names = [
        "datetime" if name == _PANDAS_INDEX_COLUMN and values.dtype.is_temporal() else name
        for name, values in zip(names, sample, strict=True)
    ]
    return Table(file.display_name, column_names, sample, read_raw_batches)


@contextmanager
def _open_parquet(file: File) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    with file.open() as stream:
        try:
            # Without pre-buffering, memory does not grow with the file or its row groups.
            yield ParquetFile(
                file.path or stream,
                pre_buffer=False,
                buffer_size=1 << 20,
                page_checksum_verification=True,
            )
        except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeError) as error:
            raise InputError(f"{file.display_name} is damaged or truncated: {error}") from None
