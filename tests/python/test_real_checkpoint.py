import os

import torch
import transformers

import warpfit
from checkpoint_writer import SCHEMES, write

# The opening of the United States' Declaration of Independence, and prose that no model has seen.
TEXT = (
    "When in the Course of human events, it becomes necessary for one people to dissolve the political bands which "
    "have connected them with another, they should declare the causes which impel them to the separation.\n\n"
    "The ferry left the harbour at six, and by seven the town was only a line of lights behind us. My sister had "
    "brought a flask of tea and two apples, and we ate them on the upper deck while the crew coiled the ropes. Nobody "
    "spoke about the house we had sold, or about the garden, which would be full of plums by August.\n\n"
    "A hash table stores each key in a slot that a function of the key chooses. When two keys want the same slot, "
    "the table either keeps a list there or tries the next slot, and it grows once most of its slots are full."
)


def test_smollm2_keeps_its_perplexity_in_fp8(tmp_path):
    """WARPFIT_TEST_SMOLLM2 names a local copy of the model, for machines with no network."""
    name = os.environ.get("WARPFIT_TEST_SMOLLM2", "HuggingFaceTB/SmolLM2-135M")
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")["input_ids"]

    @torch.no_grad()
    def perplexity(model):
        return float(model(ids, labels=ids).loss.exp())

    stock = transformers.AutoModelForCausalLM.from_pretrained(name)
    write(stock, tmp_path, *SCHEMES["blocks"], reference=False)
    model = warpfit.from_pretrained(tmp_path, dtype=torch.float32)
    assert sum(each.dtype == torch.float8_e4m3fn for each in model.parameters()) == 30 * 7
    quantized, plain = perplexity(model), perplexity(stock.float())
    print(f"perplexity of {ids.numel()} tokens: {plain:.3f} plain, {quantized:.3f} in FP8")
    assert abs(quantized / plain - 1) < 0.02
