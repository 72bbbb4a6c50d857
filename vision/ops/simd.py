"""Operations on one head's channels, as single vectors.

Numba's own vectoriser gives up on loops this short. `lanes` is any tuple with one item for each channel: its length
is part of its type, which makes the vector width a compile-time constant.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_FAST = ("reassoc", "contract")
_CACHE_LINE_BITS = 512


def _vector_at(context: Any, builder: Any, array_type: Any, array: Any, start: Any, width: int) -> tuple[Any, Any]:
    """The address of array[start : start + width], and its content."""
    vector = ir.VectorType(context.get_data_type(array_type.dtype), width)
    data = context.make_array(array_type)(context, builder, array).data
    address = builder.bitcast(builder.gep(data, [start]), vector.as_pointer())
    return address, builder.load(address, align=4, typ=vector)


@intrinsic
def add_scaled(_: Any, target: Any, to: Any, scale: Any, source: Any, start: Any, lanes: Any) -> Any:
    """target[to:][:D] += scale * source[start:][:D], on flat arrays."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, old = _vector_at(context, builder, target, args[0], args[1], len(lanes))
        _, addend = _vector_at(context, builder, source, args[3], args[4], len(lanes))
        first = builder.insert_element(ir.Constant(old.type, None), args[2], ir.IntType(32)(0))
        scales = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), None))
        builder.store(builder.fadd(old, builder.fmul(scales, addend, flags=_FAST), flags=_FAST), address, align=4)

    return types.void(target, types.intp, target.dtype, source, types.intp, lanes), generate


@intrinsic
def dot(_: Any, a: Any, a_start: Any, b: Any, b_start: Any, lanes: Any) -> Any:
    """a[a_start:][:D] @ b[b_start:][:D], on flat arrays."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, left = _vector_at(context, builder, a, args[0], args[1], len(lanes))
        _, right = _vector_at(context, builder, b, args[2], args[3], len(lanes))
        scalar = left.type.element
        name = f"llvm.vector.reduce.fadd.v{len(lanes)}f{a.dtype.bitwidth}"
        total = cgutils.get_or_insert_function(builder.module, ir.FunctionType(scalar, [scalar, left.type]), name)
        return builder.call(total, [scalar(-0.0), builder.fmul(left, right, flags=_FAST)], fastmath=_FAST)

    return a.dtype(a, types.intp, b, types.intp, lanes), generate


@intrinsic
def prefetch(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Start to bring array[start:][:D] into the cache. An address outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for lane in range(0, len(lanes), _CACHE_LINE_BITS // array.dtype.bitwidth):
            address = builder.gep(data, [builder.add(args[1], args[1].type(lane))])
            builder.call(fetch, [builder.bitcast(address, cgutils.voidptr_t), int32(0), int32(3), int32(1)])

    return types.void(array, types.intp, lanes), generate
