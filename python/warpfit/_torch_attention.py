"""`scaled_dot_product_attention`: torch's broadcasting, brought to four axes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._attention import attend
from ._attention_operator import Settings, Tensors, try_attention
from ._dispatch import FLOAT_DTYPES, broadcasts_to, check_flag, check_tensor
from ._traced import NO_MODS


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`, so `is_causal` puts the first query at the first key."""
    settings = Settings(scale, is_causal, True, None, None, None, dropout_p)
    if attn_mask is None or is_causal is False:
        tensors = Tensors(query, key, value, None, attn_mask)
        if (results := try_attention(tensors, settings, NO_MODS, may_group=enable_gqa is True)) is not None:
            result: Tensor = results[0]
            return result
    named = {"query": query, "key": key, "value": value}
    for name, tensor in named.items():
        check_tensor(name, tensor)
        if tensor.dim() < 2:
            raise ValueError(f"{name} has shape {list(tensor.shape)}; expected [.., length, head size]")
    check_flag("is_causal", is_causal)
    rank = max(query.dim(), key.dim(), value.dim())
    q, k, v = [_with_rank(tensor, max(rank, 4)) for tensor in (query, key, value)]
    batch = [_common(sizes, named) for sizes in zip(q.shape[:-3], k.shape[:-3], v.shape[:-3], strict=True)]
    q, k, v = _match_heads(q, k, v, enable_gqa)

    if attn_mask is not None:
        _check_mask(attn_mask, is_causal, [*batch, *q.shape[-3:-1], k.shape[-2]][-rank:])
        attn_mask = _with_rank(attn_mask, q.dim())
        attn_mask = _folded(attn_mask, attn_mask.shape[:-3] if _is_shared(attn_mask) else batch)
    kv_batch = k.shape[:-3] if _is_shared(k) and _is_shared(v) else batch
    tensors = Tensors(_folded(q, batch), _folded(k, kv_batch), _folded(v, kv_batch), mask=attn_mask)
    out: Tensor = attend(tensors, settings)[0]
    return out if rank == 4 else out.view([*batch, *out.shape[1:]][-rank:])


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    return tensor if tensor.dim() == rank else tensor[(None,) * (rank - tensor.dim())]


def _common(sizes: Sequence[int], named: dict[str, Tensor]) -> int:
    wide = [size for size in sizes if size != 1]
    if any(size != wide[0] for size in wide):
        shapes = ", ".join(f"{name} has shape {list(tensor.shape)}" for name, tensor in named.items())
        raise ValueError(f"{shapes}; expected leading axes that broadcast")
    return wide[0] if wide else 1


def _match_heads(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Gives k and v one number of heads, which divides that of q."""
    heads = q.shape[-3]
    if heads == 1 and not enable_gqa:
        heads = v.shape[-3] if k.shape[-3] == 1 else k.shape[-3]
    for name, own in (("key", k.shape[-3]), ("value", v.shape[-3])):
        if own != heads and own != 1 and not (enable_gqa and own > 0 and heads % own == 0):
            expected = f"a divisor of {heads}" if enable_gqa else f"{heads} or 1, or enable_gqa=True"
            raise ValueError(f"{name} has {own} heads; expected {expected}")
    if k.shape[-3] != v.shape[-3]:
        k, v = _with_heads(k, heads), _with_heads(v, heads)
    return _with_heads(q, heads), k, v


def _with_heads(tensor: Tensor, heads: int) -> Tensor:
    if tensor.shape[-3] == heads:
        return tensor
    repeats = heads // tensor.shape[-3]
    return tensor.unsqueeze(-3).expand(*tensor.shape[:-2], repeats, -1, -1).flatten(-4, -3)


def _check_mask(mask: Tensor, is_causal: bool, shape: list[int]) -> None:
    check_tensor("attn_mask", mask)
    if is_causal:
        raise ValueError("attn_mask is given and is_causal is True; expected only one of them, as torch does")
    if mask.dtype not in (torch.bool, *FLOAT_DTYPES):
        raise TypeError(f"attn_mask has dtype {mask.dtype}; expected bool, float16, bfloat16 or float32")
    if not broadcasts_to(mask.shape, shape):
        raise ValueError(f"attn_mask has shape {list(mask.shape)}; expected one that broadcasts to {shape}")


def _is_shared(tensor: Tensor) -> bool:
    return all(size == 1 for size in tensor.shape[:-3])


def _folded(tensor: Tensor, batch: Sequence[int]) -> Tensor:
    """Broadcasts the axes before the heads to `batch`, and makes them one."""
    if tensor.dim() == 4 and tensor.shape[0] == batch[0]:
        return tensor
    return tensor.expand(*batch, -1, -1, -1).reshape(math.prod(batch), *tensor.shape[-3:])
