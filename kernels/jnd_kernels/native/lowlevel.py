"""The `jit` decorator of kernels, and the raw memory access and C calls that Numba lacks.

Addresses are plain 64-bit integers.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

WORD = ir.IntType(64)
INT = ir.IntType(32)
POINTER = ir.IntType(8).as_pointer()

Function = Callable[..., Any]
OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def jit(function: Function) -> Function:
    """Make `function` callable from kernels, and from kernels only."""
    return numba.njit(**OPTIONS)(function)  # type: ignore[no-any-return]


def intrinsic(function: Function) -> Function:
    """Numba's `intrinsic`: `function` takes types, and returns a signature and an IR writer."""
    return numba_intrinsic(function)  # type: ignore[no-any-return]


def pointer_at(builder: Any, address: Any, kind: Any = WORD, offset: int = 0) -> Any:
    """IR for a pointer to a `kind` at `address + offset`."""
    return builder.inttoptr(builder.add(address, WORD(int(offset))), kind.as_pointer())


def compile_call(context: Any, builder: Any, callee: Any, kinds: Any, values: Any) -> Any:
    """IR that calls the `jit` function `callee`, and gives 1 if it raised, else 0."""
    kinds = tuple(map(types.unliteral, kinds))
    callee.compile(kinds)
    result = callee.overloads[kinds]
    context.add_linking_libs([result.library])
    status, _ = context.call_internal_no_propagate(builder, result.fndesc, result.signature, values)
    return builder.zext(status.is_error, WORD)


@intrinsic
def peek(typing: Any, address: Any) -> Any:
    """The word at `address`, with everything that its writer did before."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(pointer_at(builder, args[0]), "acquire", 8)

    return types.int64(types.int64), write


@intrinsic
def poke(typing: Any, address: Any, value: Any) -> Any:
    """Store `value`, which may be a tuple, at `address`."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], pointer_at(builder, args[0], args[1].type))

    return types.void(types.int64, value), write


@intrinsic
def fetch_add(typing: Any, address: Any, amount: Any) -> Any:
    """Add to the word at `address` atomically, and return what it held."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", pointer_at(builder, args[0]), args[1], "acq_rel")

    return types.int64(types.int64, types.int64), write


@intrinsic
def on_stack(typing: Any, value: Any) -> Any:
    """The address of a copy of `value`, which lasts until the calling function returns."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, args[0]), WORD)

    return types.int64(value), write


@intrinsic
def call_c(typing: Any, address: Any, words: Any) -> Any:
    """Call the C function at `address` with a tuple of words, and return its word."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = pointer_at(builder, args[0], ir.FunctionType(WORD, [WORD] * len(words)))
        return builder.call(function, cgutils.unpack_tuple(builder, args[1]))

    return types.int64(types.int64, types.UniTuple(types.int64, len(words))), write


def c_string(text: str) -> Function:
    """A function for kernels that gives the address of `text`, as a C string."""

    @intrinsic
    def address(typing: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.ptrtoint(context.insert_const_string(builder.module, text), WORD)

        return types.int64(), write

    return address


# Numba tests a signed index for being negative at each use, which shows in the tightest loops.
u = np.uint64


def loop(function: Function) -> Function:
    """`jit` for code that allocates nothing, which spares it Numba's reference counting."""
    return cast(Function, numba.njit(_nrt=False, **OPTIONS)(function))


def inlined(function: Function) -> Function:
    """`loop` for a step so short that passing its arrays would cost more than it does."""
    return cast(Function, numba.njit(_nrt=False, forceinline=True, **OPTIONS)(function))
