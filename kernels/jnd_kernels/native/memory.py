"""Moving and prefetching memory inside a kernel."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from jnd_kernels.native.lowlevel import (
    INT,
    POINTER,
    WORD,
    intrinsic,
    loop,
)

AHEAD = 16  # steps between asking for a cache line and using it
LINE = 16  # 32-bit elements in a cache line


def _element(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]`. An index out of bounds does no harm."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [POINTER, INT, INT, INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(_element(context, builder, array, *args), POINTER)
        builder.call(hint, [address, INT(0), INT(3), INT(1)])

    return types.void(array, types.int64), write


@intrinsic
def move_unchecked(typing: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    """`move` for a caller that has checked the bounds."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends = (_element(context, builder, target, *args[i : i + 2]) for i in (0, 2))
        size = context.get_abi_sizeof(context.get_data_type(target.dtype))
        cgutils.raw_memmove(builder, *ends, args[4], WORD(size))

    return types.void(target, types.int64, target, types.int64, types.int64), write


@loop
def move(target: Any, at: int, source: Any, start: int, count: int) -> None:
    """Copy as many of `count` elements as lie inside both vectors, which may overlap."""
    count = min(count, min(target.size - at, source.size - start))
    if count > 0 and at >= 0 and start >= 0:
        move_unchecked(target, at, source, start, count)
