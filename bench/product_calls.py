"""Calls of linear, grouped_linear and moe."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from calls import Call, Inputs, Results, Route, Source
from experts_workload import exact_matrix, in_fp8, swiglu
from torch import Tensor
from workload import MOST_EXACT_ROWS, Operand, exact, round_rows

import warpfit

ACTIVATIONS = {None: lambda z: z, "gelu": F.gelu, "gelu_tanh": partial(F.gelu, approximate="tanh"), "silu": F.silu}


def random_weight(source: Source, format: str | None, *shape: int) -> Operand:
    values = source.normal(*shape, std=shape[-1] ** -0.5)
    return warpfit.quantize(values, format) if format else values


def random_rows(source: Source, format: str | None, rows: int, columns: int) -> Tensor:
    """For an FP8 weight they are values that FP8 holds, so the answer is the same whether or not they are rounded."""
    if format != "fp8":
        return source.normal(rows, columns)
    values = source.normal(rows, columns, std=100).clamp(-448, 448).to(torch.float8_e4m3fn).to(source.dtype)
    values[:, ::128] = 448
    return values / 128


def exact_weight(weight: Operand) -> Tensor:
    if isinstance(weight, Tensor) or weight.format == "fp8":
        return exact(weight)
    global_scale = None if weight.global_scale is None else weight.global_scale.view(1)
    return exact_matrix(warpfit.Quantized(weight.data[None], weight.scales[None], weight.format, global_scale), 0)


def exact_matrices(weight: Operand) -> Callable[[int], Tensor]:
    if isinstance(weight, warpfit.Quantized):
        return partial(exact_matrix, weight)
    matrices = weight.unbind()  # Indexing would make a whole gradient for each matrix.
    return lambda group: matrices[group].double()


def narrowed(size: int) -> int:
    """A small size that is as aligned as this one."""
    return min(size, 128 + size % 128)


@dataclass(frozen=True)
class Linear(Call):
    op, trained, streamed = "linear", ("x", "weight", "bias"), ("weight", "stored_weight")

    m: int
    n: int
    k: int
    format: str | None = None
    activation: str | None = None
    gated: bool = False
    bias: bool = False
    residual: bool = False

    @property
    def row_count(self) -> int:
        return self.m

    @property
    def fuses(self) -> bool:
        return bool(self.format or self.activation or self.residual)

    def shrunk(self) -> Self:
        return replace(self, m=min(self.m, 5 + self.m % 13), n=narrowed(self.n), k=narrowed(self.k))

    def commands(self) -> list[dict[str, Any]]:
        return [] if self.backward else [self.options()]

    def inputs(self, source: Source) -> Inputs:
        return {
            "x": random_rows(source, self.format, self.m, self.k),
            "weight": random_weight(source, self.format, self.n, self.k),
            "bias": source.normal(self.n) if self.bias else None,
            "residual": source.normal(self.m, self.n // (1 + self.gated)) if self.residual else None,
        }

    def ours(self, inputs: Inputs) -> Results:
        return (warpfit.linear(**inputs, activation=self.activation, gated=self.gated),)

    def exact(self, inputs: Inputs, rows: Tensor) -> Results:
        bias = inputs["bias"].double() if self.bias else None
        sums = F.linear(inputs["x"][rows].double(), exact_weight(inputs["weight"]), bias)
        return self._finish(sums, inputs["residual"][rows] if self.residual else None)

    def peers(self) -> dict[str, Route]:
        return {"F.linear": Route(self._plain)} | ({"_scaled_mm": Route(self._scaled)} if self.format == "fp8" else {})

    def _plain(self, inputs: Inputs) -> Results:
        return self._finish(F.linear(inputs["x"], inputs["weight"], inputs["bias"]), inputs["residual"])

    def _scaled(self, inputs: Inputs) -> Results:
        (x, scales), weight = round_rows(inputs["x"]), inputs["stored_weight"]
        sums = torch._scaled_mm(x, weight.data.T, scales, weight.scales.T, out_dtype=inputs["x"].dtype)
        return self._finish(sums + inputs["bias"] if self.bias else sums, inputs["residual"])

    def _finish(self, sums: Tensor, residual: Tensor | None) -> Results:
        if self.gated:
            gate, up = sums.chunk(2, -1)
            sums = ACTIVATIONS[self.activation](gate) * up
        elif self.activation:
            sums = ACTIVATIONS[self.activation](sums)
        return (sums if residual is None else sums + residual,)


@dataclass(frozen=True)
class Grouped(Call):
    """Its M rows are shared among the groups; or, if it is masked, each group has room for M."""

    op, trained, streamed, sampled_rows = "grouped_linear", ("x", "weight"), ("weight",), 24

    groups: int
    m: int
    n: int
    k: int
    format: str | None = None
    masked: bool = False

    @property
    def row_count(self) -> int:
        return self.m * self.groups if self.masked else self.m

    @property
    def fuses(self) -> bool:
        return False

    def shrunk(self) -> Self:
        return replace(self, groups=4, m=min(self.m, 5 + self.m % 13), n=128, k=128)

    def commands(self) -> list[dict[str, Any]]:
        return [] if self.backward else [self.options()]

    def inputs(self, source: Source) -> Inputs:
        if self.masked:
            bounds = source.integers(1, self.m, self.groups)
            owners = torch.arange(self.groups, device=source.device)[:, None]
            owners = owners.where(torch.arange(self.m, device=source.device) < bounds[:, None], -1).flatten()
        else:
            owners = source.integers(0, self.groups - 1, self.m).sort().values
            bounds = owners.bincount(minlength=self.groups).cumsum(0)
        return {
            "x": random_rows(source, self.format, self.row_count, self.k),
            "weight": random_weight(source, self.format, self.groups, self.n, self.k),
            "bounds": bounds.int(),
            "owners": owners,
        }

    def turned(self, inputs: Inputs, turn: int) -> Inputs:
        if self.masked:
            return inputs
        counts = inputs["bounds"].diff(prepend=inputs["bounds"].new_zeros(1))
        return inputs | {"bounds": counts.roll(turn).cumsum(0, dtype=torch.int32)}

    def ours(self, inputs: Inputs) -> Results:
        x, weight, bounds = inputs["x"], inputs["weight"], inputs["bounds"]
        if not self.masked:
            return (warpfit.grouped_linear(x, weight, offsets=bounds),)
        out = warpfit.grouped_linear(x.view(self.groups, self.m, self.k), weight, counts=bounds, zero_padding=True)
        return (out.flatten(0, 1),)

    def exact(self, inputs: Inputs, rows: Tensor) -> Results:
        x, owners, matrix = inputs["x"][rows].double(), inputs["owners"][rows], exact_matrices(inputs["weight"])
        out = x.new_zeros(len(x), self.n)
        for group in set(owners.tolist()) - {-1}:
            out = (x @ matrix(group).T).where(owners[:, None] == group, out)
        return (out,)

    def peers(self) -> dict[str, Route]:
        def product(inputs: Inputs) -> Results:
            return (torch._grouped_mm(inputs["x"], inputs["weight"].mT, offs=inputs["bounds"]),)

        return {} if self.masked else {"_grouped_mm": Route(product)}


@dataclass(frozen=True)
class Moe(Call):
    op, trained, streamed, sampled_rows = "moe", ("x", "expert_weights", "gate_up", "down"), ("gate_up", "down"), 4

    tokens: int
    experts: int
    top_k: int
    hidden: int
    intermediate: int
    format: str | None = None

    @property
    def row_count(self) -> int:
        return self.tokens

    @property
    def fuses(self) -> bool:
        return True

    @property
    def roundings(self) -> float:
        return 2 if self.format == "fp8" else 1.5

    def shrunk(self) -> Self:
        return replace(
            self, tokens=min(self.tokens, 3 + self.tokens % 7), experts=4, top_k=2, hidden=128, intermediate=128
        )

    def commands(self) -> list[dict[str, Any]]:
        return [] if self.backward else [self.options()]

    def inputs(self, source: Source) -> Inputs:
        shares, ids = source.uniform(self.tokens, self.experts).topk(self.top_k)
        return {
            "x": random_rows(source, self.format, self.tokens, self.hidden),
            "expert_ids": ids,
            "expert_weights": shares.to(source.dtype),
            "gate_up": random_weight(source, self.format, self.experts, 2 * self.intermediate, self.hidden),
            "down": random_weight(source, self.format, self.experts, self.hidden, self.intermediate),
        }

    def turned(self, inputs: Inputs, turn: int) -> Inputs:
        return inputs | {"expert_ids": (inputs["expert_ids"] + turn * self.top_k) % self.experts}

    def ours(self, inputs: Inputs) -> Results:
        return (warpfit.moe(**inputs),)

    def exact(self, inputs: Inputs, rows: Tensor) -> Results:
        x, ids, shares = inputs["x"][rows].double(), inputs["expert_ids"][rows], inputs["expert_weights"][rows].double()
        gate_up, down = exact_matrices(inputs["gate_up"]), exact_matrices(inputs["down"])
        many_rows = self.tokens * self.top_k > MOST_EXACT_ROWS * self.experts
        rounds = self.format == "fp8" and many_rows and "fp8_tensor_cores" in warpfit.features(x.device)
        out = torch.zeros_like(x)
        for expert in ids.unique().tolist():
            hidden = swiglu(x @ gate_up(expert).T)
            hidden = in_fp8(hidden.to(inputs["x"].dtype)) if rounds else hidden
            out = out + hidden @ down(expert).T * (shares * (ids == expert)).sum(1, keepdim=True)
        return (out,)

    def peers(self) -> dict[str, Route]:
        return {"_grouped_mm": Route(self._sorted)}

    def _sorted(self, inputs: Inputs) -> Results:
        ids, order = inputs["expert_ids"].flatten().sort()
        ends = torch.searchsorted(ids, torch.arange(self.experts, device=ids.device), right=True, out_int32=True)
        rows = inputs["x"].index_select(0, order // self.top_k)
        hidden = swiglu(torch._grouped_mm(rows, inputs["gate_up"].mT, offs=ends))
        results = torch._grouped_mm(hidden, inputs["down"].mT, offs=ends)
        places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=ids.device))
        results = results.index_select(0, places).view(self.tokens, self.top_k, self.hidden)
        return ((results * inputs["expert_weights"].unsqueeze(-1)).sum(1),)
