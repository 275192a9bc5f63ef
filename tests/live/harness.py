"""A service, a webhook receiver and simulated phones, on loopback. The benchmark uses them too."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np

from bouts.simulate.falls import simulate_episode

TOKEN = "a-token-for-tests"
START_NS = 1_760_000_000 * 10**9


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_s=20):
    """Poll `condition`, and return its first truthy result."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"the condition was not met within {timeout_s} s"
        time.sleep(0.05)
    return result


class Service:
    """A `bouts serve` subprocess, with an HTTP client that has its token."""

    def __init__(self, directory, *arguments, model="falls", verify=None, token=TOKEN, **settings):
        self.directory, self.port, self._token = directory, find_free_port(), token
        self.url = f"{'https' if verify else 'http'}://127.0.0.1:{self.port}"
        self._command = [sys.executable, "-m", "bouts", "serve", model, "--port", self.port]
        self._command += ["--data-dir", directory / "data", *arguments]
        self._command += [f"--set={key}={value}" for key, value in settings.items()]
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}".strip()},
            verify=verify or False,
            trust_env=False,
            timeout=30,
        )

    def start(self):
        with (self.directory / "log").open("a") as log:
            env = os.environ | {"BOUTS_TOKEN": self._token}
            self.process = subprocess.Popen(
                list(map(str, self._command)), stdout=log, stderr=log, env=env
            )
        wait_until(self._is_ready, 120)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        with suppress(httpx.TransportError):
            return self.http.get("/healthz").status_code == 200

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(20)

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def get(self, path, **query):
        return self.http.get(f"/v1/{path}", params=query).raise_for_status().json()

    def post(self, path, body=None, **query):
        return self.http.post(f"/v1/{path}", json=body, params=query).raise_for_status()

    def push(self, messages, **query):
        for message in messages:
            self.post("sensor-logger", message, **query)


class Receiver:
    """A webhook that records its request bodies, or responds with 503 while `is_down`."""

    def __init__(self):
        self.bodies, self.is_down = [], False
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                with suppress(ValueError, OSError):  # the sender may be killed midway
                    body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                    if not (is_down := receiver.is_down):
                        receiver.bodies.append(body)
                    self.send_response(503 if is_down else 200)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self.server.server_port}/secret-path"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    @property
    def alert_ids(self):
        return [int(body["message"].rsplit(" ", 1)[1][:-1]) for body in self.bodies]


def make_pushes(device, time_ns, xyz_g, sign=1):
    """Return a Sensor Logger message for each second, with gravity as a separate sensor."""
    total = np.asarray(xyz_g, float) * 9.80665 * sign
    gravity, seconds = total[0], (time_ns - time_ns[0]) // 10**9
    return [
        {
            "messageId": number,
            "sessionId": "session",
            "deviceId": device,
            "payload": [
                {
                    "name": name,
                    "time": int(time_ns[row]),
                    "values": dict(zip("xyz", values.tolist(), strict=True)),
                }
                for row in np.flatnonzero(seconds == second)
                for name, values in (("accelerometer", total[row] - gravity), ("gravity", gravity))
            ],
        }
        for number, second in enumerate(np.unique(seconds))
    ]


def make_fall_pushes(device, start_ns=START_NS, sign=1):
    """Return the messages of a simulated 16 s episode, with the fall's impact at 8 s."""
    xyz = simulate_episode("fall", np.random.default_rng(1))
    return make_pushes(device, start_ns + np.arange(len(xyz)) * 20_000_000, xyz, sign)


def assert_bouts_equal(actual, expected, shift_s=0):
    """Compare the JSON of `/v1/bouts`, whose times are later by `shift_s`, with a bouts table."""
    assert [bout["label"] for bout in actual] == expected["label"].to_list()
    starts = [bout["start"] - shift_s for bout in actual]
    np.testing.assert_allclose(starts, expected["start"], atol=1e-3, rtol=0)


def encode_json(body):
    return json.dumps(body).encode()
