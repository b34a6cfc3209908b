"""A linear call's random tensors, its floor, and its float64 answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import warpfit

# What an H100 SXM sustains.
BYTES_PER_US = 3.0e6
FLOPS_PER_US = 790e6

ROTATED_BYTES = 200_000_000  # Four times L2, so that no weight is still there when its turn comes again.
SAMPLED_ROWS = 192
MOST_EXACT_ROWS = 64  # Past these, linear rounds x to FP8 by default.
MOST_ERROR = 4e-3  # Twice what rounding the output to bf16 can cost.
ACTIVATIONS = {None: lambda z: z, "gelu": F.gelu, "silu": F.silu}

type Operand = Tensor | warpfit.Quantized


@dataclass(frozen=True)
class Shape:
    m: int
    n: int
    k: int
    activation: str | None = None
    gated: bool = False
    bias: bool = False
    residual: bool = False
    fp8_weight: bool = False
    fp8_x: bool = False
    fp16: bool = False
    quantize_input: bool | None = None

    @property
    def dtype(self) -> torch.dtype:
        return torch.float16 if self.fp16 else torch.bfloat16

    @property
    def rounds_x(self) -> bool:
        by_default = self.m > MOST_EXACT_ROWS
        return self.fp8_x or (self.fp8_weight and (by_default if self.quantize_input is None else self.quantize_input))

    @property
    def columns(self) -> int:
        return self.n // 2 if self.gated else self.n

    @property
    def weight_bytes(self) -> int:
        return self.n * self.k * (1 if self.fp8_weight else 2)

    def floor_us(self) -> float:
        moved = self.weight_bytes + self.m * (self.k * (1 if self.fp8_x else 2) + 2 * self.columns)
        rate = FLOPS_PER_US * (2 if self.fp8_weight else 1)
        return max(moved / BYTES_PER_US, 2 * self.m * self.n * self.k / rate)

    def __str__(self) -> str:
        extras = [self.activation, *(name for name in ("gated", "bias", "residual") if getattr(self, name))]
        return ", ".join([f"{self.m} x {self.n} x {self.k}", *filter(None, extras)])


def random_matrix(rows: int, columns: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(rows, columns, dtype=dtype, device="cuda")


def round_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """PyTorch's rounding to 1x128 FP8 blocks, with the column-major scales that GEMM libraries want."""
    blocks = F.pad(x.float(), (0, -x.shape[-1] % 128)).unflatten(-1, (-1, 128))
    scales = blocks.abs().amax(-1).clamp(min=1e-4) / torch.full((), 448.0, device=x.device)
    values = (blocks * (1 / scales)[..., None]).to(torch.float8_e4m3fn).flatten(-2)
    return values[:, : x.shape[-1]], scales.mT.contiguous().mT


def exact(operand: Operand) -> Tensor:
    if isinstance(operand, Tensor):
        return operand.double()
    rows, columns = operand.shape
    scales = operand.scales.double()
    if len(scales) != rows:
        scales = scales.repeat_interleave(128, 0)[:rows]
    return operand.data.double() * scales.repeat_interleave(128, 1)[:, :columns]


def relative_error(result: Tensor, expected: Tensor) -> float:
    """Of the worst row, and NaN if anything is."""
    return float(((result.double() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


class Workload:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.plain_x = random_matrix(shape.m, shape.k, shape.dtype)
        self.x: Operand = warpfit.Quantized(*round_rows(self.plain_x), "fp8") if shape.fp8_x else self.plain_x
        copies = max(2, min(64, -(-ROTATED_BYTES // shape.weight_bytes)))
        self.weights = [self._weight() for _ in range(copies)]
        self.bias = random_matrix(1, shape.n, shape.dtype)[0] if shape.bias else None
        self.residual = random_matrix(shape.m, shape.columns, shape.dtype) if shape.residual else None
        self.options: dict[str, Any] = {
            "bias": self.bias,
            "activation": shape.activation,
            "gated": shape.gated,
            "residual": self.residual,
            "quantize_input": shape.quantize_input,
        }
        self.rows = torch.linspace(0, shape.m - 1, min(shape.m, SAMPLED_ROWS), device="cuda").long()
        self.expected = self._expected()

    def rotation(self) -> list[Operand]:
        return self.weights * max(1, 8 // len(self.weights))

    def with_torch(self, x: Tensor, weight: Tensor, residual: Tensor | None) -> Tensor:
        z = F.linear(x, weight, None if self.bias is None else self.bias.to(x.dtype))
        activate = ACTIVATIONS[self.shape.activation]
        out: Tensor = (
            activate(z[:, : self.shape.columns]) * z[:, self.shape.columns :] if self.shape.gated else activate(z)
        )
        return out if residual is None else out + residual

    def torch_calls(self, *, compiled: bool = False) -> list[Callable[[], object]]:
        """The same calls in 16 bits."""
        call = torch.compile(self.with_torch, dynamic=False) if compiled else self.with_torch
        wide = {id(w): w if isinstance(w, Tensor) else w.data.to(self.shape.dtype) for w in self.weights}
        return [partial(call, self.plain_x, wide[id(w)], self.residual) for w in self.rotation()]

    def check(self, out: Tensor, source: str) -> None:
        """`out` must come from the first weight."""
        error = relative_error(out[self.rows], self.expected)
        if not (error < MOST_ERROR and out.isfinite().all()):
            raise ArithmeticError(f"{source} is wrong on {self.shape}: the error is {error:.2g}")

    def _weight(self) -> Operand:
        n, k = self.shape.n, self.shape.k
        values = random_matrix(n, k, self.shape.dtype)
        if not self.shape.fp8_weight:
            return values * 0.02
        scales = torch.rand(-(-n // 128), -(-k // 128), device="cuda") * 0.01 + 0.01
        return warpfit.Quantized(values.to(torch.float8_e4m3fn), scales, "fp8")

    def _expected(self) -> Tensor:
        shape = self.shape
        x: Operand = self.plain_x[self.rows]
        if shape.rounds_x:
            x = warpfit.Quantized(*round_rows(self.plain_x[self.rows]), "fp8")
        residual = None if self.residual is None else self.residual[self.rows]
        return self.with_torch(exact(x), exact(self.weights[0]), residual)
