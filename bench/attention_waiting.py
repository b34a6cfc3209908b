"""What a user of attention waits for on the host, and the memory that a long call takes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from tables import Row
from torch import Tensor
from waiting import host_sample_us

import warpfit

COMPILED_BLOCK_MASK_US = 340  # torch 2.11's, measured earlier on an H100 SXM.


def causal(b: Any, h: Any, q: Any, kv: Any) -> Any:
    return q >= kv


def operands(device: str, heads: int, length: int, head_size: int) -> list[Tensor]:
    shape = (1, heads, length if device == "cuda" else 64, head_size)
    return [torch.randn(shape, dtype=torch.bfloat16, device=device) for _ in range(3)]


def seconds_of(call: Callable[[], Any]) -> tuple[float, Any]:
    finish = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    finish()
    start = time.perf_counter()
    result = call()
    finish()
    return time.perf_counter() - start, result


def time_first_calls(device: str) -> None:
    """Starts CUDA and autograd, and waits for a line before it goes on."""
    inputs = [tensor.requires_grad_() for tensor in operands(device, 16, 4096, 128)]
    length = inputs[0].shape[2]
    grad = torch.randn_like(inputs[0])
    torch.autograd.grad(inputs[0] * 2, inputs[0], grad)
    blocks = warpfit.create_block_mask(causal, None, None, length, length, device)
    print("ready", flush=True)
    if not sys.stdin.readline():
        return

    def score_mod(score: Any, b: Any, h: Any, q: Any, kv: Any) -> Any:
        return score + (kv - q) * 0.01

    forward, out = seconds_of(lambda: warpfit.flex_attention(*inputs, score_mod, blocks))
    print(forward, seconds_of(lambda: torch.autograd.grad(out, inputs, grad))[0])


class Waiting:
    """Its two processes start at once, so that they import torch while other tables compile."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.cache = tempfile.TemporaryDirectory()
        environment = os.environ | {"WARPFIT_CACHE_DIR": self.cache.name, "CUDA_CACHE_DISABLE": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, __file__, device]
        self.children = [subprocess.Popen(command, env=environment, text=True, **pipes) for _ in range(2)]

    def rows(self) -> Iterator[Row]:
        for child in self.children:
            child.stdout.readline()
        with self.cache:
            for child, cache in zip(self.children, ("empty cache", "warm disk cache"), strict=True):
                times = child.communicate("go\n")[0].split()
                for direction, seconds in zip(("forward", "backward"), times, strict=True):
                    yield f"First flex {direction}, {cache}", f"{float(seconds) * 1e3:.0f} ms", ""
        yield self.block_mask_row()
        if self.device == "cuda":
            yield from host_rows()
            yield from memory_rows()

    def block_mask_row(self) -> Row:
        length = 32768 if self.device == "cuda" else 1024
        build = partial(warpfit.create_block_mask, causal, None, None, length, length, self.device)
        ours = statistics.median(seconds_of(build)[0] for _ in range(15))
        return (
            f"A causal block mask for {length} tokens",
            f"{ours * 1e6:.0f} us",
            f"{COMPILED_BLOCK_MASK_US} us, earlier",
        )


def host_rows() -> Iterator[Row]:
    inputs = operands("cuda", 2, 128, 64)
    blocks = warpfit.create_block_mask(causal, None, None, 128, 128)
    calls = {
        "SDPA": partial(F.scaled_dot_product_attention, *inputs, is_causal=True),
        "attention": partial(warpfit.attention, *inputs, causal=True),
        "scaled_dot_product_attention": partial(warpfit.scaled_dot_product_attention, *inputs, is_causal=True),
        "flex_attention": partial(warpfit.flex_attention, *inputs, block_mask=blocks),
    }
    rounds = [[host_sample_us(call) for call in calls.values()] for _ in range(5)]
    peer, *ours = (statistics.median(column) for column in zip(*rounds, strict=True))
    for name, us in zip(list(calls)[1:], ours, strict=True):
        yield f"Host time of a warm `{name}`", f"{us:.1f} us", f"{peer:.1f} us, SDPA"


def memory_rows() -> Iterator[Row]:
    for length in (65536, 131072):
        inputs = [tensor.requires_grad_() for tensor in operands("cuda", 2, length, 128)]
        torch.cuda.reset_peak_memory_stats()
        out = warpfit.attention(*inputs, mask_mod=causal)
        results = torch.autograd.grad(out, inputs, out)
        extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        yield f"Extra memory of both passes with a `mask_mod`: 1, 2/2, {length}, 128", f"{extra / 2**20:.0f} MiB", ""
        del results


if __name__ == "__main__":
    time_first_calls(sys.argv[1])
