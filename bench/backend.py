"""`torch.compile(backend="warpfit")` beside Inductor alone, on plain PyTorch transformer layers in bf16."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from tables import Row, table
from timing import Replay, medians_us, use_capturable_stream
from torch import Tensor, nn


class Layer(nn.Module):
    def __init__(self, width: int, inner: int, gated: bool) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.gate = nn.Linear(width, inner, bias=False) if gated else None
        self.up, self.down = nn.Linear(width, inner, bias=not gated), nn.Linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.first_norm(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=self.gate is not None)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        y = self.second_norm(x)
        return x + self.down(F.gelu(self.up(y)) if self.gate is None else F.silu(self.gate(y)) * self.up(y))


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, int, int]
    inner: int
    gated: bool = False
    trains: bool = False

    def replays(self) -> list[Replay]:
        """Ours, then Inductor's. Ours may be at most twice as far from float32."""
        model = nn.Sequential(*(Layer(self.shape[-1], self.inner, self.gated) for _ in range(2))).cuda().bfloat16()
        x = torch.randn(self.shape, device="cuda", dtype=torch.bfloat16)
        exact = self.call(copy.deepcopy(model).float(), x.float())()
        calls = [self.call(torch.compile(model, backend=name, dynamic=False), x) for name in ("warpfit", "inductor")]
        ours, theirs = [(call() - exact).norm() for call in calls]
        if not ours <= 2 * theirs:
            raise AssertionError(f"{self.name}: our error is {ours}, and Inductor's {theirs}")
        return [Replay([call] * 2) for call in calls]

    def call(self, model: nn.Module, x: Tensor) -> Callable[[], Tensor]:
        def run() -> Tensor:
            with torch.set_grad_enabled(self.trains):
                out = model(x)
            return torch.autograd.grad(out, list(model.parameters()), x)[4] if self.trains else out

        return run

    def row(self, replays: list[Replay]) -> Row:
        ours, theirs = medians_us(replays, samples=7)
        return f"{self.name}, {' x '.join(map(str, self.shape))}", ours, theirs, f"{theirs / ours:.2f}x"


CASES = [
    Case("GELU", (32, 512, 768), 3072),
    Case("GELU", (1, 128, 768), 3072),
    Case("SwiGLU, causal", (4, 2048, 2048), 8192, gated=True),
    Case("GELU, training", (32, 512, 768), 3072, trains=True),
    Case("SwiGLU, causal, training", (4, 2048, 2048), 8192, gated=True, trains=True),
]


def rows() -> Iterator[Row]:
    for case in CASES:
        torch.compiler.reset()
        yield case.row(case.replays())


if __name__ == "__main__":
    use_capturable_stream()
    print(
        torch.cuda.get_device_name(),
        *table(("Two layers", "warpfit, us", "Inductor, us", "Speed-up"), rows()),
        sep="\n",
    )
