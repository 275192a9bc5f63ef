"""Array type aliases and general array functions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def find_run_starts(values: Array) -> Ints:
    """Return the index at which each run of equal values starts."""
    if len(values) == 0:
        return np.empty(0, np.int64)
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1])


def divide_or_zero(numerator: Array, denominator: Array) -> Floats:
    """Return `numerator / denominator`, with 0 where `denominator` is 0."""
    result = np.zeros(np.broadcast(numerator, denominator).shape)
    return np.divide(numerator, denominator, out=result, where=denominator != 0)


def measure_coverage(edges: Array, times: Array) -> Floats:
    """Return the total interval length before each time; `edges` alternates starts and ends."""
    is_inside = np.arange(len(edges) - 1) % 2 == 0
    return np.interp(times, edges, np.append(0, np.cumsum(np.diff(edges) * is_inside)))


def apply_softmax(logits: Floats) -> Floats:
    """Convert each row of `logits` to probabilities."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def validate_floats(array: Array, *shape: int | None) -> Floats:
    """Return a stored array as finite floats of `shape`, where None matches any length.

    Raises ValueError if the array is empty, has another shape or is not finite.
    """
    floats = np.array(array, float, order="C")
    sizes = zip(shape, floats.shape, strict=True)
    has_shape = all(expected in (None, actual) for expected, actual in sizes)
    if not (has_shape and floats.size and np.isfinite(floats).all()):
        raise ValueError("an array has the wrong shape, or is not finite")
    return floats


def add_key_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return `arrays` with each key changed to `prefix/key`."""
    return {f"{prefix}/{key}": array for key, array in arrays.items()}


def select_key_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays stored as `prefix/key`, by `key`."""
    start = f"{prefix}/"
    return {key[len(start) :]: array for key, array in arrays.items() if key.startswith(start)}
