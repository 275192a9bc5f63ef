"""A SIMD vector of eight float64 values for Numba kernels.

A kernel written with these functions reads like scalar code and processes eight windows, or eight
classes, at once. LLVM maps the vector onto the processor's registers. The loop vectoriser does not
find this form by itself, and scalar loops run several times slower.

Indices count the elements of a C-contiguous array, whatever its shape, and are not bounds-checked.
"""

import ctypes
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bouts.core.arrays import Floats

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LANE_INDEX = ir.IntType(32)


def allocate_aligned(size: int) -> Floats:
    """Return an empty array aligned to a cache line; an unaligned vector loads at half speed."""
    buffer = np.empty(size + LANES)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) // buffer.itemsize % LANES
    return buffer[offset : offset + size]


def round_up_to_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def allocate_aligned_zeros(size: int) -> Floats:
    array = allocate_aligned(size)
    array.fill(0)
    return array


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes_type = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _pack_scalars(builder: Any, scalars: list[Any]) -> Any:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _LANE_INDEX(lane))
    return vector


def _broadcast_arguments(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return the arguments as vectors, with each scalar repeated in every lane."""
    return [
        value
        if numba_type == _lanes_type
        else _pack_scalars(
            builder, [context.cast(builder, value, numba_type, types.float64)] * LANES
        )
        for value, numba_type in zip(args, signature.args, strict=True)
    ]


def _get_address(context: Any, builder: Any, numba_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(numba_type)(context, builder, array).data, [index])


def _is_contiguous_float64(numba_type: Any) -> bool:
    return numba_type.layout == "C" and numba_type.dtype == types.float64


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return `array.flat[index : index + LANES]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _get_address(context, builder, array, *args)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return (
        (_lanes_type(array, types.intp), generate_code) if _is_contiguous_float64(array) else None
    )


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Set `array.flat[index : index + LANES] = vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _get_address(context, builder, array, args[0], args[1])
        builder.store(args[2], builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return (
        (types.void(array, types.intp, _lanes_type), generate_code)
        if _is_contiguous_float64(array)
        else None
    )


@intrinsic
def gather(_: Any, array: Any, offsets: Any, index: Any) -> Any:
    """Return `array.flat[offsets + index]` as float64, for a tuple of LANES offsets."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base = _get_address(context, builder, array, args[0], args[2])
        lane_offsets = cgutils.unpack_tuple(builder, args[1], LANES)
        elements = [builder.load(builder.gep(base, [offset])) for offset in lane_offsets]
        return _pack_scalars(
            builder,
            [context.cast(builder, element, array.dtype, types.float64) for element in elements],
        )

    return (_lanes_type(array, offsets, types.intp), generate_code) if array.layout == "C" else None


def _make_reduction(emit: Callable[..., Any]) -> Any:
    """Return an intrinsic that reduces a vector to a scalar by combining its halves with `emit`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, width = args[0], LANES
        while width > 1:
            width //= 2
            mask_type = ir.VectorType(_LANE_INDEX, width)
            low, high = (
                builder.shuffle_vector(value, value, mask_type(list(range(start, start + width))))
                for start in (0, width)
            )
            value = emit(builder, low, high)
        return builder.extract_element(value, _LANE_INDEX(0))

    @intrinsic
    def operation(_: Any, vector: Any) -> Any:
        return types.float64(_lanes_type), generate_code

    return operation


def _make_unary(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def operation(_: Any, a: Any) -> Any:
        return _lanes_type(a), lambda *codegen_args: emit(
            codegen_args[1], *_broadcast_arguments(*codegen_args)
        )

    return operation


def _make_binary(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        return _lanes_type(a, b), lambda *codegen_args: emit(
            codegen_args[1], *_broadcast_arguments(*codegen_args)
        )

    return operation


def _make_llvm_emitter(name: str) -> Callable[[Any, Any], Any]:
    def emit(builder: Any, a: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR])
        full_name = f"llvm.{name}.v{LANES}f64"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, full_name), [a]
        )

    return emit


def _emit_divide_or_zero(builder: Any, a: Any, b: Any) -> Any:
    zero = _VECTOR(None)
    return builder.select(builder.fcmp_unordered("!=", b, zero), builder.fdiv(a, b), zero)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


reduce_sum = _make_reduction(lambda builder, a, b: builder.fadd(a, b))
reduce_max = _make_reduction(_emit_maximum)
broadcast = _make_unary(lambda builder, a: a)
sqrt = _make_unary(_make_llvm_emitter("sqrt"))
absolute = _make_unary(_make_llvm_emitter("fabs"))
minimum = _make_binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _make_binary(_emit_maximum)
# 1 where a > b, and 0 elsewhere.
is_greater = _make_binary(
    lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), _VECTOR)
)
# a / b, and 0 where b is 0, so that a constant window has finite features.
divide_lanes = _make_binary(_emit_divide_or_zero)


def _overload_arithmetic(instruction: str, *operators: Any) -> None:
    operation = _make_binary(lambda builder, a, b: getattr(builder, instruction)(a, b))

    # Numba requires the same signature as the lambda, which cannot have annotations.
    def select_overload(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: operation(a, b)) if _lanes_type in (a, b) else None

    for python_operator in operators:
        overload(python_operator, jit_options={"forceinline": True})(select_overload)


_overload_arithmetic("fadd", operator.add, operator.iadd)
_overload_arithmetic("fsub", operator.sub, operator.isub)
_overload_arithmetic("fmul", operator.mul, operator.imul)
_overload_arithmetic("fdiv", operator.truediv, operator.itruediv)
