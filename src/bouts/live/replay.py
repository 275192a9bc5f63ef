"""Replaying recordings into a running service."""

import http.client
import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

import numpy as np

from bouts.core.arrays import Ints, find_run_starts
from bouts.core.durations import DAY_NS, SECOND_NS
from bouts.core.errors import InputError
from bouts.core.progress import track_progress
from bouts.core.remedies import format_argument
from bouts.data.dataset import Dataset
from bouts.data.recordings import EventRecording, Recording, SignalRecording
from bouts.data.sensors import PRIMARY_SENSOR_NAME, check_sensor

_RECORDING_GAP_NS = 30 * SECOND_NS  # between one subject's undated recordings
_MAX_MESSAGE_ROWS = 1000
_MAX_ATTEMPTS = 8
_MAX_ERROR_BYTES = 2000
_CONNECTION_TYPES = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


class ServiceClient:
    """One connection to a service. It follows no redirect, which could disclose the token."""

    def __init__(self, url: str, default_token: str | None) -> None:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        token = parse_qs(parts.query or parts.fragment).get("token", [default_token])[0]
        try:
            connection_type = _CONNECTION_TYPES[parts.scheme]
            self._connection = connection_type(parts.hostname or "", parts.port, timeout=60)
        except (KeyError, ValueError, http.client.InvalidURL):
            example = format_argument("to", "http://127.0.0.1:8765")
            raise InputError(f"The service's URL must be like {example}.") from None
        if not token or not (token.isascii() and token.isprintable()):
            raise InputError("Give the service's token in BOUTS_TOKEN, or as ?token= in its URL.")
        self._base_path = parts.path.partition("/v1/")[0].rstrip("/")
        self._host = parts.hostname
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def fetch_sensor_names(self) -> list[str]:
        """Return the names of the sensors that the service's model takes in g or rad/s."""
        content = self._send_request("GET", "model", None)
        try:
            return [
                name for name, unit in json.loads(content).get("sensor_units", {}).items() if unit
            ]
        except (ValueError, AttributeError):
            raise InputError(f"{self._host} did not respond like a bouts service.") from None

    def post_message(self, route: str, body: dict[str, Any]) -> None:
        self._send_request("POST", route, json.dumps(body).encode())

    def _send_request(self, method: str, route: str, body: bytes | None) -> bytes:
        """Retry transient failures, which is safe since the service ignores duplicate messages."""
        path = f"{self._base_path}/v1/{route}"
        for attempt in range(_MAX_ATTEMPTS):
            time.sleep(0.05 * (2**attempt - 1))
            try:
                self._connection.request(method, path, body, self._headers)
                response = self._connection.getresponse()
                if response.status == 200:
                    return response.read()
                cause = response.read(_MAX_ERROR_BYTES).decode(errors="replace")
                if response.status not in (429, 503):
                    break
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()
                cause = f"{self._host} does not respond ({error})"
        raise InputError(f"The service did not accept a request: {cause}")


class _OutgoingMessage(NamedTuple):
    route: str
    time_ns: Ints
    fields: dict[str, Any]


def replay_recordings(data: Dataset, client: ServiceClient, speed: float) -> int:
    """Send the recordings one after another, and return the number of messages.

    `speed` is a multiple of real time, and 0 means unthrottled. Undated recordings are shifted to
    start now or, at a `speed` of 0, to end now.
    """
    sensor_names = [PRIMARY_SENSOR_NAME, *client.fetch_sensor_names()]
    recordings = [_prepare_recording(recording, sensor_names) for recording in data]
    total_ns = Counter[str]()
    for recording in recordings:
        total_ns[recording.subject] += _compute_slot_ns(recording)
    now_ns = time.time_ns() // SECOND_NS * SECOND_NS
    next_start_ns = {name: now_ns if speed else now_ns - total_ns[name] for name in total_ns}
    message_count = 0
    with track_progress("Replaying", data.row_count) as report_progress:
        for recording in recordings:
            subject, start_ns = recording.subject, recording.start_ns // SECOND_NS * SECOND_NS
            shift_ns = 0 if recording.clock.dated else next_start_ns[subject] - start_ns
            next_start_ns[subject] += _compute_slot_ns(recording)
            started_s = time.monotonic()
            for message in _generate_messages(recording, speed):
                time_ns = message.time_ns
                if speed:
                    due_s = started_s + (time_ns[-1] - recording.start_ns) / SECOND_NS / speed
                    time.sleep(max(due_s - time.monotonic(), 0))
                unix_ns = time_ns + shift_ns - _get_utc_offset_ns(recording, int(time_ns[0]))
                body = {"subject": subject, "time": (unix_ns // 1000 / 1e6).tolist()}
                client.post_message(message.route, body | message.fields)
                report_progress(len(time_ns))
                message_count += 1
    return message_count


def _prepare_recording(recording: Recording, sensor_names: Sequence[str]) -> Recording:
    """Check the units of `sensor_names`. Other channels keep the file's values, as in `predict`."""
    if isinstance(recording, EventRecording):
        return recording
    if not isinstance(recording, SignalRecording):
        raise InputError(f"{recording.display_name} holds neither samples nor events.")
    recording = recording.keep_sensors(sensor_names)
    for sensor in recording.sensors:
        expected = replace(sensor, unit="g" if sensor.is_accelerometer else "rad/s")
        check_sensor(recording.display_name, sensor, expected)
    return recording


def _compute_slot_ns(recording: Recording) -> int:
    """Return the time from an undated recording's start to that of the subject's next one."""
    duration_s = math.ceil((recording.end_ns - recording.start_ns) / SECOND_NS)
    return duration_s * SECOND_NS + _RECORDING_GAP_NS


def _get_utc_offset_ns(recording: Recording, time_ns: int) -> int:
    """Timestamps without a zone are in this machine's local time."""
    is_local = recording.clock.dated and not recording.clock.zone
    return time.localtime(time_ns // SECOND_NS).tm_gmtoff * SECOND_NS if is_local else 0


def _generate_messages(recording: Recording, speed: float) -> Iterator[_OutgoingMessage]:
    period_ns = round(max(speed, 1) * SECOND_NS) if speed else DAY_NS
    if isinstance(recording, EventRecording):
        events = recording.merge_availability()
        time_ns = events["time"].to_numpy()
        for rows in _split_rows(time_ns, period_ns):
            fields = events[rows].select("sensor", "value").to_dict(as_series=False)
            yield _OutgoingMessage("events", time_ns[rows], fields)
        return
    assert isinstance(recording, SignalRecording)
    has_gyroscope = not all(sensor.is_accelerometer for sensor in recording.sensors)
    units = {"gyro_unit": "rad/s"} if has_gyroscope else {}
    for chunk in recording.chunks():
        for rows in _split_rows(chunk.time_ns, period_ns):
            values = chunk.values[rows].astype(object)
            values[~np.isfinite(chunk.values[rows])] = None
            columns = dict(zip(recording.channels, values.T.tolist(), strict=True))
            yield _OutgoingMessage("samples", chunk.time_ns[rows], units | columns)


def _split_rows(time_ns: Ints, period_ns: int) -> Iterator[slice]:
    """Split at each multiple of `period_ns`, and after each _MAX_MESSAGE_ROWS rows."""
    size_edges = [*range(0, len(time_ns), _MAX_MESSAGE_ROWS), len(time_ns)]
    edges = np.union1d(find_run_starts(time_ns // period_ns), size_edges)
    return (slice(start, stop) for start, stop in pairwise(edges.tolist()))
