"""Tiny seeded encoders, their batches, and the comparison with stock transformers in float64."""

import copy

import torch
import transformers

import warpfit

LAYERS = 3
VOCABULARY = 100
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": LAYERS,
    "intermediate_size": 256,
    "max_position_embeddings": 1026,
    "pad_token_id": 1,
}
_TOKENS = dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
# Far below the effect of one wrongly masked key, which `test_the_comparison_notices_one_key` shows.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 6e-3, torch.bfloat16: 4e-2}


def stock_model(family, head="Model", **options):
    """Its weights are large enough for attention to be far from uniform, and no norm or bias is left neutral."""
    extra = _TOKENS | {"local_attention": 8, "global_attn_every_n_layers": 2} if family == "ModernBert" else {}
    config = getattr(transformers, f"{family}Config")(**_SIZES | extra | options)
    model = getattr(transformers, family + head)(config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn_like(parameter)
            is_scale = parameter.dim() == 1 and name.endswith("weight")
            parameter.copy_(1 + noise / 8 if is_scale else noise * parameter.shape[-1] ** -0.5)
    return model


def pair(family, device="cpu", dtype=None, head="Model", quantize=None, **options):
    """Ours, and the stock model with the same rounded weights, in float64."""
    dtype = dtype or (torch.float32 if device == "cpu" else torch.float16)
    model = stock_model(family, head, **options).to(device, dtype)
    stock = copy.deepcopy(model).double()
    return warpfit.accelerate(model, force=device == "cpu" or quantize is not None, quantize=quantize), stock


def batch(lengths, length, padding="right", device="cpu"):
    """`padding` is "right", "left", "both", "holes", or None for no mask."""
    ids = torch.randint(2, VOCABULARY, (len(lengths), length))
    places = torch.arange(length).expand_as(ids)
    counts = torch.tensor(lengths)[:, None]
    if padding == "holes":
        places = torch.rand(ids.shape).argsort()
    elif padding in ("left", "both"):
        places = places - (length - counts) // (1 if padding == "left" else 2)
    mask = (places >= 0) & (places < counts)
    inputs = {"input_ids": ids.to(device)}
    return inputs if padding is None else inputs | {"attention_mask": mask.long().to(device)}


def error_of(actual, expected):
    """The worst token's, relative to the mean token's norm."""
    if expected.numel() == 0:
        return 0.0
    return ((actual.double() - expected).norm(dim=-1).max() / expected.norm(dim=-1).mean()).item()


def assert_matches(output, stock, inputs, tolerance=None):
    """On real tokens, with zeros at the others."""
    with torch.no_grad():
        expected = stock(**{k: v.double() if k == "inputs_embeds" else v for k, v in inputs.items()})
    hidden = output.last_hidden_state
    tolerance = tolerance or TOLERANCES[hidden.dtype]
    real = inputs.get("attention_mask", torch.ones(hidden.shape[:2])).bool().to(hidden.device)
    assert hidden.shape == expected.last_hidden_state.shape
    assert hidden.is_contiguous()
    assert error_of(hidden[real], expected.last_hidden_state[real]) <= tolerance
    assert not hidden[~real].any()
    if getattr(expected, "pooler_output", None) is not None:
        rows = real.any(dim=1)
        assert error_of(output.pooler_output[rows], expected.pooler_output[rows]) <= tolerance


def calls(op):
    return sum(entry.calls for entry in warpfit.report().entries if entry.op == op)


def ran_fused():
    """Only the fast path adds a residual in a product."""
    return any(entry.op == "linear" and entry.work.get("residual") for entry in warpfit.report().entries)
