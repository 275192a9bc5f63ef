"""Plots of scores: the confusion matrix, F1 by label, and a detector's trade-off."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from bouts.core.arrays import Array, Ints, divide_or_zero
from bouts.plotting import style

_MAX_LABELS = 40
_MAX_ANNOTATED_LABELS = 16


def select_frequent_classes(matrix: Array, max_count: int) -> Ints:
    """Return the ascending indices of the `max_count` labels most often true or predicted."""
    totals = np.maximum(matrix.sum(axis=1), matrix.sum(axis=0))
    return np.sort(np.argsort(-totals, kind="stable")[:max_count])


def format_percentage(fraction: float) -> str:
    """Format a cell of a confusion matrix, so that a small fraction does not read as none."""
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def plot_classification_scores(
    labels: Sequence[str], matrix: Array, f1_by_label: Mapping[str, float], headline: str
) -> Figure:
    """Return the confusion matrix, whose rows are the true labels, beside each label's F1."""
    indices = select_frequent_classes(matrix, _MAX_LABELS)
    row_indices = indices[matrix[indices].any(axis=1)]
    names = [labels[index] for index in indices]
    title = "Confusion matrix, as fractions of the row"
    if len(indices) < len(labels):
        title = f"Confusion matrix of the {len(indices)} most frequent of {len(labels):,} labels"
    name_in = 0.07 * min(max(map(len, names)), 24)
    side_in = float(np.clip(0.5 * len(names), 3.2, 8))
    with style.use_style():
        figure = style.create_figure(max(side_in + name_in + 3.6, 9), side_in + 0.7 * name_in + 1.1)
        matrix_axes, f1_axes = figure.subplots(1, 2, width_ratios=[side_in, 2.4])
        _draw_confusion_matrix(matrix_axes, labels, matrix, row_indices, indices)
        matrix_axes.set_title(title)
        _draw_f1_bars(f1_axes, {labels[index]: f1_by_label[labels[index]] for index in row_indices})
        f1_axes.tick_params(axis="y", labelleft=False)
        f1_axes.set_title("F1 by label")
        _set_headline(figure, headline)
    return figure


def plot_detection_scores(events: Mapping[str, Any], noun: str, headline: str) -> Figure:
    """Return the trade-off of the scores by event, beside F1 by kind if kinds were scored."""
    with style.use_style():
        figure = style.create_figure(9, 4.4)
        if events["kinds"]:
            axes, f1_axes = figure.subplots(1, 2, width_ratios=[2, 1])
            _draw_f1_bars(f1_axes, dict(list(events["kinds"]["f1"].items())[:20]))
            f1_axes.set_title(f"F1 by kind of {noun}")
        else:
            axes = figure.add_subplot()
        if has_trade_off(events):
            draw_trade_off(axes, events, noun)
            axes.set_title("Trade-off by threshold")
        else:
            _draw_rate_by_threshold(axes, events, noun)
        _set_headline(figure, headline)
    return figure


def has_trade_off(events: Mapping[str, Any]) -> bool:
    """Return True if both the sensitivity and the false alarm rate are defined."""
    return events["sensitivity"] is not None and events["false_alarms_per_hour"] is not None


def draw_trade_off(axes: Axes, events: Mapping[str, Any], noun: str) -> None:
    """Draw sensitivity against false alarms per hour, and mark the scored operating point."""
    rates = np.array([point["false_alarms_per_hour"] for point in events["trade_off"]])
    percentages = 100 * np.array([point["sensitivity"] for point in events["trade_off"]])
    # Detections merge at low thresholds. The curve stops where that lowers the false alarm rate.
    start = len(rates) - 1 - int(rates[::-1].argmax())
    axes.plot(rates[start:], percentages[start:], color=style.ACCENT_COLOR)
    rate, percentage = events["false_alarms_per_hour"], 100 * events["sensitivity"]
    rate_interval = np.array(events["false_alarms_per_hour_interval"])
    percentage_interval = 100 * np.array(events["sensitivity_interval"])
    axes.errorbar(
        rate,
        percentage,
        xerr=np.abs(rate_interval - rate)[:, None],
        yerr=np.abs(percentage_interval - percentage)[:, None],
        fmt="o",
        color=style.ALERT_COLOR,
        linewidth=1,
        clip_on=False,
        label="operating point, with 95% intervals",
    )
    axes.set_xscale("symlog", linthresh=1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="false alarms per hour", ylabel=f"{noun}s detected (%)")
    axes.set_xlim(-0.03, 1.3 * max(rates.max(), rate_interval[1], 1))
    bottom = float(np.clip(percentage_interval[0] - 10, 0, 80))
    axes.set_ylim(bottom, 100 + 0.03 * (100 - bottom))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    axes.grid()


def draw_reliability(axes: Axes, reliability: Sequence[Mapping[str, float]]) -> None:
    """Draw accuracy against confidence, with each point's area proportional to its share."""
    confidence, accuracy, share = (
        100 * np.array([part[key] for part in reliability])
        for key in ("confidence", "accuracy", "share")
    )
    axes.plot([0, 100], [0, 100], color=style.MUTED_COLOR, linestyle=":", linewidth=1)
    axes.scatter(confidence, accuracy, 8 + 5 * share, style.ACCENT_COLOR, alpha=0.7, clip_on=False)
    axes.set(xlim=(0, 104), ylim=(0, 106), xlabel="stated confidence (%)", ylabel="right (%)")
    axes.grid()


def _draw_rate_by_threshold(axes: Axes, events: Mapping[str, Any], noun: str) -> None:
    """Draw the one rate that is defined, for data without target events or without background."""
    key, label = "false_alarms_per_hour", "false alarms per hour"
    if events["sensitivity"] is not None:
        key, label = "sensitivity", f"fraction of {noun}s detected"
    thresholds = [point["threshold"] for point in events["trade_off"]]
    rates = np.array([point[key] for point in events["trade_off"]], float)
    axes.plot(thresholds, rates, color=style.ACCENT_COLOR, clip_on=False)
    if events["threshold"] is not None:
        axes.axvline(events["threshold"], color=style.ALERT_COLOR, label="operating point")
        axes.legend(loc="best")
    axes.set(xlabel="decision threshold", ylabel=label, xlim=(0, 1), ylim=(0, None))
    axes.grid()


def _draw_confusion_matrix(
    axes: Axes, labels: Sequence[str], matrix: Array, rows: Ints, columns: Ints
) -> None:
    """Draw `rows` and `columns` of `matrix`: correct predictions in blue, and errors in red."""
    fractions = divide_or_zero(matrix, matrix.sum(axis=1, keepdims=True))[np.ix_(rows, columns)]
    is_diagonal = (rows[:, None] == columns)[..., None]
    image = np.where(is_diagonal, to_rgba(style.ACCENT_COLOR), to_rgba(style.ALERT_COLOR))
    image[..., 3] = fractions**0.6
    axes.imshow(image, aspect="auto", interpolation="nearest", origin="upper")
    if len(columns) <= _MAX_ANNOTATED_LABELS:
        for (row, column), fraction in np.ndenumerate(fractions):
            if fraction:
                color = "white" if fraction > 0.55 else style.TEXT_COLOR
                text = format_percentage(fraction)
                axes.text(column, row, text, color=color, size=8, ha="center", va="center")
    x_labels, y_labels = (
        [style.truncate_text(labels[index], 24) for index in indices] for indices in (columns, rows)
    )
    axes.set_xticks(range(len(columns)), x_labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), y_labels)
    axes.set(xlabel="predicted label", ylabel="true label")


def _draw_f1_bars(axes: Axes, f1_by_label: Mapping[str, float]) -> None:
    """Draw one bar per label, from the top."""
    values = list(f1_by_label.values())
    bars = axes.barh(range(len(values)), values, 0.7, color=style.ACCENT_COLOR)
    texts = [f"{value:.2f}" for value in values]
    axes.bar_label(bars, texts, padding=3, size=8)
    axes.set_yticks(range(len(values)), [style.truncate_text(name, 24) for name in f1_by_label])
    axes.set(xlim=(0, 1.15), xticks=[0, 0.5, 1], ylim=(len(values) - 0.5, -0.5), xlabel="F1")
    axes.grid(axis="x")


def _set_headline(figure: Figure, headline: str) -> None:
    figure.suptitle(textwrap.fill(headline, 120), x=0.01, ha="left", size=10, weight="normal")
