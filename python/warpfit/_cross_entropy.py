"""`cross_entropy`, its operators and its gradient."""

from typing import Any

import torch
from torch import Tensor

from . import _core
from ._dispatch import (
    check_devices,
    check_first_derivative,
    check_floats,
    check_indices,
    check_no_tangents,
    check_tensor,
    define,
    define_gradient,
)


def cross_entropy(logits: Tensor, labels: Tensor, *, ignore_index: int = -100, reduction: str = "mean") -> Tensor:
    """-log softmax(logits)[label] in float32, with no float32 copy of the logits.

    Args:
        logits: `[.., classes]`. Unlike torch's function, this takes the classes on the last axis.
        labels: `[..]` in int32 or int64. One that names no class gives NaN.
        ignore_index: The label of rows that do not count.
        reduction: "mean" of the rows that count, "sum", or "none" for a result shaped as `labels`.
    """
    check_tensor("logits", logits)
    check_tensor("labels", labels)
    check_no_tangents("cross_entropy", logits)
    check_floats("logits", logits)
    check_indices("labels", labels)
    if logits.dim() == 0 or labels.shape != logits.shape[:-1]:
        shapes = f"logits has shape {list(logits.shape)} and labels {list(labels.shape)}"
        raise ValueError(f"{shapes}; expected [.., classes] and [..]")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {reduction!r}; expected 'mean', 'sum' or 'none'")
    losses, _ = _forward_operator(logits.reshape(labels.numel(), logits.shape[-1]), labels.flatten(), ignore_index)
    if reduction == "none":
        return losses.view(labels.shape)
    return losses.sum() if reduction == "sum" else losses.sum() / (labels != ignore_index).sum()


def _allocate(logits: Tensor, labels: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    check_devices(logits=logits, labels=labels)
    rows = logits.shape[0]
    return logits.new_empty(rows, dtype=torch.float32), logits.new_empty((rows, 2), dtype=torch.float32)


def _forward(logits: Tensor, labels: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    results = _allocate(logits, labels, ignore_index)
    _core.cross_entropy_into(*results, logits, labels, ignore_index)
    return results


def _allocate_gradient(logits: Tensor, *others: Any) -> Tensor:
    return logits.new_empty(logits.shape)


def _backward(*arguments: Any) -> Tensor:
    grad_logits = _allocate_gradient(*arguments)
    _core.cross_entropy_backward_into(grad_logits, *arguments)
    return grad_logits


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    logits, labels, ctx.ignore_index = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(logits, labels, output[1])


def _differentiate(ctx: Any, grad_losses: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
    check_first_derivative("cross_entropy")
    return _backward_operator(*ctx.saved_tensors, grad_losses, ctx.ignore_index), None, None


_forward_operator = define(
    "cross_entropy(Tensor logits, Tensor labels, int ignore_index) -> (Tensor, Tensor)", _forward, _allocate
)
_backward_operator = define(
    "cross_entropy_backward(Tensor logits, Tensor labels, Tensor statistics, Tensor grad_losses, int ignore_index)"
    " -> Tensor",
    _backward,
    _allocate_gradient,
)
define_gradient("cross_entropy", _differentiate, _save)
