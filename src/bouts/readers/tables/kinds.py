"""Opening a file's table, and detecting whether it holds samples, events, features or counts."""

from dataclasses import replace

from bouts.core.remedies import format_read_option
from bouts.readers.counts.headings import is_count_table
from bouts.readers.files import File, NotARecordingError
from bouts.readers.options import ReadOptions
from bouts.readers.paths import is_gyroscope_path
from bouts.readers.sensor_events import read_event_table
from bouts.readers.source import Source
from bouts.readers.tables.delimited import open_delimited_table
from bouts.readers.tables.header import MAX_PREAMBLE_LINES, find_layout
from bouts.readers.tables.identifiers import assign_identifier, find_identifier, split_sensors
from bouts.readers.tables.signals import create_signal_source
from bouts.readers.tables.table import Table
from bouts.readers.tables.typed import open_parquet_table
from bouts.readers.tables.unit_cells import move_units_to_headings

# The columns that identify precomputed features: the cattle thesis's, and UCI's CASAS sets'.
_FEATURE_TABLE_COLUMNS = (("vedba", "scay"), ("lastsensoreventhours", "windowduration"))


class CountTableDetected(Exception):
    """A table holds case counts, which are read all together with their side tables."""


class SensorTablesDetected(Exception):
    """A table has the rows of several sensors. `files` has one for each, to be read and joined."""

    def __init__(self, files: list[File]) -> None:
        self.files = files


def open_table(file: File, options: ReadOptions) -> Table | None:
    """Return the table in `file`, or None. It is cached, since several readers examine a file."""
    if "table" not in file.cache:
        if file.head.startswith(b"PAR1"):
            file.cache["table"] = open_parquet_table(file)
        else:
            layout = find_layout(file.head_lines, options.columns.values())
            file.cache["table"] = layout and open_delimited_table(file, layout)
    return file.cache["table"]


def require_table(file: File, options: ReadOptions) -> Table:
    """Return the table in `file`, or raise if it has none."""
    if file.container and file.head.startswith(b"PK\x03\x04"):
        reason = "is a zip within a zip, which is not opened"
        raise NotARecordingError(file.display_name, reason, "Extract it first.")
    if (table := open_table(file, options)) is None:
        reason = "holds no table or format that bouts knows" if file.head.strip() else "is empty"
        remedy = "Give a CSV, Parquet or Excel table, or the export of a supported app or logger."
        if not file.encoding or b"\0" in file.head[:2]:  # or UTF-16 without a byte-order mark
            option = format_read_option("encoding", "utf-16-le" if file.encoding else "cp1251")
            remedy += f" If it is text, name its encoding: {option}."
        elif len(file.head_lines) > MAX_PREAMBLE_LINES:
            remedy += f" A table's header must be within the first {MAX_PREAMBLE_LINES} lines."
        raise NotARecordingError(file.display_name, reason, remedy)
    return table


def read_table(file: File, options: ReadOptions) -> Source:
    """Read a file of no specific format."""
    is_gyroscope = is_gyroscope_path(file.parts, options.pattern)
    table = move_units_to_headings(require_table(file, options))
    return create_table_source(table, options, is_gyroscope, file)


def _make_sensor_file(file: File, sensor_name: str, table: Table) -> File:
    """Return one sensor's rows as a file within `file`, like a sheet of a workbook."""
    return replace(
        file,
        parts=(*file.parts, sensor_name),
        container=file.parts,
        is_explicit=False,
        cache={"table": table},
    )


def create_table_source(
    table: Table, options: ReadOptions, is_gyroscope: bool = False, file: File | None = None
) -> Source:
    """Return the source of `table`. If `is_gyroscope`, columns x, y and z are angular velocity."""
    if is_count_table(table, options):
        raise CountTableDetected
    if "value" not in (options.channels or ()) and (events := read_event_table(table, options)):
        return events
    if not _is_feature_table(table, options):
        if (index := find_identifier(table, options)) is not None:
            if file and (tables := split_sensors(table, index)):
                files = [_make_sensor_file(file, *item) for item in tables.items()]
                raise SensorTablesDetected(files)
            options = assign_identifier(table, index, options)
        return create_signal_source(table, options, is_gyroscope)
    options = options.with_channels(None)
    if not (table.find_role_columns("time", options.columns) or options.sample_rate_hz):
        options = options.model_copy(update={"sample_rate_hz": 1.0})
        table.notes.append("There is no time column, so each row counts as one second.")
    source = create_signal_source(table, options)
    source.kind = "features"
    return source


def _is_feature_table(table: Table, options: ReadOptions) -> bool:
    mapped = {
        name for name in options.columns if table.find_explicit_columns(name, options.columns, True)
    }
    if table.has_axes or not any(
        table.has_columns(*set(keys) - mapped) for keys in _FEATURE_TABLE_COLUMNS
    ):
        return False
    # A table that has all the requested channels is a signal, whatever they are called.
    channels = options.channels or ()
    return not channels or any(
        name not in mapped and table.find_column(name) is None for name in channels
    )
