"""The mask function that transformers calls once in a forward pass, for each kind of layer."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

from .._dispatch import FLOAT_DTYPES
from .._trace import trace
from .architecture import ADDITIVE, BOOLEAN, BY_NAME, falls_back_to_sdpa, masks_of
from .mask import Mask, additive

_SKIPS = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}


def make_mask(**request: Any) -> Any:
    """A `Mask`, unless the model's own code reads masks. It never waits for the GPU when there is one query."""
    given = request.get("attention_mask")
    if isinstance(given, Mask):
        return given  # `generate` made it for a static cache.
    config = request.get("config")
    kind = masks_of(type(config))
    if kind == BY_NAME:
        raise ValueError(
            f"{type(config).__name__}'s attention depends on the implementation's name; "
            "expected attn_implementation='sdpa' or 'eager'"
        )
    if kind == ADDITIVE:
        return masking_utils.eager_mask(**request)
    if kind == BOOLEAN:
        return masking_utils.sdpa_mask(**request)
    return _describe(request)


def make_mask_under_autocast(**request: Any) -> Any:
    if isinstance(request.get("attention_mask"), Mask) or torch.is_autocast_enabled("cuda") or _collects_scores():
        return make_mask(**request)
    stock = masking_utils.sdpa_mask if falls_back_to_sdpa(request.get("config")) else masking_utils.eager_mask
    return stock(**request)


def _collects_scores() -> bool:
    """Whether transformers is gathering the attention weights of this forward pass."""
    if is_dynamo_compiling():
        return False
    collector = getattr(sys.modules.get("transformers.utils.output_capturing"), "_active_collector", None)
    return collector is not None and "attentions" in (collector.get() or ())


def _describe(request: dict[str, Any]) -> Mask:
    queries, keys, kv_offset = request["q_length"], request["kv_length"], request.get("kv_offset", 0)
    q_offset = request.get("q_offset", 0)
    if isinstance(q_offset, Tensor):
        q_offset = q_offset.clone()  # A static cache counts on in this tensor while the layers run.
    mask = Mask(partial(masking_utils.sdpa_mask, **{**request, **_SKIPS, "q_offset": q_offset}))
    mask.wants_scores = _collects_scores()
    function = request.get("mask_function", masking_utils.causal_mask_function)
    first = q_offset - kv_offset if kv_offset else q_offset  # The first query's place among the keys.

    is_band = _set_band(mask, function, first, request)
    if is_band or (queries > 1 and _set_function(mask, function, q_offset, kv_offset, request)):
        if (padding := request.get("attention_mask")) is not None:
            kept: Any = masking_utils.prepare_padding_mask(padding, keys, kv_offset)
            starts_together = is_band and not isinstance(first, Tensor) and first == 0
            _set_padding(mask, kept[:, kv_offset : kv_offset + keys].bool(), queries, starts_together)
    else:
        mask.kept = mask.build()
    if queries == 1 and mask.kept is not None:
        # A boolean mask costs each call a launch that finds the tiles to skip, which one query does not repay.
        dtype = request.get("dtype")
        mask.kept = additive(mask.kept, dtype if dtype in FLOAT_DTYPES else torch.float32)
    return mask


def _set_band(mask: Mask, function: Callable[..., Any], first: int | Tensor, request: dict[str, Any]) -> bool:
    """Sets `causal` and the window, if they are all that the function says."""
    if function is masking_utils.bidirectional_mask_function:
        return True
    config, window = request.get("config"), request.get("local_size")
    # A mask that may be skipped has nothing laid over it, and its size is either a window's or a chunk's.
    slides = (
        window is not None
        and window == getattr(config, "sliding_window", None)
        and getattr(config, "attention_chunk_size", None) is None
    )
    used = first + request["q_length"]
    is_known = not isinstance(used, Tensor)
    if slides and request.get("allow_is_bidirectional_skip") and is_known and used == request["kv_length"]:
        mask.left = mask.right = window
        return True
    if function is not masking_utils.causal_mask_function and not (slides and request.get("allow_is_causal_skip")):
        return False
    if is_known and used > request["kv_length"]:
        return False
    mask.causal = True
    if window is not None and function is not masking_utils.causal_mask_function:
        mask.left = window - 1
    if isinstance(used, Tensor):
        mask.kv_lengths = used.expand(request["batch_size"]).contiguous()
    elif used < request["kv_length"]:
        mask.kv_lengths = torch.full((request["batch_size"],), used, device=request.get("device"))
    return True


def _set_function(
    mask: Mask, function: Callable[..., Any], q_offset: int | Tensor, kv_offset: int, request: dict[str, Any]
) -> bool:
    """Puts packed sequences, chunks and the like into the kernel, if the function can be traced."""
    if request.get("use_vmap") and is_dynamo_compiling():
        return False  # It may be anything, and a failed trace would break the graph.
    shifted = masking_utils.add_offsets_to_mask_function(function, q_offset, kv_offset)  # type: ignore[arg-type]
    try:
        mask.mods = trace(None, shifted, torch.device(request.get("device", "cpu")))
    except (TypeError, AttributeError):
        return False
    return True


def _set_padding(mask: Mask, kept: Tensor, queries: int, starts_together: bool) -> None:
    """`kept` is `[B, Lkv]`. Stock attention waits for the GPU at this point too, to learn if there is any padding."""
    if queries > 1 and not is_tracing(kept):
        lengths = kept.sum(1)
        reach = kept.shape[1] if mask.kv_lengths is None else mask.kv_lengths
        is_prefix = (kept[:, 1:] <= kept[:, :-1]).all()
        on_the_right, is_absent = torch.stack([is_prefix, (lengths >= reach).all()]).tolist()
        if on_the_right and is_absent:
            return
        if on_the_right and starts_together:
            mask.kv_lengths, mask.top_left = lengths, True
            return
    mask.kept = kept[:, None, None, :]
