"""A collection of recordings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import polars as pl

from bouts.core.clock import Clock
from bouts.core.durations import format_duration
from bouts.core.errors import InputError
from bouts.core.notes import make_list_note, truncate_notes
from bouts.core.remedies import format_command
from bouts.core.text import format_count, join_names
from bouts.data.labels import Labels
from bouts.data.recordings import Recording

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class DatasetOrigin(Protocol):
    """The inputs and options that a dataset was read from, for reading more of them."""

    def read_column_spans(self, name: str, recordings: Sequence[Recording]) -> list[Labels]:
        """Read the column `name` as spans of equal values, for each of `recordings`."""

    def read_counts(self) -> "Dataset":
        """Read the same inputs as case counts."""

    def read_sensors(self, names: Sequence[str]) -> "Dataset":
        """Read the same inputs again, including the sensors `names`."""


@dataclass(frozen=True, repr=False)
class Dataset:
    """The recordings that `bouts.read` returns, as a sequence.

    Attributes
    ----------
    recordings : tuple of Recording
    notes : tuple of str
        What reading assumed, skipped or repaired, apart from the notes of each recording.
    files : tuple of Path
        The files that were read, including label files. No output may replace one of them.
    skipped_files : tuple of str
        The names of the files that were found but not used. `notes` gives the reasons.

    Examples
    --------
    >>> import bouts
    >>> data = bouts.read(bouts.simulate_activity(subjects=2, duration_s=30))
    >>> len(data), data.row_count
    (2, 3000)
    """

    recordings: tuple[Recording, ...]
    notes: tuple[str, ...] = ()
    origin: DatasetOrigin | None = None
    files: tuple[Path, ...] = ()
    skipped_files: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.recordings)

    def __iter__(self) -> Iterator[Recording]:
        return iter(self.recordings)

    def __getitem__(self, index: int) -> Recording:
        return self.recordings[index]

    def __repr__(self) -> str:
        return "\n".join([f"<{self._format_title()}>", *self.collect_notes()])

    def _repr_html_(self) -> str:
        from bouts.plotting.html import render_html

        recordings = [
            {
                "index": index,
                "recording": recording.name,
                "subject": recording.subject,
                "start": recording.clock.format_time(recording.start_ns),
                "duration": format_duration(recording.end_ns - recording.start_ns),
                "rows": recording.row_count,
                "rate": f"{recording.rate_hz:.4g} Hz" if recording.rate_hz >= 0.01 else "",
                "channels": join_names(recording.channels, 6),
                "label spans": len(recording.labels),
            }
            for index, recording in enumerate(self)
        ]
        durations_ns = Counter[str]()
        for recording in self:
            durations_ns.update(recording.labels.sum_durations_ns())
        labels = [
            {"label": label, "duration": format_duration(duration_ns)}
            for label, duration_ns in durations_ns.most_common()
        ]
        tables = {"Recordings": pl.DataFrame(recordings), "Labels": pl.DataFrame(labels)}
        return render_html(self._format_title(), self.collect_notes(), tables)

    def _format_title(self) -> str:
        subjects = format_count(len({recording.subject for recording in self}), "subject")
        return f"Dataset: {format_count(len(self), 'recording')} of {subjects}"

    @property
    def row_count(self) -> int:
        """The total number of rows in the recordings."""
        return sum(recording.row_count for recording in self)

    @property
    def clock(self) -> Clock:
        """The time format of a table that holds all the recordings."""
        start_times_ns = [recording.start_ns for recording in self]
        return Clock.find_common((recording.clock for recording in self), start_times_ns)

    def plot(
        self,
        recording: int | str | Sequence[int | str] | None = None,
        *,
        channels: str | Sequence[str] | None = None,
        start: float | str | date | timedelta | None = None,
        end: float | str | date | timedelta | None = None,
    ) -> "Figure":
        """Plot recordings over time, with their labels beneath.

        A signal gets one panel per sensor, a home a histogram of its events, and a location its
        cases. Samples are read in chunks and reduced to the range of each pixel column, so memory
        does not grow with the recording. To see detail, pass `start` and `end`.

        Parameters
        ----------
        recording : int, str or sequence of these, optional
            A recording's index or name, or a subject. By default the first recordings, as many as
            fit in six panels.
        channels : str or sequence of str, optional
            The channels, covariates or home sensors to plot. By default up to six panels of a
            signal, all the events of a home, or the cases.
        start, end : float, str, datetime or timedelta, optional
            The interval to plot. Seconds, or a duration such as "10min", count from the start of
            each recording. A timestamp such as "2024-05-01 08:00" is in its local time.

        Returns
        -------
        matplotlib.figure.Figure
            It is displayed as the result of a notebook cell, and `savefig` writes it to a file.

        Raises
        ------
        InputError
            If a recording or a channel does not exist, or the interval is outside a recording.

        Examples
        --------
        >>> import bouts
        >>> data = bouts.read(bouts.simulate_activity(subjects=2, duration_s=60))
        >>> figure = data.plot(0, start="10s", end="40s")
        >>> figure.axes[0].get_title(loc="left")
        'acceleration (g)'
        """
        from bouts.data.timelines import plot_recordings

        return plot_recordings(self.recordings, recording, channels, start, end)

    def collect_notes(self, max_count: int = 12) -> list[str]:
        """Return the dataset's notes, then up to `max_count` distinct notes of its recordings."""
        names_by_note: dict[str, list[str]] = {}
        for recording in self:
            for note in recording.notes:
                names_by_note.setdefault(note, []).append(recording.name)
        notes = [
            note if len(names) > 0.9 * len(self) else make_list_note("", names, f": {note}", 3)
            for note, names in names_by_note.items()
        ]
        return [
            *self.notes,
            *truncate_notes(notes, max_count, f": see {format_command('inspect')}."),
        ]

    def read_column_spans(self, name: str, recordings: Sequence[Recording]) -> list[Labels]:
        """Read the source column `name` as spans of equal values, for each of `recordings`."""
        if self.origin is None:
            raise InputError(
                f"To split by the column {name!r}, pass the complete dataset from bouts.read."
            )
        return self.origin.read_column_spans(name, recordings)
