"""The modules that `accelerate` and `from_pretrained` turn a model's layers into."""

from ._layers import Linear
from ._quantized_layers import Fp8Linear, QuantizedLinear

__all__ = ["Fp8Linear", "Linear", "QuantizedLinear"]
