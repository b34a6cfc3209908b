"""What `warpfit tune` takes and gains, on all of the GPU and on some of its SMs."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from sweep import random_shapes
from workload import Shape

PROGRAM = shutil.which("warpfit") or str(Path(__file__).parents[1] / "build" / "bin" / "warpfit")
UNFITTED_SEED = 2027
FEW_SMS = (40, 16)
SHAPES_ON_FEW_SMS = 30

type Problem = dict[str, Any]


def command(*words: str, **environment: str) -> list[Problem]:
    """The problems that `warpfit tune` reports. Its results are not kept."""
    with tempfile.TemporaryDirectory() as folder:
        line = [PROGRAM, "tune", *words, "--json", "-o", f"{folder}/tuning.json"]
        problems: list[Problem] = json.loads(subprocess.check_output(line, env=os.environ | environment))["problems"]
    return problems


def work_of(shape: Shape) -> Problem:
    """As `warpfit.report().save()` writes it."""
    bf16 = {"dtype": "bf16", "order": "row_major", "alignment": 16}
    plain = bf16 | {"scaling": "none"}
    blocks = plain | {"dtype": "e4m3", "scaling": "128x128", "scale_dtype": "fp32", "scales_side_by_side": False}
    sizes = {"op": "linear", "m": shape.m, "n": shape.n, "k": shape.k}
    options = {"activation": "none", "gated": False, "quantize_input": shape.rounds_x}
    return sizes | {"x": plain, "weight": blocks if shape.fp8_weight else plain, "out": bf16} | options


def tune(shapes: Iterable[Shape], *words: str) -> list[Problem]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as report:
        json.dump({"version": 1, "entries": [{"work": work_of(shape)} for shape in shapes]}, report)
        report.flush()
        return command("--from", report.name, *words)


def ratios(problems: list[Problem], above: str, below: str) -> list[float]:
    return [problem[above]["time_us"] / problem[below]["time_us"] for problem in problems]


def seconds_from_empty_cache(shape: Shape) -> float:
    words = f"linear --m {shape.m} --n {shape.n} --k {shape.k}{' --format fp8' if shape.fp8_weight else ''}".split()
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        command(*words, WARPFIT_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1")
        return time.perf_counter() - start


def rows() -> Iterator[tuple[str, str, str]]:
    shapes = (Shape(4096, 4096, 4096), Shape(16, 4096, 4096), Shape(128, 2048, 7168, fp8_weight=True))
    seconds = [seconds_from_empty_cache(shape) for shape in shapes]
    yield (
        "The command on one shape, from an empty cache",
        f"{statistics.geometric_mean(seconds):.1f} s",
        f"{max(seconds):.1f} s",
    )

    losses = ratios(tune(islice(random_shapes(UNFITTED_SEED), 100)), "untuned_ours", "ours")
    yield (
        f"Our untuned time over our tuned one, {len(losses)} shapes",
        f"{statistics.geometric_mean(losses):.2f}x",
        f"{max(losses):.2f}x",
    )

    plain = list(islice((shape for shape in random_shapes(UNFITTED_SEED) if not shape.fp8_weight), SHAPES_ON_FEW_SMS))
    for sms in FEW_SMS:
        gains = ratios(tune(plain, "--sms", str(sms)), "vendor", "ours")
        yield (
            f"Our tuned speed-up over cuBLASLt on {sms} SMs, {len(gains)} bf16 shapes",
            f"{statistics.geometric_mean(gains):.2f}x",
            f"{min(gains):.2f}x",
        )
