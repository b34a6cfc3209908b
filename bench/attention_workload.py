"""An attention call's random tensors, the ways to make it, and its float64 answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

import warpfit

PAGE_SIZE = 16
CHECKED_BLOCK = 64  # Rows whose error is taken together: a lone row's gradient may be zero.
MOST_ERROR = {torch.bfloat16: 8e-3, torch.float16: 1e-3}
MOST_FP8_ERROR = 5e-2  # Probabilities are rounded to three bits.
SDPA_BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "fa2": SDPBackend.FLASH_ATTENTION}

type Call = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    kv_heads: int
    length: int
    head_size: int
    causal: bool = False
    window: tuple[int, int] | None = None
    softcap: float | None = None
    alibi: bool = False
    documents: tuple[int, ...] = ()
    decode: bool = False
    fp8: bool = False
    dtype: torch.dtype = torch.bfloat16

    def shrunk(self) -> "Case":
        documents = tuple(size // 64 for size in self.documents)
        return replace(
            self,
            batch=min(self.batch, 2),
            heads=2 * self.heads // self.kv_heads,
            kv_heads=2,
            length=sum(documents) or max(self.length // 64, 16),
            window=self.window and (self.window[0] // 64, self.window[1] // 64),
            documents=documents,
        )

    def __str__(self) -> str:
        return f"{self.batch}, {self.heads}/{self.kv_heads}, {self.length}, {self.head_size}"


@dataclass
class Route:
    """One way to make the call. `pack` lays a `[B, H, L, D]` tensor out for it, and `unpack` undoes that."""

    attend: Callable[..., Any]
    pack: Callable[[Tensor], Tensor] = lambda tensor: tensor
    unpack: Callable[[Tensor], Tensor] = lambda tensor: tensor
    pack_keys: Callable[[Tensor], Tensor] | None = None


class Workload:
    def __init__(self, case: Case, device: str) -> None:
        self.case, self.device = case, device
        draw = partial(torch.randn, dtype=case.dtype, device=device)
        queries = (case.batch, case.heads, 1 if case.decode else case.length, case.head_size)
        keys = (case.batch, case.kv_heads, case.length, case.head_size)
        stored = torch.float8_e4m3fn if case.fp8 else case.dtype
        # Decoding is bound by memory, so it alternates between two caches that each overflow L2.
        self.sets = [[draw(shape).to(stored) for shape in (queries, keys, keys)] for _ in range(1 + case.decode)]
        self.grad = draw(queries)
        self.document = torch.repeat_interleave(torch.tensor(case.documents, dtype=torch.int64)).to(device)

    def calls(self, route_name: str, *, backward: bool) -> tuple[list[Call], Route]:
        """Each gives the output, or the three gradients."""
        route = self._route(route_name)
        pack_keys = route.pack_keys or route.pack
        sets = [(route.pack(q), pack_keys(k), pack_keys(v)) for q, k, v in self.sets]
        if not backward:
            return [lambda inputs=inputs: [route.attend(*inputs)] for inputs in sets], route
        leaves = [tensor.detach().requires_grad_() for tensor in sets[0]]
        out = route.attend(*leaves)
        return [partial(torch.autograd.grad, out, leaves, route.pack(self.grad), retain_graph=True)], route

    def fault(self, results: Sequence[Tensor], route: Route) -> str | None:
        """Judges the first call's results: one KV head's against float64, and the rest for being finite."""
        backward = len(results) > 1
        names = ("grad_q", "grad_k", "grad_v") if backward else ("out",)
        limit = MOST_FP8_ERROR if self.case.fp8 else MOST_ERROR[self.case.dtype]
        for name, result, expected in zip(names, results, self._expected[backward:], strict=False):
            actual = self._checked_part(route.unpack(result)).double()
            errors = block_norms(actual - expected) / block_norms(expected)
            if not (errors.max() < limit and result.isfinite().all()):
                first_row = int(errors.nan_to_num(torch.inf).amax(0).argmax()) * CHECKED_BLOCK
                wrong = int((~result.isfinite()).sum())
                return f"{name} has an error of {errors.max():.2g} from row {first_row}, and {wrong} values not finite"
        return None

    def keeps(self, b: Any, h: Any, q: Any, kv: Any) -> Any:
        if self.case.window:
            return (q - kv <= self.case.window[0]) & (kv - q <= self.case.window[1])
        if self.case.documents:
            return (q >= kv) & (self.document[q] == self.document[kv])
        return q >= kv

    def rescored(self, score: Any, b: Any, h: Any, q: Any, kv: Any) -> Any:
        if self.case.softcap:
            return self.case.softcap * torch.tanh(score / self.case.softcap)
        return score + (kv - q) * torch.exp2(-(h + 1) / 4)

    @property
    def _is_masked(self) -> bool:
        return self.case.causal or self.case.window is not None

    @property
    def _score_mod(self) -> Callable[..., Any] | None:
        return self.rescored if self.case.softcap or self.case.alibi else None

    def _checked_part(self, tensor: Tensor) -> Tensor:
        group = tensor.shape[1] // self.case.kv_heads
        return tensor[-1].unflatten(0, (-1, group))[self.case.kv_heads // 2]

    @cached_property
    def _expected(self) -> list[Tensor]:
        """The output and the gradients. It takes one query head at a time, to bound the memory."""
        q, k, v = (self._checked_part(tensor).double().requires_grad_() for tensor in self.sets[0])
        rows, columns = (torch.arange(tensor.shape[1], device=self.device) for tensor in (q, k))
        kept = self.keeps(0, 0, rows[:, None], columns) if self._is_masked else None
        outs = []
        for member, grad in enumerate(self._checked_part(self.grad)):
            scores = q[member] * self.case.head_size**-0.5 @ k[0].T
            if self._score_mod:
                head = scores.new_full((), self.case.kv_heads // 2 * len(q) + member)
                scores = self._score_mod(scores, 0, head, rows[:, None], columns)
            out = (scores if kept is None else scores.where(kept, -torch.inf)).softmax(-1) @ v[0]
            out.backward(grad.double())
            outs.append(out.detach())
        return [torch.stack(outs), q.grad, k.grad, v.grad]

    def _route(self, name: str) -> Route:
        case = self.case
        if name == "flags":  # And functions for what has no flag.
            functions = {
                "mask_mod": self.keeps if case.documents else None,
                "score_mod": self.rescored if case.alibi else None,
            }
            flags = {"causal": case.causal and not case.documents, "window": case.window, "softcap": case.softcap}
            return Route(partial(warpfit.attention, **flags, **functions))
        if name in ("flex", "triton"):
            blocks = None
            if self._is_masked:
                blocks = warpfit.create_block_mask(self.keeps, None, None, case.length, case.length, self.device)
            flex = warpfit.flex_attention
            if name == "triton":
                flex = torch.compile(flex_attention.flex_attention, dynamic=False)
            return Route(partial(flex, score_mod=self._score_mod, block_mask=blocks, enable_gqa=True))
        if name == "packed":
            return self._packed()
        return self._paged() if name == "paged" else Route(partial(self._sdpa, name))

    def _sdpa(self, backend: str, *inputs: Tensor) -> Tensor:
        grouped = self.case.heads != self.case.kv_heads
        call = partial(F.scaled_dot_product_attention, *inputs, is_causal=self.case.causal, enable_gqa=grouped)
        if backend == "sdpa" or self.device == "cpu":
            return call()
        with sdpa_kernel(SDPA_BACKENDS[backend]):
            return call()

    def _packed(self) -> Route:
        case = self.case
        offsets = torch.tensor([0, *accumulate(case.documents * case.batch)], dtype=torch.int32, device=self.device)
        longest = max(case.documents)
        sequences = {"q_offsets": offsets, "kv_offsets": offsets, "longest_q": longest, "longest_kv": longest}
        return Route(
            partial(warpfit.attention, causal=True, **sequences),
            pack=lambda tensor: tensor.transpose(1, 2).flatten(0, 1)[None].transpose(1, 2),
            unpack=lambda tensor: tensor[0].unflatten(1, (case.batch, -1)).transpose(0, 1),
        )

    def _paged(self) -> Route:
        case = self.case
        order = torch.randperm(case.batch * case.length // PAGE_SIZE, device=self.device)
        table = order.argsort().int().view(case.batch, -1)
        lengths = torch.full((case.batch,), case.length, dtype=torch.int32, device=self.device)

        def into_pages(tensor: Tensor) -> Tensor:
            """As `[pages, page size, KV heads, D]` in memory, which is FlashAttention's layout."""
            return tensor.transpose(1, 2).reshape(-1, PAGE_SIZE, case.kv_heads, case.head_size)[order].transpose(1, 2)

        return Route(partial(warpfit.attention, page_table=table, kv_lengths=lengths), pack_keys=into_pages)


def block_norms(heads: Tensor) -> Tensor:
    squares = F.pad(heads.square().sum(-1), (0, -heads.shape[1] % CHECKED_BLOCK))
    return squares.unflatten(-1, (-1, CHECKED_BLOCK)).sum(-1).sqrt()
