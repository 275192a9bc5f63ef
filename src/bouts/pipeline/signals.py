"""From a signal recipe to its stages, and the settings that depend on the training data."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bouts.core.durations import (
    SECOND_NS,
    UNIT_NS,
    count_samples,
    format_duration,
    parse_duration_ns,
    serialize_duration,
)
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.remedies import format_read_option, format_setting
from bouts.core.text import join_names
from bouts.data.bursts import measure_burst_duration_ns
from bouts.data.dataset import Dataset
from bouts.data.recordings import FeatureTable, SignalRecording
from bouts.data.sensors import ALL_SENSORS, AXES, PRIMARY_SENSOR_NAME, Sensor
from bouts.features.extractor import SignalFeatures, find_feature_sensors
from bouts.features.registry import expand_families, get_features
from bouts.pipeline.pipeline import StageSpec
from bouts.preprocessing.filters import Calibrator, Conditioner, MagnitudeChannels, SampleFilter
from bouts.preprocessing.resampling import LOOKAHEAD_TICKS, Resampler
from bouts.preprocessing.wear import WearMonitor, find_monitored_sensor
from bouts.recipes.schemas import SignalRecipe
from bouts.windows.impacts import ImpactWindower
from bouts.windows.sliding import SlidingWindower


def specify_signal_stages(recipe: SignalRecipe, sensors: Sequence[Sensor]) -> list[StageSpec]:
    """Return the stages from the sample filter to the feature extractor."""
    spec, max_gap_ns = recipe.window_spec, parse_duration_ns(recipe.max_gap)
    # Features that need a sensor are omitted where the channels have none.
    features = [
        name
        for name, feature in get_features(recipe.features).items()
        if find_feature_sensors(feature, sensors) != []
    ]
    has_accelerometer = any(sensor.is_accelerometer for sensor in sensors)
    if not features or (recipe.calibrate and not has_accelerometer):
        raise InputError(
            f"Recipe {recipe.name}: Calibration and the gravity features need the channels x, y "
            "and z, or those of another accelerometer."
        )
    stages: list[StageSpec] = [(SampleFilter, {"max_gap_ns": max_gap_ns})]
    if not recipe.events and find_monitored_sensor(sensors):
        stages.append((WearMonitor, {}))
    if recipe.calibrate:
        stages.append((Calibrator, {}))
    stages.append((Resampler, {"rate_hz": recipe.rate_hz, "max_gap_ns": max_gap_ns}))
    average_length = count_samples(recipe.moving_average, recipe.rate_hz)
    if average_length or recipe.full_scale:
        conditioning = {"average_length": max(average_length, 1), "full_scale": recipe.full_scale}
        stages.append((Conditioner, conditioning))
    if recipe.magnitude and sensors:
        stages.append((MagnitudeChannels, {}))
    size = {"length": spec.length, "stride": spec.stride}
    if impacts := recipe.impacts:
        trigger = {"trigger_g": impacts.trigger_g, "use_augmentation": impacts.augment}
        stages.append((ImpactWindower, size | trigger))
    else:
        context = {"lookback": spec.lookback, "lookahead": spec.lookahead}
        options = {"covers_edges": recipe.covers_edges, "rotation_std_deg": recipe.tilt_deg}
        stages.append((SlidingWindower, size | context | options))
    secondary = expand_families(impacts.kind_features if impacts else ())
    extraction = {
        "features": features,
        "secondary_features": [name for name in secondary if name not in features],
        "versions": {name: f.version for name, f in get_features(features + secondary).items()},
        "collar": recipe.collar,
    }
    return [*stages, (SignalFeatures, extraction)]


def resolve_sensors(
    recipe: SignalRecipe, data: Dataset
) -> tuple[dict[str, Any], tuple[Sensor, ...], list[str]]:
    """Return the recipe's `channels` and `sensors` for `data`, the sensors to expect, and notes."""
    signals = [recording for recording in data if isinstance(recording, SignalRecording)]
    instances: dict[str, list[Sensor]] = {}
    for sensor in (sensor for recording in signals for sensor in recording.sensors):
        instances.setdefault(sensor.name, []).append(sensor)
    available = [*instances, *(name for recording in signals for name in recording.unread_sensors)]
    available = [name for name in dict.fromkeys(available) if name != PRIMARY_SENSOR_NAME]
    requested, notes = _select_requested_sensors(recipe, instances, available, len(signals)), []
    channels = recipe.channels
    lacks_primary = channels == AXES and PRIMARY_SENSOR_NAME not in instances
    if requested and lacks_primary and not recipe.impacts:
        channels = instances[requested[0]][0].channels
    elif lacks_primary and available and not recipe.impacts:
        raise InputError(
            f"The data has no channels x, y and z, but has the sensors {join_names(available)}. To "
            f"use them, train with {format_setting('sensors', ALL_SENSORS)}."
        )
    sensors = []
    if set(AXES) <= set(channels):
        sensors.append(_generalize_sensor(instances.get(PRIMARY_SENSOR_NAME, [Sensor()]), recipe))
    for name, group in instances.items():
        # Listed channels of an unknown unit are used as they are, and not as a sensor.
        is_listed = set(group[0].channels) <= set(channels) and all(item.unit for item in group)
        if name != PRIMARY_SENSOR_NAME and (name in requested or is_listed):
            sensors.append(_generalize_sensor(group, recipe))
    features = get_features(recipe.features).values()
    for sensor in [sensor for sensor in sensors if not set(sensor.channels) <= set(channels)]:
        scopes = (find_feature_sensors(feature, sensors) for feature in features)
        if not any(scope is None or sensor in scope for scope in scopes):
            notes.append(
                f"The sensor {sensor.name} was not used: no feature of the recipe takes it."
            )
            sensors.remove(sensor)
    unused = [
        name
        for name in available
        if name not in requested
        and not any(set(item.channels) & set(channels) for item in instances.get(name, ()))
    ]
    if unused and ALL_SENSORS in recipe.sensors:
        notes.append(f"Unused sensors, which most recordings lack: {join_names(unused)}.")
    elif unused:
        remedy = format_setting("sensors", ALL_SENSORS)
        notes.append(f"Unused sensors: {join_names(unused)}. To use them, train with {remedy}.")
    names = tuple(sensor.name for sensor in sensors if sensor.name in requested)
    return {"channels": channels, "sensors": names}, tuple(sensors), notes


def _select_requested_sensors(
    recipe: SignalRecipe,
    instances: dict[str, list[Sensor]],
    available: list[str],
    recording_count: int,
) -> list[str]:
    """Return the names that the key `sensors` selects; `all` are those in half the recordings."""
    others = [name for name in instances if name != PRIMARY_SENSOR_NAME]
    primary_names = {sensor.placement for sensor in instances.get(PRIMARY_SENSOR_NAME, ())}
    for name in recipe.sensors:
        if name in available and name not in instances:
            raise InputError(
                f"The sensor {name} was not read. Pass the complete dataset, or read it with "
                f"{format_read_option('sensors', name)}."
            )
        if name not in (ALL_SENSORS, *instances, *primary_names):
            raise make_unknown_name_error("sensor", name, [ALL_SENSORS, *available])
    return [
        name
        for name in others
        if name in recipe.sensors
        or (ALL_SENSORS in recipe.sensors and 2 * len(instances[name]) >= recording_count)
    ]


def _generalize_sensor(instances: Sequence[Sensor], recipe: SignalRecipe) -> Sensor:
    """Return what a model expects of a sensor: gravity and a unit, unless no recording has them."""
    sensor = instances[0]
    placements = {instance.placement for instance in instances} - {None}
    sensor = replace(sensor, placement=placements.pop() if len(placements) == 1 else None)
    if not sensor.is_accelerometer:
        return replace(sensor, unit="rad/s")
    needs_gravity = sensor.is_primary and recipe.impacts is not None
    has_gravity = needs_gravity or any(instance.has_gravity for instance in instances)
    has_unit = has_gravity or any(instance.unit for instance in instances)
    return replace(sensor, has_gravity=has_gravity, unit="g" if has_unit else None)


class Proposal(NamedTuple):
    """Changes to a recipe that suit the training data, and the note that explains them."""

    settings: dict[str, Any]
    note: str


def propose_burst_settings(recipe: SignalRecipe, data: Dataset) -> Proposal | None:
    """Return one window for each burst, if the data has bursts that are shorter than a window."""
    signals = [recording for recording in data if isinstance(recording, SignalRecording)]
    if recipe.events or not (duration_ns := measure_burst_duration_ns(signals)):
        return None
    # The number of resampled values in a burst. It is one more if the burst starts on the grid.
    span_ns = duration_ns - np.median([recording.step_ns for recording in signals])
    length = math.floor(span_ns * recipe.rate_hz / SECOND_NS + 0.01)
    length += all(item.start_ns == 0 and item.end_ns < 2 * duration_ns for item in signals)
    if length >= recipe.window_spec.length:
        return None
    window = serialize_duration(round(length * 1000 / recipe.rate_hz) * UNIT_NS["ms"])
    settings = {"window": window, "step": window, "overlap": None, "edges": True}
    return Proposal(
        settings | {"context": {"past": "0s", "delay": "0s"}, "smoothing": None},
        f"The data has bursts of {format_duration(duration_ns)}, so each is one window.",
    )


def propose_slower_settings(recipe: SignalRecipe, data: Dataset) -> Proposal | None:
    """Return the settings for data that is slower than `rate_hz`.

    A model that was trained on slow data must not be given faster movement later.
    """
    steps_ns = [
        item.step_ns for item in data if item.step_ns and not isinstance(item, FeatureTable)
    ]
    if recipe.impacts or not steps_ns:
        return None
    step_ns = float(np.median(steps_ns))
    window_ns, stride_ns = parse_duration_ns(recipe.window), parse_duration_ns(recipe.step)
    cause = f"The data is slower than {recipe.rate_hz:g} Hz"
    if window_ns < 0.98 * recipe.fewest_samples * step_ns:
        settings = _lengthen_windows(recipe, step_ns)
        return Proposal(settings, f"{cause}, so the window is {settings['window']}.")
    # The highest rate up to the data's at which the window and the stride are integer lengths.
    data_hz, divisor_ns = SECOND_NS / step_ns, math.gcd(window_ns, stride_ns)
    rate_hz = math.floor(1.02 * data_hz * divisor_ns / SECOND_NS) * SECOND_NS / divisor_ns
    if not 0.7 * data_hz < rate_hz < 0.9 * recipe.rate_hz:
        return None
    return Proposal({"rate_hz": rate_hz}, f"{cause}, so rate_hz is {rate_hz:g}.")


def _lengthen_windows(recipe: SignalRecipe, step_ns: float) -> dict[str, Any]:
    """Scale the window and its context, so that it holds `fewest_samples` of the data."""
    period_ns = round(float(f"{step_ns:.3g}"))
    length, _, lookback, lookahead = recipe.window_spec

    def scale_duration(sample_count: int, extra_count: int = 0) -> str:
        scaled_count = round(sample_count * recipe.fewest_samples / length)
        return serialize_duration(period_ns * (scaled_count + extra_count))

    stride = math.ceil(parse_duration_ns(recipe.step) / period_ns)
    return {
        "rate_hz": SECOND_NS / period_ns,
        "max_gap": serialize_duration(max(parse_duration_ns(recipe.max_gap), 6 * period_ns)),
        "window": scale_duration(length),
        "step": serialize_duration(period_ns * stride),
        "overlap": None,
        "context": {
            "past": scale_duration(lookback),
            "delay": scale_duration(lookahead, LOOKAHEAD_TICKS if lookahead else 0),
        },
    }
