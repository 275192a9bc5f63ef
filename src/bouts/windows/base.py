"""The interface of windowers, and the batches of windows that they produce."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from bouts.core.arrays import Array, Bools, Floats, Ints
from bouts.data.window_table import EDGE_COLUMN
from bouts.stage import Layout, Stage, StateChain, WindowSpec

MAX_WINDOW_VALUES = 4_000_000  # the samples of a window and its context, times the channels
# Boolean columns. Where one is True, its label replaces the most probable class.
UNKNOWN_COLUMN, NOT_WORN_COLUMN = "is_unknown", "is_not_worn"


def mask_complete_windows(columns: Mapping[str, Array], count: int) -> Bools:
    """Return True for each of `count` windows that lies within its segment."""
    return ~columns[EDGE_COLUMN] if EDGE_COLUMN in columns else np.ones(count, bool)


@dataclass(kw_only=True, slots=True)
class WindowTimes:
    """The times of some windows, one array element per window.

    A window covers [start_ns, end_ns) and takes the label at `anchor_ns`. Its prediction applies
    to [label_start_ns, label_end_ns). It depends on input from `context_start_ns` to `decided_ns`.
    """

    start_ns: Ints
    end_ns: Ints
    anchor_ns: Ints
    label_start_ns: Ints
    label_end_ns: Ints
    context_start_ns: Ints
    decided_ns: Ints

    def __len__(self) -> int:
        return len(self.start_ns)

    def select(self, rows: Ints | Bools | slice) -> "WindowTimes":
        """Return the times of the windows at `rows`."""
        return WindowTimes(**{name: getattr(self, name)[rows] for name in self.__slots__})

    def to_array(self) -> Ints:
        """Return the times as fields by windows."""
        return np.array([getattr(self, name) for name in self.__slots__])

    @classmethod
    def from_array(cls, times: Ints) -> "WindowTimes":
        """Return the inverse of `to_array`."""
        return cls(**dict(zip(cls.__slots__, times, strict=True)))

    @classmethod
    def concatenate(cls, parts: Sequence["WindowTimes"]) -> "WindowTimes":
        """Return the times of all `parts`, in the order given."""
        names = cls.__slots__
        return cls(**{n: np.concatenate([getattr(part, n) for part in parts]) for n in names})


class Segment(NamedTuple):
    """The gap-free part of a recording that a batch belongs to.

    `end_ns` is set only on the segment's last batch. `observed_until_ns` is set where time can
    pass without a window, and extends the latest prediction up to it.
    """

    start_ns: int
    end_ns: int | None
    observed_until_ns: int | None = None


@dataclass(kw_only=True, slots=True)
class WindowBatch:
    """The windows that one chunk completed. The last batch of a segment may have none.

    `samples` is samples by channels, and includes the context of every window; `start_indices`
    index it. Where features are computed with state or read from a table, `samples` is instead
    windows by features. `columns` holds further named arrays with one element per window.
    """

    times: WindowTimes
    segment: Segment
    samples: Floats
    start_indices: Ints
    columns: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.start_indices)


@dataclass(kw_only=True, slots=True)
class WindowScores:
    """The class probabilities of some windows of one segment, with their named arrays."""

    times: WindowTimes
    segment: Segment
    probabilities: Floats
    columns: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.probabilities)

    def add_columns(self, columns: Mapping[str, Array]) -> "WindowScores":
        """Return the scores with `columns`, which replace any of the same names."""
        return replace(self, columns={**self.columns, **columns})

    def mark_unknown(self, is_unknown: Bools) -> "WindowScores":
        """Return the scores with further windows marked as `unknown`."""
        return self.add_columns(
            {UNKNOWN_COLUMN: is_unknown | self.columns.get(UNKNOWN_COLUMN, False)}
        )

    def select(self, rows: Bools | slice) -> "WindowScores":
        """Return the scores of the windows at `rows`."""
        return WindowScores(
            times=self.times.select(rows),
            segment=self.segment,
            probabilities=self.probabilities[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
        )

    def split(self, index: int) -> tuple["WindowScores", "WindowScores"]:
        """Return the windows before `index`, and the rest, which keep the segment's end."""
        before = replace(self.select(slice(index)), segment=Segment(self.segment.start_ns, None))
        return before, self.select(slice(index, None))


class WindowChain(StateChain):
    """The states that turn input into batches, to which each of them may add columns."""

    def push(self, item: Any, /) -> Iterable[WindowBatch]:
        return map(self._add_columns, super().push(item))

    def advance(self, time_ns: int) -> Iterable[WindowBatch]:
        return map(self._add_columns, super().advance(time_ns))

    def close(self) -> Iterable[WindowBatch]:
        return map(self._add_columns, super().close())

    def _add_columns(self, batch: WindowBatch) -> WindowBatch:
        for state in self.states:
            if columns := state.compute_columns(batch.times.anchor_ns, batch.times.decided_ns):
                batch.columns = {**batch.columns, **columns}
        return batch


class AugmentedSamples(NamedTuple):
    """Transformed copies of windows. `source_rows` index the rows that were passed to `augment`."""

    source_rows: Ints
    samples: Floats
    start_indices: Ints


class Windower(Stage):
    """A stage that divides segments into windows."""

    @property
    def window_ns(self) -> int:
        """The duration of a window without its context, or 0 if it has no fixed duration."""
        return 0

    def augment(
        self, batch: WindowBatch, rows: Ints, is_target: Bools, seed: list[int]
    ) -> AugmentedSamples | None:
        """Return transformed copies of the windows at `rows` for training, or None.

        `is_target` marks those of `rows` that lie in a detector's target event. The result must
        not depend on how the windows are divided into batches.
        """
        return None


class SampleWindower(Windower):
    """A windower of evenly spaced samples. `length` and `stride` count samples."""

    INPUT = "even_samples"
    OUTPUT = "sample_windows"

    length: int = Field(ge=1)
    stride: int = Field(ge=1, le=MAX_WINDOW_VALUES)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if not self.layout.rate_hz:
            raise ValueError("Windows of samples need a resampler before them.")
        # Magnitudes and further sensors add channels to those that a recipe is checked with.
        if self.spec.span * len(self.layout.channels) > 4 * MAX_WINDOW_VALUES:
            raise ValueError(
                f"A window with its context is over the limit of {4 * MAX_WINDOW_VALUES:,} values. "
                "Shorten it, or lower rate_hz."
            )
        return self

    @property
    def spec(self) -> WindowSpec:
        """The window's size in samples."""
        return WindowSpec(self.length, self.stride)

    @property
    def output_layout(self) -> Layout:
        return replace(self.layout, window=self.spec)

    @property
    def window_ns(self) -> int:
        return self.layout.convert_to_ns(self.length)
