"""Giving a module on the meta device the tensors that its checkpoint holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._models.quantized_experts import make_quantized_experts, projections_of
from .._quantized import SCALE_BLOCK
from .._quantized_layers import make_quantized
from .._scale_grid import StoredWeight, grid_shape
from .._stored import describe, stored_shape
from .conversions import Conversions
from .survey import Weight


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Adds the module's path to a refusal."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in {path}, {error}") from None


def make_room(module: Any, weights: dict[str, Weight], block: list[int] | None, conversions: Conversions) -> None:
    if type(module) is torch.nn.Linear:
        make_quantized(module, _replace(module, "weight", weights["weight"], list(module.weight.shape), block))
    elif hasattr(module, "has_gate") and hasattr(module, "is_transposed"):
        _make_room_for_experts(module, weights, block, conversions)
    else:
        raise ValueError(
            f"a {type(module).__name__} has quantised weights; expected them in nn.Linear, "
            "or in experts that follow transformers' experts interface"
        )
    module._is_hf_initialized = True  # Initialisers expect plain weights.


def _make_room_for_experts(
    module: Any, weights: dict[str, Weight], block: list[int] | None, conversions: Conversions
) -> None:
    projections = projections_of(module)
    names = [name for projection in projections for name in weights if name.removesuffix("_blocks") == projection]
    if len(names) != len(projections):
        raise ValueError(f"only {', '.join(weights)} is quantised; expected both of the experts' projections")
    plain = [getattr(module, name) for name in projections]
    shapes = [list((each.mT if module.is_transposed else each).shape) for each in plain]
    # Either weight may be square, but with a gate not both.
    if any(stored_shape(weights[name].tensors[name]) != shape for name, shape in zip(names, shapes, strict=True)):
        for weight in weights.values():
            _transpose(weight, conversions)
    stored = [_replace(module, name, weights[name], shape, block) for name, shape in zip(names, shapes, strict=True)]
    make_quantized_experts(module, *stored)


def _transpose(weight: Weight, conversions: Conversions) -> None:
    for name, key in weight.keys.items():
        if weight.tensors[name].dim() == 3:
            weight.tensors[name] = weight.tensors[name].mT.contiguous()
            conversions.transpose(key)


def _has_own_blocks(weight: Weight, shape: list[int], block: list[int] | None) -> bool:
    """`quantize="fp8"` gives a checkpoint's plain layers 128x128 blocks, whatever blocks the rest have."""
    scales = weight.tensors.get("weight_scale_inv")
    if block is None or scales is None or scales.dtype != torch.float32:
        return False
    rows, columns = shape[-2:]
    own, stated = (grid_shape(rows, columns, edges) for edges in ((SCALE_BLOCK, SCALE_BLOCK), (block[0], block[1])))
    return scales.shape == own != stated


def _replace(module: Any, name: str, weight: Weight, shape: list[int], block: list[int] | None) -> StoredWeight:
    data = weight.tensors[name]
    if stored_shape(data) != shape:
        raise ValueError(f"{name} is {data.dtype} {list(data.shape)} in the checkpoint; the model expects {shape}")
    stored = describe(name, weight.tensors, None if _has_own_blocks(weight, shape, block) else block, weight.parts)
    delattr(module, name.removesuffix("_blocks"))
    module.register_parameter(name, torch.nn.Parameter(data, requires_grad=False))
    for each, tensor in weight.tensors.items():
        if each != name:
            module.register_buffer(each, tensor if tensor.itemsize == 1 else tensor.float())
    return stored
