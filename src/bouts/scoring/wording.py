"""The sentences of `Scores`, which the commands, the report and notebooks share."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bouts.core.durations import SECOND_NS, format_duration
from bouts.core.text import format_count, join_names
from bouts.scoring.detection import summarize_detections
from bouts.scoring.judgement import (
    assess_skill,
    compute_chance_scores,
    find_failing_subjects,
    get_shares,
    grade_label,
)

if TYPE_CHECKING:
    from bouts.scoring.scores import Scores

_MAX_HEADLINE_NAMES = 4
# From this share of unknown time, that is the judgement, since it explains the other scores.
_MIN_UNRECOGNIZED_SHARE = 0.5
_MAX_TRUSTED_CALIBRATION_ERROR = 0.05
_MIN_STATED_SHARE = 0.0005


class ScoreSentences(NamedTuple):
    """The judgement, the main score, the leakage-free score if the split leaks, and the rest."""

    judgement: str
    score: list[str]
    honest: list[str]
    details: list[str]

    def to_lines(self) -> list[str]:
        return [self.judgement, *self.score, *self.honest, *self.details]


def describe_scores(scores: "Scores") -> ScoreSentences:
    """Return the sentences of a classifier's scores, or of a detector's scores by event."""
    honest = scores.honest
    if scores.events:
        headline, *details = summarize_detections(scores.events, scores.claim)
        honest_lines = summarize_detections(honest["events"], honest["claim"])[:1] if honest else []
        return ScoreSentences(
            headline, [], [f"The honest score: {line}" for line in honest_lines], details
        )
    interval = ""
    if scores.interval:
        interval = " (95% interval {:.2f} to {:.2f})".format(*scores.interval["macro_f1"])
    return ScoreSentences(
        _format_judgement(scores),
        [f"Macro F1 is {scores.macro_f1:.3f}{interval} {scores.claim}."],
        [f"The honest score is {honest['macro_f1']:.3f}, {honest['claim']}."] if honest else [],
        [
            *_describe_chance(scores),
            *_describe_unlabelled_time(scores),
            *_describe_subjects(scores),
            *describe_confidence(scores),
            *_describe_other_units(scores),
        ],
    )


def grade_labels(scores: "Scores") -> dict[str, str]:
    """Return each label's grade, or none if the scores cannot support one."""
    if scores.events or not scores.is_honest or len(scores.per_class) < 2:
        return {}
    if assess_skill(scores) == "none":
        return dict.fromkeys(scores.per_class, "unreliable")
    shares = get_shares(scores.per_class)
    return {label: grade_label(scores.per_class[label], share) for label, share in shares.items()}


def describe_confidence(scores: "Scores") -> list[str]:
    """Return a sentence on whether the stated confidence holds, if a leakage-free test shows it."""
    if not scores.reliability or scores.calibration_error is None or not scores.is_honest:
        return []
    confidence, accuracy = (
        sum(part["share"] * part[key] for part in scores.reliability)
        for key in ("confidence", "accuracy")
    )
    error = scores.calibration_error
    if error <= _MAX_TRUSTED_CALIBRATION_ERROR:
        judgement = "can be taken at face value"
    elif abs(confidence - accuracy) < error / 2:
        judgement = "is only a rough guide"
    else:
        judgement = "is too high" if confidence > accuracy else "is too low"
    return [
        f"The bouts' confidence {judgement}: it averages {confidence:.2f} where {accuracy:.0%} is "
        f"right, and its calibration error is {error:.3f}."
    ]


def _format_judgement(scores: "Scores") -> str:
    if not scores.is_honest:
        if scores.honest and assess_skill(scores.honest) == "none":
            return "The model is no better than guessing; this test only makes it look better."
        return "This test flatters the model, so its scores will not hold on new data."
    if (scores.unknown_share or 0) >= _MIN_UNRECOGNIZED_SHARE:
        return (
            f"The model does not apply to this data: {scores.unknown_share:.0%} of it is unlike "
            "its training data."
        )
    if len(scores.per_class) == 1:
        (label,) = scores.per_class
        return (
            f"Only {label} was tested, and the model found {scores.accuracy:.0%} of it. This says "
            "nothing of other labels."
        )
    skill = assess_skill(scores)
    if skill == "none":
        return "The model is no better than guessing, so do not use it."
    if skill == "unproven":
        return "There is too little data to be sure that the model is better than guessing."
    sentences = [_assess_labels(scores)]
    if len(scores.per_subject) > 1 and (failing := find_failing_subjects(scores.per_subject)):
        subjects = format_count(len(scores.per_subject), "subject")
        count = "all" if len(failing) == len(scores.per_subject) else f"{len(failing):,} of"
        sentences.append(f"It fails on {count} {subjects}.")
    if scores.split.partition(":")[0] == "time":
        sentences.append("It was not tested on a new subject.")
    return " ".join(sentences)


def _assess_labels(scores: "Scores") -> str:
    grades = grade_labels(scores)
    ranked = sorted(grades, key=lambda label: scores.per_class[label]["f1"])
    reliable = [label for label in reversed(ranked) if grades[label] == "reliable"]
    rare = [label for label in ranked if grades[label] == "too rare to judge"]
    weak = [label for label in ranked if label not in reliable and label not in rare]
    if len(reliable) == len(grades):
        return f"The model is reliable for all {len(grades)} labels that were tested."
    if len(rare) == len(grades):
        return "The model is better than guessing, but every label is too rare to judge."
    if not reliable:
        text = "The model is better than guessing, but no label is reliable"
    elif len(reliable) < len(weak):
        text = (
            f"The model is reliable for only {len(reliable)} of {len(grades)} labels: "
            f"{_join_labels(reliable)}"
        )
    else:
        text = f"The model is reliable for {len(reliable)} of {len(grades)} labels"
        text += f", but not for {_join_labels(weak)}" if weak else ""
    if rare:
        names = f"the label {rare[0]}" if len(rare) == 1 else f"{len(rare)} labels"
        text += f"; {names} {'is' if len(rare) == 1 else 'are'} too rare to judge"
    return f"{text}."


def _join_labels(labels: list[str]) -> str:
    if 1 < len(labels) <= _MAX_HEADLINE_NAMES:
        return f"{', '.join(labels[:-1])} and {labels[-1]}"
    return join_names(labels, _MAX_HEADLINE_NAMES)


def _describe_chance(scores: "Scores") -> list[str]:
    chance = compute_chance_scores(scores.per_class)
    extent = format_count(scores.windows, "window")
    if scores.scored_s is not None:
        extent = f"the {format_duration(scores.scored_s * SECOND_NS)} of labelled time"
    return [
        "Macro F1 averages how well each label is found without false predictions: 1 is perfect, "
        f"and guessing gives {chance['macro_f1']:.3f}.",
        f"Accuracy is {scores.accuracy:.3f}: that fraction of {extent} is right. Always answering "
        f"the most frequent label gives {chance['accuracy']:.3f}.",
    ]


def _describe_unlabelled_time(scores: "Scores") -> list[str]:
    if scores.unknown_share is None:
        return []
    parts = [f"{scores.unknown_share:.1%} is unknown (no behaviour was named)"]
    for share, text in (
        (scores.not_worn_share, "is taken as not worn"),
        (scores.uncovered_share, "is in parts too short for a bout"),
    ):
        if (share or 0) >= _MIN_STATED_SHARE:
            parts.append(f"{share:.1%} {text}")
    return [f"Of that time, {', and '.join(parts)}, which counts as wrong."]


def _describe_subjects(scores: "Scores") -> list[str]:
    if len(scores.per_subject) < 2:
        return []
    values = [subject["macro_f1"] for subject in scores.per_subject.values()]
    lines = [
        f"Over the {len(values)} subjects, macro F1 runs from {min(values):.2f} to "
        f"{max(values):.2f}, with a median of {np.median(values):.2f}."
    ]
    if failing := find_failing_subjects(scores.per_subject):
        names = (f"{name} ({scores.per_subject[name]['accuracy']:.0%} right)" for name in failing)
        is_all = len(failing) == len(values)
        lines.append(f"The model fails on {'all of them' if is_all else join_names(names)}.")
    return lines


def _describe_other_units(scores: "Scores") -> list[str]:
    return [
        f"By {name}, macro F1 is {part['macro_f1']:.3f} and accuracy {part['accuracy']:.3f}, "
        f"over {format_count(part['count'], unit)}."
        for name, unit, part in (
            ("window", "window", scores.by_window),
            ("event", "event", scores.by_event),
            ("time", "minute", scores.by_time),
        )
        if part
    ]
