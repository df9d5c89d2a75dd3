"""Every operator and the training steps, compiled for an H100 as the checked programs that run.

pip install ".[cuda,test]"
JAX_PLATFORMS=cpu pytest -m large -s tests/devices/test_h100.py
"""

import re

import jax
import numpy as np
import pytest

import jnd
from cases import all_cases, results_of, to_jnd
from devices import h100
from jnd import nn

pytestmark = pytest.mark.large
pytest.importorskip("jax_plugins.xla_cuda13")


def require_fit_for_a_gpu(program):
    text = program.as_text()
    assert not re.findall(r'custom_call_target="(jnd_|\w*callback|lapack)', text)
    # Libraries and Triton take float32 as TF32 unless they are told otherwise.
    products = re.findall(r"= \(?f32\[.*(?: dot\(|__cublas\$(?!triangular)|__cudnn\$conv).*", text)
    assert [line for line in products if "highest" not in line.lower()] == []


@pytest.mark.parametrize(
    "case", [case for case in all_cases() if case.transforms and case.arrays], ids=str
)
def test_an_operator_and_its_gradient(case):
    def total(first, *others):
        results = case(first, *others)
        return sum(x.astype("float32").sum() for x in results_of(results)), results

    has_gradient = case.grad is not False and case.arrays[0].dtype.kind == "f"
    function = jnd.grad(total, has_aux=True) if has_gradient else lambda *arrays: case(*arrays)
    (program,) = h100.programs(jnd.jit(function), *map(to_jnd, case.arrays))
    require_fit_for_a_gpu(program)


def step_programs(net, *inputs, count=1):
    """The programs of a lazy Adam step."""
    optimizer, key = jnd.optim.adam(), jax.random.key(0)
    params = jax.eval_shape(net.init, key, *inputs)

    @jnd.jit(donate_argnums=(0, 1))
    def step(params, state, key, *inputs):
        def loss(params):
            outputs, statistics = net.train(params, key, *inputs)
            return outputs.square().sum(), statistics

        grads, statistics = jnd.grad(loss, has_aux=True, stype=net.stypes(params))(params)
        params, state = optimizer.update(params, grads, state)
        return params | statistics, state

    state = jax.eval_shape(optimizer.init, params)
    programs = h100.programs(step, params, state, key, *inputs, count=count)
    for program in programs:
        require_fit_for_a_gpu(program)
    return programs


def training_step(net, *inputs):
    """The launches and the working memory of a step, which are printed too."""
    programs = step_programs(net, *inputs)
    assert not any(map(h100.host_waits, programs))
    launches = [len(h100.launches(program)) for program in programs]
    working = max(program.memory_analysis().temp_size_in_bytes for program in programs)
    print(f"\n{launches} launches, {working / 1e6:.0f} MB of work space")
    return sum(launches), working


ROWS, WIDTH, BATCH = 10**8, 16, 2048


def tables(features, bag, rows=ROWS):
    ids = {f"f{i}": jnd.zeros((BATCH, bag), dtype="int32") for i in range(features)}
    return nn.Tables(dict.fromkeys(ids, rows // features), WIDTH), ids


@pytest.mark.parametrize(
    ("features", "bag"), [(1, 1), (26, 1), (100, 1), (26, 20), (100, 5), (300, 3)]
)
def test_a_step_through_tables(features, bag):
    launches, working = training_step(*tables(features, bag))
    assert working < ROWS * WIDTH * 4 / 10
    assert launches <= 30


@pytest.mark.parametrize(("features", "bag"), [(26, 1), (100, 1), (100, 5)])
def test_the_bytes_of_a_step_through_tables(features, bag):
    """The model counts a whole table for each read or write, so two heights cancel that out."""
    short, tall = (
        sum(map(h100.bytes_accessed, step_programs(*tables(features, bag, rows))))
        for rows in (26 * 10**6, 52 * 10**6)
    )
    # Each id is read, and its row is looked up. Then that and two states are read and written.
    least = BATCH * features * bag * 4 * (1 + 7 * WIDTH)
    print(f"\n{(2 * short - tall) / 1e6:.0f} MB, where {least / 1e6:.0f} MB are needed")
    assert least < 2 * short - tall < 4 * least


def test_a_step_through_a_table_on_four_devices():
    checks, work = step_programs(*tables(4, 1), count=4)
    assert "all-to-all" in work.as_text()
    assert work.memory_analysis().temp_size_in_bytes < ROWS * WIDTH * 4 / 1000
    # The loops over the rounds of the lookup and of the update.
    assert (len(h100.host_waits(checks)), len(h100.host_waits(work))) == (0, 2)


@pytest.mark.parametrize(
    "layer", [nn.GCNConv(256), nn.SAGEConv(256), nn.GATConv(64, 4)], ids=lambda x: type(x).__name__
)
def test_a_step_through_a_graph_layer(layer):
    nodes, edges, width = 10**5, 2**24, 256
    graph = jax.eval_shape(lambda: jnd.sparse.zeros("csr", (nodes, nodes)).with_capacity(edges))
    _, working = training_step(layer, graph, jax.eval_shape(lambda: jnd.zeros((nodes, width))))
    assert working < edges * width * 4 / 4


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (
            [nn.Conv2D(32, 3), nn.BatchNorm(), nn.MaxPool2D(3, 2), nn.Conv2D(32, 3, groups=32)],
            (8, 3, 32, 32),
        ),
        ([nn.LSTM(64), nn.LayerNorm(), nn.Dropout(0.1), nn.Dense(8)], (20, 8, 32)),
    ],
    ids=["convolutional", "recurrent"],
)
def test_a_step_through_dense_layers(layers, shape):
    training_step(nn.Sequential(*layers), jnd.array(np.zeros(shape)))
