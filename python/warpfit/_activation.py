"""An activation or a gate as a differentiable step of its own."""

from typing import Any

import torch
from torch import Tensor

from . import _core
from ._dispatch import check_first_derivative, define, define_gradient


def _allocate(sums: Tensor, _activation: str | None, gated: bool, _interleaved: bool, dtype: torch.dtype) -> Tensor:
    return sums.new_empty((*sums.shape[:-1], sums.shape[-1] // 2 if gated else sums.shape[-1]), dtype=dtype)


def _forward(sums: Tensor, activation: str | None, gated: bool, interleaved: bool, dtype: torch.dtype) -> Tensor:
    out = _allocate(sums, activation, gated, interleaved, dtype)
    _core.activate_into(out, sums, activation, gated, interleaved)
    return out


def _allocate_gradient(_grad_out: Tensor, sums: Tensor, *_: Any) -> Tensor:
    return sums.new_empty(sums.shape)


def _backward(grad_out: Tensor, sums: Tensor, activation: str | None, gated: bool, interleaved: bool) -> Tensor:
    grad_sums = _allocate_gradient(grad_out, sums)
    _core.activate_backward_into(grad_sums, grad_out, sums, activation, gated, interleaved)
    return grad_sums


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    del output
    ctx.options = inputs[1:4]
    ctx.save_for_backward(inputs[0])


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    check_first_derivative("grouped_linear")
    return _backward_operator(grad_out, *ctx.saved_tensors, *ctx.options), None, None, None, None


_OPTIONS = "str? activation, bool gated, bool interleaved"
activate = define(f"activate(Tensor sums, {_OPTIONS}, ScalarType dtype) -> Tensor", _forward, _allocate)
_backward_operator = define(
    f"activate_backward(Tensor grad_out, Tensor sums, {_OPTIONS}) -> Tensor", _backward, _allocate_gradient
)
define_gradient("activate", _differentiate, _save)
