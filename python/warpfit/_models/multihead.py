"""`torch.nn.MultiheadAttention`, whose projections are parameters of its own."""

from typing import Any

import torch
from torch import Tensor

from .._attention import attention
from .._layers import can_hold
from .._linear import linear
from .job import Job
from .mask import additive
from .modules import HOOKED, Extension, extend, is_hooked, is_transformed, note_fallback

_WANTS_WEIGHTS = "it was called with need_weights=True, torch's default, and fused attention never stores the scores"
_FAST_PATH = (
    "in inference torch may run its own fused layer instead of this one's parts; "
    "torch.backends.mha.set_fastpath_enabled(False) stops that"
)


class FusedMultiheadAttention(Extension):
    def forward(
        self: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> Any:
        if need_weights:
            note_fallback(self, _WANTS_WEIGHTS)
        if need_weights or not self._serves(query, key, value, key_padding_mask, attn_mask, is_causal):
            masks = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
            return super().forward(query, key, value, *masks)
        q, k, v = self._project(query, key, value)
        # As in torch, the hint replaces the mask only when there is no padding.
        causal = is_causal and key_padding_mask is None
        mask = None if attn_mask is None or causal else _kept(attn_mask)
        if mask is not None and mask.dim() == 3:
            mask = torch.unflatten(mask, 0, (-1, self.num_heads))
        if key_padding_mask is not None:
            padding = _kept(key_padding_mask)[:, None, None, :]
            mask = padding if mask is None else additive(mask, q.dtype) + additive(padding, q.dtype)
        dropout = self.dropout if self.training else 0.0
        out = attention(q, k, v, causal="top_left" if causal else None, mask=mask, dropout_p=dropout)
        out = out.transpose(1, 2) if self.batch_first else out.permute(2, 0, 1, 3)
        return linear(out.flatten(2), self.out_proj.weight, self.out_proj.bias), None

    def _serves(
        self: Any, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None, mask: Tensor | None, causal: bool
    ) -> bool:
        """Torch keeps what is unusual, and what it refuses."""
        if not all(can_hold(each) and not each.is_nested and each.dim() == 3 for each in (query, key, value)):
            return False
        if not can_hold(self.out_proj.weight) or is_transformed():
            return False
        across, along = (0, 1) if self.batch_first else (1, 0)
        batch, pairs = query.shape[across], (query.shape[along], key.shape[along])
        masks = [each for each in (padding, mask) if each is not None]
        return (
            key.shape[across] == batch
            and all(each.dtype == torch.bool or can_hold(each) for each in masks)
            and (padding is None or padding.shape == (batch, pairs[1]))
            and (not causal if mask is None else mask.shape in (pairs, (batch * self.num_heads, *pairs)))
        )

    def _project(self: Any, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Each as `[B, heads, L, D]`."""
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key and key is value:
            projected = list(linear(query, weight, bias).chunk(3, -1))
        else:
            weights = (
                (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if weight is None else weight.chunk(3)
            )
            biases = (None, None, None) if bias is None else bias.chunk(3)
            projected = [linear(*each) for each in zip((query, key, value), weights, biases, strict=True)]
        order = (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)
        return [torch.unflatten(each, 2, (self.num_heads, -1)).permute(order) for each in projected]


def _kept(hidden: Tensor) -> Tensor:
    return ~hidden if hidden.dtype == torch.bool else hidden


def rewrite(job: Job) -> None:
    for name, module in job.modules():
        if not isinstance(module, torch.nn.MultiheadAttention):
            continue
        job.claim(module, module.out_proj)
        if isinstance(module, FusedMultiheadAttention):
            continue
        if (reason := _why_not(job, module)) is None:
            extend(module, FusedMultiheadAttention)
        else:
            job.skip(name, reason)
    for name, module in job.modules():
        if isinstance(module, torch.nn.TransformerEncoderLayer) and isinstance(module.self_attn, Extension):
            job.skip(name, _FAST_PATH)


def _why_not(job: Job, module: torch.nn.MultiheadAttention) -> str | None:
    weight = module.out_proj.weight
    if type(module) is not torch.nn.MultiheadAttention:
        return f"{type(module).__name__} is a subclass of nn.MultiheadAttention, which may compute something else"
    if is_hooked(module):
        return HOOKED
    if module.bias_k is not None or module.add_zero_attn:
        return "it adds keys of its own, by add_bias_kv or add_zero_attn"
    if not can_hold(weight):
        return f"its weights are {weight.dtype}; expected dense float16, bfloat16 or float32"
    return job.why_slower(weight, "attention")
