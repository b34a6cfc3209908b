"""Times a Llama 3.2 1B with random weights beside stock transformers under torch.compile: prefill, decode and training.

Every side is replayed from a CUDA graph, as mode="reduce-overhead" does, so these are times on the device.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers
from tables import table
from timing import HostReplay, Replay, medians_us, replay_of, use_capturable_stream

import warpfit

LAYERS, VOCABULARY = 16, 128256
PHASES = ("prefill", "decode", "train")


@dataclass(frozen=True)
class Side:
    ours: bool
    compiled: bool
    quantize: str | None = None


PEER = "stock, compiled"
SIDES = {
    PEER: Side(False, True),
    "accelerate": Side(True, False),
    "accelerate, compiled": Side(True, True),
    "FP8": Side(True, False, "fp8"),
    "FP8, compiled": Side(True, True, "fp8"),
}


def llama(layers: int, device: str) -> torch.nn.Module:
    """With fewer layers the vocabulary shrinks too, so that the head keeps its share of the time."""
    shrink = 1 if device == "cuda" else 16
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY * layers // LAYERS // shrink // 8 * 8,
        hidden_size=2048 // shrink,
        intermediate_size=8192 // shrink,
        num_hidden_layers=layers,
        num_attention_heads=32 // shrink * (1 if device == "cuda" else 2),
        num_key_value_heads=8 if device == "cuda" else 2,
        head_dim=64,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def step_of(model: torch.nn.Module, phase: str, compiled: bool, device: str) -> Callable[[], torch.Tensor]:
    """A prompt of 2,048 tokens; one token after 512, in a static cache of 1,024; or 2 x 2,048 tokens and back."""
    length = 2048 if device == "cuda" else 16
    torch.manual_seed(1)
    ids = torch.randint(model.config.vocab_size, (2, length), device=device)
    run = torch.compile(model, fullgraph=True, dynamic=False) if compiled else model
    if phase == "prefill":
        return torch.no_grad()(lambda: run(ids[:1], logits_to_keep=1).logits)
    if phase == "decode":
        room = length // 2 if device == "cuda" else 64
        cache, mask = transformers.StaticCache(model.config, room), ids.new_ones(1, room)
        with torch.no_grad():
            model(ids[:1, : length // 4], past_key_values=cache, logits_to_keep=1)
        token = ids[1:, :1].clone()
        return torch.no_grad()(lambda: run(token, attention_mask=mask, past_key_values=cache).logits)

    def train() -> torch.Tensor:
        model.zero_grad()
        run(ids, labels=ids, use_cache=False).loss.backward()
        return model.model.layers[0].mlp.up_proj.weight.grad

    model.train()
    return train


def prepared(side: Side, phase: str, layers: int, device: str) -> tuple[Replay | HostReplay, float]:
    """The side's graph, and how far its first result is from that of the stock model in eager mode."""
    model = llama(layers, device)
    expected = step_of(model, phase, False, device)().float()
    if side.ours:
        warpfit.accelerate(model, force=device == "cpu", quantize=side.quantize)
    step = step_of(model, phase, side.compiled, device)
    error = ((step() - expected).norm() / expected.norm()).item()
    # Rounding to FP8 moves each product by about 4%, and random layers pass all of it on.
    if not error < (0.5 if side.quantize else 0.1):
        raise SystemExit(f"{phase} with {side} is {error:.3f} away from the stock model")
    return replay_of(device, [step], 4 if phase == "decode" else 1), error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phases", nargs="*", choices=PHASES, default=None)
    parser.add_argument("--layers", type=int, default=LAYERS, help="fewer compile sooner")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        use_capturable_stream()
    rows = []
    for phase in options.phases or PHASES:
        torch.compiler.reset()
        sides = {name: side for name, side in SIDES.items() if phase == "decode" or not side.quantize}
        replays, errors = zip(*(prepared(side, phase, options.layers, device) for side in sides.values()), strict=True)
        times = dict(zip(sides, medians_us(replays), strict=True))
        for (name, time), error in zip(times.items(), errors, strict=True):
            rows.append((phase, name, time, f"{times[PEER] / time:.2f}x", f"{error:.3f}"))
    print("\n".join(table(("Phase", "Model", "Time, us", "Speed-up", "Error"), rows)))


if __name__ == "__main__":
    main()
