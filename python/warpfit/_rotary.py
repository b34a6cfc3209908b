"""`rotary`, its operators and its gradient, which is the inverse rotation."""

from collections.abc import Callable, Sequence
from typing import Any, overload

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling

from . import _core
from ._core import try_rotary
from ._dispatch import (
    check_devices,
    check_flag,
    check_no_tangents,
    check_tensor,
    define,
    define_gradient,
    direct_apply,
    is_direct,
)
from ._scope import entered, scope


@overload
def rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    positions: Tensor | None = None,
    interleaved: bool = False,
    inplace: bool = False,
) -> Tensor: ...
@overload
def rotary(
    x: tuple[Tensor, Tensor],
    cos: Tensor,
    sin: Tensor,
    *,
    positions: Tensor | None = None,
    interleaved: bool = False,
    inplace: bool = False,
) -> tuple[Tensor, Tensor]: ...
def rotary(
    x: Tensor | tuple[Tensor, Tensor],
    cos: Tensor,
    sin: Tensor,
    *,
    positions: Tensor | None = None,
    interleaved: bool = False,
    inplace: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Rotates the first R values of each head in pairs, in float32 and rounded once.

    Args:
        x: `[.., heads, D]` with any strides, or a pair `(q, k)` that may differ in their heads and take one launch.
        cos: `[.., R/2]` with R <= D, which broadcasts over the axes before the heads.
        sin: Like `cos`.
        positions: int32 or int64, which broadcasts likewise. `cos` and `sin` are then tables `[P, R/2]`, and each
            position is clamped to their rows.
        interleaved: Pairs are neighbours, and not R/2 apart.
        inplace: Writes into `x` and returns it. For inference only.
    """
    q, k = _pair(x) if isinstance(x, (tuple, list)) else (x, None)
    results = None if is_dynamo_compiling() else try_rotary(_record, q, k, cos, sin, positions, interleaved, inplace)
    if results is None:
        results = _general(q, k, cos, sin, positions, interleaved, inplace)
    elif inplace:
        increment_version(results)
    return results[0] if k is None else (results[0], results[1])


def _pair(x: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    if len(x) != 2 or x[1] is None:
        raise TypeError(f"x is a sequence of {len(x)} that is not two tensors; expected a tensor, or a pair (q, k)")
    return x[0], x[1]


def _general(
    x: Tensor, k: Tensor | None, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: bool, inplace: bool
) -> Sequence[Tensor]:
    """Serves every call that `try_rotary` declines."""
    check_tensor("x", x, "a tensor, or a pair (q, k)")
    check_tensor("cos", cos)
    check_tensor("sin", sin)
    for name, tensor in (("k", k), ("positions", positions)):
        if tensor is not None:
            check_tensor(name, tensor)
    check_flag("interleaved", interleaved)
    check_flag("inplace", inplace)
    check_no_tangents("rotary", x, k, cos, sin)
    rotated = [x] if k is None else [x, k]
    if torch.is_grad_enabled():
        if cos.requires_grad or sin.requires_grad:
            raise NotImplementedError("warpfit.rotary has no gradient for cos and sin; detach them")
        if inplace and any(tensor.requires_grad for tensor in rotated):
            raise ValueError("inplace is True, and x needs a gradient; expected torch.no_grad(), or inplace=False")
    if not inplace:
        return _operator(x, k, cos, sin, positions, interleaved, False, scope.state, False)
    _inplace_operator(x, k, cos, sin, positions, interleaved)
    return rotated


def _allocate(x: Tensor, k: Tensor | None, cos: Tensor, sin: Tensor, positions: Tensor | None, *_: Any) -> list[Tensor]:
    check_devices(x=x, k=k, cos=cos, sin=sin, positions=positions)
    return [tensor.new_empty(tensor.shape) for tensor in (x, k) if tensor is not None]


def _rotate(*arguments: Any) -> list[Tensor]:
    results = _allocate(*arguments)
    state, inherits = arguments[7:]
    with entered(state if inherits else scope.state):
        _core.rotary_into(results[0], results[1] if len(results) > 1 else None, *arguments[:7])
    return results


def _rotate_in_place(
    x: Tensor, k: Tensor | None, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: bool
) -> None:
    _core.rotary_into(x, k, x, k, cos, sin, positions, interleaved, False)
    increment_version([x] if k is None else [x, k])


def _fake_in_place(x: Tensor, k: Tensor | None, cos: Tensor, sin: Tensor, positions: Tensor | None, _: bool) -> None:
    check_devices(x=x, k=k, cos=cos, sin=sin, positions=positions)


def _save(ctx: Any, inputs: tuple[Any, ...], state: str) -> None:
    ctx.options = inputs[5], not inputs[6], state, True
    ctx.save_for_backward(*inputs[2:5])


def _differentiate(ctx: Any, grad_x: Tensor, grad_k: Tensor | None = None) -> tuple[Tensor | None, ...]:
    others = (grad_k, *ctx.saved_tensors)
    run = _rotate if is_direct(grad_x, *others) and not torch.is_grad_enabled() else _operator
    gradients = tuple(run(grad_x, *others, *ctx.options))
    return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))


class WarpfitRotary(torch.autograd.Function):
    """Puts an eager call that has already run in the graph: it takes the first seven arguments, then the results."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        _save(ctx, arguments, scope.state)
        return arguments[-1]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, *grads)


_record: Callable[..., Sequence[Tensor]] = direct_apply(WarpfitRotary)

_ANGLES = "Tensor cos, Tensor sin, Tensor? positions, bool interleaved"
# `state` carries `scope.state` to the backward pass, which `inherits` it.
_operator = define(
    f"rotary(Tensor x, Tensor? k, {_ANGLES}, bool inverse, str state, bool inherits) -> Tensor[]", _rotate, _allocate
)
_inplace_operator = define(f"rotary_(Tensor(a!) x, Tensor(b!)? k, {_ANGLES}) -> ()", _rotate_in_place, _fake_in_place)
define_gradient(
    "rotary", lambda ctx, grads: _differentiate(ctx, *grads), lambda ctx, inputs, output: _save(ctx, inputs, inputs[7])
)
