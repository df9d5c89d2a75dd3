"""Reading images between their pixels, one point at a time, for the vision operators' tests."""

import numpy as np
from scipy import ndimage


def sampled(image, y, x, mode="grid-constant"):
    """Each channel at (y, x). Beyond the edge lie zeros, or with "nearest" the edge's pixels."""
    planes = image.astype(float)
    return np.array([ndimage.map_coordinates(p, [[y], [x]], order=1, mode=mode)[0] for p in planes])


def pixels(shape, value):
    """A (batch, channels, height, width) array of `value(image, row, column)`."""
    values = [value(*at) for at in np.ndindex(*shape)]
    return np.moveaxis(np.reshape(values, (*shape, -1)), -1, 1).astype(float)
