"""From a sensor-event recipe to its stages, and the settings that depend on the training data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bouts.core.durations import parse_duration_ns, serialize_duration
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.remedies import format_setting
from bouts.core.text import join_names, make_natural_key, match_name, normalize_name
from bouts.data.dataset import Dataset
from bouts.data.events import NUMBER, TICK, Events, is_gauge
from bouts.data.recordings import EventRecording, FeatureTable
from bouts.features import casas
from bouts.features.events import CASAS_NUMERIC_LOCATION, CasasExtractor, HabitExtractor, find_room
from bouts.features.pulses import mask_single_pulse_moves
from bouts.pipeline.inputs import EventInput, require_events
from bouts.pipeline.pipeline import StageSpec
from bouts.preprocessing.outages import estimate_timeouts_ns
from bouts.recipes.schemas import EventRecipe
from bouts.tasks.evidence import PulseDiscount, SilenceLimit
from bouts.windows.events import EventWindower

MAX_SWITCHES, MAX_GAUGES = 200, 30


def specify_event_stages(recipe: EventRecipe) -> list[StageSpec]:
    """Return the stages from the input to the feature extractor."""
    switches = [name for name in recipe.switches if name in recipe.channels]
    windowing = {
        "stride_ns": parse_duration_ns(recipe.step) if recipe.step else None,
        "max_gap_ns": parse_duration_ns(recipe.max_gap),
        "timeouts_ns": {name: parse_duration_ns(text) for name, text in recipe.timeouts.items()},
        "switches": switches if recipe.outages else [],
    }
    extraction = {
        "gauges": [name for name in recipe.gauges if name in recipe.channels],
        "rooms": recipe.rooms,
        "locations": recipe.locations,
        "timezone": recipe.timezone,
    }
    moves = {"single_pulse_moves": recipe.single_pulse_moves}
    extractor: StageSpec = (HabitExtractor, extraction | moves)
    if recipe.features == "casas":
        extractor = (CasasExtractor, extraction | {"event_count": recipe.window})
    return [(EventInput, {"channels": recipe.channels}), (EventWindower, windowing), extractor]


def specify_evidence_stages(recipe: EventRecipe) -> list[StageSpec]:
    """Return the last postprocessors, which need the columns of the features `habits`."""
    stages: list[StageSpec] = []
    if recipe.single_pulse_moves is not None:
        stages.append((PulseDiscount, {}))
    if recipe.unknown and recipe.switches and recipe.features == "habits":
        stages.append((SilenceLimit, {}))
    return stages


def resolve_event_settings(recipe: EventRecipe, data: Dataset) -> tuple[dict[str, Any], list[str]]:
    """Return the sensors, rooms, time zone and ignored labels for `data`, and notes on them."""
    notes: list[str] = []
    if isinstance(data[0], FeatureTable):
        changes = {"locations": _find_table_locations(data[0])}
    else:
        changes, notes = _resolve_sensors(recipe, data)
    min_fraction = recipe.least_share
    counts = _count_labelled_rows(recipe, data) if min_fraction else Counter()
    rare = sorted(name for name, count in counts.items() if count < min_fraction * counts.total())
    if rare:
        notes.append(
            f"Excluded, having under {min_fraction:.0%} of the events: {join_names(rare)}."
        )
    labels = recipe.labels.model_copy(update={"ignore": (*recipe.labels.ignore, *rare)})
    return {**changes, "labels": labels, "least_share": 0.0}, notes


def _find_table_locations(table: FeatureTable) -> tuple[str, ...]:
    """Return the locations that a table of CASAS features has count columns for."""
    prefix, spellings = "sensorcount_", {name.lower(): name for name in casas.LOCATIONS}
    names = (name.removeprefix(prefix) for name in table.channels if name.startswith(prefix))
    return tuple(spellings.get(name, name) for name in names)


def _count_labelled_rows(recipe: EventRecipe, data: Dataset) -> Counter[str]:
    counts = Counter[str]()
    for recording in data:
        if not len(labels := recipe.labels.apply(recording.labels)):
            continue
        if isinstance(recording, EventRecording):
            time_ns = recording.events["time"].to_numpy()
        else:
            time_ns = recording.samples(recording.channels[:1]).time_ns
        by_span = np.bincount(labels.find_span_indices(time_ns) + 1, minlength=len(labels) + 1)[1:]
        for name, count in zip(labels.label, by_span.tolist(), strict=True):
            counts[name] += count
    return counts


def _resolve_sensors(recipe: EventRecipe, data: Dataset) -> tuple[dict[str, Any], list[str]]:
    event_counts, numeric_counts = Counter[str](), Counter[str]()
    data_rooms: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for recording in data:
        events, sensors = Events.from_frame(require_events(recording).events)
        totals = (np.bincount(events.sensor, weights) for weights in (None, events.state == NUMBER))
        for (name, room), count, numeric_count in zip(sensors, *totals, strict=True):
            name = spellings.setdefault(normalize_name(name), name)
            event_counts[name] += count
            numeric_counts[name] += numeric_count
            data_rooms[name] = room
    for pattern in recipe.channels:
        if not any(match_name(name, pattern) for name in event_counts):
            raise make_unknown_name_error("sensor", pattern, event_counts)
    patterns = recipe.channels or ("*",)
    names = [n for n, _ in event_counts.most_common() if any(match_name(n, p) for p in patterns)]
    gauges = [n for n in names if is_gauge(numeric_counts[n], event_counts[n])]
    switches = [name for name in names if name not in gauges]
    notes = []
    if excess := switches[MAX_SWITCHES:] + gauges[MAX_GAUGES:]:
        notes.append(f"Excluded, as the least active beyond the limit: {join_names(excess)}.")
    channels = tuple(sorted(set(names) - set(excess), key=make_natural_key))
    rooms = {name: find_room(name, recipe.rooms, data_rooms[name]) for name in channels}
    locations = {
        room for name, room in rooms.items() if name not in gauges or room == CASAS_NUMERIC_LOCATION
    }
    if recipe.features == "casas" and not locations:
        raise InputError("Every sensor gives numbers, and this recipe needs some that switch.")
    zone = recipe.timezone or data.clock.zone
    if zone == "UTC" and not recipe.timezone:
        remedy = format_setting("timezone", "NAME")
        notes.append(f"Times of day are in UTC. Habits follow local time: give {remedy}.")
    switch_rooms = {name: room for name, room in rooms.items() if name not in gauges}
    recordings = list(map(require_events, data))
    timeouts_ns = estimate_timeouts_ns(recordings) if recipe.outages else {}
    filters_pulses = recipe.stray_pulses and recipe.features == "habits"
    moves = _find_single_pulse_moves(recordings, switch_rooms) if filters_pulses else None
    return {
        "timeouts": {name: serialize_duration(ns) for name, ns in timeouts_ns.items()},
        "switches": tuple(switch_rooms),
        "single_pulse_moves": moves,
        "channels": channels,
        "gauges": tuple(name for name in channels if name in gauges),
        "rooms": recipe.rooms | rooms,
        "locations": casas.LOCATIONS if locations <= {*casas.LOCATIONS} else (*sorted(locations),),
        "timezone": zone,
    }, notes


def _find_single_pulse_moves(
    recordings: Sequence[EventRecording], switch_rooms: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    """Return each switch's origin rooms, from which a move often shows as a single pulse."""
    indices = {normalize_name(name): index for index, name in enumerate(switch_rooms)}

    def encode_events(recording: EventRecording) -> Events:
        events, sensors = Events.from_frame(recording.events)
        switch_indices = np.array([indices.get(normalize_name(name), TICK) for name, _ in sensors])
        return events._replace(sensor=switch_indices[events.sensor])

    names, rooms = np.unique(list(map(normalize_name, switch_rooms.values())), return_inverse=True)
    mask = mask_single_pulse_moves(map(encode_events, recordings), rooms, len(names))
    columns = zip(switch_rooms, mask.T, strict=True)
    return {switch: tuple(names[column].tolist()) for switch, column in columns if column.any()}
