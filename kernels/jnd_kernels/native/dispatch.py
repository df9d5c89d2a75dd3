"""The JAX side of native kernels: calling one, and choosing between it and its portable twin."""

import ctypes
import functools
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax import lax

from jnd_kernels import choice
from jnd_kernels.primitives import Target

FLOATS = (np.float32, np.float64)

_registering = threading.Lock()


class KernelWarning(RuntimeWarning):
    """A native kernel could not be compiled or loaded, so its slower portable twin runs."""


class _Unavailable(Exception):
    """Raised by `call`, to have `replaces` trace the twin after all."""


@functools.cache
def _register(kernel: str, operands: Any, results: Any) -> str | None:
    """The name under which XLA knows `kernel` for such arguments, or None if it cannot run."""
    try:
        from jnd_kernels.native import cache

        name, address = cache.load(kernel, operands, results)
        capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(address))
        jax.ffi.register_ffi_target(name, capsule, platform="cpu")
    except Exception as error:  # Numba, LLVM and XLA share no class of errors.
        # Python shows each text once, so a cause that stops every kernel is reported once.
        cause = f"{type(error).__name__}: {error}"
        message = f"jnd cannot use a native kernel, and runs slower portable code. {cause}"
        warnings.warn(message, KernelWarning, stacklevel=1)
        return None
    return name


def _describe(leaf: Any) -> str:
    if isinstance(leaf, int):
        return "int"
    # Numba has no 16-bit floats. `floats.as_floats` tells the two apart by this sign.
    bits = f"{'int' if leaf.dtype == np.float16 else 'uint'}{8 * leaf.dtype.itemsize}"
    name = leaf.dtype.name if has_native_type(leaf) else bits
    return f"{name}:{leaf.ndim}"


def _as_uint32(array: jax.Array) -> jax.Array:
    """Callers store indices as uint32. XLA copies for one bitcast, but cancels a pair of them."""
    return lax.bitcast_convert_type(array, np.uint32)


def call(
    kernel: str,
    results: Sequence[Any],
    *operands: Any,
    aliases: Mapping[int, int] | None = None,
    plain: Sequence[Any] = (),
    after: Sequence[jax.Array] = (),
) -> tuple[Any, ...]:
    """Run `kernel(pool, *operands, *results)`, from a function that `replaces` a twin.

    `kernel` is "package.module:function". An operand is an array,
    a Python int or a tuple of operands. A result is a `jax.ShapeDtypeStruct` or a tuple of them,
    and starts out holding any bits; one that nobody reads serves as scratch memory. `aliases`
    maps the position of an operand array to that of the result which starts out as it.
    The kernel is compiled for each mix of dtypes and ranks, and not for shapes or ints. `plain`
    lists the integer operands and results that are not a sparse array's, and so not uint32. The
    kernel runs `after` those arrays are computed, and does not see them.
    """

    def is_sparse_index(array: Any) -> bool:
        return array.dtype in (np.int32, np.int64) and not any(array is x for x in plain)

    results = tuple(results)
    with _registering:
        target = _register(kernel, *jax.tree.map(_describe, (operands, results)))
    if target is None:
        raise _Unavailable(kernel)
    leaves = jax.tree.leaves(operands)
    arrays = [_as_uint32(x) if is_sparse_index(x) else x for x in leaves if not isinstance(x, int)]
    ints = [leaf for leaf in leaves if isinstance(leaf, int)]
    wanted, tree = jax.tree.flatten(results)
    outputs = jax.ffi.ffi_call(
        target,
        [jax.eval_shape(_as_uint32, x) if is_sparse_index(x) else x for x in wanted],
        input_output_aliases=dict(aliases or {}),
    )(*arrays, *after, **{f"int{i:02}": np.int64(value) for i, value in enumerate(ints)})
    restored = [
        lax.bitcast_convert_type(output, result.dtype) if is_sparse_index(result) else output
        for output, result in zip(outputs, wanted, strict=True)
    ]
    return tuple(jax.tree.unflatten(tree, restored))


def _has_kernels(target: Target) -> bool:
    # An exported program may run in a process that has no kernels.
    return target.platforms == ("cpu",) and not target.is_exported


def has_native_type(array: Any) -> bool:
    """Whether Numba knows the dtype of `array`."""
    return array.dtype.kind in "biu" or array.dtype in FLOATS


def are_filled_floats(*arrays: Any) -> bool:
    """Whether `arrays` share one of the `FLOATS` and none of them is empty."""
    return all(array.size and array.dtype == arrays[0].dtype in FLOATS for array in arrays)


def replaces[F: Callable[..., Any]](
    portable: F, when: Callable[..., bool] | None = None, *, any_type: bool = False
) -> Callable[[F], F]:
    """Let the decorated function, which may `call` kernels, stand in for `portable` on a CPU.

    Both take pytrees of arrays by position and hashable options by keyword, and give results of
    the same types. The twin serves other platforms, `jax.export`, `jvp` and `vmap`, dtypes that
    Numba lacks, arguments for which `when` is false, and kernels that fail to compile. Kernels
    that move values or convert them by hand take `any_type`, and see such dtypes as integers.
    """

    def decorate(native: F) -> F:
        @functools.wraps(native)
        def native_if_available(*args: Any, **options: Any) -> Any:
            try:
                return native(*args, **options)
            except _Unavailable:
                return portable(*args, **options)

        either = choice.either(cast(F, native_if_available), portable, _has_kernels)

        @functools.wraps(native)
        def choose(*args: Any, **options: Any) -> Any:
            avals = map(jax.typeof, jax.tree.leaves(args))
            has_types = any_type or all(map(has_native_type, avals))
            suits = has_types and (not when or when(*args, **options))
            return (either if suits else portable)(*args, **options)

        return cast(F, choose)

    return decorate
