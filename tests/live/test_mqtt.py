import json
import shutil
import socket
import subprocess
import time

import pytest
from paho.mqtt import client as paho
from paho.mqtt.publish import multiple

import bouts
from bouts.live.mqtt import HomeEventDecoder
from bouts.live.settings import LiveSettings
from tests.live.harness import find_free_port, make_fall_pushes, wait_until


class Broker:
    """Mosquitto, with a client that records the last payload of each topic."""

    def __init__(self, program):
        self.program, self.port = program, find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self):
        self.process = subprocess.Popen(
            [self.program, "-p", str(self.port)], stderr=subprocess.DEVNULL
        )
        wait_until(self._is_ready)
        self.payloads, self.client = {}, paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.client.on_message = self._record_payload
        self.client.connect("127.0.0.1", self.port)
        self.client.subscribe([("bouts/#", 0), ("homeassistant/#", 0)])
        self.client.loop_start()

    def _record_payload(self, _client, _userdata, message):
        self.payloads[message.topic] = message.payload.decode()

    def _is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.client.disconnect()
        self.process.terminate()
        self.process.wait()

    def publish(self, *messages):
        multiple(
            [(topic, payload, 1, False) for topic, payload in messages], "127.0.0.1", self.port
        )

    def wait_for_payload(self, topic, payload):
        wait_until(lambda: self.payloads.get(topic) == payload)


@pytest.fixture
def broker():
    if not (program := shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto")):
        pytest.skip("needs Mosquitto")
    (broker := Broker(program)).start()
    yield broker
    broker.stop()


def test_fall_reaches_home_assistant_after_a_broker_restart(start_service, broker):
    service = start_service("--mqtt", broker.url)
    broker.wait_for_payload("bouts/status", "online")
    messages = [("sensor-logger/one", json.dumps(push)) for push in make_fall_pushes("phone")]
    broker.publish(("sensor-logger", "not JSON"), *messages[:5])
    broker.wait_for_payload("bouts/one/fall", "OFF")
    broker.stop()
    broker.start()
    broker.wait_for_payload("bouts/one/availability", "online")
    config = json.loads(broker.payloads["homeassistant/binary_sensor/bouts_one/fall/config"])
    broker.publish(*messages[5:])
    broker.wait_for_payload(config["state_topic"], "ON")
    service.post(f"alerts/{service.get('alerts')[0]['id']}/acknowledge")
    broker.wait_for_payload(config["state_topic"], "OFF")
    assert service.stop() == 0
    broker.wait_for_payload("bouts/status", "offline")


def test_home_is_classified_from_zigbee_and_statestream(start_service, broker, tmp_path):
    events = bouts.simulate_home(days=6)
    names = {
        name: f"binary_sensor.s{index}_occupancy"
        for index, name in enumerate(sorted(set(events["sensor"])))
    }
    model = bouts.train(
        events.with_columns(events["sensor"].replace(names)), "home", evaluate=False
    )
    model.save(tmp_path / "home.bouts")
    service = start_service("--mqtt", broker.url, model=tmp_path / "home.bouts")
    broker.wait_for_payload("bouts/status", "online")
    for index in range(40):
        zigbee = ("zigbee2mqtt/s0", json.dumps({"occupancy": index % 2 == 0, "battery": 90}))
        broker.publish(zigbee, ("ha/binary_sensor/s1_occupancy/state", ("on", "off")[index % 2]))
        time.sleep(0.01)
    wait_until(lambda: broker.payloads.get("bouts/home/activity") in model.classes)
    config = json.loads(broker.payloads["homeassistant/sensor/bouts_home/activity/config"])
    assert config["options"] == [*model.classes, "not_worn", "unknown"]
    assert [row["subject"] for row in service.get("subjects")] == ["home"]


def test_only_a_changed_value_that_is_not_retained_is_an_event():
    door = "binary_sensor.front_door_contact"
    decoder = HomeEventDecoder(LiveSettings(), [door])
    messages = [
        ("zigbee2mqtt/Front door", b'{"contact": true}', True),
        ("zigbee2mqtt/Front door", b'{"contact": true, "battery": 80}', False),
        ("zigbee2mqtt/Front door", b'{"contact": false}', False),
        ("zigbee2mqtt/bridge/state", b'{"state": "online"}', False),
        ("ha/binary_sensor/front_door_contact/state", b"unavailable", False),
        ("ha/binary_sensor/front_door_contact/state", b"off", False),
        ("ha/light/other/state", b"on", False),
    ]
    events = [event for message in messages for event in decoder.decode(*message)]
    expected = [(door, "on"), (door, "unavailable"), (door, "off")]
    assert [(event.sensor, event.value) for event in events] == expected


def test_a_repeated_value_shows_recovery_or_a_periodic_report():
    sensors = ["binary_sensor.door", "sensor.temperature"]
    decoder = HomeEventDecoder(LiveSettings(), sensors, ["sensor.temperature"])
    reports = [("binary_sensor/door", value) for value in (b"on", b"unavailable", b"on", b"on")]
    reports += [("sensor/temperature", b"20.5")] * 2
    events = [
        e for path, value in reports for e in decoder.decode(f"ha/{path}/state", value, False)
    ]
    assert [event.value for event in events] == ["on", "unavailable", "(available)", "20.5", "20.5"]
