"""Reading, inspecting and converting recordings, and summarizing bouts."""

from typing import TYPE_CHECKING, Any

from bouts.core.errors import warn
from bouts.core.file_guard import declare_outputs
from bouts.core.operation import run_as_operation, submit_report
from bouts.core.output import TABLE_SUFFIXES, PathLike, write_table
from bouts.data.dataset import Dataset
from bouts.readers.dataset import DataSource, load_dataset, read_dataset, read_spans
from bouts.readers.options import ReadOptions
from bouts.readers.recording_reader import LabelFileError

if TYPE_CHECKING:
    from bouts.summaries.summary import Summary


def read(data: DataSource, labels: DataSource | None = None, **options: Any) -> Dataset:
    """Read recordings from files or frames.

    Formats are recognized by content. Acceleration is converted to g with Android's signs, and
    angular velocity to rad/s. Printing the result shows what was assumed, skipped and repaired.

    Parameters
    ----------
    data : path, DataFrame or list of them
        Files, directories, globs or archives; or Polars, pandas or Arrow frames.
    labels : path, DataFrame, str or list of them, optional
        Label files, a frame of spans, or a path pattern such as "{label}_{subject}.csv". By
        default the labels come from a column.
    **options
        What the files do not say themselves. The most common are `columns={"time": "Zeit"}`,
        `unit` ("g", "mg" or "m/s2"), `gyro_unit` ("rad/s" or "deg/s"), `time_unit`,
        `sample_rate_hz`, `timezone`, `subject`, `pattern`, `label_offset` and `video_start`, and
        for case counts `covariates` and `population`.

    Returns
    -------
    Dataset

    Raises
    ------
    InputError
        If nothing can be read, or the input is ambiguous. The message names the option to give.

    Examples
    --------
    >>> import bouts
    >>> frame = bouts.simulate_activity(subjects=2, duration_s=30).rename({"time": "Zeit"})
    >>> data = bouts.read(frame, columns={"time": "Zeit"})
    >>> len(data), data[0].channels
    (2, ('x', 'y', 'z'))
    """
    return read_dataset(data, labels, ReadOptions.parse(options, "Reading options"))


@run_as_operation
def inspect(
    data: DataSource, *, jobs: int | None = None, report: PathLike | None = None
) -> list[dict[str, Any]]:
    """Measure the quality of each recording.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        Any input of `bouts.read`, or its result.
    jobs : int, optional
        The thread count. By default the CPU count, up to 8.
    report : path, optional
        An HTML file to write.

    Returns
    -------
    list of dict
        Each recording's sample rate, sensors, gaps, clipping, non-wear time, calibration error
        and labelled time.

    Examples
    --------
    >>> import bouts
    >>> (record,) = bouts.inspect(bouts.simulate_activity(subjects=1, duration_s=30))
    >>> record["rate_hz"], record["unit"], record["gaps"]
    (50.0, 'g', [])
    """
    from bouts.preprocessing.inspection import inspect_dataset

    dataset = load_dataset(data)
    records = inspect_dataset(dataset, jobs)
    if report:
        from bouts.report.inspection import write_inspection_report

        submit_report(lambda: write_inspection_report(report, dataset, records))
    return records


@run_as_operation
def convert(
    data: DataSource, output: PathLike, labels: DataSource | None = None, **options: Any
) -> int:
    """Write recordings, or label files, as one tidy table that can be read without options.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        Any input of `bouts.read`, its result, or label files.
    output : path
        A `.csv` or `.parquet` file, which cannot be one of the inputs.
    labels, **options
        As for `bouts.read`.

    Returns
    -------
    int
        The number of rows written.

    Examples
    --------
    >>> import tempfile
    >>> import bouts
    >>> samples = bouts.simulate_activity(subjects=1, duration_s=30)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     bouts.convert(samples, f"{directory}/samples.parquet")
    1500
    """
    from bouts.readers.tidy import build_span_table, generate_tidy_frames

    declare_outputs((output, TABLE_SUFFIXES))
    try:
        dataset = load_dataset(data) if isinstance(data, Dataset) else read(data, labels, **options)
    except LabelFileError:
        if labels is not None:
            raise
        read_options = ReadOptions.parse(options, "Reading options")
        files = read_spans(data, read_options)
        for note in (note for spans in files for note in spans.notes):
            warn(note)
        return write_table(output, [build_span_table(files, read_options)])
    return write_table(output, generate_tidy_frames(dataset))


@run_as_operation
def summarize(
    bouts: DataSource, *, min_wear: str = "12h", report: PathLike | None = None, **options: Any
) -> "Summary":
    """Total each subject's time in each label by local day, and flag unusual days.

    Parameters
    ----------
    bouts : path, DataFrame or list of them
        Bouts tables, such as the output of `Model.predict`.
    min_wear : str, default "12h"
        The time that makes a day valid. `not_worn` and `unknown` do not count towards it.
    report : path, optional
        An HTML file to write.
    **options
        Options of `bouts.read`, such as `timezone`.

    Returns
    -------
    Summary
        The daily totals and wear time, `flags` where they deviate from the subject's own recent
        days, and in `attention` the subjects who need a look.

    Examples
    --------
    >>> import bouts
    >>> summary = bouts.summarize(bouts.simulate_herd())
    >>> len(summary.flags) > 0
    True
    """
    from bouts.summaries.reading import read_summary

    summary = read_summary(bouts, ReadOptions.parse(options, "Reading options"), min_wear)
    if report:
        from bouts.report.herd import write_herd_report

        submit_report(lambda: write_herd_report(report, summary))
    return summary
