"""`explain(model=...)` against transformers: its count of parameters, and the calls of the accelerated model."""

import copy
import json
from collections import Counter

import pytest
import torch
import transformers

import warpfit

LAYERS = {"num_hidden_layers": 4}
VISION = {"num_hidden_layers": 2}
# Only what differs from transformers' defaults is given, as in some published files.
CONFIGS = [
    ("ModernBertModel", {"model_type": "modernbert"}),
    ("ModernBertForMaskedLM", {"model_type": "modernbert", "norm_bias": True, "mlp_bias": True}),
    ("ModernBertForSequenceClassification", {"model_type": "modernbert", "num_labels": 5}),
    ("BertModel", {"model_type": "bert"}),
    ("BertForMaskedLM", {"model_type": "bert"}),
    ("BertForSequenceClassification", {"model_type": "bert", "id2label": {"0": "a", "1": "b", "2": "c"}}),
    ("RobertaForSequenceClassification", {"model_type": "roberta"}),
    ("XLMRobertaForTokenClassification", {"model_type": "xlm-roberta"}),
    ("ViTModel", {"model_type": "vit", "image_size": [224, 160]}),
    ("ViTForImageClassification", {"model_type": "vit", "qkv_bias": False}),
    ("GPT2LMHeadModel", {"model_type": "gpt2", "n_embd": 1024, "n_head": 16}),
    ("LlamaForCausalLM", {"model_type": "llama", "attention_bias": True, "num_key_value_heads": 8}),
    ("LlamaForSequenceClassification", {"model_type": "llama", "mlp_bias": True, "head_dim": 64}),
    ("MistralForCausalLM", {"model_type": "mistral"}),
    ("Ministral3Model", {"model_type": "ministral3"}),
    ("MixtralForCausalLM", {"model_type": "mixtral"}),
    ("Gemma2ForCausalLM", {"model_type": "gemma2"}),
    ("Qwen2ForCausalLM", {"model_type": "qwen2", "tie_word_embeddings": True}),
    ("Qwen3ForCausalLM", {"model_type": "qwen3"}),
    ("Qwen3MoeForCausalLM", {"model_type": "qwen3_moe", "mlp_only_layers": [1], "decoder_sparse_step": 2}),
    ("GptOssForCausalLM", {"model_type": "gpt_oss"}),
    ("DeepseekV2ForCausalLM", {"model_type": "deepseek_v2", "q_lora_rank": None, "num_experts_per_tok": 6}),
    ("DeepseekV3ForCausalLM", {"model_type": "deepseek_v3"}),
    ("Gemma3ForConditionalGeneration", {"model_type": "gemma3", "text_config": LAYERS, "vision_config": VISION}),
    (
        "Mistral3ForConditionalGeneration",
        {"model_type": "mistral3", "text_config": {"model_type": "ministral3", **LAYERS}, "vision_config": VISION},
    ),
]


@pytest.mark.parametrize(("name", "fields"), CONFIGS, ids=[name for name, _ in CONFIGS])
def test_parameters_are_those_of_transformers(name, fields):
    fields = fields if "text_config" in fields else fields | LAYERS
    config = transformers.AutoConfig.for_model(**copy.deepcopy(fields))
    with torch.device("meta"):
        model = getattr(transformers, name)(config)
    options = {"gpu": "h100", "head": "lm" if name.endswith("MaskedLM") else None}
    for source in ({"architectures": [name], **fields}, model):
        assert warpfit.explain(model=source, **options)["parameters"] == model.num_parameters()


TINY = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DECODER = {"num_key_value_heads": 2, "head_dim": 64}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 128}
LATENT = {"q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32}
OPTIONS = {
    "llama": DECODER,
    "ministral3": DECODER | {"sliding_window": 24},
    "gemma2": DECODER | {"sliding_window": 24},
    "gemma3_text": DECODER | {"sliding_window": 24},
    "qwen2": DECODER,
    "qwen3_moe": DECODER | EXPERTS | {"num_experts": 4},
    "gpt_oss": DECODER | EXPERTS | {"num_local_experts": 4, "sliding_window": 24},
    "deepseek_v3": LATENT
    | EXPERTS
    | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "num_key_value_heads": 4},
    "gpt2": {"intermediate_size": 512},
    "modernbert": {"local_attention": 16, "cls_token_id": 1, "sep_token_id": 2},
    "bert": {},
    "vit": {"image_size": 32, "patch_size": 8},
}
ENCODERS = ("modernbert", "bert", "vit")
CASES = [
    *((kind, "forward", None) for kind in OPTIONS),
    *((kind, "train", None) for kind in ("llama", "gpt_oss", "modernbert", "bert")),
    ("llama", "prefill", None),
    ("gemma2", "decode", None),
    ("deepseek_v3", "decode", None),
    ("llama", "decode", "fp8"),
    ("llama", "train", "fp8"),
]


def work_of_step(model, step, batch, seq):
    """What `report()` holds after that step alone."""
    ids = torch.randint(3, 96, (batch, seq), device=model.device)
    inputs = {"input_ids": ids}
    if model.config.model_type == "vit":
        inputs = {"pixel_values": torch.randn(batch, 3, 32, 32, device=model.device, dtype=model.dtype)}
    with torch.set_grad_enabled(step == "train"):
        if step == "decode":
            cache = model(ids[:, :-1]).past_key_values
            inputs = {"input_ids": ids[:, -1:], "past_key_values": cache, "attention_mask": torch.ones_like(ids)}
        warpfit.reset_report()
        outputs = model.train(step == "train")(**inputs, **{"logits_to_keep": 1} if step == "prefill" else {})
    if step == "train":
        sum(each.square().sum() for each in outputs.values() if isinstance(each, torch.Tensor)).backward()
    return sum((Counter({json.dumps(entry.work): entry.calls}) for entry in warpfit.report().entries), Counter())


@pytest.mark.parametrize(("kind", "step", "format"), CASES)
def test_the_steps_are_the_calls_of_the_accelerated_model(device, kind, step, format):
    config = transformers.AutoConfig.for_model(kind, **TINY | OPTIONS[kind])
    auto = transformers.AutoModel if kind in ENCODERS else transformers.AutoModelForCausalLM
    dtype = torch.bfloat16 if device == "cpu" else torch.float16
    model = auto.from_config(config, dtype=dtype).to(device).eval()
    warpfit.accelerate(model, force=device == "cpu", quantize=format)
    # On the CPU an encoder has no graphs to round its sizes for.
    batch, seq = {"vit": (3, 17), "bert": (8, 96), "modernbert": (8, 96)}.get(kind, (3, 40))

    answer = warpfit.explain(model=model, batch=batch, seq=seq, step=step, format=format, gpu=device)
    listed = sum(
        (Counter({json.dumps(each["plans"][0]["work"]): each["calls"]}) for each in answer["steps"]), Counter()
    )
    made = work_of_step(model, step, batch, seq)
    assert listed == made, f"only listed: {listed - made}; only made: {made - listed}"


@pytest.mark.parametrize("kind", ["llama", "deepseek_v3"])
def test_the_cache_is_as_large_as_that_of_transformers(kind):
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **TINY | OPTIONS[kind])
    )
    cache = model(torch.ones(3, 10, dtype=torch.int64)).past_key_values
    held = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    assert warpfit.explain(model=model, batch=3, seq=10, step="prefill")["state_bytes"] == held


def test_a_model_of_another_kind_is_refused():
    with pytest.raises(TypeError, match="model is a Linear"):
        warpfit.explain(model=torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match='model_type is "t5"; expected one of bert'):
        warpfit.explain(model={"model_type": "t5"})
