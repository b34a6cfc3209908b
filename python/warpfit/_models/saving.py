"""Saying in a transformers model's configuration that `quantize="fp8"` has changed its weights.

Otherwise transformers would load what `save_pretrained` writes as plain weights, without their scales.
"""

from typing import Any

from torch.nn import Linear, Module

from .._quantized import SCALE_BLOCK
from .._quantized_module import QuantizedModule
from .job import Job


def fp8_scheme() -> dict[str, Any]:
    return {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [SCALE_BLOCK, SCALE_BLOCK]}


def rewrite(job: Job) -> None:
    if job.format:
        _describe(job.model)


def _describe(model: Module) -> None:
    config = vars(model).get("config")
    if config is None or not hasattr(model, "save_pretrained"):
        for child in model.children():
            _describe(child)
        return
    scheme = getattr(config, "quantization_config", None) or fp8_scheme()
    # No other scheme can describe a mixture.
    if not isinstance(scheme, dict) or not fp8_scheme().items() <= scheme.items():
        return
    layers = {
        name: isinstance(module, QuantizedModule)
        for name, module in model.named_modules()
        if isinstance(module, Linear) or (name.endswith(".experts") and list(module.parameters(recurse=False)))
    }
    if any(layers.values()):
        plain = [name for name, is_quantized in layers.items() if not is_quantized]
        config.quantization_config = scheme | {"modules_to_not_convert": plain}
