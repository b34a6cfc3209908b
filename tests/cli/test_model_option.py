import json

import pytest
from command import answer, refusal, warpfit

MODERNBERT = {"architectures": ["ModernBertForMaskedLM"], "model_type": "modernbert", "torch_dtype": "float32"}
LLAMA_8B = {"model_type": "llama", "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
TINY = {"model_type": "llama", "hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}


@pytest.fixture
def saved(tmp_path):
    def save(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path / "config.json"

    return save


def remedies(plan):
    return " ".join(fix["remedy"] for fix in plan["fixes"])


def test_the_small_gpu_case(saved):
    question = ["explain", "--model", saved(MODERNBERT), "--batch", 32, "--seq", 512, "--gpu", "t4,a10"]
    t4, a10 = answer(*question)["plans"]
    assert not t4["flash_attention"]
    assert "use fp16" in remedies(t4)
    assert "use bf16" in remedies(a10)
    assert "use fp16" in remedies(answer(*question, "--dtype", "bf16")["plans"][0])

    half = answer(*question, "--dtype", "fp16")
    t4, a10 = half["plans"]
    assert [(plan["flash_attention"], plan["weights_fit"], plan["fixes"]) for plan in (t4, a10)] == [
        (True, True, [])
    ] * 2
    assert a10["estimated_us"] < t4["estimated_us"] / 1.5
    assert [step["calls"] for step in half["steps"] if step["op"] == "attention"] == [8, 14]
    parts = [step["plans"][0]["estimated_total_us"] for step in half["steps"] + half["unplanned"]]
    assert sum(parts) == pytest.approx(t4["estimated_us"])
    text = warpfit(*question).stdout
    assert all(words in text for words in ("149.0 million", "flash attention", "Remedy: use fp16", "not measurements"))


def test_what_does_not_fit_gets_a_remedy(saved):
    question = ["explain", "--model", saved(LLAMA_8B), "--dtype", "fp16"]
    t4, a10 = answer(*question, "--gpu", "t4,a10", status=1)["plans"]
    assert (t4["weights_fit"], a10["weights_fit"]) == (False, True)
    assert "use fp8 weights" in remedies(t4)
    assert answer(*question, "--gpu", "t4", "--format", "fp8")["plans"][0]["fits"]

    long = answer(*question, "--gpu", "a10", "--step", "decode", "--batch", 16, "--seq", 8192)
    assert long["state_bytes"] == 16 * 8192 * 32 * 2 * 8 * 128 * 2
    assert "smaller batch" in remedies(long["plans"][0])
    assert "LoRA" in remedies(answer(*question, "--gpu", "a10", "--step", "train")["plans"][0])


def scalings(config):
    steps = answer("explain", "--model", config, "--gpu", "h100")["steps"]
    works = [(step["name"], step["calls"], step["plans"][0]["work"]) for step in steps]
    return {(name, calls, work["weight"]["scaling"]) for name, calls, work in works if work["op"].endswith("linear")}


def test_quantised_checkpoints(saved):
    fp8 = {"quant_method": "fp8", "modules_to_not_convert": ["model.layers.1.mlp", "model.layers.*.self_attn.o_proj"]}
    found = scalings(saved(TINY | {"quantization_config": fp8}))
    assert {("down_proj", 31, "128x128"), ("down_proj", 1, "none"), ("o_proj", 32, "none")} < found
    assert ("lm_head", 1, "none") in found

    found = scalings(saved({"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}}))
    assert {("experts.down_proj", 36, "1x32"), ("o_proj", 36, "none")} < found

    config = saved(TINY)
    config.with_name("hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    assert ("q_proj", 32, "1x16") in scalings(config)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("qwen3_moe", "model.layers.1.mlp.experts.{}.down_proj"),
        ("qwen3_moe", "model.layers.1.mlp.experts.*"),
        ("qwen3_moe", "model.layers.1."),
        ("mixtral", "model.layers.1.block_sparse_moe.experts.{}.w2"),
    ],
)
def test_experts_are_left_plain_by_any_of_their_names(saved, kind, name):
    scheme = {"quant_method": "fp8", "ignored_layers": [name.format(expert) for expert in range(8)]}
    assert ("experts.down_proj", 1, "none") in scalings(saved({"model_type": kind, "quantization_config": scheme}))


def test_sizes_as_people_type_them(saved):
    model = ["--model", saved(TINY | {"quantization_config": {}})]
    assert answer("explain", *model, "--seq", " 8 ")["seq"] == 8
    assert "no comma inside a number" in refusal("tune", *model, "--batch", "1, 8", "--seq", "4,096")


def test_a_file_as_people_save_it(saved, tmp_path):
    clean = answer("explain", "--model", saved(TINY), "--gpu", "t4")
    (folder := tmp_path / "my model").mkdir()
    (folder / "config.json").write_bytes(json.dumps(TINY, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    assert answer("explain", "--gpu", "Tesla T4", "--model", folder, "--step", "Forward") == clean


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"model_type": "mamba"}, [], 'model_type is "mamba"; expected one of'),
        ({"hidden_size": "128"}, [], 'hidden_size is "128"; expected a whole number'),
        ({"num_hidden_layers": 10**9}, [], "num_hidden_layers is 1000000000"),
        ({"num_key_value_heads": 3}, [], "expected a divisor of num_attention_heads"),
        ({"model_type": "mistral", "num_key_value_heads": 2, "layer_types": ["linear"]}, [], "layer_types is"),
        ({"text_config": {"model_type": "llama", "vocab_size": 0}}, [], "text_config.vocab_size is 0"),
        ({"quantization_config": {"quant_method": "awq"}}, [], 'quant_method is "awq"'),
        ({"model_type": "bert"}, ["--step", "decode"], "does not generate"),
        ({"model_type": "bert"}, ["--seq", 513], "expected at most 512"),
        ({}, ["--batch", 2**20, "--seq", 2**20], "batch x seq is"),
        ({"model_type": "roberta", "max_position_embeddings": 514}, ["--seq", 513], "expected at most 512"),
        ({"hidden_size": 1}, [], "num_attention_heads is 2; expected a divisor of hidden_size"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["a*"] * 1025}}, [], "at most 1024 names"),
        ({}, ["--batch", 0], "batch is 0"),
        ({}, ["--head", "tail"], "head is 'tail'"),
        ({}, ["moe"], "an operation or a model"),
    ],
)
def test_bad_input_is_named(saved, fields, options, message):
    assert message in refusal("explain", "--model", saved(TINY | fields), *options)


def test_what_is_no_config(tmp_path):
    assert "hf download" in refusal("explain", "--model", "answerdotai/ModernBERT-base")
    assert "config.json" in refusal("explain", "--model", tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA", "base_model_name_or_path": "Qwen/Qwen3-8B"}')
    assert '"Qwen/Qwen3-8B"; expected that model' in refusal("explain", "--model", tmp_path)
    (tmp_path / "weights").write_bytes(b"\xff\x00")
    assert "not a model's config" in refusal("explain", "--model", tmp_path / "weights")


def test_a_bundle_serves_every_step_with_no_compiler(saved, tmp_path):
    model = ["--model", saved(TINY), "--dtype", "fp16", "--gpu", "t4"]
    built = answer("precompile", *model, "--step", "prefill,decode", "-o", tmp_path / "fleet.bundle")
    assert {plan["op"] for plan in built["plans"]} == {"linear", "attention", "rms_norm", "rotary"}
    for step in ("prefill", "decode"):
        steps = answer("explain", *model, "--step", step, "--nvrtc", "none", WARPFIT_BUNDLE=f"{built['bundle']}:off")
        notes = [note for each in steps["steps"] for note in each["plans"][0]["chosen"]["notes"]]
        assert not [note for note in notes if "a fallback" in note]
