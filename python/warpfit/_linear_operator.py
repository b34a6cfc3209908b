"""The operators behind `linear`, and its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._dispatch import (
    check_devices,
    check_first_derivative,
    define,
    define_gradient,
    direct_apply,
    is_direct,
    with_gaps,
)
from ._formats import Scaling, flat, scaling_of, unpacked_shape
from ._scope import call_in, scope


def out_shape(x: Tensor, weight: Tensor, gated: bool) -> list[int]:
    return [*x.shape[:-1], weight.shape[-2] // 2 if gated else weight.shape[-2]]


def run_linear(
    x: Tensor,
    x_scaling: Scaling | None,
    weight: Tensor,
    weight_scaling: Scaling | None,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    gated: bool,
    quantize_input: bool | None,
    dtype: torch.dtype,
) -> Tensor:
    """Takes the cheapest route that serves the call. `residual` has the result's shape, and `dtype` is the result's."""
    trains = torch.is_grad_enabled() and (
        x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    )
    x_scales, x_global_scale, x_format = flat(x_scaling)
    weight_scales, weight_global_scale, weight_format = flat(weight_scaling)
    tensors = (x, x_scales, weight, weight_scales, bias, residual)
    formats = (x_global_scale, x_format, weight_global_scale, weight_format)
    keep = trains and (gated or activation is not None)
    arguments = (*tensors, activation, gated, quantize_input, dtype, keep, scope.state, *formats)
    if not is_direct(*tensors, x_global_scale, weight_global_scale):
        return _forward_operator(*arguments)[0]
    results = _forward(*arguments)
    if trains or (residual is not None and residual.requires_grad):
        return record(x, x_scaling, weight, weight_scaling, bias, residual, activation, gated, results)
    return results[0]


def operands_of(
    x: Tensor,
    x_scales: Tensor | None,
    weight: Tensor,
    weight_scales: Tensor | None,
    x_global_scale: Tensor | None = None,
    x_format: str = "fp8",
    weight_global_scale: Tensor | None = None,
    weight_format: str = "fp8",
) -> tuple[Tensor, Scaling | None, Tensor, Scaling | None]:
    """From an operator's first four arguments and its last four, which the dispatcher drops if they are defaults."""
    x_scaling = scaling_of(x_scales, x_global_scale, x_format)
    return x, x_scaling, weight, scaling_of(weight_scales, weight_global_scale, weight_format)


def _allocate(x: Tensor, weight: Tensor, gated: bool, dtype: torch.dtype, keep: bool) -> list[Tensor]:
    """The result, and the pre-activation if it is kept for the backward pass."""
    out = x.new_empty(out_shape(x, weight, gated), dtype=dtype)
    return [out, x.new_empty(out_shape(x, weight, False), dtype=dtype)] if keep else [out]


def _forward(
    x: Tensor,
    x_scales: Tensor | None,
    weight: Tensor,
    weight_scales: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    gated: bool,
    quantize_input: bool | None,
    dtype: torch.dtype,
    keep: bool,
    _state: str,
    *formats: Any,
) -> list[Tensor]:
    results = _allocate(x, weight, gated, dtype, keep)
    out, pre_activation = results[0], results[1] if keep else None
    operands = operands_of(x, x_scales, weight, weight_scales, *formats)
    _core.linear_into(out, pre_activation, *operands, bias, residual, activation, gated, quantize_input)
    return results


def _fake_forward(*arguments: Any) -> list[Tensor]:
    x, x_scales, weight, weight_scales, bias, residual, _, gated, _, dtype, keep = arguments[:11]
    check_devices(x=x, x_scales=x_scales, weight=weight, weight_scales=weight_scales, bias=bias, residual=residual)
    depth, shape = unpacked_shape(x)[-1], unpacked_shape(weight)
    torch._check_value(  # type: ignore[no-untyped-call]
        depth == shape[1], lambda: f"weight has shape {shape}; expected [N, {depth}]"
    )
    return _allocate(x, weight, gated, dtype, keep)


def _backward(
    grad_out: Tensor,
    x: Tensor,
    x_scales: Tensor | None,
    weight: Tensor,
    weight_scales: Tensor | None,
    pre_activation: Tensor | None,
    activation: str | None,
    gated: bool,
    x_dtype: torch.dtype | None,
    weight_dtype: torch.dtype | None,
    bias_dtype: torch.dtype | None,
    state: str,
    *formats: Any,
) -> list[Tensor]:
    """The gradients of those among x, weight and bias whose dtype is given."""
    operands = (grad_out, *operands_of(x, x_scales, weight, weight_scales, *formats), pre_activation, activation, gated)
    gradients = call_in(state, _core.differentiate_linear, *operands, (x_dtype, weight_dtype, bias_dtype))
    return [gradient for gradient in gradients if gradient is not None]


def _fake_backward(*arguments: Any) -> list[Tensor]:
    x, weight = arguments[1], arguments[3]
    wanted = zip((x.shape, weight.shape, weight.shape[:1]), arguments[8:11], strict=True)
    return [x.new_empty(shape, dtype=dtype) for shape, dtype in wanted if dtype is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], results: Sequence[Tensor], state: str) -> None:
    x, x_scaling, weight, weight_scaling, bias, _, activation, gated = inputs[:8]
    x_scales, x_global_scale, x_format = flat(x_scaling)
    weight_scales, weight_global_scale, weight_format = flat(weight_scaling)
    ctx.options = activation, gated, None if bias is None else bias.dtype, state, x_format, weight_format
    pre_activation = results[1] if len(results) > 1 else None
    ctx.save_for_backward(x, x_scales, weight, weight_scales, pre_activation, x_global_scale, weight_global_scale)


def _save_operator(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
    _save(ctx, (*operands_of(*inputs[:4], *inputs[12:]), *inputs[4:8]), output, inputs[11])


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    check_first_derivative("linear")
    x, x_scales, weight, weight_scales, pre_activation, x_global_scale, weight_global_scale = ctx.saved_tensors
    saved = (x, x_scales, weight, weight_scales, pre_activation)
    activation, gated, bias_dtype, state, x_format, weight_format = ctx.options
    formats = (x_global_scale, x_format, weight_global_scale, weight_format)
    needs_x, _, needs_weight, _, needs_bias, needs_residual = ctx.needs_input_grad[:6]
    dtypes = (
        x.dtype if needs_x and x_scales is None else None,
        weight.dtype if needs_weight and weight_scales is None else None,
        bias_dtype if needs_bias else None,
    )
    if not any(dtypes):
        grad_x = grad_weight = grad_bias = None
    elif is_direct(grad_out, *saved):
        operands = (*operands_of(*saved[:4], *formats), pre_activation, activation, gated, dtypes)
        grad_x, grad_weight, grad_bias = call_in(state, _core.differentiate_linear, grad_out, *operands)
    else:
        computed = _backward_operator(grad_out, *saved, activation, gated, *dtypes, state, *formats)
        grad_x, grad_weight, grad_bias = with_gaps(computed, dtypes)
    gradients = grad_x, None, grad_weight, None, grad_bias, grad_out if needs_residual else None
    return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))


class WarpfitLinear(torch.autograd.Function):
    """Puts an eager call that has already run in the graph: it takes the first eight arguments, then the results."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        results: Sequence[Tensor] = arguments[-1]
        _save(ctx, arguments, results, scope.state)
        return results[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, grads[0])


record: Callable[..., Tensor] = direct_apply(WarpfitLinear)

# `families` carries `scope.state`. Exported programs hold the argument by that name.
_OPERANDS = "Tensor x, Tensor? x_scales, Tensor weight, Tensor? weight_scales"
_FORMATS = "Tensor? x_global_scale=None, str x_format='fp8', Tensor? weight_global_scale=None, str weight_format='fp8'"
_forward_operator = define(
    f"linear({_OPERANDS}, Tensor? bias, Tensor? residual, str? activation, bool gated, bool? quantize_input, "
    f"ScalarType dtype, bool keep, str families, {_FORMATS}) -> Tensor[]",
    _forward,
    _fake_forward,
)
_backward_operator = define(
    f"linear_backward(Tensor grad_out, {_OPERANDS}, Tensor? pre_activation, str? activation, bool gated, "
    f"ScalarType? x_dtype, ScalarType? weight_dtype, ScalarType? bias_dtype, str families, {_FORMATS}) -> Tensor[]",
    _backward,
    _fake_backward,
)
define_gradient("linear", lambda ctx, grads: _differentiate(ctx, grads[0]), _save_operator)
