"""Embeds sentences with all-MiniLM-L6-v2 three ways: stock PyTorch, accelerated, and with FP8 weights.

    python examples/embed_sentences.py [MODEL]

MODEL is a name on the Hugging Face Hub or a local folder. The exit status is 1 if a check fails.
"""

import argparse
import copy
import sys
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

import warpfit

SENTENCES = [
    "The ferry was cancelled because of high winds, so we took the long road around the bay.",
    "Strong gales stopped the boat from sailing and we had to drive instead.",
    "Knead the dough for ten minutes, then leave it somewhere warm until it has doubled in size.",
    "Bread needs time to rise before it goes into the oven.",
    "The central bank raised interest rates by a quarter of a point to slow inflation.",
    "Borrowing is about to become more expensive.",
    "A matrix product with few rows is limited by how fast the weights can be read from memory.",
    "The goalkeeper saved two penalties in the final.",
    "Octopuses have three hearts and can change colour in a fraction of a second.",
    "Please restart the router and tell me whether the light turns green.",
    "She tuned the cello while the audience found their seats.",
    "Take one tablet twice a day, with food.",
]
# Hundreds of rows and a handful take different kernels.
BATCHES = [SENTENCES, ["Where is the station?"]]


@torch.inference_mode()
def embed(model: torch.nn.Module, batches: list[Any]) -> torch.Tensor:
    """One unit vector for each sentence: the mean over its tokens."""
    sums = [
        (model(**batch).last_hidden_state.float() * batch["attention_mask"].unsqueeze(-1)).sum(dim=1)
        for batch in batches
    ]
    return torch.nn.functional.normalize(torch.cat(sums), dim=1)


def check_kernels(model: Any, family: str | None) -> bool:
    """Whether the report shows every layer once for each batch, with its products on `family` if one is expected."""
    entries = warpfit.report().entries
    # Query, key and value are one product, so weights are counted and not calls.
    products = [entry for entry in entries if entry.op == "linear" and family in (None, entry.family)]
    used = sum(entry.calls * entry.work["n"] * entry.work["k"] for entry in products)
    held = len(BATCHES) * sum(each.weight.numel() for each in model.modules() if isinstance(each, torch.nn.Linear))
    attended = sum(entry.calls for entry in entries if entry.op == "attention")
    layers = len(BATCHES) * model.config.num_hidden_layers
    print(
        f"{used / held:.0%} of the linear weights ran on {family or 'warpfit'}, and {attended} of {layers} attentions"
    )
    return used == held and attended == layers


def expected_family(device: str) -> str | None:
    if device == "cpu":
        return "cpu"
    return "wgmma" if "wgmma" in warpfit.features(device) else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    source = parser.parse_args().model

    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    stock = AutoModel.from_pretrained(source, dtype=dtype).to(device).eval()
    tokenizer = AutoTokenizer.from_pretrained(source)
    batches = [tokenizer(batch, padding=True, return_tensors="pt").to(device) for batch in BATCHES]
    print(f"{source} on {device} in {dtype}; rows in each batch: {[batch['input_ids'].numel() for batch in batches]}")
    print(f"without the padding that warpfit skips: {[int(batch['attention_mask'].sum()) for batch in batches]}")
    expected = embed(stock, batches)
    family = expected_family(device)

    passed = True
    for title, quantize, least in (("accelerated", None, 0.999), ("FP8 weights", "fp8", 0.99)):
        warpfit.reset_report()
        # Without force, layers that warpfit would not speed up stay as they are.
        model = warpfit.accelerate(copy.deepcopy(stock), force=family != "wgmma", quantize=quantize)
        cosine = (embed(model, batches) * expected).sum(dim=1).min().item()
        print(f"\n{title}: minimum cosine to PyTorch {cosine:.6f} (needs {least})")
        passed &= check_kernels(model, family) and cosine >= least
        print(warpfit.report())
    print("\npassed" if passed else "\nFAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
