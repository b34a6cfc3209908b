"""Random tensors for a grouped product or an expert layer, their floors, their peers and their float64 answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from workload import BYTES_PER_US, FLOPS_PER_US, MOST_ERROR, MOST_EXACT_ROWS, Operand, relative_error, round_rows

import warpfit

type Call = Callable[[], Any]

BYTES_PER_VALUE = {"bf16": 2, "fp8": 1, "mxfp8": 1 + 1 / 32, "mxfp4": 1 / 2 + 1 / 32, "nvfp4": 1 / 2 + 1 / 16}
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
CHECKED_GROUPS = 6
CHECKED_TOKENS = 3
ROUTINGS = 4  # So that few tokens do not find their experts in L2.


@cache
def weights(format: str, groups: int, n: int, k: int, device: str) -> Operand:
    """Made in their format, with values near 0.02."""
    if format == "bf16":
        return torch.empty(groups, n, k, dtype=torch.bfloat16, device=device).normal_(std=0.02)
    if format.endswith("fp8"):
        data = torch.randn(groups, n, k, dtype=torch.bfloat16, device=device).to(torch.float8_e4m3fn)
    else:
        data = (
            torch.empty(groups, n, k // 8, dtype=torch.int32, device=device).random_(-(2**31), 2**31).view(torch.uint8)
        )
    if format == "fp8":
        return warpfit.Quantized(data, torch.rand(groups, n // 128, k // 128, device=device) * 0.01 + 0.01, format)
    if format == "nvfp4":
        scales = (torch.rand(groups, n, k // 16, device=device) * 200 + 100).to(torch.float8_e4m3fn)
        return warpfit.Quantized(data, scales, format, (torch.rand(groups, device=device) + 1) * 2e-5)
    exponents = torch.randint(119, 122, (groups, n, k // 32), dtype=torch.uint8, device=device)
    return warpfit.Quantized(data, exponents, format)


def exact_matrix(operand: Operand, group: int) -> Tensor:
    if isinstance(operand, Tensor):
        return operand[group].double()
    data, scales = operand.data[group], operand.scales[group].double()
    if data.dtype == torch.uint8:
        values = torch.tensor([*E2M1, *(-value for value in E2M1)], device=data.device)
        data = values[torch.stack((data & 15, data >> 4), -1).flatten(1).int()]
    if operand.global_scale is not None:
        scales = scales * operand.global_scale[group]
    blocks = data.double().view(len(scales), -1, scales.shape[1], data.shape[1] // scales.shape[1])
    return (blocks * scales[:, None, :, None]).view(data.shape)


def in_fp8(x: Tensor) -> Tensor:
    data, scales = round_rows(x)
    return data.double() * scales.double().repeat_interleave(128, -1)


def swiglu(sums: Tensor) -> Tensor:
    gate, up = sums.chunk(2, -1)
    return F.silu(gate) * up


def floor_us(format: str, matrices: int, rows: int, values: int) -> float:
    rate = FLOPS_PER_US * (2 if format == "fp8" else 1)
    return max(matrices * values * BYTES_PER_VALUE[format] / BYTES_PER_US, 2 * rows * values / rate)


def in_words(tokens: int) -> str:
    return f"{tokens} token{'s' if tokens > 1 else ''}"


def fault_of(result: Tensor, expected: Tensor, most_error: float) -> str | None:
    error = relative_error(result, expected)
    return None if error < most_error else f"the error is {error:.2g}"


@cache
def routings(tokens: int, experts: int, choices: int, device: str) -> list[tuple[Tensor, Tensor]]:
    random = torch.Generator(device).manual_seed(0)
    routes = [torch.rand(tokens, experts, device=device, generator=random).topk(choices) for _ in range(ROUTINGS)]
    return [(route.indices, route.values.bfloat16()) for route in routes]


@dataclass(frozen=True)
class Product:
    """Masked, with about `rows` a group; or contiguous, with the rows that `tokens` bring to a layer."""

    groups: int
    n: int
    k: int
    format: str
    rows: int = 0
    tokens: int = 0
    choices: int = 8
    gated: bool = False
    fp8_x: bool = False
    hinted: bool = False

    def shrunk(self) -> "Product":
        return replace(self, groups=4, n=128, k=128, rows=min(self.rows, 4), tokens=min(self.tokens, 9), choices=2)

    def __str__(self) -> str:
        rows = in_words(self.tokens) if self.tokens else f"{self.groups} experts, about {self.rows} rows"
        return f"{rows}, {self.n} x {self.k}{', gated' if self.gated else ''}, {self.format}"


class ProductWork:
    def __init__(self, case: Product, device: str) -> None:
        self.case, self.device = case, device
        self.weight = weights(case.format, case.groups, case.n, case.k, device)
        if case.tokens:
            routes = routings(case.tokens, case.groups, case.choices, device)
            self.counts = [ids.flatten().bincount(minlength=case.groups).int() for ids, _ in routes]
            shape = [case.tokens * case.choices, case.k]
        else:
            random = torch.Generator(device).manual_seed(0)
            self.counts = [(torch.rand(case.groups, device=device, generator=random) * 2 * case.rows).int()]
            shape = [case.groups, max(128, 2 * case.rows), case.k]
        self.ends = [counts.cumsum(0).int() for counts in self.counts]
        self.plain_x = torch.randn(shape, dtype=torch.bfloat16, device=device)
        self.x: Operand = self.plain_x
        if case.fp8_x:
            data, scales = round_rows(self.plain_x)
            self.x = warpfit.Quantized(data, scales, "fp8")
        sizes = self.counts[0].tolist()
        self.floor_us = floor_us(case.format, len(sizes) - sizes.count(0), sum(sizes), case.n * case.k)
        used = [group for group, size in enumerate(sizes) if size]
        checked = {*used[:: -(-len(used) // CHECKED_GROUPS)], used[-1]}
        self.places = {group: self._place(group, sizes) for group in checked}
        self.expected = torch.cat([self._expected(group, place) for group, place in self.places.items()])

    def calls(self) -> list[Call]:
        case = self.case
        product = partial(warpfit.grouped_linear, self.x, self.weight, zero_padding=False)
        if case.gated:
            product = partial(product, activation="silu", gated=True)
        if case.tokens:
            return [partial(product, offsets=ends) for ends in self.ends]
        return [partial(product, counts=self.counts[0], expected_rows=case.rows if case.hinted else None)]

    def peer_calls(self) -> list[Call]:
        case = self.case
        wide = weights("bf16", case.groups, case.n, case.k, self.device)
        x = self.plain_x.view(-1, case.k)[: int(self.ends[0][-1])]
        return [partial(torch._grouped_mm, x, wide.mT, offs=ends) for ends in self.ends]  # type: ignore[union-attr]

    def fault(self, out: Tensor) -> str | None:
        """Of the first call's result."""
        return fault_of(torch.cat([out[place] for place in self.places.values()]), self.expected, MOST_ERROR)

    def _place(self, group: int, sizes: list[int]) -> Any:
        first = sum(sizes[:group])
        return slice(first, first + sizes[group]) if self.case.tokens else (group, slice(sizes[group]))

    def _expected(self, group: int, place: Any) -> Tensor:
        case, x = self.case, self.plain_x[place]
        rounds = case.fp8_x or (case.format == "fp8" and case.tokens * case.choices > MOST_EXACT_ROWS * case.groups)
        sums = (in_fp8(x) if rounds else x.double()) @ exact_matrix(self.weight, group).T
        return swiglu(sums) if case.gated else sums


@dataclass(frozen=True)
class Layer:
    """Qwen3-30B-A3B's, by default."""

    tokens: int
    format: str
    experts: int = 128
    choices: int = 8
    hidden: int = 2048
    intermediate: int = 768

    def shrunk(self) -> "Layer":
        return Layer(min(self.tokens, 9), self.format, 4, 2, 128, 128)

    def __str__(self) -> str:
        return f"{in_words(self.tokens)}, {self.format}"


class LayerWork:
    def __init__(self, case: Layer, device: str) -> None:
        self.case, self.device = case, device
        self.weights = self._weights(case.format)
        self.routes = routings(case.tokens, case.experts, case.choices, device)
        self.x = torch.randn(ROUTINGS, case.tokens, case.hidden, dtype=torch.bfloat16, device=device)
        active, pairs = len(self.routes[0][0].unique()), case.tokens * case.choices
        self.floor_us = floor_us(case.format, active, pairs, 3 * case.hidden * case.intermediate)
        self.checked = torch.linspace(0, case.tokens - 1, min(case.tokens, CHECKED_TOKENS)).long().tolist()
        self.expected = torch.cat([self._expected(token) for token in self.checked])

    def calls(self) -> list[Call]:
        return [partial(warpfit.moe, x, *route, *self.weights) for x, route in zip(self.x, self.routes, strict=True)]

    def peer_calls(self) -> list[Call]:
        from transformers import Qwen3MoeConfig
        from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

        config = Qwen3MoeConfig(num_experts=self.case.experts)
        config._experts_implementation = "grouped_mm"
        with torch.device("meta"):
            layer = Qwen3MoeExperts(config)
        layer.load_state_dict(dict(zip(("gate_up_proj", "down_proj"), self._weights("bf16"), strict=True)), assign=True)
        compiled = torch.compile(layer.requires_grad_(False), dynamic=False)
        return [partial(compiled, x, *route) for x, route in zip(self.x, self.routes, strict=True)]

    def fault(self, out: Tensor) -> str | None:
        return fault_of(out[self.checked], self.expected, 3 * MOST_ERROR)  # It is rounded three times.

    def _weights(self, format: str) -> tuple[Operand, Operand]:
        case = self.case
        return (
            weights(format, case.experts, 2 * case.intermediate, case.hidden, self.device),
            weights(format, case.experts, case.hidden, case.intermediate, self.device),
        )

    def _expected(self, token: int) -> Tensor:
        case, (gate_up, down), (ids, shares) = self.case, self.weights, self.routes[0]
        rounds = case.format == "fp8" and case.tokens * case.choices > MOST_EXACT_ROWS * case.experts
        read = in_fp8 if rounds else Tensor.double
        x = read(self.x[0, token : token + 1])
        hidden = {expert: swiglu(x @ exact_matrix(gate_up, expert).T).bfloat16() for expert in ids[token].tolist()}
        results = torch.cat([read(each) @ exact_matrix(down, expert).T for expert, each in hidden.items()])
        return shares[token : token + 1].double() @ results
