"""A call of any operation, its seeded inputs, and the check of its results against float64."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

import warpfit

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
BLOCK = 1024  # Neighbouring values, whose size is taken together.

type Inputs = dict[str, Any]
type Results = tuple[Tensor, ...]
type Function = Callable[[Inputs], Results]


@dataclass(frozen=True)
class Route:
    """One way to make a call. It enters `setting` outside the time that is measured."""

    function: Function
    setting: Callable[[], AbstractContextManager[object]] = nullcontext


class Source:
    """Random tensors. It has its own generator, because graph captures take over torch's."""

    def __init__(self, device: str, dtype: torch.dtype, seed: int) -> None:
        self.device, self.dtype = device, dtype
        self.generator = torch.Generator(device).manual_seed(seed)

    def normal(self, *shape: int, std: float = 1.0) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device=self.device).normal_(std=std, generator=self.generator)

    def integers(self, low: int, high: int, count: int) -> Tensor:
        return torch.randint(low, high + 1, (count,), device=self.device, generator=self.generator)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device, generator=self.generator)


@dataclass(frozen=True, kw_only=True)
class Call(ABC):
    op: ClassVar[str]
    trained: ClassVar[tuple[str, ...]]  # The inputs that get gradients, of those that are there.
    streamed: ClassVar[tuple[str, ...]]  # Those that a model would not find in L2.
    row_axis: ClassVar[int] = 0  # Of the outputs.
    sampled_rows: ClassVar[int] = 96

    dtype: str = "bf16"
    backward: bool = False  # After the forward pass.

    @abstractmethod
    def inputs(self, source: Source) -> Inputs: ...

    @abstractmethod
    def ours(self, inputs: Inputs) -> Results: ...

    @abstractmethod
    def exact(self, inputs: Inputs, rows: Tensor) -> Results:
        """These rows of the outputs, in float64 and with no help from warpfit."""

    @abstractmethod
    def peers(self) -> dict[str, Route]:
        """PyTorch's ways, on `peer_inputs`."""

    @abstractmethod
    def shrunk(self) -> Self:
        """Small enough for a CPU."""

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @property
    @abstractmethod
    def fuses(self) -> bool:
        """Whether PyTorch's best way may need torch.compile."""

    @property
    def roundings(self) -> float:
        """The error to allow an output, in epsilons. Rounding once costs half of one."""
        return 0.5

    def peers_to_compile(self) -> dict[str, Route]:
        return self.peers() if self.fuses else {}

    def peer_inputs(self, inputs: Inputs) -> Inputs:
        """With a 16-bit copy in the place of each quantised weight."""
        stored = {name: value for name, value in inputs.items() if isinstance(value, warpfit.Quantized)}
        wide = {name: value.dequantize(DTYPES[self.dtype]) for name, value in stored.items()}
        return inputs | wide | {f"stored_{name}": value for name, value in stored.items()}

    def commands(self) -> list[dict[str, Any]]:
        """The options of the `warpfit run` commands that add up to this call, or none if it has no such form."""
        return []

    def turned(self, inputs: Inputs, turn: int) -> Inputs:
        """The inputs of a later call of the same cost."""
        return inputs

    def leaves(self, inputs: Inputs) -> dict[str, Tensor]:
        """New ones each time, because autograd ties a leaf that is in use to the stream of its first use."""
        names = self.trained if self.backward else ()
        return {name: inputs[name].detach().requires_grad_() for name in names if inputs[name] is not None}

    def gradient(self, source: Source, shape: Sequence[int]) -> Tensor:
        return source.normal(*shape)

    def options(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        in_order = sorted(fields(self), key=lambda field: field.kw_only)
        return {each.name: value for each in in_order if (value := getattr(self, each.name)) != each.default}

    def __str__(self) -> str:
        words = (name if value is True else f"{name}={value}" for name, value in self.options().items())
        return " ".join((self.op, *words))


class Expected:
    """Each value may be off by `tolerance` times its own size plus four times its neighbours', or the usual size."""

    def __init__(self, exact: Tensor, tolerance: float) -> None:
        values = exact.detach().float()
        squares = F.pad(values.flatten().square(), (0, -values.numel() % BLOCK)).view(-1, BLOCK)
        usual = squares.sum() / values.count_nonzero()
        nearby = squares.mean(1, keepdim=True).maximum(usual).sqrt().expand_as(squares)
        allowed = tolerance * (values.abs() + 4 * nearby.flatten()[: values.numel()].view(values.shape))
        self.gain, self.offset = 1 / allowed, -values / allowed

    def error(self, result: Tensor) -> Tensor:
        """The largest, as a share of what is allowed, or NaN. It takes two launches and does not wait."""
        if result.shape != self.gain.shape:
            raise ArithmeticError(f"a result has shape {list(result.shape)}; expected {list(self.gain.shape)}")
        return torch.linalg.vector_norm(torch.addcmul(self.offset, result, self.gain), torch.inf)


class Trial:
    """A call's inputs and its answer.

    Unless `whole` is set, only some rows of the outputs are checked. The other rows then get no gradient in a checked
    backward pass, so all of each input's gradient is known.
    """

    def __init__(self, call: Call, device: str, seed: int, *, whole: bool = False) -> None:
        self.call, axis = call, call.row_axis
        source = Source(device, DTYPES[call.dtype], seed)
        self.inputs = call.inputs(source)
        count = call.row_count if whole else min(call.row_count, call.sampled_rows)
        self.rows = torch.arange(count, device=device) * (call.row_count - 1) // max(count - 1, 1)

        leaves = {name: leaf.double() for name, leaf in call.leaves(self.inputs).items()}
        outs = call.exact(self.inputs | leaves, self.rows)
        # Training also rounds what is kept for the backward pass, its gradient, and the input's.
        tolerance = (2 * call.roundings + 1 if call.backward else call.roundings) * torch.finfo(source.dtype).eps
        self.expected = [Expected(out, tolerance) for out in outs]
        self.output_count = len(outs)
        self.gradients: list[Tensor] = []
        self.checked_gradients: list[Tensor] = []
        if call.backward:
            shapes = [(*out.shape[:axis], call.row_count, *out.shape[axis + 1 :]) for out in outs]
            self.gradients = [call.gradient(source, shape) for shape in shapes]
            parts = [each.index_select(axis, self.rows) for each in self.gradients]
            self.checked_gradients = [
                torch.zeros_like(each).index_copy_(axis, self.rows, part)
                for each, part in zip(self.gradients, parts, strict=True)
            ]
            exact = torch.autograd.grad(outs, list(leaves.values()), [part.double() for part in parts])
            self.expected += [Expected(each, tolerance) for each in exact]

    def run(self, function: Function, inputs: Inputs, gradients: Sequence[Tensor]) -> Results:
        """The outputs, and then the gradients of the trained inputs."""
        if not self.call.backward:
            return function(inputs)
        leaves = self.call.leaves(inputs)
        outs = function(inputs | leaves)
        return *(out.detach() for out in outs), *torch.autograd.grad(outs, list(leaves.values()), gradients)

    def errors(self, function: Function, inputs: Inputs) -> list[Tensor]:
        """Makes the call, and judges each result without waiting for it. Right results have errors of at most 1."""
        results = list(self.run(function, inputs, self.checked_gradients))
        if len(self.rows) < self.call.row_count:
            for index, out in enumerate(results[: self.output_count]):
                sample = out.index_select(self.call.row_axis, self.rows)
                results[index] = sample.where(out.isfinite().all(), torch.nan)
        return [expected.error(result) for expected, result in zip(self.expected, results, strict=True)]
