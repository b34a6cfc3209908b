"""The operators behind `attention`, and its gradient."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _core
from ._dispatch import (
    check_devices,
    check_first_derivative,
    define,
    define_gradient,
    direct_apply,
    is_direct,
    unobserved,
    with_gaps,
)
from ._scope import call_in, scope
from ._traced import Mods


class Tensors(NamedTuple):
    """The first five can have gradients. The core reads this and `Settings` by position."""

    q: Tensor
    k: Tensor
    v: Tensor
    sinks: Tensor | None = None
    mask: Tensor | None = None
    alibi_slopes: Tensor | None = None
    dropout_state: Tensor | None = None
    q_offsets: Tensor | None = None
    kv_offsets: Tensor | None = None
    kv_lengths: Tensor | None = None
    page_table: Tensor | None = None
    q_descale: Tensor | None = None
    k_descale: Tensor | None = None
    v_descale: Tensor | None = None


class Settings(NamedTuple):
    scale: float | None = None
    causal: bool = False
    top_left: bool = False
    left: int | None = None
    right: int | None = None
    softcap: float | None = None
    dropout_p: float = 0.0
    longest_q: int | None = None
    longest_kv: int | None = None
    max_scores: bool = False
    tokens_first: bool = False  # Results and gradients lie in memory as [B, L, H, D].


# Out, the LSE and the largest scores. Each of the last two is None or empty unless it was asked for.
Results = tuple[Any, ...]

_DIFFERENTIABLE = 5
_SETTINGS_AT = len(Tensors._fields)
_MODS_AT = _SETTINGS_AT + len(Settings._fields)
_END = _MODS_AT + len(Mods._fields)


def try_attention(
    tensors: Tensors,
    settings: Settings,
    mods: Mods,
    with_lse: bool = False,
    deterministic: bool = False,
    may_group: bool = True,
) -> Results | None:
    """The quick route, for arguments that need no checking or converting here. None if the core declines it."""
    done = None if is_dynamo_compiling() else _core.try_attention(tensors, settings, mods, with_lse, may_group)
    if done is None:
        return None
    results, trains = done
    if not trains:
        return results
    call = results, tensors, settings, mods, deterministic
    with unobserved(True):
        return (*_record(call, *tensors[:_DIFFERENTIABLE], *mods.captured), results[2])


def run_attention(tensors: Tensors, settings: Settings, mods: Mods, deterministic: bool) -> Results:
    """Takes the cheapest route that serves the call."""
    if (results := try_attention(tensors, settings, mods, True, deterministic)) is not None:
        return results
    lists = list(mods.captured), list(mods.integers), list(mods.reals)
    return tuple(_forward_operator(*tensors, *settings, *lists, mods.program, scope.state, deterministic=deterministic))


def _grouped(arguments: Sequence[Any]) -> tuple[Tensors, Settings, Mods]:
    return (
        Tensors(*arguments[:_SETTINGS_AT]),
        Settings(*arguments[_SETTINGS_AT:_MODS_AT]),
        Mods(*arguments[_MODS_AT:_END]),
    )


def _new_heads(like: Tensor, width: int, dtype: torch.dtype, tokens_first: bool) -> Tensor:
    batch, heads, length, _ = like.shape
    head, token = (width, heads * width) if tokens_first else (length * width, width)
    return like.new_empty_strided((batch, heads, length, width), (heads * length * width, head, token, 1), dtype=dtype)


def _allocate(tensors: Tensors, settings: Settings) -> Results:
    q = tensors.q
    dtype = torch.bfloat16 if q.dtype == torch.float8_e4m3fn else q.dtype
    return (
        _new_heads(q, tensors.v.shape[3], dtype, settings.tokens_first),
        q.new_empty(q.shape[:3], dtype=torch.float32),
        q.new_empty(q.shape[:3] if settings.max_scores else (0,), dtype=torch.float32),
    )


def _forward(*arguments: Any, deterministic: bool = False) -> Results:
    del deterministic
    tensors, settings, mods = _grouped(arguments)
    results = _allocate(tensors, settings)
    _core.attention_into(results, tensors, settings, mods)
    return results


def _fake_forward(*arguments: Any, deterministic: bool = False) -> Results:
    del deterministic
    tensors, settings, _ = _grouped(arguments)
    check_devices(**tensors._asdict())
    return _allocate(tensors, settings)


def _backward(*arguments: Any, deterministic: bool = False) -> list[Tensor]:
    """Those that are needed of the gradients of the differentiable tensors, and then of the captured ones."""
    tensors, settings, mods = _grouped(arguments)
    state, *given, needs = arguments[_END:]
    call = tuple(given), tensors, settings, mods, tuple(needs), settings.tokens_first, deterministic
    return [gradient for gradient in call_in(state, _core.differentiate_attention, *call) if gradient is not None]


def _fake_backward(*arguments: Any, deterministic: bool = False) -> list[Tensor]:
    del deterministic
    tensors, settings, mods = _grouped(arguments)
    gradients = []
    for index, tensor in enumerate((*tensors[:_DIFFERENTIABLE], *mods.captured)):
        if tensor is None or not arguments[-1][index]:
            continue
        if index < 3:
            gradients.append(_new_heads(tensor, tensor.shape[3], tensor.dtype, settings.tokens_first))
        else:
            gradients.append(tensor.new_empty(tensor.shape, dtype=None if index < _DIFFERENTIABLE else torch.float32))
    return gradients


def _differentiate(ctx: Any, grad_out: Tensor | None, grad_lse: Tensor | None, needs: tuple[bool, ...]) -> list[Any]:
    """For the differentiable tensors, and then the captured ones."""
    check_first_derivative("attention")
    saved = ctx.saved_tensors
    tensors, captured, (out, lse) = saved[:_SETTINGS_AT], saved[_SETTINGS_AT:-2], saved[-2:]
    settings, tokens_first, rest, state, deterministic = ctx.options
    given = out, lse, torch.zeros_like(out) if grad_out is None else grad_out, grad_lse
    if is_direct(given[2], grad_lse, *saved):
        call = given, tensors, settings, (captured, *rest), needs, tokens_first, deterministic
        return call_in(state, _core.differentiate_attention, *call)
    if tokens_first is None:
        tokens_first = tensors[0].stride(1) < tensors[0].stride(2)
    arguments = *tensors, *settings[:-1], tokens_first, list(captured), *rest, state, *given, list(needs)
    return with_gaps(_backward_operator(*arguments, deterministic=deterministic), needs)


class WarpfitAttention(torch.autograd.Function):
    """Puts an eager call that has already run in the graph: it takes the call, and then what has gradients."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *_: Tensor | None) -> Results:
        results, tensors, settings, mods, deterministic = call
        ctx.options = settings, None, mods[1:], scope.state, deterministic
        ctx.save_for_backward(*tensors, *mods[0], results[0], results[1])
        ctx.set_materialize_grads(False)
        return results[0], results[1]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        return None, *_differentiate(ctx, grads[0], grads[1], ctx.needs_input_grad[1:])


_record: Callable[..., Results] = direct_apply(WarpfitAttention)


def _save_operator(ctx: Any, inputs: tuple[Any, ...], keyword_only_inputs: dict[str, bool], output: Results) -> None:
    tensors, settings, mods = _grouped(inputs)
    ctx.options = settings, settings.tokens_first, mods[1:], inputs[_END], keyword_only_inputs["deterministic"]
    ctx.save_for_backward(*tensors, *mods.captured, output[0], output[1])
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(output[2])


def _differentiate_operator(ctx: Any, grad_out: Tensor | None, grad_lse: Tensor | None, _: Any) -> tuple[Any, ...]:
    needs = (*ctx.needs_input_grad[:_DIFFERENTIABLE], *ctx.needs_input_grad[_MODS_AT])
    gradients = _differentiate(ctx, grad_out, grad_lse, needs)
    # Torch takes an empty list for one of tensors, and wants a list back.
    rest: list[list[None] | None] = [[] if argument == [] else None for argument in ctx.options[2]]
    return (
        *gradients[:_DIFFERENTIABLE],
        *[None] * (_MODS_AT - _DIFFERENTIABLE),
        gradients[_DIFFERENTIABLE:],
        *rest,
        None,
    )


# `families` carries `scope.state`, as it does for `linear`.
_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, "
    + "".join(f"Tensor? {name}, " for name in Tensors._fields[3:])
    + "float? scale, bool causal, bool top_left, SymInt? left, SymInt? right, float? softcap, float dropout_p, "
    "SymInt? longest_q, SymInt? longest_kv, bool max_scores, bool tokens_first, "
    "Tensor[] captured, SymInt[] integers, float[] reals, str program, str families"
)
_KEYWORDS = "*, bool deterministic=False"
_forward_operator = define(f"attention({_ARGUMENTS}, {_KEYWORDS}) -> (Tensor, Tensor, Tensor)", _forward, _fake_forward)
_backward_operator = define(
    f"attention_backward({_ARGUMENTS}, Tensor out, Tensor lse, Tensor grad_out, Tensor? grad_lse, bool[] needs, "
    f"{_KEYWORDS}) -> Tensor[]",
    _backward,
    _fake_backward,
)
define_gradient("attention", _differentiate_operator, _save_operator)
