"""The `Model`: a fitted pipeline with its recipe and scores."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from bouts.core.arrays import Array
from bouts.core.errors import InputError
from bouts.core.model_archive import report_corruption, write_model_archive
from bouts.core.output import PathLike
from bouts.core.parallel import broadcast_value, count_threads, map_tasks
from bouts.core.progress import track_progress
from bouts.core.text import join_names
from bouts.data.sensors import Sensor
from bouts.data.window_table import WindowTable
from bouts.pipeline.model_file import ModelMetadata, export_stages, load_pipeline
from bouts.pipeline.pipeline import Pipeline
from bouts.pipeline.replay import replay_dataset
from bouts.pipeline.stream import Stream
from bouts.readers.dataset import DataSource, load_dataset
from bouts.readers.options import ReadOptions
from bouts.recipes.schemas import Recipe
from bouts.scoring.scores import Scores
from bouts.tasks.base import Decision, TableFormatter
from bouts.windows.base import WindowBatch, WindowScores, mask_complete_windows

# Takes a recording's index in the prepared dataset, and decisions that were just completed.
DecisionCallback = Callable[[int, Sequence[Decision]], None]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Model:
    """A fitted pipeline, from `bouts.train` or `bouts.load`.

    Attributes
    ----------
    recipe : Recipe
        The settings, with the values that training determined.
    pipeline : Pipeline
        The fitted stages.
    scores : Scores or None
        The cross-validation that accompanied training, as `bouts.evaluate` returns it.
    class_windows : tuple of int
        The number of training windows of each class.
    trained_on : tuple of str
        The digests of the training recordings.

    Examples
    --------
    >>> import bouts
    >>> data = bouts.simulate_activity(subjects=2, duration_s=120)
    >>> model = bouts.train(data, settings={"classifier.rounds": 20})
    >>> model.channels
    ('x', 'y', 'z')
    >>> model.predict(data).columns
    ['subject', 'recording', 'start', 'end', 'label', 'confidence', 'decided_at']
    >>> model.feature_importances.columns
    ['feature', 'importance']
    """

    recipe: Recipe
    pipeline: Pipeline
    class_windows: tuple[int, ...]
    trained_on: tuple[str, ...] = ()
    importances: tuple[float, ...] | None = None
    scores: Scores | None = None

    def __repr__(self) -> str:
        return f"<Model {self.recipe.name!r}: {join_names(self.classes)}>"

    def _repr_html_(self) -> str:
        from bouts.plotting.html import render_html

        lines = [
            f"Channels: {join_names(self.channels, 30)}.",
            f"Stages: {join_names((stage.NAME for stage in self.pipeline.stages), 30)}.",
            *(self.scores.format_summary() if self.scores else ()),
        ]
        tables = {"Labels": pl.DataFrame({"label": self.classes, "windows": self.class_windows})}
        if (importances := self.feature_importances) is not None:
            tables["Most important features"] = importances.head(10)
        return render_html(f"Model {self.recipe.name}", lines, tables)

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels that the model can predict."""
        return self.pipeline.classes

    @property
    def channels(self) -> tuple[str, ...]:
        """The input channels, in the order of a `Chunk`'s columns."""
        return self.pipeline.channels

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """The accelerometers and gyroscopes that the input must have."""
        return self.pipeline.sensors

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the classifier's input columns."""
        return self.pipeline.extractor.feature_names

    @property
    def feature_importances(self) -> pl.DataFrame | None:
        """Each `feature` and its `importance`, the fraction of the total gain, highest first.

        It is None for a classifier without importances; trees, forests and boosting have them.
        """
        if self.importances is None:
            return None
        table = pl.DataFrame({"feature": self.feature_names, "importance": self.importances})
        return table.sort("importance", descending=True, maintain_order=True)

    @property
    def honest_scores(self) -> Mapping[str, Any] | None:
        """The scores to quote: if the split leaked, those of the default split beside it."""
        return self.scores and (self.scores.honest or self.scores)

    def get_read_options(self) -> dict[str, Any]:
        """Return the options of `bouts.read` that select the data for this model."""
        options = self.recipe.get_read_options()
        if sensors := self.pipeline.input.get_read_options().get("sensors"):
            options["sensors"] = tuple(dict.fromkeys([*options["sensors"], *sensors]))
        return options

    def predict(
        self, data: DataSource, windows: bool = False, jobs: int | None = None
    ) -> pl.DataFrame:
        """Predict the bouts in each recording.

        Parameters
        ----------
        data : Dataset, path or DataFrame
            Any input of `bouts.read` that has the model's channels.
        windows : bool, default False
            If True, return one row per window, with a `p_<label>` column per class.
        jobs : int, optional
            The thread count. By default the CPU count, up to 8.

        Returns
        -------
        polars.DataFrame
            Columns `subject, recording, start, end, label, confidence, decided_at`. No bout spans
            a gap. A detector gives one row per detection, and adds `kind` and `stayed_down`.

        Raises
        ------
        InputError
            If a channel is missing or has another unit, or no recording yields a window.
        """
        return pl.concat(self.predict_in_parts(data, windows, jobs), rechunk=True)

    def predict_in_parts(
        self,
        data: DataSource,
        windows: bool = False,
        jobs: int | None = None,
        callback: DecisionCallback | None = None,
    ) -> Iterator[pl.DataFrame]:
        """Yield the table of `predict` in parts, for a table that is too large for memory.

        Parameters
        ----------
        data, windows, jobs
            As for `predict`.
        callback : callable, optional
            Called with a recording's index and its newly completed bouts.

        Yields
        ------
        polars.DataFrame
            Consecutive rows. The first part is yielded even if it has none.
        """
        dataset = self.pipeline.input.prepare_dataset(load_dataset(data, self.get_read_options()))
        pipeline = self.pipeline.adapt_to_dataset(dataset)
        common_clock, has_yielded = dataset.clock, False
        with track_progress("Predicting", dataset.row_count) as report_progress:
            handle = broadcast_value(pipeline)
            batches = replay_dataset(pipeline, dataset, report_progress)
            results = map_tasks(_score_batch, ((handle, *item) for item in batches), jobs)
            for index, group in groupby(results, itemgetter(0)):
                recording = dataset[index]
                clock = recording.clock.for_table(common_clock)
                formatter = TableFormatter(recording.subject, recording.name, clock, self.classes)
                for scores, decisions in _decode_recording(pipeline, (item for _, item in group)):
                    if callback and decisions:
                        callback(index, decisions)
                    if windows and scores is not None and (len(scores) or not has_yielded):
                        is_complete = mask_complete_windows(scores.columns, len(scores))
                        yield formatter.format_windows(scores.select(is_complete))
                    elif not windows and (decisions or not has_yielded):
                        yield pipeline.task.format_decisions(formatter, decisions)
                    has_yielded = True

    def stream(
        self, recording: str | None = None, calibrate: bool = True, **options: Any
    ) -> Stream:
        """Open a stream for one recording.

        Parameters
        ----------
        recording : str, optional
            The name for the column `recording`.
        calibrate : bool, default True
            Pass False to stream calibrated samples into a model whose recipe calibrates.
        **options
            Options of `bouts.read`, such as `subject`, `unit` or `gyro_unit`.

        Returns
        -------
        Stream

        Raises
        ------
        InputError
            If the model takes case counts, or needs each recording as a whole.
        """
        if calibrate and any(stage.NEEDS_RECORDING for stage in self.pipeline.stages):
            raise InputError(
                "This model calibrates each recording as a whole, which a stream cannot. Pass "
                "calibrate=False for samples that are calibrated already, or train without it."
            )
        return Stream(self.pipeline, recording, ReadOptions.parse(options, "Stream options"))

    def save(self, path: PathLike) -> None:
        """Write the model to a `.bouts` file, which holds data and no code.

        Parameters
        ----------
        path : str or path-like

        Raises
        ------
        InputError
            If the classifier is a scikit-learn object, or the model needs no training.
        """
        stages, arrays = export_stages(self.pipeline.stages)
        metadata = ModelMetadata(
            recipe=self.recipe.to_resolved_dict(),
            stages=tuple(stages),
            classes=self.classes,
            feature_names=self.feature_names,
            class_windows=self.class_windows,
            trained_on=self.trained_on,
            importances=self.importances,
            scores=self.scores.to_dict() if self.scores else None,
        )
        write_model_archive(path, metadata, arrays)


def _score_batch(pipeline: Pipeline, index: int, batch: WindowBatch) -> tuple[int, WindowScores]:
    return index, pipeline.score_windows(batch)


def _decode_recording(
    pipeline: Pipeline, batches: Iterable[WindowScores]
) -> Iterator[tuple[WindowScores | None, list[Decision]]]:
    """Yield the postprocessed batches with the decisions that they complete, then the remainder."""
    postprocessors, decoder = pipeline.create_postprocessor_state(), pipeline.task.create_state()
    for batch in batches:
        for scores in postprocessors.push(batch):
            yield scores, list(decoder.push(scores))
    yield None, list(decoder.close())


def fit_model(
    recipe: Recipe, pipeline: Pipeline, table: WindowTable, seed: int, jobs: int | None
) -> Model:
    """Fit `pipeline` to all labelled rows of `table`."""
    rows = np.flatnonzero(table.label >= 0)
    with track_progress("Fitting on everything", 1) as report_progress:
        fitted = pipeline.fit(table, rows, seed, count_threads(jobs), report_progress)
    digests = {table.recordings[index].digest for index in np.unique(table.recording[rows])}
    importances = fitted.classifier.importances
    return Model(
        recipe=recipe,
        pipeline=fitted,
        class_windows=tuple(np.bincount(table.label[rows]).tolist()),
        trained_on=tuple(sorted(digests)),
        importances=None if importances is None else tuple(importances.tolist()),
    )


def restore_model(path: PathLike, values: dict[str, Any], arrays: Mapping[str, Array]) -> Model:
    """Return the model from the content of its file."""
    metadata, recipe, pipeline = load_pipeline(path, values, arrays)
    with report_corruption(path):
        scores = None if metadata.scores is None else Scores.from_dict(metadata.scores)
    return Model(
        recipe=recipe,
        pipeline=pipeline,
        class_windows=metadata.class_windows,
        trained_on=metadata.trained_on,
        importances=metadata.importances,
        scores=scores,
    )


def apply_switches(model: Model, settings: Mapping[str, Any]) -> Model:
    """Return `model` without the stages that `settings`, such as unknown=off, turn off."""
    recipe = model.recipe.parse(model.recipe.model_dump() | dict(settings), "Settings")
    if names := [key for key in settings if getattr(recipe, key) > getattr(model.recipe, key)]:
        raise InputError(f"The model was trained without {join_names(names)}. Train it again.")
    pipeline = model.pipeline.select_postprocessors(
        lambda stage: stage.SWITCH is None or getattr(recipe, stage.SWITCH)
    )
    return replace(model, recipe=recipe, pipeline=pipeline)


def replace_label_settings(model: Model, recipe: Recipe) -> Model:
    """Return `model` with the label mapping and target labels of `recipe`, for scoring new data."""
    if bool(recipe.events) != bool(model.recipe.events):
        raise InputError("Only a fall detector has events, and it always has some.")
    targets = {"target_labels": recipe.events} if recipe.events else {}
    task = model.pipeline.task.model_copy(update={"labels": recipe.labels, **targets})
    return replace(model, recipe=recipe, pipeline=replace(model.pipeline, task=task))
