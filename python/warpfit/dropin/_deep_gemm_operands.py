"""DeepGEMM's pairs and recipes, as warpfit's formats."""

from collections.abc import Sequence

import torch
from torch import Tensor

from warpfit._formats import E8M0, FORMATS, PACKED_DTYPES, check_available, unpacked_shape
from warpfit._quantized import SCALE_BLOCK, Quantized, count_blocks

from ._products import FlatOperand, read_pair

type _Block = tuple[int, int] | None  # Rows and columns that share a scale.

_MICRO_BLOCK = FORMATS["mxfp8"].block
_BLOCKS = ((1, SCALE_BLOCK), (SCALE_BLOCK, SCALE_BLOCK), (1, _MICRO_BLOCK))
_SCALES_PER_WORD = 4
_FLOAT32_MANTISSA_BITS = 23


def read_operands(
    a: tuple[Tensor, Tensor],
    b: tuple[Tensor, Tensor],
    axes: tuple[int, int],
    recipe: Sequence[int] | None,
    recipe_a: Sequence[int] | None,
    recipe_b: Sequence[int] | None,
) -> tuple[FlatOperand, FlatOperand]:
    block_a, block_b = _blocks(recipe, recipe_a, recipe_b)
    x, weight = _operand("a", *read_pair("a", a, axes[0]), block_a), _operand("b", *read_pair("b", b, axes[1]), block_b)
    x_shape, weight_shape = unpacked_shape(x[0]), unpacked_shape(weight[0])
    if x_shape[-1] != weight_shape[-1]:
        raise ValueError(f"b has shape {weight_shape}; expected [.., N, {x_shape[-1]}], since a is {x_shape}")
    if (x[3] == "fp8") != (weight[3] == "fp8"):  # No kernel pairs blocks of 128 with blocks of 32.
        return (Quantized(x[0], x[1], x[3]).dequantize(torch.bfloat16), None, None, x[3]), weight
    return x, weight


def _blocks(
    recipe: Sequence[int] | None, recipe_a: Sequence[int] | None, recipe_b: Sequence[int] | None
) -> tuple[_Block, _Block]:
    if recipe_a is None and recipe_b is None:
        if recipe is None:
            return None, None
        _check_recipe("recipe", recipe, 3)
        return (recipe[0], recipe[2]), (recipe[1], recipe[2])
    if recipe is not None or recipe_a is None or recipe_b is None:
        raise ValueError(
            f"recipe, recipe_a and recipe_b are {recipe}, {recipe_a} and {recipe_b}; "
            "expected either the first or the other two"
        )
    _check_recipe("recipe_a", recipe_a, 2)
    _check_recipe("recipe_b", recipe_b, 2)
    return (recipe_a[0], recipe_a[1]), (recipe_b[0], recipe_b[1])


def _check_recipe(name: str, recipe: Sequence[int], length: int) -> None:
    if len(recipe) != length or any((rows, recipe[-1]) not in _BLOCKS for rows in recipe[:-1]):
        raise ValueError(
            f"{name} is {recipe}, which is not implemented; expected {length} sizes, for 1x128, 128x128 or 1x32"
        )


def _operand(name: str, data: Tensor, scales: Tensor, block: _Block) -> tuple[Tensor, Tensor, None, str]:
    is_fp4 = data.dtype in PACKED_DTYPES
    if not is_fp4 and data.dtype != torch.float8_e4m3fn:
        raise TypeError(f"{name}[0] has dtype {data.dtype}; expected torch.float8_e4m3fn, or FP4 pairs in torch.int8")
    data = data.view(torch.uint8) if is_fp4 else data
    *groups, rows, depth = unpacked_shape(data)
    packed = scales.dtype == torch.int32

    shapes = []
    for height, width in _BLOCKS if block is None else (block,):
        blocks = (depth + width - 1) // width
        columns = (blocks + _SCALES_PER_WORD - 1) // _SCALES_PER_WORD if packed else blocks
        fitting = [[*groups, rows if height == 1 else count_blocks(rows), columns]]
        if packed and height > 1:  # Packed scales have a row for each row, whatever the recipe.
            fitting.append([*groups, rows, columns])
        if list(scales.shape) in fitting and (block is not None or not is_fp4 or width == _MICRO_BLOCK):
            return _in_format(name, data, _unpack(scales, blocks) if packed else scales, width)
        shapes += fitting
    raise ValueError(f"{name}[1] has shape {list(scales.shape)}; expected {' or '.join(map(str, shapes))}")


def _unpack(words: Tensor, blocks: int) -> Tensor:
    """A word's lowest byte comes first along K."""
    return words.unsqueeze(-1).view(torch.uint8).flatten(-2)[..., :blocks]


def _in_format(name: str, data: Tensor, scales: Tensor, width: int) -> tuple[Tensor, Tensor, None, str]:
    """Each byte of uint8 scales is a float32's exponent."""
    if width == SCALE_BLOCK:
        if data.dtype == torch.uint8:
            raise ValueError(f"{name} is FP4 with a scale for each 128 values, which is not implemented; expected 32")
        if scales.dtype == torch.uint8:
            scales = (scales.to(torch.int32) << _FLOAT32_MANTISSA_BITS).view(torch.float32)
        return data, scales, None, "fp8"
    if scales.dtype not in (torch.uint8, E8M0):
        raise TypeError(
            f"{name}[1] has dtype {scales.dtype} in blocks of 32, which is not implemented; "
            "expected torch.float8_e8m0fnu, or UE8M0 packed in torch.int32"
        )
    format = "mxfp4" if data.dtype == torch.uint8 else "mxfp8"
    check_available(format)
    return data, scales.view(E8M0), None, format
