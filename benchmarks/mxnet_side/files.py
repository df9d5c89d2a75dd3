"""MXNet's loading of checkpoints."""

from mxnet import nd

from benchmarks.timing import Work


def load(path):
    return Work(lambda: nd.load(path), lambda arrays: [arrays[0], arrays[-1]])
