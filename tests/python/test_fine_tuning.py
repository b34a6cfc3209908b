"""The Old GPU case: LoRA on a small Ministral 3, with gradient checkpointing and fp16 autocast."""

import pytest
import torch

import warpfit
from decoders import assert_same, calls, padded, stock_decoder, tokens

peft = pytest.importorskip("peft")


def with_lora(model, targets="all-linear"):
    torch.manual_seed(1)
    model.gradient_checkpointing_enable()
    return peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules=targets)).train()


def losses(model, device, steps, autocast=True):
    torch.manual_seed(2)
    batch = padded(tokens(device, 2, 12), "right")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=5e-4, foreach=True)
    scaler, curve = torch.amp.GradScaler(device, init_scale=256), []
    for _ in range(steps):
        with torch.autocast(device, torch.float16, enabled=autocast):
            loss = model(**batch, labels=labels, use_cache=False).loss
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        curve.append(loss.item())
    return torch.tensor(curve)


def test_lora_follows_the_stock_loss_curve_on_a_t4(device):
    targets = ["q_proj", "v_proj", "down_proj"]
    stock, model = (stock_decoder("ministral3", device) for _ in range(2))
    expected = losses(with_lora(stock, targets), device, 50)
    with warpfit.rehearse("t4"):
        curve = losses(with_lora(warpfit.accelerate(model, force=True), targets), device, 50)
    assert expected[-1] < 0.7 * expected[0]
    torch.testing.assert_close(curve, expected, rtol=0.01, atol=0)
    assert (calls("attention"), calls("attention_backward")) == (200, 100)
    ran = {entry.family for entry in warpfit.report().entries if entry.op.startswith(("attention", "linear"))}
    assert ran == {"cpu" if device == "cpu" else "mma"}


@pytest.mark.parametrize("peft_first", [False, True])
def test_four_bit_layers_train(peft_first, tmp_path):
    pytest.importorskip("bitsandbytes")
    import transformers

    stock_decoder("ministral3").save_pretrained(tmp_path)
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    stock, model = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=four_bits, device_map="cpu")
        for _ in range(2)
    )
    if peft_first:
        model = warpfit.accelerate(with_lora(model), force=True)
    else:
        model = with_lora(warpfit.accelerate(model, force=True))
    curve, expected = (losses(each, "cpu", 4, autocast=False) for each in (model, with_lora(stock)))
    assert curve[-1] < curve[0]
    torch.testing.assert_close(curve, expected, rtol=1e-3, atol=0)
    assert calls("attention_backward") == 8
    assert any("Linear4bit" in module.reason for module in warpfit.report().skipped)


@pytest.mark.parametrize("peft_first", [False, True])
@torch.no_grad()
def test_adapters_are_applied_and_merge_into_fused_layers(peft_first):
    def adapted(model):
        torch.manual_seed(1)
        return peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))

    stock, model, ids = adapted(stock_decoder("llama")), stock_decoder("llama"), tokens("cpu")
    if peft_first:
        model = warpfit.accelerate(adapted(model), force=True)
    else:
        model = adapted(warpfit.accelerate(model, force=True))
    expected = stock(ids).logits
    assert_same(model(ids).logits, expected)
    merged = model.merge_and_unload()
    assert_same(merged(ids).logits, expected)
    warpfit.reset_report()
    assert_same(warpfit.accelerate(merged, force=True)(ids).logits, expected)
    assert calls("linear") == 9
