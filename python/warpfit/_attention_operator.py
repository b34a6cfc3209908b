"""The operators behind `attention`, and its gradient."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _core
from ._dispatch import check_devices, define, is_direct, library
from ._scope import entered, scope
from ._traced import Mods


class Tensors(NamedTuple):
    """The first five can have gradients."""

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


class Results(NamedTuple):
    out: Tensor
    lse: Tensor
    max_scores: Tensor  # Empty unless `Settings.max_scores`.


_DIFFERENTIABLE = 5
_SETTINGS_AT = len(Tensors._fields)
_MODS_AT = _SETTINGS_AT + len(Settings._fields)
_END = _MODS_AT + len(Mods._fields)


def run_attention(tensors: Tensors, settings: Settings, mods: Mods) -> Results:
    """Takes the cheapest route that serves the call."""
    inputs = (*tensors, *mods.captured)
    trains = torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in inputs)
    if not trains and is_direct(tensors.q, *inputs[1:]):
        return _forward(tensors, settings, mods)
    lists = list(mods.captured), list(mods.integers), list(mods.reals)
    return Results(*_forward_operator(*tensors, *settings, *lists, mods.program, scope.state))


def _grouped(arguments: Sequence[Any]) -> tuple[Tensors, Settings, Mods]:
    return (
        Tensors(*arguments[:_SETTINGS_AT]),
        Settings(*arguments[_SETTINGS_AT:_MODS_AT]),
        Mods(*arguments[_MODS_AT:_END]),
    )


def _functions(mods: Mods, gradients: Sequence[Tensor | None]) -> tuple[object, object]:
    return _core.expr_functions(mods, gradients) if mods.program else (None, None)


def _new_heads(like: Tensor, width: int, dtype: torch.dtype, tokens_first: bool) -> Tensor:
    batch, heads, length, _ = like.shape
    head, token = (width, heads * width) if tokens_first else (length * width, width)
    return like.new_empty_strided((batch, heads, length, width), (heads * length * width, head, token, 1), dtype=dtype)


def _allocate(tensors: Tensors, settings: Settings) -> Results:
    q = tensors.q
    dtype = torch.bfloat16 if q.dtype == torch.float8_e4m3fn else q.dtype
    return Results(
        _new_heads(q, tensors.v.shape[3], dtype, settings.tokens_first),
        q.new_empty(q.shape[:3], dtype=torch.float32),
        q.new_empty(q.shape[:3] if settings.max_scores else (0,), dtype=torch.float32),
    )


def _forward(tensors: Tensors, settings: Settings, mods: Mods) -> Results:
    results = _allocate(tensors, settings)
    _core.attention_into(results, tensors, settings, *_functions(mods, [None] * len(mods.captured)))
    return results


def _fake_forward(*arguments: Any) -> tuple[Tensor, ...]:
    tensors, settings, _ = _grouped(arguments)
    check_devices(**tensors._asdict())
    return tuple(_allocate(tensors, settings))


def _allocate_gradients(tensors: Tensors, settings: Settings, mods: Mods, needs: Sequence[bool]) -> list[Tensor | None]:
    """For the differentiable tensors, and then the captured ones."""
    gradients: list[Tensor | None] = []
    for index, tensor in enumerate((*tensors[:_DIFFERENTIABLE], *mods.captured)):
        if tensor is None or not needs[index]:
            gradients.append(None)
        elif index < 3:
            gradients.append(_new_heads(tensor, tensor.shape[3], tensor.dtype, settings.tokens_first))
        elif index < _DIFFERENTIABLE:
            gradients.append(tensor.new_empty(tensor.shape))
        else:
            gradients.append(tensor.new_zeros(tensor.shape, dtype=torch.float32))
    return gradients


def _backward(*arguments: Any) -> list[Tensor]:
    """Those of the gradients that are needed."""
    tensors, settings, mods = _grouped(arguments)
    state, out, lse, grad_out, grad_lse, needs = arguments[_END:]
    gradients = _allocate_gradients(tensors, settings, mods, needs)
    forward = Results(out, lse, lse), tensors, settings._replace(max_scores=False)
    with entered(state):
        functions = _functions(mods, gradients[_DIFFERENTIABLE:])
        _core.attention_backward_into(gradients, grad_out, grad_lse, *forward, *functions)
    return [gradient for gradient in gradients if gradient is not None]


def _fake_backward(*arguments: Any) -> list[Tensor]:
    gradients = _allocate_gradients(*_grouped(arguments), arguments[-1])
    return [gradient for gradient in gradients if gradient is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
    ctx.settings, ctx.rest = inputs[_SETTINGS_AT:_MODS_AT], inputs[_MODS_AT + 1 :]
    ctx.save_for_backward(*output[:2], *inputs[:_SETTINGS_AT], *inputs[_MODS_AT])
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad_out: Tensor | None, grad_lse: Tensor | None, _: Tensor | None) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise NotImplementedError("warpfit.attention has no second derivative, which create_graph=True asks for")
    out, lse, *saved = ctx.saved_tensors
    tensors, captured = saved[:_SETTINGS_AT], saved[_SETTINGS_AT:]
    needs = [*ctx.needs_input_grad[:_DIFFERENTIABLE], *ctx.needs_input_grad[_MODS_AT]]
    grad_out = torch.zeros_like(out) if grad_out is None else grad_out
    run = _backward if is_direct(grad_out, grad_lse, out, *saved) else _backward_operator
    computed = iter(run(*tensors, *ctx.settings, captured, *ctx.rest, out, lse, grad_out, grad_lse, needs))
    gradients = [next(computed) if needed else None for needed in needs]
    # Torch takes an empty list for one of tensors, and wants a list back.
    rest: list[list[None] | None] = [[] if argument == [] else None for argument in ctx.rest]
    return *gradients[:_DIFFERENTIABLE], *[None] * (_MODS_AT - _DIFFERENTIABLE), gradients[_DIFFERENTIABLE:], *rest


# `families` carries `scope.state`, as it does for `linear`.
_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, "
    + "".join(f"Tensor? {name}, " for name in Tensors._fields[3:])
    + "float? scale, bool causal, bool top_left, SymInt? left, SymInt? right, float? softcap, float dropout_p, "
    "SymInt? longest_q, SymInt? longest_kv, bool max_scores, bool tokens_first, "
    "Tensor[] captured, SymInt[] integers, float[] reals, str program, str families"
)
_forward_operator: Callable[..., tuple[Tensor, ...]] = define(
    f"attention({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    lambda *arguments: tuple(_forward(*_grouped(arguments))),
    _fake_forward,
)
_backward_operator = define(
    f"attention_backward({_ARGUMENTS}, Tensor out, Tensor lse, Tensor grad_out, Tensor? grad_lse, bool[] needs) "
    "-> Tensor[]",
    _backward,
    _fake_backward,
)
torch.library.register_autograd("warpfit::attention", _differentiate, setup_context=_save, lib=library)
