"""Times linear beside its peers on a GPU, checking each call against float64. With --write, updates docs/speed.md."""

import argparse
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
import tuning
import waiting
from tables import Row, print_table, write
from timing import Replay, medians_us, print_machine, use_capturable_stream
from workload import BYTES_PER_US, MOST_ERROR, Shape, Workload, exact, random_matrix, relative_error, round_rows

import warpfit

COOLING_SECONDS = 0.5
MOST_FP32_ERROR = 1e-5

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

# The GPU whose kernels run, on all of this one's SMs.
PORTABLE = (
    ("A100", Shape(4096, 4096, 4096)),
    ("T4", Shape(16384, 2304, 768, "gelu", gated=True, fp16=True)),
    *(("A100", Shape(m, 7168, 16384, fp8_weight=True)) for m in (1, 16)),
    *(("T4", Shape(m, 7168, 16384, fp8_weight=True, fp16=True)) for m in (1, 16)),
    ("A100", Shape(4096, 4096, 4096, fp8_weight=True, quantize_input=False)),
)

type Calls = Sequence[Callable[[], object]]


def race(*contenders: Calls) -> list[float]:
    replays = [Replay(calls) for calls in contenders]
    time.sleep(COOLING_SECONDS)
    return medians_us(replays)


def require_family(family: str) -> None:
    """Of the calls since the last check."""
    if (families := {entry.family for entry in warpfit.report().entries}) != {family}:
        raise RuntimeError(f"calls ran on {families}, so these are not the {family} family's figures")
    warpfit.reset_report()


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


def portable_rows() -> Iterator[Row]:
    for gpu, shape in PORTABLE:
        work = Workload(shape)
        with warpfit.rehearse(gpu, sms=torch.cuda.get_device_properties().multi_processor_count):
            ours, peer = race(our_calls(work), work.torch_calls(compiled=shape.activation is not None))
        kind = ("fp16" if shape.fp16 else "bf16") + (", FP8 weights" if shape.fp8_weight else "")
        yield f"{shape}, {kind}", gpu, ours, peer, f"{peer / ours:.2f}x"


def fp32_rows() -> Iterator[Row]:
    shape = Shape(4096, 4096, 4096)
    x, weight = (random_matrix(rows, shape.k, torch.float32) for rows in (shape.m, shape.n))
    with warpfit.only("simt"):
        if not relative_error(warpfit.linear(x, weight), exact(x) @ exact(weight).T) < MOST_FP32_ERROR:
            raise ArithmeticError(f"{shape} is wrong in fp32")
        ours, peer = race([partial(warpfit.linear, x, weight)] * 2, [partial(F.linear, x, weight)] * 2)
    yield shape, ours, peer, f"{peer / ours:.2f}x"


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


AGAINST_DEEP_GEMM = ("M x N x K", "warpfit", "cuBLAS bf16", "DeepGEMM, scaled", "Floor", "Speed-up")
# For each name: the table's title in docs/speed.md, the family that must run in this process, its header and its rows.
TABLES: dict[str, tuple[str, str | None, Sequence[str], Callable[[], Iterator[Row]]]] = {
    "bf16": ("bf16", "wgmma", ("M x N x K", "warpfit", "cuBLAS", "Floor", "Speed-up"), plain_rows),
    "fp8": ("FP8 weights, bf16 input", "wgmma", AGAINST_DEEP_GEMM, partial(fp8_rows, FP8_FROM_BF16, fp8_x=False)),
    "fp8-input": ("FP8 weights, FP8 input", "wgmma", AGAINST_DEEP_GEMM, partial(fp8_rows, FP8_FROM_FP8, fp8_x=True)),
    "quantize": ("Quantising to 1x128 blocks", "wgmma", ("M x K", "warpfit", "Floor", "TB/s"), quantiser_rows),
    "mma": (
        "The `mma` family",
        "mma",
        ("M x N x K", "Kernels of", "warpfit", "cuBLAS, 16 bits", "Speed-up"),
        portable_rows,
    ),
    "simt": ("The `simt` family in fp32", "simt", ("M x N x K", "warpfit", "cuBLAS, no TF32", "Speed-up"), fp32_rows),
    "tuning": ("Tuning", None, ("What", "Geometric mean", "At worst"), tuning.rows),
    "waiting": ("Waiting", "wgmma", ("What", "warpfit", "`F.linear`"), waiting_rows),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; the default is all")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table {', '.join(sorted(unknown))}")
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    os.environ["WARPFIT_TUNING"] = "off"
    use_capturable_stream()
    print_machine()
    for name in arguments.tables or TABLES:
        title, family, header, rows = TABLES[name]
        lines = print_table(title, header, rows())
        if family:
            require_family(family)
        if arguments.write:
            write(title, lines)


if __name__ == "__main__":
    main()
