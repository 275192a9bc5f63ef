"""The report of an inspection: each recording's findings and measurements, and timelines."""

from typing import Any

from bouts.core.output import PathLike
from bouts.core.remedies import format_setting
from bouts.data.dataset import Dataset
from bouts.data.timelines import collect_label_names, create_label_rows, create_time_axis
from bouts.plotting.style import assign_colors
from bouts.report.findings import group_by_subject
from bouts.report.page import render_timeline, select_drawn_indices, write_page
from bouts.report.quality import format_quality_headline, rank_records


def write_inspection_report(path: PathLike, data: Dataset, records: list[dict[str, Any]]) -> None:
    """Write the page. Every recording has a row, and the most unusual have a timeline."""
    rows = rank_records(records)
    colors = assign_colors(collect_label_names(data.recordings))
    timelines = {}
    for index in select_drawn_indices(rows):
        recording = data[index]
        label_rows = create_label_rows(recording, create_time_axis(recording))
        timelines[index] = render_timeline(recording, recording.channels, label_rows, colors)
    write_page(
        path,
        "inspection.html",
        headline=format_quality_headline(rows),
        records=records,
        rows=rows,
        subject_rows=group_by_subject(rows),
        skipped_file_count=len(data.skipped_files),
        sensors_setting=format_setting("sensors", "all"),
        timelines=timelines,
        colors=colors,
        data_notes=data.collect_notes(),
    )
