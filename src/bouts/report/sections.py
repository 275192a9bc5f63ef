"""The optional sections of the evaluation report: search, detection, home and two thresholds.

Each `build_*` function returns the values of a template, and must be called within `use_style`.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from bouts.core.arrays import Floats
from bouts.core.durations import SECOND_NS
from bouts.core.remedies import format_setting
from bouts.data.labels import Labels
from bouts.data.window_table import WindowTable
from bouts.estimators.thresholds import (
    BEHAVIOURS,
    CRITERIA,
    ThresholdGrid,
    TwoThresholds,
    get_roles,
)
from bouts.pipeline.pipeline import Pipeline
from bouts.plotting import style
from bouts.plotting.scores import draw_trade_off, has_trade_off
from bouts.report.days import render_recording_actograms
from bouts.report.excerpts import ExcerptRequest, build_gallery
from bouts.report.page import render_svg
from bouts.scoring.detection import DetectionOutcome, format_event_noun
from bouts.scoring.windows import Evaluation
from bouts.windows.impacts import ImpactWindower

if TYPE_CHECKING:
    from bouts.experiments.tuning import Tuning

_MAX_CANDIDATE_POINTS = 2000
_MAX_HOMES = 3
_DURATION_TICKS_S = {1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h", 36_000: "10 h"}
_CONTOUR_GRID_SIZE = 75


def build_search_section(tuning: "Tuning") -> dict[str, Any]:
    """Return the summary of a hyperparameter search, and the plot of its convergence."""
    scores = np.array(tuning.history.scores)
    numbers = np.arange(1, len(scores) + 1)
    sample = slice(None, None, len(scores) // _MAX_CANDIDATE_POINTS + 1)
    axes = style.create_axes(9, 3.2)
    axes.plot(
        numbers[sample], scores[sample], ".", color=style.MUTED_COLOR, alpha=0.45, label="candidate"
    )
    best_scores = np.maximum.accumulate(scores)
    axes.step(numbers, best_scores, where="post", color=style.ACCENT_COLOR, label="best so far")
    axes.set_xlabel("candidates evaluated")
    axes.set_ylabel(f"{tuning.model.recipe.search.metric} in the search")
    axes.locator_params(axis="x", integer=True)
    axes.legend(ncols=2, **style.LEGEND_ABOVE)
    axes.grid()
    svg = render_svg(axes, "Convergence of the search")
    return {"summary": tuning.format_summary(), "svg": svg}


def build_detection_section(evaluation: Evaluation, pipeline: Pipeline) -> dict[str, Any]:
    """Return a detector's trade-off, and excerpts of its missed events and false alarms."""
    table, outcome, events = evaluation.table, evaluation.outcome, evaluation.scores.events
    assert outcome is not None and events is not None
    noun, trade_off_svg = format_event_noun(events["name"]), None
    if has_trade_off(events):
        axes = style.create_axes(5.4, 3.6)
        draw_trade_off(axes, events, noun)
        trade_off_svg = render_svg(axes, "Sensitivity against false alarms, by decision threshold")
    window_noun = "impact" if isinstance(pipeline.windower, ImpactWindower) else "window"
    misses = _list_missed_events(table, outcome, window_noun)
    return {
        "noun": noun,
        "subjects": _count_detections_by_subject(table, outcome),
        "trade_off_svg": trade_off_svg,
        "budget_setting": format_setting("alarm.budget_per_hour", 1),
        "galleries": {
            f"Missed {noun}s": build_gallery(misses, pipeline),
            "False alarms": build_gallery(_list_false_alarms(table, outcome), pipeline),
        },
    }


def _count_detections_by_subject(
    table: WindowTable, outcome: DetectionOutcome
) -> list[dict[str, Any]]:
    """Return a row for every subject, with the most missed events and false alarms first."""
    targets, subject_count = outcome.targets, len(table.subjects)
    event_subjects = table.subject_of_recording[targets.recording]
    columns = {
        "event_count": np.bincount(event_subjects[targets.is_tested], minlength=subject_count),
        "missed_count": np.bincount(
            event_subjects[outcome.missed_indices], minlength=subject_count
        ),
        "false_count": np.bincount(table.subject[outcome.false_rows], minlength=subject_count),
        "background_h": np.bincount(
            table.subject_of_recording, targets.background_h, subject_count
        ),
    }
    return [
        {"name": table.subjects[index]}
        | {key: array[index].item() for key, array in columns.items()}
        for index in np.lexsort((-columns["false_count"], -columns["missed_count"]))
    ]


def _list_missed_events(
    table: WindowTable, outcome: DetectionOutcome, window_noun: str
) -> list[ExcerptRequest]:
    targets = outcome.targets
    is_in_event = targets.index_by_window >= 0
    max_scores = np.full(len(targets.kind), -1.0)
    np.maximum.at(max_scores, targets.index_by_window[is_in_event], outcome.scores[is_in_event])
    requests = []
    for index in outcome.missed_indices:
        score = max_scores[index]
        detail = f"no {window_noun} found" if score < 0 else f"score {score:.2f}"
        recording = table.recordings[targets.recording[index]]
        caption = f"{targets.kind[index]}; {detail}"
        requests.append(ExcerptRequest(recording, int(targets.time_ns[index]), caption))
    return requests


def _list_false_alarms(table: WindowTable, outcome: DetectionOutcome) -> list[ExcerptRequest]:
    """Return the false alarms by descending score."""
    requests = []
    for row in outcome.false_rows[np.argsort(-outcome.scores[outcome.false_rows], kind="stable")]:
        index = table.recording[row]
        (label,) = table.truth[index].get_labels_at(table.anchor_ns[row : row + 1])
        caption = f"{label or 'unlabelled'}; score {outcome.scores[row]:.2f}"
        requests.append(ExcerptRequest(table.recordings[index], int(table.anchor_ns[row]), caption))
    return requests


def build_home_section(evaluation: Evaluation, colors: Mapping[str, str]) -> dict[str, Any]:
    """Return the actograms of the first homes, and each label's F1 against its bouts' duration."""
    table, per_class = evaluation.table, evaluation.scores.per_class
    tested_indices = np.unique(table.recording[evaluation.probabilities.any(axis=1)])
    actograms = [
        render_recording_actograms(
            table.recordings[index],
            table.truth[index],
            _get_predicted_spans(evaluation, index),
            colors,
        )
        for index in tested_indices[:_MAX_HOMES]
    ]
    truth = Labels.concatenate(table.truth)
    durations_s = (truth.end_ns - truth.start_ns) / SECOND_NS
    medians_s = {
        label: max(float(np.median(durations_s[truth.label == label])), 1) for label in per_class
    }
    axes = style.create_axes(9, 4.4)
    for label, median_s in medians_s.items():
        point = median_s, per_class[label]["f1"]
        axes.plot(*point, "o", color=colors[label], clip_on=False)
        text = style.truncate_text(label, 24)
        axes.annotate(text, point, (4, 3), rotation=20, textcoords="offset points", size=7)
    axes.set(xscale="log", ylim=(None, 1.02), xlabel="median bout duration", ylabel="F1")
    axes.set_xticks(list(_DURATION_TICKS_S), list(_DURATION_TICKS_S.values()))
    axes.set_xlim(min(medians_s.values()) / 2, 5 * max(medians_s.values()))
    axes.minorticks_off()
    axes.grid()
    svg = render_svg(axes, "Each label's F1 against the median duration of its bouts")
    return {
        "actograms": actograms,
        "recording_count": len(tested_indices),
        "median_durations_s": medians_s,
        "svg": svg,
    }


def _get_predicted_spans(evaluation: Evaluation, recording_index: int) -> Labels:
    """Return the predicted bouts of a recording's tested rows."""
    table = evaluation.table
    rows = table.get_rows(recording_index)
    labels = np.array(table.labels, object)[evaluation.predicted[rows]]
    spans = Labels(table.label_start_ns[rows], table.label_end_ns[rows], labels)
    is_tested = evaluation.probabilities[rows].any(axis=1)
    return spans.select(is_tested & (spans.end_ns > spans.start_ns)).merge_adjacent()


def build_threshold_section(table: WindowTable, estimator: TwoThresholds) -> dict[str, Any] | None:
    """Return the plots of choosing both thresholds on all labelled windows, as a final fit does.

    The result is None if the data has labels beyond the three behaviours.
    """
    if len(table.classes) != len(BEHAVIOURS):
        return None
    is_labelled, feature_names = table.label >= 0, table.feature_names
    roles = get_roles(table.classes)[table.label[is_labelled]]
    grid = ThresholdGrid.from_rows(table.features[is_labelled], roles, estimator.steps)
    roc_pair, contours = grid.choose_thresholds("roc", ""), {}
    for criterion in CRITERIA:
        scores = grid.compute_scores(criterion)
        best_pair = grid.find_best_pair(scores)
        svg = _render_contours(grid, scores, best_pair, roc_pair, feature_names)
        contours[criterion] = {"best_pair": best_pair, "score": scores.max(), "svg": svg}
    return {
        "feature_names": feature_names,
        "contours": contours,
        "roc_pair": roc_pair,
        "roc_svg": _render_threshold_roc_curves(grid, feature_names),
    }


def _render_contours(
    grid: ThresholdGrid,
    scores: Floats,
    best_pair: tuple[float, float],
    roc_pair: tuple[float, float],
    feature_names: tuple[str, ...],
) -> Markup:
    axes = style.create_axes(5.4, 3.7)
    indices = np.unique(np.linspace(0, len(grid.a) - 1, _CONTOUR_GRID_SIZE).astype(int))
    sampled_scores = scores[np.ix_(indices, indices)]
    contours = axes.contourf(grid.a[indices], grid.b[indices], sampled_scores.T, 10, cmap="Blues")
    axes.figure.colorbar(contours, ax=axes)
    options: dict[str, Any] = {"markeredgecolor": "white", "clip_on": False}
    axes.plot(*best_pair, "*", markersize=15, color=style.ALERT_COLOR, label="best pair", **options)
    axes.plot(*roc_pair, "o", markersize=6, color=style.TEXT_COLOR, label="by ROC", **options)
    axes.set(xlabel=f"A, on {feature_names[0]}", ylabel=f"B, on {feature_names[1]}")
    axes.legend(ncols=2, **style.LEGEND_ABOVE)
    return render_svg(axes, "The criterion at each pair of thresholds")


def _render_threshold_roc_curves(grid: ThresholdGrid, feature_names: tuple[str, ...]) -> Markup:
    axes = style.create_axes(5.4, 4.2)
    labels = (
        f"{feature_names[0]}: feeding against the rest",
        f"{feature_names[1]}: standing against lying",
    )
    colors = style.assign_colors(labels)
    for label, curve, corner_index in zip(
        labels, grid.compute_roc_curves(), grid.find_roc_corners(), strict=True
    ):
        axes.plot(
            *curve, "-o", markevery=[corner_index], color=colors[label], label=label, clip_on=False
        )
    axes.plot([0, 1], [0, 1], ":", color=style.MUTED_COLOR)
    axes.set(xlabel="1 - specificity", ylabel="sensitivity", xlim=(0, 1), ylim=(0, 1))
    axes.legend(loc="lower right")
    axes.grid()
    return render_svg(axes, "The ROC curve of each threshold")
