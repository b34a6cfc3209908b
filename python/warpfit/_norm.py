"""`rms_norm` and `layer_norm`, their operators and their gradient."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, overload

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _core
from ._core import try_norm
from ._dispatch import (
    autocast_dtype,
    broadcasts_to,
    check_devices,
    check_first_derivative,
    check_floats,
    check_no_tangents,
    check_tensor,
    define,
    define_gradient,
    direct_apply,
    is_direct,
    with_gaps,
)
from ._scope import call_in, scope

type Results = Tensor | tuple[Tensor, Tensor]

_FLOATS = (float, torch.SymFloat)


@overload
def rms_norm(
    x: Tensor, weight: Tensor | None = None, eps: float = 1e-6, *, residual: None = None, weight_offset: float = 0.0
) -> Tensor: ...
@overload
def rms_norm(
    x: Tensor, weight: Tensor | None = None, eps: float = 1e-6, *, residual: Tensor, weight_offset: float = 0.0
) -> tuple[Tensor, Tensor]: ...
def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
) -> Results:
    """x / sqrt(mean(x * x) + eps) * (weight + weight_offset) over the last axis, in float32 and rounded once.

    Args:
        x: `[.., N]`. The result has its dtype.
        weight: `[N]`, in any of the three dtypes. Without it nothing scales.
        eps: Added to the mean of squares.
        residual: Added to `x` first, with torch's type promotion. The call then returns the result and that sum.
        weight_offset: 1 for Gemma.
    """
    return _norm(x, weight, None, residual, False, eps, weight_offset)


@overload
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, *, residual: None = None
) -> Tensor: ...
@overload
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, *, residual: Tensor
) -> tuple[Tensor, Tensor]: ...
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
) -> Results:
    """(x - mean) / sqrt(variance + eps) * weight + bias over the last axis, in float32 and rounded once.

    Args:
        x: `[.., N]`. The result has its dtype; under autocast on a GPU it is float32, as torch's is.
        weight: `[N]`, in any of the three dtypes.
        bias: The same.
        eps: Added to the variance.
        residual: Added to `x` first, with torch's type promotion. The call then returns the result and that sum.
    """
    return _norm(x, weight, bias, residual, True, eps, 0.0)


def _norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    centered: bool,
    eps: float,
    weight_offset: float,
) -> Results:
    if not is_dynamo_compiling():
        done: Results | None = try_norm(_record, x, weight, bias, residual, centered, eps, weight_offset)
        if done is not None:
            return done
    _check(x, {"weight": weight, "bias": bias, "residual": residual}, {"eps": eps, "weight_offset": weight_offset})
    check_no_tangents(_name(centered), x, weight, bias, residual)
    if not isinstance(eps, _FLOATS) or not isinstance(weight_offset, _FLOATS):
        return _norm(x, weight, bias, residual, centered, float(eps), float(weight_offset))
    if residual is not None:
        residual = _expanded(residual, x)
    widens = centered and x.is_cuda and autocast_dtype(x) is not None
    results = _forward_operator(x, weight, bias, residual, centered, eps, weight_offset, widens, scope.state)
    return results[0] if residual is None else (results[0], results[1])


def _name(centered: bool) -> str:
    return "layer_norm" if centered else "rms_norm"


def _check(x: Tensor, tensors: dict[str, Tensor | None], numbers: dict[str, float]) -> None:
    check_tensor("x", x)
    for name, tensor in {"x": x, **tensors}.items():
        if tensor is not None:
            check_tensor(name, tensor)
            check_floats(name, tensor)
    if x.dim() == 0:
        raise ValueError("x has no axes; expected [.., N]")
    for name, number in numbers.items():
        if isinstance(number, bool) or not isinstance(number, (Real, torch.SymFloat)):
            raise TypeError(f"{name} is {number!r}; expected a number")


def _expanded(residual: Tensor, x: Tensor) -> Tensor:
    if residual.dim() == 0 or not broadcasts_to(residual.shape, x.shape):
        raise ValueError(f"residual has shape {list(residual.shape)}; expected one that broadcasts to {list(x.shape)}")
    return residual.expand(x.shape)


def _allocate(x: Tensor, residual: Tensor | None, widens: bool) -> list[Tensor]:
    """The result, and the sum if there is one."""
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    out = x.new_empty(x.shape, dtype=torch.float32 if widens else dtype)
    return [out] if residual is None else [out, x.new_empty(x.shape, dtype=dtype)]


def _forward(*arguments: Any) -> list[Tensor]:
    x, _, _, residual, _, _, _, widens, _ = arguments
    results = _allocate(x, residual, widens)
    _core.norm_into(results[0], None if residual is None else results[1], *arguments[:7])
    return results


def _fake_forward(*arguments: Any) -> list[Tensor]:
    x, weight, bias, residual, _, _, _, widens, _ = arguments
    check_devices(x=x, weight=weight, bias=bias, residual=residual)
    return _allocate(x, residual, widens)


def _backward(*arguments: Any) -> list[Tensor]:
    """The gradients of those among x, weight and bias whose dtype is given."""
    gradients = call_in(arguments[10], _core.differentiate_norm, *arguments[:7], arguments[7:10])
    return [gradient for gradient in gradients if gradient is not None]


def _fake_backward(*arguments: Any) -> list[Tensor]:
    x = arguments[2]
    wanted = zip((x.shape, x.shape[-1:], x.shape[-1:]), arguments[7:10], strict=True)
    return [x.new_empty(shape, dtype=dtype) for shape, dtype in wanted if dtype is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], results: Sequence[Tensor], state: str) -> None:
    x, weight, bias, residual = inputs[:4]
    ctx.options, ctx.bias_dtype, ctx.state = inputs[4:7], None if bias is None else bias.dtype, state
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x if residual is None else results[1], weight)


def _differentiate(ctx: Any, grad_out: Tensor | None, grad_sum: Tensor | None = None) -> tuple[Tensor | None, ...]:
    check_first_derivative(_name(ctx.options[0]))
    needs_x, needs_weight, needs_bias, needs_residual = ctx.needs_input_grad[:4]
    grad_x, grad_weight, grad_bias = grad_sum, None, None
    if grad_out is not None:
        x, weight = ctx.saved_tensors
        dtypes = (
            x.dtype if needs_x or needs_residual else None,
            weight.dtype if needs_weight else None,
            ctx.bias_dtype if needs_bias else None,
        )
        operands = (grad_out, grad_sum, x, weight, *ctx.options)
        if is_direct(grad_out, grad_sum, x, weight):
            grad_x, grad_weight, grad_bias = call_in(ctx.state, _core.differentiate_norm, *operands, dtypes)
        else:
            grad_x, grad_weight, grad_bias = with_gaps(_backward_operator(*operands, *dtypes, ctx.state), dtypes)
    gradients = grad_x if needs_x else None, grad_weight, grad_bias, grad_x if needs_residual else None
    return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))


class WarpfitNorm(torch.autograd.Function):
    """Puts an eager call that has already run in the graph: it takes the first seven arguments, then the results."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        results = arguments[-1]
        _save(ctx, arguments, results, scope.state)
        return results if len(results) > 1 else results[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, *grads)


_record: Callable[..., Results] = direct_apply(WarpfitNorm)

_OPTIONS = "bool centered, float eps, float weight_offset"
_forward_operator = define(
    f"norm(Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, {_OPTIONS}, bool widens, str state) -> Tensor[]",
    _forward,
    _fake_forward,
)
_backward_operator = define(
    f"norm_backward(Tensor grad_out, Tensor? grad_sum, Tensor x, Tensor? weight, {_OPTIONS}, ScalarType? x_dtype, "
    "ScalarType? weight_dtype, ScalarType? bias_dtype, str state) -> Tensor[]",
    _backward,
    _fake_backward,
)
define_gradient(
    "norm",
    lambda ctx, grads: _differentiate(ctx, *grads),
    lambda ctx, inputs, output: _save(ctx, inputs, output, inputs[8]),
)
