"""Tensors that lie end to end in memory, so that a kernel can read them as one.

Each keeps a storage of its own, which is a slice of the whole's. So whatever saves, copies or shards tensors sees no
sharing, and the whole is freed with the last of its parts.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def make_adjacent(parts: Sequence[Tensor]) -> None:
    """Moves the parts' values, if each is alone in its memory. The objects stay, so optimisers are unaffected."""
    first = parts[0]
    if whole_of(parts) is not None or not _can_move(parts):
        return
    with torch.inference_mode(first.is_inference()), torch.no_grad():
        try:
            whole = first.new_empty((sum(len(part) for part in parts), *first.shape[1:]))
        except torch.OutOfMemoryError:
            return
        storage, start = whole.untyped_storage(), 0
        for part in parts:
            piece = storage[start : start + part.nbytes]
            part.data = whole.new_empty(0).set_(piece, 0, part.shape).copy_(part)  # type: ignore[call-overload]
            start += part.nbytes
    # Torch keeps a storage's Python object for as long as the storage.
    first.untyped_storage().warpfit_whole = whole, [(part.data_ptr(), part.shape, True) for part in parts]  # type: ignore[attr-defined]


def whole_of(parts: Sequence[Tensor]) -> Tensor | None:
    """The parts stacked by rows, with no copy and no gradient. None if they are not, or no longer, adjacent."""
    for part in parts:
        if not is_plain(part):
            return None
    made: tuple[Tensor, Any] | None = getattr(parts[0].untyped_storage(), "warpfit_whole", None)
    if made is None or made[1] != [(part.data_ptr(), part.shape, part.is_contiguous()) for part in parts]:
        return None
    return made[0]


def is_plain(tensor: object) -> bool:
    return type(tensor) is torch.nn.Parameter or type(tensor) is Tensor


def with_gradient(whole: Tensor, parts: Sequence[Tensor]) -> Tensor:
    """`whole`, whose gradient goes to its parts."""
    if torch.is_grad_enabled() and any(part.requires_grad for part in parts):
        joined: Tensor = _Joined.apply([whole], *parts)  # type: ignore[no-untyped-call]
        return joined
    return whole


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, whole: list[Tensor], *parts: Tensor) -> Tensor:
        ctx.save_for_backward(*parts)  # So that autograd notices a change in place before the backward pass.
        return whole[0].detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *grads[0].split([len(part) for part in ctx.saved_tensors])  # type: ignore[no-untyped-call]


def _can_move(parts: Sequence[Tensor]) -> bool:
    first = parts[0]
    return len({id(part) for part in parts}) == len(parts) and all(
        is_plain(part)
        and part.layout == torch.strided
        and (part.is_cuda or (part.is_cpu and not part.untyped_storage().is_shared()))
        and (part.device, part.dtype, part.shape[1:]) == (first.device, first.dtype, first.shape[1:])
        and part.is_contiguous()
        # A view of a flat buffer, as sharded optimisers make, must stay in it.
        and 0 < part.nbytes == part.untyped_storage().nbytes()
        for part in parts
    )
