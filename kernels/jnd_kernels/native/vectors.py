"""Inner loops on explicit SIMD vectors, for rows whose width is known only at run time.

A `staged` function runs once, while its kernel compiles. Its arguments stand for run-time values,
and what it does to them is written down as generic LLVM IR. So a Python `if` or a loop over a
list unrolls, while `for i in code.range(n)` and `with code.when(c)` act at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from jnd_kernels.native.lowlevel import INT, POINTER, WORD, Function, intrinsic

CACHE_LINE = 64
STRIP_VECTORS = 8


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _vector(element: Any, lanes: int) -> Any:
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _suffix(kind: Any) -> str:
    lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    return f"{lanes}{_element(kind).intrinsic_name}"


def _binary(on_floats: str, on_ints: str, flip: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        code = self.code
        operands = code.match(other, self) if flip else code.match(self, other)
        if self.is_float:
            return Value(code, getattr(code.builder, on_floats)(*operands, flags=["contract"]))
        return Value(code, getattr(code.builder, on_ints)(*operands))

    return method


def _comparison(symbol: str) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        builder = self.code.builder
        compare = builder.fcmp_ordered if self.is_float else builder.icmp_unsigned
        return Value(self.code, compare(symbol, *self.code.match(self, other)))

    return method


@dataclass(eq=False)
class Value:
    """A float or a 64-bit integer, or a vector of either.

    Integers compare as unsigned, so one test against a size also catches a negative index.
    """

    code: Code
    ir: Any

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", flip=True)
    __and__, __or__ = _binary("", "and_"), _binary("", "or_")
    __truediv__ = __floordiv__ = _binary("fdiv", "udiv")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals = _comparison("==")

    @property
    def is_float(self) -> bool:
        return not isinstance(_element(self.ir.type), ir.IntType)

    @property
    def lanes(self) -> int:
        return int(self.ir.type.count) if isinstance(self.ir.type, ir.VectorType) else 1

    def __neg__(self) -> Value:
        return Value(self.code, self.code.builder.fneg(self.ir))

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth while compiling; use code.when")


class Variable:
    """A value that a run-time loop can change."""

    def __init__(self, start: Value) -> None:
        self._code = start.code
        self._slot = cgutils.alloca_once_value(start.code.builder, start.ir)

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._code.builder.store(new.ir, self._slot)


class Array:
    """A contiguous array, indexed by flat position. Stored integers are read as unsigned."""

    def __init__(self, code: Code, kind: Any, value: Any) -> None:
        array = code.context.make_array(kind)(code.context, code.builder, value)
        self.code, self._data = code, array.data
        self.dtype = kind.dtype
        self.element = code.context.get_data_type(kind.dtype)
        self.itemsize: int = kind.dtype.bitwidth // 8
        self.size = Value(code, array.nitems)
        self.shape = [Value(code, n) for n in cgutils.unpack_tuple(code.builder, array.shape)]

    def _kind(self, lanes: int) -> Any:
        return _vector(self.element, lanes)

    def _pointer(self, at: Value, lanes: int) -> Any:
        context, builder = self.code.context, self.code.builder
        if context.enable_boundscheck:
            outside = self.code.maximum(at, at + (lanes - 1)) >= self.size
            with cgutils.if_unlikely(builder, outside.ir):
                context.call_conv.return_user_exc(builder, IndexError)
        return builder.bitcast(builder.gep(self._data, [at.ir]), self._kind(lanes).as_pointer())

    def zeros(self, lanes: int = 1) -> Value:
        return Value(self.code, ir.Constant(self._kind(lanes), None))

    def load(self, at: Value, lanes: int = 1) -> Value:
        builder = self.code.builder
        return self._widened(
            builder.load(self._pointer(at, lanes), align=self.itemsize), builder.zext
        )

    def load_some(self, at: Value, wanted: Value) -> Value:
        """Read just the lanes that are `wanted`, which include the first. Integers keep a sign."""
        builder, kind = self.code.builder, self._kind(wanted.lanes)
        pointer = builder.bitcast(self._pointer(at, 1), kind.as_pointer())
        if wanted.lanes == 1:
            return self._widened(builder.load(pointer), builder.sext)
        arguments = pointer, INT(self.itemsize), wanted.ir, kind(None)
        value = self.code.call(f"llvm.masked.load.{_suffix(kind)}.p0", kind, *arguments)
        return self._widened(value.ir, builder.sext)

    def store(self, at: Value, value: Value, kept: Value | None = None) -> None:
        """With `kept`, those lanes are moved to the front, and the others hold anything."""
        kind = self._kind(value.lanes)
        bits = value.ir if value.is_float else self.code.builder.trunc(value.ir, kind)
        if kept is not None and kept.lanes > 1:
            name = f"llvm.experimental.vector.compress.{_suffix(kind)}"
            bits = self.code.call(name, kind, bits, kept.ir, bits).ir
        self.code.builder.store(bits, self._pointer(at, value.lanes), align=self.itemsize)

    def _widened(self, bits: Any, extend: Any) -> Value:
        value = Value(self.code, bits)
        return (
            value if value.is_float else Value(self.code, extend(bits, _vector(WORD, value.lanes)))
        )

    def prefetch(self, at: Value) -> None:
        """Ask for a cache line. This is only a hint, so `at` may lie anywhere."""
        pointer = self.code.builder.bitcast(self.code.builder.gep(self._data, [at.ir]), POINTER)
        self.code.call("llvm.prefetch.p0", ir.VoidType(), pointer, INT(0), INT(3), INT(1))

    def peek(self, at: Value) -> Value:
        """The element at `at`, or the last one if that is past the end."""
        return self.load(self.code.minimum(at, self.size - 1))

    __getitem__, __setitem__ = load, store


@dataclass
class Strip:
    """Some adjacent columns, as vectors that fit in registers. The last two may overlap."""

    lanes: int
    starts: list[Value]

    def load(self, array: Array, row_start: Value) -> list[Value]:
        return [array.load(row_start + start, self.lanes) for start in self.starts]

    def store(self, array: Array, row_start: Value, vectors: Sequence[Value]) -> None:
        for start, vector in zip(self.starts, vectors, strict=True):
            array.store(row_start + start, vector)

    def prefetch(self, array: Array, row_start: Value) -> None:
        for start in self.starts[:: max(CACHE_LINE // (self.lanes * array.itemsize), 1)]:
            array.prefetch(row_start + start)
        if len(self.starts) > 1:
            array.prefetch(row_start + self.starts[-1] + (self.lanes - 1))


class Code:
    """Control flow for a `staged` function, and the few array functions that update rules use."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def wrap(self, kind: Any, value: Any) -> Any:
        """What stands for a Numba value: an `Array`, a `Value` or a list of these."""
        if isinstance(kind, types.BaseTuple):
            return list(map(self.wrap, kind, cgutils.unpack_tuple(self.builder, value)))
        if isinstance(kind, types.Array):
            return Array(self, kind, value)
        return Value(self, self.context.cast(self.builder, value, kind, types.int64))

    def word(self, number: int) -> Value:
        return Value(self, WORD(number))

    def match(self, *operands: Any) -> list[Any]:
        """IR of one type for values and Python numbers: scalars spread over vectors."""
        kinds = [item.ir.type for item in operands if isinstance(item, Value)]
        kind = max(kinds, key=lambda kind: isinstance(kind, ir.VectorType))
        values = [item.ir if isinstance(item, Value) else _element(kind)(item) for item in operands]
        return [value if value.type == kind else self._spread(value, kind) for value in values]

    def _spread(self, scalar: Any, kind: Any) -> Any:
        first = self.builder.insert_element(kind(None), scalar, INT(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(INT, kind.count)(None))

    def call(self, name: str, result: Any, *args: Any, **flags: Any) -> Value:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return Value(self, self.builder.call(function, args, **flags))

    def range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        bounds = self.match(self.word(0), start, stop, step)[1:]
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield Value(self, index)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.ir)

    def either(self, condition: Value) -> Iterator[bool]:
        """Branch both ways."""
        with self.builder.if_else(condition.ir) as branches:
            for branch, holds in zip(branches, (True, False), strict=True):
                with branch:
                    yield holds

    def where(self, condition: Value, yes: Any, no: Any) -> Value:
        return Value(self, self.builder.select(condition.ir, *self.match(yes, no)))

    def minimum(self, a: Value, b: Any) -> Value:
        return self.where(a > b, b, a)

    def maximum(self, a: Value, b: Any) -> Value:
        return self.where(a < b, b, a)

    def sqrt(self, x: Value) -> Value:
        return self.call(f"llvm.sqrt.{_suffix(x.ir.type)}", x.ir.type, x.ir)

    def to_float(self, number: Value, like: Array) -> Value:
        return Value(self, self.builder.sitofp(number.ir, like.element))

    def to_float64(self, x: Value) -> Value:
        return Value(self, self.builder.fpext(x.ir, _vector(ir.DoubleType(), x.lanes)))

    def vector(self, lanes: Sequence[Value]) -> Value:
        """The vector of some scalars."""
        vector = ir.VectorType(lanes[0].ir.type, len(lanes))(None)
        for i, lane in enumerate(lanes):
            vector = self.builder.insert_element(vector, lane.ir, INT(i))
        return Value(self, vector)

    def counting(self, lanes: int) -> Value:
        """The vector 0, 1, 2, ..."""
        return Value(self, _vector(WORD, lanes)(list(map(WORD, range(lanes))) if lanes > 1 else 0))

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the first `count` lanes."""
        count = Value(self, self.builder.trunc(self.minimum(count, lanes).ir, INT))
        return Value(self, self.builder.trunc(self.counting(lanes).ir, _vector(INT, lanes))) < count

    def count_true(self, mask: Value) -> Value:
        bits = self.builder.bitcast(mask.ir, ir.IntType(mask.lanes))
        return Value(self, self.builder.ctpop(self.builder.zext(bits, WORD)))

    def lane_sum(self, vector: Value) -> Value:
        if vector.lanes == 1:
            return vector
        kind = vector.ir.type
        name = f"llvm.vector.reduce.fadd.{_suffix(kind)}"
        return self.call(name, kind.element, kind.element(-0.0), vector.ir, fastmath=["reassoc"])

    @property
    def has_masks(self) -> bool:
        """Whether this CPU picks and packs the lanes of a vector in one instruction."""
        return "+avx512vl" in self.context.codegen().magic_tuple()[2]

    def full_lanes(self, array: Array) -> int:
        """The lanes in a vector of which this CPU keeps `STRIP_VECTORS` in registers with ease."""
        return (64 if self.has_masks else 32) // array.itemsize

    def lane_counts(self, array: Array, width: Value) -> Iterator[int]:
        """Branch on the widest vector that fits in `width` columns. Width 0 takes no branch."""
        full = self.full_lanes(array)
        for lanes in (1 << power for power in range(full.bit_length())):
            with self.when(width >= full if lanes == full else width - lanes < lanes):
                yield lanes

    def strips(self, array: Array) -> Iterator[Strip]:
        """Loop over strips that cover the columns of `array`, with a branch for each size."""
        columns, full = array.shape[1], self.full_lanes(array)
        vectors = (columns + (full - 1)) // full
        count = self.maximum((vectors + (STRIP_VECTORS - 1)) // STRIP_VECTORS, 1)
        step = (vectors + count - 1) // count * full
        for first in self.range(0, columns, step):
            width = self.minimum(columns - first, step)
            for lanes in self.lane_counts(array, width):
                for leading in range(STRIP_VECTORS if lanes == full else min(lanes, 2)):
                    with self.when(width - (leading * lanes + 1) < lanes):
                        starts = [first + i * lanes for i in range(leading)]
                        yield Strip(lanes, [*starts, first + width - lanes])

    def row_sum(self, width: Value, lanes: int, term: Callable[[Value], Value]) -> Value:
        """The sum over `width` columns of `term(column)`, which gives `lanes` of them at once."""
        last = term(width - lanes)
        repeated = self.first_lanes((0 - width) & (lanes - 1), lanes)
        total = Variable(self.where(repeated, 0, last))
        for column in self.range(0, width - lanes, lanes):
            total.value += term(column)
        return self.lane_sum(total.value)


def staged(function: Callable[..., Value | None]) -> Function:
    """Make `function(code, *args)` callable from kernels, with arrays, ints and tuples of them.

    It may return an integer.
    """

    def typer(typing: Any, *kinds: Any) -> Any:
        packed = types.StarArgTuple.from_types([types.unliteral(kind) for kind in kinds])

        def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            code = Code(context, builder)
            result = function(code, *code.wrap(packed, args[0]))
            return WORD(0) if result is None else result.ir

        return types.int64(packed), write

    return intrinsic(typer)
