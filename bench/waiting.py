"""What a user waits for on the host: the first call, and each warm one."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from workload import random_matrix

import warpfit

FIRST_CALL_SHAPE = (4096, 4096, 4096)
CALLS_A_SAMPLE = 200


def time_first_call() -> float:
    """In this process, after CUDA has started."""
    m, n, k = FIRST_CALL_SHAPE
    x, weight = random_matrix(m, k), random_matrix(n, k)
    torch.cuda.synchronize()
    start = time.perf_counter()
    warpfit.linear(x, weight)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def first_call_seconds() -> tuple[float, float]:
    """With an empty cache, then with a warm one, each in a new process."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"WARPFIT_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        cold, warm = (float(subprocess.check_output([sys.executable, __file__], env=environment)) for _ in range(2))
    return cold, warm


def host_sample_us(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS_A_SAMPLE):
        call()
    return (time.perf_counter() - start) * 1e6 / CALLS_A_SAMPLE


def host_us(rows: int, *, with_gradient: bool = False) -> tuple[float, float]:
    """Ours and `F.linear`'s, on a product that the GPU finishes faster than the host issues it."""
    x, weight = random_matrix(rows, 256), random_matrix(256, 256).requires_grad_(with_gradient)
    calls = (lambda: warpfit.linear(x, weight), lambda: F.linear(x, weight))
    rounds = [[host_sample_us(call) for call in calls] for _ in range(15)]
    ours, peer = (statistics.median(column) for column in zip(*rounds, strict=True))
    return ours, peer


if __name__ == "__main__":
    print(time_first_call())
