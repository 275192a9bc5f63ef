"""A recording's contents and data-quality problems, from one pass over its samples."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from bouts.core.arrays import Floats, Ints, measure_coverage
from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.parallel import map_in_order
from bouts.core.progress import track_progress
from bouts.core.text import format_count
from bouts.data.bursts import measure_schedule
from bouts.data.dataset import Dataset
from bouts.data.labels import Labels
from bouts.data.recordings import Chunk, EventRecording, Recording, SignalRecording
from bouts.data.sensors import AXES, Sensor
from bouts.preprocessing.calibration import (
    MIN_NOT_WORN_NS,
    compute_epochs,
    compute_error_g,
    find_resting_points,
    fit_calibration,
)
from bouts.preprocessing.faults import Fault, find_faults
from bouts.preprocessing.gaps import ChannelGapFinder, Gap, GapFinder
from bouts.readers.statistics import SystematicSample

if TYPE_CHECKING:
    from bouts.preprocessing.wear import Interval, WearState

_MAX_CALIBRATION_ERROR_G = 0.01
_MIN_RANGE_G = 1.9
_BINS_PER_G, _MAX_G = 64, 256


def inspect_dataset(data: Dataset, jobs: int | None) -> list[dict[str, Any]]:
    """Return one record per recording, whose `notes` start with the problems found."""
    records = []
    with track_progress("Inspecting", len(data)) as advance:
        for record in map_in_order(_inspect_recording, data, jobs):
            records.append(record | {"notes": _describe_problems(record) + record["notes"]})
            advance(1)
    return records


def _inspect_recording(recording: Recording) -> dict[str, Any]:
    """Return a JSON-serializable record. Fields that need acceleration in g are otherwise None."""
    signal = recording if isinstance(recording, SignalRecording) else None
    sensor = signal.primary_sensor if signal else None
    has_gravity, is_in_g = bool(sensor and sensor.has_gravity), bool(sensor and sensor.unit)
    duration_ns = recording.end_ns - recording.start_ns
    may_be_unworn = is_in_g and has_gravity and duration_ns >= MIN_NOT_WORN_NS
    wear = _create_wear_state() if may_be_unworn else None
    finder, channel_finder = GapFinder(recording), ChannelGapFinder(recording)
    magnitudes = SystematicSample()
    extremes = np.zeros((2 * len(AXES), _MAX_G * _BINS_PER_G), np.int64)

    def scan_chunks() -> Iterator[Chunk]:
        if isinstance(recording, EventRecording):
            return
        has_other_channels = recording.channels != AXES
        axes = [recording.channels.index(axis) for axis in AXES] if sensor else []
        for time_ns, all_values in recording.chunks():
            values = all_values[:, axes] if sensor and has_other_channels else all_values
            squares = np.einsum("ij,ij->i", values, values)
            is_usable = np.isfinite(squares) if sensor else np.isfinite(values).any(axis=1)
            is_usable &= (squares > 0) | (not has_gravity)
            finder.add(time_ns, is_usable)
            if has_other_channels or not sensor:
                channel_finder.add(time_ns, all_values, is_usable)
            if is_in_g:
                magnitudes.add(np.sqrt(squares[is_usable]))
                _count_extremes(values[is_usable & (squares > _MIN_RANGE_G**2)], extremes)
            if is_in_g and has_gravity:
                rows = slice(None) if is_usable.all() else is_usable
                chunk = Chunk(time_ns[rows], values[rows])
                if wear:
                    wear.push(Chunk._make(np.require(array, None, ["C", "W"]) for array in chunk))
                yield chunk

    epochs = compute_epochs(scan_chunks())
    gaps, silences = (
        _find_outages(recording) if isinstance(recording, EventRecording) else (finder.finish(), [])
    )
    not_worn = wear.list_not_worn(recording.end_ns) if wear else []
    not_worn_ns = sum(end_ns - start_ns for start_ns, end_ns in not_worn)
    observed_ns = duration_ns - sum(gap.duration_ns for gap in gaps)
    label_durations_ns = _sum_observed_labels_ns(recording, gaps)
    points = find_resting_points(epochs)
    calibration = fit_calibration(points)
    clipped_count, range_g = _detect_clipping(extremes) if is_in_g else (None, None)
    return {
        "subject": recording.subject,
        "recording": recording.name,
        "source": recording.source,
        "rows": recording.row_count,
        "rate_hz": None if isinstance(recording, EventRecording) else round(recording.rate_hz, 4),
        "nominal_rate_hz": signal.nominal_rate_hz if signal else None,
        "start": recording.clock.to_json_values([recording.start_ns])[0],
        "duration_s": duration_ns / SECOND_NS,
        "observed_s": observed_ns / SECOND_NS,
        "channels": list(recording.channels),
        "sensors": list(map(_make_sensor_record, signal.sensors if signal else ())),
        "unread_sensors": list(signal.unread_sensors if signal else ()),
        "unit": ("g" if is_in_g else "unknown") if sensor else None,
        "has_gravity": has_gravity if sensor else None,
        "median_magnitude_g": magnitudes.median if len(magnitudes.values) else None,
        "gaps": _make_interval_records(recording, gaps),
        "channel_gaps": {
            channel: {
                "count": len(items),
                "duration_s": sum(gap.duration_ns for gap in items) / SECOND_NS,
            }
            for channel, items in channel_finder.finish().items()
        },
        "clipped_samples": clipped_count,
        "clipped_at_g": range_g,
        "not_worn_s": not_worn_ns / SECOND_NS if is_in_g and has_gravity else None,
        "not_worn": _make_interval_records(recording, not_worn),
        "faults": _make_interval_records(recording, find_faults(epochs)),
        "calibration_error_g": compute_error_g(points),
        "calibrated_error_g": calibration and compute_error_g(calibration.apply(points)),
        "labels": {label: ns / SECOND_NS for label, ns in label_durations_ns.items()},
        "label_coverage": min(sum(label_durations_ns.values()) / max(observed_ns, 1), 1.0),
        "bursts": _make_burst_record(recording),
        "notes": [
            *map(_describe_silence, _make_interval_records(recording, silences)),
            *recording.notes,
        ],
    }


def _make_burst_record(recording: Recording) -> dict[str, float] | None:
    if (schedule := measure_schedule(recording)) is None:
        return None
    return {
        "duration_s": schedule.duration_ns / SECOND_NS,
        "period_s": schedule.period_ns / SECOND_NS,
    }


def _make_sensor_record(sensor: Sensor) -> dict[str, Any]:
    return {
        "name": sensor.name,
        "quantity": sensor.quantity,
        "unit": sensor.unit,
        "placement": sensor.placement,
        "channels": list(sensor.channels),
    }


def _find_outages(recording: EventRecording) -> tuple[list[Gap], list[Gap]]:
    """Return a home's gaps, and the long silences that may be a real absence."""
    from bouts.preprocessing.outages import LONG_SILENCE, find_outages  # it has a kernel

    outages = list(map(Gap._make, find_outages(recording)))
    silences = [outage for outage in outages if outage.cause == LONG_SILENCE]
    return [outage for outage in outages if outage.cause != LONG_SILENCE], silences


def _describe_silence(silence: dict[str, Any]) -> str:
    return (
        f"No event came for {format_duration(silence['duration_s'] * SECOND_NS)} from "
        f"{silence['start']}. Either nobody was at home, or the hub was down."
    )


def _create_wear_state() -> "WearState":
    from bouts.preprocessing.wear import WearState  # its kernel would slow a short file's start

    return WearState()


def _make_interval_records(
    recording: Recording, intervals: "Sequence[Gap | Fault | Interval]"
) -> list[dict[str, Any]]:
    """Return the `start`, `end`, `duration_s` and any further fields of each interval."""
    starts = recording.clock.to_json_values([item.start_ns for item in intervals])
    ends = recording.clock.to_json_values([item.end_ns for item in intervals])
    return [
        {"start": start, "end": end, "duration_s": (item.end_ns - item.start_ns) / SECOND_NS}
        | dict(zip(item._fields[2:], item[2:], strict=True))
        for start, end, item in zip(starts, ends, intervals, strict=True)
    ]


def describe_faults(record: dict[str, Any]) -> list[str]:
    """Return a sentence for each faulty axis, and for each channel with gaps of its own."""
    faults: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for fault in record["faults"]:
        faults.setdefault((fault["axis"], fault["kind"]), []).append(fault)
    notes = []
    for (axis, kind), items in faults.items():
        total = format_duration(sum(item["duration_s"] for item in items) * SECOND_NS)
        longest = max(items, key=itemgetter("duration_s"))
        notes.append(
            f"The axis {axis} is {kind} for {total}, at about {longest['mean_g']:.1f} g, which is "
            "a sensor fault."
        )
    for channel, gaps in record["channel_gaps"].items():
        total = format_duration(gaps["duration_s"] * SECOND_NS)
        notes.append(
            f"The channel {channel} has no values for {total}, in "
            f"{format_count(gaps['count'], 'gap')}. A model that uses it skips that time."
        )
    return notes


def _sum_observed_labels_ns(recording: Recording, gaps: list[Gap]) -> dict[str, int]:
    """Return the duration of each label, excluding gaps."""
    gap_edges = (edge for gap in gaps for edge in (gap.start_ns, gap.end_ns))
    edges = np.array([recording.start_ns, *gap_edges, recording.end_ns]) - recording.start_ns
    labels = recording.labels
    start, end = (
        measure_coverage(edges, time_ns - recording.start_ns).round().astype(np.int64)
        for time_ns in (labels.start_ns, labels.end_ns)
    )
    return Labels(start, end, labels.label).sum_durations_ns()


def _count_extremes(values: Floats, counts: Ints) -> None:
    """Add `values` to the histograms `counts`, of which there is one per axis and sign."""
    for index, column in enumerate(np.hstack([values, -values]).T):
        bins = np.minimum(column[column > 0], _MAX_G - 1) * _BINS_PER_G
        np.add.at(counts[index], bins.astype(np.int64), 1)


def _detect_clipping(counts: Ints) -> tuple[int, float | None]:
    """Return the number of clipped samples, and the sensor's range in g.

    A histogram decreases towards its highest bin, unless clipping accumulates values there.
    """
    clipped_count, limits_g = 0, []
    for histogram in counts:
        last_bin = int(np.flatnonzero(histogram)[-1]) if histogram.any() else 0
        if last_bin >= _MIN_RANGE_G * _BINS_PER_G - 1:
            last_bins_count = histogram[last_bin - 1 : last_bin + 1].sum()
            previous_bins_count = histogram[last_bin - 7 : last_bin - 1].sum()
            if last_bins_count >= 3 and last_bins_count > previous_bins_count:
                clipped_count += int(last_bins_count)
                limits_g.append(round((last_bin + 0.5) / _BINS_PER_G, 1))
    return clipped_count, min(limits_g, default=None)


def _describe_problems(record: dict[str, Any]) -> list[str]:
    """Return a note for each problem in `record`."""
    notes = []
    gaps_s = [gap["duration_s"] for gap in record["gaps"]]
    rate_hz, nominal_hz = record["rate_hz"], record["nominal_rate_hz"]
    error = record["calibration_error_g"]
    if nominal_hz and abs(rate_hz / nominal_hz - 1) > 0.001:
        notes.append(f"It was set to {nominal_hz:g} Hz, and ran at {rate_hz:.2f} Hz by its clock.")
    if bursts := record["bursts"]:
        duration, period = (format_duration(value * SECOND_NS) for value in bursts.values())
        notes.append(f"It has {len(gaps_s) + 1:,} bursts of {duration}, one every {period}.")
        gaps_s = [gap_s for gap_s in gaps_s if gap_s > 1.5 * bursts["period_s"]]
    if gaps_s:
        total = format_duration(sum(gaps_s) * SECOND_NS)
        longest = format_duration(max(gaps_s) * SECOND_NS)
        notes.append(
            f"{format_count(len(gaps_s), 'gap')}, {total} in all; the longest is {longest}."
        )
    notes += describe_faults(record)
    if clipped_count := record["clipped_samples"]:
        samples = format_count(clipped_count, "sample")
        notes.append(f"{samples} clipped at about {record['clipped_at_g']:g} g.")
    if record["not_worn_s"]:
        notes.append(f"Probably not worn for {format_duration(record['not_worn_s'] * SECOND_NS)}.")
    if error and error > _MAX_CALIBRATION_ERROR_G:
        residual_g = record["calibrated_error_g"]
        remedy = (
            ""
            if residual_g is None
            else f"; a recipe's calibrate = true leaves {1000 * residual_g:.0f} mg"
        )
        notes.append(f"At rest it is {1000 * error:.0f} mg off 1 g{remedy}.")
    return notes
