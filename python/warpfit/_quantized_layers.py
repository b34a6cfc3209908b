"""Linear layers with quantised weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._core import try_linear
from ._layers import Linear
from ._linear import general_linear
from ._linear_operator import record
from ._quantized import SCALE_BLOCK, quantize
from ._quantized_module import QuantizedModule
from ._scale_grid import StoredWeight, grid_shape
from ._sharded import is_dtensor, sharded_linear


class QuantizedLinear(QuantizedModule, Linear):
    """A linear layer whose frozen weight is held as its checkpoint stores it. `from_pretrained` makes these."""

    # PEFT gives an adapter this dtype. It would otherwise round the adapter to the weight's.
    compute_dtype = torch.float32

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if not is_dtensor(weight):
            return self._product(input, weight, self.bias)
        if not self._shards:
            self.note_shards()
        return sharded_linear(input, weight, self.bias, self._product)

    def _product(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if weight.itemsize > 1:
            weight = weight.to(torch.float8_e4m3fn)  # See `values`.
        operands = (x, None, weight, self.scaling(), bias, None, None, False, None)
        if not is_dynamo_compiling():
            out = try_linear(record, *operands)
            if out is not None:
                return out
        return general_linear(*operands)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.stored[0].format}"


class Fp8Linear(QuantizedLinear):
    """A linear layer whose frozen weight is held in FP8: unless loaded, in 128x128 blocks with Hugging Face's names."""

    stored = (StoredWeight("weight", "weight_scale_inv", "fp8", (SCALE_BLOCK, SCALE_BLOCK)),)
    weight_scale_inv: Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.quantize_weight()

    def quantize_weight(self) -> None:
        """Replaces the plain weight that the layer was made with."""
        quantized = quantize(self.weight, "fp8")
        self.weight = torch.nn.Parameter(quantized.data, requires_grad=False)
        self.register_buffer("weight_scale_inv", quantized.scales)


def align_scalings(layers: Sequence[QuantizedLinear]) -> None:
    """Restates the scales of layers that share an input so that they stack, where no value changes by it."""
    scalings = [layer.scaling() for layer in layers]
    if any(layer._shards or scaling[0].is_meta for layer, scaling in zip(layers, scalings, strict=True)):
        return
    height = 1 if any(len(layer.weight) % SCALE_BLOCK for layer in layers) else SCALE_BLOCK
    shared = scalings[0][1]
    for layer, (scales, global_scale, format) in zip(layers, scalings, strict=True):
        rows, columns = layer.weight.shape
        if format == "fp8" and scales.numel() == 1:
            grid = grid_shape(rows, columns, (height, columns if height == 1 else SCALE_BLOCK))
            layer._rearranged = {"weight": (scales.reshape(1, 1).expand(grid).clone(), None, format)}
        elif shared is not None and global_scale is not None and shared.item() == global_scale.item():
            layer._rearranged = {"weight": (scales, shared, format)}


def make_quantized(layer: torch.nn.Linear, stored: StoredWeight) -> None:
    """Changes the class of a layer that holds these tensors."""
    layer.__class__ = Fp8Linear if stored.format == "fp8" else QuantizedLinear
    layer.stored = (stored,)  # type: ignore[assignment]
