"""Storing a pipeline as a list of versioned stages, and migrating files of format 1."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from bouts.core.arrays import Array, add_key_prefix, select_key_prefix
from bouts.core.errors import InputError
from bouts.core.model_archive import BaseMetadata, report_corruption
from bouts.core.output import PathLike
from bouts.core.settings import Settings
from bouts.data.sensors import AXES, Sensor
from bouts.features.events import CasasExtractor, HabitExtractor
from bouts.features.extractor import SignalFeatures
from bouts.features.registry import UnknownFeatureError
from bouts.pipeline.builder import specify_stages
from bouts.pipeline.classifiers import ClassifierStage, TwoStageClassifierStage
from bouts.pipeline.counts import CountInput
from bouts.pipeline.inputs import EventInput, SignalInput
from bouts.pipeline.pipeline import Pipeline, StageSpec, assemble_stages
from bouts.preprocessing.filters import Calibrator, Conditioner, MagnitudeChannels, SampleFilter
from bouts.preprocessing.resampling import Resampler
from bouts.preprocessing.wear import WearMonitor
from bouts.recipes.loader import parse_recipe, require_schema
from bouts.recipes.schemas import Recipe
from bouts.stage import Layout, Stage
from bouts.tasks.base import MAX_CLASSES
from bouts.tasks.boundaries import BoundaryInterpolator
from bouts.tasks.classification import SensorEventClassification, StateClassification
from bouts.tasks.confidence import ConfidenceCalibrator
from bouts.tasks.detection import EventDetection, ImpactDetection
from bouts.tasks.evidence import PulseDiscount, SilenceLimit
from bouts.tasks.non_wear import NonWearLabeller
from bouts.tasks.novelty import NoveltyDetector
from bouts.tasks.postprocessing import Postprocessor
from bouts.tasks.smoothing import HmmSmoother
from bouts.windows.events import EventWindower
from bouts.windows.impacts import ImpactWindower
from bouts.windows.sliding import SlidingWindower

# The stages that a model file can name.
_STAGE_CLASSES: tuple[type[Stage], ...] = (
    SignalInput,
    EventInput,
    CountInput,
    SampleFilter,
    WearMonitor,
    Calibrator,
    Resampler,
    Conditioner,
    MagnitudeChannels,
    SlidingWindower,
    ImpactWindower,
    EventWindower,
    SignalFeatures,
    HabitExtractor,
    CasasExtractor,
    ClassifierStage,
    TwoStageClassifierStage,
    HmmSmoother,
    BoundaryInterpolator,
    ConfidenceCalibrator,
    PulseDiscount,
    SilenceLimit,
    NoveltyDetector,
    NonWearLabeller,
    StateClassification,
    SensorEventClassification,
    EventDetection,
    ImpactDetection,
)
STAGES = {stage_class.NAME: stage_class for stage_class in _STAGE_CLASSES}
_MAX_STAGES = 32
# Recipe keys that are on by default. A model whose recipe lacks one was trained without it.
_ADDED_SWITCHES = {"edges", "unknown"}


class StoredStage(Settings):
    """An element of `stages` in `bouts.json`."""

    name: str
    version: int = Field(ge=1)
    settings: dict[str, Any]


class ModelMetadata(BaseMetadata):
    """The keys of `bouts.json` for a model that learned from labels."""

    stages: tuple[StoredStage, ...] = Field(max_length=_MAX_STAGES)
    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    feature_names: tuple[str, ...]
    class_windows: tuple[int, ...]
    trained_on: tuple[str, ...]
    importances: tuple[float, ...] | None
    scores: dict[str, Any] | None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        has_counts = len(set(self.classes)) == len(self.classes) == len(self.class_windows)
        if not has_counts or len(self.importances or self.feature_names) != len(self.feature_names):
            raise ValueError("its lists do not agree in length.")
        return self


def export_stages(stages: Iterable[Stage]) -> tuple[list[StoredStage], dict[str, Array]]:
    """Return each stage's description, and all arrays under the prefix `stages/INDEX`."""
    stored = []
    arrays: dict[str, Array] = {}
    for index, stage in enumerate(stages):
        arrays |= add_key_prefix(f"stages/{index}", stage.export_arrays())
        settings = stage.model_dump(mode="json")
        stored.append(StoredStage(name=stage.NAME, version=stage.VERSION, settings=settings))
    return stored, arrays


def load_pipeline(
    path: PathLike, values: dict[str, Any], arrays: Mapping[str, Array]
) -> tuple[ModelMetadata, Recipe, Pipeline]:
    """Validate the content of a model file, migrating it first if it has format 1."""
    source = f"{path} is damaged"
    recipe = require_schema(parse_recipe(values["recipe"], f"The recipe in {path}"), Recipe)
    missing_keys = _ADDED_SWITCHES & set(type(recipe).model_fields) - set(values["recipe"])
    recipe = recipe.model_copy(update=dict.fromkeys(missing_keys, False))
    try:
        with report_corruption(path):
            if values["format"] == 1:
                values, arrays = _migrate_format_1(recipe, values, arrays)
            metadata = ModelMetadata.parse(values, source)
            specs = [_find_stage_class(path, stage) for stage in metadata.stages]
            stages = assemble_stages(specs, Layout(classes=metadata.classes), source)
            if Pipeline.from_stages(stages).extractor.feature_names != metadata.feature_names:
                raise InputError(
                    f"{path}: its features now give other columns than it was trained on."
                )
            stages = [
                stage.load_arrays(select_key_prefix(f"stages/{index}", arrays))
                for index, stage in enumerate(stages)
            ]
    except UnknownFeatureError as error:
        raise InputError(
            f"{path} uses a feature that is not registered here: {error.name}. Register it with "
            f"@bouts.feature({error.name!r}) before loading the model."
        ) from None
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path} cannot be loaded: {error}") from None
    return metadata, recipe, Pipeline.from_stages(stages)


def _find_stage_class(path: PathLike, stored: StoredStage) -> StageSpec:
    stage_class = STAGES.get(stored.name)
    if stage_class is None or stored.version > stage_class.VERSION:
        raise InputError(
            f"{path} has version {stored.version} of the stage {stored.name!r}, which this release "
            "does not know. Upgrade bouts."
        )
    return stage_class, stored.settings


def _migrate_format_1(
    recipe: Recipe, values: dict[str, Any], arrays: Mapping[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the metadata and arrays in format 2.

    Format 1 implied its stages by the recipe, knew only the accelerometer x, y, z, and called every
    detector's background class "no fall". The smoother's arrays had the prefix `smoothing`.
    """
    values = dict(values)
    acceleration, alarm = values.pop("acceleration"), values.pop("alarm")
    sensors = [Sensor()] if set(AXES) <= set(recipe.channels) else []
    if sensors and acceleration:
        has_gravity, is_in_g = acceleration["has_gravity"], acceleration["in_g"]
        sensors = [Sensor(has_gravity=has_gravity, unit="g" if is_in_g else None)]
    smoothing_arrays = select_key_prefix("smoothing", arrays)
    classifier_arrays = {k: v for k, v in arrays.items() if not k.startswith("smoothing/")}
    specs: list[StageSpec] = []
    migrated_arrays: dict[str, Array] = {}
    for stage_class, settings in specify_stages(recipe, sensors):
        prefix = f"stages/{len(specs)}"
        if "background_class" in settings:
            settings["background_class"] = "no fall"
        if stage_class is SignalInput:
            settings["converts_all_units"] = False
        elif issubclass(stage_class, ClassifierStage):
            migrated_arrays |= add_key_prefix(prefix, classifier_arrays)
        elif issubclass(stage_class, EventDetection):
            settings |= {"target_classes": alarm["kinds"], "threshold": alarm["threshold"]}
        elif stage_class is HmmSmoother:
            if not smoothing_arrays:  # fitting dropped it
                continue
            migrated_arrays |= add_key_prefix(prefix, smoothing_arrays)
        elif issubclass(stage_class, Postprocessor) and stage_class.NEEDS_FIT:
            continue
        specs.append((stage_class, settings))
    stages = [{"name": stage.NAME, "version": 1, "settings": settings} for stage, settings in specs]
    return values | {"stages": stages}, migrated_arrays
