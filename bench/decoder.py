"""Times a Llama 3.2 1B with random weights beside stock transformers under torch.compile: prefill, decode and training.

Every side is replayed from a CUDA graph, as mode="reduce-overhead" does, so these are times on the device.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
import transformers
from tables import Row, show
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


def prepared(side: Side, phase: str, layers: int, device: str, expected: torch.Tensor) -> Replay | HostReplay:
    """The side's graph, once its first result has been compared with the stock model's in eager mode."""
    model = llama(layers, device)
    if side.ours:
        warpfit.accelerate(model, force=device == "cpu", quantize=side.quantize)
    step = step_of(model, phase, side.compiled, device)
    error = ((step() - expected).norm() / expected.norm()).item()
    # Rounding to FP8 moves each product by about 4%, and random layers pass all of it on.
    if not error < (0.5 if side.quantize else 0.1):
        raise SystemExit(f"{phase} with {side} is {error:.3f} away from the stock model")
    torch.cuda.empty_cache()  # A graph cannot use what the first call left.
    return replay_of(device, [step], 4 if phase == "decode" else 1)


def rows_of(phase: str, names: Sequence[str], layers: int, device: str) -> Iterator[Row]:
    torch.compiler.reset()
    expected = step_of(llama(layers, device), phase, False, device)().float()
    torch.cuda.empty_cache()
    names = [name for name in names if phase == "decode" or not SIDES[name].quantize]
    replays = [prepared(SIDES[name], phase, layers, device, expected) for name in (PEER, *names)]
    peer_us, *times = medians_us(replays, samples=7)
    for name, us in zip(names, times, strict=True):
        yield f"{phase.capitalize()}: {name}", us, peer_us, f"{peer_us / us:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phases", nargs="*", choices=PHASES, default=None)
    parser.add_argument("--layers", type=int, default=LAYERS, help="fewer compile sooner")
    parser.add_argument("--uncompiled", action="store_true", help="compile only the stock model")
    parser.add_argument("--write", action="store_true", help="update docs/speed.md")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if options.write and (options.phases or options.layers != LAYERS or device == "cpu"):
        parser.error("--write takes the whole table, timed on a GPU")
    if device == "cuda":
        use_capturable_stream()
    names = [name for name, side in SIDES.items() if side.ours and not (options.uncompiled and side.compiled)]
    rows = (row for phase in options.phases or PHASES for row in rows_of(phase, names, options.layers, device))
    show("Llama 1B", ("Step", "warpfit", "Stock, compiled", "Speed-up"), rows, writes=options.write)


if __name__ == "__main__":
    main()
