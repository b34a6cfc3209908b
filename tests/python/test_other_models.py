"""Models that have no rewriter of their own stay right, and get what can be had."""

import copy

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import warpfit
from decoders import assert_same, calls, padded, pair, skipped, tokens
from reference import assert_close

_WINDOW = {"sliding_window": 6}
DECODERS = {
    "gpt2": {},
    "qwen2": {},
    "gemma3_text": _WINDOW,
    "phi3": _WINDOW,
    "mistral": _WINDOW,
    "mixtral": {"num_local_experts": 2},
}
_HEADS = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
_BART = {"d_model": 64, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 96, "init_std": 0.1, **_HEADS}
OTHERS = {
    "t5": {"d_model": 64, "d_kv": 32, "d_ff": 64, "num_layers": 2, "num_heads": 2, "vocab_size": 96},
    "bart": _BART,
    "whisper": _BART | {"num_mel_bins": 8, "max_source_positions": 10, "pad_token_id": 0},
    "vit": {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64},
}


@pytest.mark.parametrize("kind", DECODERS)
@torch.no_grad()
def test_decoders(kind, device):
    stock, model = pair(kind, device, **DECODERS[kind])
    batch = padded(tokens(device), "left")
    real = batch["attention_mask"].bool()
    assert_same(model(**batch).logits[real], stock(**batch).logits[real])
    assert calls("attention") == 2


@pytest.mark.parametrize("implementation", ["warpfit", "warpfit_autocast"])
def test_scores_of_a_model_that_does_not_pass_the_option_on(implementation):
    stock, model = pair("gpt2", "cpu")
    model.config._attn_implementation = implementation
    ids = tokens("cpu")
    ours, theirs = [each(ids, output_attentions=True).attentions for each in (model, stock)]
    torch.testing.assert_close(ours, theirs)
    steps = {"max_new_tokens": 2, "output_attentions": True, "return_dict_in_generate": True}
    ours, theirs = [each.generate(ids, **steps).attentions for each in (model, stock)]
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("kind", OTHERS)
@torch.no_grad()
def test_encoders_and_cross_attention(kind, device):
    config = transformers.AutoConfig.for_model(kind, **OTHERS[kind])
    stock = transformers.AutoModel.from_config(config, attn_implementation="eager").to(device).eval()
    dtype = torch.float32 if device == "cpu" else torch.float16
    model = warpfit.accelerate(copy.deepcopy(stock).to(dtype), force=device == "cpu")
    inputs = padded(tokens(device), "right") | {"decoder_input_ids": tokens(device, 3, 7)}
    if kind == "whisper":
        inputs = {"input_features": torch.randn(3, 8, 20).to(device), "decoder_input_ids": tokens(device, 3, 7)}
    elif kind == "vit":
        inputs = {"pixel_values": torch.randn(1, 3, 224, 224).to(device)}
    narrow = {name: each.to(dtype) if each.is_floating_point() else each for name, each in inputs.items()}
    assert_same(model(**narrow).last_hidden_state, stock(**inputs).last_hidden_state)
    assert calls("attention") == {"t5": 6, "vit": 1}.get(kind, 3)


@torch.no_grad()
def test_an_eager_model_that_waits_for_autocast_stays_eager_without_it(monkeypatch):
    """In transformers 5.17, UMT5's decoder is not causal under `sdpa`."""
    monkeypatch.setattr("warpfit._models.job.Job.is_off_tensor_cores", lambda *_: True)
    config = transformers.AutoConfig.for_model("umt5", **OTHERS["t5"])
    stock = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    model = warpfit.accelerate(copy.deepcopy(stock), force=True)
    inputs = padded(tokens("cpu"), "right") | {"decoder_input_ids": tokens("cpu", 3, 7)}
    assert_same(model(**inputs).last_hidden_state, stock(**inputs).last_hidden_state)
    assert "simt" in skipped()["UMT5Attention"]


@torch.no_grad()
def test_attention_of_its_own_is_listed_and_gets_the_mask_it_expects():
    config = transformers.AutoConfig.for_model("bloom", vocab_size=96, hidden_size=32, n_layer=1, n_head=2)
    stock, batch = transformers.AutoModel.from_config(config).eval(), padded(tokens("cpu"), "left")
    model = warpfit.accelerate(copy.deepcopy(stock), force=True)
    assert "code of its own" in skipped()["h.0.self_attention"]
    model.config._attn_implementation = "warpfit"
    assert_same(model(**batch)[0], stock(**batch)[0])


@settings(max_examples=30)
@given(st.data())
def test_multihead_attention(data):
    def flag():
        return data.draw(st.booleans())

    width = data.draw(st.sampled_from([16, 12]))
    stock = nn.MultiheadAttention(16, 2, bias=flag(), batch_first=flag(), kdim=width, vdim=width)
    model = warpfit.accelerate(copy.deepcopy(stock), force=True)
    query = torch.randn(3, 5, 16)
    key = query if width == 16 and flag() else torch.randn(3, 5, width)
    batch, length = (3, 5) if stock.batch_first else (5, 3)
    later = torch.ones(length, length, dtype=torch.bool).triu(1)
    mask = data.draw(st.sampled_from([None, later, torch.randn(batch * 2, length, length)]))
    padding = torch.arange(length) > torch.arange(batch)[:, None] if flag() else None
    if padding is not None and mask is not None and mask.is_floating_point():
        padding = torch.where(padding, -torch.inf, 0.0)
    options = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": mask is later and flag()}
    before = calls("attention")
    ours, theirs = [each(query, key, key, need_weights=False, **options)[0] for each in (model, stock)]
    assert_close(ours, theirs)
    assert calls("attention") == before + 1
    assert ours.is_contiguous()
    gradients = [
        torch.autograd.grad(out.square().sum(), [*each.parameters()]) for out, each in ((ours, model), (theirs, stock))
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_torch_transformer_encoder(device):
    stock = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 2, 64, 0.0, batch_first=True), 2).to(device)
    dtype = torch.float32 if device == "cpu" else torch.float16
    model = warpfit.accelerate(copy.deepcopy(stock).to(dtype), force=device == "cpu")
    x, real = torch.randn(3, 19, 64).to(device), padded(tokens(device), "right")["attention_mask"].bool()
    expected = stock(x, src_key_padding_mask=~real)[real]
    assert_same(model(x.to(dtype), src_key_padding_mask=~real)[real], expected)
    assert calls("attention") == 2
    with torch.no_grad():
        assert_same(model.eval()(x.to(dtype), src_key_padding_mask=~real)[real], expected)
    assert "set_fastpath_enabled" in skipped()["layers.0"]
