"""`linear` with a rotation, which serves inference only."""

from typing import Any

import torch
from torch import Tensor

from . import _core
from ._dispatch import broadcasts_to, check_devices, check_no_tangents, check_tensor, define, wants_gradient
from ._formats import Scaling, flat
from ._linear_operator import operands_of, out_shape

type Rotation = tuple[Tensor, Tensor, int]


def rotated_linear(
    x: Tensor,
    x_scaling: Scaling | None,
    weight: Tensor,
    weight_scaling: Scaling | None,
    bias: Tensor | None,
    rotary: Rotation,
    quantize_input: bool | None,
    dtype: torch.dtype,
) -> Tensor:
    cos, sin, columns = _checked(rotary, x)
    if wants_gradient(x, weight, bias, cos, sin):
        raise NotImplementedError(
            "warpfit.linear has no gradient with rotary; use torch.no_grad(), or call warpfit.rotary on its result"
        )
    x_scales, *x_format = flat(x_scaling)
    weight_scales, *weight_format = flat(weight_scaling)
    operands = (x, x_scales, weight, weight_scales, *x_format, *weight_format)
    return _operator(*operands, bias, cos, sin, columns, quantize_input, dtype)


def _checked(rotary: Rotation, x: Tensor) -> Rotation:
    """With the angles expanded to the rows of `x`."""
    if not isinstance(rotary, (tuple, list)) or len(rotary) != 3:
        raise TypeError(f"rotary is a {type(rotary).__name__}; expected a tuple of three: (cos, sin, columns)")
    cos, sin, columns = rotary
    if isinstance(columns, bool) or not isinstance(columns, (int, torch.SymInt)):
        raise TypeError(f"rotary's columns is {columns!r}; expected an integer")
    rows = x.shape[:-1]
    for name, angles in (("cos", cos), ("sin", sin)):
        check_tensor(name, angles)
        if not 0 < angles.dim() <= x.dim() or not broadcasts_to(angles.shape[:-1], rows):
            raise ValueError(
                f"{name} has shape {list(angles.shape)}; expected [.., D/2] that broadcasts over {list(rows)}"
            )
    check_no_tangents("linear", cos, sin)
    return cos.expand(*rows, -1), sin.expand(*rows, -1), columns


def _allocate(*arguments: Any) -> Tensor:
    x, _, weight, *_, bias, cos, sin, _, _, dtype = arguments
    check_devices(x=x, weight=weight, bias=bias, cos=cos, sin=sin)
    out: Tensor = x.new_empty(out_shape(x, weight, False), dtype=dtype)
    return out


def _run(*arguments: Any) -> Tensor:
    out = _allocate(*arguments)
    bias, cos, sin, columns, quantize_input, _ = arguments[8:]
    operands = operands_of(*arguments[:8])
    _core.linear_into(out, None, *operands, bias, None, None, False, quantize_input, (cos, sin, columns))
    return out


_operator = define(
    "rotated_linear(Tensor x, Tensor? x_scales, Tensor weight, Tensor? weight_scales, Tensor? x_global_scale, "
    "str x_format, Tensor? weight_global_scale, str weight_format, Tensor? bias, Tensor cos, Tensor sin, "
    "SymInt columns, bool? quantize_input, ScalarType dtype) -> Tensor",
    _run,
    _allocate,
)
