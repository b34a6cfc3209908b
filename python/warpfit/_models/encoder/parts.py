"""The modules that encoders are made of, read into plain calls of warpfit's operations."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..._core import try_linear
from ..._formats import Scaling
from ..._layers import Linear, can_hold
from ..._linear import general_linear
from ..._linear_operator import record
from ..._linear_rotary import Rotation
from ..._norm import layer_norm
from ..._quantized_layers import Fp8Linear, QuantizedLinear
from ..activations import activation_name
from ..adjacent import whole_of
from ..modules import Extension, fingerprint
from ..revisions import VERSIONS
from .watch import Watch


class Unsupported(Exception):
    """The model, as it is now, has to run module by module. The text says why."""


@dataclass(frozen=True, slots=True)
class Projection:
    weight: Tensor
    scaling: Scaling | None
    bias: Tensor | None

    def __call__(
        self,
        x: Tensor,
        residual: Tensor | None = None,
        activation: str | None = None,
        gated: bool = False,
        rotary: Rotation | None = None,
    ) -> Tensor:
        operands = x, None, self.weight, self.scaling, self.bias, residual, activation, gated, None, rotary
        out = try_linear(record, *operands)
        return general_linear(*operands) if out is None else out


@dataclass(frozen=True, slots=True)
class Norm:
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, self.eps)


def stacked(parts: list[Projection]) -> list[Projection]:
    """One projection if `join` has made their tensors adjacent, and otherwise the parts."""
    first = parts[0]
    biases = [part.bias for part in parts if part.bias is not None]
    scales = [part.scaling[0] for part in parts if part.scaling is not None]
    weight = whole_of([part.weight for part in parts])
    bias, whole_scales = (whole_of(each) if each else None for each in (biases, scales))
    if weight is None or (biases and bias is None) or (scales and whole_scales is None):
        return parts
    if first.scaling is None or whole_scales is None:
        return [Projection(weight, None, bias)]
    return [Projection(weight, (whole_scales, None, first.scaling[2]), bias)]


def stock_fingerprint(module: Module, method: str = "forward") -> str | None:
    """Of the code that would run if warpfit had not changed the module's class."""
    for each in type(module).__mro__:
        if method in vars(each) and not issubclass(each, Extension):
            return fingerprint(inspect.unwrap(vars(each)[method]))
    return None


class Reader:
    """Each method reads a child of `parent`, or raises `Unsupported`."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.kinds: set[tuple[torch.dtype, torch.device]] = set()  # Of the plain tensors.
        self.drops = False  # Whether any dropout is active.

    def block(self, parent: Module, name: str, code: str) -> Any:
        """A module whose `forward` has that fingerprint."""
        return self.known(self.watch.child(parent, name), code)

    def known(self, module: Module, code: str, method: str = "forward") -> Any:
        if stock_fingerprint(module, method) != code:
            raise Unsupported(f"the code of its {type(module).__name__} is not that of transformers {VERSIONS}")
        return module

    def projection(self, parent: Module, name: str) -> Projection:
        layer = self.watch.child(parent, name)
        if type(layer) in (torch.nn.Linear, Linear):
            return Projection(self._plain(layer, "weight"), None, self._plain(layer, "bias"))
        if type(layer) not in (Fp8Linear, QuantizedLinear):
            raise _unexpected(name, layer)
        weight = self.watch.tensor(layer, "weight")
        if type(weight) is not torch.nn.Parameter or weight.itemsize != 1:
            raise Unsupported(f"the weight of its {name} is sharded")
        for scales in layer._buffers:
            self.watch.tensor(layer, scales)
        self.watch.attribute(layer, "_rearranged")
        return Projection(weight, layer.scaling(), self._plain(layer, "bias"))

    def norm(self, parent: Module, name: str) -> Norm:
        return self.as_norm(self.watch.child(parent, name), name)

    def as_norm(self, norm: Module, name: str) -> Norm:
        if type(norm) is not torch.nn.LayerNorm or len(norm.normalized_shape) != 1:
            raise _unexpected(name, norm)
        return Norm(self._plain(norm, "weight"), self._plain(norm, "bias"), self.watch.attribute(norm, "eps"))

    def activation(self, parent: Module, name: str) -> str:
        function = self.watch.child(parent, name) or self.watch.attribute(parent, name)
        activation = activation_name(function)
        if activation is None:
            raise _unexpected(name, function)
        return activation

    def dropout(self, parent: Module, name: str) -> None:
        dropout = self.watch.child(parent, name)
        if type(dropout) is torch.nn.Dropout:
            self.probability(dropout, dropout, "p")
        elif type(dropout) is not torch.nn.Identity:
            raise _unexpected(name, dropout)

    def probability(self, module: Module, owner: Module, name: str) -> None:
        """`module` drops values in training, with the probability that `owner` holds under that name."""
        if self.watch.attribute(module, "training") and self.watch.attribute(owner, name) > 0:
            self.drops = True

    def _plain(self, module: Module, name: str) -> Any:
        tensor = self.watch.tensor(module, name)
        if tensor is None and getattr(module, name) is None:
            return None
        if tensor is None or not can_hold(tensor) or tensor.is_meta:
            raise Unsupported(f"the {name} of its {type(module).__name__} is no dense float16, bfloat16 or float32")
        self.kinds.add((tensor.dtype, tensor.device))
        return tensor


def _unexpected(name: str, module: object) -> Unsupported:
    return Unsupported(f"its {name} is a {type(module).__module__}.{type(module).__name__}")
