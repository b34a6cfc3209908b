"""Calls of attention and flex_attention."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from calls import Call, Inputs, Results, Route, Source
from torch import Tensor
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import warpfit

BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def random_heads(source: Source, batch: int, heads: int, length: int, width: int) -> Tensor:
    """Laid out as a projection leaves them."""
    return source.normal(batch, length, heads, width).transpose(1, 2)


@dataclass(frozen=True)
class Attention(Call):
    op, trained, streamed, row_axis = "attention", ("q", "k", "v"), ("k", "v"), 2

    batch: int
    heads: int
    kv_heads: int
    seq: int
    kv_seq: int
    head_dim: int
    value_dim: int | None = None
    causal: bool = False  # With the last query at the last key.
    window: int | None = None  # Keys before the query's own.
    softcap: float | None = None
    padded: bool = False  # A boolean mask hides the end of each sequence.
    documents: int = 0  # Packed into each sequence. The call is then flex_attention's.

    @property
    def row_count(self) -> int:
        return self.seq

    @property
    def fuses(self) -> bool:
        return bool(self.softcap or self._needs_mask)

    @property
    def roundings(self) -> float:
        return 1

    @property
    def _needs_mask(self) -> bool:
        return bool(self.window or self.padded or self.documents)

    def shrunk(self) -> Self:
        seq = min(self.seq, 9 + self.seq % 23)
        kv_seq = seq if self.kv_seq == self.seq else seq + 5 + self.kv_seq % 23
        heads = {"heads": 2 if self.heads == self.kv_heads else 4, "kv_heads": 2}
        return replace(self, batch=min(self.batch, 2), **heads, seq=seq, kv_seq=kv_seq, window=self.window and 5)

    def commands(self) -> list[dict[str, Any]]:
        if self.value_dim or self.softcap or self.padded or self.documents:
            return []
        options = self.options() | ({"window": (self.window, 0)} if self.window else {})
        return [options | {"backward": False}, options] if self.backward else [options]

    def gradient(self, source: Source, shape: Sequence[int]) -> Tensor:
        return random_heads(source, *shape)

    def inputs(self, source: Source) -> Inputs:
        inputs: Inputs = {
            "q": random_heads(source, self.batch, self.heads, self.seq, self.head_dim),
            "k": random_heads(source, self.batch, self.kv_heads, self.kv_seq, self.head_dim),
            "v": random_heads(source, self.batch, self.kv_heads, self.kv_seq, self.value_dim or self.head_dim),
            "mask": None,
        }
        keys = torch.arange(self.kv_seq, device=source.device)
        if self.padded:
            inputs["lengths"] = source.integers(self.kv_seq // 3 + 1, self.kv_seq, self.batch)
            inputs["mask"] = keys < inputs["lengths"].view(-1, 1, 1, 1)
        if self.documents:
            inputs["document"] = (keys[:, None] >= source.integers(1, self.kv_seq, self.documents - 1)).sum(1)
            inputs["blocks"] = self._blocks(inputs)
        return inputs

    def ours(self, inputs: Inputs) -> Results:
        if self.documents:
            return self._flex(warpfit.flex_attention, inputs)
        q, k, v, window = inputs["q"], inputs["k"], inputs["v"], self.window and (self.window, 0)
        return (
            warpfit.attention(q, k, v, causal=self.causal, window=window, softcap=self.softcap, mask=inputs["mask"]),
        )

    def exact(self, inputs: Inputs, rows: Tensor) -> Results:
        q, k, v = inputs["q"][:, :, rows].double(), inputs["k"].double(), inputs["v"].double()
        return (self._by_definition(q, k, v, self._kept(inputs, rows)),)

    def peer_inputs(self, inputs: Inputs) -> Inputs:
        if not self.fuses:
            is_chunk = self.causal and self.seq != self.kv_seq
            return inputs | {"mask": causal_lower_right(self.seq, self.kv_seq) if is_chunk else None}
        kept = self._kept(inputs, torch.arange(self.seq, device=inputs["q"].device))
        # SDPA would turn a boolean mask into this on every call.
        added = None if kept is None else torch.zeros_like(kept, dtype=inputs["q"].dtype).masked_fill(~kept, -torch.inf)
        return inputs | {"kept": kept, "mask": added, "blocks": None if kept is None else self._blocks(inputs)}

    def peers(self) -> dict[str, Route]:
        if self.softcap:
            return {"matmul": Route(lambda it: (self._by_definition(it["q"], it["k"], it["v"], it["kept"]),))}
        # The memory-efficient kernel is the slowest, and serves what FlashAttention cannot.
        names = BACKENDS if self._needs_mask or self.value_dim else ("cudnn", "flash")
        return {name: Route(partial(self._sdpa, name), partial(sdpa_kernel, BACKENDS[name])) for name in names}

    def peers_to_compile(self) -> dict[str, Route]:
        return {"flex": Route(lambda inputs: self._flex(flex_attention.flex_attention, inputs))} if self.fuses else {}

    def _sdpa(self, backend: str, inputs: Inputs) -> Results:
        q, k, v, mask = inputs["q"], inputs["k"], inputs["v"], inputs["mask"]
        if backend == "efficient" and self.heads != self.kv_heads:
            k, v = (
                each.unsqueeze(2).expand(-1, -1, self.heads // self.kv_heads, -1, -1).flatten(1, 2) for each in (k, v)
            )
        is_causal, grouped = self.causal and mask is None, k.shape[1] != self.heads
        return (F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, enable_gqa=grouped),)

    def _flex(self, attend: Callable[..., Any], inputs: Inputs) -> Results:
        score_mod = (lambda score, b, h, q, kv: self._capped(score)) if self.softcap else None
        return (attend(inputs["q"], inputs["k"], inputs["v"], score_mod, inputs["blocks"], enable_gqa=True),)

    def _capped(self, scores: Any) -> Any:
        return self.softcap * torch.tanh(scores / self.softcap)

    def _by_definition(self, q: Tensor, k: Tensor, v: Tensor, kept: Tensor | None) -> Tensor:
        by_kv_head = (self.batch, self.kv_heads, -1)
        scores = (q * self.head_dim**-0.5).reshape(*by_kv_head, self.head_dim) @ k.mT
        scores = (self._capped(scores) if self.softcap else scores).view(*q.shape[:3], self.kv_seq)
        weights = (scores if kept is None else scores.masked_fill(~kept, -torch.inf)).softmax(-1)
        return (weights.view(*by_kv_head, self.kv_seq) @ v).view(*q.shape[:3], -1)

    def _mask_mod(self, inputs: Inputs) -> Callable[..., Any]:
        lengths, document, earlier = inputs.get("lengths"), inputs.get("document"), self.kv_seq - self.seq
        causal, window = self.causal, self.window

        def keeps(b: Any, h: Any, q: Any, kv: Any) -> Any:
            kept = q + earlier >= kv if causal else kv >= 0
            if window:
                kept = kept & (q + earlier - kv <= window)
            if lengths is not None:
                kept = kept & (kv < lengths[b])
            return kept if document is None else kept & (document[q] == document[kv])

        return keeps

    def _kept(self, inputs: Inputs, rows: Tensor) -> Tensor | None:
        if not (self.causal or self._needs_mask):
            return None
        batches, keys = (torch.arange(size, device=rows.device) for size in (self.batch, self.kv_seq))
        return self._mask_mod(inputs)(batches.view(-1, 1, 1, 1), 0, rows.view(1, 1, -1, 1), keys)

    def _blocks(self, inputs: Inputs) -> flex_attention.BlockMask:
        batch = self.batch if self.padded else None
        return warpfit.create_block_mask(self._mask_mod(inputs), batch, None, self.seq, self.kv_seq, inputs["q"].device)
