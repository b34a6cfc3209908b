"""`moe`: one call of the core, or differentiable steps when gradients are wanted."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _core
from ._core import try_moe
from ._dispatch import (
    FLOAT_DTYPES,
    autocast_dtype,
    cast,
    check_devices,
    check_flag,
    check_floats,
    check_indices,
    check_no_tangents,
    check_tensor,
    define,
    define_gradient,
    is_direct,
    wants_gradient,
)
from ._formats import Scaling, flat, flat_schema, scaling_of, unpacked_shape
from ._grouped import general_grouped_linear
from ._linear import check_options
from ._quantized import Quantized, split
from ._routing import combine, spread

type _Matrices = tuple[Tensor, Scaling | None, Tensor | None]  # Values, their scaling, and biases.


def moe(
    x: Tensor,
    expert_ids: Tensor,
    expert_weights: Tensor,
    gate_up: Tensor | Quantized,
    down: Tensor | Quantized,
    *,
    activation: str | None = "silu",
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    interleaved: bool = False,
    quantize_input: bool | None = None,
) -> Tensor:
    """Each token's weighted sum of its experts' gated MLPs. The host never reads the routing.

    Args:
        x: `[.., H]`.
        expert_ids: int32 or int64 `[.., k]`. An id outside `[0, E)` contributes zero.
        expert_weights: `[.., k]`.
        gate_up: `[E, 2I, H]`, the gate first.
        down: `[E, H, I]`.
        activation: Of the gate: "silu", "gelu", "gelu_tanh", "relu", or gpt-oss's "clamped_swiglu".
        gate_up_bias: `[E, 2I]`.
        down_bias: `[E, H]`.
        interleaved: The gate is the even rows of `gate_up`.
        quantize_input: For both products, as in `grouped_linear`.
    """
    gate_up, gate_up_scaling = split(gate_up)
    down, down_scaling = split(down)
    options = (activation, interleaved, quantize_input)
    if not is_dynamo_compiling():
        weights = (gate_up, gate_up_scaling, down, down_scaling, gate_up_bias, down_bias)
        out = try_moe(x, expert_ids, expert_weights, *weights, *options)
        if out is not None:
            return out

    _check_tensors(x, expert_ids, expert_weights, gate_up, down, gate_up_bias, down_bias)
    check_options(activation, True, quantize_input)
    check_flag("interleaved", interleaved)
    if quantize_input and gate_up_scaling is None and down_scaling is None:
        raise ValueError("quantize_input is True, but both weights are plain; expected a quantised one")
    if (dtype := autocast_dtype(x)) is not None:
        x, gate_up, down = cast(x, dtype), cast(gate_up, dtype), cast(down, dtype)
        gate_up_bias, down_bias = [None if bias is None else cast(bias, dtype) for bias in (gate_up_bias, down_bias)]

    tokens = [each.unsqueeze(0).flatten(0, -2) for each in (x, expert_ids, expert_weights)]
    if wants_gradient(x, expert_weights, gate_up, down, gate_up_bias, down_bias):
        first, second = (gate_up, gate_up_scaling, gate_up_bias), (down, down_scaling, down_bias)
        return moe_in_steps(tokens, first, second, *options).view(x.shape)
    arguments = (*tokens, gate_up, *flat(gate_up_scaling), down, *flat(down_scaling), gate_up_bias, down_bias, *options)
    run = _forward if is_direct(*[each for each in arguments if isinstance(each, Tensor)]) else _operator
    return run(*arguments).view(x.shape)


def moe_in_steps(
    tokens: list[Tensor],
    gate_up: _Matrices,
    down: _Matrices,
    activation: str | Callable[[Tensor], Tensor] | None,
    interleaved: bool,
    quantize_input: bool | None,
) -> Tensor:
    """`moe` of a row for each token. A function as `activation` takes the place of the whole gate."""
    x, expert_ids, expert_weights = tokens
    experts, (count, choices) = gate_up[0].shape[0], expert_ids.shape
    routed = (expert_ids >= 0) & (expert_ids < experts)
    sorted_ids, order = expert_ids.where(routed, experts).flatten().sort(stable=True)
    each_expert = torch.arange(experts, dtype=expert_ids.dtype, device=x.device)
    offsets = torch.searchsorted(sorted_ids, each_expert, right=True, out_int32=True)

    def product(rows: Tensor, matrices: _Matrices, gate: "tuple[str | None, bool, bool]") -> Tensor:
        values, scaling, bias = matrices
        rounds = None if scaling is None else quantize_input
        return general_grouped_linear(rows, None, values, scaling, offsets, None, bias, *gate, rounds, None, True)

    numbers = torch.arange(count * choices, dtype=torch.int32, device=x.device)
    places = numbers.scatter(0, order, numbers).view(count, choices)
    rows = spread(x, places)
    if callable(activation):
        hidden = activation(product(rows, gate_up, (None, False, False)))
    else:
        hidden = product(rows, gate_up, (activation, True, interleaved))
    results = product(hidden, down, (None, False, False))
    return combine(results, places, expert_weights.float().where(routed, 0)).to(x.dtype)


def _check_tensors(
    x: Tensor,
    expert_ids: Tensor,
    expert_weights: Tensor,
    gate_up: Tensor,
    down: Tensor,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
) -> None:
    tensors = {"x": x, "expert_ids": expert_ids, "expert_weights": expert_weights, "gate_up": gate_up, "down": down}
    for name, bias in (("gate_up_bias", gate_up_bias), ("down_bias", down_bias)):
        if bias is not None:
            tensors[name] = bias
    for name, tensor in tensors.items():
        check_tensor(name, tensor, "a tensor or a Quantized" if name in ("gate_up", "down") else "a tensor")
    check_devices(**tensors)
    check_no_tangents("moe", *tensors.values())
    check_indices("expert_ids", expert_ids)
    check_floats("expert_weights", expert_weights)
    for name, weight in (("gate_up", gate_up), ("down", down)):
        if weight.dtype in FLOAT_DTYPES and weight.dtype != x.dtype and autocast_dtype(x) is None:
            raise TypeError(f"{name} has dtype {weight.dtype}; expected that of x, {x.dtype}")
    if x.dim() == 0 or expert_ids.dim() == 0:
        raise ValueError(f"{'x' if x.dim() == 0 else 'expert_ids'} has no axes; expected a row for each token")
    shape, hidden = unpacked_shape(gate_up), x.shape[-1]
    if len(shape) != 3 or shape[1] % 2 or shape[2] != hidden:
        raise ValueError(f"gate_up has shape {shape}; expected [E, 2I, {hidden}]")
    routing = [*x.shape[:-1], expert_ids.shape[-1]]
    shapes = {
        "expert_ids": routing,
        "expert_weights": routing,
        "down": [shape[0], hidden, shape[1] // 2],
        "gate_up_bias": shape[:2],
        "down_bias": [shape[0], hidden],
    }
    for name, expected in shapes.items():
        if name in tensors and unpacked_shape(tensors[name]) != expected:
            raise ValueError(f"{name} has shape {unpacked_shape(tensors[name])}; expected {expected}")


def _allocate(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _forward(*arguments: Any) -> Tensor:
    out = _allocate(*arguments)
    weights = (arguments[3], scaling_of(*arguments[4:7]), arguments[7], scaling_of(*arguments[8:11]))
    _core.moe_into(out, *arguments[:3], *weights, *arguments[11:])  # type: ignore[call-arg]
    return out


def _refuse_gradient(*_: Any) -> None:
    raise NotImplementedError("this warpfit.moe was traced for inference; trace it with gradients on")


_operator = define(
    f"moe(Tensor x, Tensor expert_ids, Tensor expert_weights, {flat_schema('gate_up')}, {flat_schema('down')}, "
    "Tensor? gate_up_bias, Tensor? down_bias, str? activation, bool interleaved, bool? quantize_input) -> Tensor",
    _forward,
    _allocate,
)
define_gradient("moe", _refuse_gradient)
