"""Applying a model, with the totals and the report of the result."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import polars as pl

from bouts.api.models import load
from bouts.core.errors import warn
from bouts.core.operation import run_as_operation, submit_report
from bouts.core.output import PathLike
from bouts.core.parallel import use_cluster
from bouts.data.dataset import Dataset
from bouts.readers.dataset import DataSource, load_dataset

if TYPE_CHECKING:
    from bouts.pipeline.model import Model
    from bouts.report.label_totals import LabelTotals
    from bouts.segmentation.segmenter import Segmenter
    from bouts.tasks.base import Decision


@run_as_operation
def predict(
    model: "Model | Segmenter | PathLike",
    data: DataSource,
    *,
    windows: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
    report: PathLike | None = None,
) -> pl.DataFrame:
    """Apply a model as `Model.predict` does, optionally with a report or on a cluster.

    Parameters
    ----------
    model : Model, Segmenter, str or path
        A model, or anything that `bouts.load` takes.
    data : Dataset, path or DataFrame
        Any input of `bouts.read` that has the model's channels.
    windows : bool, default False
        If True, return one row per window, with a `p_<label>` column per class.
    jobs : int, optional
        The thread count. By default the CPU count, up to 8.
    cluster : str, optional
        The address of a Dask scheduler to classify on.
    report : path, optional
        An HTML file to write a timeline to.

    Returns
    -------
    polars.DataFrame
        Columns `subject, recording, start, end, label, confidence, decided_at`.

    Warns
    -----
    InputWarning
        If recordings were excluded, or much of one is unlike the model's training data.

    Examples
    --------
    >>> import bouts
    >>> falls = bouts.predict("falls", bouts.simulate_falls(subjects=1))
    >>> falls["label"].unique().to_list()
    ['fall']
    """
    loaded = load(model) if isinstance(model, str | os.PathLike) else model
    dataset = load_dataset(data, loaded.get_read_options())
    with use_cluster(cluster):
        return pl.concat(
            Prediction(loaded, dataset, report).iter_parts(windows, jobs), rechunk=True
        )


class Prediction:
    """One application of a model. After `iter_parts`, a classifier's `totals` are complete."""

    def __init__(self, model: "Model | Segmenter", data: Dataset, report: PathLike | None) -> None:
        self._model, self._data, self._report = model, data, report
        self.totals: LabelTotals | None = None

    def iter_parts(self, windows: bool, jobs: int | None) -> Iterator[pl.DataFrame]:
        """Yield the table of `predict` in parts, and submit the report after the last."""
        from bouts.pipeline.model import Model

        if isinstance(self._model, Model):
            yield from self._classify(self._model, windows, jobs)
        elif report := self._report:
            from bouts.report.segmentation import write_segmentation_report
            from bouts.segmentation.estimation import apply_segmenter

            segmentation = apply_segmenter(self._model, self._data, jobs)
            yield segmentation.windows if windows else segmentation.bouts
            submit_report(lambda: write_segmentation_report(report, segmentation))
        else:
            yield from self._model.predict_in_parts(self._data, windows, jobs)

    def _classify(self, model: "Model", windows: bool, jobs: int | None) -> Iterator[pl.DataFrame]:
        from bouts.report.label_totals import LabelTotals
        from bouts.tasks.detection import EventDetection

        data = model.pipeline.input.prepare_dataset(self._data)
        if not isinstance(model.pipeline.task, EventDetection):
            self.totals = LabelTotals(data, model.pipeline.labels)
        page = None
        if report := self._report:
            from bouts.report.prediction import create_prediction_report

            page = create_prediction_report(model, data, self.totals)

        def add_decisions(recording_index: int, decisions: Sequence["Decision"]) -> None:
            for consumer in (self.totals, page):
                if consumer:
                    consumer.add_decisions(recording_index, decisions)

        yield from model.predict_in_parts(data, windows, jobs, add_decisions)
        if self.totals and (message := self.totals.format_unknown_warning()):
            warn(message)
        if page and report:
            submit_report(lambda: page.write(report))
