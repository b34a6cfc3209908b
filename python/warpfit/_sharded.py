"""Weights that tensor parallelism has made DTensors: each rank multiplies its own shard.

`torch.distributed.tensor` is slow to import, so that waits until one of its tensors turns up.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._formats import unpacked_shape
from ._scale_grid import Shard


def is_dtensor(tensor: object) -> bool:
    return type(tensor).__name__ == "DTensor"


def local(tensor: Any) -> Tensor:
    """This rank's part of a DTensor, or any other tensor."""
    part: Tensor = tensor.to_local() if is_dtensor(tensor) else tensor
    return part


def shard_of(data: Any) -> Shard:
    """Which values of a quantised DTensor this rank holds. Nothing is communicated."""
    from torch.distributed.tensor import Replicate, distribute_tensor

    if torch.__version__ < "2.7":
        raise NotImplementedError(f"sharding quantised weights needs PyTorch 2.7 or later; this is {torch.__version__}")
    indices = []
    for axis, size in enumerate(data.shape):
        along = [each if _axis(each, data) == axis else Replicate() for each in data.placements]
        positions = torch.arange(size).view([size if each == axis else 1 for each in range(data.dim())])
        indices.append(distribute_tensor(positions, data.device_mesh, along, src_data_rank=None).to_local().flatten())
    if data.dtype == torch.uint8:
        indices[-1] = torch.stack([2 * indices[-1], 2 * indices[-1] + 1], -1).flatten()
    return Shard(tuple(unpacked_shape(data)), tuple(each.cpu() for each in indices))


def is_plainly_sharded(weight: Any) -> bool:
    """Whether `sharded_linear` takes this weight."""
    return is_dtensor(weight) and all(type(each).__name__ in ("Shard", "Replicate") for each in weight.placements)


def sharded_linear(
    x: Any, weight: Any, bias: Any, product: Callable[[Tensor, Tensor, Tensor | None], Tensor]
) -> Tensor:
    """`F.linear` of DTensors, where `product` is the same on local tensors."""
    from torch.distributed.tensor import DTensor, Partial, Replicate
    from torch.distributed.tensor import Shard as Split

    mesh, last = weight.device_mesh, x.dim() - 1
    whole, summed = Replicate(), Partial()
    layouts: list[tuple[Any, ...]] = []
    summands = 1
    for mesh_axis, (of_x, of_weight) in enumerate(zip(x.placements, weight.placements, strict=True)):
        # Of x, its gradient, the weight's gradient, the bias, its gradient, and the result.
        if _axis(of_weight, weight) == 0:
            layouts.append((whole, summed, of_weight, Split(0), Split(0), Split(last)))
        elif _axis(of_weight, weight) == 1:
            layouts.append((Split(last), Split(last), of_weight, whole, summed, summed))
            summands *= mesh.size(mesh_axis)
        elif _axis(of_x, x) not in (None, last):
            layouts.append((of_x, of_x, summed, whole, summed, of_x))
        else:
            layouts.append((whole,) * 6)
    x_layout, x_gradient, weight_gradient, bias_layout, bias_gradient, out_layout = zip(*layouts, strict=True)

    local_x = x.redistribute(mesh, x_layout).to_local(grad_placements=x_gradient)
    if bias is not None:
        bias = bias.redistribute(mesh, bias_layout).to_local(grad_placements=bias_gradient)
        bias = bias if summands == 1 else bias / summands
    out = product(local_x, weight.to_local(grad_placements=weight_gradient), bias)
    like = torch.empty((*x.shape[:-1], weight.shape[0]), device="meta")
    return DTensor.from_local(out, mesh, out_layout, run_check=False, shape=like.shape, stride=like.stride())


def _axis(placement: Any, tensor: Tensor) -> int | None:
    axis: int | None = getattr(placement, "dim", None)
    return None if axis is None else axis % tensor.dim()
