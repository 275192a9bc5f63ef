"""Feature extraction from windows of samples, for any number of sensors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field

from bouts.core.arrays import Floats, Ints
from bouts.core.errors import InputError, make_unknown_name_error
from bouts.core.simd import LANES
from bouts.core.text import format_count, join_names
from bouts.data.sensors import AXES, Sensor, group_by_device
from bouts.features.base import FeatureExtractor
from bouts.features.batch import Feature, FeatureBatch, Rows, pad_to_lanes
from bouts.features.collar import CollarSettings
from bouts.features.registry import get_base_name, get_features
from bouts.stage import Layout

# Values per batch: few enough for the CPU cache, and enough to amortize Python's overhead.
_BATCH_VALUES = 1 << 18
_MAX_FLOAT32 = np.finfo(np.float32).max


def find_feature_sensors(feature: Feature, sensors: Sequence[Sensor]) -> list[Sensor] | None:
    """Return the sensors that `feature` is computed for, or None if it uses all channels once."""
    if feature.scope == "channels" or (feature.scope == "vector" and not sensors):
        return None
    return [
        sensor
        for sensor in sensors
        if feature.scope == "vector"
        or sensor.is_accelerometer
        or (feature.scope == "gravity" and _find_accelerometer(sensor, sensors))
    ]


def _find_accelerometer(gyroscope: Sensor, sensors: Sequence[Sensor]) -> Sensor | None:
    """Return the accelerometer that gives gravity's direction in the frame of `gyroscope`."""
    device = next(device for device in group_by_device(sensors) if gyroscope in device)
    return next((sensor for sensor in device if sensor.has_gravity), None)


class FeatureCalculator:
    """Computes named features, each window's from its own samples and context alone."""

    def __init__(
        self, names: Sequence[str], layout: Layout, collar: CollarSettings | None = None
    ) -> None:
        self._layout, self._collar = layout, collar or CollarSettings()
        self.features = get_features(names)
        if not self.features:
            raise InputError("Name at least one feature.")
        self._sensors = {
            name: find_feature_sensors(feature, layout.sensors)
            for name, feature in self.features.items()
        }
        if unusable := [name for name, sensors in self._sensors.items() if sensors == []]:
            raise InputError(
                f"The features {join_names(unusable)} need an accelerometer's channels x, y and z, "
                f"but got {join_names(layout.channels)}. Remove them, or name the channels."
            )
        self._primary = [sensor for sensor in layout.sensors if sensor.is_primary]
        all_channels = range(len(layout.channels))
        self._axes = layout.get_axis_indices(self._primary[0]) if self._primary else all_channels
        length, rate_hz = layout.window.length, layout.rate_hz
        min_samples = max(feature.min_samples for feature in self.features.values())
        if length < min_samples:
            raise InputError(
                f"The window holds {format_count(length, 'sample')} at {rate_hz:g} Hz, and these "
                f"features need at least {min_samples}. Make it {min_samples / rate_hz:g}s or "
                "longer."
            )
        self._batch_size = max(_BATCH_VALUES // (length * len(layout.channels) * LANES), 1) * LANES

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the features by name, since they are closures."""
        return type(self), (list(self.features), self._layout, self._collar)

    @cached_property
    def columns_by_feature(self) -> dict[str, list[str]]:
        """Each feature's column names, determined by computing it on one window of noise."""
        spec = self._layout.window
        noise = np.random.default_rng(0).random((spec.span, len(self._layout.channels)))
        results = self._compute_rows(noise, np.array([spec.lookback]))
        return {
            name: [f"{row}_{get_base_name(name)}".lstrip("_") for row in row_names]
            for name, (row_names, _) in zip(self.features, results, strict=True)
        }

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """The names of all columns, in order."""
        names = tuple(name for columns in self.columns_by_feature.values() for name in columns)
        if len(set(names)) < len(names):
            raise InputError("The features name a column twice. List each one once.")
        return names

    def compute_batches(
        self, samples: Floats, start_indices: Ints
    ) -> Iterator[tuple[slice, list[Floats]]]:
        """Yield each batch's slice of the windows, and each feature's rows by windows."""
        for start in range(0, len(start_indices), self._batch_size):
            indices = start_indices[start : start + self._batch_size]
            results = self._compute_rows(samples, indices)
            yield slice(start, start + len(indices)), [v[:, : len(indices)] for _, v in results]

    def compute_matrix(self, samples: Floats, start_indices: Ints) -> Floats:
        """Return windows by features, in the float32 that classifiers use."""
        matrix = np.empty((len(start_indices), len(self.column_names)), np.float32)
        for rows, values in self.compute_batches(samples, start_indices):
            matrix[rows] = np.concatenate(values).clip(-_MAX_FLOAT32, _MAX_FLOAT32).T
        return matrix

    def _compute_rows(self, samples: Floats, start_indices: Ints) -> list[Rows]:
        batches = self._make_batches(samples, pad_to_lanes(start_indices))
        results = []
        for name, feature in self.features.items():
            sensors = self._sensors[name]
            if sensors is None or sensors == self._primary:
                rows = feature.compute(batches[None])
            else:
                parts = [feature.compute(batches[sensor.name]) for sensor in sensors]
                row_names = [
                    f"{sensor.prefix}{row}".rstrip("_")
                    for sensor, (names, _) in zip(sensors, parts, strict=True)
                    for row in names
                ]
                rows = row_names, np.concatenate([values for _, values in parts])
            results.append(_select_rows(name, rows) if ":" in name else rows)
        return results

    def _make_batches(self, samples: Floats, start_indices: Ints) -> dict[str | None, FeatureBatch]:
        """Return the batch of all channels under None, and each sensor's under its name."""
        layout, spec = self._layout, self._layout.window
        main = FeatureBatch(
            samples=samples,
            start_indices=start_indices,
            length=spec.length,
            rate_hz=layout.rate_hz,
            channels=layout.channels,
            axes=self._axes,
            lookback=spec.lookback,
            lookahead=spec.lookahead,
            settings={CollarSettings: self._collar},
        )
        batches: dict[str | None, FeatureBatch] = {None: main}
        for sensor in sorted(layout.sensors, key=lambda sensor: not sensor.is_accelerometer):
            if sensor.is_primary:
                batches[sensor.name] = main
                continue
            start = start_indices.min() - spec.lookback
            stop = start_indices.max() + spec.length + spec.lookahead
            reference = not sensor.is_accelerometer and _find_accelerometer(sensor, layout.sensors)
            batches[sensor.name] = replace(
                main,
                samples=samples[start:stop].take(layout.get_axis_indices(sensor), axis=1),
                start_indices=start_indices - start,
                channels=AXES,
                axes=range(3),
                gravity_batch=batches[reference.name] if reference else None,
            )
        return batches


def _select_rows(name: str, rows: Rows) -> Rows:
    """Return the rows that follow the colon in a name such as `mean:x+y`."""
    row_names, values = rows
    requested = name.partition(":")[2].split("+")
    if missing := [row for row in requested if row not in row_names]:
        kind = f"part of {get_base_name(name)} called"
        raise make_unknown_name_error(kind, missing[0], row_names)
    return requested, values[[row_names.index(row) for row in requested]]


class SignalFeatures(FeatureExtractor):
    """Computes `features`, then `secondary_features`, which only tell kinds of detection apart.

    `versions` has the version of each feature when the stage was built.
    """

    NAME = "signal_features"
    INPUT = "sample_windows"

    features: tuple[str, ...]
    secondary_features: tuple[str, ...] = ()
    versions: dict[str, int] = Field(default_factory=dict)
    collar: CollarSettings = CollarSettings()

    @cached_property
    def calculator(self) -> FeatureCalculator:
        """The calculator of all the features."""
        names = [*self.features, *self.secondary_features]
        return FeatureCalculator(names, self.layout, self.collar)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.calculator.column_names

    @property
    def is_sign_invariant(self) -> bool:
        # A gyroscope has the same signs on both platforms, so its relation to gravity would flip.
        has_gyroscope = not all(sensor.is_accelerometer for sensor in self.layout.sensors)
        features = get_features(self.features).values()
        return not has_gyroscope and all(feature.is_sign_invariant for feature in features)

    @property
    def output_layout(self) -> Layout:
        columns = self.calculator.columns_by_feature
        count = sum(len(columns[name]) for name in get_features(self.features))
        return replace(self.layout, feature_names=self.feature_names, primary_feature_count=count)

    def extract(self, samples: Floats, start_indices: Ints) -> Floats:
        return self.calculator.compute_matrix(samples, start_indices)

    def load_arrays(self, arrays: Any) -> Self:
        """Check that each feature still has the version that the model was trained with."""
        for name, feature in self.calculator.features.items():
            if (version := self.versions.get(name, 1)) != feature.version:
                raise InputError(
                    f"The model uses version {version} of the feature {name!r}, and this release "
                    f"has version {feature.version}. Upgrade bouts."
                )
        return self
