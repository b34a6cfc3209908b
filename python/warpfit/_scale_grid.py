"""Laying a checkpoint's scales out as the kernels take them. Scales are only picked and repeated, never rounded."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ._formats import E8M0, FORMATS, check_available
from ._quantized import SCALE_BLOCK

type Block = tuple[int, int]


@dataclass(frozen=True)
class StoredWeight:
    """How a module holds a quantised `[N, K]` or `[E, N, K]` weight: its tensors' names, and what they mean."""

    data: str
    scales: str
    format: str
    block: Block  # The rows and columns that share a scale.
    global_scale: str | None = None
    parts: int = 1  # Matrices that were quantised apart and then stacked by rows, such as a gate and its up.


class Shard(NamedTuple):
    """Which of a weight's values this rank holds."""

    shape: tuple[int, ...]  # Of the whole, in values.
    indices: tuple[Tensor, ...]  # Along each axis.

    @staticmethod
    def whole(shape: list[int]) -> "Shard":
        return Shard(tuple(shape), tuple(torch.arange(size, device="cpu") for size in shape))


def grid_shape(rows: int, columns: int, block: Block, parts: int = 1) -> tuple[int, int]:
    return parts * -(-(rows // parts) // block[0]), -(-columns // block[1])


def kernel_scales(scales: Tensor, stored: StoredWeight, shard: Shard) -> Tensor:
    """The scales of `shard`. They are `scales` itself where the kernels take that."""
    *experts, rows, columns = shard.shape
    *expert_indices, row_indices, column_indices = shard.indices
    scales = _in_kernel_dtype(scales, stored.format)
    if scales.numel() == 1 and stored.format == "fp8":
        return scales
    part_rows = rows // stored.parts
    down, across = grid_shape(rows, columns, stored.block, stored.parts)
    row_blocks = row_indices // part_rows * (down // stored.parts) + row_indices % part_rows // stored.block[0]
    column_blocks = column_indices // stored.block[1]

    for height, width in _kernel_blocks(stored.format, rows, columns):
        picked_rows, picked_columns = _one_for_each(row_blocks, height), _one_for_each(column_blocks, width)
        if picked_rows is not None and picked_columns is not None:
            grid = (*experts, down, across)
            scales = (
                scales if scales.shape == grid else scales.reshape(-1, down, across).expand(*experts or [1], -1, -1)
            )
            return pick(scales if scales.shape == grid else scales[0], *expert_indices, picked_rows, picked_columns)
    raise ValueError(
        f"{stored.data} has a scale for each {stored.block[1]} columns, and this rank holds columns "
        f"{int(column_indices[0])} to {int(column_indices[-1])} of {columns}; "
        f"expected shards that start at a multiple of {FORMATS[stored.format].block}"
    )


def pick(tensor: Tensor, *indices: Tensor) -> Tensor:
    """`tensor` at these indices of its leading axes, copied only if they change it."""
    for axis, wanted in enumerate(indices):
        if not torch.equal(wanted, torch.arange(tensor.shape[axis], device="cpu")):
            bits = tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor  # Torch cannot index every FP8 dtype.
            tensor = bits.index_select(axis, wanted.to(tensor.device)).view(tensor.dtype)
    return tensor


def _kernel_blocks(format: str, rows: int, columns: int) -> list[Block]:
    """Fewest scales first."""
    if format != "fp8":
        return [(1, FORMATS[format].block)]
    return [(rows, columns), (SCALE_BLOCK, SCALE_BLOCK), (1, columns), (1, SCALE_BLOCK)]


def _one_for_each(blocks: Tensor, run: int) -> Tensor | None:
    """The block of each `run` consecutive values, if no run has two."""
    firsts = blocks[::run]
    return firsts if torch.equal(firsts.repeat_interleave(run)[: len(blocks)], blocks) else None


def _in_kernel_dtype(scales: Tensor, format: str) -> Tensor:
    check_available(format)
    if scales.dtype == torch.uint8:
        return scales.view(torch.float8_e4m3fn if format == "nvfp4" else E8M0)
    if scales.itemsize == 1:
        return scales
    if format == "fp8":
        return scales.float()
    narrow = scales.to(FORMATS[format].scales)
    if not torch.equal(narrow.to(scales.dtype), scales):
        raise ValueError(f"the {scales.dtype} scales of a {format} weight have values that {narrow.dtype} lacks")
    return narrow
