"""The operators behind `grouped_linear`, and the gradient of its plain product."""

from typing import Any

import torch
from torch import Tensor

from . import _core
from ._dispatch import check_devices, check_first_derivative, define, define_gradient, is_direct
from ._formats import Scaling, flat, flat_schema, scaling_of, unpacked_shape
from ._linear_operator import out_shape
from ._scope import call_in, scope

# Both operators start with these: two operands of four parts each, the offsets and the counts.
_OPERANDS = f"{flat_schema('x')}, {flat_schema('weight')}, Tensor? offsets, Tensor? counts"
_OPERAND_COUNT = 10


def run_grouped(
    x: Tensor,
    x_scaling: Scaling | None,
    weight: Tensor,
    weight_scaling: Scaling | None,
    offsets: Tensor | None,
    counts: Tensor | None,
    bias: Tensor | None,
    activation: str | None,
    gated: bool,
    interleaved: bool,
    quantize_input: bool | None,
    expected_rows: int | None,
    dtype: torch.dtype,
    zeroes: bool,
) -> Tensor:
    """Takes the cheapest route that serves the call. Only a product with no bias, activation or gate has gradients."""
    operands = (x, *flat(x_scaling), weight, *flat(weight_scaling), offsets, counts)
    options = (bias, activation, gated, interleaved, quantize_input, expected_rows, dtype, zeroes, scope.state)
    if not is_direct(*_tensors(operands), bias):
        return _forward_operator(*operands, *options)
    if torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad):
        out: Tensor = WarpfitGroupedLinear.apply(*operands, *options)  # type: ignore[no-untyped-call]
        return out
    return _forward(*operands, *options)


def _tensors(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """All but the two formats."""
    return (*operands[:3], *operands[4:7], *operands[8:_OPERAND_COUNT])


def _for_core(operands: tuple[Any, ...]) -> tuple[Tensor, Scaling | None, Tensor, Scaling | None, Any, Any]:
    return operands[0], scaling_of(*operands[1:4]), operands[4], scaling_of(*operands[5:8]), operands[8], operands[9]


def _forward(*arguments: Any) -> Tensor:
    x, _, weight, *_ = operands = _for_core(arguments)
    bias, activation, gated, interleaved, quantize_input, expected_rows, dtype, zeroes, _ = arguments[_OPERAND_COUNT:]
    out = x.new_empty(out_shape(x, weight, gated), dtype=dtype)
    _core.grouped_linear_into(
        out, *operands, None, bias, activation, gated, interleaved, quantize_input, expected_rows, zeroes
    )
    return out


def _fake_forward(*arguments: Any) -> Tensor:
    x, x_scales, _, weight, weight_scales, _, offsets, counts = _tensors(arguments)
    bias, _, gated, *_, dtype, _, _ = arguments[_OPERAND_COUNT:]
    check_devices(
        x=x, x_scales=x_scales, weight=weight, weight_scales=weight_scales, offsets=offsets, counts=counts, bias=bias
    )
    depth, shape = unpacked_shape(x)[-1], unpacked_shape(weight)
    torch._check_value(  # type: ignore[no-untyped-call]
        depth == shape[2], lambda: f"weight has shape {shape}; expected [G, N, {depth}]"
    )
    out: Tensor = x.new_empty(out_shape(x, weight, gated), dtype=dtype)
    return out


def _allocate_gradients(*arguments: Any) -> list[Tensor]:
    """Those that are wanted, of x and the weight."""
    x, _, weight, *_ = _for_core(arguments)
    _, wants_x, wants_weight, _, _ = arguments[_OPERAND_COUNT:]
    return [each.new_empty(each.shape) for each, wanted in ((x, wants_x), (weight, wants_weight)) if wanted]


def _backward(*arguments: Any) -> list[Tensor]:
    grad_out, wants_x, wants_weight, expected_rows, state = arguments[_OPERAND_COUNT:]
    gradients = _allocate_gradients(*arguments)
    grad_x, grad_weight = gradients[0] if wants_x else None, gradients[-1] if wants_weight else None
    call_in(
        state, _core.grouped_linear_backward_into, grad_x, grad_weight, grad_out, *_for_core(arguments), expected_rows
    )
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    del output
    bias, activation, gated, _, _, expected_rows, _, _, state = inputs[_OPERAND_COUNT:]
    ctx.is_plain = bias is None and activation is None and not gated
    ctx.options = inputs[3], inputs[7], expected_rows, state
    ctx.save_for_backward(*_tensors(inputs))


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    check_first_derivative("grouped_linear")
    if not ctx.is_plain:
        raise NotImplementedError("this warpfit.grouped_linear was traced for inference; trace it with gradients on")
    saved = ctx.saved_tensors
    x_format, weight_format, expected_rows, state = ctx.options
    wants_x, wants_weight = ctx.needs_input_grad[0] and saved[1] is None, ctx.needs_input_grad[4] and saved[4] is None
    gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    if wants_x or wants_weight:
        run = _backward if is_direct(grad_out, *saved) else _backward_operator
        operands = (*saved[:3], x_format, *saved[3:6], weight_format, *saved[6:])
        computed = run(*operands, grad_out, wants_x, wants_weight, expected_rows, state)
        gradients[0], gradients[4] = computed[0] if wants_x else None, computed[-1] if wants_weight else None
    return tuple(gradients)


class WarpfitGroupedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        out = _forward(*arguments)
        _save(ctx, arguments, out)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, grads[0])


_forward_operator = define(
    f"grouped_linear({_OPERANDS}, Tensor? bias, str? activation, bool gated, bool interleaved, bool? quantize_input, "
    "SymInt? expected_rows, ScalarType dtype, bool zero_padding, str scope) -> Tensor",
    _forward,
    _fake_forward,
)
_backward_operator = define(
    f"grouped_linear_backward({_OPERANDS}, Tensor grad_out, bool wants_x, bool wants_weight, SymInt? expected_rows, "
    "str scope) -> Tensor[]",
    _backward,
    _allocate_gradients,
)
define_gradient("grouped_linear", _differentiate, _save)
