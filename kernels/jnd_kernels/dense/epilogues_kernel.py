"""The inner loop of an `Epilogue`, for kernels."""

from typing import Any

from jnd_kernels.native.lowlevel import jit
from jnd_kernels.native.vectors import Code, Value, staged


@jit
def checked(epilogue: Any, out: Any) -> Any:
    """The operands of `epilogue`, if they fit the result `out`."""
    factors, residual = epilogue
    if factors.size not in (0, 3 * out.shape[-1] + 2) or residual.size not in (0, out.size):
        raise IndexError
    return factors, residual.ravel(), out.ravel()


@staged
def finish(code: Code, epilogue: Any, top: Any, rows: Any, left: Any, width: Any) -> None:
    """Apply a `checked` epilogue to a block of its result, which has a row for each position."""
    factors, residual, out = epilogue
    channels, full = factors.size // 3, code.full_lanes(out)
    middle = left + width // full * full

    def apply(start: Value, column: Value, lanes: int, has_residual: bool) -> None:
        offset, scale, shift = (factors.load(i * channels + column, lanes) for i in range(3))
        y = (out.load(start + column, lanes) + offset) * scale + shift
        y = y + residual.load(start + column, lanes) if has_residual else y
        out[start + column] = code.minimum(code.maximum(y, low), high)

    with code.when(factors.size > 0):
        low, high = factors[3 * channels], factors[3 * channels + 1]
        for has_residual in code.either(residual.size > 0):
            for row in code.range(top, top + rows):
                for column in code.range(left, middle, full):
                    apply(row * channels, column, full, has_residual)
                for column in code.range(middle, left + width):
                    apply(row * channels, column, 1, has_residual)
