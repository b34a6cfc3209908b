"""The experts function for both of transformers' registries, and the rewriter that selects it."""

from typing import Any

from torch import Tensor

from .._layers import can_hold
from .._moe import moe
from .._quantized import Quantized
from .activations import activation_name
from .job import Job
from .modules import constant_when_compiled, fingerprint, note_fallback
from .registry import NAME, why_unregistered

# Each `_apply_gate` that the kernels have.
_GATES = {"1a9679e0bf15": "plain", "984038ac8349": "gpt-oss", "047f6eb17f71": "fp8"}
_CLAMPED_SWIGLU = (1.702, 7.0)  # The slope and the limit.
_REPLACEABLE = (None, "auto", "eager", "grouped_mm", "batched_mm", NAME)
_UNKNOWN_GATE = "its gate is not one that the kernels have"


def gate_of(experts: Any) -> tuple[str, bool] | None:
    """`moe`'s `activation` and `interleaved` for a module of experts."""
    if not getattr(experts, "has_gate", True) or "_apply_gate" in vars(experts):
        return None
    kind = _gate_kind(type(experts))
    if kind == "gpt-oss":
        return ("clamped_swiglu", True) if (experts.alpha, experts.limit) == _CLAMPED_SWIGLU else None
    if kind == "fp8" and getattr(experts, "gate_softcap", None) is not None:
        return None
    if kind == "fp8" and experts.swiglu_alpha is not None:
        limit = getattr(experts, "swiglu_limit", experts.limit)
        return ("clamped_swiglu", False) if (experts.swiglu_alpha, limit) == _CLAMPED_SWIGLU else None
    if kind == "plain" or (kind == "fp8" and experts.limit is None):
        activation = activation_name(experts.act_fn)
        return None if activation is None else (activation, False)
    return None


@constant_when_compiled
def _gate_kind(experts_class: type) -> str:
    return _GATES.get(fingerprint(getattr(experts_class, "_apply_gate", None)) or "", "")


def experts_forward(experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    gate = gate_of(experts)
    if gate is None or not can_hold(experts.gate_up_proj):
        from transformers.integrations.moe import grouped_mm_experts_forward

        reason = _UNKNOWN_GATE if gate is None else "its weights are not dense float16, bfloat16 or float32"
        note_fallback(experts, reason)
        stock = type(experts).forward.__wrapped__
        is_wide = hidden_states.itemsize > 4
        return (stock if is_wide else grouped_mm_experts_forward)(experts, hidden_states, top_k_index, top_k_weights)
    gate_up, down = experts.gate_up_proj, experts.down_proj
    if experts.is_transposed:
        gate_up, down = gate_up.mT, down.mT
    return _run(experts, hidden_states, top_k_index, top_k_weights, gate_up, down, gate)


def fp8_experts_forward(experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    gate = gate_of(experts)
    if gate is None:
        raise ValueError(f"{type(experts).__name__}: {_UNKNOWN_GATE}; expected another experts_implementation")
    format = "fp8" if experts.gate_up_proj.is_floating_point() else "mxfp4"
    if format == "fp8" and tuple(experts.block_size or ()) == (1, 32):
        format = "mxfp8"
    gate_up = Quantized(experts.gate_up_proj, experts.gate_up_proj_scale_inv, format)
    down = Quantized(experts.down_proj, experts.down_proj_scale_inv, format)
    return _run(experts, hidden_states, top_k_index, top_k_weights, gate_up, down, gate)


def _run(
    experts: Any, x: Tensor, ids: Tensor, weights: Tensor, gate_up: Any, down: Any, gate: tuple[str, bool]
) -> Tensor:
    biases = (experts.gate_up_proj_bias, experts.down_proj_bias) if experts.has_bias else (None, None)
    options: dict[str, Any] = {"activation": gate[0], "interleaved": gate[1]}
    return moe(x, ids, weights, gate_up, down, gate_up_bias=biases[0], down_bias=biases[1], **options).to(x.dtype)


def rewrite(job: Job) -> None:
    """The choice is a configuration's, so its experts are switched together."""
    by_config: dict[int, list[tuple[str, Any]]] = {}
    for name, module in job.modules():
        if hasattr(module, "is_concatenated") and hasattr(getattr(module, "config", None), "_experts_implementation"):
            by_config.setdefault(id(module.config), []).append((name, module))
    for members in by_config.values():
        reason = next(filter(None, (_why_not(job, module) for _, module in members)), None)
        for name, module in members:
            if reason is None:
                module.config._experts_implementation_internal = NAME
            else:
                job.skip(name, reason)


def _why_not(job: Job, experts: Any) -> str | None:
    if (reason := why_unregistered()) is not None:
        return reason
    chosen = experts.config._experts_implementation
    if chosen not in _REPLACEABLE:
        return f"it was loaded with experts_implementation={chosen!r}, which is kept"
    if gate_of(experts) is None:
        return _UNKNOWN_GATE
    weight = experts.gate_up_proj
    if not weight.is_floating_point() or weight.itemsize not in (2, 4):
        return f"its weights are {weight.dtype}, in a layout that warpfit does not know"
    return None if chosen == NAME else job.why_slower(weight, "grouped_linear")
