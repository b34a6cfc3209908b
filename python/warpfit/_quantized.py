"""Quantised tensors."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from . import _core
from ._dispatch import FLOAT_DTYPES, check_devices, check_tensor, define, is_direct
from ._formats import FORMATS, PACKED_DTYPES, Scaling, format_named, unpacked_shape

type Block = tuple[int, int] | Literal["row", "tensor"]

SCALE_BLOCK = 128


@dataclass(frozen=True, eq=False)
class Quantized:
    """Narrow values and the scales that multiply them.

    For "fp8", `data` is float8_e4m3fn `[.., R, K]` and `scales` is float32 or float8_e8m0fnu. Its shape tells the
    block: `[.., ceil(R/128), ceil(K/128)]`, `[.., R, ceil(K/128)]`, `[.., R, 1]`, or one element.

    "mxfp8" has the same `data`, and "mxfp4" uint8 `[.., R, K/2]`, with the even E2M1 value low; both have
    float8_e8m0fnu `scales` `[.., R, K/32]`. "nvfp4" has such bytes, float8_e4m3fn `scales` `[.., R, K/16]`, and may
    have a float32 `global_scale` for the tensor or for each matrix. Raw bytes are taken for these formats' tensors.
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
        parts = FORMATS[self.format]
        self._admit("data", self.data, parts.data)
        if self.format != "fp8":
            self._admit("scales", self.scales, parts.scales)
        if self.global_scale is None:
            return
        if self.format != "nvfp4":
            raise ValueError(f"global_scale is given; expected None for format {self.format!r}")
        if isinstance(self.global_scale, (int, float)):
            object.__setattr__(self, "global_scale", self.data.new_full((), self.global_scale, dtype=torch.float32))
        check_tensor("global_scale", self.global_scale)
        if self.global_scale.dtype != torch.float32:
            raise TypeError(f"global_scale has dtype {self.global_scale.dtype}; expected torch.float32")

    def _admit(self, name: str, tensor: Tensor, dtype: torch.dtype) -> None:
        if tensor.dtype == dtype:
            return
        packed = PACKED_DTYPES if dtype == torch.uint8 else (torch.uint8,)
        if self.format == "fp8" or tensor.dtype not in packed:
            raise TypeError(f"{name} has dtype {tensor.dtype}; expected {dtype} for format {self.format!r}")
        object.__setattr__(self, name, tensor.view(dtype))

    @property
    def shape(self) -> torch.Size:
        """Of the values, of which a byte may hold two."""
        return torch.Size(unpacked_shape(self.data))

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def scaling(self) -> Scaling:
        return self.scales, self.global_scale, self.format

    def to(self, device: torch.device | str | int) -> "Quantized":
        """The same values on another device."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"device is {device}; expected a device (dequantize() changes the dtype)")
        global_scale = None if self.global_scale is None else self.global_scale.to(device)
        return Quantized(self.data.to(device), self.scales.to(device), self.format, global_scale)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """`data` times its scales, rounded once to `dtype`."""
        if dtype not in FLOAT_DTYPES:
            raise TypeError(f"dtype is {dtype!r}; expected torch.float16, torch.bfloat16 or torch.float32")
        run = _dequantize if is_direct(self.data, self.scales, self.global_scale) else _dequantize_operator
        global_scale = None if self.global_scale is None else self.global_scale.detach()
        return run(self.data.detach(), self.scales.detach(), dtype, global_scale, self.format)


def split(operand: Tensor | Quantized) -> tuple[Tensor, Scaling | None]:
    return (operand.data, operand.scaling) if isinstance(operand, Quantized) else (operand, None)


def quantize(x: Tensor, format: str, *, block: Block | None = None) -> Quantized:
    """Rounds `x` to "fp8", "mxfp8", "mxfp4" or "nvfp4". No gradient flows through it.

    "fp8" has a float32 scale for each `block`: (128, 128), the default, for weights; (1, 128) for inputs; "row"; or
    "tensor". The other formats fix their blocks. "nvfp4" gets a global scale for each matrix.
    """
    check_tensor("x", x)
    format = format_named(format)
    if x.dim() == 0:
        raise ValueError("x has no axes; expected [.., K]")
    if format == "fp8":
        run = _quantize if is_direct(x) else _quantize_operator
        data, scales = run(x.detach(), _scales_shape(list(x.shape), block))
        return Quantized(data, scales, format)
    parts = FORMATS[format]
    if block is not None and (not isinstance(block, (list, tuple)) or tuple(block) != (1, parts.block)):
        raise ValueError(f"block is {block!r}; expected None or (1, {parts.block}) for format {format!r}")
    if parts.data == torch.uint8 and x.shape[-1] % 2:
        raise ValueError(f"x has shape {list(x.shape)}; expected an even last size, since a byte holds two values")
    data, scales, *rest = (_microscale if is_direct(x) else _microscale_operator)(x.detach(), format)
    return Quantized(data, scales, format, *rest)


def dequantize(x: Quantized, dtype: torch.dtype = torch.float32) -> Tensor:
    """The same as `x.dequantize(dtype)`."""
    if not isinstance(x, Quantized):
        raise TypeError(f"x is a {type(x).__name__}; expected a Quantized")
    return x.dequantize(dtype)


def count_blocks(size: int) -> int:
    return (size + SCALE_BLOCK - 1) // SCALE_BLOCK


def _scales_shape(shape: list[int], block: Block | None) -> list[int]:
    rows, columns = shape[-2:-1], shape[-1]
    edges = tuple(block) if isinstance(block, (list, tuple)) else block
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
    _core.quantize_into(data, (scales, None, "fp8"), x)
    return data, scales


def _allocate_microscaled(x: Tensor, format: str) -> list[Tensor]:
    parts, rows, columns = FORMATS[format], x.shape[:-1], x.shape[-1]
    data = x.new_empty((*rows, columns // 2 if parts.data == torch.uint8 else columns), dtype=parts.data)
    scales = x.new_empty((*rows, (columns + parts.block - 1) // parts.block), dtype=parts.scales)
    if format != "nvfp4":
        return [data, scales]
    allocate = x.new_ones if x.numel() == 0 else x.new_empty  # No kernel runs on an empty tensor.
    return [data, scales, allocate(x.shape[:-2], dtype=torch.float32)]


def _microscale(x: Tensor, format: str) -> list[Tensor]:
    results = _allocate_microscaled(x, format)
    _core.quantize_into(results[0], (results[1], results[2] if format == "nvfp4" else None, format), x)
    return results


def _allocate_dequantized(
    data: Tensor, scales: Tensor, dtype: torch.dtype, global_scale: Tensor | None = None, _format: str = "fp8"
) -> Tensor:
    check_devices(data=data, scales=scales, global_scale=global_scale)
    return data.new_empty(unpacked_shape(data), dtype=dtype)


def _dequantize(
    data: Tensor, scales: Tensor, dtype: torch.dtype, global_scale: Tensor | None = None, format: str = "fp8"
) -> Tensor:
    out = _allocate_dequantized(data, scales, dtype, global_scale)
    _core.dequantize_into(out, data, (scales, global_scale, format))
    return out


_quantize_operator = define(
    "quantize(Tensor x, SymInt[] scales_shape) -> (Tensor, Tensor)", _quantize, _allocate_quantized
)
_microscale_operator = define("microscale(Tensor x, str format) -> Tensor[]", _microscale, _allocate_microscaled)
_dequantize_operator = define(
    "dequantize(Tensor data, Tensor scales, ScalarType dtype, Tensor? global_scale=None, str format='fp8') -> Tensor",
    _dequantize,
    _allocate_dequantized,
)
