import runpy
from pathlib import Path

import pytest
import torch
import transformers

import warpfit
from checkpoint_writer import SCHEMES, tiny, write

peft = pytest.importorskip("peft")

EXAMPLE = Path(__file__).parents[2] / "examples/finetune_lora.py"


def loss_of_each_document_alone(model, documents):
    losses = [model(ids, labels=ids).loss * (ids.numel() - 1) for ids in documents]
    return float(sum(losses)) / sum(ids.numel() - 1 for ids in documents)


@pytest.mark.parametrize("scheme", [None, "blocks"])
def test_finetune_lora(scheme, tmp_path):
    """On the GPU if there is one. Stock transformers checks the first loss, and the last with the saved adapter."""
    model = tiny(
        "llama", vocab_size=384, hidden_size=64, intermediate_size=128, num_attention_heads=2, num_key_value_heads=1
    )
    stock = write(model, tmp_path, *SCHEMES.get(scheme, (lambda *_: None, None)))
    tokenizer = transformers.ByT5Tokenizer()
    tokenizer.save_pretrained(tmp_path)
    example = runpy.run_path(str(EXAMPLE))
    losses = example["main"]([str(tmp_path), "--steps", "8", "--out", str(tmp_path / "adapter")])
    assert {"linear", "attention", "attention_backward"} <= {entry.op for entry in warpfit.report().entries}

    documents = [tokenizer(each, return_tensors="pt")["input_ids"] for each in example["DOCUMENTS"]]
    with torch.no_grad():
        assert losses[0] == pytest.approx(loss_of_each_document_alone(stock, documents), rel=1e-3)
        tuned = loss_of_each_document_alone(peft.PeftModel.from_pretrained(stock, tmp_path / "adapter"), documents)
        loaded = warpfit.from_pretrained(tmp_path / "adapter")
        assert loss_of_each_document_alone(loaded, documents) == pytest.approx(tuned, rel=1e-5)
    assert tuned < losses[-1] < losses[0] - 0.2
