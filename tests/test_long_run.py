"""Training goes on unharmed after bad batches, which are caught and skipped."""

import numpy as np
import psutil
import pytest

import jnd

ROWS = 1000


def loss(table, ids, targets):
    return jnd.square(jnd.Embedding(ids, table).sum(axis=1) - targets).mean()


@pytest.mark.parametrize(
    ("steps", "period"), [(400, 20), pytest.param(100_000, 1000, marks=pytest.mark.large)]
)
@pytest.mark.usefixtures("on_cpu")
def test_bad_batches_leave_no_trace(steps, period, compiles):
    rng = np.random.default_rng(0)
    batches = [
        (jnd.array(rng.integers(ROWS, size=32), dtype="int32"), jnd.array(rng.normal(size=32)))
        for _ in range(50)
    ]
    bad = batches[0][0].at[5].set(ROWS), batches[0][1]
    optimizer = jnd.optim.adam(lr=0.01)

    @jnd.jit(donate_argnums=(0, 1))
    def step(table, state, ids, targets):
        gradient = jnd.grad(loss, stype="row_sparse")(table, ids, targets)
        return optimizer.update(table, gradient, state)

    def train(with_bad_batches):
        table = jnd.ones((ROWS, 8))
        state = optimizer.init(table)
        for i in range(steps):
            if with_bad_batches and i % period == 0:
                with pytest.raises(jnd.BoundsError, match=rf"data\[5\] is {ROWS}"):
                    step(table, state, *bad)
            table, state = step(table, state, *batches[i % len(batches)])
        return table.asnumpy()

    clean = train(with_bad_batches=False)
    compiles.clear()
    memory = psutil.Process().memory_info().rss
    np.testing.assert_array_equal(train(with_bad_batches=True), clean)
    assert not np.any(clean[batches[0][0].asnumpy()] == 1)
    assert compiles == []
    assert psutil.Process().memory_info().rss - memory < 2**23
