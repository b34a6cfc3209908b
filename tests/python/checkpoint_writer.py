"""Writes quantised checkpoints as their makers lay them out, with a quantiser that shares nothing with warpfit's."""

import json
import re
from functools import partial

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from reference import E8M0

E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
PROJECTION = re.compile(r"(_proj|\.w[123])\.weight$")
SIZES = {
    "vocab_size": 64,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "initializer_range": 0.06,
    "bos_token_id": 1,
    "eos_token_id": None,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts_per_tok": 2, "num_local_experts": 4}


def tiny(kind, **changes):
    """A seeded model whose biases are not zero, and whose matrices differ in size from block to block."""
    torch.manual_seed(0)
    sizes = SIZES | (EXPERTS if kind in ("qwen3_moe", "mixtral", "gpt_oss") else {})
    if kind == "qwen3_moe":
        sizes["moe_intermediate_size"] = changes.get("intermediate_size", 256)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes | changes))
    for name, each in model.named_parameters():
        if name.endswith("bias"):
            each.data.normal_(0, 0.1)
        elif "proj" in name:
            each.data *= torch.linspace(0.4, 1.6, each.shape[-2])[:, None] * torch.linspace(1.5, 0.5, each.shape[-1])
    return model.eval()


def block_maxima(weight, block):
    """Of each block, and the same for each value."""
    rows, columns = block or weight.shape[-2:]
    maxima = torch.nn.functional.max_pool2d(weight.abs()[None], (rows, columns), ceil_mode=True)[0].clamp(min=1e-12)

    def spread(scales):
        each = scales.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
        return each[..., : weight.shape[-2], : weight.shape[-1]]

    return maxima, spread


def fp8(weight, block=(128, 128), dtype=torch.float32, name="weight_scale_inv", also=(), powers=False):
    """The tensors to store, by their names beside `weight`, and the values that they stand for."""
    if dtype is None:
        pytest.skip("this torch has no E8M0")
    maxima, spread = block_maxima(weight, block)
    scales = maxima / 448
    scales = scales.log2().ceil().exp2() if powers or dtype.itemsize == 1 else scales.to(dtype).float()
    data = (weight / spread(scales)).clamp(-448, 448).to(E4M3)
    stored = (scales.log2() + 127).to(torch.uint8).view(dtype) if dtype.itemsize == 1 else scales.to(dtype)
    calibration = {each: torch.tensor(0.03125, dtype=dtype) for each in also}
    tensors = {"weight": data, name: stored.squeeze() if block is None else stored, **calibration}
    return tensors, data.float() * spread(scales)


def _fp4(scaled):
    codes = (scaled.abs()[..., None] - E2M1).abs().argmin(-1)
    signed = (codes + 8 * (scaled < 0)).to(torch.uint8)
    return signed[..., 0::2] + 16 * signed[..., 1::2], E2M1[codes] * scaled.sign()


def nvfp4(weight, overall=None):
    maxima, spread = block_maxima(weight, (1, 16))
    overall = weight.abs().max() / (6 * 448) if overall is None else torch.tensor(overall)
    scales = (maxima / 6 / overall).clamp(2**-9, 448).to(E4M3)
    data, values = _fp4(weight / spread(scales.float() * overall))
    tensors = {"weight": data, "weight_scale": scales, "weight_scale_2": overall, "input_scale": torch.tensor(0.002)}
    return tensors, values * spread(scales.float() * overall)


def mxfp4(weight):
    maxima, spread = block_maxima(weight, (1, 32))
    exponents = maxima.log2().floor() - 2
    data, values = _fp4(weight / spread(exponents.exp2()))
    tensors = {"blocks": data.unflatten(-1, (-1, 16)), "scales": (exponents + 127).to(torch.uint8)}
    return tensors, values * spread(exponents.exp2())


def each_projection(quantizer, pattern=PROJECTION):
    def rule(key, weight):
        if not pattern.search(key):
            return None
        tensors, values = quantizer(weight)
        return {key.removesuffix("weight") + name: each for name, each in tensors.items()}, values

    return rule


def whole_experts(quantizer, names, transposed=False, stored_transposed=False):
    """For `[E, N, K]` tensors, or `[E, K, N]` if `transposed`. `names` gives the endings of the keys."""

    def rule(key, weight):
        if not key.endswith(("experts.gate_up_proj", "experts.down_proj")):
            return None
        tensors, values = quantizer(weight.mT if transposed else weight)
        turned = {name: each.mT if stored_transposed and each.dim() == 3 else each for name, each in tensors.items()}
        return {key + names(name): each for name, each in turned.items()}, values.mT if transposed else values

    return rule


def write(model, folder, rule, scheme, reference=True, **saving):
    """Saves `model` in `folder`, quantised by `rule`. Returns stock transformers' model of the dequantised weights."""
    model.save_pretrained(folder, **saving)
    file, config = folder / "model.safetensors", folder / "config.json"
    plain, stored = load_file(file), {}
    for key, weight in plain.items():
        tensors, plain[key] = rule(key, weight.float()) or ({key: weight}, weight)
        stored |= {name: each.contiguous().clone() for name, each in tensors.items()}
    exact = reference and type(model).from_pretrained(None, config=model.config, state_dict=plain, dtype=torch.float32)
    file.unlink()  # It is still mapped.
    save_file(stored, file, {"format": "pt"})
    if scheme is not None and "quantization" in scheme:
        (folder / "hf_quant_config.json").write_text(json.dumps(scheme))
    elif scheme is not None:
        config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": scheme}))
    return exact


def _hugging_face(block, **others):
    return {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": block, **others}


_MODELOPT = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"]}
# A rule and the configuration that goes with it.
SCHEMES = {
    "blocks": (each_projection(fp8), _hugging_face([128, 128])),
    "wide blocks": (each_projection(partial(fp8, block=(64, 256), dtype=torch.bfloat16)), _hugging_face([64, 256])),
    "static": (
        each_projection(partial(fp8, block=None, dtype=torch.bfloat16, also=["activation_scale"])),
        _hugging_face(None, activation_scheme="static"),
    ),
    "ue8m0": (each_projection(partial(fp8, dtype=E8M0)), _hugging_face([128, 128], scale_fmt="ue8m0")),
    "mxfp8": (
        each_projection(partial(fp8, block=(1, 32), dtype=torch.uint8)),
        _hugging_face([1, 32], quant_method="mxfp8"),
    ),
    "nvfp4": (each_projection(nvfp4), _MODELOPT),
    "nvfp4 in its own file": (
        each_projection(partial(nvfp4, overall=2e-4)),
        {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4", "group_size": 16}},
    ),
    "modelopt fp8": (
        each_projection(partial(fp8, block=None, name="weight_scale", also=["input_scale"])),
        _MODELOPT | {"quant_algo": "FP8"},
    ),
    "gpt-oss": (whole_experts(mxfp4, "_{}".format, transposed=True), {"quant_method": "mxfp4"}),
    "whole blocks": (whole_experts(fp8, lambda name: name.removeprefix("weight")), _hugging_face([128, 128])),
    "whole nvfp4, transposed": (
        whole_experts(nvfp4, lambda name: "" if name == "weight" else f"_{name}", True, True),
        _MODELOPT,
    ),
}


def written(folder, kind="llama", scheme="blocks", **changes):
    return write(tiny(kind, **changes), folder, *SCHEMES[scheme], save_original_format=scheme != "whole blocks")
