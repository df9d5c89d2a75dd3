"""Data files, batches and checkpoints."""

from jnd._files.batching import batches as batches
from jnd._files.checkpoints import load_tree as load_tree
from jnd._files.checkpoints import save_tree as save_tree
from jnd._files.libsvm import read_libsvm as read_libsvm
from jnd._files.libsvm import stream_libsvm as stream_libsvm
from jnd._files.libsvm import write_libsvm as write_libsvm
from jnd._files.matrix_market import read_matrix_market as read_matrix_market
from jnd._files.matrix_market import write_matrix_market as write_matrix_market
