"""Telling a stored weight's format from its tensors' names, dtypes and shapes."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ._formats import E8M0, FORMATS
from ._quantized import SCALE_BLOCK
from ._scale_grid import Block, StoredWeight, grid_shape

# How names end, after the weight's own or in its place: transformers', ModelOpt's, DeepSeek's and gpt-oss's.
SCALES = ("scale_inv", "weight_scale_inv", "weight_scale", "scale", "scales")
_GLOBAL_SCALES = ("weight_scale_2",)
# Calibration for other libraries' inputs and key-value caches. It is kept, to be saved again.
_UNUSED = ("activation_scale", "input_scale", "k_scale", "v_scale")


def describe(
    name: str, tensors: Mapping[str, Tensor], block: Sequence[int] | None, parts: int | None = None
) -> StoredWeight:
    """The weight `name`, from itself and the tensors that go with it, which may be on the meta device.

    Args:
        block: What the configuration says of FP8's, if anything.
        parts: How many matrices it was stacked from, if that is known.
    """
    prefix = name.removesuffix("_blocks") + "_" if name != "weight" else ""
    others = {each: each.removeprefix(prefix) for each in tensors if each != name}
    if unknown := [each for each, ending in others.items() if ending not in SCALES + _GLOBAL_SCALES + _UNUSED]:
        raise ValueError(f"{name} comes with {', '.join(unknown)}, of a scheme that warpfit does not know")
    found = [each for each, ending in others.items() if ending in SCALES]
    if len(found) != 1:
        raise ValueError(f"{name} has dtype {tensors[name].dtype} and {len(found)} tensors of scales; expected one")
    global_scale = next((each for each, ending in others.items() if ending in _GLOBAL_SCALES), None)

    data, scales = tensors[name], tensors[found[0]]
    packed = data.dtype == torch.uint8 or (data.dtype == torch.int8 and data.dim() == 3)
    if not packed and data.dtype != torch.float8_e4m3fn:
        raise ValueError(f"{name} has dtype {data.dtype}; expected float8_e4m3fn, or pairs of FP4 values in uint8")
    *experts, rows, columns = stored_shape(data)
    counts = (1, 2) if name.startswith("gate_up_proj") else (1,)
    if parts is not None or found[0] == "gate_up_proj_weight_scale_inv":  # Only our own stacking gives that name.
        counts = (parts or 2,)
    for format, edges in _candidates(packed, scales, block, rows, columns):
        for count in counts:
            if _is_grid(list(scales.shape), experts, grid_shape(rows, columns, edges, count)):
                if (format == "nvfp4") != (global_scale is not None):
                    has = "lacks" if global_scale is None else "has"
                    raise ValueError(f"{name} is in {format} and {has} weight_scale_2, which goes with nvfp4")
                return StoredWeight(name, found[0], format, edges, global_scale, count)
    stated = "" if block is None else f" in blocks of {list(block)}"
    raise ValueError(
        f"{found[0]} is {scales.dtype} {list(scales.shape)} for {[*experts, rows, columns]} values{stated}; expected "
        + (
            "E4M3 scales for 16 values or E8M0 scales for 32"
            if packed
            else "a scale for the tensor, for each row, for blocks whose width is a multiple of 128, or E8M0 for 32"
        )
    )


def stored_shape(data: Tensor) -> list[int]:
    """In values, of which a byte may hold two."""
    shape = list(data.shape)
    if len(shape) == 4:  # gpt-oss has an axis for the blocks.
        shape[2:] = [shape[2] * shape[3]]
    return shape if data.is_floating_point() else [*shape[:-1], 2 * shape[-1]]


def _candidates(
    packed: bool, scales: Tensor, block: Sequence[int] | None, rows: int, columns: int
) -> list[tuple[str, Block]]:
    if scales.dtype == torch.float8_e4m3fn:
        return [("nvfp4", (1, FORMATS["nvfp4"].block))] if packed else []
    if scales.dtype not in (torch.uint8, E8M0) and not (scales.is_floating_point() and scales.itemsize > 1):
        return []
    microscaled = (1, FORMATS["mxfp4"].block)
    if packed:
        return [("mxfp4", microscaled)]
    edges = [(SCALE_BLOCK, SCALE_BLOCK), (1, SCALE_BLOCK), microscaled] if block is None else [(block[0], block[1])]
    found = [("fp8", (rows, columns)), ("fp8", (1, columns))]
    found += [("fp8", each) for each in edges if each[1] % SCALE_BLOCK == 0 or each[1] >= columns]
    return found + [("mxfp8", each) for each in edges if each[1] % SCALE_BLOCK and each[1] % microscaled[1] == 0]


def _is_grid(shape: list[int], experts: list[int], grid: tuple[int, int]) -> bool:
    """Axes of one scale may be left out at the end, and one scale may serve all experts."""
    whole = [*experts, *grid]
    return [*shape, *[1] * (len(whole) - len(shape))] in (whole, [1] * len(whole) if grid == (1, 1) else whole)
