"""The contract of a pipeline stage, and chaining the states of stages."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, InstanceOf

from bouts.core.arrays import Array, Ints
from bouts.core.durations import SECOND_NS
from bouts.core.settings import Settings
from bouts.data.recordings import Recording
from bouts.data.sensors import Sensor

# What passes from one stage to the next, and the type that holds it:
#   "recordings"     Recording, or a stream's frames   "samples"         Chunk
#   "even_samples"   ResampledChunk                    "events"          EventChunk
#   "event_windows"  EventBatch                        "sample_windows"  WindowBatch of samples
#   "feature_rows"   WindowBatch of features           "features"        a matrix
#   "probabilities"  WindowScores                      "decisions"       bouts or detections
DataKind = Literal[
    "recordings",
    "samples",
    "even_samples",
    "events",
    "event_windows",
    "sample_windows",
    "feature_rows",
    "features",
    "probabilities",
    "decisions",
]


class WindowSpec(NamedTuple):
    """A window's length and stride, and the context before and after it, all in samples."""

    length: int
    stride: int
    lookback: int = 0
    lookahead: int = 0

    @property
    def span(self) -> int:
        """The number of samples that one window's features can read."""
        return self.lookback + self.length + self.lookahead


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The structure of the data that passes between two stages.

    Each stage sets the fields that it determines. `rate_hz` is 0 until samples are evenly spaced.
    A detector decides on the first `primary_feature_count` features; the rest only tell its kinds
    of target event apart.
    """

    channels: tuple[str, ...] = ()
    sensors: tuple[Sensor, ...] = ()
    rate_hz: float = 0.0
    window: WindowSpec = WindowSpec(1, 1)  # noqa: RUF009
    feature_names: tuple[str, ...] = ()
    primary_feature_count: int = 0
    classes: tuple[str, ...] = ()

    def get_axis_indices(self, sensor: Sensor) -> list[int]:
        """Return the indices of the x, y and z channels of `sensor`."""
        return [self.channels.index(channel) for channel in sensor.channels]

    def convert_to_ns(self, sample_count: int) -> int:
        """Return the duration of `sample_count` samples."""
        return round(sample_count * SECOND_NS / self.rate_hz) if sample_count else 0


class StageState:
    """A stage's state for one recording. This base class passes its input on unchanged.

    The output must not depend on how the input is divided into calls, and each call's output must
    be consumed before the next call.
    """

    late_count = 0  # rows dropped because they were not later than their predecessor
    invalid_count = 0  # rows dropped because a value was missing or impossible

    def push(self, item: Any, /) -> Iterable[Any]:
        """Process the next item from the previous stage."""
        return (item,)

    def advance(self, time_ns: int) -> Iterable[Any]:
        """Process the fact that no input arrived before `time_ns`."""
        return ()

    def close(self) -> Iterable[Any]:
        """End the current segment, and return the output that was buffered."""
        return ()

    def compute_columns(self, anchor_ns: Ints, decided_ns: Ints) -> dict[str, Array]:
        """Return named arrays for the next windows, which a later stage formed."""
        return {}

    def get_warnings(self) -> Mapping[str, Iterable[str]]:
        """Return each possible warning, with the names that it applies to so far.

        The keys must not change after the state is created.
        """
        return {}


class Stage(Settings):
    """One immutable step of a pipeline.

    The fields are the stage's settings, which a model file stores under `NAME` and `VERSION`.
    `VERSION` must rise whenever the same settings would give other output. `layout` describes the
    stage's input. It and the fitted parameters are excluded from the settings; parameters are
    stored through `export_arrays`.
    """

    NAME: ClassVar[str]
    VERSION: ClassVar[int] = 1
    INPUT: ClassVar[DataKind]
    OUTPUT: ClassVar[DataKind]
    # True if `create_state` needs the complete recording, which a stream does not have.
    NEEDS_RECORDING: ClassVar[bool] = False

    layout: InstanceOf[Layout] = Field(default=Layout(), exclude=True, repr=False)

    @property
    def output_layout(self) -> Layout:
        """The layout of this stage's output."""
        return self.layout

    @property
    def lookback_ns(self) -> int:
        """How far before an output row this stage reads its input."""
        return 0

    @property
    def lookahead_ns(self) -> int:
        """How far after an output row this stage reads its input, and so delays it."""
        return 0

    def create_state(self, recording: Recording | None = None) -> StageState | None:
        """Return new state for `recording`, or for a stream; None if the stage has no state."""
        return None

    def find_problem(self, recording: Recording) -> str | None:
        """Return the reason why this stage cannot process `recording`, if there is one."""
        return None

    def explain_no_windows(self, recording: Recording, max_segment_ns: int) -> str | None:
        """Return the reason why `recording` gave no window, if this stage knows one."""
        return None

    def export_arrays(self) -> dict[str, Array]:
        """Return the fitted parameters."""
        return {}

    def load_arrays(self, arrays: Mapping[str, Array]) -> Self:
        """Return the stage with exported parameters; raise ValueError or KeyError if invalid."""
        return self


class StateChain(StageState):
    """The states of consecutive stages, each of which takes the output of the one before."""

    def __init__(self, stages: Iterable[Stage], recording: Recording | None = None) -> None:
        states = (stage.create_state(recording) for stage in stages)
        self.states = [state for state in states if state is not None]
        self.warning_states = [state for state in self.states if state.get_warnings()]

    def push(self, item: Any, /) -> Iterable[Any]:
        items: Iterable[Any] = (item,)
        for state in self.states:
            items = _push_items(state, items)
        return items

    def advance(self, time_ns: int) -> Iterable[Any]:
        items: Iterable[Any] = ()
        for state in self.states:
            items = _push_items(state, items, partial(state.advance, time_ns))
        return items

    def close(self) -> Iterable[Any]:
        items: Iterable[Any] = ()
        for state in self.states:
            items = _push_items(state, items, state.close)
        return items

    def count_late_rows(self) -> int:
        """Return the number of rows that were dropped for being late."""
        return sum(state.late_count for state in self.states)

    def count_invalid_rows(self) -> int:
        """Return the number of rows that were dropped for their values."""
        return sum(state.invalid_count for state in self.states)

    def get_warnings(self) -> Mapping[str, Iterable[str]]:
        warnings = (state.get_warnings() for state in self.warning_states)
        return {message: names for by_message in warnings for message, names in by_message.items()}


def _push_items(
    state: StageState, items: Iterable[Any], finish: Callable[[], Iterable[Any]] | None = None
) -> Iterator[Any]:
    """Yield the output of `state` for `items`, and then that of the call `finish`."""
    for item in items:
        yield from state.push(item)
    if finish:
        yield from finish()
