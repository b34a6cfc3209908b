"""The linear layer with a plain weight."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._core import try_linear
from ._dispatch import FLOAT_DTYPES
from ._linear import general_linear
from ._linear_operator import record
from ._sharded import is_dtensor, is_plainly_sharded, sharded_linear


def can_hold(weight: Tensor) -> bool:
    """Whether this is an ordinary dense weight of a dtype, and on a device, that warpfit serves."""
    return (
        type(weight) in (Tensor, torch.nn.Parameter)
        and weight.dtype in FLOAT_DTYPES
        and weight.layout == torch.strided
        and weight.device.type in ("cuda", "cpu", "meta")
    )


class Linear(torch.nn.Linear):
    """`torch.nn.Linear` on warpfit's kernels. What they do not take, such as float64 or vmap, goes to torch."""

    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, kernels=warpfit"


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, on our kernels wherever they take it."""
    if not is_dynamo_compiling():
        out = try_linear(record, x, None, weight, None, bias, None, None, False, None)
        if out is not None:
            return out
    if is_dtensor(x) and is_plainly_sharded(weight):
        return sharded_linear(x, weight, bias, product)
    transformed = torch._C._are_functorch_transforms_active()
    if transformed or not can_hold(weight) or is_dtensor(x) or x.is_nested or x.layout != torch.strided:
        return torch.nn.functional.linear(x, weight, bias)
    return general_linear(x, None, weight, None, bias, None, None, False, None)
