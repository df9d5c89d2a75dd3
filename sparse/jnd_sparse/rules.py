"""The formulas of the update rules, as MXNet defines them.

Each is written against `xp`, which is `jax.numpy` or the vector code of a CPU kernel. It takes
the hyper-parameters `h`, the gradient and the tables, and returns the new tables.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Rule:
    """A way to update a weight and its `states` from a gradient.

    `defaults` names the hyper-parameters besides `lr`. A rule with a `row_mean` keeps its states
    per row, in shape (rows, 1), and `step` gets the mean of that function over each row too.
    """

    name: str
    step: Callable[..., tuple[Any, ...]]
    states: int
    defaults: Mapping[str, float]
    row_mean: Callable[..., Any] | None = None

    @property
    def hyper_names(self) -> tuple[str, ...]:
        return ("lr", *self.defaults)

    def __reduce__(self) -> str:
        """Rules are told apart by identity, so a copy is the constant of this module."""
        return self.name.upper()


def _clip(xp: Any, h: Any, grad: Any) -> Any:
    bound = xp.where(h.clip_gradient < 0, float("inf"), h.clip_gradient)
    return xp.maximum(xp.minimum(grad, bound), -bound)


def _scaled(xp: Any, h: Any, grad: Any) -> Any:
    return _clip(xp, h, h.rescale_grad * grad)


def _scaled_square(xp: Any, h: Any, grad: Any) -> Any:
    grad = _scaled(xp, h, grad)
    return grad * grad


def _sgd(xp: Any, h: Any, grad: Any, weight: Any) -> tuple[Any, ...]:
    return ((1 - h.lr * h.wd) * weight - h.lr * _scaled(xp, h, grad),)


def _momentum(xp: Any, h: Any, grad: Any, weight: Any, mom: Any) -> tuple[Any, ...]:
    mom = h.momentum * mom - h.lr * h.wd * weight - h.lr * _scaled(xp, h, grad)
    return weight + mom, mom


def _adam(xp: Any, h: Any, grad: Any, weight: Any, mean: Any, var: Any) -> tuple[Any, ...]:
    # Unlike SGD, Adam clips after it has added the weight decay.
    grad = _clip(xp, h, h.rescale_grad * grad + h.wd * weight)
    mean = h.beta1 * mean + (1 - h.beta1) * grad
    var = h.beta2 * var + (1 - h.beta2) * grad * grad
    return weight - h.lr * mean / (xp.sqrt(var) + h.epsilon), mean, var


def _group_adagrad(
    xp: Any, h: Any, grad: Any, weight: Any, history: Any, square: Any
) -> tuple[Any, ...]:
    history = history + square
    return weight - h.lr / xp.sqrt(history + h.epsilon) * _scaled(xp, h, grad), history


def _adagrad(xp: Any, h: Any, grad: Any, weight: Any, history: Any) -> tuple[Any, ...]:
    return _group_adagrad(xp, h, grad, weight, history, _scaled_square(xp, h, grad))


def _ftrl(xp: Any, h: Any, grad: Any, weight: Any, z: Any, n: Any) -> tuple[Any, ...]:
    grad = _scaled(xp, h, grad)
    new_n = n + grad * grad
    z = z + (grad - (xp.sqrt(new_n) - xp.sqrt(n)) * weight / h.lr)
    shrunk = xp.maximum(xp.minimum(z, h.lamda1), -h.lamda1) - z
    return shrunk / ((h.beta + xp.sqrt(new_n)) / h.lr + h.wd), z, new_n


_SCALING = {"rescale_grad": 1.0, "clip_gradient": -1.0}
_DECAY = {"wd": 0.0, **_SCALING}

SGD = Rule("sgd", _sgd, 0, _DECAY)
MOMENTUM = Rule("momentum", _momentum, 1, {"momentum": 0.0, **_DECAY})
ADAM = Rule("adam", _adam, 2, {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, **_DECAY})
ADAGRAD = Rule("adagrad", _adagrad, 1, {"epsilon": 1e-7, **_SCALING})
GROUP_ADAGRAD = Rule(
    "group_adagrad", _group_adagrad, 1, {"epsilon": 1e-5, **_SCALING}, _scaled_square
)
FTRL = Rule("ftrl", _ftrl, 2, {"lamda1": 0.01, "beta": 1.0, **_DECAY})
