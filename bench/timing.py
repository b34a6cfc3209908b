"""Device time of calls replayed from CUDA graphs."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

import warpfit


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


class Launches:
    """The same for calls that the host makes one after another, so its time counts wherever the GPU waits for it."""

    def __init__(self, call: Callable[[], Any], count: int, check: Callable[[Any], None] | None = None) -> None:
        self.call, self.count, self.check = call, count, check
        for _ in range(3):
            call()

    def sample_us(self) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        results = [self.call() for _ in range(self.count)]
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        for result in results if self.check else ():
            self.check(result)
        return seconds * 1e6 / self.count


def replay_of(device: str, calls: list[Callable[[], object]], count: int) -> Replay | HostReplay:
    """On a GPU, whole rounds of `calls`, and at least `count`."""
    return HostReplay(calls) if device == "cpu" else Replay(calls * -(-count // len(calls)))


def medians_us(replays: Sequence[Replay | HostReplay | Launches], samples: int = 15) -> list[float]:
    """Takes the replays in turn, so that all of them see the card at the same temperature."""
    rounds = [[replay.sample_us() for replay in replays] for _ in range(samples)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


@contextmanager
def kernels_of(gpu: str | None, families: Sequence[str]) -> Iterator[None]:
    """These families only, as they are on `gpu` but on all of this one's SMs."""
    sms = torch.cuda.get_device_properties().multi_processor_count if gpu else None
    with warpfit.only(*families), warpfit.rehearse(gpu, sms=sms):
        yield


def use_capturable_stream() -> None:
    torch.cuda.set_stream(torch.cuda.Stream())


def print_machine() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Times are in microseconds.")
