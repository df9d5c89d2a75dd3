import numpy as np

import jnd
from cases import call, family_tests, floats, normal, uniform, variant_tests
from jnd import contrib
from pixel_references import pixels, sampled

X, OTHER, SMALL = normal(2, 2, 4, 5), normal(2, 2, 4, 5, seed=1), normal(2, 2, 2, 3)
GRID, LOC, FLOW = uniform(2, 2, 3, 2, low=-1.4, high=1.4), normal(2, 6) / 2, normal(2, 2, 3, 4)
W, B, OFFSET, MASK = normal(3, 2, 1, 2), normal(3), normal(2, 4, 4, 4), uniform(2, 2, 4, 4)
TENT = floats(np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16)[None, None].repeat(2, 0)


def affine(loc, height, width):
    ys, xs = np.linspace(-1, 1, height), np.linspace(-1, 1, width)
    return pixels((2, height, width), lambda n, i, j: loc[n].reshape(2, 3) @ [xs[j], ys[i], 1])


def warped(x, grid):
    def value(n, i, j):
        column, row = (grid[n, :, i, j] + 1) * [4, 3] / 2
        return sampled(x[n], row, column)

    return pixels((2, *grid.shape[2:]), value)


def resized(x, height, width, corners=True):
    ys, xs = (
        np.linspace(0, old - 1, new) if corners else (np.arange(new) + 0.5) * old / new - 0.5
        for old, new in zip(x.shape[2:], (height, width), strict=True)
    )
    return pixels((2, height, width), lambda n, i, j: sampled(x[n], ys[i], xs[j], "nearest"))


def enlarged(x, scale):
    return np.kron(x, np.ones((scale, scale)))


def correlated(a, b, kernel, reach, stride1, stride2, pad, multiply=True):
    a, b = (np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) for x in (a, b))
    ys, xs = (range(reach, size - reach - kernel + 1, stride1) for size in a.shape[2:])
    moves = stride2 * np.arange(-(reach // stride2), reach // stride2 + 1)

    def compare(n, y, x, dy, dx):
        p = a[n, :, y : y + kernel, x : x + kernel]
        q = b[n, :, y + dy : y + dy + kernel, x + dx : x + dx + kernel]
        return np.mean(p * q if multiply else abs(p - q))

    return pixels(
        (2, len(ys), len(xs)),
        lambda n, i, j: [compare(n, ys[i], xs[j], dy, dx) for dy in moves for dx in moves],
    )


def deformed(offset, mask=None, stride=1, pad=0):
    """X under W and B, where `offset` has one group for all channels, or one for each."""
    moves = offset.reshape(2, -1, 2, 2, *offset.shape[2:])

    def value(n, i, j):
        total = B.astype(float)
        for channel, tap in np.ndindex(2, 2):
            dy, dx = moves[n, channel % moves.shape[1], tap, :, i, j]
            y, x = i * stride - pad + dy, j * stride - pad + tap + dx
            if mask is None:
                pixel = sampled(X[n], y, x, "nearest") * (0 <= y < 4 and 0 <= x < 5)
            else:
                pixel = sampled(X[n], y, x) * mask[n, tap, i, j]
            total = total + W[:, channel, 0, tap] * pixel[channel]
        return total

    return pixels((2, *offset.shape[2:]), value)


MODULATED = call(contrib.ModulatedDeformableConvolution, X, OFFSET, MASK, W, B, (1, 2))
TWO_GROUPS = normal(2, 8, 3, 3)

CASES = [
    call(jnd.GridGenerator, LOC, "affine", (3, 2)).gives(affine(LOC, 3, 2), transforms=False),
    call(jnd.BilinearSampler, X, GRID).gives(warped),
    call(jnd.SpatialTransformer, X, LOC, (2, 3)).gives(
        warped(X, affine(LOC, 2, 3)), transforms=False
    ),
    call(jnd.Crop, X, SMALL, center_crop=True).gives(X[..., 1:3, 1:4], transforms=False),
    call(jnd.UpSampling, X, scale=2, sample_type="nearest").gives(enlarged(X, 2)),
    call(contrib.BilinearResize2D, X, height=3, width=7).gives(resized(X, 3, 7)),
    call(jnd.Correlation, X, OTHER, 1, 1, 1, 1, 1).gives(correlated, transforms=False),
    call(contrib.DeformableConvolution, X, OFFSET, W, B, (1, 2)).gives(
        deformed(OFFSET), transforms=False
    ),
    MODULATED.gives(deformed(OFFSET, MASK), transforms=False),
]

VARIANTS = [
    call(contrib.BilinearResize2D, X, height=40, width=1).gives(resized(X, 40, 1)),
    call(jnd.GridGenerator, FLOW, "warp").gives(
        pixels((2, 3, 4), lambda n, i, j: np.add(FLOW[n, :, i, j], [j, i]) / [1.5, 1] - 1)
    ),
    call(jnd.SpatialTransformer, X, LOC, (2, 3)).gives(warped(X, affine(LOC, 2, 3))),
    call(jnd.Crop, X, offset=(2, 0), h_w=(2, 3)).gives(X[..., 2:, :3]),
    call(jnd.UpSampling, SMALL, enlarged(SMALL, 2), scale=2, sample_type="nearest").gives(
        np.tile(enlarged(SMALL, 2), (1, 2, 1, 1))
    ),
    call(jnd.UpSampling, X, OTHER, scale=3, sample_type="nearest", multi_input_mode="sum").gives(
        enlarged(X + OTHER, 3)
    ),
    call(jnd.UpSampling, X, TENT, scale=2, sample_type="bilinear").gives(
        pixels((2, 8, 10), lambda n, i, j: sampled(X[n], i / 2 - 0.25, j / 2 - 0.25))
    ),
    call(contrib.BilinearResize2D, X, SMALL, mode="like").gives(resized(X, 2, 3)),
    call(contrib.BilinearResize2D, X, mode="to_odd_up").gives(resized(X, 5, 5)),
    call(contrib.BilinearResize2D, X, None, 1, 1, 2.0, 2.0, "odd_scale").gives(resized(X, 8, 9)),
    call(contrib.BilinearResize2D, X, None, 9, 2, align_corners=False).gives(
        resized(X, 9, 2, corners=False)
    ),
    call(jnd.Correlation, X, OTHER, 3, 2, 2, 2, 3).gives(correlated),
    call(jnd.Correlation, X, OTHER, 1, 1, 1, 1, 0, False).gives(correlated),
    call(
        contrib.DeformableConvolution, X, TWO_GROUPS, W, B, (1, 2), (2, 2), (), (1, 1), 3, 1, 2
    ).gives(deformed(TWO_GROUPS, None, 2, 1)),
    MODULATED.gives(deformed(OFFSET, MASK)),
]

REFUSALS = [
    (call(jnd.GridGenerator, LOC, "affine"), jnd.ArgumentError, "target_shape is"),
    (call(jnd.BilinearSampler, X, GRID[:1]), jnd.ShapeError, r"must be \(2, 2, height, width\)"),
    (call(jnd.Crop, X, offset=(3, 0), h_w=(2, 2)), jnd.BoundsError, "rows 3:5"),
    (call(jnd.UpSampling, X, SMALL, scale=2, sample_type="nearest"), jnd.ShapeError, "no whole"),
    (call(contrib.BilinearResize2D, X, height=0), jnd.ArgumentError, "height is 0"),
    (call(jnd.Correlation, X, OTHER, 1, 2), jnd.ShapeError, "span 5 pixels"),
    (call(contrib.DeformableConvolution, X, MASK, W, B, (1, 2)), jnd.ShapeError, "offset has"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)
test_variant = variant_tests(VARIANTS)
