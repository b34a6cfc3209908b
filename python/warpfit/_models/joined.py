"""Linear layers that share an input, as one product with an epilogue. Whatever could notice that prevents it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .._core import is_direct, try_linear
from .._dispatch import FLOAT_DTYPES, autocast_dtype, define, wants_gradient
from .._formats import Scaling
from .._layers import can_hold
from .._linear import general_linear
from .._linear_operator import record
from .._quantized import SCALE_BLOCK
from .._quantized_layers import align_scalings
from ..nn import Fp8Linear, Linear, QuantizedLinear
from .adjacent import is_plain, make_adjacent, whole_of, with_gradient
from .modules import Extension, constant_when_compiled, has_global_hooks, is_hooked, is_transformed


def is_ours(layer: Module) -> bool:
    """Whether calling this layer is exactly one of our products."""
    kind = type(layer)
    return (kind is Linear or kind is Fp8Linear or kind is QuantizedLinear) and not is_hooked(layer)


def join(layers: Sequence[Any]) -> None:
    """Makes the layers' weights adjacent in memory, if they can be one weight."""
    if len(layers) < 2 or not all(is_ours(layer) and type(layer) is type(layers[0]) for layer in layers):
        return
    weights, biases = [layer.weight for layer in layers], [layer.bias for layer in layers]
    if not all(map(is_plain, weights)) or len({bias is None for bias in biases}) > 1:
        return
    if type(layers[0]) is not Linear:
        align_scalings(layers)
        scalings = [layer.scaling() for layer in layers]
        if not _scales_stack(weights, scalings):
            return
        make_adjacent([scaling[0] for scaling in scalings])
    make_adjacent(weights)
    if biases[0] is not None:
        make_adjacent(biases)


def _scales_stack(weights: list[Tensor], scalings: list[Scaling]) -> bool:
    return any(
        all(
            global_scale is scalings[0][1]
            and format == scalings[0][2]
            and scales.dim() == 2
            and len(scales) * rows == len(weight)
            and (rows == 1 or scales.shape[1] * SCALE_BLOCK >= weight.shape[1])
            for weight, (scales, global_scale, format) in zip(weights, scalings, strict=True)
        )
        for rows in (1, SCALE_BLOCK)
    )


def joined_linear(
    x: Tensor,
    layers: Sequence[Any],
    activation: str | None = None,
    gated: bool = False,
    residual: Tensor | None = None,
) -> Tensor | None:
    """`linear` with the layers' weights stacked. None, having done nothing, if they must be called one by one."""
    weights, biases = [], []
    for layer in layers:
        # Attributes are slow to reach through a module. Wrappers that hold the parameters elsewhere remove these.
        parameters = layer._parameters if is_ours(layer) else {}
        if "weight" not in parameters or "bias" not in parameters:
            return None
        weights.append(parameters["weight"])
        if parameters["bias"] is not None:
            biases.append(parameters["bias"])
    if type(x) is not Tensor or has_global_hooks():
        return None
    first, weight, bias = layers[0], weights[0], biases[0] if biases else None
    scaling = None if type(first) is Linear else first.scaling()
    if not is_plain(weight) or (weight.dtype not in FLOAT_DTYPES if scaling is None else weight.itemsize > 1):
        return None
    is_eager = not is_dynamo_compiling()
    if len(layers) > 1:
        scalings = [] if scaling is None else [layer.scaling() for layer in layers if type(layer) is type(first)]
        global_scale, format = (None, "") if scaling is None else scaling[1:]
        scales = [each[0] for each in scalings if each[1] is global_scale]
        if len(scales) != len(scalings):
            return None
        if not is_eager:
            options = (global_scale, format, activation, gated)
            return _traced(x, weights, scales, biases, *options) if residual is None else None
        weight = whole_of(weights) if is_direct(x) else None
        whole_bias = whole_of(biases) if biases else None
        whole_scales = whole_of(scales) if scales else None
        if weight is None or (biases and whole_bias is None) or (scales and whole_scales is None):
            return None
        bias = None if whole_bias is None else with_gradient(whole_bias, biases)
        if scaling is None:
            weight = with_gradient(weight, weights)
        else:
            scaling = whole_scales, global_scale, format
    operands = (x, None, weight, scaling, bias, residual, activation, gated, None)
    if is_eager and (out := try_linear(record, *operands)) is not None:
        return out
    if x.is_nested or x.layout != torch.strided or is_transformed():
        return None
    return general_linear(*operands) if scaling is not None or can_hold(weight) else None


def _traced(
    x: Tensor, weights: list[Tensor], scales: list[Tensor], biases: list[Tensor], *options: Any
) -> Tensor | None:
    """A compiler cannot be shown the whole, which overlaps its parts. So an operator finds it, for inference."""
    trains = wants_gradient(x, *weights, *biases)
    if trains or autocast_dtype(x) not in (None, x.dtype) or (not scales and weights[0].dtype != x.dtype):
        return None
    for parts in (weights, scales, biases):
        if parts and not _are_adjacent(*parts):
            return None
    return _operator(x, weights, scales, biases, *options)


@constant_when_compiled
def _are_adjacent(*parts: Tensor) -> bool:
    return whole_of(parts) is not None


def _stacked(parts: list[Tensor]) -> Tensor:
    # A graph may be given other weights than it was traced with.
    whole = whole_of(parts)
    return torch.cat(parts) if whole is None else whole


def _forward(
    x: Tensor,
    weights: list[Tensor],
    scales: list[Tensor],
    biases: list[Tensor],
    global_scale: Tensor | None,
    format: str,
    activation: str | None,
    gated: bool,
) -> Tensor:
    scaling = (_stacked(scales), global_scale, format) if scales else None
    bias = _stacked(biases) if biases else None
    operands = (x, None, _stacked(weights), scaling, bias, None, activation, gated, None)
    out = try_linear(record, *operands)
    return general_linear(*operands) if out is None else out


def _allocate(x: Tensor, weights: list[Tensor], *rest: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], sum(weight.shape[0] for weight in weights) // (2 if rest[-1] else 1)))


_operator = define(
    "joined_linear(Tensor x, Tensor[] weights, Tensor[] scales, Tensor[] biases, Tensor? global_scale, "
    "str format, str? activation, bool gated) -> Tensor",
    _forward,
    _allocate,
)


class Joining(Extension):
    """A module whose layers are joined again after it is moved, cast or copied."""

    def joined_layers(self) -> Sequence[Module]:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        join(self.joined_layers())
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))  # type: ignore[no-untyped-call]
        join(twin.joined_layers())
        return twin
