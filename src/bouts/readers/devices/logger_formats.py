"""The loggers whose export is a table with a known header, described for `logger_tables`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bouts.data.sensors import AXES
from bouts.readers.raw_counts import Coding
from bouts.readers.tables.cells import to_numbers
from bouts.readers.tables.table import Table


class Counter(NamedTuple):
    """A column that counts ticks of `tick_ns`, or samples if that is None, modulo `modulus`."""

    column: str
    tick_ns: int | None
    modulus: int


@dataclass(frozen=True)
class LoggerFormat:
    """One logger's table.

    Every string but `name`, `unit` and `time_unit` is a regular expression. A column's expression
    must match all the letters and digits of its heading, in lower case; a `_` in it is ignored.
    Alternatives that are separated by spaces are in order of priority.

    Attributes
    ----------
    signature : str
        Found in the header line, in lower case and without spaces, quotes, `_`, `-` and `.`. With
        `column_count`, the columns have only numbers, and a match in the unchanged text ends in
        the first row.
    required, accepts
        Further columns that the table must have, and a test of its first rows.
    data_marker : str
        The line that precedes the rows, if it is not the header.
    roles : mapping
        The columns of the time, the subject, the recording, x, y and z. The axes are required.
    renames : mapping
        The standard headings of other columns. A column that is renamed to "" is not read.
    unit, codings, sign
        The unit of x, y and z, or the scales among which gravity decides; -1 for Apple's signs.
    zone, start, rate : str
        Their first group finds the UTC offset, the time of the first tick, and the sample rate in
        the lines above the rows, whose cells are joined by spaces.
    is_utc, time_unit, counter, millisecond_column
        The form of the times. `millisecond_column` replaces their fraction of a second.
    index_column : str
        The sample index of a compressed file, in which a value holds until the next row.
    excluded_rows : (str, str)
        A column, and its text in rows that are not samples.
    default_label : str
        The value that the label column has throughout if nobody labelled the recording.
    export_name : str
        The file name that every export has, so that its directory names the recording.
    """

    name: str
    signature: str
    column_count: int = 0
    required: tuple[str, ...] = ()
    accepts: Callable[[Table], bool] | None = None
    data_marker: str | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)
    unit: str | None = None
    codings: tuple[Coding, ...] = ()
    sign: int = 1
    zone: str | None = None
    start: str | None = None
    rate: str | None = None
    is_utc: bool = False
    time_unit: str | None = None
    counter: Counter | None = None
    millisecond_column: str | None = None
    index_column: str | None = None
    excluded_rows: tuple[str, str] | None = None
    default_label: str | None = None
    export_name: str | None = None


def _expand_axes(pattern: str) -> dict[str, str]:
    """Return the roles x, y and z, with each axis in the place of `@`."""
    return {axis: pattern.replace("@", axis) for axis in AXES}


def _number_axes(first: int) -> dict[str, str]:
    return {axis: str(number) for number, axis in enumerate(AXES, first)}


def _has_xsens_comments(table: Table) -> bool:
    return any(row[0].startswith("//") for row in table.preamble if row)


def _has_xsens_ticks(table: Table) -> bool:
    """Return True if SampleTimeFine counts 0.1 ms. A DOT's microseconds step by 8,333 or more."""
    index = table.find_column("SampleTimeFine")
    ticks = to_numbers(table.sample[index or 0]).drop_nulls().to_numpy()
    return len(ticks) > 1 and (_has_xsens_comments(table) or 0 < np.median(np.diff(ticks)) < 4000)


def _has_tag_states(table: Table) -> bool:
    """Return True if `Activity` is an Axy's own switch, such as Active/Dry, and not a behaviour."""
    cells = [
        table.sample[i] for i, heading in enumerate(table.headings) if heading.key == "activity"
    ]
    state = r"(?i)^\s*((in)?active)?/?(wet|dry)?\s*$"
    return all(column.cast(str).str.contains(state).all() for column in cells)


_MOVEBANK_ROLES = {
    "time": "timestamp",
    "subject": "individual_local_identifier tag_local_identifier individual_id tag_id",
    "recording": "tag_local_identifier",
}
_MOVEBANK_RENAMES = {r"(event|study|deployment|sensor_type|individual|tag)_id|.*timestamp": ""}
_AXY = LoggerFormat(
    "TechnoSmart Axy",
    signature="tagid",
    required=("tag_id",),
    roles={"subject": "tag_id"} | _expand_axes("@ acc@"),
)
_ACTIVPAL_CODINGS = (Coding(127, 64), Coding(511, 128))  # 8 bits over ±2 g, 10 bits over ±4 g
_SENSORLOG_RENAMES = {
    r".*timestamp.*|activity.*|loggingsample.*": "",
    r"gyrorotation([xyz])_rad_s": r"gyro_\1 (rad/s)",
}
_XSENS_RENAMES = {"packetcounter|sampletime.*|status.*|utc_.*": "", "mag_([xyz])": r"mag_\1 (a.u.)"}
_XSENS_RATE = r"(?i)(?:update|sample) rate:? *([\d.,]+)"
_GAP, _END = r'[ \t,;|"]+', r'[ \t,;|"]*'  # between two cells, and after the last
_E4_START = r"\d{10}|\d[\d./-]{7,9} [\d:]{7,8}"


def _match_equal_cells(pattern: str, group: int) -> str:
    """Return an expression for a line of three equal values, and the blank lines below it."""
    repeats = rf"(?:[.,]\d*)?(?:{_GAP}\{group}(?:[.,]\d*)?){{2}}"
    return rf'\n"?({pattern}){repeats}{_END}(?:\n{_END}(?=\n))*'


# One cell lists the samples of a burst, so `burst_rows` reads this table.
MOVEBANK_BURSTS = LoggerFormat(
    "Movebank",
    signature="accelerationsraw",
    required=(
        "(eobs_)?accelerations_raw",
        "(eobs_)?acceleration_axes",
        "(eobs_)?acceleration_sampling_frequency_per_axis",
    ),
    roles=_MOVEBANK_ROLES,
)

LOGGER_FORMATS = (
    LoggerFormat(
        "Movebank",
        signature="localidentifier",
        roles=_MOVEBANK_ROLES | _expand_axes("acceleration_@ tilt_@ acceleration_raw_@"),
        renames=_MOVEBANK_RENAMES,
        is_utc=True,
    ),
    LoggerFormat(
        "Ornitela",
        signature="utcdatetime",
        required=("device_id", "datatype"),
        roles={"time": "utc_datetime", "subject": "device_id"} | _expand_axes("acc_@"),
        renames={"utc_.*": "", "mag_([xyz])": r"mag_\1 (mGauss)"},
        unit="mg",
        is_utc=True,
        millisecond_column="milliseconds",
        excluded_rows=("datatype", "GPS"),
    ),
    replace(_AXY, accepts=_has_tag_states, renames={"activity": ""}),
    _AXY,
    LoggerFormat(
        "HOBO Pendant G",
        signature="xaccel",
        roles=_expand_axes("@_accel_.*"),
        renames={
            "(date_)?time(_gmt.*)?": "time",
            "|no|(coupler|host|stopped|end_of_file|button|bad_batt|good_batt).*": "",
        },
        zone=r"GMT ?([+-]\d\d?:\d\d)",
    ),
    LoggerFormat("MSR", signature="accx", data_marker=r"\W*DATA\b.*", roles=_expand_axes("acc_@")),
    LoggerFormat(
        "Gulf Coast Data Concepts",
        signature=r"\n;(headers)?\W*time\W*ax",
        roles={"time": "time"} | _expand_axes("a@"),
        codings=(Coding(0, 1024), Coding(0, 2048)),
        start=r"Start_time +(\S+ +[\d:.,]+)",
        rate=r"SampleRate +(\d+)",
        time_unit="s",
    ),
    LoggerFormat(
        "activPAL",
        signature="uncompressedsampleindex",
        roles=_expand_axes("@"),
        codings=_ACTIVPAL_CODINGS,
        index_column="uncompressed_sample_index",
    ),
    LoggerFormat(
        "activPAL",
        signature=rf'\n"?[3-6]\d{{4}}(?:[.,]\d{{6,}})(?:{_GAP}\d{{1,4}}(?:\.0)?){{3}}{_END}(?=\n)',
        column_count=4,
        roles={"time": "1"} | _number_axes(2),
        codings=_ACTIVPAL_CODINGS,
    ),
    LoggerFormat(
        "Empatica E4",
        signature=_match_equal_cells(_E4_START, 1) + _match_equal_cells(r"\d\d\d?", 2) + r"\n.",
        column_count=3,
        roles=_number_axes(1),
        codings=(Coding(0, 64),),
        export_name=r"ACC\.csv",
        start=rf"(?m)^((?:{_E4_START})[.,\d]*) ",
        rate=r"([\d.,]+) [\d.,]+ [\d.,]+\s*\Z",
        is_utc=True,
    ),
    LoggerFormat(
        "Shimmer",
        signature="accel(ln|wr)xcal",
        roles={"time": "(.*_)?timestampsync_.*cal (.*_)?timestamp_.*unix_cal (.*_)?timestamp_cal"}
        | _expand_axes("(.*_)?accel_wr_@_cal (.*_)?accel_ln_@_cal"),
        renames={"(?:.*_)?gyro_([xyz])_cal": r"gyro_\1 (deg/s)", ".*timestamp.*": ""},
        unit="m/s2",
        time_unit="ms",
    ),
    LoggerFormat(
        "WitMotion",
        signature="devicename",
        roles={"recording": "device_name"} | _expand_axes("acceleration_@_g acc@_g"),
        renames={"as([xyz])_s": r"gyro_\1 (deg/s)", "chip_time": ""},
    ),
    LoggerFormat(
        "Xsens MT Manager",
        signature="sampletimefine",
        required=("sampletimefine",),
        accepts=_has_xsens_ticks,
        renames=_XSENS_RENAMES | {"gyr_([xyz])": r"gyro_\1 (rad/s)"},
        unit="m/s2",
        rate=_XSENS_RATE,
        counter=Counter("sampletimefine", 100_000, 2**32),
    ),
    LoggerFormat(
        "Xsens MT Manager",
        signature="packetcounter",
        required=("packetcounter",),
        accepts=_has_xsens_comments,
        renames=_XSENS_RENAMES | {"gyr_([xyz])": r"gyro_\1 (rad/s)"},
        unit="m/s2",
        rate=_XSENS_RATE,
        counter=Counter("packetcounter", None, 2**16),
    ),
    LoggerFormat(
        "Movella DOT",
        signature="sampletimefine",
        required=("packetcounter", "sampletimefine"),
        renames=_XSENS_RENAMES | {"gyr_([xyz])": r"gyro_\1 (deg/s)"},
        unit="m/s2",
        zone=r"StartTime:? +\S+[_ ]\d\d:[\d:._]+ *(\S+)",
        start=r"StartTime:? +(\S+[_ ]\d\d:[\d:._]+)",
        rate=r"OutputRate:? +(\d+)",
        counter=Counter("sampletimefine", 1000, 2**32),
    ),
    LoggerFormat(
        "mHealth",
        signature="headertimestamp",
        # Files in g also have the heading X_ACCELERATION_METERS_PER_SECOND_SQUARED.
        roles={"time": "header_time_stamp"} | _expand_axes("@(_acc.*)?"),
    ),
    LoggerFormat(
        "SensorLog",
        signature="accelerometeraccelerationx",
        roles={"time": "loggingtime(_txt)? accelerometertimestamp.*"}
        | _expand_axes("accelerometeracceleration@(_g)?"),
        renames=_SENSORLOG_RENAMES,
        unit="g",
        sign=-1,
        default_label=r"(0([.,]0*)?)?",
    ),
    LoggerFormat(
        "SensorLog",
        signature="motionuseraccelerationx",
        required=("motionuseraccelerationx(_g)?",),
        roles={"time": "loggingtime(_txt)? motiontimestamp.*"},
        renames=_SENSORLOG_RENAMES
        | {
            "motionuseracceleration([xyz]).*": r"linear_acc_\1 (g)",
            "motiongravity([xyz]).*": r"gravity_\1 (g)",
        },
        sign=-1,
        default_label=r"(0([.,]0*)?)?",
    ),
)
