"""Samplers. Each takes `key=`, or else draws from the stream that `seed` restarts."""

from jnd._keys import seed as seed
from jnd._ops.random.samplers import normal as normal
from jnd._ops.random.samplers import uniform as uniform
