"""`attention`: argument checks, autocast, and the seed of dropout."""

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from ._attention_operator import Results, Settings, Tensors, run_attention, try_attention
from ._dispatch import autocast_dtype, cast, check_no_tangents, check_tensor
from ._trace import trace
from ._traced import NO_MODS, Mods

_ALIGNMENTS = ("bottom_right", "top_left")
_PAST_ANY_LENGTH = 2**32


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool | str | None = None,
    window: int | Sequence[int | None] | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    scale: float | None = None,
    mask: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    dropout_p: float = 0.0,
    dropout_state: Tensor | None = None,
    q_offsets: Tensor | None = None,
    kv_offsets: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    longest_q: int | None = None,
    longest_kv: int | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    return_lse: bool = False,
    deterministic: bool = False,
) -> Any:
    """softmax(scale * q @ k.T) @ v, without storing the scores.

    Gives `[B, H, Lq, Dv]`, in bfloat16 if `q` is FP8. A query that keeps no key gets zeros.

    Args:
        q: `[B, H, Lq, D]`, with any strides.
        k: `[B, KV heads, Lkv, D]`, of q's dtype or float8_e4m3fn. Its batch may be 1.
        v: `[B, KV heads, Lkv, Dv]`.
        causal: True or "bottom_right" puts the last query at the last key. "top_left" puts the first at the first, for
            `window` and ALiBi too.
        window: How many keys to keep (left, right) of the query's own, or one number for both. None or -1 is no bound.
        softcap: Replaces a score with `softcap * tanh(score / softcap)`.
        sinks: `[H]`: a score for each head that joins the softmax and has no value.
        scale: By default 1 / sqrt(D).
        mask: Broadcasts to `[B, H, Lq, Lkv]`. True keeps a pair; floats are added.
        alibi_slopes: `[H]` or `[B, H]`. They get no gradient.
        score_mod: As in flex attention. It follows the cap, ALiBi and an additive mask.
        mask_mod: As in flex attention. Both get indices within the sequence.
        dropout_p: The probability of dropping a pair.
        dropout_state: int64 `[2]`, a seed and an offset. By default they come from torch's generator.
        q_offsets: `[B + 1]`: where each sequence starts in a `q` of batch 1, and where the last ends.
        kv_offsets: The same for `k` and `v`.
        kv_lengths: `[B]`: only so many of each sequence's keys are read.
        page_table: `[B, pages]`, into `k` and `v` of shape `[all pages, KV heads, page size, ..]`. Forward only.
        longest_q: The longest packed sequence. This and `longest_kv` guide the planner, and never change a result.
        longest_kv: The most keys of any sequence.
        q_descale: Multiplies an FP8 `q`, and broadcasts to `[B, KV heads]`. FP8 is forward only.
        k_descale: The same for `k`.
        v_descale: The same for `v`.
        return_lse: Also gives each query's log-sum-exp, `[B, H, Lq]` in float32, which is differentiable.
        deterministic: The same gradients every time, as under `torch.use_deterministic_algorithms`. It is slower.
    """
    if not (causal is None or isinstance(causal, bool) or (isinstance(causal, str) and causal in _ALIGNMENTS)):
        error = ValueError if isinstance(causal, str) else TypeError
        raise error(f"causal is {causal!r}; expected None, True, False, 'bottom_right' or 'top_left'")
    left, right = (None, None) if window is None else sides_of("window", window)
    mods = NO_MODS
    if score_mod is not None or mask_mod is not None:
        check_tensor("q", q)
        mods = trace(score_mod, mask_mod, q.device)
    sequences = q_offsets, kv_offsets, kv_lengths, page_table
    out, lse, _ = attend(
        Tensors(q, k, v, sinks, mask, alibi_slopes, dropout_state, *sequences, q_descale, k_descale, v_descale),
        Settings(scale, bool(causal), causal == "top_left", left, right, softcap, dropout_p, longest_q, longest_kv),
        mods,
        bool(return_lse),
        bool(deterministic),
    )
    return (out, lse) if return_lse else out


def attend(
    tensors: Tensors, settings: Settings, mods: Mods = NO_MODS, with_lse: bool = False, deterministic: bool = False
) -> Results:
    """What every front calls. It sets `tokens_first` itself, and `dropout_state` if that is needed and missing."""
    if (results := try_attention(tensors, settings, mods, with_lse, deterministic)) is not None:
        return results
    _check_tensors(tensors)
    check_no_tangents("attention", *tensors, *mods.captured)
    q, k, v, sinks, mask, alibi_slopes, dropout_state, *others = tensors
    if (dtype := autocast_dtype(q)) is not None:
        q, k, v = cast(q, dtype), cast(k, dtype), cast(v, dtype)
    dropout_p = _number("dropout_p", settings.dropout_p) or 0.0
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p is {dropout_p}; expected 0 to 1")
    if dropout_p > 0 and dropout_state is None:
        dropout_state = torch.randint(2**62, (2,), device=q.device)
    return run_attention(
        Tensors(q, k, v, sinks, mask, None if alibi_slopes is None else alibi_slopes.detach(), dropout_state, *others),
        Settings(
            _number("scale", settings.scale),
            settings.causal,
            settings.top_left,
            settings.left,
            settings.right,
            _number("softcap", settings.softcap),
            dropout_p,
            _size("longest_q", settings.longest_q),
            _size("longest_kv", settings.longest_kv),
            settings.max_scores,
            True if q.stride(1) < q.stride(2) else False,  # noqa: SIM210  Torch 2.6 cannot trace bool() of it.
        ),
        mods,
        deterministic,
    )


def sides_of(name: str, window: int | Sequence[int | None] | None) -> tuple[int | None, int | None]:
    """Left and right, each None for no bound."""
    sides = window if isinstance(window, (tuple, list)) else (window, window)
    if len(sides) != 2:
        raise ValueError(f"{name} is {window!r}; expected (left, right)")
    left, right = _size(name, sides[0]), _size(name, sides[1])
    if (left is not None and left < -1) or (right is not None and right < -1):
        raise ValueError(f"{name} is {window!r}; expected sides of 0 or more, or -1 or None for no bound")
    return None if left == -1 else left, None if right == -1 else right


def _check_tensors(tensors: Tensors) -> None:
    for index, (name, tensor) in enumerate(zip(Tensors._fields, tensors, strict=True)):
        if index < 3 or tensor is not None:
            check_tensor(name, tensor)
    for name, operand in (("q", tensors.q), ("k", tensors.k), ("v", tensors.v)):
        if operand.dim() != 4:
            raise ValueError(f"{name} has shape {list(operand.shape)}; expected [batch, heads, length, head size]")


def _number(name: str, value: Any) -> float | None:
    if value is not None and not isinstance(value, (float, int, torch.SymFloat, Real, Tensor)):
        raise TypeError(f"{name} is {value!r}; expected a number")
    return None if value is None else float(value)


def _size(name: str, value: Any) -> int | None:
    """It asks nothing of the value, which may be unknown while a graph is traced. The core refuses a negative one."""
    if value is None:
        return None
    if not isinstance(value, (int, torch.SymInt)):
        if not isinstance(value, (Integral, Tensor)):
            raise TypeError(f"{name} has the value {value!r}; expected an integer")
        value = int(value)
    size: int = max(min(value, _PAST_ANY_LENGTH), -_PAST_ANY_LENGTH)
    return size
