"""The estimate of `explain --model` beside the time of the accelerated model on this GPU, whole and by operation.

The status is 1 if the estimate of a whole pass is more than 25% from its time.
"""

import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import torch
import transformers
from tables import Row, table
from torch.profiler import ProfilerActivity, profile

import warpfit

MOST_ERROR = 0.25
CONFIGS = {
    "ModernBERT-base": transformers.ModernBertConfig(),
    "Llama 1B": transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_key_value_heads=8,
        vocab_size=128256,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    ),
}
# Words in the names of each operation's kernels. Steps with no `op`, and all other kernels, are "other".
KERNELS = {
    "linear": ("gemm", "nvjet", "repack"),
    "attention": ("attention", "merge", "tile_map", "prepare_rows", "settle", "sdpa"),
    "norm": ("warpfit_held_norm", "warpfit_norm"),
    "rotary": ("rotary",),
}


@cache
def model_named(name: str) -> torch.nn.Module:
    auto = transformers.AutoModel if "BERT" in name else transformers.AutoModelForCausalLM
    with torch.device("cuda"):
        return warpfit.accelerate(auto.from_config(CONFIGS[name], dtype=torch.bfloat16).eval())


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    seq: int
    step: str = "forward"

    def __str__(self) -> str:
        return f"{self.model}, {self.batch} x {self.seq}, {self.step}"

    def prepared(self) -> Callable[[], None]:
        model = model_named(self.model)
        ids = torch.randint(1000, 30000, (self.batch, self.seq), device="cuda")
        options = {"prefill": {"logits_to_keep": 1}, "train": {"labels": ids, "use_cache": False}}.get(self.step, {})

        def run() -> None:
            with torch.set_grad_enabled(self.step == "train"):
                outputs = model(ids, **options)
            if self.step == "train":
                outputs.loss.backward()
                model.zero_grad()

        run()
        run()
        return run

    def estimates_us(self) -> Counter[str]:
        answer = warpfit.explain(model=model_named(self.model), batch=self.batch, seq=self.seq, step=self.step)
        totals: Counter[str] = Counter()
        for step in answer["steps"] + answer["unplanned"]:
            kind = next((kind for kind in KERNELS if kind in step.get("op", "")), "other")
            totals[kind] += step["plans"][0]["estimated_total_us"]
        return totals


CASES = [
    Case("ModernBERT-base", 32, 512),
    Case("ModernBERT-base", 4, 8192),
    Case("Llama 1B", 1, 4096, "prefill"),
    Case("Llama 1B", 6, 700),
    Case("Llama 1B", 1, 2048, "train"),
]


def time_us(run: Callable[[], None], samples: int = 3) -> float:
    events = [torch.Event("cuda", enable_timing=True) for _ in range(samples + 1)]
    run()
    events[0].record()
    for event in events[1:]:
        run()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(1e3 * events[i].elapsed_time(events[i + 1]) for i in range(samples))


def kernel_times_us(run: Callable[[], None]) -> Counter[str]:
    """By name. A dependent launch starts before the last kernel ends, so each is timed from that end."""
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        run()
        torch.cuda.synchronize()
    kernels = [event for event in trace.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    totals: Counter[str] = Counter()
    last_end = 0
    for kernel in sorted(kernels, key=lambda each: each.time_range.end):
        totals[kernel.name] += kernel.time_range.end - max(kernel.time_range.start, last_end)
        last_end = kernel.time_range.end
    return totals


def rows_of(case: Case, whole_us: float, kernels_us: Counter[str]) -> Iterator[Row]:
    """The whole pass first."""
    estimated, measured = case.estimates_us(), Counter[str]()
    for name, us in kernels_us.items():
        measured[next((kind for kind, words in KERNELS.items() if any(word in name for word in words)), "other")] += us
    parts = [
        (kind, estimated[kind], measured[kind]) for kind in (*KERNELS, "other") if estimated[kind] and measured[kind]
    ]
    for name, estimate, time in [(str(case), estimated.total(), whole_us), *parts]:
        yield name, estimate / 1e3, time / 1e3, estimate / time


def main() -> int:
    groups = []
    for case in CASES:
        run = case.prepared()
        groups.append(list(rows_of(case, time_us(run), kernel_times_us(run))))
    header = ("Pass, and its operations", "Estimate, ms", "Measured, ms", "Ratio")
    print(torch.cuda.get_device_name(), *table(header, [row for rows in groups for row in rows]), sep="\n")
    return int(any(abs(rows[0][-1] - 1) > MOST_ERROR for rows in groups))


if __name__ == "__main__":
    sys.exit(main())
