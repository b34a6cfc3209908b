"""Device time of calls replayed from CUDA graphs."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch


class Replay:
    """A graph of calls, and the time that one of them takes."""

    def __init__(self, calls: Sequence[Callable[[], object]]) -> None:
        self.calls = calls  # They hold the tensors that the graph reads.
        self.count = len(calls)
        self.graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.current_stream()
        calls[0]()
        stream.synchronize()
        # torch.cuda.graph would also collect garbage, which costs more than most measurements.
        self.graph.capture_begin()
        try:
            for call in calls:
                call()
        finally:
            self.graph.capture_end()

    def sample_us(self) -> float:
        start, end = torch.Event("cuda", enable_timing=True), torch.Event("cuda", enable_timing=True)
        self.graph.replay()  # Brings back the code and x, which the peer pushed out of L2.
        torch.cuda.synchronize()
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / self.count


class HostReplay:
    """The same for calls on the CPU."""

    def __init__(self, calls: Sequence[Callable[[], object]]) -> None:
        self.calls, self.count = calls, len(calls)

    def sample_us(self) -> float:
        start = time.perf_counter()
        for call in self.calls:
            call()
        return (time.perf_counter() - start) * 1e6 / self.count


def medians_us(replays: Sequence[Replay | HostReplay], samples: int = 15) -> list[float]:
    """Takes the replays in turn, so that all of them see the card at the same temperature."""
    rounds = [[replay.sample_us() for replay in replays] for _ in range(samples)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def use_capturable_stream() -> None:
    torch.cuda.set_stream(torch.cuda.Stream())
