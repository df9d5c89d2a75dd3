"""Compile a kernel into an XLA FFI handler: a C function that unpacks a call frame."""

import itertools
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils

from jnd_kernels.native import abi
from jnd_kernels.native.lowlevel import (
    WORD,
    Function,
    c_string,
    call_c,
    compile_call,
    intrinsic,
    jit,
    on_stack,
    peek,
    pointer_at,
    poke,
)
from jnd_kernels.native.pages import use_huge_pages


def _kind(spec: Any) -> Any:
    """The Numba type of an argument that `dispatch.call` described."""
    if isinstance(spec, tuple):
        return types.Tuple.from_types([_kind(item) for item in spec])
    if spec == "int":
        return types.int64
    dtype, rank = spec.split(":")
    return types.Array(numba.from_dtype(np.dtype(dtype)), int(rank), "C")


def _unpack(context: Any, builder: Any, frame: Any, operands: Any, results: Any) -> list[Any]:
    """IR that reads arguments of the given Numba types from a call frame."""

    def word(address: Any, offset: int) -> Any:
        return builder.load(pointer_at(builder, address, offset=offset))

    def items(offset: int) -> Iterator[Any]:
        return (word(word(frame, offset), 8 * i) for i in itertools.count())

    def read(kind: Any, buffers: Iterator[Any]) -> Any:
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, [read(item, buffers) for item in kind])
        if kind == types.int64:
            return word(word(next(scalars), abi.Scalar.value), 0)
        buffer = next(buffers)
        element = context.get_data_type(kind.dtype)
        shape = [word(word(buffer, abi.Buffer.dims), 8 * axis) for axis in range(kind.ndim)]
        strides = [WORD(context.get_abi_sizeof(element))]
        for size in reversed(shape):
            strides.insert(0, builder.mul(strides[0], size))
        array = context.make_array(kind)(context, builder)
        data = pointer_at(builder, word(buffer, abi.Buffer.data), element)
        context.populate_array(
            array, data=data, shape=shape, strides=strides[1:], itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    scalars = items(abi.CallFrame.attrs + abi.Attrs.attrs)
    inputs = items(abi.CallFrame.args + abi.Args.args)
    outputs = items(abi.CallFrame.rets + abi.Rets.rets)
    return [read(kind, inputs) for kind in operands] + [read(kind, outputs) for kind in results]


def _prepare(context: Any, builder: Any, kind: Any, result: Any) -> None:
    """IR that asks for huge pages for each array in a result."""
    if isinstance(kind, types.BaseTuple):
        for item in zip(kind, cgutils.unpack_tuple(builder, result), strict=True):
            _prepare(context, builder, *item)
    else:
        compile_call(context, builder, use_huge_pages, [kind], [result])


@jit
def _queried_metadata(frame: int) -> Any:
    """Where to put the answer, if XLA only asks which version of its API the handler speaks."""
    extension = peek(frame + abi.CallFrame.extension_start)
    if (
        extension
        and np.int32(peek(extension + abi.MetadataExtension.type)) == abi.EXTENSION_METADATA
    ):
        return peek(extension + abi.MetadataExtension.metadata)
    return 0


@jit
def _answer_query(metadata: int) -> None:
    poke(metadata + abi.Metadata.major_version, np.int32(abi.API_MAJOR))
    poke(metadata + abi.Metadata.minor_version, np.int32(abi.API_MINOR))
    poke(metadata + abi.Metadata.traits, np.int32(0))


@jit
def _has_known_layout(frame: int, metadata: int) -> Any:
    """Whether XLA's structs have the sizes in `abi`. One inside the frame must not even grow."""
    api, args = peek(frame + abi.CallFrame.api), frame + abi.CallFrame.args
    is_known = (
        peek(frame) >= abi.Size.CallFrame
        and peek(args) == abi.Size.Args
        and peek(frame + abi.CallFrame.rets) == abi.Size.Rets
        and peek(frame + abi.CallFrame.attrs) == abi.Size.Attrs
        and peek(api) >= abi.Size.Api
        and np.int32(peek(api + abi.Api.major_version)) == abi.API_MAJOR
    )
    if not is_known:
        return False
    if metadata:
        return peek(metadata) >= abi.Size.Metadata
    return (
        not peek(args + abi.Args.size) or peek(peek(peek(args + abi.Args.args))) >= abi.Size.Buffer
    )


@jit
def _error(frame: int, message: int, code: int) -> Any:
    create = peek(peek(frame + abi.CallFrame.api) + abi.Api.XLA_FFI_Error_Create)
    return call_c(create, (on_stack((28, 0, message, code)),))


def compile_handler(kernel: Function, operands: Any, results: Any) -> tuple[str, bytes]:
    """The symbol and object code of a handler that calls `kernel(pool, *operands, *results)`."""
    operands, results = _kind(operands), _kind(results)
    failure = c_string(
        f"the native kernel {kernel.__name__} ran out of memory or failed a check of its own"
    )
    mismatch = c_string("this jaxlib lays out its FFI structs in a way that jnd does not know")

    @intrinsic
    def run(typing: Any, frame: Any) -> Any:
        """Run the kernel. The result is 1 if it raised, else 0."""

        def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [args[0], *_unpack(context, builder, args[0], operands, results)]
            for kind, value in zip(results, values[1 + len(operands) :], strict=True):
                _prepare(context, builder, kind, value)
            return compile_call(context, builder, kernel, [frame, *operands, *results], values)

        return types.int64(frame), write

    def handle(frame: int) -> Any:
        metadata = _queried_metadata(frame)
        if not _has_known_layout(frame, metadata):
            return _error(frame, mismatch(), abi.ERROR_UNIMPLEMENTED)
        if metadata:
            _answer_query(metadata)
        elif run(frame):
            return _error(frame, failure(), abi.ERROR_RESOURCE_EXHAUSTED)
        return 0

    handler = numba.cfunc(types.int64(types.int64))(handle)
    _, _, (code, _) = handler._library.serialize_using_object_code()
    return handler.native_name, code
