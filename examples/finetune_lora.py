"""Fine-tunes a decoder with LoRA in fp16, on documents that are packed into one row and kept apart by flex attention.

    python examples/finetune_lora.py [MODEL] [--text FILE] [--steps N] [--out FOLDER]

It needs transformers and peft. fp16 suits GPUs without bf16, such as the T4. MODEL may be an FP8 or FP4 checkpoint.
"""

import argparse
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch.amp.grad_scaler import GradScaler

import warpfit

DOCUMENTS = [
    "A warp is a group of 32 threads that run in step.",
    "Shared memory is a small, fast store that the threads of one block have in common.",
    "A tensor core multiplies small matrices in one instruction.",
]
IGNORED = -100


def packed(documents: list[list[int]], device: str) -> dict[str, Any]:
    """One row with no padding, in which a token sees only the earlier tokens of its own document."""
    ids = torch.tensor([[token for document in documents for token in document]], device=device)
    positions = torch.cat([torch.arange(len(document), device=device) for document in documents])
    owner = (positions == 0).cumsum(0)

    def same_document(b: torch.Tensor, h: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        return (owner[query] == owner[key]) & (key <= query)

    mask = warpfit.create_block_mask(same_document, None, None, len(owner), len(owner), device=device)
    labels = ids.where(positions > 0, IGNORED)  # Nothing predicts a document's first token.
    return {"input_ids": ids, "position_ids": positions[None], "attention_mask": mask, "labels": labels}


def rows_of(documents: list[list[int]], length: int) -> list[list[list[int]]]:
    rows: list[list[list[int]]] = [[]]
    for document in documents:
        for start in range(0, len(document), length):
            piece = document[start : start + length]
            if sum(map(len, rows[-1])) + len(piece) > length:
                rows.append([])
            rows[-1].append(piece)
    return [row for row in rows if any(len(piece) > 1 for piece in row)]


def main(arguments: list[str] | None = None) -> list[float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--text", type=Path, help="a document on each line")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--length", type=int, default=2048, help="the most tokens in a row")
    parser.add_argument("--out", help="where to save the adapter")
    options = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    lines = options.text.read_text(encoding="utf-8-sig").splitlines() if options.text else DOCUMENTS
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    rows = rows_of([tokenizer(line)["input_ids"] for line in lines if line.strip()], max(options.length, 2))
    if not rows:
        parser.error(f"{options.text} has no text to learn from")

    # On the CPU warpfit is no faster than torch, so there it takes `force`.
    model = warpfit.from_pretrained(options.model, dtype=torch.float16, device_map=device, force=device == "cpu")
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")).train()
    # The adapters are float32, and autocast rounds them for each product.
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-3)
    scaler = GradScaler(device, init_scale=2.0**10)

    losses = []
    for step in range(options.steps):
        with torch.autocast(device, torch.float16):
            loss = model(**packed(rows[step % len(rows)], device), use_cache=False).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        losses.append(loss.item())
        print(f"step {step + 1}: loss {losses[-1]:.4f}")
    if options.out:
        model.save_pretrained(options.out)
    print(warpfit.report())
    return losses


if __name__ == "__main__":
    main()
