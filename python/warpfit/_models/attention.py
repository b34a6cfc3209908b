"""Switches transformers models to our attention function, and lists the attention that stays as it is."""

import inspect
from typing import Any

from torch import Tensor
from torch.nn import Module

from . import registry
from .architecture import ADDITIVE, BY_NAME, masks_of
from .job import Job

_REPLACEABLE = (None, "eager", "sdpa", "flex_attention", *registry.AUTOCAST_NAMES)


def rewrite(job: Job) -> None:
    for name, module in job.modules():
        if "ALL_ATTENTION_FUNCTIONS" in _names_in_forward(module) and hasattr(module, "config"):
            reason = _switch(job, module)
        else:
            reason = _why_out_of_reach(module)
        if reason is not None:
            job.skip(name, reason)


def _switch(job: Job, module: Module) -> str | None:
    """Masks follow the same configuration. Those that another one makes are tensors, which we take too."""
    config: Any = module.config
    if config._attn_implementation == registry.NAME:
        return None
    weight = next((each for each in module.parameters() if each.is_floating_point() and each.itemsize > 1), None)
    weight = next(job.model.parameters(), None) if weight is None else weight
    reason = (
        registry.why_unregistered() or _why_unsuited(config) or (None if weight is None else job.why_not_here(weight))
    )
    if reason is None:
        is_slow = isinstance(weight, Tensor) and job.is_off_tensor_cores(weight, "attention")
        was_eager = config._attn_implementation in ("eager", registry.EAGER_UNDER_AUTOCAST)
        autocast_name = registry.EAGER_UNDER_AUTOCAST if was_eager else registry.UNDER_AUTOCAST
        config._attn_implementation_internal = autocast_name if is_slow else registry.NAME
    return reason


def _why_unsuited(config: Any) -> str | None:
    if config._attn_implementation not in _REPLACEABLE:
        return (
            f"it was loaded with attn_implementation={config._attn_implementation!r}, which is kept; "
            "call model.set_attn_implementation('warpfit') to change that"
        )
    if getattr(config, "output_attentions", False):
        return "its configuration has output_attentions=True, and fused attention never stores the scores"
    kind = masks_of(type(config))
    if kind == BY_NAME:
        return "its arithmetic depends on the attention implementation's name"
    if kind == ADDITIVE:
        return "its architecture does not declare that it works with fused attention"
    return None


def _why_out_of_reach(module: Module) -> str | None:
    names = _names_in_forward(module)
    if "scaled_dot_product_attention" in names and "warpfit" not in names:
        return (
            "it calls torch's attention itself; call warpfit.scaled_dot_product_attention there, "
            "or use torch.compile(backend='warpfit')"
        )
    if "Attention" not in type(module).__name__ or "warpfit" in names:
        return None
    holds_another = any("Attention" in type(each).__name__ for each in module.modules() if each is not module)
    return None if holds_another else "it computes attention in code of its own"


def _names_in_forward(module: Module) -> set[str]:
    """The globals and attributes that its `forward` mentions, and those that it inherits."""
    forwards = [inspect.unwrap(vars(each)["forward"]) for each in type(module).__mro__ if "forward" in vars(each)]
    return {name for forward in forwards if hasattr(forward, "__code__") for name in forward.__code__.co_names}
