"""Tiny seeded decoders, each beside its stock twin."""

import copy
from contextlib import contextmanager
from functools import cache

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import warpfit

VOCABULARY = 96
_SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 256,
    "initializer_range": 0.12,  # So that attention is far from uniform.
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
_YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 32.0, "original_max_position_embeddings": 8}
OPTIONS = {
    "llama": {},
    "ministral3": {"sliding_window": 7, "rope_parameters": _YARN | {"llama_4_scaling_beta": 0.3}},
    "gemma2": {"sliding_window": 6, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 24},
    # Every token takes all but one expert, so that rounding seldom changes much of its routing.
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 3, "moe_intermediate_size": 64},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 3, "sliding_window": 6, "rope_parameters": _YARN},
}


@cache
def _seeded(kind, options):
    config = transformers.AutoConfig.for_model(kind, **_SHAPE | copy.deepcopy(OPTIONS.get(kind, {})) | dict(options))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for parameter in model.parameters():
            if parameter.dim() == 1:  # Norms, biases and sinks start alike, which would hide a mix-up.
                parameter.data += torch.randn_like(parameter) * 0.2
    return model.eval()


def stock_decoder(kind, device="cpu", **options):
    """In float32, with the attention that the model's own code spells out."""
    return copy.deepcopy(_seeded(kind, tuple(options.items()))).to(device)


def pair(kind, device, **options):
    """The stock model, and ours: on a GPU in float16, with nothing forced."""
    stock, model = stock_decoder(kind, device, **options), stock_decoder(kind, device, **options)
    if device == "cpu":
        return stock, warpfit.accelerate(model, force=True)
    return stock.half().float(), warpfit.accelerate(model.half())


def tokens(device, batch=3, length=19):
    return torch.randint(2, VOCABULARY, (batch, length)).to(device)


def padded(ids, side):
    """The arguments of a batch whose rows have all, most and few of their tokens."""
    lengths = torch.tensor([ids.shape[1], ids.shape[1] - 4, 3], device=ids.device)[: len(ids)]
    mask = (torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]).long()
    mask = mask.flip(1) if side == "left" else mask
    return {"input_ids": ids * mask, "attention_mask": mask}


def assert_same(actual, expected):
    """In float16 each token's error is judged by its norm, and all but a few must pass: routing can flip on a tie."""
    assert actual.shape == expected.shape
    errors = (actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    if actual.dtype == torch.float32:
        assert errors.max() < 1e-4
    else:
        assert errors.quantile(0.9) < 1e-2
        assert errors.max() < 0.3


def calls(op):
    return sum(entry.calls for entry in warpfit.report().entries if entry.op == op)


def skipped():
    return {module.name: module.reason for module in warpfit.report().skipped}


@contextmanager
def watching(*names):
    """Gives a list of the shapes of each call of torch's operators that has one of `names` in its own."""
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "aten" and any(name in function.__name__ for name in names):
                seen.append([tuple(each.shape) for each in args if isinstance(each, torch.Tensor)])
            return function(*args, **(kwargs or {}))

    with Watch():
        yield seen
