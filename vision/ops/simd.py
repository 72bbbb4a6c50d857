"""Vectors of a fixed width for Numba kernels, whose own vectoriser gives up on short loops.

LLVM maps them to the registers of whatever CPU it runs on. Arrays are flat, and nothing checks bounds. A `lanes`
argument is any tuple with one item for each lane: its length is part of its type, and so a compile-time constant.
NumPy has no bf16, so a uint16 array stands for one, and is widened to fp32 on load and rounded on store.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FAST = ("reassoc", "contract")
_INT32 = ir.IntType(32)
_CACHE_LINE_BITS = 512


class Vector(types.Type):
    def __init__(self, real: Any, width: int) -> None:
        self.real, self.width = real, width
        super().__init__(f"Vector({real}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.real).get_value_type(), vector.width))


def _address(context: Any, builder: Any, array: Any, args: Any, width: int) -> tuple[Any, Any]:
    """Of array[start:][:width], for args that begin with array and start; and the type that lies there."""
    stored = ir.VectorType(context.get_data_type(array.dtype), width)
    data = context.make_array(array)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), stored.as_pointer()), stored


def _filled(builder: Any, scalar: Any, width: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, width), None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, width), None))


def _call(builder: Any, name: str, vector: Vector, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    name = f"llvm.{name}.v{vector.width}f{vector.real.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, fastmath=_FAST)


@intrinsic
def load(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    bf16, width = array.dtype == types.uint16, len(lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, stored = _address(context, builder, array, args, width)
        values = builder.load(address, align=2, typ=stored)
        if not bf16:
            return values
        bits = builder.shl(builder.zext(values, ir.VectorType(_INT32, width)), _filled(builder, _INT32(16), width))
        return builder.bitcast(bits, ir.VectorType(ir.FloatType(), width))

    return Vector(types.float32 if bf16 else array.dtype, width)(array, types.intp, lanes), generate


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (address, stored), values = _address(context, builder, array, args, vector.width), args[2]
        if array.dtype == types.uint16:
            half, shift = (_filled(builder, _INT32(number), vector.width) for number in (0x8000, 16))
            values = builder.trunc(builder.lshr(builder.add(builder.bitcast(values, half.type), half), shift), stored)
        builder.store(values, address, align=2)

    return types.void(array, types.intp, vector), generate


@intrinsic
def prefetch(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Start to bring a vector into the cache. An address outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for lane in range(0, len(lanes), _CACHE_LINE_BITS // array.dtype.bitwidth):
            address, _ = _address(context, builder, array, (args[0], builder.add(args[1], args[1].type(lane))), 1)
            builder.call(fetch, [builder.bitcast(address, cgutils.voidptr_t), _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.intp, lanes), generate


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    vector = Vector(types.float32, len(lanes))
    return vector(lanes), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real = args[0].type.element
        return _call(builder, "vector.reduce.fadd", vector, real, real(-0.0), args[0])

    return vector.real(vector), generate


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, width = args[0], vector.width  # a power of two
        while width := width // 2:
            low, high = (
                builder.shuffle_vector(values, values, ir.VectorType(_INT32, width)(list(range(at, at + width))))
                for at in (0, width)
            )
            values = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(values, _INT32(0))

    return vector.real(vector), generate


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """2 ** x in fp32 for x <= 0. It stops at 2 ** -60, so that products stay clear of slow subnormal numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def constant(number: float) -> Any:
            return _filled(builder, ir.FloatType()(number), vector.width)

        x = builder.select(builder.fcmp_ordered("<", args[0], constant(-60)), constant(-60), args[0])
        shifted = builder.fadd(x, constant(1.5 * 2**23 + 127))  # leaves round(x) + 127 in the lowest bits
        fraction = builder.fsub(x, builder.fsub(shifted, constant(1.5 * 2**23 + 127)))
        power = constant(0)
        for order in reversed(range(8)):  # Taylor's series
            term = constant(math.log(2) ** order / math.factorial(order))
            power = term if order == 7 else builder.fadd(builder.fmul(power, fraction, flags=_FAST), term, flags=_FAST)
        shift = _filled(builder, _INT32(23), vector.width)
        return builder.fmul(power, builder.bitcast(builder.shl(builder.bitcast(shifted, shift.type), shift), x.type))

    return vector(vector), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """vector op vector, and vector op number."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            right = args[1] if isinstance(b, Vector) else _filled(builder, args[1], a.width)
            return getattr(builder, instruction)(args[0], right, flags=("contract",))

        return a(a, b if isinstance(b, Vector) else a.real), generate

    @overload(operation, strict=False)
    def _(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
