"""Operators on images, which are (height, width, channels) unless an operator says otherwise."""

from jnd._ops.vision.colors import adjust_lighting as adjust_lighting
from jnd._ops.vision.colors import random_brightness as random_brightness
from jnd._ops.vision.colors import random_color_jitter as random_color_jitter
from jnd._ops.vision.colors import random_contrast as random_contrast
from jnd._ops.vision.colors import random_hue as random_hue
from jnd._ops.vision.colors import random_lighting as random_lighting
from jnd._ops.vision.colors import random_saturation as random_saturation
from jnd._ops.vision.images import crop as crop
from jnd._ops.vision.images import flip_left_right as flip_left_right
from jnd._ops.vision.images import flip_top_bottom as flip_top_bottom
from jnd._ops.vision.images import normalize as normalize
from jnd._ops.vision.images import random_flip_left_right as random_flip_left_right
from jnd._ops.vision.images import random_flip_top_bottom as random_flip_top_bottom
from jnd._ops.vision.images import resize as resize
from jnd._ops.vision.images import to_tensor as to_tensor
