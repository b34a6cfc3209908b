"""`linear`: argument checks, and torch's rules of autocast, promotion and broadcasting."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._core import try_linear
from ._dispatch import FLOAT_DTYPES, aligned_sizes, autocast_dtype, cast, check_flag, check_no_tangents, check_tensor
from ._formats import Scaling
from ._linear_operator import out_shape, record, run_linear
from ._linear_rotary import Rotation, rotated_linear
from ._quantized import Quantized


def linear(
    x: Tensor | Quantized,
    weight: Tensor | Quantized,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    gated: bool = False,
    residual: Tensor | None = None,
    quantize_input: bool | None = None,
    rotary: Rotation | None = None,
) -> Tensor:
    """activation(x @ weight.T + bias) + residual, summed in float32 and rounded once.

    Args:
        x: `[.., K]`. It may be quantised if the weight is; the result then has the bias's dtype, or bfloat16.
        weight: `[N, K]`.
        bias: `[N]`.
        activation: "gelu", "gelu_tanh", "silu" or "relu"; with a gate, also "clamped_swiglu".
        gated: Gives activation(first half) x second half, in N/2 columns.
        residual: Added last, with torch's type promotion and broadcasting.
        quantize_input: With a quantised weight, whether to round `x` to its format. None follows the chip and the
            row count.
        rotary: `(cos, sin, columns)` rotates the first `columns` of the result in heads of D, like `warpfit.rotary`.
            `cos` and `sin` are `[.., D/2]`. For inference only, and with no activation, gate or residual.
    """
    x, x_scaling = (x.data, x.scaling) if isinstance(x, Quantized) else (x, None)
    weight, scaling = (weight.data, weight.scaling) if isinstance(weight, Quantized) else (weight, None)
    if not is_dynamo_compiling():
        out = try_linear(
            record, x, x_scaling, weight, scaling, bias, residual, activation, gated, quantize_input, rotary
        )
        if out is not None:
            return out
    return general_linear(x, x_scaling, weight, scaling, bias, residual, activation, gated, quantize_input, rotary)


def general_linear(
    x: Tensor,
    x_scaling: Scaling | None,
    weight: Tensor,
    weight_scaling: Scaling | None,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    gated: bool,
    quantize_input: bool | None,
    rotary: Rotation | None = None,
) -> Tensor:
    """Serves every call that `try_linear` declines."""
    _check_tensors(x, weight, bias, residual)
    check_options(activation, gated, quantize_input)

    x, weight, bias, dtype = under_autocast(x, x_scaling, weight, bias)

    if rotary is not None:
        if activation is not None or gated or residual is not None:
            raise ValueError("rotary is given; expected no activation, gate or residual with it")
        return rotated_linear(x, x_scaling, weight, weight_scaling, bias, rotary, quantize_input, dtype)

    unfused = None
    if residual is not None:
        shape = out_shape(x, weight, gated)
        if _fits(residual, shape) and residual.dtype in FLOAT_DTYPES and residual.device == x.device:
            if residual.dim() > 0:
                dtype = torch.promote_types(dtype, residual.dtype) if dtype in FLOAT_DTYPES else dtype
            residual = residual.expand(shape)
        else:
            residual, unfused = None, residual

    out = run_linear(x, x_scaling, weight, weight_scaling, bias, residual, activation, gated, quantize_input, dtype)
    return out if unfused is None else out + unfused


def under_autocast(
    x: Tensor, x_scaling: Scaling | None, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, torch.dtype]:
    """A product's operands, cast if autocast is on, and the dtype of its result."""
    dtype = x.dtype
    if x_scaling is not None:
        dtype = torch.bfloat16 if bias is None else bias.dtype
    if (autocast := autocast_dtype(x)) is not None and dtype in FLOAT_DTYPES:
        dtype = autocast
        x, weight = cast(x, dtype), cast(weight, dtype)
        bias = None if bias is None else cast(bias, dtype)
    return x, weight, bias, dtype


def _check_tensors(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None) -> None:
    check_tensor("x", x, "a tensor or a Quantized")
    check_tensor("weight", weight, "a tensor or a Quantized")
    if bias is not None:
        check_tensor("bias", bias)
    if residual is not None:
        check_tensor("residual", residual)
        if residual.device != x.device and not (residual.is_cpu and residual.dim() == 0):
            raise ValueError(f"residual is on {residual.device}; expected x's device, {x.device}")
    if x.dim() == 0:
        raise ValueError("x has no axes; expected [.., K]")
    if weight.dim() != 2:
        raise ValueError(f"weight has shape {list(weight.shape)}; expected [N, K]")
    check_no_tangents("linear", x, weight, bias, residual)


def check_options(activation: object, gated: object, quantize_input: object) -> None:
    if activation is not None and not isinstance(activation, str):
        raise TypeError(f"activation is {activation!r}; expected None or a name such as 'gelu'")
    check_flag("gated", gated)
    if quantize_input is not None and not isinstance(quantize_input, bool):
        raise TypeError(f"quantize_input is {quantize_input!r}; expected None, True or False")


def _fits(residual: Tensor, shape: list[int]) -> bool:
    """Whether `residual` broadcasts to `shape`, and not `shape` to something larger."""
    fits = residual.dim() <= len(shape)
    for size, wanted in aligned_sizes(residual.shape, shape):
        if size != wanted and size != 1:
            if wanted != 1:
                raise ValueError(
                    f"residual has shape {list(residual.shape)}; expected one that broadcasts with {shape}"
                )
            fits = False
    return fits
