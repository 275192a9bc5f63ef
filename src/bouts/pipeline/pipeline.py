"""The `Pipeline`, and the one wiring of its stages.

A pipeline runs in three parts. `create_window_state` turns input into windows, with state.
`score_windows` turns windows into probabilities, without state, and so on any thread or worker.
`create_postprocessor_state` and the task's decoder turn those into decisions, with state.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self, TypeVar

from bouts.core.arrays import Floats, Ints
from bouts.core.errors import InputError
from bouts.data.dataset import Dataset
from bouts.data.labels import list_output_labels
from bouts.data.recordings import FeatureTable, Recording
from bouts.data.sensors import Sensor
from bouts.data.window_table import WindowTable
from bouts.features.base import FeatureExtractor, PrecomputedFeatures
from bouts.pipeline.classifiers import ClassifierStage, ProgressCallback, ignore_progress
from bouts.pipeline.inputs import FeatureTableInput, Input
from bouts.preprocessing.filters import SampleFilter
from bouts.preprocessing.wear import WearState
from bouts.stage import Layout, Stage, StateChain
from bouts.tasks.base import Decision, Task
from bouts.tasks.postprocessing import (
    FitContext,
    Postprocessor,
    RowScores,
    add_stage_columns,
    postprocess_rows,
)
from bouts.windows.base import WindowBatch, WindowChain, Windower, WindowScores
from bouts.windows.feature_rows import FeatureTableWindower

StageType = TypeVar("StageType", bound=Stage)
StageSpec = tuple[type[Stage], dict[str, Any]]  # a stage's class and settings


def assemble_stages(specs: Iterable[StageSpec], layout: Layout, source: str) -> list[Stage]:
    """Create the stages, each with the output layout of the one before."""
    stages = []
    for stage_class, settings in specs:
        stages.append(stage := stage_class.parse(settings | {"layout": layout}, source))
        layout = stage.output_layout
    return stages


@dataclass(frozen=True, kw_only=True, repr=False)
class Pipeline:
    """The stages from recordings to decisions.

    The stages up to `extractor` are the same for all folds, and make the window table. Those
    after it learn from data, so `fit` fits them, for a fold and for the final model alike.
    """

    input: Input
    preprocessors: tuple[Stage, ...]
    windower: Windower
    extractor: FeatureExtractor
    classifier: ClassifierStage
    postprocessors: tuple[Postprocessor, ...]
    task: Task

    def __post_init__(self) -> None:
        for previous, stage in pairwise(self.stages):
            if previous.OUTPUT != stage.INPUT:
                raise ValueError(
                    f"{stage.NAME} takes {stage.INPUT}, but {previous.NAME} gives {previous.OUTPUT}"
                )

    @classmethod
    def from_stages(cls, stages: Sequence[Stage]) -> Self:
        """Assign a list of stages to their roles; raise ValueError if they form no pipeline."""
        indices = [index for index, stage in enumerate(stages) if isinstance(stage, Windower)]
        if len(indices) != 1:
            raise ValueError("a pipeline needs one windower")
        first, *preprocessors, windower = stages[: indices[0] + 1]
        extractor, classifier, *postprocessors, task = stages[indices[0] + 1 :]
        return cls(
            input=_require_role(first, Input),
            preprocessors=tuple(preprocessors),
            windower=_require_role(windower, Windower),
            extractor=_require_role(extractor, FeatureExtractor),
            classifier=_require_role(classifier, ClassifierStage),
            postprocessors=tuple(_require_role(stage, Postprocessor) for stage in postprocessors),
            task=_require_role(task, Task),
        )

    def __repr__(self) -> str:
        return f"<Pipeline: {' > '.join(stage.NAME for stage in self.stages)}>"

    @property
    def window_stages(self) -> tuple[Stage, ...]:
        """The stages that make the window table."""
        return (self.input, *self.preprocessors, self.windower, self.extractor)

    @property
    def stages(self) -> tuple[Stage, ...]:
        """All stages, in order."""
        return (*self.window_stages, self.classifier, *self.postprocessors, self.task)

    @property
    def channels(self) -> tuple[str, ...]:
        """The input channels, in the order of a chunk's columns."""
        return self.input.channels

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """The sensors among the input channels."""
        return self.input.output_layout.sensors

    @property
    def rate_hz(self) -> float:
        """The rate that samples are resampled to, or 0 for sensor events."""
        return self.windower.layout.rate_hz

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels of the probabilities' columns; empty before fitting."""
        return self.task.layout.classes

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that a decision's `label` indexes: `classes`, `not_worn` and `unknown`."""
        return list_output_labels(self.classes)

    @property
    def lookback_ns(self) -> int:
        """How far before a window's start its decision depends on the input."""
        return sum(stage.lookback_ns for stage in self.stages)

    @property
    def lookahead_ns(self) -> int:
        """How far after a window's end its decision depends on the input."""
        return sum(stage.lookahead_ns for stage in self.stages)

    @property
    def max_gap_ns(self) -> int:
        """The time without input that ends a segment."""
        return min(gap_ns for s in self.stages if (gap_ns := getattr(s, "max_gap_ns", None)))

    def adapt_to_dataset(self, data: Dataset) -> Self:
        """Return the pipeline for a prepared dataset: a feature table skips feature extraction."""
        tables = [recording for recording in data if isinstance(recording, FeatureTable)]
        if not tables:
            return self
        if len(tables) < len(data):
            raise InputError(
                f"{tables[0].display_name} holds features, and other recordings do not. Give them "
                "separately."
            )
        names = self.extractor.feature_names
        layout = Layout(channels=names)
        return replace(
            self,
            input=FeatureTableInput(channels=names),
            preprocessors=(SampleFilter(layout=layout),),
            windower=FeatureTableWindower(
                layout=layout, overlap_count=self.extractor.overlap_count
            ),
            extractor=PrecomputedFeatures(layout=layout, names=names),
        )

    def select_postprocessors(self, predicate: Callable[[Postprocessor], bool]) -> Self:
        """Return the pipeline with only the postprocessors for which `predicate` is True."""
        return replace(self, postprocessors=tuple(filter(predicate, self.postprocessors)))

    def create_window_state(self, recording: Recording | None = None) -> WindowChain:
        """Return the state that takes the input stage's items and yields `WindowBatch`es."""
        return WindowChain(self.window_stages, recording)

    def score_windows(self, batch: WindowBatch) -> WindowScores:
        """Extract the features of `batch`, and classify them."""
        features = self.extractor.extract(batch.samples, batch.start_indices)
        return WindowScores(
            times=batch.times,
            segment=batch.segment,
            probabilities=self.classifier.predict(features),
            columns=add_stage_columns(self.postprocessors, features, batch.columns),
        )

    def create_postprocessor_state(self) -> StateChain:
        """Return the state that takes and yields `WindowScores`."""
        return StateChain(self.postprocessors)

    def fit(
        self,
        table: WindowTable,
        rows: Ints,
        seed: int,
        threads: int,
        report_progress: ProgressCallback = ignore_progress,
    ) -> Self:
        """Return the pipeline fitted to the labelled `rows` of `table`, and to no others."""
        layout = replace(self.classifier.layout, classes=table.classes)

        def set_classes(stage: StageType) -> StageType:
            return stage.model_copy(update={"layout": layout})

        classifier = set_classes(self.classifier)

        def predict_held_out(windows: WindowTable, train: Ints, test: Ints) -> Floats:
            return classifier.fit(windows, train, seed, threads).predict(windows.features[test])

        context = FitContext(
            table=table,
            rows=rows,
            seed=seed,
            predict_held_out=predict_held_out,
            get_weights=partial(classifier.get_weights, table),
        )
        task = set_classes(self.task).fit(context)
        for stage in self.postprocessors:
            if fitted_stage := set_classes(stage).fit(context):
                context.fitted_stages.append(fitted_stage)
        return replace(
            self,
            classifier=classifier.fit(table, rows, seed, threads, report_progress),
            postprocessors=tuple(context.fitted_stages),
            task=task,
        )

    def predict_rows(
        self, table: WindowTable, rows: Ints, context_rows: Ints | None = None
    ) -> RowScores:
        """Return the postprocessed scores of `rows`, as a stream would give them.

        Postprocessors run over `context_rows`, which include `rows`, if those are scattered.
        """
        if context_rows is not None and self.postprocessors:
            return self.predict_rows(table, context_rows).select(context_rows.searchsorted(rows))
        probabilities = self.classifier.predict(table.get_features(rows))
        return postprocess_rows(self.postprocessors, table, rows, probabilities)


def _require_role(stage: Stage, role: type[StageType]) -> StageType:
    if not isinstance(stage, role):
        raise ValueError(f"{stage.NAME} is not a {role.__name__}")
    return stage


class PipelineState:
    """All three parts of a fitted pipeline, for one stream of the input stage's items."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.windows = pipeline.create_window_state()
        self._postprocessors = pipeline.create_postprocessor_state()
        self._decoder = pipeline.task.create_state()

    @property
    def current(self) -> Decision | None:
        """The decision that is not complete yet, if there is one."""
        return self._decoder.current

    @property
    def provisional(self) -> Sequence[Decision]:
        """The decisions that were not returned yet, `current` included. They may be revised."""
        return self._decoder.provisional

    @property
    def wear(self) -> WearState | None:
        """The state that tracks the device's stillness, if the pipeline has one."""
        return next((state for state in self.windows.states if isinstance(state, WearState)), None)

    def push(self, item: Any) -> list[Decision]:
        """Process a `Chunk` or an `EventChunk`, and return the decisions that it completes."""
        return self._decide(self.windows.push(item))

    def advance(self, time_ns: int) -> list[Decision]:
        """Return the decisions that follow from no input having arrived before `time_ns`."""
        return [*self._decide(self.windows.advance(time_ns)), *self._decoder.advance(time_ns)]

    def close(self) -> list[Decision]:
        """End the current segment, and return its remaining decisions."""
        return [*self._decide(self.windows.close()), *self._decoder.close()]

    def _decide(self, batches: Iterable[WindowBatch]) -> list[Decision]:
        return [
            decision
            for batch in batches
            for scores in self._postprocessors.push(self._pipeline.score_windows(batch))
            for decision in self._decoder.push(scores)
        ]
