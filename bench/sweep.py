"""Times a family's configurations on seeded random shapes, and scores the planner's choice against the best and torch.

The rows that it writes, one JSON object each, are what the cost model's constants are fitted to.
"""

import argparse
import json
import random
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from typing import TextIO

import torch
from timing import Replay, medians_us, use_capturable_stream
from workload import Shape, Workload

import warpfit
from warpfit import _core

ROWS = (8, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 4096, 8192)
WIDTHS = (384, 512, 768, 1024, 1152, 1536, 2048, 2304, 2880, 3072, 3584, 4096, 5120, 7168, 8192, 11008, 14336, 18944)
MOST_PRODUCTS = 1e11
SHORTLIST = 1.4  # Of the best estimate.


def random_shapes(seed: int) -> Iterator[Shape]:
    draw = random.Random(seed)
    while True:
        most, n, k = draw.choice(ROWS), draw.choice(WIDTHS), draw.choice(WIDTHS)
        m = draw.choice((most, draw.randint(most // 2 + 1, most)))
        if m * n * k <= MOST_PRODUCTS:
            yield Shape(m, n, k, fp8_weight=draw.random() < 0.5)


def sweep(shape: Shape, family: str, rows: TextIO) -> tuple[float, float]:
    """The planner's time over the best configuration's, and torch's 16-bit time over the planner's."""
    work = Workload(shape)
    out = torch.empty(shape.m, shape.columns, dtype=shape.dtype, device="cuda")
    with warpfit.only(family):
        plans = _core.linear_plans(work.x, work.weights[0], out, **work.options)
    plans = [plan for plan in plans if plan.estimated_us <= SHORTLIST * plans[0].estimated_us]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_core.LinearPlan.prepare, plans))
    workspace = torch.empty(max(plan.workspace_bytes for plan in plans), dtype=torch.uint8, device="cuda")

    replays = []
    for plan in plans:
        calls = [partial(plan.run, work.x, w, out, workspace=workspace, **work.options) for w in work.rotation()]
        out.fill_(torch.nan)
        calls[0]()
        work.check(out, plan.config)
        replays.append(Replay(calls))
    *times, torch_us = medians_us([*replays, Replay(work.torch_calls())], samples=3)
    for plan, us in zip(plans, times, strict=True):
        row = {"config": plan.config, "us": us, "estimated_us": plan.estimated_us, "torch_us": torch_us}
        print(json.dumps(asdict(shape) | row), file=rows)
    return times[0] / min(times), torch_us / times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--family", default="wgmma")
    parser.add_argument("--gpu", help="rehearse its kernels, on all of this GPU's SMs")
    arguments = parser.parse_args()
    use_capturable_stream()
    all_sms = torch.cuda.get_device_properties().multi_processor_count
    with warpfit.rehearse(arguments.gpu, sms=all_sms if arguments.gpu else None):
        features = warpfit.features("cuda")
        rounds = None if "fp8_tensor_cores" in features else False
        shapes = [
            replace(
                shape, fp16="bf16_tensor_cores" not in features, quantize_input=rounds if shape.fp8_weight else None
            )
            for shape in islice(random_shapes(arguments.seed), arguments.shapes)
        ]
        results = {shape: sweep(shape, arguments.family, sys.stdout) for shape in shapes}
    for name, fp8 in (("16 bits", False), ("FP8 weights", True)):
        losses, gains = zip(*(result for shape, result in results.items() if shape.fp8_weight == fp8), strict=True)
        print(
            f"{name}, {len(gains)} shapes: {statistics.geometric_mean(losses):.3f}x the best configuration's time; "
            f"{statistics.geometric_mean(gains):.2f}x torch's 16-bit speed, and {min(gains):.2f}x at worst",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
