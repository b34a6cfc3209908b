"""Finds an activation in a graph that spells it out in arithmetic.

Models and torch's releases each write GELU and SiLU in their own way, so the steps are evaluated and not matched.
Every step but ReLU is analytic, so a function that agrees with an activation at all the probes is that activation.
"""

import math
import operator
from collections.abc import Callable

import torch
from torch.fx import Node

aten = torch.ops.aten

_MOST_STEPS = 24
_PROBES = tuple(sign * 0.05 * 1.3**power for sign in (-1, 1) for power in range(22))
_TOLERANCE = 1e-6  # Of constants as people write them. The two GELUs differ by 4e-4.


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


_ACTIVATIONS: dict[str, Callable[[float], float]] = {
    "gelu": lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * _sigmoid(x),
}
_CONVERT = torch.ops.prims.convert_element_type.default
_STEPS: dict[object, Callable[..., float]] = {
    aten.add.Tensor: operator.add,
    aten.sub.Tensor: operator.sub,
    aten.mul.Tensor: operator.mul,
    aten.div.Tensor: operator.truediv,
    aten.neg.default: operator.neg,
    aten.pow.Tensor_Scalar: lambda x, power: math.pow(x, power) if power == int(power) else math.nan,
    aten.exp.default: math.exp,
    aten.erf.default: math.erf,
    aten.tanh.default: math.tanh,
    aten.sigmoid.default: _sigmoid,
    _CONVERT: lambda x, _: x,
}


def activation_of(source: Node) -> tuple[str, list[Node]] | None:
    """Its name and its steps, the result last, if nothing else reads `source` or any step but that one."""
    if [user.target for user in source.users] == [aten.relu.default]:
        return "relu", list(source.users)
    dtype = source.meta["val"].dtype
    values = {source: list(_PROBES)}
    unread = set(source.users)
    for _ in range(_MOST_STEPS):
        step = min(unread, default=None)  # Nodes compare by their place in the graph.
        if step is None or (result := _evaluate(step, values, dtype)) is None:
            return None
        values[step] = result
        unread.remove(step)
        if not unread and step.meta["val"].dtype == dtype and (name := _name_of(result)):
            return name, list(values)[1:]
        unread.update(step.users)
    return None


def _evaluate(step: Node, values: dict[Node, list[float]], dtype: torch.dtype) -> list[float] | None:
    if step.target not in _STEPS or step.kwargs or any(each not in values for each in step.all_input_nodes):
        return None
    if step.meta["val"].dtype not in (dtype, torch.float32):
        return None
    operands = [values[each] if isinstance(each, Node) else [each] * len(_PROBES) for each in step.args]
    try:
        return list(map(_STEPS[step.target], *operands))
    except (ArithmeticError, ValueError):
        return None


def _name_of(values: list[float]) -> str | None:
    for name, function in _ACTIVATIONS.items():
        if all(abs(value - function(x)) <= _TOLERANCE * abs(x) for x, value in zip(_PROBES, values, strict=True)):
            return name
    return None
