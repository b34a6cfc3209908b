"""FlashAttention 2's interface, with FlashAttention 3's descales: `from warpfit.dropin import flash_attn`.

Tensors are `[batch, length, heads, head size]`. `causal` puts the last query at the last key, and a query with no key
has an LSE of +inf. `num_splits` changes nothing: the planner chooses.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warpfit._attention import attention, sides_of
from warpfit._dispatch import check_tensor

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]

_PADDED = ("batch", "length", "heads", "head size")
_PACKED = ("total length", "heads", "head size")


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
) -> Any:
    """With `return_attn_probs`, gives the result, the LSE as `[batch, heads, length]`, and an empty tensor."""
    _check_probabilities(return_attn_probs, dropout_p)
    out, lse = _attend(
        (_heads_first("q", q, _PADDED), _heads_first("k", k, _PADDED), _heads_first("v", v, _PADDED)),
        (softmax_scale, causal, window_size, softcap, alibi_slopes),
        (q_descale, k_descale, v_descale),
        dropout_p=dropout_p,
        deterministic=deterministic,
    )
    return (out, _their_lse(lse), out.new_empty(0)) if return_attn_probs else out


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    seqused_k: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
) -> Any:
    """For `[total length, heads, head size]`; the LSE is `[heads, total length]`. `block_table` pages `k` and `v`."""
    _check_probabilities(return_attn_probs, dropout_p)
    check_tensor("cu_seqlens_q", cu_seqlens_q)
    check_tensor("cu_seqlens_k", cu_seqlens_k)
    kv_axes = _PACKED if block_table is None else _PADDED
    out, lse = _attend(
        (_heads_first("q", q, _PACKED), _heads_first("k", k, kv_axes), _heads_first("v", v, kv_axes)),
        (softmax_scale, causal, window_size, softcap, alibi_slopes),
        (q_descale, k_descale, v_descale),
        dropout_p=dropout_p,
        deterministic=deterministic,
        q_offsets=cu_seqlens_q,
        kv_offsets=cu_seqlens_k,
        kv_lengths=seqused_k,
        page_table=block_table,
        longest_q=max_seqlen_q,
        longest_kv=max_seqlen_k,
    )
    out = out.squeeze(0)
    return (out, _their_lse(lse.squeeze(0)), out.new_empty(0)) if return_attn_probs else out


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
) -> Any:
    """Writes `k` and `v`, if given, into the caches at `cache_seqlens`, and attends. No gradient flows through it."""
    del rotary_interleaved, num_splits
    for name, value in (("rotary_cos", rotary_cos), ("rotary_sin", rotary_sin), ("cache_leftpad", cache_leftpad)):
        if value is not None:
            raise ValueError(f"{name} is given, which is not implemented; expected None")
    with torch.no_grad():
        query = _heads_first("q", q, _PADDED)
        keys, values = _heads_first("k_cache", k_cache, _PADDED), _heads_first("v_cache", v_cache, _PADDED)
        pages = _pages(q, k_cache, cache_batch_idx, block_table)
        lengths = _lengths(q, cache_seqlens)
        if k is not None or v is not None:
            lengths = _append({"k": (k, k_cache), "v": (v, v_cache)}, lengths, pages)
        is_paged = block_table is not None or cache_batch_idx is not None
        out, lse = _attend(
            (query, keys, values) if is_paged else (query, keys[: len(q)], values[: len(q)]),
            (softmax_scale, causal, window_size, softcap, alibi_slopes),
            (q_descale, k_descale, v_descale),
            kv_lengths=lengths,
            page_table=pages if is_paged else None,
        )
        return (out, _their_lse(lse)) if return_softmax_lse else out


def _heads_first(name: str, tensor: Tensor, axes: Sequence[str]) -> Tensor:
    check_tensor(name, tensor)
    if tensor.dim() != len(axes):
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected [{', '.join(axes)}]")
    return (tensor if len(axes) == 4 else tensor.unsqueeze(0)).transpose(1, 2)


def _attend(
    operands: tuple[Tensor, Tensor, Tensor], options: tuple[Any, ...], descales: Sequence[Tensor | None], **rest: Any
) -> tuple[Tensor, Tensor]:
    scale, causal, window_size, softcap, alibi_slopes = options
    out, lse = attention(
        *operands,
        scale=scale,
        causal=bool(causal),
        window=sides_of("window_size", window_size),
        softcap=softcap or None,
        alibi_slopes=alibi_slopes,
        q_descale=descales[0],
        k_descale=descales[1],
        v_descale=descales[2],
        return_lse=True,
        **rest,
    )
    return out.transpose(1, 2).contiguous(), lse


def _their_lse(lse: Tensor) -> Tensor:
    return lse.masked_fill(lse == -math.inf, math.inf)


def _check_probabilities(return_attn_probs: bool, dropout_p: float) -> None:
    if return_attn_probs and dropout_p:
        raise ValueError("return_attn_probs is True with dropout, which is not implemented; expected False")


def _check_indices(name: str, indices: Tensor, batch: int, rank: int) -> None:
    check_tensor(name, indices)
    if indices.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} has dtype {indices.dtype}; expected int32")
    if indices.dim() != rank or indices.shape[0] != batch:
        raise ValueError(f"{name} has shape {list(indices.shape)}; expected [{batch}{', pages' * (rank - 1)}]")


def _pages(q: Tensor, cache: Tensor, cache_batch_idx: Tensor | None, block_table: Tensor | None) -> Tensor:
    """A cache that is not paged has one long page for each sequence."""
    batch = q.shape[0]
    if block_table is not None:
        if cache_batch_idx is not None:
            raise ValueError("cache_batch_idx is given with block_table; expected only one of them")
        _check_indices("block_table", block_table, batch, 2)
        return block_table
    if cache_batch_idx is not None:
        _check_indices("cache_batch_idx", cache_batch_idx, batch, 1)
        return cache_batch_idx[:, None]
    if cache.shape[0] < batch:
        raise ValueError(f"k_cache has shape {list(cache.shape)}; expected a batch of at least q's {batch}")
    return torch.arange(batch, dtype=torch.int32, device=q.device)[:, None]


def _lengths(q: Tensor, cache_seqlens: int | Tensor | None) -> Tensor | None:
    if isinstance(cache_seqlens, int):
        return torch.full((q.shape[0],), cache_seqlens, dtype=torch.int32, device=q.device)
    if cache_seqlens is not None:
        _check_indices("cache_seqlens", cache_seqlens, q.shape[0], 1)
    return cache_seqlens


def _append(updates: dict[str, tuple[Any, Tensor]], lengths: Tensor | None, pages: Tensor) -> Tensor:
    """Gives the new lengths. Each update is a tensor and its cache."""
    if lengths is None:
        raise ValueError("cache_seqlens is None; expected where in the caches k and v go")
    for name, (new, _) in updates.items():
        _heads_first(name, new, _PADDED)
    count, page_size = updates["k"][0].shape[1], updates["k"][1].shape[1]
    for name, (new, cache) in updates.items():
        if list(new.shape) != (shape := [len(lengths), count, *cache.shape[2:]]):
            raise ValueError(f"{name} has shape {list(new.shape)}; expected {shape}")
        if new.dtype != cache.dtype:
            raise TypeError(f"{name} has dtype {new.dtype}; expected that of its cache, {cache.dtype}")
    places = lengths[:, None] + torch.arange(count, device=lengths.device)
    if _strays(places, room := pages.shape[1] * page_size):
        raise ValueError(f"cache_seqlens is {lengths.tolist()}; expected 0 to {room - count}, so that k fits")
    slots = pages.gather(1, places // page_size), places % page_size
    if _strays(slots[0], total := len(updates["k"][1])):
        raise ValueError(f"block_table or cache_batch_idx sends k outside k_cache; expected 0 to {total - 1}")
    for new, cache in updates.values():
        cache[slots] = new
    grown: Tensor = lengths + count
    return grown


def _strays(indices: Tensor, size: int) -> bool:
    """Asked only where reading the values waits for nothing."""
    return indices.is_cpu and not torch.compiler.is_compiling() and bool(((indices < 0) | (indices >= size)).any())
