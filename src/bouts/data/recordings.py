"""The types of recording: signals, sensor events, case counts and feature tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import polars as pl

from bouts.core.arrays import Floats, Ints
from bouts.core.clock import Clock
from bouts.core.durations import DAY_NS, SECOND_NS
from bouts.core.errors import InputError
from bouts.core.remedies import format_argument, format_column_option
from bouts.core.text import format_count, join_names
from bouts.data.counts import Counts
from bouts.data.labels import Labels
from bouts.data.sensors import Sensor, UnitConversion


class Chunk(NamedTuple):
    """Consecutive samples of one recording.

    Attributes
    ----------
    time_ns : ndarray of int64, shape (samples,)
        Sample times in nanoseconds, in increasing order.
    values : ndarray of float, shape (samples, channels)
        Acceleration is in g and angular velocity in rad/s. A missing value is NaN.

    Examples
    --------
    >>> import numpy as np
    >>> import bouts
    >>> chunk = bouts.Chunk(np.arange(50) * 20_000_000, np.tile([0.0, 0.0, 1.0], (50, 1)))
    >>> chunk.values.shape
    (50, 3)
    """

    time_ns: Ints
    values: Floats


class SampleLoader(Protocol):
    """Yields a recording's samples of `channels`, in new arrays and in the file's units."""

    def __call__(self, channels: Sequence[str], /) -> Iterator[Chunk]: ...


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Recording:
    """One subject's time series on one clock.

    `bouts.read` returns subclasses: `SignalRecording`, `EventRecording`, `CountRecording` or
    `FeatureTable`. The base class holds their metadata.

    Attributes
    ----------
    subject : str
        The subject's name, or the recording's name if `has_subject` is False.
    name, source : str
        The recording's name, and the file that it came from.
    channels : tuple of str
        The names of the value columns, or of the sensors that report events.
    row_count : int
        The number of samples, events or periods.
    start_ns, end_ns, step_ns : int
        The first time, one step after the last time, and the median time between samples.
    labels, points : Labels
        The label spans, and the labelled instants.
    digest : str
        A fingerprint that is equal for copies of a recording, whatever their names and units.
    notes : tuple of str
        What reading assumed or repaired.

    Examples
    --------
    >>> import bouts
    >>> recording = bouts.read(bouts.simulate_activity(subjects=1, duration_s=30))[0]
    >>> recording.channels, recording.rate_hz
    (('x', 'y', 'z'), 50.0)
    """

    CONTENT: ClassVar[str] = "no samples"

    subject: str
    has_subject: bool
    name: str
    source: str
    clock: Clock
    channels: tuple[str, ...]
    row_count: int
    start_ns: int
    end_ns: int
    step_ns: int
    digest: str
    labels: Labels = field(default_factory=Labels)
    points: Labels = field(default_factory=Labels)
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        rows = format_count(self.row_count, "row")
        return f"<{type(self).__name__} {self.name!r} of {self.subject!r}: {rows}>"

    @property
    def rate_hz(self) -> float:
        """The sample rate, or 0 if the rows are not samples."""
        return SECOND_NS / self.step_ns if self.step_ns else 0.0

    @property
    def default_max_gap_ns(self) -> int:
        """The longest interval between rows that is no gap, where no recipe sets `max_gap`."""
        return max(SECOND_NS // 2, 3 * self.step_ns)

    @property
    def display_name(self) -> str:
        """The source file and, if it does not identify the recording, the recording's name."""
        return self.source if self.name in self.source else f"{self.source}, recording {self.name}"

    def chunks(self, channels: Sequence[str] | None = None) -> Iterator[Chunk]:
        """Read the samples in chunks, so that memory does not grow with the recording.

        Parameters
        ----------
        channels : sequence of str, optional
            The columns of `Chunk.values`. By default all of `self.channels`.

        Returns
        -------
        iterator of Chunk

        Raises
        ------
        InputError
            If a channel is missing, or the recording holds no samples.
        """
        self.require_channels(channels or ())
        return self._load_chunks(channels or self.channels)

    def samples(self, channels: Sequence[str] | None = None) -> Chunk:
        """Read the complete recording into memory.

        Parameters
        ----------
        channels : sequence of str, optional
            The columns of `Chunk.values`. By default all of `self.channels`.

        Returns
        -------
        Chunk

        Examples
        --------
        >>> import bouts
        >>> recording = bouts.read(bouts.simulate_activity(subjects=1, duration_s=30))[0]
        >>> recording.samples(["x", "z"]).values.shape
        (1500, 2)
        """
        times, values = zip(*self.chunks(channels), strict=True)
        return Chunk(np.concatenate(times), np.concatenate(values))

    def require_channels(self, channels: Sequence[str]) -> None:
        """Raise InputError unless the recording has samples of all `channels`."""
        if missing := [channel for channel in channels if channel not in self.channels]:
            raise InputError(
                f"{self.display_name} lacks the channels {join_names(missing)}; it has "
                f"{join_names(self.channels)}. If they have other names, map them with "
                f"{format_column_option(missing[0])}."
            )

    def without_samples(self) -> "Recording":
        """Return the metadata alone, which can be sent to another process."""
        return Recording(**self.get_metadata())

    def get_metadata(self, **changes: Any) -> dict[str, Any]:
        """Return the fields that all types of recording have, with `changes` applied."""
        return {item.name: getattr(self, item.name) for item in fields(Recording)} | changes

    def _load_chunks(self, channels: Sequence[str]) -> Iterator[Chunk]:
        raise InputError(f"{self.display_name} holds {self.CONTENT}.")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SignalRecording(Recording):
    """Samples of named channels. Long recordings stay on disk until `chunks` is called.

    Attributes
    ----------
    sensors : tuple of Sensor
        The accelerometers and gyroscopes among the channels, the primary accelerometer first.
    unread_sensors : tuple of str
        The names of sensors that the source has, but that were not requested when it was read.
    parts : tuple of SignalRecording
        If several files were joined, the recording of each file on its own.
    nominal_rate_hz : float or None
        The rate that the device was set to, if the file gives it.

    Examples
    --------
    >>> import bouts
    >>> recording = bouts.read(bouts.simulate_activity(subjects=1, duration_s=30))[0]
    >>> recording.primary_sensor.unit
    'g'
    """

    CONTENT = "samples"

    loader: SampleLoader
    sensors: tuple[Sensor, ...] = ()
    conversions: Mapping[str, UnitConversion] = field(default_factory=dict)  # by sensor name
    unread_sensors: tuple[str, ...] = ()
    parts: tuple["SignalRecording", ...] = ()
    nominal_rate_hz: float | None = None

    @property
    def primary_sensor(self) -> Sensor | None:
        """The accelerometer whose channels are x, y and z, if there is one."""
        return next((sensor for sensor in self.sensors if sensor.is_primary), None)

    def keep_sensors(self, names: Sequence[str]) -> "SignalRecording":
        """Return a copy in which the channels of all other sensors have the file's values."""
        conversions = {name: item for name, item in self.conversions.items() if name in names}
        dropped_notes = {item.note for name, item in self.conversions.items() if name not in names}
        return replace(
            self,
            sensors=tuple(sensor for sensor in self.sensors if sensor.name in names),
            conversions=conversions,
            notes=tuple(note for note in self.notes if note not in dropped_notes),
        )

    def _load_chunks(self, channels: Sequence[str]) -> Iterator[Chunk]:
        scale_by_channel = {
            channel: self.conversions[sensor.name].scale
            for sensor in self.sensors
            if sensor.name in self.conversions
            for channel in sensor.channels
        }
        scales = np.array([scale_by_channel.get(channel, 1.0) for channel in channels])
        for chunk in self.loader(channels):
            if (scales != 1).any():
                np.multiply(chunk.values, scales, out=chunk.values)
            yield chunk


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FeatureTable(Recording):
    """Precomputed features: each row is one window, and each channel one feature.

    Examples
    --------
    >>> import bouts
    >>> rows = {"time": [0, 60], "vedba": [0.02, 0.1], "scay": [0.3, -0.2]}
    >>> isinstance(bouts.read(rows)[0], bouts.FeatureTable)
    True
    """

    CONTENT = "features, not samples"

    loader: SampleLoader

    def _load_chunks(self, channels: Sequence[str]) -> Iterator[Chunk]:
        return self.loader(channels)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EventRecording(Recording):
    """Sensor events, such as those of a home's doors and motion sensors.

    Attributes
    ----------
    events : polars.DataFrame
        Columns `time` (nanoseconds), `sensor`, `room` and `value`, in order of time.
    has_event_labels : bool
        True if each event came with a label, and False if the labels came as spans of time.
    availability : polars.DataFrame or None
        The rows in which a sensor became unavailable or available, with the columns of `events`.

    Examples
    --------
    >>> import bouts
    >>> bouts.read(bouts.simulate_home(days=1))[0].events.columns
    ['time', 'sensor', 'room', 'value']
    """

    CONTENT = "sensor events, not samples"

    events: pl.DataFrame
    has_event_labels: bool = False
    availability: pl.DataFrame | None = None

    def merge_availability(self) -> pl.DataFrame:
        """Return `events` and `availability` as one frame, in order of time."""
        if self.availability is None:
            return self.events
        return pl.concat([self.events, self.availability]).sort("time", maintain_order=True)

    @property
    def default_max_gap_ns(self) -> int:
        """Two days, since a home can be silent over a weekend."""
        return 2 * DAY_NS

    def require_channels(self, channels: Sequence[str]) -> None:
        """Raise InputError, since events are not samples."""
        raise InputError(
            f"{self.display_name} holds a home's events, not samples. Use "
            f"{format_argument('recipe', 'home')}."
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CountRecording(Recording):
    """One location's case counts. Its samples are the cases and covariates of each period.

    Examples
    --------
    >>> import bouts
    >>> recording = bouts.read(bouts.simulate_outbreak())[0]
    >>> recording.counts.period, recording.channels[0]
    ('week', 'cases')
    """

    CONTENT = "case counts"

    counts: Counts

    def _load_chunks(self, channels: Sequence[str]) -> Iterator[Chunk]:
        counts = self.counts
        columns = [
            counts.cases
            if name == "cases"
            else counts.covariates[name].get_values_as_of(counts.days, counts.stop_days)
            for name in channels
        ]
        yield Chunk(counts.days * DAY_NS, np.column_stack(columns))
