"""Sparse arrays, and the operators that have rules for them."""

from jnd._ops.arithmetic import ElementWiseSum as ElementWiseSum
from jnd._ops.arithmetic import add as add
from jnd._ops.arithmetic import add_n as add_n
from jnd._ops.arithmetic import broadcast_add as broadcast_add
from jnd._ops.arithmetic import broadcast_div as broadcast_div
from jnd._ops.arithmetic import broadcast_minus as broadcast_minus
from jnd._ops.arithmetic import broadcast_mul as broadcast_mul
from jnd._ops.arithmetic import broadcast_plus as broadcast_plus
from jnd._ops.arithmetic import broadcast_sub as broadcast_sub
from jnd._ops.arithmetic import divide as divide
from jnd._ops.arithmetic import elemwise_add as elemwise_add
from jnd._ops.arithmetic import elemwise_div as elemwise_div
from jnd._ops.arithmetic import elemwise_mul as elemwise_mul
from jnd._ops.arithmetic import elemwise_sub as elemwise_sub
from jnd._ops.arithmetic import multiply as multiply
from jnd._ops.arithmetic import subtract as subtract
from jnd._ops.products import dot as dot
from jnd._ops.reductions import mean as mean
from jnd._ops.reductions import sum as sum
from jnd.sparse._arrays import BaseSparseNDArray as BaseSparseNDArray
from jnd.sparse._arrays import CSRNDArray as CSRNDArray
from jnd.sparse._arrays import RowSparseNDArray as RowSparseNDArray
