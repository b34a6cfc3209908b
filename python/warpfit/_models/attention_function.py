"""The attention function that transformers calls in each layer."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._attention import attend
from .._attention_operator import Settings, Tensors
from .._block_table import trace_with
from .._dispatch import FLOAT_DTYPES
from .._scope import entered
from .._traced import NO_MODS, Mods
from .architecture import falls_back_to_sdpa
from .mask import Mask, additive
from .modules import defined_beside, is_transformed, note_fallback

type _Result = tuple[Tensor, Tensor | None]


def attention_forward(
    module: Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> _Result:
    """Takes `[B, H, L, D]` and gives `[B, L, H, D]`. Where there is a mask, it alone says which keys are kept."""
    if (reason := _why_not(query, attention_mask, options)) is not None:
        return _stock(reason, False, module, query, key, value, attention_mask, dropout, scaling, options)

    kept, lengths, mods = None, None, NO_MODS
    causal, top_left, left, right = False, False, None, None
    if type(attention_mask) is Mask:
        if attention_mask.is_outside_its_blocks():
            with entered(attention_mask.blocks):
                return attention_forward(module, query, key, value, attention_mask, dropout, scaling, **options)
        kept, lengths, mods = attention_mask.kept, attention_mask.kv_lengths, attention_mask.mods
        causal, top_left = attention_mask.causal, attention_mask.top_left
        left, right = attention_mask.left, attention_mask.right
        if kept is not None or lengths is not None or mods.captured:
            kept, lengths, mods = _moved(kept, lengths, mods, query.device)
        if not causal and options.get("is_causal") and _is_band(kept, lengths, mods):
            # `sdpa` drops a mask that hides nothing, and then follows this option.
            causal = top_left = query.shape[2] > 1 and (left is None or key.shape[2] < left)
    elif attention_mask is None:
        causal = top_left = _is_causal_without_mask(module, query, options)
    elif isinstance(attention_mask, Tensor):
        is_served = attention_mask.dtype == torch.bool or attention_mask.dtype in FLOAT_DTYPES
        kept = attention_mask if is_served else attention_mask.float()
    else:
        mods = trace_with(None, attention_mask, (*query.shape[:3], key.shape[2]), query.device)

    if (bias := options.get("position_bias")) is not None:
        kept = bias if kept is None else bias + additive(kept, bias.dtype)
    q_offsets, kv_offsets = options.get("cu_seq_lens_q"), options.get("cu_seq_lens_k")
    longest_q = longest_kv = None
    if q_offsets is not None and kv_offsets is not None and query.shape[0] == 1 and _is_band(kept, lengths, mods):
        longest_q, longest_kv = _hint(options.get("max_length_q")), _hint(options.get("max_length_k"))
    else:
        q_offsets = kv_offsets = None  # Padding says where the sequences are, or the positions have.

    tensors = Tensors(query, key, value, options.get("s_aux"), kept, None, None, q_offsets, kv_offsets, lengths)
    settings = Settings(scaling, causal, top_left, left, right, options.get("softcap"), dropout, longest_q, longest_kv)
    out: Tensor = attend(tensors, settings, mods, False, bool(options.get("deterministic")))[0]
    return out.transpose(1, 2).contiguous(), None


def attention_forward_under_autocast(
    module: Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> _Result:
    if torch.is_autocast_enabled("cuda"):
        return attention_forward(module, query, key, value, attention_mask, dropout, scaling, **options)
    reason = (
        f"in {query.dtype} attention would run on simt, which is slower than torch; "
        "use float16 (or bfloat16, from Ampere on) or autocast, or accelerate with force=True"
    )
    needs_eager = _wants_scores(attention_mask, options) or options.get("softcap")
    fused = falls_back_to_sdpa(module.config) and not needs_eager
    return _stock(reason, fused, module, query, key, value, attention_mask, dropout, scaling, options)


def paged_attention_forward(
    module: Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> _Result:
    """For `generate_batch`, which asks for the model's implementation with a prefix, and packs its requests."""
    key, value = options["cache"].update(key, value, module.layer_idx, options["read_index"], options["write_index"])
    window, kv_offsets = options.get("sliding_window"), options["cu_seq_lens_k"]
    if isinstance(kv_offsets, dict):
        kv_offsets = kv_offsets["full_attention" if window is None else "sliding_attention"]
    operands = query, key.transpose(0, 1)[None], value.transpose(0, 1)[None], options.get("s_aux")
    tensors = Tensors(*operands, q_offsets=options["cu_seq_lens_q"], kv_offsets=kv_offsets)
    settings = Settings(scaling, True, False, None if window is None else window - 1, None, options.get("softcap"))
    out: Tensor = attend(tensors, settings._replace(longest_q=_hint(options.get("max_seqlen_q"))))[0]
    return out.transpose(1, 2).contiguous(), None


def _wants_scores(mask: Any, options: dict[str, Any]) -> bool:
    return bool(options.get("output_attentions")) or (type(mask) is Mask and mask.wants_scores)


def _why_not(query: Tensor, mask: Any, options: dict[str, Any]) -> str | None:
    if _wants_scores(mask, options):
        return "output_attentions=True asks for the scores, which fused attention never stores"
    if query.dtype not in FLOAT_DTYPES or not (query.is_cuda or query.is_cpu):
        return f"it was called with {query.dtype} on {query.device.type}, which warpfit does not serve"
    return "it was called under a torch.func transform" if is_transformed() else None


def _is_causal_without_mask(module: Module, query: Tensor, options: dict[str, Any]) -> bool:
    """As in `sdpa`: a prompt starts at the first key of what may be a static cache, and one query sees every key."""
    causal = options.get("is_causal")
    return bool(query.shape[2] > 1 and (getattr(module, "is_causal", True) if causal is None else causal))


def _is_band(kept: Tensor | None, lengths: Tensor | None, mods: Mods) -> bool:
    return kept is None and lengths is None and not mods.program


def _hint(longest: Any) -> int | None:
    return None if isinstance(longest, Tensor) else longest  # Reading a tensor would wait for the GPU.


def _moved(
    kept: Tensor | None, lengths: Tensor | None, mods: Mods, device: torch.device
) -> tuple[Tensor | None, Tensor | None, Mods]:
    """A model that is spread over several devices makes its masks on the first."""
    if kept is not None and kept.device != device:
        kept = kept.to(device)
    if lengths is not None and lengths.device != device:
        lengths = lengths.to(device)
    if mods.captured and mods.captured[0].device != device:
        mods = Mods([tensor.to(device) for tensor in mods.captured], mods.integers, mods.reals, mods.program)
    return kept, lengths, mods


def _stock(
    reason: str,
    fused: bool,
    module: Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    dropout: float,
    scaling: float | None,
    options: dict[str, Any],
) -> _Result:
    """Runs transformers' `sdpa`, or the model's own `eager`, and says so in the report."""
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    note_fallback(module, reason)
    mask = mask.dense() if isinstance(mask, Mask) else mask
    function = None if fused else defined_beside(type(module), "eager_attention_forward")
    if function is not None:
        if mask is None and _is_causal_without_mask(module, query, options):
            mask = query.new_ones((1, 1, query.shape[2], key.shape[2]), dtype=torch.bool).tril()
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, torch.finfo(query.dtype).min)
    result: _Result = (function or sdpa_attention_forward)(
        module, query, key, value, mask, dropout=dropout, scaling=scaling, **options
    )
    return result
