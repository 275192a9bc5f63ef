"""The report of an evaluation."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from bouts.core.arrays import Bools, divide_or_zero
from bouts.core.durations import SECOND_NS
from bouts.core.output import PathLike
from bouts.data.labels import Labels
from bouts.data.timelines import create_label_row, create_time_axis
from bouts.estimators.thresholds import TwoThresholds
from bouts.pipeline.pipeline import Pipeline
from bouts.plotting import style
from bouts.plotting.scores import draw_reliability, format_percentage, select_frequent_classes
from bouts.recipes.schemas import Recipe
from bouts.report import sections
from bouts.report.page import render_svg, render_timeline, write_page
from bouts.scoring import judgement
from bouts.scoring.metrics import compute_roc_curve
from bouts.scoring.scores import Scores
from bouts.scoring.windows import Evaluation
from bouts.scoring.wording import describe_confidence, describe_scores, grade_labels
from bouts.tasks.smoothing import HmmSmoother
from bouts.windows.events import TICK_COLUMN
from bouts.windows.impacts import ImpactWindower

if TYPE_CHECKING:
    from bouts.experiments.tuning import Tuning

_MAX_ROC_CURVES = 16
_MAX_MATRIX_CLASSES = 60
_MAX_NAMED_SUBJECTS = 40
_MAX_FEATURES = 18
_MAX_CONFUSIONS = 3
_ERROR_LABEL = " error"  # no label of the data starts with a space


def write_evaluation_report(
    path: PathLike,
    evaluation: Evaluation,
    recipe: Recipe,
    pipeline: Pipeline,
    data_notes: list[str],
    tuning: "Tuning | None" = None,
) -> None:
    """Write the page. Its optional sections depend on the stages of `pipeline`."""
    scores, table = evaluation.scores, evaluation.table
    output_indices = np.unique(evaluation.predicted[evaluation.probabilities.any(axis=1)])
    output_labels = [table.labels[index] for index in output_indices]
    colors = style.assign_colors([*table.classes, *scores.per_class, *output_labels])
    observed_ns = sum(sum(segments.sum_durations_ns().values()) for segments in table.observed)
    is_home, is_detector = TICK_COLUMN in table.columns, evaluation.outcome is not None
    has_subject_plot = len(scores.per_subject) > 1 and not is_detector
    estimator, thresholds = pipeline.classifier.estimator, None
    smoother = next((s for s in pipeline.postprocessors if isinstance(s, HmmSmoother)), None)
    with style.use_style():
        if isinstance(estimator, TwoThresholds):
            thresholds = sections.build_threshold_section(table, estimator)
        write_page(
            path,
            "evaluation.html",
            scores=scores,
            recipe=recipe,
            settings={
                key: json.dumps(value, ensure_ascii=False)
                for key, value in recipe.to_resolved_dict().items()
            },
            split_method=evaluation.split.method,
            data_notes=data_notes,
            subject_count=len(table.subjects),
            recording_count=len(table.recordings),
            feature_count=len(table.feature_names),
            observed_s=observed_ns / SECOND_NS,
            smoothing_delay_s=smoother.lookahead_ns / SECOND_NS if smoother else None,
            is_calibrated=any(stage.NEEDS_RECORDING for stage in pipeline.stages),
            has_impact_windows=isinstance(pipeline.windower, ImpactWindower),
            colors=colors,
            sentences=describe_scores(scores),
            confidence_sentences=describe_confidence(scores),
            chance=judgement.compute_chance_scores(scores.per_class),
            grades=grade_labels(scores),
            rules=judgement,
            failing_subjects=judgement.find_failing_subjects(scores.per_subject),
            unscored_subjects=[name for name in table.subjects if name not in scores.per_subject],
            confusion=_build_confusion(scores),
            reliability_svg=_render_reliability(scores),
            roc_svg=None if scores.auc is None else _render_roc_curves(evaluation, colors),
            subject_svg=_render_subject_scores(scores) if has_subject_plot else None,
            importance_svg=_render_importances(evaluation),
            timelines=(
                [] if is_detector or is_home else _build_timelines(evaluation, pipeline, colors)
            ),
            search=sections.build_search_section(tuning) if tuning else None,
            detection=(
                sections.build_detection_section(evaluation, pipeline) if is_detector else None
            ),
            home=sections.build_home_section(evaluation, colors) if is_home else None,
            thresholds=thresholds,
        )


def _build_confusion(scores: Scores) -> dict[str, Any]:
    """Return the rows of the true labels, the columns of all, and the largest errors."""
    labels, matrix = scores.confusion["labels"], np.array(scores.confusion["matrix"])
    fractions = divide_or_zero(matrix, matrix.sum(axis=1, keepdims=True))
    indices = select_frequent_classes(matrix, _MAX_MATRIX_CLASSES)
    errors = np.where(np.eye(len(matrix), dtype=bool), 0, matrix)
    error_cells = np.unravel_index(np.argsort(-errors, axis=None)[:_MAX_CONFUSIONS], errors.shape)

    def build_cell(row: int, column: int) -> dict[str, Any]:
        return {
            "true": labels[row],
            "predicted": labels[column],
            "total": matrix[row, column].item(),
            "fraction": fractions[row, column],
            "text": format_percentage(fractions[row, column]),
        }

    return {
        "columns": [labels[index] for index in indices],
        "rows": [[build_cell(row, i) for i in indices] for row in indices if matrix[row].any()],
        "errors": [build_cell(*cell) for cell in zip(*error_cells, strict=True) if errors[cell]],
        "is_truncated": len(indices) < len(labels),
    }


def _render_reliability(scores: Scores) -> Markup | None:
    if not scores.reliability:
        return None
    axes = style.create_axes(5.4, 3.8)
    draw_reliability(axes, scores.reliability)
    return render_svg(axes, "How often the model is right, by its stated confidence")


def _mask_scored_rows(evaluation: Evaluation) -> Bools:
    return evaluation.table.is_headline & evaluation.probabilities.any(axis=1)


def _render_roc_curves(evaluation: Evaluation, colors: dict[str, str]) -> Markup:
    """Draw the curves of the labels with the lowest AUC."""
    table, rows = evaluation.table, _mask_scored_rows(evaluation)
    axes = style.create_axes(5.4, 4.2)
    # Good curves all lie against the left edge; a logarithmic axis shows how they differ.
    rates = np.geomspace(1e-4, 1, 160)
    aucs = {
        label: values["auc"]
        for label, values in evaluation.scores.per_class.items()
        if values["auc"] is not None and label in table.classes
    }
    for label in sorted(aucs, key=aucs.__getitem__)[:_MAX_ROC_CURVES]:
        index = table.classes.index(label)
        curve = compute_roc_curve(table.label[rows] == index, evaluation.probabilities[rows, index])
        axes.plot(rates, np.interp(rates, *curve), color=colors[label], linewidth=1.5)
    axes.plot(rates, rates, color=style.MUTED_COLOR, linestyle=":", linewidth=1)
    axes.set(xscale="log", xlim=(1e-4, 1), ylim=(0, 1.02))
    axes.set(xlabel="false positive rate", ylabel="recall")
    axes.set_xticks([1e-4, 1e-3, 1e-2, 0.1, 1], ["0.01%", "0.1%", "1%", "10%", "100%"])
    axes.minorticks_off()
    axes.grid()
    return render_svg(axes, "One-vs-rest ROC curve of each label")


def _render_subject_scores(scores: Scores) -> Markup:
    subjects = sorted(scores.per_subject, key=lambda name: scores.per_subject[name]["macro_f1"])
    axes = style.create_axes(5.4, 0.9 + 0.17 * min(max(len(subjects), 8), _MAX_NAMED_SUBJECTS))
    for key, label, marker, color in (
        ("accuracy", "accuracy", "|", style.MUTED_COLOR),
        ("macro_f1", "macro F1", "o", style.ACCENT_COLOR),
    ):
        values = [scores.per_subject[subject][key] for subject in subjects]
        axes.plot(values, range(len(values)), marker, color=color, label=label, clip_on=False, ms=5)
    if scores.interval:
        low, high = scores.interval["macro_f1"]
        axes.axvspan(low, high, color=style.ACCENT_COLOR, alpha=0.12, linewidth=0)
    chance = judgement.compute_chance_scores(scores.per_class)["macro_f1"]
    axes.axvline(chance, color=style.MUTED_COLOR, linestyle=":", label="guessing")
    names = subjects if len(subjects) <= _MAX_NAMED_SUBJECTS else []
    axes.set_yticks(range(len(names)), [style.truncate_text(name, 22) for name in names])
    axes.set(xlim=(0, 1), ylim=(len(subjects) - 0.2, -0.8))
    axes.legend(ncols=3, **style.LEGEND_ABOVE)
    axes.grid()
    return render_svg(axes, "Macro F1 and accuracy of each subject")


def _render_importances(evaluation: Evaluation) -> Markup | None:
    if (importances := evaluation.importances) is None:
        return None
    indices = np.argsort(importances)[-_MAX_FEATURES:]
    names = [style.truncate_text(evaluation.table.feature_names[index]) for index in indices]
    axes = style.create_axes(5.4, 4.2)
    axes.barh(range(len(names)), 100 * importances[indices], color=style.ACCENT_COLOR, height=0.7)
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("fraction of the total gain (%)")
    axes.grid(axis="x")
    return render_svg(axes, "The most important features")


def _build_timelines(
    evaluation: Evaluation, pipeline: Pipeline, colors: dict[str, str]
) -> list[dict[str, Any]]:
    """Select the worst, the median and the best recording, so that the selection is unbiased."""
    table, is_scored = evaluation.table, _mask_scored_rows(evaluation)
    predicted = evaluation.predicted
    is_error = is_scored & (predicted != table.label)
    counts = np.bincount(table.recording[is_scored])
    correct_counts = np.bincount(table.recording[is_scored], ~is_error[is_scored])
    accuracies = divide_or_zero(correct_counts, counts)
    ranked = sorted(np.flatnonzero(counts).tolist(), key=lambda index: accuracies[index])
    ranks = {ranked[len(ranked) // 2]: "median", ranked[-1]: "best", ranked[0]: "worst"}
    timelines = []
    for index in sorted(ranks, key=lambda index: accuracies[index]):
        recording = table.recordings[index]
        rows = np.arange(len(table))[table.get_rows(index)]
        rows = rows[evaluation.probabilities[rows].any(axis=1)]
        start_ns, end_ns = table.label_start_ns[rows], table.label_end_ns[rows]
        errors = Labels(start_ns, end_ns, np.full(len(rows), _ERROR_LABEL, object))
        spans = {
            "truth": table.truth[index],
            "predicted": Labels(start_ns, end_ns, np.array(table.labels, object)[predicted[rows]]),
            "errors": errors.select(is_error[rows]),
        }
        axis = create_time_axis(recording)
        timeline = render_timeline(
            recording,
            pipeline.channels,
            {name: create_label_row(axis, labels) for name, labels in spans.items()},
            colors | {_ERROR_LABEL: style.ALERT_COLOR},
        )
        rank = ranks[index] if len(ranked) > 1 else None
        timelines.append(timeline._asdict() | {"rank": rank, "accuracy": accuracies[index]})
    return timelines
