"""The built-in models that need no training."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from bouts.core.errors import InputError
from bouts.core.text import join_names
from bouts.estimators.base import Predictor
from bouts.estimators.rules import FallRules
from bouts.estimators.thresholds import BEHAVIOURS, TwoThresholds
from bouts.pipeline.builder import build_pipeline, load_training_recipe
from bouts.pipeline.model import Model
from bouts.recipes.loader import require_schema
from bouts.recipes.schemas import SWITCH_KEYS, Recipe, SignalRecipe


def build_fall_rules(settings: Mapping[str, Any]) -> Model:
    """Return the rule-based fall detector."""
    if set(settings) - SWITCH_KEYS:  # a detector writes neither label
        raise InputError(f"The detector falls has no settings, but got {join_names(settings)}.")
    changes = {
        "description": "Physical rules: an impact, a fast change of posture, then stillness.",
        "features": "outline",
        "impacts.kind_features": [],
        "alarm.threshold": 0.5,
    }
    return _build_model(load_training_recipe("falls", changes), ("fall", "no fall"), FallRules())


def build_thesis_thresholds(settings: Mapping[str, Any]) -> Model:
    """Return the two-threshold tree that the cattle thesis found for the recipe's window."""
    recipe = require_schema(load_training_recipe("cattle-2017", settings), SignalRecipe)
    if not isinstance(tree := recipe.classifier, TwoThresholds):
        raise InputError("Only the classifier two-thresholds can be applied without training.")
    model = _build_model(recipe, BEHAVIOURS, tree.get_published_tree(recipe.window))
    tree.check_inputs(model.classes, model.feature_names)
    return model


def _build_model(recipe: Recipe, classes: tuple[str, ...], predictor: Predictor) -> Model:
    pipeline = build_pipeline(recipe, classes=classes)
    classifier = pipeline.classifier.model_copy(update={"predictor": predictor})
    task = pipeline.task
    if targets := task.get_target_classes(classes):
        task = task.model_copy(update={"target_classes": targets})
    pipeline = pipeline.select_postprocessors(lambda stage: not stage.NEEDS_FIT)
    pipeline = replace(pipeline, classifier=classifier, task=task)
    return Model(recipe=recipe, pipeline=pipeline, class_windows=(0,) * len(classes))


UNTRAINED_MODELS: dict[str, Callable[[Mapping[str, Any]], Model]] = {
    "falls": build_fall_rules,
    "cattle-2017": build_thesis_thresholds,
}
