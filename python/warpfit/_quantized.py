"""Quantised tensors."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from . import _core
from ._dispatch import FLOAT_DTYPES, check_devices, check_tensor, define, is_direct

type Block = tuple[int, int] | Literal["row", "tensor"]

SCALE_BLOCK = 128
_LATER_FORMATS = ("mxfp8", "mxfp4", "nvfp4")


def format_named(format: str) -> str:
    """The clean name of a supported format."""
    if not isinstance(format, str):
        raise TypeError(f"format is {format!r}; expected a name such as 'fp8'")
    name = format.strip().lower()
    if name in _LATER_FORMATS:
        raise ValueError(f"format is {format!r}, which is not implemented yet; expected 'fp8'")
    if name != "fp8":
        raise ValueError(f"format is {format!r}; expected 'fp8'")
    return name


@dataclass(frozen=True, eq=False)
class Quantized:
    """Narrow values and the scales that multiply them.

    For "fp8", `data` is float8_e4m3fn `[.., R, K]` and `scales` is float32 or float8_e8m0fnu. Its shape tells the
    block: `[.., ceil(R/128), ceil(K/128)]`, `[.., R, ceil(K/128)]`, `[.., R, 1]`, or one element.
    """

    data: Tensor
    scales: Tensor
    format: str
    global_scale: Tensor | None = None

    def __post_init__(self) -> None:
        check_tensor("data", self.data)
        check_tensor("scales", self.scales)
        if self.format != "fp8":
            object.__setattr__(self, "format", format_named(self.format))
        if self.data.dtype != torch.float8_e4m3fn:
            raise TypeError(f"data has dtype {self.data.dtype}; expected torch.float8_e4m3fn for format 'fp8'")
        if self.global_scale is not None:
            raise ValueError("global_scale is given; expected None for format 'fp8'")

    @property
    def shape(self) -> torch.Size:
        return self.data.shape

    @property
    def device(self) -> torch.device:
        return self.data.device

    def to(self, device: torch.device | str | int) -> "Quantized":
        """The same values on another device."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"device is {device}; expected a device (dequantize() changes the dtype)")
        return Quantized(self.data.to(device), self.scales.to(device), self.format)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """`data` times `scales`, rounded once to `dtype`."""
        if dtype not in FLOAT_DTYPES:
            raise TypeError(f"dtype is {dtype!r}; expected torch.float16, torch.bfloat16 or torch.float32")
        run = _dequantize if is_direct(self.data, self.scales) else _dequantize_operator
        return run(self.data.detach(), self.scales.detach(), dtype)


def quantize(x: Tensor, format: str, *, block: Block | None = None) -> Quantized:
    """Rounds `x` to `format`, with one float32 scale for each block. No gradient flows through it.

    `block` is (128, 128), the default, for weights; (1, 128) for inputs; "row"; or "tensor".
    """
    check_tensor("x", x)
    format = format_named(format)
    if x.dim() == 0:
        raise ValueError("x has no axes; expected [.., K]")
    run = _quantize if is_direct(x) else _quantize_operator
    data, scales = run(x.detach(), _scales_shape(list(x.shape), block))
    return Quantized(data, scales, format)


def dequantize(x: Quantized, dtype: torch.dtype = torch.float32) -> Tensor:
    """The same as `x.dequantize(dtype)`."""
    if not isinstance(x, Quantized):
        raise TypeError(f"x is a {type(x).__name__}; expected a Quantized")
    return x.dequantize(dtype)


def count_blocks(size: int) -> int:
    return (size + SCALE_BLOCK - 1) // SCALE_BLOCK


def _scales_shape(shape: list[int], block: Block | None) -> list[int]:
    rows, columns = shape[-2:-1], shape[-1]
    edges = tuple(block) if isinstance(block, list | tuple) else block
    if edges is None or edges == (SCALE_BLOCK, SCALE_BLOCK):
        return [*shape[:-2], *[count_blocks(size) for size in rows], count_blocks(columns)]
    if edges == (1, SCALE_BLOCK):
        return [*shape[:-1], count_blocks(columns)]
    if edges in ("row", (1, columns)):
        return [*shape[:-1], 1]
    if edges in ("tensor", tuple(shape)):
        return []
    raise ValueError(f"block is {block!r}; expected (128, 128), (1, 128), 'row' or 'tensor'")


def _allocate_quantized(x: Tensor, scales_shape: list[int]) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=torch.float8_e4m3fn), x.new_empty(scales_shape, dtype=torch.float32)


def _quantize(x: Tensor, scales_shape: list[int]) -> tuple[Tensor, Tensor]:
    data, scales = _allocate_quantized(x, scales_shape)
    _core.quantize_into(data, scales, x)
    return data, scales


def _allocate_dequantized(data: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    check_devices(data=data, scales=scales)
    return data.new_empty(data.shape, dtype=dtype)


def _dequantize(data: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    out = _allocate_dequantized(data, scales, dtype)
    _core.dequantize_into(out, data, scales)
    return out


_quantize_operator = define(
    "quantize(Tensor x, SymInt[] scales_shape) -> (Tensor, Tensor)", _quantize, _allocate_quantized
)
_dequantize_operator = define(
    "dequantize(Tensor data, Tensor scales, ScalarType dtype) -> Tensor", _dequantize, _allocate_dequantized
)
