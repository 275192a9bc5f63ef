"""The rules that turn scores into judgements: of a model, a label, a subject or a segmentation."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

Skill = Literal["none", "unproven", "proven"]
LabelGrade = Literal["reliable", "approximate", "unreliable", "too rare to judge"]

# These apply to the lower of a label's precision and recall.
MIN_RELIABLE_RATE = 0.8
MIN_APPROXIMATE_RATE = 0.6
# A subject fails below this accuracy, or this far below the subjects' median macro F1.
MIN_ACCURACY = 0.7
MAX_SUBJECT_F1_DEFICIT = 0.25
# Below the first MCC, a model is no better than guessing; below the second, only if its interval
# includes 0. A wide interval around a higher one means too little data, and not a useless model.
_MIN_MCC, _MIN_UNPROVEN_MCC = 0.1, 0.3
# The fraction of the way from a guess's F1 to 1 that a reliable or an approximate label must reach.
_MIN_RELIABLE_SKILL, _MIN_APPROXIMATE_SKILL = 0.5, 0.2
# The fraction of the way from one state's alignment to 1 that each grade requires.
_MIN_ALIGNMENT_SKILLS = {"closely": 0.75, "only in part": 0.25}


def get_shares(per_class: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Return each label's true `share` or, for stored scores without it, its share of windows."""
    window_count = sum(values.get("windows", 0) for values in per_class.values())
    return {
        label: values["share"] if "share" in values else values["windows"] / window_count
        for label, values in per_class.items()
    }


def compute_chance_scores(per_class: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Return the highest expected macro F1 and accuracy of predictions that ignore the input.

    Predicting a fraction q of a label with share p gives F1 2pq / (p + q), which is at most
    (p + q) / 2. The mean over K labels is therefore at most 1 / K, and q = p reaches that.
    """
    shares = list(get_shares(per_class).values())
    return {"macro_f1": 1 / max(len(shares), 1), "accuracy": max(shares, default=1.0)}


def assess_skill(scores: Mapping[str, Any]) -> Skill:
    """Return whether the fields `mcc` and `interval` show that the model beats guessing."""
    mcc, interval = scores["mcc"], scores.get("interval")
    includes_zero = interval is not None and interval["mcc"][0] <= 0
    if mcc < _MIN_MCC or (includes_zero and mcc < _MIN_UNPROVEN_MCC):
        return "none"
    return "unproven" if includes_zero else "proven"


def grade_label(values: Mapping[str, Any], share: float) -> LabelGrade:
    """Grade one item of `per_class`. Guessing gives a label an F1 of its `share`."""
    rate = min(values["precision"], values["recall"])
    skill = (values["f1"] - share) / (1 - share) if share < 1 else 1
    if values["too_rare"]:
        return "too rare to judge"
    if rate >= MIN_RELIABLE_RATE and skill >= _MIN_RELIABLE_SKILL:
        return "reliable"
    is_approximate = rate >= MIN_APPROXIMATE_RATE and skill >= _MIN_APPROXIMATE_SKILL
    return "approximate" if is_approximate else "unreliable"


def find_failing_subjects(per_subject: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Return the subjects on whom the model fails, from the lowest accuracy."""
    if not per_subject:
        return []
    min_f1 = np.median([item["macro_f1"] for item in per_subject.values()]) - MAX_SUBJECT_F1_DEFICIT
    return [
        name
        for name, values in sorted(per_subject.items(), key=lambda item: item[1]["accuracy"])
        if values["accuracy"] < MIN_ACCURACY or values["macro_f1"] < min_f1
    ]


def grade_alignment(values: Mapping[str, Any]) -> str | None:
    """Return how well states match labels, as an adverb, or None with fewer than two labels."""
    baseline = values["alignment_of_one_state"]
    if baseline is None or np.isclose(baseline, 1):
        return None
    skill = (values["alignment"] - baseline) / (1 - baseline)
    return next((name for name, limit in _MIN_ALIGNMENT_SKILLS.items() if skill >= limit), "poorly")
