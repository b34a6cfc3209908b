"""Replaying small batches from CUDA graphs."""

import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ... import _core
from ..._scope import is_tuning, scope

MOST_GRAPHS = 128

# Captures share a stream. Taken inside a `Graphs`'s own lock.
_capture_lock = threading.Lock()


def graph_policy() -> str:
    policy = os.environ.get("WARPFIT_GRAPHS", "").strip().lower() or "auto"
    if policy not in ("auto", "always", "off"):
        raise ValueError(f"WARPFIT_GRAPHS is {policy!r}; expected auto, always or off")
    return policy


@dataclass(frozen=True, slots=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    calls: _core.Tally


class Graphs:
    """The graphs of one model. They share their memory, so they run one after another, whatever the stream."""

    def __init__(self, device: torch.device, input_bytes: Sequence[int]) -> None:
        """`input_bytes` is the most that each input of a function may take."""
        self._device = device
        self._input_bytes = input_bytes
        self._buffers: list[Tensor] = []
        self._captures = True
        self._graphs: OrderedDict[Hashable, _Graph | None] = OrderedDict()  # None has run once, with no graph.
        self._lock = threading.Lock()
        self._stream: torch.cuda.Stream | None = None  # Of the last replay.
        self._replayed = torch.cuda.Event()  # type: ignore[no-untyped-call]

    def call(self, name: Hashable, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
        """`function(*inputs)` in new memory. It is like the first input, and one `name` stands for one function."""
        key = name, scope.state, *[(tensor.shape, tensor.dtype) for tensor in inputs]
        with self._lock:
            if (graph := self._graphs.get(key)) is not None:
                self._graphs.move_to_end(key)
                graph.calls.count_again()
                return self._replay(graph, inputs)
            if is_tuning():
                self._graphs.clear()  # They hold the kernels of before.
            elif key not in self._graphs:
                # The first call loads and checks the kernels, and a shape that never comes again needs no graph.
                self._graphs[key] = None
                if len(self._graphs) > MOST_GRAPHS:
                    self._graphs.popitem(last=False)
            elif self._captures and _is_alone():
                graph = self._graphs[key] = self._try_capture(function, inputs)
                if graph is not None:
                    return self._replay(graph, inputs)
        return function(*inputs)

    def _try_capture(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> _Graph | None:
        try:
            return self._capture(function, inputs)
        except RuntimeError as error:
            self._captures = False
            warnings.warn(f"warpfit captures no more graphs of this encoder: {error}", RuntimeWarning, stacklevel=2)
            return None

    def _capture(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> _Graph:
        # What is made here is written to later, perhaps outside inference mode.
        with _capture_lock, torch.inference_mode(False), torch.no_grad():
            if not self._buffers:
                self._buffers = [
                    torch.empty(size, dtype=torch.uint8, device=self._device) for size in self._input_bytes
                ]
            static = [
                buffer[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
                for buffer, tensor in zip(self._buffers, inputs, strict=False)
            ]
            graph = torch.cuda.CUDAGraph()
            pool = next((other.graph.pool() for other in self._graphs.values() if other is not None), None)
            # torch.cuda.graph would also wait for the GPU and empty the allocator's cache.
            with torch.cuda.stream(_capture_stream(self._device)):
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    calls = _core.tally(lambda: static[0].copy_(function(*static)))
                finally:
                    graph.capture_end()
        return _Graph(graph, static, calls)

    def _replay(self, graph: _Graph, inputs: Sequence[Tensor]) -> Tensor:
        stream = torch.cuda.current_stream(self._device)
        if self._stream is None or stream != self._stream:  # torch says that no stream differs from None.
            stream.wait_event(self._replayed)
            for buffer in self._buffers:
                buffer.record_stream(stream)
            self._stream = stream
        for static, tensor in zip(graph.inputs, inputs, strict=True):
            static.copy_(tensor)
        graph.graph.replay()
        result = graph.inputs[0].clone()
        self._replayed.record(stream)
        return result


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    # torch hands its streams out in turn, and few programs use those of this priority.
    return torch.cuda.Stream(device, priority=-2)  # type: ignore[no-untyped-call]


def _is_alone() -> bool:
    """During a capture, CUDA and torch refuse other threads `torch.cuda.synchronize()` and random numbers."""
    this = threading.current_thread()
    return graph_policy() == "always" or all(thread is this or thread.daemon for thread in threading.enumerate())
