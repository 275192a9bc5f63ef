"""The report of a segmentation: each trajectory in space, coloured by state."""

from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from bouts.core.arrays import Floats
from bouts.core.output import PathLike
from bouts.data.labels import Labels
from bouts.data.timelines import (
    collect_label_names,
    create_label_row,
    create_label_rows,
    create_time_axis,
)
from bouts.plotting import style
from bouts.preprocessing.joints import find_joints
from bouts.report.page import render_svg, render_timeline, write_page
from bouts.scoring.judgement import grade_alignment
from bouts.segmentation.estimation import Segmentation, score_alignment
from bouts.segmentation.segmenter import DecodedRecording

_MAX_RECORDINGS = 8
_MAX_POINTS = 5000
_AZIMUTHS_DEG = (-60, 30)


def write_segmentation_report(path: PathLike, result: Segmentation) -> None:
    """Write the page: a row for every recording, and figures for those that match worst."""
    all_pairs = [
        (model_summary, decoded)
        for fit, model_summary in zip(result.fits, result.summary["models"], strict=True)
        for decoded in fit.decoded
    ]
    rows = [_build_row(decoded) for _, decoded in all_pairs]
    order = sorted(range(len(rows)), key=lambda index: rows[index]["sort_key"])
    pairs = [all_pairs[index] for index in order[:_MAX_RECORDINGS]]
    states = max((decoded.classes for _, decoded in pairs), key=len)
    labels = collect_label_names([decoded.resampled.recording for _, decoded in pairs])
    colors = style.assign_colors(dict.fromkeys([*states, *labels]))
    with style.use_style():
        sections = [_build_section(summary, decoded, colors) for summary, decoded in pairs]
    write_page(
        path,
        "segmentation.html",
        recipe=result.fits[0].model.recipe,
        summary=result.format_summary(),
        has_one_model=len(result.fits) == 1,
        rows=[rows[index] for index in order],
        has_labels=result.summary["alignment"] is not None,
        sections=sections,
        colors=colors,
        data_notes=result.data.collect_notes(),
    )


def _build_row(decoded: DecodedRecording) -> dict[str, Any]:
    alignments = score_alignment([decoded.resampled], decoded.path)
    grade = grade_alignment(alignments)
    return {
        "recording": decoded.resampled.recording,
        "state_count": len(np.unique(decoded.path)),
        "bout_count": len(decoded.bout_start_indices),
        "grade": grade,
        "sort_key": (grade is None, grade != "poorly", alignments["alignment"] if grade else 0),
        **alignments,
    }


def _build_section(
    model_summary: dict[str, Any], decoded: DecodedRecording, colors: dict[str, str]
) -> dict[str, Any]:
    """Plot the joint with the highest variance or, without joints, the first three channels."""
    samples = decoded.resampled
    recording, channels = samples.recording, samples.recording.channels
    joints = [list(map(channels.index, names)) for names in find_joints(channels).values()]
    variances = samples.values.var(axis=0)
    first_columns = list(range(min(len(channels), 3)))
    columns = max(joints, key=lambda joint: variances[joint].sum(), default=first_columns)
    names = tuple(channels[column] for column in columns)
    start_indices = decoded.bout_start_indices
    stop_indices = np.append(start_indices[1:], len(decoded.path))
    states = np.array(decoded.classes, object)[decoded.path[start_indices]]
    spans = Labels(samples.start_ns[start_indices], samples.end_ns[stop_indices - 1], states)
    axis = create_time_axis(recording)
    rows = create_label_rows(recording, axis) | {"states": create_label_row(axis, spans)}
    return {
        "model": model_summary,
        "timeline": render_timeline(recording, names, rows, colors),
        # Three channels get two views, two get one, and one gets none.
        "trajectory_svgs": [
            _render_trajectory(decoded, samples.values[:, columns], names, colors, azimuth_deg)
            for azimuth_deg in _AZIMUTHS_DEG[: len(columns) - 1]
        ],
    }


def _render_trajectory(
    decoded: DecodedRecording,
    points: Floats,
    names: tuple[str, ...],
    colors: dict[str, str],
    azimuth_deg: int,
) -> Markup:
    """A long trajectory is subsampled to dots, since lines between those would be misleading."""
    is_3d = len(names) == 3
    stride = len(points) // _MAX_POINTS + 1
    figure = Figure((5.4, 4.6), layout=None if is_3d else "constrained")
    axes: Any = figure.add_subplot(projection="3d" if is_3d else None)
    is_segment_start = np.isin(np.arange(len(points)), decoded.resampled.edges)
    for state, label in enumerate(decoded.classes):
        rows = np.flatnonzero(decoded.path == state)
        if stride > 1:
            axes.plot(*points[rows[::stride]].T, ".", color=colors[label], markersize=2.5)
        elif len(rows):  # each sample is drawn as the line from the previous one
            rows = np.union1d(rows, rows[~is_segment_start[rows]] - 1)
            breaks = np.flatnonzero((decoded.path[rows] != state) | is_segment_start[rows])
            line = np.insert(points[rows], breaks, np.nan, axis=0)
            axes.plot(*line.T, color=colors[label], linewidth=1.6)
    axes.plot(*points[:1].T, "o", color=style.TEXT_COLOR, markersize=5)
    axis_labels = zip(("xlabel", "ylabel", "zlabel"), map(style.truncate_text, names), strict=False)
    axes.set(**dict(axis_labels))
    if is_3d:
        low, high = points.min(axis=0), points.max(axis=0)
        limits = (low + high)[:, None] / 2 + ((high - low).max() or 1) * np.array([-0.5, 0.5])
        axes.set(xlim=limits[0], ylim=limits[1], zlim=limits[2])
        axes.set_box_aspect((1, 1, 1), zoom=0.95)
        axes.view_init(22, azimuth_deg)
        axes.locator_params(nbins=4)
        figure.subplots_adjust(0, 0.05, 1, 1)
    recording = decoded.resampled.recording
    return render_svg(axes, f"The trajectory of {recording.name}, coloured by state")
