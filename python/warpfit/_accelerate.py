"""Putting a model's layers on warpfit's kernels."""

import json
from collections import Counter
from collections.abc import Callable
from functools import cache

import torch

from . import _core
from ._formats import format_named
from ._report import Skipped, skipped_modules
from .nn import Fp8Linear, Linear, can_hold

# Decoding, a short prompt, and a batch.
_USUAL_ROW_COUNTS = (1, 128, 4096)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def accelerate[M: torch.nn.Module](model: M, *, force: bool = False, quantize: str | None = None) -> M:
    """Puts the model's linear layers on warpfit's kernels, in place. `report().skipped` lists those left alone.

    Move the model to its device and dtype first. Parameters and their names stay, so optimisers, tied weights and
    checkpoints are unaffected.

    Args:
        model: Any module. Only layers that are exactly `torch.nn.Linear`, with no hooks, are changed.
        force: Also changes layers that would be no faster, such as those on the CPU.
        quantize: "fp8" also freezes those layers' weights and holds them in FP8, in 128x128 blocks.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    format = None if quantize is None else format_named(quantize)
    if format not in (None, "fp8"):
        raise ValueError(f"quantize is {quantize!r}, which accelerate does not implement; expected None or 'fp8'")
    must_stay_plain = _weights_that_stay_plain(model) if format else {}
    # Rehearsals, streams and tuning change plans, so they are remembered for this model only.
    planned = cache(_planned_families)

    for name, module in model.named_modules():
        if not isinstance(module, torch.nn.Linear) or type(module) is Fp8Linear:
            continue
        layer_format = None if module in must_stay_plain else format
        reason = _why_unrecognised(module) or (None if force else _why_no_faster(module.weight, layer_format, planned))
        if reason is None:
            _convert(module, layer_format)
            reason = must_stay_plain.get(module)
        if reason is not None:
            skipped_modules[Skipped(name, reason)] = None
    return model


def _convert(module: torch.nn.Linear, format: str | None) -> None:
    """Changes the class and keeps the object, so that every reference to the layer follows."""
    if format is not None:
        Fp8Linear.quantize_weight(module)  # type: ignore[arg-type]
    module.__class__ = Linear if format is None else Fp8Linear


def _why_unrecognised(module: torch.nn.Linear) -> str | None:
    if type(module) not in (torch.nn.Linear, Linear):
        return f"{type(module).__name__} is a subclass of nn.Linear, which may compute something else"
    if any(getattr(module, hooks) for hooks in _HOOKS) or "forward" in vars(module):
        return "it has hooks, or its forward was replaced"
    weight = module.weight
    if not can_hold(weight):
        return (
            f"its weight is a {weight.dtype} {type(weight).__name__} on {weight.device.type}; "
            "expected a dense float16, bfloat16 or float32 Parameter"
        )
    return None


def _why_no_faster(
    weight: torch.Tensor, format: str | None, planned: Callable[..., frozenset[str | None]]
) -> str | None:
    if not weight.is_cuda:
        return f"it is on {weight.device.type}, where torch is as fast; move it to a GPU first, or pass force=True"
    n, k = weight.shape
    families = planned(n, k, weight.dtype, format, weight.device.index)
    if None in families:
        return "no family can run it here; see explain()"
    if "simt" in families:
        return "it would run on simt, which is slower than torch; pass force=True to change it anyway"
    if families == {"cublaslt"}:
        return f"in {weight.dtype} it would run on cublaslt, as it does in torch; pass force=True to change it anyway"
    return None


def _planned_families(n: int, k: int, dtype: torch.dtype, format: str | None, device: int) -> frozenset[str | None]:
    choices = [
        json.loads(_core.decide_linear(m, n, k, str(dtype), format, device))["chosen"] for m in _USUAL_ROW_COUNTS
    ]
    return frozenset(choice and choice["family"] for choice in choices)


def _weights_that_stay_plain(model: torch.nn.Module) -> dict[torch.nn.Module, str]:
    """The layers whose weight something else reads, with the reason."""
    owners = Counter(id(parameter) for module in model.modules() for parameter in module.parameters(recurse=False))
    # transformers lists the layers that need their precision, and its code reads their weights' dtype.
    precise = getattr(model, "_keep_in_fp32_modules", None) or ()
    reasons: dict[torch.nn.Module, str] = {}
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.TransformerEncoderLayer):
            reasons |= dict.fromkeys((module.linear1, module.linear2), "not quantised: its parent reads its weight")
        elif isinstance(module, torch.nn.Linear) and owners[id(module.weight)] > 1:
            reasons[module] = "not quantised: its weight is tied to another module's"
        elif isinstance(module, torch.nn.Linear) and any(part in precise for part in name.split(".")):
            reasons[module] = "not quantised: the model lists it as needing its precision"
    return reasons
