"""The modules that `accelerate` turns `torch.nn.Linear` layers into."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._core import try_linear
from ._dispatch import FLOAT_DTYPES
from ._linear import general_linear
from ._linear_operator import record
from ._quantized import quantize

__all__ = ["Fp8Linear", "Linear"]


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
        weight, bias = self.weight, self.bias
        if not is_dynamo_compiling():
            out = try_linear(record, input, None, weight, None, bias, None, None, False, None)
            if out is not None:
                return out
        transformed = torch._C._are_functorch_transforms_active()
        if transformed or not can_hold(weight) or input.is_nested or input.layout != torch.strided:
            return torch.nn.functional.linear(input, weight, bias)
        return general_linear(input, None, weight, None, bias, None, None, False, None)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, kernels=warpfit"


class Fp8Linear(Linear):
    """A linear layer whose frozen weight is held in 128x128 FP8 blocks, named as in Hugging Face checkpoints."""

    weight_scale_inv: Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.quantize_weight()

    def quantize_weight(self) -> None:
        """Replaces the plain weight that the layer was made with."""
        quantized = quantize(self.weight, "fp8")
        self.weight = torch.nn.Parameter(quantized.data, requires_grad=False)
        self.register_buffer("weight_scale_inv", quantized.scales)

    def forward(self, input: Tensor) -> Tensor:
        operands = (input, None, self.weight, (self.weight_scale_inv, None, "fp8"), self.bias, None, None, False, None)
        if not is_dynamo_compiling():
            out = try_linear(record, *operands)
            if out is not None:
                return out
        return general_linear(*operands)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`half()` and `to()` move the weight and its scales, and leave their dtypes."""

        def apply(tensor: Tensor) -> Tensor:
            if tensor is not self.weight and tensor is not self.weight_scale_inv:
                return fn(tensor)
            # Those casts pass integers by. Only type() does not.
            moved = fn(tensor.detach().unsqueeze(-1).view(torch.uint8))
            return moved.view(tensor.dtype).squeeze(-1) if moved.dtype == torch.uint8 else tensor.to(moved.device)

        super()._apply(apply, recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # Torch would round a plain weight to FP8 and keep the old scales.
        weight = state_dict.get(f"{prefix}weight")
        if isinstance(weight, Tensor) and weight.dtype != torch.float8_e4m3fn:
            raise TypeError(
                f"{prefix}weight has dtype {weight.dtype}; expected torch.float8_e4m3fn. "
                "Load plain weights before quantising the model"
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
