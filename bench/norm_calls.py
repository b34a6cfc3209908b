"""Calls of rms_norm, layer_norm and rotary."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from calls import Call, Inputs, Results, Route, Source
from norms import eager_rotary
from torch import Tensor

import warpfit

EPS = 1e-6


@dataclass(frozen=True)
class Norm(Call):
    op, trained, streamed = "norm", ("x", "weight", "bias"), ("x", "residual")

    rows: int
    width: int
    centered: bool = False
    residual: bool = False

    @property
    def row_count(self) -> int:
        return self.rows

    @property
    def fuses(self) -> bool:
        return True

    @property
    def roundings(self) -> float:
        return 1 if self.residual else 0.5

    def shrunk(self) -> Self:
        return replace(self, rows=min(self.rows, 5 + self.rows % 13), width=min(self.width, 256))

    def inputs(self, source: Source) -> Inputs:
        return {
            "x": source.normal(self.rows, self.width),
            "weight": source.normal(self.width, std=0.2) + 1,
            "bias": source.normal(self.width) if self.centered else None,
            "residual": source.normal(self.rows, self.width) if self.residual else None,
        }

    def ours(self, inputs: Inputs) -> Results:
        if self.centered:
            out = warpfit.layer_norm(**inputs, eps=EPS)
        else:
            out = warpfit.rms_norm(inputs["x"], inputs["weight"], EPS, residual=inputs["residual"])
        return out if self.residual else (out,)

    def exact(self, inputs: Inputs, rows: Tensor) -> Results:
        wide = {name: value if value is None else value.double() for name, value in inputs.items()}
        return self._with_torch(wide | {name: wide[name][rows] for name in self.streamed if wide[name] is not None})

    def peers(self) -> dict[str, Route]:
        return {"F.layer_norm" if self.centered else "F.rms_norm": Route(self._with_torch)}

    def _with_torch(self, inputs: Inputs) -> Results:
        total = inputs["x"] + inputs["residual"] if self.residual else inputs["x"]
        if self.centered:
            out = F.layer_norm(total, [self.width], inputs["weight"], inputs["bias"], EPS)
        else:
            out = F.rms_norm(total, [self.width], inputs["weight"], EPS)
        return (out, total) if self.residual else (out,)


@dataclass(frozen=True)
class Rotary(Call):
    op, trained, streamed = "rotary", ("q", "k"), ("q", "k")

    tokens: int
    heads: int
    kv_heads: int
    head_dim: int

    @property
    def row_count(self) -> int:
        return self.tokens

    @property
    def fuses(self) -> bool:
        return True

    def shrunk(self) -> Self:
        return replace(self, tokens=min(self.tokens, 5 + self.tokens % 13), heads=4, kv_heads=2)

    def inputs(self, source: Source) -> Inputs:
        q, k = (source.normal(self.tokens, heads, self.head_dim) for heads in (self.heads, self.kv_heads))
        turns = source.uniform(self.tokens, self.head_dim // 2) * 2 * torch.pi
        return {"q": q, "k": k, "cos": turns.cos(), "sin": turns.sin()}

    def ours(self, inputs: Inputs) -> Results:
        return warpfit.rotary((inputs["q"], inputs["k"]), inputs["cos"], inputs["sin"])

    def exact(self, inputs: Inputs, rows: Tensor) -> Results:
        cos, sin = (inputs[name][rows, None].double() for name in ("cos", "sin"))
        halves = (inputs[name][rows].double().chunk(2, -1) for name in ("q", "k"))
        return tuple(torch.cat((a * cos - b * sin, b * cos + a * sin), -1) for a, b in halves)

    def peers(self) -> dict[str, Route]:
        def rotate(inputs: Inputs) -> Results:
            cos, sin = inputs["cos"], inputs["sin"]
            return eager_rotary(inputs["q"], cos, sin), eager_rotary(inputs["k"], cos, sin)

        return {"torch": Route(rotate)}
