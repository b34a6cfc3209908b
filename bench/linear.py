"""Times linear beside its peers on a GPU, checking each call against float64. With --write, updates docs/speed.md."""

import argparse
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
import waiting
from timing import Replay, medians_us, use_capturable_stream
from workload import BYTES_PER_US, MOST_ERROR, Shape, Workload, exact, random_matrix, relative_error, round_rows

import warpfit

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
MARKER = "<!-- bench/linear.py writes the rest of this page. -->"
COOLING_SECONDS = 0.5

PLAIN = (
    Shape(1, 4096, 4096),
    Shape(16, 4096, 4096),
    Shape(16, 4096, 14336),
    Shape(64, 6144, 4096),
    Shape(512, 2304, 768),
    Shape(16384, 2304, 768),
    Shape(4096, 4096, 4096),
    Shape(8192, 8192, 8192),
    Shape(4096, 50257, 768),
    Shape(1000, 1001, 1003),
    Shape(16384, 2304, 768, "gelu", gated=True),
    Shape(4096, 28672, 4096, "silu", gated=True),
)

# Earlier measurements on an H100 SXM, in microseconds: DeepGEMM of June 2026, and cuBLAS in bf16 beside it.
FP8_FROM_BF16 = {  # DeepGEMM follows a compiled quantiser.
    (12, 1024, 512): (5.8, 3.3),
    (1, 2048, 7168): (18.3, 14.3),
    (128, 2048, 7168): (18.9, 16.4),
    (16, 7168, 2048): (11.6, 13.0),
    (16, 24576, 1536): (22.4, 30.5),
    (64, 7168, 16384): (51.9, 90.0),
}
FP8_FROM_FP8 = {
    (4096, 2048, 7168): (86.1, 146.0),
    (4096, 7168, 2048): (93.8, 160.0),
    (4096, 7168, 16384): (755.0, 1281.0),
}

type Row = Sequence[object]
type Calls = Sequence[Callable[[], object]]


def race(*contenders: Calls) -> list[float]:
    replays = [Replay(calls) for calls in contenders]
    time.sleep(COOLING_SECONDS)
    return medians_us(replays)


def our_calls(work: Workload) -> Calls:
    calls = [partial(warpfit.linear, work.x, weight, **work.options) for weight in work.rotation()]
    work.check(calls[0](), "warpfit")
    return calls


def plain_rows() -> Iterator[Row]:
    for shape in PLAIN:
        work = Workload(shape)
        ours, peer = race(our_calls(work), work.torch_calls(compiled=shape.activation is not None))
        yield shape, ours, peer, shape.floor_us(), f"{peer / ours:.2f}x"
    yield gradient_row(Shape(4096, 4096, 4096))


def gradient_row(shape: Shape) -> Row:
    x, weight = (random_matrix(rows, shape.k).requires_grad_() for rows in (shape.m, shape.n))
    grad = random_matrix(shape.m, shape.n)
    ours, peer = (
        partial(torch.autograd.grad, linear(x, weight), (x, weight), grad, retain_graph=True)
        for linear in (warpfit.linear, F.linear)
    )
    expected = (exact(grad) @ exact(weight.detach()), exact(grad).T @ exact(x.detach()))
    if not all(relative_error(*pair) < MOST_ERROR for pair in zip(ours(), expected, strict=True)):
        raise ArithmeticError(f"the gradients of {shape} are wrong")
    ours_us, peer_us = race([ours] * 8, [peer] * 8)
    return f"Both gradients of {shape}", ours_us, peer_us, 2 * shape.floor_us(), f"{peer_us / ours_us:.2f}x"


def fp8_rows(recorded: dict[tuple[int, int, int], tuple[float, float]], *, fp8_x: bool) -> Iterator[Row]:
    for sizes, (deep_gemm_then, bf16_then) in recorded.items():
        work = Workload(replace(Shape(*sizes), fp8_weight=True, fp8_x=fp8_x))
        ours, bf16 = race(our_calls(work), work.torch_calls())
        peer = deep_gemm_then * bf16 / bf16_then
        yield work.shape, ours, bf16, peer, work.shape.floor_us(), f"{peer / ours:.2f}x"


def quantiser_rows() -> Iterator[Row]:
    for rows, columns in ((4096, 2048), (4096, 7168), (4096, 16384)):
        inputs = [random_matrix(rows, columns) for _ in range(12)]
        calls = [partial(warpfit.quantize, x, "fp8", block=(1, 128)) for x in inputs]
        if not torch.equal(exact(calls[0]()), exact(warpfit.Quantized(*round_rows(inputs[0]), "fp8"))):
            raise ArithmeticError(f"quantising {rows} x {columns} is wrong")
        # The outputs are kept, so that each call writes to memory of its own.
        kept: list[object] = []
        (ours,) = race([lambda call=call, kept=kept: kept.append(call()) for call in calls])
        moved = rows * columns * (2 + 1 + 4 / 128)
        yield f"{rows} x {columns}", ours, moved / BYTES_PER_US, f"{moved / ours / 1e6:.2f}"


def waiting_rows() -> Iterator[Row]:
    cold, warm = waiting.first_call_seconds()
    yield "First call, empty cache", f"{cold:.2f} s", ""
    yield "First call, warm disk cache", f"{warm * 1e3:.1f} ms", ""
    for rows, with_gradient in ((16, False), (512, False), (512, True)):
        name = f"Host time of a warm call, {rows} rows" + (", recording for autograd" if with_gradient else "")
        yield name, *(f"{us:.1f} us" for us in waiting.host_us(rows, with_gradient=with_gradient))


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.{max(0, min(2, 2 - math.floor(math.log10(value))))}f}"
    return str(value)


def section(title: str, header: Sequence[str], rows: Iterator[Row]) -> Iterator[str]:
    yield from ("", f"### {title}", "", f"| {' | '.join(header)} |", "|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        yield f"| {' | '.join(map(cell, row))} |"


def figures() -> Iterator[str]:
    yield f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Times are in microseconds."
    yield from section("bf16", ("M x N x K", "warpfit", "cuBLAS", "Floor", "Speed-up"), plain_rows())
    header = ("M x N x K", "warpfit", "cuBLAS bf16", "DeepGEMM, scaled", "Floor", "Speed-up")
    yield from section("FP8 weights, bf16 input", header, fp8_rows(FP8_FROM_BF16, fp8_x=False))
    yield from section("FP8 weights, FP8 input", header, fp8_rows(FP8_FROM_FP8, fp8_x=True))
    yield from section("Quantising to 1x128 blocks", ("M x K", "warpfit", "Floor", "TB/s"), quantiser_rows())
    yield from section("Waiting", ("What", "warpfit", "`F.linear`"), waiting_rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    use_capturable_stream()
    lines = []
    for line in figures():
        print(line, flush=True)
        lines.append(line)
    if others := {entry.family for entry in warpfit.report().entries} - {"wgmma"}:
        raise RuntimeError(f"some calls ran on {others}, so these are not the wgmma family's figures")
    if arguments.write:
        introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
        PAGE.write_text("\n".join([introduction + MARKER, "", *lines, ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
