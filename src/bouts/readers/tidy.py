"""Converting datasets and label files to tidy tables, which can be read without options."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from bouts.core.arrays import Ints
from bouts.core.clock import Clock
from bouts.core.durations import SECOND_NS
from bouts.core.errors import InputError
from bouts.core.progress import track_progress
from bouts.data.dataset import Dataset
from bouts.data.labels import Labels
from bouts.data.recordings import CountRecording, EventRecording, Recording, SignalRecording
from bouts.data.sensors import Sensor, check_sensor, split_unit_suffix
from bouts.readers.gyroscopes import infer_recorded_unit
from bouts.readers.labels.alignment import align_without_recording
from bouts.readers.labels.attachment import select_tiers
from bouts.readers.labels.spans import Spans
from bouts.readers.options import ReadOptions
from bouts.readers.tables.channels import CONVERTED_SENSORS_COLUMN, GRAVITY_REMOVED
from bouts.readers.tables.numeric_times import MAX_MOTION_STEP_S


def generate_tidy_frames(data: Dataset) -> Iterator[pl.DataFrame]:
    """Yield the rows of `data` at their original times, with null for a missing channel."""
    if isinstance(data[0], CountRecording):
        return _generate_count_frames(data)
    if any(isinstance(recording, EventRecording) for recording in data):
        return _generate_event_frames(data)
    return _generate_sample_frames(data)


def _generate_sample_frames(data: Dataset) -> Iterator[pl.DataFrame]:
    signals = [recording for recording in data if isinstance(recording, SignalRecording)]
    markers = [*_make_gravity_marker(signals), *_make_unit_marker(signals)]
    headings = list(dict.fromkeys(name for recording in data for name in _get_headings(recording)))
    clock = data.clock.to_tidy()
    has_labels = any(recording.labels for recording in data)
    # Without their unit, such long steps would be read as milliseconds.
    is_slow = any(item.sensors and item.step_ns > MAX_MOTION_STEP_S * SECOND_NS for item in signals)
    time_heading = "time (s)" if is_slow and not clock.dated else "time"
    with track_progress("Converting", data.row_count) as advance:
        for recording in data:
            names = _get_headings(recording)
            channels = [
                pl.nth(names.index(name)) if name in names else pl.lit(None, pl.Float64).alias(name)
                for name in headings
            ]
            for time_ns, values in recording.chunks():
                frame = pl.DataFrame(values, schema=names, orient="row").fill_nan(None)
                yield frame.select(
                    pl.lit(recording.subject).alias("subject"),
                    pl.lit(recording.name).alias("recording"),
                    recording.clock.for_table(clock).make_column(time_heading, time_ns),
                    *channels,
                    *([_make_label_column(recording.labels, time_ns)] if has_labels else []),
                    *markers,
                )
                advance(len(time_ns))


def _get_headings(recording: Recording) -> list[str]:
    """Return the channel names, without a unit suffix that the conversion has made false."""
    sensors = recording.sensors if isinstance(recording, SignalRecording) else ()
    headings = {}
    for sensor in (sensor for sensor in sensors if sensor.unit):
        for axis, channel in zip("xyz", sensor.channels, strict=True):
            stem, unit = split_unit_suffix(channel)
            if unit not in (None, sensor.unit):
                is_usable = stem != axis and stem not in recording.channels
                headings[channel] = stem if is_usable else f"{sensor.name}_{axis}"
    return [headings.get(channel, channel) for channel in recording.channels]


def _make_gravity_marker(recordings: list[SignalRecording]) -> list[pl.Expr]:
    """Mark x, y and z without gravity, since vigorous shaking can resemble gravity."""
    examples = {}
    for recording in recordings:
        if sensor := recording.primary_sensor:
            check_sensor(recording.display_name, sensor, Sensor(has_gravity=sensor.has_gravity))
            examples[sensor.has_gravity] = recording.display_name
    if len(examples) > 1:
        raise InputError(
            f"{examples[True]} includes gravity and {examples[False]} does not, so they cannot "
            "share the columns x, y and z. Convert them separately."
        )
    return [pl.lit(GRAVITY_REMOVED).alias("gravity")] if False in examples else []


def _make_unit_marker(recordings: list[SignalRecording]) -> list[pl.Expr]:
    """List the further sensors whose converted values would not be recognized as g or rad/s."""
    marked: set[str] = set()
    unconverted = set()
    for recording in recordings:
        for sensor in recording.sensors:
            if not sensor.unit:
                unconverted.add(sensor.name)
            elif sensor.is_primary or sensor.name in marked:
                continue
            elif sensor.is_accelerometer:
                marked.update([] if sensor.has_gravity else [sensor.name])
            elif infer_recorded_unit(recording, sensor, is_converted=True) not in ("rad/s", None):
                marked.add(sensor.name)
    names = " ".join(sorted(marked - unconverted))
    return [pl.lit(names).alias(CONVERTED_SENSORS_COLUMN)] if names else []


def _generate_count_frames(data: Dataset) -> Iterator[pl.DataFrame]:
    """Yield one frame per location. A covariate has the value that was known by a period's end."""
    covariates = list(dict.fromkeys(name for recording in data for name in recording.channels[1:]))
    for recording in data:
        assert isinstance(recording, CountRecording)
        counts = recording.counts
        values = dict(zip(recording.channels, recording.samples().values.T, strict=True))
        columns = {
            "time": pl.Series(counts.days).cast(pl.Date),
            "cases": counts.cases,
            "population": counts.population,
        }
        columns |= {
            name: values.get(name, np.full(len(counts.days), np.nan)) for name in covariates
        }
        frame = pl.DataFrame(columns).fill_nan(None)
        yield frame.select(pl.lit(recording.name).alias("location"), pl.all())


def _generate_event_frames(data: Dataset) -> Iterator[pl.DataFrame]:
    clock = data.clock.to_tidy()
    frames = [recording.events for recording in data if isinstance(recording, EventRecording)]
    if len(frames) < len(data):
        raise InputError("Events and samples cannot share a table. Convert them separately.")
    has_rooms = any((frame["room"] != "").any() for frame in frames)
    has_labels = any(recording.labels for recording in data)
    for recording, events in zip(data, frames, strict=True):
        time_ns = events["time"].to_numpy()
        yield events.select(
            pl.lit(recording.subject).alias("subject"),
            pl.lit(recording.name).alias("recording"),
            recording.clock.for_table(clock).make_column("time", time_ns // 1000 * 1000),
            "sensor",
            "value",
            *([pl.col("room").replace("", None)] if has_rooms else []),
            *([_make_label_column(recording.labels, time_ns)] if has_labels else []),
        )


def _make_label_column(labels: Labels, time_ns: Ints) -> pl.Series:
    names = pl.Series("label", [*labels.label, None], pl.String)
    return names.gather(labels.find_span_indices(time_ns))


def build_span_table(files: list[Spans], options: ReadOptions) -> pl.DataFrame:
    """Return the spans of `files`. A point has equal start and end; one tier gives no `tier`."""
    files = [replace(spans, rows=select_tiers(spans, options)) for spans in files]
    aligned = [align_without_recording(spans, options) for spans in files]
    clock = Clock.find_common(clock for _, clock in aligned)
    parts = []
    for spans, ((start_ns, end_ns), _) in zip(files, aligned, strict=True):
        # A tool's name for its only session would prevent the table from matching a recording.
        is_unnamed = spans.is_from_tool and spans.rows["recording"].n_unique() == 1
        default_name = pl.lit(spans.stem if len(files) > 1 else "")
        name = default_name if is_unnamed else pl.col("recording").replace("", default_name)
        parts.append(
            spans.rows.select(
                "subject",
                name.alias("recording"),
                clock.make_column("start", start_ns),
                clock.make_column("end", end_ns),
                "label",
                "tier",
            )
        )
    table = pl.concat(parts).with_columns(pl.col(pl.String).replace("", None))
    if not len(table):
        raise InputError(f"{files[0].display_name} holds no labelled span.")
    return table if table["tier"].n_unique() > 1 else table.drop("tier")
