"""Decoding and validating the JSON bodies of samples and sensor events."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from bouts.core.arrays import Floats, Ints
from bouts.core.durations import DAY_NS, SECOND_NS
from bouts.core.text import clean_text
from bouts.data.events import is_informative_value
from bouts.data.recordings import Chunk

MAX_BODY_BYTES = 8 << 20
MAX_ROWS = 100_000
MAX_TIME_S = 4.2e9
_MAX_NAME_LENGTH = 100
_MAX_GAP_COUNT = 1000
_MAX_SPAN_DAYS = 62

State = TypeVar("State")


class RequestError(Exception):
    """A rejected request. The client receives the message with the HTTP `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Event(NamedTuple):
    """A sensor event."""

    time_ns: int
    sensor: str
    value: str


Payload = Chunk | list[Event]


class SequenceNumber(NamedTuple):
    """The position of a message among those of one recording of the sender."""

    recording_id: str
    number: int


class Message(NamedTuple):
    """A subject's samples or events, in order of time. `payload` is never empty."""

    subject: str
    payload: Payload
    sequence: SequenceNumber | None = None


class SubjectStates(Generic[State]):
    """A decoder's state for each subject. Beyond `max_count`, the least recently used is evicted.

    Decoding precedes the check of `max_subjects`, so the number of names is not bounded otherwise.
    """

    def __init__(self, create_state: Callable[[], State], max_count: int) -> None:
        self._create_state, self._max_count = create_state, max_count
        self._states: dict[str, State] = {}

    def get_or_create(self, subject: str) -> State:
        state = self._states.pop(subject, None) or self._create_state()
        self._states[subject] = state
        if len(self._states) > self._max_count:
            del self._states[next(iter(self._states))]
        return state


def decode_json(decoder: "msgspec.json.Decoder[Any]", body: bytes) -> Any:
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        status = 422 if isinstance(error, msgspec.ValidationError) else 400
        message = f"The body is not the JSON that this route accepts: {error}"
        raise RequestError(status, message[:300]) from None


def validate_name(raw_name: str | int, role: str = "subject") -> str:
    """Return the name without control characters, or raise RequestError."""
    text = str(raw_name)
    if not 0 < len(text) <= _MAX_NAME_LENGTH or not (name := clean_text(text)):
        raise RequestError(422, f"A {role}'s name must have 1 to {_MAX_NAME_LENGTH} characters.")
    return name


def convert_times_to_ns(times_s: Sequence[float], columns: Sequence[Sequence[Any]]) -> Ints:
    """Round Unix seconds to microseconds, and check that all `columns` have their length."""
    if any(len(column) != len(times_s) for column in columns):
        raise RequestError(422, "The lists must all be as long as time.")
    time_s = np.array(times_s, float)
    if len(time_s) and not 0 <= time_s.min() <= time_s.max() < MAX_TIME_S:
        raise RequestError(
            422, "time must be Unix seconds, such as 1760000000.25, and not milliseconds."
        )
    return np.rint(time_s * 1e6).astype(np.int64) * 1000


def _check_size(time_ns: Ints) -> None:
    if len(time_ns) > MAX_ROWS or time_ns[-1] - time_ns[0] > _MAX_SPAN_DAYS * DAY_NS:
        raise RequestError(
            413, f"A message may hold {MAX_ROWS:,} rows, within {_MAX_SPAN_DAYS} days. Split it."
        )


def sort_samples(time_ns: Ints, values: Floats) -> Chunk:
    """Return the samples in order of time, with only the first of those at each time."""
    unique_ns, first_rows = np.unique(time_ns, return_index=True)
    return Chunk(unique_ns, values[first_rows])


def validate_chunk(time_ns: Ints, values: Floats) -> Chunk:
    """Return the samples sorted and deduplicated; raise RequestError if they exceed a limit."""
    if not ((steps_ns := time_ns[1:] - time_ns[:-1]) > 0).all():
        time_ns, values = sort_samples(time_ns, values)
        steps_ns = np.diff(time_ns)
    _check_size(time_ns)
    if len(steps_ns) > _MAX_GAP_COUNT and (steps_ns > SECOND_NS // 2).sum() > _MAX_GAP_COUNT:
        raise RequestError(
            413, f"A message may have {_MAX_GAP_COUNT:,} intervals over 0.5 s. Split it."
        )
    return Chunk(time_ns, values)


class _EventsBody(msgspec.Struct):
    subject: str | int
    time: list[float]
    sensor: list[str]
    value: list[str | bool | float | None]


_EVENTS_DECODER = msgspec.json.Decoder(_EventsBody)


def decode_events(body: bytes) -> Message | None:
    """Decode the body of `POST /v1/events`. Return None if no event has a value."""
    fields = decode_json(_EVENTS_DECODER, body)
    subject = validate_name(fields.subject)
    time_ns = convert_times_to_ns(fields.time, [fields.sensor, fields.value])
    if len(time_ns):
        _check_size(np.sort(time_ns))
    names = {raw_name: validate_name(raw_name, "sensor") for raw_name in set(fields.sensor)}
    sensors = (names[raw_name] for raw_name in fields.sensor)
    values = (str(value).strip()[:_MAX_NAME_LENGTH] for value in fields.value)
    rows = map(Event, time_ns.tolist(), sensors, values)
    events = [event for event in rows if is_informative_value(event.value)]
    events.sort(key=lambda event: event.time_ns)
    return Message(subject, events) if events else None
