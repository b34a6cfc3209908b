"""Times the norms and the rotation against torch's eager code, its fused operators, and a copy of the same bytes."""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from tables import Row, table
from timing import medians_us, replay_of, use_capturable_stream
from torch import Tensor

import warpfit

type Run = Callable[[Tensor], object]
# A name, the shape of x, how many times its bytes move, then warpfit, eager torch and fused torch.
type Case = tuple[str, tuple[int, ...], int, Run, Run, Run | None]

BYTES_PAST_L2 = 150 << 20


def eager_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def eager_rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.float().chunk(2, -1)
    cos, sin = cos.unsqueeze(-2), sin.unsqueeze(-2)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1).to(x.dtype)


def both_passes(norm: Callable[[Tensor, Tensor], Tensor], weight: Tensor, x: Tensor) -> object:
    leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
    return torch.autograd.grad(norm(*leaves), leaves, x)


def norm_cases(rows: int, width: int, device: str) -> Iterator[Case]:
    shape = (rows, width)
    weight = torch.randn(width, device=device, dtype=torch.bfloat16)

    def fused_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, [width], weight, 1e-6)

    def layer_norm(x: Tensor) -> Tensor:
        return F.layer_norm(x, [width], weight)

    yield "layer_norm", shape, 2, partial(warpfit.layer_norm, weight=weight), layer_norm, layer_norm
    norms = (warpfit.rms_norm, eager_rms_norm, fused_rms_norm)
    ours, eager, fused = (partial(norm, weight=weight) for norm in norms)
    yield "rms_norm", shape, 2, ours, eager, fused
    if rows > 1000:
        ours, eager, fused = (partial(both_passes, norm, weight) for norm in norms)
        yield "rms_norm, both passes", shape, 4, ours, eager, fused


def cases(device: str, shrink: int) -> Iterator[Case]:
    for rows, width in ((16384, 768), (128, 768), (1, 2048), (4096, 2048), (2048, 8192), (131072, 128), (256, 65536)):
        yield from norm_cases(-(-rows // shrink), width, device)
    for tokens, heads in ((16384, 24), (128, 24), (1, 40)):
        shape = (-(-tokens // shrink), heads, 64)
        turns = torch.randn(shape[0], 32, device=device)
        angles = {"cos": turns.cos(), "sin": turns.sin()}
        yield "rotary", shape, 2, partial(warpfit.rotary, **angles), partial(eager_rotary, **angles), None


def measure(case: Case, device: str, samples: int) -> Row:
    name, shape, moves, ours, eager, fused = case
    x = torch.randn(shape, device=device, dtype=torch.bfloat16)
    torch.testing.assert_close(ours(x), (fused or eager)(x), rtol=0.02, atol=0.02)
    inputs = [x.clone() for _ in range(min(-(-BYTES_PAST_L2 // x.nbytes), 20))]
    runs = (ours, eager, fused or eager, torch.neg)
    times = medians_us([replay_of(device, [partial(run, it) for it in inputs], 1) for run in runs], samples)
    rate = moves * x.nbytes / times[0] / 1e6
    return f"{name} {' x '.join(map(str, shape))}", times[0], rate, times[1], times[2] if fused else "", times[3]


def host_us(call: Callable[[], object], count: int = 500) -> float:
    call()
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count * 1e6


def host_rows(device: str) -> Iterator[Row]:
    x, matrix = (torch.randn(rows, 64, device=device, dtype=torch.bfloat16) for rows in (1, 64))
    weight, heads, angles = x[0], x[None], torch.ones(1, 32, device=device)
    yield "warpfit.rms_norm", host_us(lambda: warpfit.rms_norm(x, weight))
    yield "warpfit.rotary", host_us(lambda: warpfit.rotary(heads, angles, angles))
    yield "warpfit.linear", host_us(lambda: warpfit.linear(x, matrix))
    yield "F.rms_norm", host_us(lambda: F.rms_norm(x, [64], weight))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--shrink", type=int, default=1, help="divides the row counts")
    parser.add_argument("--samples", type=int, default=15)
    options = parser.parse_args()
    if options.device == "cuda":
        use_capturable_stream()
    rows = (measure(case, options.device, options.samples) for case in cases(options.device, options.shrink))
    print(*table(("bf16", "warpfit, us", "TB/s", "Eager", "Fused", "One pass"), rows), "", sep="\n")
    print(*table(("Warm call", "Host time, us"), host_rows(options.device)), sep="\n")


if __name__ == "__main__":
    main()
