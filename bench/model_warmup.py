"""Fills the caches on disk, so that a timed run of the same calls compiles nothing."""

import multiprocessing
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial

import torch
from calls import DTYPES, Call, Inputs, Route, Source
from model_race import Track, routes_of

from warpfit import _core


def run_once(call: Call, route: Route, inputs: Inputs, source: Source) -> None:
    leaves = call.leaves(inputs)
    with route.setting():
        outs = route.function(inputs | leaves)
        if leaves:
            torch.autograd.grad(outs, list(leaves.values()), [call.gradient(source, out.shape) for out in outs])


def compile_ours(calls: Sequence[Call], device: str) -> int:
    """On every core. The calls are only planned."""
    works: set[str] = set()
    for call in calls:
        source = Source(device, DTYPES[call.dtype], 0)
        with torch.autograd.set_multithreading_enabled(False):  # A dry run belongs to its thread.
            works.update(_core.dry_run(partial(run_once, call, Route(call.ours), call.inputs(source), source)))
    torch.cuda.empty_cache()
    return _core.compile_ahead(sorted(works - {""}), torch.cuda.current_device() if device == "cuda" else -1)


def run_every_route(track: Track, call: Call) -> None:
    """It leaves the verdicts of our first-use checks, and what cuDNN and torch.compile build."""
    warnings.simplefilter("ignore")
    torch.cuda.empty_cache()
    source = Source(track.device, DTYPES[call.dtype], 0)
    ours, peers = routes_of(call, with_compiler="compile" in track.interfaces)
    inputs = call.inputs(source)
    for routes, given in ((ours, inputs), (peers, call.peer_inputs(inputs))):
        for route in routes.values():
            with suppress(Exception):  # The timed run reports it.
                run_once(call, route, given, source)


def prepare(track: Track, calls: Sequence[Call], processes: int) -> None:
    start = time.perf_counter()
    kernels = compile_ours(calls, track.device)
    print(f"{kernels} kernels are ready after {time.perf_counter() - start:.1f} s", flush=True)
    if processes:
        with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(partial(run_every_route, track), calls))
        print(f"Each call has run once after {time.perf_counter() - start:.1f} s")
