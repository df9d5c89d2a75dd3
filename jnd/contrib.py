"""MXNet's `contrib` operators."""

from jnd._ops.nn.linear import div_sqrt_dim as div_sqrt_dim
from jnd._ops.nn.linear import interleaved_matmul_encdec_qk as interleaved_matmul_encdec_qk
from jnd._ops.nn.linear import interleaved_matmul_encdec_valatt as interleaved_matmul_encdec_valatt
from jnd._ops.nn.linear import interleaved_matmul_selfatt_qk as interleaved_matmul_selfatt_qk
from jnd._ops.nn.linear import (
    interleaved_matmul_selfatt_valatt as interleaved_matmul_selfatt_valatt,
)
from jnd._ops.nn.normalization import BatchNormWithReLU as BatchNormWithReLU
from jnd._ops.nn.normalization import SyncBatchNorm as SyncBatchNorm
