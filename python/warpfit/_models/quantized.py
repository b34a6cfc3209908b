"""transformers' FP8 layers, whose own kernels come from the Hub and need a recent GPU."""

from typing import Any

import torch

from .._quantized_layers import make_quantized
from .._quantized_module import QuantizedModule
from .._scale_grid import StoredWeight
from .._sharded import is_dtensor
from .._stored import describe
from .job import Job
from .modules import HOOKED
from .quantized_experts import make_quantized_experts, projections_of
from .wrappers import is_foreign_hooked, is_tensor_parallel, rebind_forward

_THEIRS = "transformers.integrations.finegrained_fp8"


def rewrite(job: Job) -> None:
    for name, module in job.modules():
        kind = type(module)
        if isinstance(module, QuantizedModule):
            reason = None
        elif kind.__module__ == _THEIRS and kind.__name__ in ("FP8Linear", "FP8Experts"):
            reason = _adopt(module)
        else:
            continue
        if reason is not None:
            job.skip(name, reason)
        if reason is not None or not isinstance(module, torch.nn.Linear):  # Other rewriters fuse linear layers.
            job.claim(module)


def _adopt(module: Any) -> str | None:
    """Takes the module over on any device, since it has no other way to run on most. Returns why not."""
    if is_foreign_hooked(module):
        return HOOKED
    scales = {name: each for name, each in module.named_parameters(recurse=False) if "scale" in name}
    if any(map(is_dtensor, scales.values())) and not is_tensor_parallel(module):
        return "its scales are already sharded; call accelerate first"
    names = ["weight"] if isinstance(module, torch.nn.Linear) else projections_of(module)
    try:
        stored = [_describe(module, name) for name in names]
    except ValueError as error:
        return str(error)

    for name, scale in scales.items():
        delattr(module, name)
        module.register_buffer(name, (scale.full_tensor() if is_dtensor(scale) else scale).detach())
    for name in names:
        getattr(module, name).requires_grad_(False)
    if len(stored) == 1:
        make_quantized(module, *stored)
    else:
        make_quantized_experts(module, *stored)
    rebind_forward(module)
    module.note_shards()
    module.settle()
    return None


def _describe(module: Any, name: str) -> StoredWeight:
    tensors = {each: getattr(module, each) for each in (name, f"{name}_scale_inv")}
    return describe(name, tensors, module.block_size)
