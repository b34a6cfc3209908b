"""Seeded calls that real models make, whole or as tensor-parallel shards."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from attention_calls import Attention
from calls import Call
from norm_calls import Norm, Rotary
from product_calls import Grouped, Linear, Moe

MOST_PRODUCTS = 6e11  # Of a forward pass: about 2 ms on an H100.
MOST_VALUES = 7e8  # Of one tensor, and a third of that in training.
DECODING_BATCHES = (1, 1, 2, 4, 8, 16, 32, 64, 128, 256)
TOKENS = (128, 256, 512, 1024, 2048, 4096, 8192, 16384)


@dataclass(frozen=True)
class Model:
    name: str
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    shards: tuple[int, ...] = (1,)
    context: int = 32768
    activation: str = "silu"
    classic: bool = False  # It has biases, LayerNorm and no gate or rotation.
    encoder: bool = False
    patches: int | None = None
    qkv_bias: bool = False
    window: int | None = None
    softcap: float | None = None
    latent: tuple[int, int] | None = None  # The ranks of the queries, or 0, and of the keys and values.
    experts: tuple[int, int, int] | None = None  # How many, those of a token, and their intermediate size.


GEMMA = {"activation": "gelu_tanh"}
GPT2 = {"classic": True, "activation": "gelu_tanh", "context": 1024}
ENCODER = {"classic": True, "encoder": True, "activation": "gelu", "context": 512}
MODELS = (
    Model("Llama-3.2-1B", 2048, 8192, 32, 8, 64, 128256),
    Model("Llama-3.2-3B", 3072, 8192, 24, 8, 128, 128256, (1, 2)),
    Model("Llama-2-7B", 4096, 11008, 32, 32, 128, 32000, (1, 2, 4), 4096),
    Model("Llama-3.1-8B", 4096, 14336, 32, 8, 128, 128256, (1, 2, 4)),
    Model("Llama-3.1-70B", 8192, 28672, 64, 8, 128, 128256, (2, 4, 8)),
    Model("Llama-3.1-405B", 16384, 53248, 128, 8, 128, 128256, (8,)),
    Model("Qwen2.5-0.5B", 896, 4864, 14, 2, 64, 151936, qkv_bias=True),
    Model("Qwen2.5-7B", 3584, 18944, 28, 4, 128, 152064, (1, 2, 4), qkv_bias=True),
    Model("Qwen2.5-72B", 8192, 29568, 64, 8, 128, 152064, (4, 8), qkv_bias=True),
    Model("Qwen3-0.6B", 1024, 3072, 16, 8, 128, 151936),
    Model("Qwen3-32B", 5120, 25600, 64, 8, 128, 151936, (1, 2, 4, 8)),
    Model("Qwen3-30B-A3B", 2048, 6144, 32, 4, 128, 151936, (1, 2, 4), experts=(128, 8, 768)),
    Model("Qwen3-235B-A22B", 4096, 12288, 64, 4, 128, 151936, (4, 8), experts=(128, 8, 1536)),
    Model("Gemma-2-2B", 2304, 9216, 8, 4, 256, 256000, (1, 2), 8192, window=4096, softcap=50.0, **GEMMA),
    Model("Gemma-3-1B", 1152, 6912, 4, 1, 256, 262144, window=512, **GEMMA),
    Model("Gemma-3-27B", 5376, 21504, 32, 16, 128, 262208, (1, 2, 4), window=1024, **GEMMA),
    Model("DeepSeek-V2-Lite", 2048, 10944, 16, 16, 192, 102400, (1, 2), latent=(0, 512), experts=(64, 6, 1408)),
    Model("DeepSeek-V3", 7168, 18432, 128, 128, 192, 129280, (8, 16), latent=(1536, 512), experts=(256, 8, 2048)),
    Model("GPT-2", 768, 3072, 12, 12, 64, 50257, **GPT2),
    Model("GPT-2-XL", 1600, 6400, 25, 25, 64, 50257, **GPT2),
    Model("BERT-base", 768, 3072, 12, 12, 64, 30522, **ENCODER),
    Model("BERT-large", 1024, 4096, 16, 16, 64, 30522, (1, 2), **ENCODER),
    Model("ViT-B/16", 768, 3072, 12, 12, 64, 1000, patches=197, **ENCODER),
    Model("ViT-H/14", 1280, 5120, 16, 16, 80, 1000, (1, 2), patches=257, **ENCODER),
)
ROTATED_DIM, LATENT_VALUE_DIM = 64, 128  # Of DeepSeek's heads.


class Step:
    """One shard of a model, decoding, reading a batch, or training. Its methods each draw a call, or decline."""

    def __init__(self, model: Model, draw: random.Random) -> None:
        self.model, self.draw = model, draw
        self.shards = draw.choice(model.shards)
        self.phase = draw.choice(("forward", "train") if model.encoder else ("decode", "decode", "forward", "train"))
        self.heads, self.kv_heads = model.heads // self.shards, max(model.kv_heads // self.shards, 1)
        trains = self.phase == "train"
        self.common = {"backward": trains, "dtype": "fp16" if model.classic and draw.random() < 0.5 else "bf16"}
        self.is_quantized = not model.classic and not trains and draw.random() < 0.3
        self.length = model.patches or self._about(draw.choice([size for size in TOKENS if size <= model.context]))
        if self.phase == "decode":
            self.batch = self.tokens = self._about(draw.choice(DECODING_BATCHES))
        else:
            self.batch = max(draw.choice(TOKENS[3:] if trains else TOKENS) // self.length, 1)
            self.tokens = self.batch * self.length

    def __str__(self) -> str:
        return f"{self.model.name}{f' / {self.shards}' if self.shards > 1 else ''}, {self.phase}"

    def linear(self) -> Call | None:
        model, inner = self.model, self.model.intermediate // self.shards
        bias, gated = model.classic, not model.classic
        adds = self.shards == 1  # Shards add the residual after they sum their results.
        values = self.heads * (LATENT_VALUE_DIM if model.latent else model.head_dim)
        layers = [
            self._projection(),
            (model.hidden, values, {"bias": bias, "residual": adds and self.draw.random() < 0.5}),
            (inner * (1 + gated), model.hidden, {"bias": bias, "activation": model.activation, "gated": gated}),
            (model.hidden, inner, {"bias": bias, "residual": adds and self.draw.random() < 0.5}),
        ]
        n, k, options = self.draw.choice(layers)
        format = self._format(k)
        if self.draw.random() < 0.12:  # The head and the router are not quantised.
            is_router = model.experts and self.draw.random() < 0.5
            n = model.experts[0] if is_router else model.vocabulary // self.shards
            k, options, format = model.hidden, {}, None
        fits = self._fits(self.tokens * n * k, n * k, self.tokens * n)
        return Linear(self.tokens, n, k, format, **options, **self.common) if fits else None

    def attention(self) -> Attention | None:
        model, seq, kv_seq, options = self.model, self.length, self.length, {}
        window = model.window if model.window and model.window < kv_seq and self.draw.random() < 0.7 else None
        if self.phase == "decode":
            seq, kv_seq = 1, window or kv_seq
        elif model.encoder:
            options = {"padded": not model.patches and self.batch > 1 and self.draw.random() < 0.6}
        else:
            options = {"causal": True, "window": window and window - 1}
            if self.draw.random() < 0.3 and self.phase == "train":
                options["documents"] = self.draw.randint(2, 12)
            elif self.draw.random() < 0.2 and self.phase == "forward":
                seq = min(seq, self.draw.choice((64, 256, 512)))  # The last chunk of a prompt.
        options |= {"softcap": model.softcap, "value_dim": LATENT_VALUE_DIM if model.latent else None}
        call = Attention(self.batch, self.heads, self.kv_heads, seq, kv_seq, model.head_dim, **options, **self.common)
        scores = self.batch * self.heads * seq * kv_seq
        stored = scores if model.softcap else seq * kv_seq * 8 * call.fuses  # By PyTorch, which has no kernel for them.
        keys = self.batch * self.kv_heads * kv_seq * model.head_dim
        return call if self._fits(scores * model.head_dim, 2 * keys, stored) else None

    def masked_attention(self) -> Call | None:
        return call if (call := self.attention()) and call.fuses else None

    def windowed_attention(self) -> Call | None:
        return call if (call := self.attention()) and call.window else None

    def moe(self) -> Call | None:
        if not self.model.experts:
            return None
        (experts, top_k, inner), hidden = self.model.experts, self.model.hidden
        inner //= self.shards
        call = Moe(self.tokens, experts, top_k, hidden, inner, self._format(hidden, inner), **self.common)
        rows = self.tokens * top_k
        return call if self._fits(rows * 3 * hidden * inner, experts * hidden * inner, rows * hidden) else None

    def grouped_linear(self) -> Call | None:
        """With whole experts on each shard."""
        if not self.model.experts:
            return None
        (experts, top_k, inner), hidden = self.model.experts, self.model.hidden
        n, k = self.draw.choice(((2 * inner, hidden), (hidden, inner)))
        groups, rows = experts // self.shards, -(-self.tokens * top_k // self.shards)
        call = Grouped(groups, rows, n, k, self._format(n, k), **self.common)
        return call if self._fits(rows * n * k, groups * n * k, rows * max(n, k)) else None

    def norm(self) -> Call | None:
        if self.model.name.startswith(("Qwen3", "Gemma-3")) and self.draw.random() < 0.3:
            return Norm(self.tokens * self.heads, self.model.head_dim, **self.common)
        call = Norm(self.tokens, self.model.hidden, self.model.classic, self.draw.random() < 0.5, **self.common)
        return call if self._fits(0, self.tokens * self.model.hidden) else None

    def rotary(self) -> Call | None:
        if self.model.classic:
            return None
        kv_heads, width = (1, ROTATED_DIM) if self.model.latent else (self.kv_heads, self.model.head_dim)
        return Rotary(self.tokens, self.heads, kv_heads, width, **self.common)

    def _projection(self) -> tuple[int, int, dict[str, bool]]:
        model = self.model
        if not model.latent:
            columns = (self.heads + 2 * self.kv_heads) * model.head_dim
            return columns, model.hidden, {"bias": model.classic or model.qkv_bias}
        q_rank, kv_rank = model.latent
        sizes = [
            (q_rank + kv_rank + ROTATED_DIM, model.hidden),
            (self.heads * model.head_dim, q_rank or model.hidden),
            (self.heads * (model.head_dim - ROTATED_DIM + LATENT_VALUE_DIM), kv_rank),
        ]
        return *self.draw.choice(sizes), {}

    def _about(self, most: int) -> int:
        return self.draw.choice((most, self.draw.randint(most // 2 + 1, most)))

    def _format(self, *sizes: int) -> str | None:
        """FP8 checkpoints are split only between their blocks."""
        return "fp8" if self.is_quantized and not any(size % 128 for size in sizes) else None

    def _fits(self, products: int, *values: int) -> bool:
        return products <= MOST_PRODUCTS and max(values) <= MOST_VALUES / (3 if self.phase == "train" else 1)


OPERATIONS = ("linear", "attention", "moe", "grouped_linear", "norm", "rotary")
# Of every 32 calls.
SHARES: dict[Callable[[Step], Call | None], int] = {
    Step.linear: 15,
    Step.attention: 7,
    Step.masked_attention: 1,
    Step.windowed_attention: 1,
    Step.moe: 2,
    Step.grouped_linear: 2,
    Step.norm: 3,
    Step.rotary: 1,
}


def model_calls(count: int, seed: int) -> dict[Call, str]:
    """Distinct calls, each with its origin. They are in no order, so any part of them is a fair sample."""
    draw = random.Random(seed)
    makers = [maker for maker, share in SHARES.items() for _ in range(share)]
    calls: dict[Call, str] = {}
    while len(calls) < count:
        for maker in draw.sample(makers, len(makers))[: count - len(calls)]:
            call = None
            while call is None or call in calls:
                step = Step(draw.choice(MODELS), draw)
                call = maker(step)
            calls[call] = str(step)
    return calls
