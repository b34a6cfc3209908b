"""Taking tokens to their experts' rows and back, as differentiable steps. Each is the other's gradient.

`places` is `[tokens, choices]`: the row of each choice, and every row once. No sum has an order that could change.
"""

from typing import Any

import torch
from torch import Tensor

from . import _core
from ._dispatch import check_first_derivative, define, define_gradient


def spread(x: Tensor, places: Tensor) -> Tensor:
    """A copy of its token in each row."""
    return _spread_operator(x, places, None, None)[0]


def _slots(places: Tensor, weights: Tensor | None) -> Tensor:
    """As the core's kernels read them."""
    weights = torch.ones_like(places, dtype=torch.float32) if weights is None else weights
    return torch.stack((places, weights.view(torch.int32)), -1).contiguous()


def _allocate_spread(x: Tensor, places: Tensor, _weights: Tensor | None, rows: Tensor | None) -> tuple[Tensor, Tensor]:
    dots = x.new_empty((0,) if rows is None else places.shape, dtype=torch.float32)
    return x.new_empty((places.numel(), x.shape[1])), dots


def _spread(x: Tensor, places: Tensor, weights: Tensor | None, rows: Tensor | None) -> tuple[Tensor, Tensor]:
    """The weighted copies, and the dot product of each choice's token with its row of `rows`."""
    out, dots = _allocate_spread(x, places, weights, rows)
    _core.spread_into(out, dots, x, _slots(places, weights), rows)
    return out, dots


def _allocate_sums(rows: Tensor, places: Tensor, _weights: Tensor | None) -> Tensor:
    return rows.new_empty((places.shape[0], rows.shape[1]))


def _combine(rows: Tensor, places: Tensor, weights: Tensor | None) -> Tensor:
    """Each token's sum of its rows, times their float32 weights."""
    out = _allocate_sums(rows, places, weights)
    _core.combine_into(out, rows, _slots(places, weights))
    return out


def _save_spread(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(inputs[1])


def _differentiate_spread(ctx: Any, grad_rows: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    check_first_derivative("moe")
    return combine(grad_rows, ctx.saved_tensors[0], None), None, None, None


def _save_combine(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    del output
    rows, places, weights = inputs
    ctx.save_for_backward(places, weights, rows if weights is not None and weights.requires_grad else None)


def _differentiate_combine(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    check_first_derivative("moe")
    places, weights, rows = ctx.saved_tensors
    grad_rows, grad_weights = _spread_operator(grad_out, places, weights, rows)
    return grad_rows, None, None if rows is None else grad_weights


_spread_operator = define(
    "spread(Tensor x, Tensor places, Tensor? weights, Tensor? rows) -> (Tensor, Tensor)", _spread, _allocate_spread
)
combine = define("combine(Tensor rows, Tensor places, Tensor? weights) -> Tensor", _combine, _allocate_sums)
define_gradient("spread", _differentiate_spread, _save_spread)
define_gradient("combine", _differentiate_combine, _save_combine)
