"""Which of the kernels' activations a module or function is."""

from typing import Any

import torch
from torch.nn import functional

from .modules import is_hooked

_BY_CLASS = {
    ("torch.nn.modules.activation", "SiLU"): "silu",
    ("torch.nn.modules.activation", "ReLU"): "relu",
    ("transformers.activations", "SiLUActivation"): "silu",
    ("transformers.activations", "GELUActivation"): "gelu",
    ("transformers.activations", "GELUTanh"): "gelu_tanh",
    ("transformers.activations", "NewGELUActivation"): "gelu_tanh",
}
GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


def activation_name(activation: Any) -> str | None:
    """None for any other, and for a module with hooks."""
    kind = type(activation)
    if not isinstance(activation, torch.nn.Module):
        if activation is functional.relu or activation is torch.relu:
            return "relu"
        return "silu" if activation is functional.silu else "gelu" if activation is functional.gelu else None
    if is_hooked(activation):
        return None
    if kind is torch.nn.GELU:
        return GELUS.get(str(activation.approximate))
    return _BY_CLASS.get((kind.__module__, kind.__name__))
