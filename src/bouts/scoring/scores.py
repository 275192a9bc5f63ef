"""The `Scores` of an evaluation."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from pydantic import InstanceOf, TypeAdapter

from bouts.scoring.detection import DEFAULT_EVENT_NAME, format_event_noun
from bouts.scoring.wording import describe_scores, grade_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Scores(dict[str, Any]):
    """Scores of the held-out predictions, from `bouts.evaluate` or `model.scores`.

    They score the bouts table over all labelled time. A detector's count windows, as do those that
    version 0.1.0 stored; the fields from `by_window` to `reliability` are then None.

    Each field but `predictions` is both an attribute and a key, so `scores.macro_f1` equals
    `scores["macro_f1"]`, and `json.dumps(scores)` works.

    Attributes
    ----------
    split, claim : str
        The split's name, and the conditions under which the scores hold.
    windows : int
        The number of labelled windows that were tested.
    accuracy, macro_f1, mcc, auc : float
        `macro_f1` and `auc` are means over the labels that occur.
    interval : dict or None
        The 95 % intervals of accuracy, macro F1 and MCC.
    baseline : dict
        The same metrics for always predicting the most frequent training label.
    per_class, per_subject : dict
        The metrics and counts of each label, and of each subject.
    confusion : dict
        `labels`, and `matrix` of seconds with the true labels in rows.
    folds : list of dict
        What each fold held out, and its sizes.
    events : dict or None
        A detector's scores by event.
    by_event, by_time : dict or None
        A home's scores by sensor event and by minute.
    by_window : dict or None
        The scores of each window's most probable class, as papers report them.
    scored_s : float or None
        The labelled time that was scored, in seconds.
    unknown_share, not_worn_share, uncovered_share : float or None
        The fractions of that time with the label `unknown`, with `not_worn`, and with no bout.
    calibration_error : float or None
        The mean distance between the bouts' confidence and their accuracy.
    reliability : list of dict or None
        The `share`, mean `confidence` and `accuracy` in each tenth of confidence.
    is_honest, honest : bool, dict or None
        If the split leaks: False, and the scores of a leakage-free split.
    notes : list of str
        Labels that are too rare, never tested, or missing from a fold's training data.
    predictions : polars.DataFrame or None
        The out-of-fold prediction of each scored window: `subject, recording, start, end, fold,
        true_label, predicted_label, confidence`, and a `p_<label>` column per class. A model file
        does not store it, so it is None for a loaded model.

    Examples
    --------
    >>> import bouts
    >>> data = bouts.simulate_activity(subjects=2, duration_s=120)
    >>> scores = bouts.evaluate(data, settings={"classifier.rounds": 20})
    >>> scores.split, scores["macro_f1"] == scores.macro_f1
    ('subject', True)
    >>> len(scores.predictions) == scores.windows
    True
    """

    split: str
    claim: str
    windows: int
    accuracy: float
    macro_f1: float
    mcc: float
    auc: float | None
    interval: dict[str, list[float]] | None
    baseline: dict[str, float]
    per_class: dict[str, dict[str, Any]]
    per_subject: dict[str, dict[str, float]]
    confusion: dict[str, Any]
    folds: list[dict[str, Any]]
    events: dict[str, Any] | None = None
    by_event: dict[str, Any] | None = None
    by_time: dict[str, Any] | None = None
    by_window: dict[str, Any] | None = None
    scored_s: float | None = None
    unknown_share: float | None = None
    not_worn_share: float | None = None
    uncovered_share: float | None = None
    calibration_error: float | None = None
    reliability: list[dict[str, float]] | None = None
    is_honest: bool = True
    honest: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    predictions: InstanceOf[pl.DataFrame] | None = None

    def __post_init__(self) -> None:
        names = (item.name for item in fields(self) if item.name != "predictions")
        self.update({name: getattr(self, name) for name in names})

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Validate stored scores; raise ValueError or TypeError if they are not valid."""
        TypeAdapter(cls).validate_python(dict(values))
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Return a deep copy of the fields, without `predictions`, as a plain dict."""
        return deepcopy(dict(self))

    def format_summary(self) -> list[str]:
        """Return sentences: the judgement, the score, any honest one, then details."""
        return describe_scores(self).to_lines()

    def plot(self) -> "Figure":
        """Plot the confusion matrix and each label's F1 or, for a detector, its trade-off.

        The trade-off is the sensitivity against the false alarms per hour at each decision
        threshold. Only stored fields are used, so the scores of a loaded model can be plotted.

        Returns
        -------
        matplotlib.figure.Figure
            It is displayed as the result of a notebook cell, and `savefig` writes it to a file.

        Examples
        --------
        >>> import bouts
        >>> data = bouts.simulate_activity(subjects=2, duration_s=120)
        >>> figure = bouts.evaluate(data, settings={"classifier.rounds": 20}).plot()
        >>> [axes.get_xlabel() for axes in figure.axes]
        ['predicted label', 'F1']
        """
        from bouts.plotting.scores import plot_classification_scores, plot_detection_scores

        headline = " ".join(describe_scores(self)._replace(details=[]).to_lines())
        if self.events:
            noun = format_event_noun(self.events.get("name", DEFAULT_EVENT_NAME))
            return plot_detection_scores(self.events, noun, headline)
        f1_by_label = {label: values["f1"] for label, values in self.per_class.items()}
        matrix = np.array(self.confusion["matrix"])
        return plot_classification_scores(self.confusion["labels"], matrix, f1_by_label, headline)

    def _repr_html_(self) -> str:
        from bouts.plotting.html import render_html

        keys = ("f1", "precision", "recall", "windows", "bouts", "subjects")
        grades = grade_labels(self)
        label_rows = [
            {"label": label}
            | ({"judgement": grades[label]} if grades else {})
            | {key: values[key] for key in keys}
            for label, values in self.per_class.items()
        ]
        tables = {"Window scores by label" if self.events else "Scores by label": label_rows}
        if len(self.per_subject) > 1 and not self.events:
            subject_rows = ({"subject": name} | row for name, row in self.per_subject.items())
            tables["Subjects, worst first"] = sorted(subject_rows, key=lambda row: row["macro_f1"])
        headline, *details = self.format_summary()
        frames = {caption: pl.DataFrame(rows) for caption, rows in tables.items()}
        return render_html(headline, [*details, *self.notes], frames)

    def __repr__(self) -> str:
        return "\n".join(self.format_summary() + self.notes)
