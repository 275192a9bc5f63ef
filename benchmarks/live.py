"""The live service under load, and under `kill -9`. Phones are simulated. Linux only."""

import asyncio
import json
import os
import random
import re
import resource
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np

import bouts
from benchmarks.common import print_table
from bouts.simulate.falls import EPISODE_S, EPISODES, simulate_episode
from tests.live.harness import (
    START_NS,
    TOKEN,
    Receiver,
    Service,
    make_fall_pushes,
    make_pushes,
    wait_until,
)


def build_message_templates(names: list[str]) -> list[bytes]:
    """Return a message for each second, with placeholders for the phone, the count and the time."""
    generator = np.random.default_rng(0)
    xyz = np.concatenate([simulate_episode(name, generator) for name in names])
    pushes = make_pushes("PHONE", START_NS + np.arange(len(xyz)) * 20_000_000, xyz)
    texts = (json.dumps(push | {"messageId": "COUNT"}, separators=(",", ":")) for push in pushes)
    return [re.sub(r'"time":\d{10}', '"time":@', text).encode() for text in texts]


async def run_phone(
    port: int, phone_id: int, messages: list[bytes], times_s: np.ndarray
) -> list[float]:
    """Return the time from when each message was due to its response, which follows decisions."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    headers = "POST /v1/sensor-logger?platform=android HTTP/1.1\r\n"
    headers += f"Host: a\r\nAuthorization: Bearer {TOKEN}"
    latencies_s = []
    for count, due_s in enumerate(times_s.tolist()):
        await asyncio.sleep(due_s - time.monotonic())
        body = messages[(count + phone_id) % len(messages)].replace(b"@", b"%d" % (1.76e9 + count))
        body = body.replace(b"PHONE", b"%d" % phone_id, 1).replace(b'"COUNT"', b"%d" % count, 1)
        writer.write(b"%s\r\nContent-Length: %d\r\n\r\n%s" % (headers.encode(), len(body), body))
        response = await reader.readuntil(b"}")
        assert response.startswith(b"HTTP/1.1 200"), response
        latencies_s.append(time.monotonic() - due_s)
    writer.close()
    return latencies_s


def measure_load(model: str | Path, phone_count: int, duration_s: int) -> list[object]:
    """Each phone has an impact every 16 s, and one in a hundred falls every 96 s."""
    without_falls, with_falls = (
        build_message_templates(["jumping", "stumbling", "sitting down"]),
        build_message_templates(list(EPISODES)),
    )
    with tempfile.TemporaryDirectory() as directory:
        receiver, (first_core, *_, last_core) = Receiver(), sorted(cores := os.sched_getaffinity(0))
        os.sched_setaffinity(0, {first_core})
        service = Service(Path(directory), "--notify", receiver.url, model=model, max_subjects=5000)
        service.start()
        os.sched_setaffinity(0, {last_core})

        def read_usage() -> tuple[float, float]:
            """Return the resident memory in MB, and the CPU time in seconds."""
            text = service.http.get("/metrics").text
            values = re.findall(
                r"^process_(?:resident_memory_bytes|cpu_seconds_total) (.+)", text, re.M
            )
            return float(values[0]) / 2**20, float(values[1])

        async def run_phones() -> list[list[float]]:
            times_s = time.monotonic() + 2 + np.arange(duration_s)
            coroutines = (
                run_phone(
                    service.port,
                    index,
                    without_falls if index % 100 else with_falls,
                    times_s + index / phone_count,
                )
                for index in range(phone_count)
            )
            asyncio.get_running_loop().call_later(
                duration_s / 3, lambda: usages.append(read_usage())
            )
            return await asyncio.gather(*coroutines)

        try:
            usages = [read_usage()]
            latencies_ms = 1000 * np.array(asyncio.run(run_phones()))
            usages.append(read_usage())
        finally:
            service.kill()
            os.sched_setaffinity(0, cores)
    return [
        f"`{Path(model).stem}`",
        f"{phone_count:,}",
        duration_s,
        *(f"{value:,.0f}" for value in np.percentile(latencies_ms, [50, 99])),
        f"{100 * (usages[2][1] - usages[0][1]) / duration_s:.0f}",
        f"{usages[1][0]:.0f}, {usages[2][0]:.0f}",
    ]


def measure_crashes(kill_count: int = 100, phone_count: int = 4) -> list[object]:
    """Kill the service repeatedly while phones send falls, each under a new name.

    A phone retries each message until it gets a 200. For half of the falls it stops 2 s after the
    impact, before the decision is due.
    """
    sent_names, stored_ids, stop_event = list[str](), set[int](), threading.Event()
    with tempfile.TemporaryDirectory() as directory:
        receiver = Receiver()
        service = Service(
            Path(directory),
            "--notify",
            receiver.url,
            max_subjects=100_000,
            silent_after="1d",
            repeat="1d",
        )

        def send_falls(thread_index: int) -> None:
            messages = make_fall_pushes("")
            while not stop_event.is_set():
                name = f"{thread_index}-{time.monotonic_ns()}"
                for message in messages[4 : random.choice([10, EPISODE_S])]:
                    wait_until(lambda m=message, name=name: try_post(m | {"deviceId": name}), 120)
                    time.sleep(0.02)
                sent_names.append(name)

        def try_post(message: dict[str, object]) -> bool:
            with suppress(httpx.TransportError):
                return service.http.post("/v1/sensor-logger", json=message).status_code == 200
            return False

        threads = [
            threading.Thread(target=send_falls, args=(index,)) for index in range(phone_count)
        ]
        service.start()
        try:
            for thread in threads:
                thread.start()
            for _ in range(kill_count):
                receiver.is_down = random.random() < 0.4
                stored_ids |= {alert["id"] for alert in service.get("alerts")}
                time.sleep(random.uniform(0.05, 0.8))
                service.kill()
                service.start()
            receiver.is_down = False
            stop_event.set()
            for thread in threads:
                thread.join()
            time.sleep(12)
            wait_until(lambda: all(alert["delivered"] for alert in service.get("alerts")), 120)
            alerts = service.get("alerts")
        finally:
            stop_event.set()
            service.kill()
    counts, ids = Counter(alert["subject"] for alert in alerts), {alert["id"] for alert in alerts}
    failures = (set(sent_names) - set(counts), stored_ids - ids, ids - set(receiver.alert_ids))
    duplicate_counts = (
        len(alerts) - len(counts),
        len(receiver.alert_ids) - len(set(receiver.alert_ids)),
    )
    return [kill_count, len(sent_names), *map(len, failures), *duplicate_counts]


LOAD_HEADER = (
    "Model | Phones | Seconds | Median (ms) | 99 % (ms) | Core used, % | MB at a third, the end"
)
CRASHES_HEADER = (
    "Kills | Falls | With no alert | Alerts lost | Not delivered | Stored twice | Delivered twice"
)

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as directory:
        activity = Path(directory) / "activity.bouts"
        bouts.train(bouts.simulate_activity(), evaluate=False).save(activity)
        cases = [("falls", 1000, 600), *(("falls", count, 30) for count in (3000, 4000))]
        cases += [(activity, count, 40) for count in (1000, 2000)]
        print_table(LOAD_HEADER, (measure_load(*case) for case in cases))
    print_table(CRASHES_HEADER, [measure_crashes()])
