"""Applying a model to samples or events as they arrive."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from bouts.core.clock import Clock
from bouts.core.errors import InputError, warn
from bouts.core.text import join_names
from bouts.data.recordings import Chunk
from bouts.pipeline.pipeline import Pipeline, PipelineState
from bouts.readers.options import ReadOptions
from bouts.tasks.base import Decision, TableFormatter

if TYPE_CHECKING:
    import pandas as pd


class Bout(NamedTuple):
    """A row of the bouts table. Times have the format of the input's."""

    subject: str
    recording: str
    start: float | datetime
    end: float | datetime
    label: str
    confidence: float
    decided_at: float | datetime


class Stream:
    """One recording, processed a chunk at a time. `Model.stream` creates it.

    Any chunking gives the bouts that `Model.predict` gives, and memory does not grow.

    Examples
    --------
    >>> import bouts
    >>> samples = bouts.simulate_falls(subjects=1, episodes=6)
    >>> stream = bouts.load("falls").stream()
    >>> tables = [stream.push(chunk) for chunk in samples.iter_slices(500)] + [stream.close()]
    >>> sum(map(len, tables)) == len(bouts.load("falls").predict(samples))
    True
    """

    def __init__(self, pipeline: Pipeline, recording: str | None, options: ReadOptions) -> None:
        self._pipeline = pipeline
        self._names = {"subject": options.subject, "recording": recording}
        self._reader = pipeline.input.create_reader(options, pipeline.windower.window_ns)
        self._state = PipelineState(pipeline)
        self._empty_table: tuple[Clock, pl.DataFrame] | None = None
        self._reported_counts: dict[str, int] = {}
        self._is_closed = False

    def push(
        self,
        chunk: "Chunk | pl.DataFrame | pd.DataFrame | Mapping[str, Any] | np.ndarray[Any, Any]",
    ) -> pl.DataFrame:
        """Process the next samples or events.

        Parameters
        ----------
        chunk : Chunk, DataFrame, dict or ndarray
            A time and the model's channels, as named columns or as an array in that order. A
            `Chunk`, in nanoseconds, g and rad/s, needs no parsing and is the fastest. A home's
            model takes events: a time, a sensor and a value. A row that is not later than the
            previous one is dropped, and counted in `late_samples`.

        Returns
        -------
        polars.DataFrame
            The bouts that this chunk completed.

        Raises
        ------
        InputError
            If the stream is closed, or a channel is missing or has another unit than the model's.
        """
        self._require_open()
        decisions = []
        for item in self._reader.read_items(chunk):
            decisions += self._state.push(item)
        if self._state.windows.warning_states:
            self._report_warnings()
        return self._format_decisions(decisions)

    def advance(self, time: float | str | datetime) -> pl.DataFrame:
        """Report that no input arrived before `time`.

        After `max_gap` without samples, the current bout ends. A home is classified at each step
        up to `time`.

        Parameters
        ----------
        time : float, str or datetime
            A time in the format of the chunks' times.

        Returns
        -------
        polars.DataFrame
            The bouts that were completed by then.
        """
        self._require_open()
        return self._format_decisions(self._state.advance(self._reader.parse_time_ns(time)))

    def close(self) -> pl.DataFrame:
        """End the recording.

        Returns
        -------
        polars.DataFrame
            The remaining bouts.
        """
        items = self._reader.flush_items()
        decisions = [decision for item in items for decision in self._state.push(item)]
        decisions += self._state.close()
        self._is_closed = True
        return self._format_decisions(decisions)

    @property
    def current(self) -> Bout | None:
        """The bout in progress, as far as it is decided. A detector never has one."""
        decision = self._state.current
        return Bout(*self._format_decisions([decision]).row(0)) if decision else None

    @property
    def late_samples(self) -> int:
        """The number of rows that were dropped for not being later than the previous one."""
        return self._state.windows.count_late_rows()

    def _require_open(self) -> None:
        if self._is_closed:
            raise InputError("The stream is closed. Open another with model.stream().")

    def _report_warnings(self) -> None:
        for message, names in self._state.windows.get_warnings().items():
            if new_names := list(names)[self._reported_counts.get(message, 0) :]:
                self._reported_counts[message] = len(list(names))
                warn(f"{message}: {join_names(new_names)}.")

    def _format_decisions(self, decisions: Sequence[Decision]) -> pl.DataFrame:
        clock = self._reader.clock
        if not decisions and self._empty_table and self._empty_table[0] is clock:
            return self._empty_table[1].clone()  # most calls complete nothing
        subject, recording = (
            name or self._reader.names.get(role, "data") for role, name in self._names.items()
        )
        formatter = TableFormatter(subject, recording, clock, self._pipeline.classes)
        table = self._pipeline.task.format_decisions(formatter, decisions)
        if not decisions:
            self._empty_table = (clock, table.clone())
        return table
