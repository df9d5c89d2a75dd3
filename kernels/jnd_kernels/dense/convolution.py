"""Convolution and its two gradients, each as a native kernel and in portable JAX.

Data is (batch, *spatial, channel), and a weight is (filter, channel in its group, *kernel). On a
CPU, XLA reaches half the speed of a matrix product at best, and a fiftieth for some groups and
gradients, so large layers run on a native kernel.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jnd_kernels.choice import either, options_of
from jnd_kernels.dense import channelwise, epilogues, winograd
from jnd_kernels.dense.epilogues import Epilogue
from jnd_kernels.dense.transposing import transposed
from jnd_kernels.dense.windows import (
    Phases,
    Sizes,
    Slide,
    counts,
    is_small,
    kernel_size,
    padded,
    taps,
    taps_transposed,
    unfold,
)
from jnd_kernels.meshes import mesh_of
from jnd_kernels.native import dispatch
from jnd_kernels.pullback import with_pullback

Product = Callable[..., jax.Array]

# A layer with fewer multiplications takes XLA too little time to be worth loading Numba for.
MIN_NATIVE_WORK = 1 << 21
_LINE = 16  # The float32 elements in a cache line.


class Layer(NamedTuple):
    """A convolution, with the shapes of its data and its weight."""

    window: tuple[Slide, ...]
    data: Sizes
    weight: Sizes

    @property
    def groups(self) -> int:
        """The number of groups that the channels and the filters fall into."""
        return self.data[-1] // self.weight[1]

    @property
    def positions(self) -> Sizes:
        """The shape of the result, without its last axis of filters."""
        return (self.data[0], *counts(self.window, self.data))

    @property
    def is_depthwise(self) -> bool:
        """Whether each channel has one small filter of its own."""
        return self.groups == self.data[-1] == self.weight[0] and is_small(self.window)

    @property
    def is_pointwise(self) -> bool:
        """Whether it is a plain matrix product at each position."""
        return kernel_size(self.window) == self.groups == 1

    @property
    def suits_slices(self) -> bool:
        """Whether a CPU is faster with slices of the data than with a convolution.

        That holds for a depthwise layer, and for a matrix product with patches that are the data
        itself, or cost less than reordering the weight.
        """
        is_cheap = kernel_size(self.window) == 1 or 4 * math.prod(self.positions) <= self.weight[0]
        return self.is_depthwise or (is_cheap and self.groups == 1 and is_small(self.window))


def convolve(x: jax.Array, w: jax.Array, layer: Layer) -> jax.Array:
    """Cross-correlate `x` with `w`."""

    def pullback(cotangent: jax.Array, x: jax.Array, w: jax.Array) -> list[jax.Array]:
        return [
            _data_gradient(cotangent, w, layer=layer),
            weight_gradient(x, cotangent, layer=layer),
        ]

    return with_pullback(functools.partial(forward, layer=layer), pullback, x, w)


def deconvolve(y: jax.Array, w: jax.Array, layer: Layer) -> jax.Array:
    """The transpose of `convolve`."""

    def pullback(cotangent: jax.Array, y: jax.Array, w: jax.Array) -> list[jax.Array]:
        return [forward(cotangent, w, layer=layer), weight_gradient(cotangent, y, layer=layer)]

    return with_pullback(functools.partial(_data_gradient, layer=layer), pullback, y, w)


def _xla_forward(x: jax.Array, w: jax.Array, *, layer: Layer) -> jax.Array:
    window = layer.window
    spatial = "DHW"[-len(window) :]
    return lax.conv_general_dilated(
        x,
        jnp.moveaxis(w, (0, 1), (-1, -2)),
        window_strides=[slide.stride for slide in window],
        padding=[(slide.before, slide.after) for slide in window],
        rhs_dilation=[slide.dilate for slide in window],
        dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
        feature_group_count=layer.groups,
    )


def _by_tap(w: jax.Array) -> jax.Array:
    """A depthwise weight, with a row for each element of the kernel."""
    return w.reshape(len(w), -1).T


def _sliced_forward(x: jax.Array, w: jax.Array, *, layer: Layer) -> jax.Array:
    if layer.is_depthwise:
        return functools.reduce(jnp.add, map(jnp.multiply, taps(x, layer.window), _by_tap(w)))
    if kernel_size(layer.window) == 1:  # In this form, XLA reads the weight as it lies.
        return jnp.einsum("...c,fc->...f", taps(x, layer.window)[0], lax.collapse(w, 1))
    return jnp.tensordot(unfold(x, layer.window), lax.collapse(w, 2), ((-1, -2), (1, 2)))


def _derived_data_gradient(forward: Product, y: jax.Array, w: jax.Array, layer: Layer) -> jax.Array:
    like = jnp.zeros_like(y, shape=layer.data)
    gradient: jax.Array = jax.vjp(lambda x: forward(x, w, layer=layer), like)[1](y)[0]
    return gradient


def _derived_weight_gradient(
    forward: Product, x: jax.Array, y: jax.Array, layer: Layer
) -> jax.Array:
    like = jnp.zeros_like(y, shape=layer.weight)
    gradient: jax.Array = jax.vjp(lambda w: forward(x, w, layer=layer), like)[1](y)[0]
    return gradient


def _xla_data_gradient(y: jax.Array, w: jax.Array, *, layer: Layer) -> jax.Array:
    return _derived_data_gradient(_xla_forward, y, w, layer)


def _sliced_data_gradient(y: jax.Array, w: jax.Array, *, layer: Layer) -> jax.Array:
    if layer.is_depthwise:
        return taps_transposed([y], layer.window, layer.data, lambda k, y: y * _by_tap(w)[k])
    return _derived_data_gradient(_sliced_forward, y, w, layer)


def _xla_weight_gradient(x: jax.Array, y: jax.Array, *, layer: Layer) -> jax.Array:
    return _derived_weight_gradient(_xla_forward, x, y, layer)


def _sliced_weight_gradient(x: jax.Array, y: jax.Array, *, layer: Layer) -> jax.Array:
    return _derived_weight_gradient(_sliced_forward, x, y, layer)


def _portable(by_xla: Product, by_slices: Product) -> Product:
    """A product in plain JAX: by slices where those suit the layer on a CPU, and else by XLA.

    The slices also serve `vmap` and `jvp`, where `either` cannot choose. They are passable on an
    accelerator, whereas XLA's grouped convolution is very slow on a CPU.
    """
    by_platform = either(by_xla, by_slices, on=lambda target: target.platforms != ("cpu",))

    def portable(a: jax.Array, b: jax.Array, *, layer: Layer) -> jax.Array:
        if layer.is_pointwise:
            return by_slices(a, b, layer=layer)
        return (by_platform if layer.suits_slices else by_xla)(a, b, layer=layer)

    return portable


_portable_forward = _portable(_xla_forward, _sliced_forward)
_portable_data_gradient = _portable(_xla_data_gradient, _sliced_data_gradient)
_portable_weight_gradient = _portable(_xla_weight_gradient, _sliced_weight_gradient)


def _finished_forward(
    x: jax.Array, w: jax.Array, then: Epilogue | None, *, layer: Layer
) -> jax.Array:
    y = _portable_forward(x, w, layer=layer)
    return y if then is None else then.applied(y)


def _is_large(*arrays: Any, layer: Layer) -> bool:
    """Whether the kernel pays, and can address the data. It cannot be split between devices."""
    sizes = [
        s.padded(n) + s.span + 2 * s.stride
        for s, n in zip(layer.window, layer.data[1:], strict=False)
    ]
    reach = layer.data[0] * math.prod(sizes) * max(layer.data[-1], layer.weight[0])
    return (
        math.prod(layer.positions) * math.prod(layer.weight) >= MIN_NATIVE_WORK
        and max(reach, math.prod(layer.weight)) < 2**31
        and dispatch.are_filled_floats(*arrays[:2])
        and ((mesh := mesh_of(arrays)) is None or mesh.size == 1)
    )


def _offsets(shape: Sizes, sizes: Sequence[int], steps: Sequence[int]) -> jax.Array:
    """The flat positions, in an array of `shape`, of a grid with these sizes and steps."""
    grids = jnp.indices(sizes, np.int32, sparse=True)
    moves = [step * math.prod(shape[axis + 1 :]) for axis, step in enumerate(steps)]
    return functools.reduce(jnp.add, map(jnp.multiply, grids, moves)).ravel()


def _patches(x: jax.Array, layer: Layer) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Padded data, where its windows start, and where each kernel element lies in a window."""
    x, window = padded(x, layer.window), layer.window
    starts = _offsets(x.shape, layer.positions, [1, *(slide.stride for slide in window)])
    return x, starts, _offsets(x.shape, [1, *layer.weight[2:]], [1, *(s.dilate for s in window)])


def _terms(elements: ArrayLike, channels: int, step: int, block: int) -> jax.Array:
    """Offsets for all kernel `elements` of `block` channels, then of the next, and so on."""
    by_channel = step * jnp.arange(channels, dtype=np.int32).reshape(-1, 1, block)
    return (by_channel + jnp.asarray(elements, np.int32)[:, np.newaxis]).ravel()


def _block(channels: int) -> int:
    """In such blocks, a sum uses whole cache lines of both the data and the weight."""
    return math.gcd(channels, _LINE) if channels > _LINE else channels


def _product(shape: Sizes, *operands: Any, epilogue: Epilogue | None = None) -> jax.Array:
    """Run the kernel. Operands keep their axes: XLA is slow to compute into a reshaped array."""
    result = jax.ShapeDtypeStruct(shape, operands[0].dtype)
    operands = *operands, epilogues.operands(epilogue, shape, result.dtype)
    kernel = "jnd_kernels.dense.convolution_kernel:product"
    product: jax.Array = dispatch.call(kernel, [result], *operands)[0]
    return product


@dispatch.replaces(_finished_forward, when=_is_large)
def _dense_forward(x: jax.Array, w: jax.Array, then: Epilogue | None, *, layer: Layer) -> jax.Array:
    shape = (*layer.positions, len(w))
    if winograd.suits(*layer, x.dtype):
        return winograd.correlate(x, w, layer.window, shape, epilogue=then)
    (x, starts, elements), channels = _patches(x, layer), w.shape[1]
    size, block = len(elements), _block(channels)
    right = (
        w,
        _terms(np.arange(size), channels, size, block),
        channels * size,
        w.size // layer.groups,
    )
    columns = _terms(elements, channels, 1, block)
    return _product(shape, x, starts, columns, right, layer.groups, epilogue=then)


def _has_native_data_gradient(*arrays: Any, layer: Layer) -> bool:
    has_few_phases = is_small([Slide(1, slide.stride) for slide in layer.window])
    return has_few_phases and _is_large(*arrays, layer=layer)


@dispatch.replaces(_portable_data_gradient, when=_has_native_data_gradient)
def _dense_data_gradient(y: jax.Array, w: jax.Array, *, layer: Layer) -> jax.Array:
    if winograd.suits(*layer, y.dtype):
        return winograd.correlate(y, w, layer.window, layer.data, backward=True)
    phases = Phases(layer.window, layer.data)
    y, filters = padded(y, phases.margins), len(w) // layer.groups
    rows = _offsets(y.shape, phases.shape[:-1], [1] * (y.ndim - 1))
    size, block = kernel_size(layer.window), _block(filters)

    def total(slice_starts: dict[int, list[int]]) -> jax.Array:
        starts = np.ravel_multi_index(tuple(np.transpose(list(slice_starts.values()))), y.shape)
        terms = _terms(np.array(list(slice_starts)), filters, w.size // len(w), block)
        columns, right = _terms(starts, filters, 1, block), (w, terms, size, w.size // layer.groups)
        return _product(phases.shape, y, rows, columns, right, layer.groups)

    return phases.interleaved(total, y.dtype)


@dispatch.replaces(_portable_weight_gradient, when=_is_large)
def _dense_weight_gradient(x: jax.Array, y: jax.Array, *, layer: Layer) -> jax.Array:
    if winograd.suits(*layer, x.dtype):
        return transposed(winograd.weight_gradient(x, y, layer.window)).reshape(layer.weight)
    x, starts, elements = _patches(x, layer)
    filters, channels, *kernel = layer.weight
    places = filters * jnp.arange(len(starts), dtype=np.int32)
    if layer.is_pointwise:  # With the factors swapped, the result needs no transpose.
        rows, shape = jnp.arange(filters, dtype=np.int32), (*kernel, filters, channels)
        return _product(shape, y, rows, places, (x, starts, 1, 0), 1).reshape(layer.weight)
    rows = _terms(elements, channels, 1, block=channels)
    right = y, places, 1, filters // layer.groups
    sums = _product((*kernel, channels, filters), x, rows, starts, right, layer.groups)
    return transposed(lax.collapse(sums, 0, -2)).reshape(layer.weight)


def _suits_depthwise_kernels(*arrays: Any, layer: Layer) -> bool:
    return channelwise.suits_kernels(layer.window, layer.data, *arrays[:2])


@dispatch.replaces(_finished_forward, when=_suits_depthwise_kernels)
def _depthwise_forward(
    x: jax.Array, w: jax.Array, then: Epilogue | None, *, layer: Layer
) -> jax.Array:
    table, shape = channelwise.inputs_read(layer.window, layer.data), (*layer.positions, len(w))
    finishing = epilogues.operands(then, shape, x.dtype)
    return channelwise.run("weighted_sums", shape, table, x, _by_tap(w), finishing)


@dispatch.replaces(_portable_data_gradient, when=_suits_depthwise_kernels)
def _depthwise_data_gradient(y: jax.Array, w: jax.Array, *, layer: Layer) -> jax.Array:
    table = channelwise.outputs_reached(layer.window, layer.data)
    nothing = epilogues.operands(None, layer.data, y.dtype)
    return channelwise.run("weighted_sums", layer.data, table, y, _by_tap(w), nothing)


@dispatch.replaces(_portable_weight_gradient, when=_suits_depthwise_kernels)
def _depthwise_weight_gradient(x: jax.Array, y: jax.Array, *, layer: Layer) -> jax.Array:
    table = channelwise.inputs_read(layer.window, layer.data)
    sums = channelwise.run("weight_gradient", (table.shape[1], y.shape[-1]), table, x, y)
    return sums.T.reshape(layer.weight)


def forward(x: jax.Array, w: jax.Array, then: Epilogue | None = None, *, layer: Layer) -> jax.Array:
    """`convolve` and `then` an epilogue, with the gradient that JAX derives."""
    return (_depthwise_forward if layer.is_depthwise else _dense_forward)(x, w, then, layer=layer)


def native_layer(eqn: Any) -> Layer | None:
    """The layer, if a jaxpr equation is a `forward` that has a kernel and no epilogue yet."""
    options = options_of(eqn, _finished_forward)
    return options["layer"] if options and len(eqn.invars) == 2 else None


def _data_gradient(y: jax.Array, w: jax.Array, *, layer: Layer) -> jax.Array:
    gradient = _depthwise_data_gradient if layer.is_depthwise else _dense_data_gradient
    return gradient(y, w, layer=layer)


def weight_gradient(x: jax.Array, y: jax.Array, *, layer: Layer) -> jax.Array:
    """The gradient of `convolve` for its weight, where `y` is the cotangent."""
    gradient = _depthwise_weight_gradient if layer.is_depthwise else _dense_weight_gradient
    return gradient(x, y, layer=layer)
