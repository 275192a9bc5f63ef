"""Building a pipeline from a recipe. This is the only module that tells recipe types apart."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from bouts.core.durations import DAY_NS, SECOND_NS, count_samples, parse_duration_ns
from bouts.core.errors import InputError
from bouts.core.settings import BaseRecipe
from bouts.data.dataset import Dataset
from bouts.data.sensors import Sensor, find_named_sensors
from bouts.estimators.hmm.chain import MAX_LAG_STEPS
from bouts.pipeline.classifiers import ClassifierStage, TwoStageClassifierStage
from bouts.pipeline.counts import CountInput, resolve_count_settings
from bouts.pipeline.events import (
    resolve_event_settings,
    specify_event_stages,
    specify_evidence_stages,
)
from bouts.pipeline.inputs import SignalInput
from bouts.pipeline.pipeline import Pipeline, StageSpec, assemble_stages
from bouts.pipeline.signals import (
    propose_burst_settings,
    propose_slower_settings,
    resolve_sensors,
    specify_signal_stages,
)
from bouts.preprocessing.wear import WearMonitor
from bouts.recipes.loader import RecipeLike, read_recipe, require_schema
from bouts.recipes.schemas import CountRecipe, EventRecipe, Recipe, SignalRecipe
from bouts.scoring.detection import DEFAULT_EVENT_NAME, FALL_WORD
from bouts.stage import Layout
from bouts.tasks.boundaries import BoundaryInterpolator
from bouts.tasks.classification import SensorEventClassification, StateClassification
from bouts.tasks.confidence import ConfidenceCalibrator
from bouts.tasks.detection import GENERIC_EVENT_NAME, EventDetection, ImpactDetection
from bouts.tasks.non_wear import NonWearLabeller
from bouts.tasks.novelty import NoveltyDetector
from bouts.tasks.smoothing import HmmSmoother

_MIN_LABEL_MARGIN_NS = 60 * SECOND_NS
_EVENT_LABEL_MARGIN_NS = DAY_NS // 2


class Resolution(NamedTuple):
    """A recipe with the values that the training data determines, its pipeline, and notes."""

    recipe: Recipe
    pipeline: Pipeline
    notes: list[str]


def load_any_recipe(recipe: RecipeLike, settings: Mapping[str, Any] | None = None) -> BaseRecipe:
    """Read a recipe of any task, and raise InputError now if its pipeline cannot be built."""
    loaded = read_recipe(recipe, settings)
    if isinstance(loaded, SignalRecipe) and loaded.channels:
        build_pipeline(loaded)
    return loaded


def load_training_recipe(recipe: RecipeLike, settings: Mapping[str, Any] | None = None) -> Recipe:
    """Read and check a recipe that learns from labels."""
    return require_schema(load_any_recipe(recipe, settings), Recipe)


def build_pipeline(
    recipe: Recipe, sensors: Sequence[Sensor] | None = None, classes: Sequence[str] = ()
) -> Pipeline:
    """Return the unfitted pipeline of `recipe`. By default the channel names give `sensors`."""
    layout, source = Layout(classes=tuple(classes)), f"Recipe {recipe.name}"
    return Pipeline.from_stages(assemble_stages(specify_stages(recipe, sensors), layout, source))


def resolve_pipeline(recipe: Recipe, data: Dataset) -> Resolution:
    """Determine the settings that depend on `data`, once for all folds, and build the pipeline."""
    sensors = None
    if isinstance(recipe, EventRecipe):
        changes, notes = resolve_event_settings(recipe, data)
    elif isinstance(recipe, CountRecipe):
        changes, notes = resolve_count_settings(recipe, data)
    else:
        recipe = require_schema(recipe, SignalRecipe)
        changes, sensors, notes = resolve_sensors(recipe, data)
        for propose_settings in (propose_slower_settings, propose_burst_settings):
            if proposal := propose_settings(recipe, data):
                with suppress(InputError):  # too few samples for a window, which replay reports
                    values = recipe.model_dump() | changes | proposal.settings
                    recipe = recipe.parse(values, recipe.name)
                    notes.append(proposal.note)
    recipe = recipe.model_copy(update=changes)
    return Resolution(recipe, build_pipeline(recipe, sensors), notes)


def specify_stages(recipe: Recipe, sensors: Sequence[Sensor] | None = None) -> list[StageSpec]:
    """Return the class and the settings of each stage of `recipe`."""
    lag = 0
    task: StageSpec = (SensorEventClassification, {"label_margin_ns": _EVENT_LABEL_MARGIN_NS})
    if isinstance(recipe, EventRecipe):
        stages = specify_event_stages(recipe)
    else:
        recipe = require_schema(recipe, SignalRecipe)
        if isinstance(recipe, CountRecipe):
            sensors = ()
            stages = [_specify_count_input(recipe)]
        else:
            sensors = find_named_sensors(recipe.channels) if sensors is None else sensors
            channels = dict.fromkeys([*recipe.channels, *(c for s in sensors for c in s.channels)])
            stages = [(SignalInput, {"channels": tuple(channels), "sensors": tuple(sensors)})]
        stages += specify_signal_stages(recipe, sensors)
        if recipe.smoothing:
            delay = count_samples(recipe.smoothing.delay, recipe.rate_hz)
            lag = min(delay // recipe.window_spec.stride, MAX_LAG_STEPS)
        margin_ns = max(_MIN_LABEL_MARGIN_NS, (lag + 10) * parse_duration_ns(recipe.step))
        task = (StateClassification, {"label_margin_ns": margin_ns})
    classifier: StageSpec = (ClassifierStage, {"estimator": recipe.classifier})
    if recipe.events:
        task = _specify_detection(recipe)
    if recipe.impacts:
        background = {"background_class": task[1]["background_class"]}
        classifier = (TwoStageClassifierStage, classifier[1] | background)
    stages.append(classifier)
    if recipe.smoothing:
        stages.append((HmmSmoother, {"lag": lag, "is_always_kept": recipe.smoothing.always}))
    labels_signals = type(recipe) is SignalRecipe and not recipe.events
    if labels_signals:
        stages.append((BoundaryInterpolator, {}))
    if not recipe.events:  # a detector's threshold applies to its probabilities as they are
        stages.append((ConfidenceCalibrator, {}))
    if labels_signals and recipe.unknown:
        stages.append((NoveltyDetector, {}))
    if recipe.not_worn and (WearMonitor, {}) in stages:
        stages.append((NonWearLabeller, {}))
    if isinstance(recipe, EventRecipe):
        stages += specify_evidence_stages(recipe)
    return [*stages, (task[0], task[1] | {"labels": recipe.labels})]


def _specify_count_input(recipe: CountRecipe) -> StageSpec:
    return CountInput, {
        "channels": recipe.channels,
        "window_days": recipe.window_spec.length,
        "stride_days": recipe.window_spec.stride,
        "lag_days": round(parse_duration_ns(recipe.covariate_lag) / DAY_NS),
        "levels": recipe.levels,
    }


def _specify_detection(recipe: Recipe) -> StageSpec:
    """Detections are falls if the recipe is one for falls, unless `alarm.name` says otherwise."""
    mentions_falls = any(map(FALL_WORD.search, (recipe.name, *recipe.events)))
    name = recipe.alarm.name or (DEFAULT_EVENT_NAME if recipe.impacts or mentions_falls else None)
    return ImpactDetection if recipe.impacts else EventDetection, {
        "target_labels": recipe.events,
        "event_name": name,
        "background_class": f"no {name or GENERIC_EVENT_NAME}",
        "threshold": recipe.alarm.threshold,
        "budget_per_hour": recipe.alarm.budget_per_hour,
    }
