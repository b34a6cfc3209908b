"""Eight threads, each on its own stream, make mixed calls and capture and replay graphs of them.

It fails on a wrong result, a hang, or growth in memory.
"""

import argparse
import faulthandler
import random
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import psutil
import torch
from attention_calls import Attention
from calls import Call, Trial
from norm_calls import Norm, Rotary
from product_calls import Grouped, Linear, Moe

import warpfit

ROUNDS = 20  # The threads meet after each, for the verdicts and the memory.
CALLS_IN_GRAPH = 12
GRAPHS_OF_THREAD = 4
CAPTURE_CHANCE, REPLAY_CHANCE = 0.004, 0.12
MIB = 1 << 20
# Over the second half of the run. Torch's cache and the C heap still settle then, and tensors do not.
MOST_GROWTH = {"host": 32 * MIB, "tensors": MIB // 16, "torch's cache": 256 * MIB, "rest of the GPU": 32 * MIB}

# Torch registers every graph with its one random generator, and has no lock for that.
graph_lock = threading.Lock()


def one_of_each(draw: random.Random) -> Iterator[Call]:
    """Sizes vary within ranges that share kernels, so a run compiles a few dozen however long it is."""
    size = draw.randint
    yield Linear(size(385, 448), 768, 512)
    yield Linear(size(9, 16), 1001, 1003)
    yield Linear(size(257, 320), 1024, 256, activation="gelu", bias=True, dtype="fp16")
    yield Linear(size(1, 8), 1024, 2048, activation="silu", gated=True)
    yield Linear(size(65, 128), 512, 1024, residual=True)
    yield Linear(size(1, 8), 1024, 2048, "fp8")
    yield Linear(size(257, 320), 512, 1024, "fp8")
    yield Linear(size(9, 16), 512, 1024, "nvfp4")
    yield Linear(size(257, 320), 512, 256, activation="silu", gated=True, bias=True, backward=True)
    yield Attention(2, 4, 2, length := size(130, 500), length, 64, causal=True)
    yield Attention(2, 4, 2, length := size(130, 500), length, 64, causal=True, window=size(65, 128))
    yield Attention(2, 4, 2, length := size(130, 192), length, 64, padded=True)
    yield Attention(2, 4, 2, length := size(130, 500), length, 64, causal=True, softcap=5.0, documents=size(2, 5))
    yield Attention(size(1, 4), 8, 2, 1, size(600, 3000), 64)
    yield Attention(2, 4, 2, length := size(130, 300), length, 64, causal=True, backward=True)
    yield Grouped(8, size(70, 128), 256, 512)
    yield Grouped(8, size(17, 32), 256, 512, "fp8", masked=True)
    yield Moe(size(33, 64), 8, 2, 256, 512)
    yield Moe(size(5, 16), 8, 2, 512, 256, "mxfp4")
    yield Norm(size(1, 500), 1024, residual=True)
    yield Norm(size(2, 300), 768, centered=True, backward=True)
    yield Rotary(size(1, 300), 8, 2, 64)


class Worker:
    def __init__(self, trials: Sequence[Trial], device: str, seed: int) -> None:
        self.trials, self.draw = trials, random.Random(seed)
        self.stream = torch.cuda.Stream() if device == "cuda" else None
        self.worst = torch.zeros(len(trials), device=device)  # Each trial's largest error so far.
        self.slots = list(self.worst)
        self.graphs: deque[torch.cuda.CUDAGraph] = deque(maxlen=GRAPHS_OF_THREAD)
        self.counts: Counter[str] = Counter()

    @property
    def calls(self) -> int:
        return self.counts["eager"] + self.counts["replayed"]

    def meet_every_trial(self) -> None:
        """In an order of its own, so that the threads plan, compile and load at the same time."""
        # Autograd's one thread would compile the backward kernels one after another.
        with self._on_stream(), torch.autograd.set_multithreading_enabled(False):
            for index in self.draw.sample(range(len(self.trials)), len(self.trials)):
                self._call(index)
                self.counts["eager"] += 1

    def work_until(self, calls: int) -> None:
        with self._on_stream():
            while self.calls < calls:
                chance = self.draw.random()
                if self.stream is not None and chance < REPLAY_CHANCE and graph_lock.acquire(blocking=False):
                    try:
                        self._replay(anew=chance < CAPTURE_CHANCE or len(self.graphs) < GRAPHS_OF_THREAD)
                    finally:
                        graph_lock.release()
                else:
                    self._call(self.draw.randrange(len(self.trials)))
                    self.counts["eager"] += 1

    def _on_stream(self) -> torch.cuda.StreamContext | nullcontext[None]:
        return nullcontext() if self.stream is None else torch.cuda.stream(self.stream)

    def _call(self, index: int) -> None:
        trial, slot = self.trials[index], self.slots[index]
        try:
            for error in trial.errors(trial.call.ours, trial.inputs):
                torch.maximum(slot, error, out=slot)
        except Exception as failure:
            failure.add_note(f"in {trial.call}")
            raise

    def _replay(self, *, anew: bool) -> None:
        if anew:
            graph = torch.cuda.CUDAGraph()
            # torch.cuda.graph would wait for the whole GPU, and the default mode would refuse the other threads.
            graph.capture_begin(self.graphs[0].pool() if self.graphs else None, capture_error_mode="thread_local")
            try:
                for _ in range(CALLS_IN_GRAPH):
                    self._call(self.draw.randrange(len(self.trials)))
            finally:
                graph.capture_end()
            self.graphs.append(graph)
            self.counts["captures"] += 1
        else:
            graph = self.draw.choice(self.graphs)
        graph.replay()
        self.counts["replayed"] += CALLS_IN_GRAPH


def memory_in_use(device: str, *, alone: bool) -> dict[str, int]:
    used = {"host": psutil.Process().memory_info().rss}
    if device == "cuda":
        used |= {"tensors": torch.cuda.memory_allocated(), "torch's cache": torch.cuda.memory_reserved()}
        if alone:
            free, total = torch.cuda.mem_get_info()
            used["rest of the GPU"] = total - free - used["torch's cache"]
    return used


def growth_faults(history: Sequence[dict[str, int]]) -> list[str]:
    if len(history) < 4:
        return [f"{len(history)} rounds are too few to judge the memory; allow more --seconds"]
    growth = {name: used - history[len(history) // 2 - 1][name] for name, used in history[-1].items()}
    print("Growth over the second half:", ", ".join(f"{name} {size / MIB:.1f} MiB" for name, size in growth.items()))
    return [f"{name} grew by {size:,} bytes" for name, size in growth.items() if size > MOST_GROWTH[name]]


def soak(options: argparse.Namespace) -> list[str]:
    """What went wrong."""
    start, device = time.perf_counter(), "cpu" if options.cpu else "cuda"
    faulthandler.dump_traceback_later(options.patience, exit=True)  # Its thread needs no GIL.
    draw = random.Random(options.seed)
    calls = [call.shrunk() if options.cpu else call for _ in range(options.sizes) for call in one_of_each(draw)]
    trials = [Trial(call, device, seed, whole=True) for seed, call in enumerate(calls)]
    workers = [Worker(trials, device, draw.getrandbits(32)) for _ in range(options.threads)]
    if device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    print(f"{time.perf_counter() - start:5.1f} s: {len(trials)} answers worked out", flush=True)

    history: list[dict[str, int]] = []
    with ThreadPoolExecutor(options.threads) as pool:
        for number in range(ROUNDS + 1):
            faulthandler.dump_traceback_later(options.patience, exit=True)
            share = -(-options.calls * number // (ROUNDS * options.threads))
            jobs = [pool.submit(it.work_until, share) if number else pool.submit(it.meet_every_trial) for it in workers]
            for job in jobs:
                job.result()
            if device == "cuda":
                torch.cuda.synchronize()  # No thread is capturing now.
            errors = torch.stack([worker.worst for worker in workers]).amax(0).tolist()
            if wrong := [(call, error) for call, error in zip(calls, errors, strict=True) if not error <= 1]:
                return [f"{call} has {error:.3g} times the allowed error" for call, error in wrong]
            history.append(memory_in_use(device, alone=options.alone))
            counts, seconds = sum((worker.counts for worker in workers), Counter[str]()), time.perf_counter() - start
            print(
                f"{seconds:5.1f} s: {sum(worker.calls for worker in workers):,} calls "
                f"({counts['replayed']:,} replayed, {counts['captures']} captures), error {max(errors):.2f} of 1;",
                ", ".join(f"{name} {used / MIB:.1f} MiB" for name, used in history[-1].items()),
                flush=True,
            )
            if seconds > options.seconds and number < ROUNDS:
                print(f"Out of time before {options.calls:,} calls")
                break
    faulthandler.cancel_dump_traceback_later()
    kernels = {(entry.op, entry.family, entry.config) for entry in warpfit.report().entries}
    print("Configurations of each family:", dict(Counter(family for _, family, _ in kernels)))
    return growth_faults(history)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--calls", type=int, default=100_000)
    add("--seconds", type=float, default=600, help="no round starts after so long, compiling included")
    add("--threads", type=int, default=8)
    add("--sizes", type=int, default=6, help="of each kind of call")
    add("--seed", type=int, default=0)
    add("--patience", type=float, default=120, metavar="SECONDS", help="a longer round is a hang")
    add("--alone", action="store_true", help="no other process uses the GPU, so also judge all of its memory")
    add("--cpu", action="store_true", help="on tiny CPU tensors, with no streams or graphs")
    options = parser.parse_args()
    if min(options.calls, options.threads, options.sizes, options.patience) <= 0:
        parser.error("--calls, --threads, --sizes and --patience must be positive")
    if not options.cpu and not torch.cuda.is_available():
        parser.error("this needs a GPU, or --cpu")
    faults = soak(options)
    print(*(f"FAILED: {fault}" for fault in faults) if faults else ["Passed"], sep="\n", flush=True)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
