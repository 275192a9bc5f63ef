"""A reference implementation of the CASAS features, for the tests and the benchmarks."""

from collections import Counter, namedtuple
from datetime import datetime, timedelta
from itertools import pairwise
from math import log2

import numpy as np
import polars as pl

from bouts.features.casas import LOCATIONS
from bouts.pipeline.builder import load_training_recipe, resolve_pipeline
from bouts.pipeline.replay import replay_dataset

Event = namedtuple("Event", ["time", "room", "message"])


def get_second_of_day(event):
    return event.time.hour * 3600 + event.time.minute * 60 + event.time.second


def compute_elapsed_s(start, end):
    return (get_second_of_day(end) - get_second_of_day(start)) % 86_400


def compute_reference_features(events, rooms=LOCATIONS):
    """Apply the feature definitions directly to rows of time, room and message."""
    rows, window, last_times, motion_rooms, dominant_rooms = [], [], {}, set(), [0, 0, 0]
    for event in map(Event._make, events):
        time, room = event.time, event.room
        if window and time - window[-1].time >= timedelta(hours=48):
            window, last_times = [], {}
        window = [*window[-29:], event]
        last_times[room] = time
        if event.message == "ON":
            motion_rooms.add(room)
        if len(window) < 30:
            continue
        window_rooms = [member.room for member in window]
        counts = Counter(window_rooms)
        window_motion_rooms = [name for name in window_rooms if name in motion_rooms]
        if len(rows) % 30 == 0:
            dominant_rooms = [int(np.argmax([counts[name] for name in rooms])), *dominant_rooms[:2]]
        duration_s = compute_elapsed_s(window[0], event)
        weighted_counts = [
            sum(1.29 - 0.01 * index for index, other in enumerate(window_rooms) if other == name)
            for name in rooms
        ]
        idle_s = [
            min((time - last_times[name]).total_seconds(), 86_400) if name in last_times else 86_400
            for name in rooms
        ]
        rows.append(
            [
                *(time.hour, get_second_of_day(event), time.weekday()),
                *(duration_s, compute_elapsed_s(window[-2], event)),
                *(dominant_rooms[1], dominant_rooms[2], rooms.index(room), rooms.index(room)),
                rooms.index(window_motion_rooms[-1]) if window_motion_rooms else -1,
                sum(-count / 30 * log2(count / 30) for count in counts.values() if count > 1),
                compute_elapsed_s(window[0], window[15]) / duration_s if duration_s else 0,
                sum(
                    a != b and a in motion_rooms and b in motion_rooms
                    for a, b in pairwise(window_rooms)
                ),
                0,
                *weighted_counts,
                *idle_s,
            ]
        )
    return np.array(rows)


def make_random_events(count, seed):
    rng = np.random.default_rng(seed)
    intervals_s = rng.choice(
        [0, 0.3, 9, 4000, 90_000, 200_000], count, p=[0.05, 0.4, 0.5, 0.044, 0.003, 0.003]
    )
    intervals_s[:40] = intervals_s[:40].clip(max=9)
    intervals_s *= min(1, 3000 / count)
    return pl.DataFrame(
        {
            "time": np.datetime64(datetime(2011, 6, 15), "us")
            + (1e6 * intervals_s).cumsum().astype(int),
            "room": rng.choice(LOCATIONS[::2], count // 4 + 1).repeat(4)[:count],
            "value": rng.choice(["ON", "OFF", "OPEN"], count, p=[0.1, 0.6, 0.3]),
        }
    ).unique(maintain_order=True)


def extract_casas_features(data):
    pipeline = resolve_pipeline(load_training_recipe("home-2021"), data).pipeline
    batches = replay_dataset(pipeline, data, lambda _: None)
    return np.concatenate([batch.samples for _, batch in batches])
