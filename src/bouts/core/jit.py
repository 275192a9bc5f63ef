"""Numba compilation options, the kernel cache, and low-level helpers for kernels."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted

from bouts.core.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: a result must not depend on its input's position in a chunk. Without the Numba
# runtime (`_nrt`) a kernel cannot allocate, so its caller does; in return, slices are not reference
# counted, which would cost more than processing a small tree node.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)


def compile_kernel(function: Function) -> Function:
    """Compile `function` on first use, and cache the machine code for later processes."""
    try:
        kernel = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package directory nor the user's cache is writable
        return cast(Function, numba.njit(**_OPTIONS)(function))
    # Numba invalidates its cache only when the kernel's own file changes, and has no public way to
    # add dependencies. If the private attributes or the sources are missing, its default applies.
    with suppress(AttributeError, OSError):
        index_file = kernel._cache._cache_file
        checksums = sorted(map(_compute_checksum, _find_source_files(function)))
        index_file._source_stamp = (index_file._source_stamp, checksums)
    with suppress(AttributeError):
        _ignore_cache_errors(kernel._cache)
    return cast(Function, kernel)


def _ignore_cache_errors(kernel_cache: Any) -> None:
    """Make a cache that cannot be read or saved, as on a full disk, behave like an empty one."""
    load_overload, save_overload = kernel_cache.load_overload, kernel_cache.save_overload
    index_path = Path(kernel_cache._cache_file._index_path)

    def load_or_miss(*arguments: Any) -> Any:
        with suppress(*_CACHE_ERRORS):
            return load_overload(*arguments)

    def save_or_discard(*arguments: Any) -> None:
        try:
            save_overload(*arguments)
        except _CACHE_ERRORS:
            # The index is written first, and may now refer to the code of an older source.
            with suppress(OSError):
                index_path.unlink()

    kernel_cache.load_overload, kernel_cache.save_overload = load_or_miss, save_or_discard


def _find_source_files(function: Callable[..., Any]) -> set[str]:
    """Return the files whose code may be compiled into `function`.

    These are this module, `simd`, and transitively every module from which the module of
    `function` imports a compiled function by name.
    """
    paths = {__file__, str(Path(__file__).with_name("simd.py"))}
    pending = [function]
    while pending:
        current = pending.pop()
        if (path := current.__code__.co_filename) not in paths:
            paths.add(path)
            pending += [value.py_func for value in current.__globals__.values() if is_jitted(value)]
    return paths


@cache
def _compute_checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())


def compile_inline(function: Function) -> Function:
    """Compile `function` as a helper that is inlined into the kernels that call it."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


@intrinsic(prefer_literal=True)
def allocate_stack(_: Any, count: Any) -> Any:
    """Return a pointer to `count` uint32 values on the kernel's stack. `count` is a constant."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(32), size=count.literal_value)

    return types.CPointer(types.uint32)(count), generate_code


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the CPU cache, without blocking."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(
            function, [builder.bitcast(address, cgutils.voidptr_t), int32(0), int32(3), int32(1)]
        )

    return types.void(array, index), generate_code


@compile_inline
def draw_uniform(state: Array) -> float:
    """Draw a uniform number in [0, 1) by SplitMix64, without using a global generator."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@compile_inline
def shuffle_range(order: Array, start: int, stop: int, state: Array) -> None:
    """Fill `order[start:stop]` with random elements of `order[start:]` (partial Fisher-Yates)."""
    for index in range(start, stop):
        drawn_index = index + int(draw_uniform(state) * (len(order) - index))
        order[index], order[drawn_index] = order[drawn_index], order[index]
