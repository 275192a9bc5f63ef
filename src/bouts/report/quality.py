"""Ranking inspected recordings by their problems. It draws no figures."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.text import format_count
from bouts.preprocessing.inspection import describe_faults
from bouts.report.findings import (
    ATTENTION_SEVERITY,
    Finding,
    OverviewRow,
    add_label_outliers,
    format_attention,
    rank_rows,
)

UNLABELLED_TIME, GAP_TIME = "no label", "gaps"
_MINOR_SEVERITY = 0.05
_MAJOR_SEVERITY = 0.5
_MIN_COMPARED_RECORDINGS = 3
_MAX_RATE_RATIO = 1.5
_MAX_DURATION_RATIO = 10
_MAX_CLIPPED_FRACTION = 0.01
_MAX_MAGNITUDE_ERROR_G = 0.3
_MAX_CALIBRATION_ERROR_G = 0.05

Record = dict[str, Any]


def rank_records(records: Sequence[Record]) -> list[OverviewRow]:
    """Return a row for each record of `bouts.inspect`, with the most unusual first."""
    rows = [_make_row(index, record) for index, record in enumerate(records)]
    add_label_outliers(rows)
    if len(records) >= _MIN_COMPARED_RECORDINGS:
        _add_differences(rows, records)
    for row, record in zip(rows, records, strict=True):
        row.tiebreaker += len(record["notes"])
    return rank_rows(rows)


def format_quality_headline(rows: Sequence[OverviewRow]) -> str:
    """Return the result of the checks in one sentence."""
    recordings = format_count(len(rows), "recording")
    return format_attention(rows) or f"These checks found no major problem in {recordings}."


def _make_row(index: int, record: Record) -> OverviewRow:
    duration_s, observed_s = record["duration_s"], record["observed_s"]
    gap_s = max(duration_s - observed_s, 0)
    row = OverviewRow(
        subject=record["subject"],
        name=record["recording"],
        index=index,
        labels_s=record["labels"],
        other_s={UNLABELLED_TIME: observed_s * (1 - record["label_coverage"]), GAP_TIME: gap_s},
    )
    row.add_fraction_finding(gap_s and gap_s / duration_s, "Gaps are {} of its time.")
    if not_worn_s := record["not_worn_s"]:
        row.add_fraction_finding(not_worn_s / duration_s, "Probably not worn for {} of its time.")
    row.findings += [Finding(_MAJOR_SEVERITY, text) for text in describe_faults(record)]
    if record["unit"] == "unknown":
        row.findings.append(Finding(_MAJOR_SEVERITY, "The unit of x, y and z is unknown."))
    elif record["has_gravity"] is False:
        row.findings.append(Finding(_MAJOR_SEVERITY, "Its acceleration has no gravity."))
    elif abs((magnitude_g := record["median_magnitude_g"] or 1) - 1) > _MAX_MAGNITUDE_ERROR_G:
        text = f"Its median magnitude is {magnitude_g:.2f} g, where about 1 g is expected."
        row.findings.append(Finding(ATTENTION_SEVERITY, text))
    if clipped_count := record["clipped_samples"]:
        is_frequent = clipped_count > _MAX_CLIPPED_FRACTION * record["rows"]
        text = f"{format_count(clipped_count, 'sample')} reached the limit of the sensor's range."
        row.findings.append(Finding(ATTENTION_SEVERITY if is_frequent else _MINOR_SEVERITY, text))
    if (error_g := record["calibration_error_g"] or 0) > _MAX_CALIBRATION_ERROR_G:
        text = f"At rest it is {1000 * error_g:.0f} mg off 1 g."
        row.findings.append(Finding(ATTENTION_SEVERITY, text))
    return row


def _add_differences(rows: Sequence[OverviewRow], records: Sequence[Record]) -> None:
    """Add findings on a rate, a duration, sensors or missing labels that are unlike the others."""
    median_hz = median([record["rate_hz"] for record in records if record["rate_hz"]] or [0])
    median_s = median(record["duration_s"] for record in records)
    sensor_sets = [frozenset(sensor["name"] for sensor in item["sensors"]) for item in records]
    common_sensors, common_count = Counter(sensor_sets).most_common(1)[0]
    are_labelled = sum(bool(record["labels"]) for record in records) > len(records) / 2
    for row, record, sensors in zip(rows, records, sensor_sets, strict=True):
        texts = []
        rate_hz = record["rate_hz"]
        if rate_hz and max(rate_hz / median_hz, median_hz / rate_hz) > _MAX_RATE_RATIO:
            texts.append(f"Its rate is {rate_hz:.4g} Hz, against a median of {median_hz:.4g} Hz.")
        if _MAX_DURATION_RATIO * record["duration_s"] < median_s:
            texts.append(f"It is short: the median lasts {format_duration(median_s * SECOND_NS)}.")
        if (missing := common_sensors - sensors) and common_count > len(records) / 2:
            texts.append(f"It lacks sensors that most have: {', '.join(sorted(missing))}.")
        if are_labelled and not record["labels"]:
            texts.append("It has no labels, although most recordings do.")
        row.findings += [Finding(_MAJOR_SEVERITY, text) for text in texts]
