"""Reading bouts tables into a summary."""

from dataclasses import replace

import polars as pl

from bouts.core.clock import Clock
from bouts.core.errors import InputError, warn
from bouts.core.remedies import format_read_option
from bouts.readers.dataset import DataSource, read_spans
from bouts.readers.options import ReadOptions
from bouts.summaries.days import Bouts
from bouts.summaries.summary import Summary


def read_summary(tables: DataSource, options: ReadOptions, min_wear: str) -> Summary:
    """Read and summarize `tables`. The days of each are local to its own time zone."""
    files = [spans for spans in read_spans(tables, options) if len(spans.rows)]
    if not files:
        raise InputError("There are no bouts to summarize.")
    if len({(spans.clock.dated, bool(spans.clock.zone)) for spans in files}) > 1:
        raise InputError(
            "Some of these bouts have dates or a time zone, and others do not. Name the zone with "
            f"{format_read_option('timezone', 'NAME', 'summarize')}, or summarize them separately."
        )
    notes = tuple(note for spans in files for note in spans.notes)
    for note in notes:
        warn(note)
    rows = pl.concat(
        spans.rows.with_columns(
            pl.col("subject").replace("", options.subject or spans.stem),
            zone=pl.lit(spans.clock.zone, pl.String),
        )
        for spans in files
    )
    clock = files[0].clock
    bouts = Bouts.from_frame(rows, Clock.for_timestamps(clock.zone) if clock.dated else Clock())
    return replace(Summary.from_bouts(bouts, min_wear), input_notes=notes)
