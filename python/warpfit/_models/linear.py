"""Layers that are exactly `torch.nn.Linear`."""

from collections import Counter
from typing import Any

import torch

from .._layers import can_hold
from .._sharded import local
from ..nn import Fp8Linear, Linear, QuantizedLinear
from .job import Job
from .modules import HOOKED
from .weight_readers import layers_read_by_parents
from .wrappers import change_class, is_foreign_hooked, is_placed_elsewhere, own_class


def rewrite(job: Job) -> None:
    must_stay_plain = _weights_that_stay_plain(job.model) if job.format else {}
    for name, module in job.modules():
        if type(module).__name__ == "Conv1D" and type(module).__module__.startswith("transformers."):
            job.skip(name, "it is transformers' Conv1D, whose weight is transposed")
        if not isinstance(module, torch.nn.Linear) or isinstance(module, QuantizedLinear):
            continue
        format = None if module in must_stay_plain else job.format
        reason = _why_unrecognised(module) or job.why_no_faster(module.weight, format)
        if reason is None:
            _convert(module, format)
            reason = must_stay_plain.get(module)
        if reason is not None:
            job.skip(name, reason)


def _convert(module: torch.nn.Linear, format: str | None) -> None:
    if format is not None:
        Fp8Linear.quantize_weight(module)  # type: ignore[arg-type]
    change_class(module, Linear if format is None else Fp8Linear)


def _why_unrecognised(module: torch.nn.Linear) -> str | None:
    if own_class(module) not in (torch.nn.Linear, Linear):
        return f"{type(module).__name__} is a subclass of nn.Linear, which may compute something else"
    if is_foreign_hooked(module):
        return HOOKED
    weight = module.weight
    if not can_hold(local(weight)):
        return (
            f"its weight is a {weight.dtype} {type(weight).__name__} on {weight.device.type}; "
            "expected a dense float16, bfloat16 or float32 Parameter"
        )
    return None


def _weights_that_stay_plain(model: torch.nn.Module) -> dict[torch.nn.Module, str]:
    """The layers whose weight something else reads, with the reason."""
    owners = Counter(id(parameter) for module in model.modules() for parameter in module.parameters(recurse=False))
    # transformers lists the layers that need their precision, and its code reads their weights' dtype.
    precise = getattr(model, "_keep_in_fp32_modules", None) or ()
    readable = (layer for layer in layers_read_by_parents(model) if isinstance(layer, torch.nn.Linear))
    reasons: dict[torch.nn.Module, str] = dict.fromkeys(readable, "not quantised: its parent reads its weight")
    for name, module in model.named_modules():
        if (head := _head_declared_tied(module)) is not None:
            reasons[head] = "not quantised: the configuration says that its weight is tied to the embedding"
        if isinstance(module, torch.nn.Linear) and is_placed_elsewhere(module):
            reasons[module] = "not quantised: its weight is sharded or offloaded; quantise the model first"
        elif isinstance(module, torch.nn.Linear) and owners[id(module.weight)] > 1:
            reasons[module] = "not quantised: its weight is tied to another module's"
        elif isinstance(module, torch.nn.Linear) and any(part.startswith("lora_") for part in name.split(".")):
            reasons[module] = "not quantised: it is part of a LoRA adapter"
        elif isinstance(module, torch.nn.Linear) and any(part in precise for part in name.split(".")):
            reasons[module] = "not quantised: the model lists it as needing its precision"
    return reasons


def _head_declared_tied(module: Any) -> torch.nn.Linear | None:
    """Flan-T5's is not tied in fact. transformers compares it with the embedding whenever it loads such a model."""
    if not getattr(vars(module).get("config"), "tie_word_embeddings", False):
        return None
    head = module.get_output_embeddings() if hasattr(module, "get_output_embeddings") else None
    return head if isinstance(head, torch.nn.Linear) else None
