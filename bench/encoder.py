"""Times ModernBERT-base through `warpfit.accelerate`, in bf16 with random weights, checking each timed call."""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from tables import Row, show
from timing import Launches, medians_us, print_machine
from torch import Tensor
from transformers import ModernBertConfig, ModernBertModel

import warpfit

# Ours may be this much further from float32 than transformers is in bf16.
MOST_ERROR_RATIO = 1.25
ATTENTION_KERNELS = ("attention_wgmma", "warpfit_mma_attention")


@dataclass(frozen=True)
class Case:
    batch: int
    length: int
    # An earlier measurement on an H100 SXM: the best of transformers' SDPA and flex backends, compiled, in a graph.
    peer_us: float
    real_share: float = 1.0

    def __str__(self) -> str:
        return f"{self.batch} x {self.length}" + (f", {self.real_share:.0%} real" if self.real_share < 1 else "")

    def inputs(self) -> dict[str, Tensor]:
        """Lengths are spread evenly from the full one down, in a random order."""
        generator = torch.Generator().manual_seed(0)
        shares = torch.linspace(1, 2 * self.real_share - 1, self.batch)[torch.randperm(self.batch, generator=generator)]
        mask = torch.arange(self.length) < (shares * self.length).round()[:, None]
        ids = torch.randint(1000, 50000, mask.shape, generator=generator)
        return {"input_ids": ids.cuda(), "attention_mask": mask.long().cuda()}


CASES = (Case(1, 128, 899), Case(32, 512, 13_000), Case(32, 512, 13_000, 0.61), Case(4, 8192, 41_400))


def stock_model() -> Any:
    torch.manual_seed(0)
    with torch.device("cuda"):
        return ModernBertModel(ModernBertConfig()).to(torch.bfloat16).eval()


class Workload:
    """One case, with what its result should be."""

    def __init__(self, case: Case, stock: Any) -> None:
        self.case, self.inputs = case, case.inputs()
        self._real = self.inputs["attention_mask"].bool()
        self._expected = copy.deepcopy(stock).float()(**self.inputs)[0][self._real]
        self.stock_error = self.error_of(stock(**self.inputs)[0])

    def error_of(self, hidden: Tensor) -> float:
        return float((hidden[self._real] - self._expected).norm() / self._expected.norm())

    def check(self, hidden: Tensor) -> None:
        error = self.error_of(hidden)
        if not error <= MOST_ERROR_RATIO * self.stock_error or hidden[~self._real].any():
            sys.exit(f"{self.case}: the error is {error:.2e}, and transformers' {self.stock_error:.2e}")

    def call_of(self, model: Any) -> Callable[[], Tensor]:
        return lambda: model(**self.inputs)[0]


def speed_row(work: Workload, model: Any, peer: Any, samples: int = 15) -> Row:
    ours = work.call_of(model)
    timed = [Launches(ours, 4, work.check), Launches(ours, 1, work.check)]
    if peer is not None:
        timed.append(Launches(work.call_of(peer), 4))
    in_a_row, alone, *peers = medians_us(timed, samples)
    peer_us = peers[0] if peers else work.case.peer_us
    errors = f"{work.error_of(ours()):.4f}", f"{work.stock_error:.4f}"
    return work.case, in_a_row, alone, float(peer_us), f"{peer_us / in_a_row:.2f}x", *errors


def profile_rows(call: Callable[[], object], layer_types: Sequence[str]) -> Iterator[Row]:
    """Kernels overlap their neighbours, so each is charged from the end of the one before it to its own."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    on_gpu = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    kernels = sorted((event for event in on_gpu if "Memset" not in event.name), key=lambda event: event.time_range.end)
    ends = [kernels[0].time_range.start, *(kernel.time_range.end for kernel in kernels)]
    starts = [index for index, kernel in enumerate(kernels) if kernel.name in ATTENTION_KERNELS]
    for kind in sorted(set(layer_types)):
        layers = [span for span, its in zip(pairwise(starts), layer_types, strict=False) if its == kind]
        first, end = layers[0]
        for step in range(end - first):
            us = statistics.median(ends[start + step + 1] - ends[start + step] for start, _ in layers)
            yield kind, kernels[first + step].name[:40], max(us, 0.01)
    yield "", "up to the first attention", float(ends[starts[0]] - ends[0])
    yield "", "from the last attention on", float(ends[-1] - ends[starts[-1]])


def time_first_output(ready: Callable[[], object] = lambda: None) -> float:
    """From `accelerate` on, in this process, with the model already on the GPU."""
    model, inputs = stock_model(), CASES[0].inputs()
    torch.cuda.synchronize()
    ready()
    start = time.perf_counter()
    warpfit.accelerate(model)(**inputs)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def waiting_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"WARPFIT_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        for title in ("Empty cache", "Warm disk cache"):
            yield title, float(subprocess.check_output([sys.executable, __file__, "--first-output"], env=environment))


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="store_true", help="time compiled transformers too: a minute for each case")
    parser.add_argument("--profile", action="store_true", help="also print the time of each kernel of a layer")
    parser.add_argument("--write", action="store_true", help="update docs/speed.md")
    parser.add_argument("--first-output", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    os.environ["WARPFIT_TUNING"] = "off"
    if arguments.first_output:
        print(time_first_output())
        return

    print_machine()
    stock = stock_model()
    model = warpfit.accelerate(copy.deepcopy(stock))
    peer = torch.compile(stock, dynamic=False, mode="reduce-overhead") if arguments.peer else None
    works = [Workload(case, stock) for case in CASES]
    peer_title = "Compiled SDPA" if arguments.peer else "Compiled, measured earlier"
    header = ("Batch x length", "warpfit", "One call alone", peer_title, "Speed-up", "Error", "Error of transformers")
    show("ModernBERT-base", header, (speed_row(work, model, peer) for work in works), writes=arguments.write)
    for work in works if arguments.profile else ():
        show(str(work.case), ("Layer", "Kernel", "Time"), profile_rows(work.call_of(model), stock.config.layer_types))
    show("ModernBERT's first output", ("With", "Seconds"), waiting_rows(), writes=arguments.write)


if __name__ == "__main__":
    main()
