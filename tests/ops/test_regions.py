import numpy as np

import jnd
from cases import call, family_tests, floats, normal, variant_tests
from jnd import contrib
from pixel_references import pixels, sampled

X, TRANS = normal(2, 8, 6, 7), normal(2, 2, 2, 2)
ROIS = floats([[1, 0.2, 2.1, 8.3, 9.8], [0, 5.9, 1.8, 17.2, 6.1]])
TURNED = floats([[1, 6.2, 5.1, 7.3, 4.8, 30], [0, 11.1, 2.3, 5.2, 9.1, -100]])
BINS = (2, 2, 2)  # Two regions of 2 x 2 bins.


def covered(image, start, size, i, j):
    """The pixels that a bin touches."""
    low, high = np.floor(start + size / 2 * [i, j]), np.ceil(start + size / 2 * [i + 1, j + 1])
    return image[:, *map(slice, low.astype(int), high.astype(int))].reshape(len(image), -1)


def maximum(n, i, j):
    start, end = (ROIS[n, 1:] / 2).round().reshape(2, 2)[:, ::-1]
    found = covered(X[int(ROIS[n, 0])], start, end - start + 1, i, j)
    return found.max(1) if found.size else np.zeros(8)


def whole_pixel_region(n, i, j):
    """The channels that a position-sensitive bin reads, and its region's start and size."""
    start, end = ROIS[n, 1:].round().reshape(2, 2)[:, ::-1]
    return X[int(ROIS[n, 0]), 2 * i + j :: 4], start / 2, (end + 1 - start) / 2


def position_sensitive(n, i, j):
    return covered(*whole_pixel_region(n, i, j), i, j).mean(1)


def deformable(shifts, side):
    def value(n, i, j):
        image, start, size = whole_pixel_region(n, i, j)
        corner = start - 0.5 + size * (np.array([i, j]) / 2 + shifts[n, ::-1, i, j])
        points = [corner + size / 2 * k / side for k in np.ndindex(side, side)]
        points = [(y, x) for y, x in points if -0.5 <= y <= 5.5 and -0.5 <= x <= 6.5]
        return np.mean([sampled(image, *p, "nearest") for p in points] or [[0, 0]], 0)

    return pixels(BINS, value)


def bin_mean(image, centre, size, angle, ratio, i, j):
    grid = np.ceil(size / 2).astype(int) if ratio < 0 else np.array([ratio, ratio])
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    within = [np.add([i, j], np.add(k, 0.5) / grid) for k in np.ndindex(*grid)]
    points = [centre + turn @ ((at - 1) * size / 2) for at in within]
    return np.mean(
        [sampled(image, y, x, "nearest") * (-1 <= y <= 6 and -1 <= x <= 7) for y, x in points], 0
    )


def aligned(ratio=-1, shift=0.0, own_channels=False):
    def value(n, i, j):
        start, end = (ROIS[n, 1:] / 2 - shift).reshape(2, 2)[:, ::-1]
        image = X[int(ROIS[n, 0]), slice(2 * i + j, None, 4) if own_channels else slice(None)]
        return bin_mean(image, (start + end) / 2, end - start, 0, ratio, i, j)

    return pixels(BINS, value)


def rotated(n, i, j):
    centre, size = (TURNED[n, 1:5] / 2).reshape(2, 2)[:, ::-1]
    return bin_mean(X[int(TURNED[n, 0])], centre, size, np.radians(TURNED[n, 5]), -1, i, j)


def with_fixed_regions(op, rois, *settings, **options):
    """Finite differences must not move `rois`, which gets no gradient."""

    def pool(x, *trans):
        return op(x, rois, *trans, *settings, **options)

    pool.__name__ = op.__name__
    return pool


def pooling(op, rois, *settings, **options):
    return call(with_fixed_regions(op, rois, *settings, **options), X)


MAXIMA, MEANS, ROTATED = (pixels(BINS, f) for f in (maximum, position_sensitive, rotated))

CASES = [
    call(jnd.ROIPooling, X, ROIS, (2, 2), 0.5).gives(MAXIMA, transforms=False),
    call(contrib.PSROIPooling, X, ROIS, 0.5, 2, 2).gives(MEANS, transforms=False),
    call(contrib.ROIAlign, X, ROIS, (2, 2), 0.5).gives(aligned(), transforms=False),
    call(contrib.RROIAlign, X, TURNED, (2, 2), 0.5).gives(ROTATED, transforms=False),
    call(contrib.DeformablePSROIPooling, X, ROIS, TRANS, 0.5, 2, 2, 2, 2, 2, 0.1).gives(
        deformable(TRANS / 10, 2), transforms=False
    ),
]

VARIANTS = [
    pooling(jnd.ROIPooling, ROIS, (2, 2), 0.5).gives(MAXIMA),
    pooling(contrib.PSROIPooling, ROIS, 0.5, 2, 2).gives(MEANS),
    pooling(contrib.ROIAlign, ROIS, (2, 2), 0.5).gives(aligned()),
    pooling(contrib.ROIAlign, ROIS, (2, 2), 0.5, 2, True, True).gives(aligned(2, 0.5, True)),
    pooling(contrib.ROIAlign, floats([[-1, 0, 0, 3, 3]]), (1, 1), 1).gives(np.zeros((1, 8, 1, 1))),
    pooling(contrib.ROIAlign, ROIS[:0], (2, 2), 0.5).gives(np.zeros((0, 8, 2, 2))),
    pooling(contrib.RROIAlign, TURNED, (2, 2), 0.5).gives(ROTATED),
    pooling(contrib.DeformablePSROIPooling, ROIS, None, 0.5, 2, 2, 2, no_trans=True).gives(
        deformable(0 * TRANS, 1)
    ),
    call(
        with_fixed_regions(contrib.DeformablePSROIPooling, ROIS, 0.5, 2, 2, 2, 2, 2, 0.1), X, TRANS
    ).gives(deformable(TRANS / 10, 2)),
]

REFUSALS = [
    (call(jnd.ROIPooling, X[:1], ROIS, (2, 2), 0.5), jnd.BoundsError, "data has 1 images"),
    (call(contrib.PSROIPooling, X, ROIS, 0.5, 3, 2), jnd.ShapeError, "8 channels, but"),
    (call(contrib.RROIAlign, X, ROIS, (2, 2), 0.5), jnd.ShapeError, r"must be \(regions, 6\)"),
    (call(contrib.ROIAlign, X, ROIS, (2, 2), 0.0), jnd.ArgumentError, "spatial_scale is 0"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)
test_variant = variant_tests(VARIANTS)
