"""Products that the drop-ins write into a caller's tensor."""

from typing import Any

import torch
from torch import Tensor

from warpfit import _core
from warpfit._dispatch import check_devices, check_tensor, define, is_direct
from warpfit._formats import E8M0, Scaling, flat_schema, scaling_of

type FlatOperand = tuple[Tensor, Tensor | None, Tensor | None, str]  # Values, scales, global scale and format.


def read_pair(name: str, pair: tuple[Tensor, Tensor], axes: int) -> tuple[Tensor, Tensor]:
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise TypeError(f"{name} is a {type(pair).__name__}; expected a pair (tensor, scales)")
    data, scales = pair
    check_tensor(f"{name}[0]", data)
    check_tensor(f"{name}[1]", scales)
    if data.dim() != axes:
        raise ValueError(f"{name}[0] has shape {list(data.shape)}; expected {axes} axes")
    return data, scales


def check_result(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    check_tensor(name, tensor)
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected {list(shape)}")


def check_writable(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    check_result(name, tensor, shape)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient; expected a tensor that autograd lets us overwrite")
    if not torch.compiler.is_dynamo_compiling() and tensor.is_neg():
        raise ValueError(f"{name} is a negated view; expected a tensor whose memory holds its values")


def check_bounds(name: str, tensor: Tensor, length: int) -> None:
    check_result(name, tensor, (length,))
    if tensor.dtype != torch.int32:
        raise TypeError(f"{name} has dtype {tensor.dtype}; expected torch.int32")


def product_into(d: Tensor, a: FlatOperand, b: FlatOperand, c: Tensor | None) -> None:
    run = _gemm
    if not is_direct(d, *a[:2], *b[:2], c):
        run, a, b = _gemm_operator, _for_operator(a), _for_operator(b)
    run(d, a[0], a[1], b[0], b[1], c, a[3], b[3])


def grouped_product_into(
    d: Tensor,
    a: FlatOperand,
    b: FlatOperand,
    counts: Tensor | None,
    row_groups: Tensor | None,
    expected_rows: int | None,
    zero_padding: bool,
) -> None:
    if is_direct(d, *a[:3], *b[:3], counts, row_groups):
        _grouped(d, *a, *b, counts, row_groups, expected_rows, zero_padding)
    else:
        _grouped_operator(d, *_for_operator(a), *_for_operator(b), counts, row_groups, expected_rows, zero_padding)


def _for_operator(operand: FlatOperand) -> FlatOperand:
    """Inductor cannot compile an operator that both writes to an argument and takes E8M0, so those go as bytes."""
    values, scales, global_scale, format = operand
    if scales is None or scales.dtype != E8M0:
        return operand
    return values, scales.view(torch.uint8), global_scale, format


def _scaling(scales: Tensor | None, global_scale: Tensor | None, format: str) -> Scaling | None:
    if scales is not None and scales.dtype == torch.uint8:
        scales = scales.view(E8M0)
    return scaling_of(scales, global_scale, format)


def _gemm(
    d: Tensor,
    a: Tensor,
    a_scales: Tensor | None,
    b: Tensor,
    b_scales: Tensor | None,
    c: Tensor | None,
    a_format: str = "fp8",
    b_format: str = "fp8",
) -> None:
    operands = a, _scaling(a_scales, None, a_format), b, _scaling(b_scales, None, b_format)
    _core.linear_into(d, None, *operands, None, c, None, False, None)
    torch.autograd.graph.increment_version(d)


def _fake_gemm(d: Tensor, a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, c: Tensor | None, *_: str) -> None:
    check_devices(d=d, a=a, a_scales=a_scales, b=b, b_scales=b_scales, c=c)


def _grouped(d: Tensor, *arguments: Any) -> None:
    operands = arguments[0], _scaling(*arguments[1:4]), arguments[4], _scaling(*arguments[5:8])
    counts, row_groups, expected_rows, zeroes = arguments[8:]
    _core.grouped_linear_into(
        d, *operands, None, counts, row_groups, None, None, False, False, None, expected_rows, zeroes
    )
    torch.autograd.graph.increment_version(d)


def _fake_grouped(d: Tensor, *arguments: Any) -> None:
    a, a_scales, _, _, b, b_scales, _, _, counts, row_groups, *_ = arguments
    check_devices(d=d, a=a, a_scales=a_scales, b=b, b_scales=b_scales, masked_m=counts, grouped_layout=row_groups)


_gemm_operator = define(
    "fp8_gemm_nt(Tensor(a!) d, Tensor a, Tensor? a_scales, Tensor b, Tensor? b_scales, Tensor? c, "
    "str a_format='fp8', str b_format='fp8') -> ()",
    _gemm,
    _fake_gemm,
)
_grouped_operator = define(
    f"grouped_gemm_nt(Tensor(a!) d, {flat_schema('a')}, {flat_schema('b')}, Tensor? counts, Tensor? row_groups, "
    "SymInt? expected_rows, bool zero_padding) -> ()",
    _grouped,
    _fake_grouped,
)
