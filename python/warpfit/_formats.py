"""The quantised formats, and how an operand's parts travel to the core and through operators."""

from typing import NamedTuple

import torch
from torch import Tensor

# What goes with quantised data: its scales, its global scale and its format. Plain values have None.
type Scaling = tuple[Tensor, Tensor | None, str]
# An operator takes those one by one.
type FlatScaling = tuple[Tensor | None, Tensor | None, str]


class Parts(NamedTuple):
    data: torch.dtype
    scales: torch.dtype
    block: int  # Values of a row that share a scale.


# Torch before 2.7 lacks it, and then `check_available` refuses the formats that need it.
E8M0: torch.dtype = getattr(torch, "float8_e8m0fnu", torch.uint8)
FORMATS = {
    "fp8": Parts(torch.float8_e4m3fn, torch.float32, 128),
    "mxfp8": Parts(torch.float8_e4m3fn, E8M0, 32),
    "mxfp4": Parts(torch.uint8, E8M0, 32),
    "nvfp4": Parts(torch.uint8, torch.float8_e4m3fn, 16),
}
# What may hold pairs of FP4 values. Torch before 2.8 lacks the last.
PACKED_DTYPES = (torch.uint8, torch.int8, getattr(torch, "float4_e2m1fn_x2", torch.uint8))


def format_named(format: str) -> str:
    """The clean name of a supported format."""
    if not isinstance(format, str):
        raise TypeError(f"format is {format!r}; expected a name such as 'fp8'")
    name = format.strip().lower()
    if name not in FORMATS:
        raise ValueError(f"format is {format!r}; expected 'fp8', 'mxfp8', 'mxfp4' or 'nvfp4'")
    check_available(name)
    return name


def check_available(format: str) -> None:
    if FORMATS[format].scales == torch.uint8:
        raise NotImplementedError(
            f"{format} needs PyTorch 2.7 or later, for float8_e8m0fnu; this is {torch.__version__}. "
            "Run: pip install --upgrade torch"
        )


def unpacked_shape(data: Tensor) -> list[int]:
    shape = list(data.shape)
    return [*shape[:-1], 2 * shape[-1]] if shape and data.dtype == torch.uint8 else shape


def flat(scaling: Scaling | None) -> FlatScaling:
    return (None, None, "fp8") if scaling is None else scaling


def scaling_of(scales: Tensor | None, global_scale: Tensor | None, format: str) -> Scaling | None:
    return None if scales is None else (scales, global_scale, format)


def flat_schema(name: str) -> str:
    return f"Tensor {name}, Tensor? {name}_scales, Tensor? {name}_global_scale, str {name}_format"
