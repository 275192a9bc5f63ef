"""The MQTT client: messages and sensor events in, Home Assistant's entities out."""

import asyncio
import hashlib
import json
import math
import re
import ssl
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import aiomqtt
import msgspec

from bouts.core.errors import InputError
from bouts.core.remedies import format_argument
from bouts.core.text import normalize_name
from bouts.data.events import AVAILABLE_VALUE, UNAVAILABLE_VALUE, is_informative_value
from bouts.live.alerts import FALL_KIND
from bouts.live.engine import Engine, logger
from bouts.live.ingestion import Journal, MessageDecoder
from bouts.live.messages import MAX_BODY_BYTES, Event, Message, RequestError
from bouts.live.settings import LiveSettings
from bouts.windows.events import EventWindower

_STATUS_TOPIC = "bouts/status"
_RECONNECT_DELAY_S = 1
_MAX_QUEUED_MESSAGES = 20_000
_MAX_VALUE_LENGTH = 100
_WARNING_INTERVAL_S = 60
# The first of these keys that a Zigbee2MQTT report has is also known by the device's name alone.
_PRIMARY_KEYS = ("occupancy", "contact", "presence", "state", "vibration", "water_leak")


def parse_broker_url(url: str) -> dict[str, Any]:
    """Return the connection arguments of `aiomqtt.Client`."""
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname:
            raise ValueError
        is_secure = parts.scheme == "mqtts"
        return {
            "hostname": parts.hostname,
            "port": parts.port or (8883 if is_secure else 1883),
            "username": parts.username and unquote(parts.username),
            "password": parts.password and unquote(parts.password),
            "tls_context": ssl.create_default_context() if is_secure else None,
        }
    except ValueError:
        example = format_argument("mqtt", "mqtt://user:password@host:1883")
        raise InputError(f"The broker's URL must be like {example}, or mqtts://.") from None


class MqttBridge:
    """Subscribes to the model's input, and publishes each subject's state. It reconnects itself."""

    def __init__(
        self, broker: dict[str, Any], engine: Engine, journal: Journal, decoder: MessageDecoder
    ) -> None:
        self._broker, self._engine, self._journal, self._decoder = broker, engine, journal, decoder
        settings = engine.settings
        self._home_decoder = None
        self._input_filters = [f"{settings.sensor_logger_topic}/#"]
        if engine.takes_events:
            windower = engine.model.pipeline.windower
            periodic = windower.timeouts_ns if isinstance(windower, EventWindower) else {}
            self._home_decoder = HomeEventDecoder(settings, engine.model.channels, periodic)
            self._input_filters = self._home_decoder.topic_filters
        self._birth_topic = f"{settings.discovery_topic}/status"
        self._changed_subjects: set[str] = set()
        self._published_payloads: dict[str, str] = {}
        self._has_changes = asyncio.Event()
        self._last_warning_s = -math.inf
        self.is_connected = False
        engine.outbox.listeners.append(self._mark_changed)

    async def run(self) -> None:
        will = aiomqtt.Will(_STATUS_TOPIC, "offline", 1, retain=True)
        has_warned = False
        while True:
            try:
                async with aiomqtt.Client(
                    **self._broker,
                    will=will,
                    keepalive=15,
                    max_queued_incoming_messages=_MAX_QUEUED_MESSAGES,
                ) as client:
                    self.is_connected, has_warned = True, False
                    await self._serve_connection(client)
            except* aiomqtt.MqttError as errors:
                if not has_warned:
                    logger.warning("No MQTT broker (%s); retrying.", errors.exceptions[0])
                self.is_connected, has_warned = False, True
            await asyncio.sleep(_RECONNECT_DELAY_S)

    async def _serve_connection(self, client: aiomqtt.Client) -> None:
        await client.subscribe([(topic, 1) for topic in (self._birth_topic, *self._input_filters)])
        self._republish_all()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._publish_changes(client))
                async for message in client.messages:
                    self._handle_message(
                        message.topic.value, bytes(message.payload), message.retain
                    )
        except asyncio.CancelledError:  # a broker sends the will only if the connection breaks
            await client.publish(_STATUS_TOPIC, "offline", retain=True, timeout=1)
            raise

    def _republish_all(self) -> None:
        self._published_payloads.clear()
        self._changed_subjects |= set(self._engine.subjects)
        self._has_changes.set()

    def _mark_changed(self, subject: str) -> None:
        self._changed_subjects.add(subject)
        self._has_changes.set()

    async def _publish_changes(self, client: aiomqtt.Client) -> None:
        while await self._has_changes.wait():
            self._has_changes.clear()
            payloads = {_STATUS_TOPIC: "online"}
            while self._changed_subjects:
                if subject := self._changed_subjects.pop():  # a test alert has no subject
                    payloads |= _build_discovery_payloads(self._engine, subject)
            for topic, payload in payloads.items():
                if self._published_payloads.get(topic) != payload:
                    await client.publish(topic, payload, retain=True)
                    self._published_payloads[topic] = payload

    def _handle_message(self, topic: str, payload: bytes, is_retained: bool) -> None:
        if topic == self._birth_topic:  # Home Assistant has restarted
            self._republish_all()
            return
        try:
            if message := self._decode_message(topic, payload, is_retained):
                # Retrieving the exception keeps asyncio from logging it. The outbox logs its cause.
                self._journal.submit(message).add_done_callback(lambda future: future.exception())
        except RequestError as error:
            self._engine.metrics.rejections.labels(error.status).inc()
            if time.monotonic() - self._last_warning_s > _WARNING_INTERVAL_S:
                self._last_warning_s = time.monotonic()
                logger.warning("An MQTT message was rejected: %r", str(error))

    def _decode_message(self, topic: str, payload: bytes, is_retained: bool) -> Message | None:
        settings = self._engine.settings
        if len(payload) > MAX_BODY_BYTES:
            raise RequestError(413, f"A payload may have {MAX_BODY_BYTES >> 20} MB.")
        if self._home_decoder:
            events = self._home_decoder.decode(topic, payload, is_retained)
            return Message(settings.home, events) if events else None
        subject = topic.removeprefix(settings.sensor_logger_topic).strip("/")
        return None if is_retained else self._decoder.decode_sensor_logger(payload, subject)


class _StateReport(NamedTuple):
    """A reported value, and the names that a model may have for its sensor."""

    names: list[str]
    value: str


class HomeEventDecoder:
    """Converts the messages of Zigbee2MQTT and Home Assistant's statestream to sensor events.

    Both repeat a state when only a battery level or an attribute has changed, and a retained
    message is old. So only a changed value in a message that is not retained is an event, except
    that every report of `periodic_sensors` shows that there is no outage. Sensors that are not
    among `sensors` are ignored.
    """

    def __init__(
        self, settings: LiveSettings, sensors: Sequence[str], periodic_sensors: Iterable[str] = ()
    ) -> None:
        self._zigbee_prefix = f"{settings.zigbee_topic}/"
        self._statestream_prefix = f"{settings.statestream_topic}/"
        self._sensors = {normalize_name(name): name for name in sensors}
        self._periodic_sensors = set(periodic_sensors)
        self._last_values: dict[str, str] = {}
        self._unavailable_sensors: set[str] = set()

    @property
    def topic_filters(self) -> list[str]:
        return [f"{self._zigbee_prefix}#", f"{self._statestream_prefix}+/+/state"]

    def decode(self, topic: str, payload: bytes, is_retained: bool) -> list[Event]:
        events = []
        for names, value in self._parse_reports(topic, payload):
            keys = (key for key in map(normalize_name, names) if key in self._sensors)
            sensor = self._sensors.get(next(keys, ""))
            if sensor and (change := self._update_state(sensor, value, is_retained)):
                events.append(Event(time.time_ns() // 1000 * 1000, sensor, change))
        return events

    def _update_state(self, sensor: str, value: str, is_retained: bool) -> str | None:
        """Record a report, and return the value of the row that it gives, if any."""
        if not is_informative_value(value):
            return None
        was_unavailable = sensor in self._unavailable_sensors
        if value.lower() == UNAVAILABLE_VALUE:
            self._unavailable_sensors.add(sensor)
            return None if was_unavailable or is_retained else UNAVAILABLE_VALUE
        self._unavailable_sensors.discard(sensor)
        is_event = self._last_values.get(sensor) != value or sensor in self._periodic_sensors
        self._last_values[sensor] = value
        if is_event and not is_retained:
            return value
        return AVAILABLE_VALUE if was_unavailable else None

    def _parse_reports(self, topic: str, payload: bytes) -> list[_StateReport]:
        if topic.startswith(self._zigbee_prefix):
            return _parse_zigbee_reports(topic.removeprefix(self._zigbee_prefix), payload)
        if topic.startswith(self._statestream_prefix):
            path = topic.removeprefix(self._statestream_prefix).removesuffix("/state")
            value = payload[:_MAX_VALUE_LENGTH].decode(errors="replace").strip(' "')
            return [_StateReport([path.replace("/", ".")], value)]
        return []


def _parse_zigbee_reports(device: str, payload: bytes) -> list[_StateReport]:
    """Return each value under Home Assistant's entity names, and then under the device's."""
    if device.startswith("bridge/") or device.endswith(("/set", "/get", "/availability")):
        return []
    try:
        values = msgspec.json.decode(payload, type=dict[str, object])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return []
    primary_key = next((key for key in _PRIMARY_KEYS if key in values), None)
    reports = []
    for key, value in values.items():
        if isinstance(value, bool):
            is_on = not value if key == "contact" else value  # a closed door has contact
            value = "on" if is_on else "off"
        if isinstance(value, str | int | float):
            names = [
                f"{domain}.{_make_slug(device)}_{key}" for domain in ("binary_sensor", "sensor")
            ]
            names += [f"{device}_{key}", device] if key == primary_key else [f"{device}_{key}"]
            reports.append(_StateReport(names, str(value)[:_MAX_VALUE_LENGTH]))
    return reports


def _build_discovery_payloads(engine: Engine, name: str) -> dict[str, str]:
    """Return the retained payloads of a subject's entity by topic, the configuration first.

    They are empty for a deleted subject, which removes the entity from Home Assistant.
    """
    node_id = name
    if not re.fullmatch("[a-z0-9_]+", name):  # the digest separates names with the same slug
        node_id = f"{_make_slug(name)}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    subject, labels = engine.subjects.get(name), engine.model.pipeline.labels
    config: dict[str, Any]
    if engine.event_name:
        component, entity = "binary_sensor", _make_slug(engine.event_name) or "event"
        config = {"device_class": "safety"} if engine.event_name == FALL_KIND else {}
        state = "ON" if engine.store.has_open_detection(name) else "OFF"
    else:
        component, entity = "sensor", "activity"
        config = {"device_class": "enum", "options": labels}
        bout = subject.current_bout if subject else None
        state = labels[bout.label] if bout else "None"
    state_topic = f"bouts/{node_id}/{entity}"
    availability_topic = f"bouts/{node_id}/availability"
    config |= {
        "name": entity.replace("_", " ").title(),
        "unique_id": f"bouts_{node_id}_{entity}",
        "state_topic": state_topic,
        "availability": [{"topic": _STATUS_TOPIC}, {"topic": availability_topic}],
        "availability_mode": "all",
        "device": {"identifiers": [f"bouts_{node_id}"], "name": name, "manufacturer": "bouts"},
    }
    # An open detection must stay visible, even if the subject has since become silent.
    is_online = subject and (not subject.is_silent or state == "ON")
    config_topic = f"{engine.settings.discovery_topic}/{component}/bouts_{node_id}/{entity}/config"
    payloads = {
        config_topic: json.dumps(config),
        availability_topic: "online" if is_online else "offline",
        state_topic: state,
    }
    return payloads if subject else dict.fromkeys(payloads, "")


def _make_slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
