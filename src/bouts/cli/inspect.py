"""bouts inspect"""

from typing import Any

import bouts
from bouts.cli import options
from bouts.cli.printing import print_json, print_lines, print_paths
from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.file_guard import declare_outputs
from bouts.core.text import format_count, format_recording_name, join_names

_MAX_PRINTED_RECORDINGS = 20


def inspect(
    *,
    inputs: options.InputOptions,
    jobs: options.Jobs = None,
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Show what was read: sample rate, sensors, units, gaps, labels and problems."""
    from bouts.report.findings import format_attention
    from bouts.report.quality import rank_records

    declare_outputs((report, options.HTML_SUFFIXES))
    read_options, _ = inputs.parse_settings(has_recipe=False)
    dataset = bouts.read(inputs.data, inputs.labels or None, **read_options)
    records = bouts.inspect(dataset, report=report, jobs=jobs)
    if as_json:
        print_json({"recordings": records, "notes": dataset.notes})
        return
    rows = rank_records(records)
    printed_rows = {row.index: row for row in rows[:_MAX_PRINTED_RECORDINGS]}
    for index, record in enumerate(records):
        if index in printed_rows:
            _print_record(record)
    if (omitted_count := len(records) - _MAX_PRINTED_RECORDINGS) > 0:
        print_lines(f"... and {omitted_count:,} less unusual, which --json and --report show.", "")
    recordings = format_count(len(records), "recording")
    subjects = format_count(len({record["subject"] for record in records}), "subject")
    observed = _format_seconds(sum(record["observed_s"] for record in records))
    print_lines(f"{recordings} of {subjects}, {observed} of signal.", *dataset.notes)
    if headline := format_attention(rows):
        print_lines(headline)
        for row in filter(lambda row: row.needs_attention, printed_rows.values()):
            print_lines(f"  {format_recording_name(row.subject, row.name)}: {row.findings[0].text}")
    print_paths(report=report)


def _print_record(record: dict[str, Any]) -> None:
    name, subject = record["recording"], record["subject"]
    start = record["start"] if isinstance(record["start"], str) else f"{record['start']:g} s"
    channels = join_names(record["channels"], 12)
    if record["rate_hz"] is None:
        size, channel_line = format_count(record["rows"], "event"), f"Sensors: {channels}"
    else:
        size = f"{format_count(record['rows'], 'row')} at {record['rate_hz']:.4g} Hz"
        channel_line = f"Channels: {channels}"
    if (magnitude_g := record["median_magnitude_g"]) is not None:
        channel_line += f"; x, y, z in g, median magnitude {magnitude_g:.3f}"
    lines = [f"{size}, for {_format_seconds(record['duration_s'])} from {start}", channel_line]
    lines += map(_format_sensor, record["sensors"])
    if unread_sensors := record["unread_sensors"]:
        lines.append(f"Unread sensors: {join_names(unread_sensors)}; add --set sensors=all")
    labels = [f"{label} {_format_seconds(time_s)}" for label, time_s in record["labels"].items()]
    coverage = record["label_coverage"]
    lines.append(f"Labels on {coverage:.0%}: {join_names(labels, 12)}" if labels else "No labels")
    heading = name if subject == name else f"{name}, of {subject}"
    print_lines(heading, *(f"  {line}" for line in [*lines, *record["notes"]]), "")


def _format_sensor(sensor: dict[str, Any]) -> str:
    quantity = sensor["quantity"].replace("_", " ")
    placement = f", placement {sensor['placement']}" if sensor["placement"] else ""
    return (
        f"Sensor {sensor['name']}: {quantity} in {sensor['unit'] or 'an unknown unit'}{placement} "
        f"({', '.join(sensor['channels'])})"
    )


def _format_seconds(duration_s: float) -> str:
    return format_duration(duration_s * SECOND_NS)
