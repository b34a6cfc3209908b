"""`from_pretrained`, against stock transformers on the dequantised weights."""

import copy
import re

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode

import warpfit
from checkpoint_writer import SCHEMES, each_projection, fp8, tiny, write, written

# With these, no router has a tie so near that float16 could choose another expert.
IDS = torch.arange(23, 47).view(2, 12)
RAGGED = {"hidden_size": 160, "intermediate_size": 224}
CASES = [
    ("llama", "blocks", RAGGED | {"attention_bias": True}),
    ("llama", "wide blocks", {"intermediate_size": 320}),
    ("ministral3", "static", {}),
    ("llama", "ue8m0", {"tie_word_embeddings": True}),
    ("llama", "mxfp8", {}),
    ("llama", "nvfp4", {}),
    ("qwen3_moe", "blocks", {"intermediate_size": 128}),
    ("qwen3_moe", "blocks", RAGGED),
    ("qwen3_moe", "whole blocks", RAGGED),
    ("qwen3_moe", "static", {}),
    ("qwen3_moe", "mxfp8", {}),
    ("qwen3_moe", "nvfp4 in its own file", {}),
    ("mixtral", "nvfp4", {}),
    ("mixtral", "modelopt fp8", RAGGED),
    ("mixtral", "ue8m0", {"hidden_act": "tanh", "hidden_size": 128}),
    ("gpt_oss", "gpt-oss", {}),
    ("gpt_oss", "whole nvfp4, transposed", {}),
]


def error(actual, expected):
    return float((actual.cpu().float() - expected).norm() / expected.norm())


@torch.no_grad()
def logits(model):
    return model(IDS.to(model.device)).logits


def narrow_bytes(tensors):
    return sum(each.numel() for each in tensors.values() if each.itemsize == 1)


@pytest.mark.parametrize(("kind", "scheme", "changes"), CASES)
def test_loads_narrow_computes_and_saves_the_same(kind, scheme, changes, device, tmp_path):
    exact, stored = written(tmp_path, kind, scheme, **changes), load_file(tmp_path / "model.safetensors")
    dtype, tolerance = (torch.float32, 1e-5) if device == "cpu" else (torch.float16, 5e-3)
    model, info = warpfit.from_pretrained(tmp_path, dtype=dtype, device_map=device, output_loading_info=True)
    assert not any(info.values())
    assert narrow_bytes(model.state_dict()) == narrow_bytes(stored) > 0
    assert error(logits(model), logits(exact)) < tolerance
    assert ("grouped_linear" in {entry.op for entry in warpfit.report().entries}) == (
        kind not in ("llama", "ministral3")
    )

    assert "simt" not in {entry.family for entry in warpfit.report().entries}

    model.save_pretrained(tmp_path / "again")
    saved = load_file(tmp_path / "again/model.safetensors")
    assert {key: each.shape for key, each in saved.items()} == {key: each.shape for key, each in stored.items()}
    assert torch.equal(logits(warpfit.from_pretrained(tmp_path / "again").to(device)), logits(model))


@pytest.mark.parametrize("scheme", ["blocks", "static", "ue8m0", "mxfp8", "nvfp4 in its own file"])
def test_gate_and_up_are_one_product_and_so_are_q_k_and_v(scheme, tmp_path):
    exact = written(tmp_path, scheme=scheme)
    model = warpfit.from_pretrained(tmp_path, force=True).to(torch.float32)
    assert error(logits(model), logits(exact)) < 1e-5
    assert sum(entry.calls for entry in warpfit.report().entries if entry.op == "linear") == 4 + 1


def test_new_global_scales_part_joined_layers(tmp_path):
    exact = written(tmp_path / "own", scheme="nvfp4")
    written(tmp_path / "shared", scheme="nvfp4 in its own file")
    model = warpfit.from_pretrained(tmp_path / "shared", force=True)
    model.load_state_dict(load_file(tmp_path / "own/model.safetensors"))
    assert error(logits(model), logits(exact)) < 1e-5


@pytest.mark.parametrize("scheme", ["blocks", "nvfp4"])
def test_stacked_experts_reload(scheme, tmp_path):
    written(tmp_path, "mixtral", scheme, **RAGGED)
    model = warpfit.from_pretrained(tmp_path)
    model.save_pretrained(tmp_path / "again", save_original_format=False)
    assert torch.equal(logits(warpfit.from_pretrained(tmp_path / "again")), logits(model))


@pytest.mark.parametrize(("kind", "scheme"), [("qwen3_moe", "blocks"), ("llama", "nvfp4"), ("gpt_oss", "gpt-oss")])
def test_never_widens_a_weight(kind, scheme, tmp_path, monkeypatch):
    written(tmp_path, kind, scheme)
    wide = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.dtype.is_floating_point and result.itemsize > 1:
                wide.extend([] if result.is_meta else [result.numel()])
            return result

    with Watch():
        logits(warpfit.from_pretrained(tmp_path, force=True))
    # gpt-oss keeps its attention plain, at 256 x 256.
    assert 0 < max(wide) < (4 if kind == "gpt_oss" else 1) * 256 * 256


@pytest.mark.parametrize(("kind", "scheme"), [("mixtral", "modelopt fp8"), ("gpt_oss", "gpt-oss")])
def test_copies_casts_and_state_dicts(kind, scheme, tmp_path):
    exact = written(tmp_path, kind, scheme)
    model = warpfit.from_pretrained(tmp_path)
    torch.save(model, tmp_path / "whole.pt")
    for twin in (copy.deepcopy(model), torch.load(tmp_path / "whole.pt", weights_only=False)):
        assert torch.equal(logits(twin), logits(model))
    twin.to_empty(device="cpu").load_state_dict(model.state_dict())
    twin.model.rotary_emb = model.model.rotary_emb
    assert torch.equal(logits(twin), logits(model))
    assert narrow_bytes(twin.to(torch.float16).state_dict()) == narrow_bytes(model.state_dict())
    assert error(logits(twin), logits(exact)) < 5e-3


@pytest.mark.parametrize(("kind", "scheme"), [("qwen3_moe", "nvfp4"), ("gpt_oss", "gpt-oss")])
def test_gradients_pass_through_and_text_is_generated(kind, scheme, tmp_path):
    exact = written(tmp_path, kind, scheme)
    model = warpfit.from_pretrained(tmp_path, force=True)
    for each in (exact, model):
        each(IDS, labels=IDS).loss.backward()
    assert error(*(each.get_input_embeddings().weight.grad for each in (model, exact))) < 1e-4
    assert not any(each.requires_grad for each in model.parameters() if each.itemsize == 1)
    assert torch.equal(*(each.generate(IDS, max_new_tokens=4, do_sample=False) for each in (model, exact)))


def test_a_vision_model_with_renamed_keys_takes_the_dtype_asked_for(tmp_path):
    vision = {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.Mistral3Config(
        text_config=tiny("ministral3").config, vision_config=vision | {"num_attention_heads": 2}, image_token_index=63
    )
    rule, scheme = SCHEMES["static"]
    model = transformers.Mistral3ForConditionalGeneration(config).bfloat16()
    exact = write(model, tmp_path, lambda key, weight: rule(key, weight) if "language" in key else None, scheme)
    assert "language_model.model.layers.0.mlp.up_proj.activation_scale" in load_file(tmp_path / "model.safetensors")
    model = warpfit.from_pretrained(tmp_path, dtype=torch.float16)
    assert {each.dtype for each in model.parameters()} == {torch.float16, torch.float8_e4m3fn}
    assert error(logits(model), logits(exact)) < 5e-3


def test_some_layers_may_be_plain_whatever_the_configuration_lists(tmp_path):
    rule = each_projection(fp8, re.compile(r"layers\.1\..*(_proj|w\d)\.weight"))
    exact = write(tiny("mixtral", num_hidden_layers=2), tmp_path, rule, SCHEMES["blocks"][1])
    model = warpfit.from_pretrained(tmp_path)
    assert error(logits(model), logits(exact)) < 1e-5
    model.save_pretrained(tmp_path / "again", max_shard_size="1MB")
    assert torch.equal(logits(warpfit.from_pretrained(tmp_path / "again")), logits(model))


@pytest.mark.parametrize(
    ("kind", "scheme"), [("qwen3_moe", "blocks"), ("ministral3", "static"), ("gpt_oss", "gpt-oss")]
)
def test_stock_transformers_reads_what_is_saved(kind, scheme, tmp_path):
    exact = written(tmp_path, kind, scheme)
    warpfit.from_pretrained(tmp_path).save_pretrained(tmp_path / "again")
    widen = (transformers.Mxfp4Config if kind == "gpt_oss" else transformers.FineGrainedFP8Config)(dequantize=True)
    stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "again", quantization_config=widen)
    assert error(logits(stock.float()), logits(exact)) < 1e-5


@pytest.mark.traces_transformers
def test_compiles_as_one_graph(tmp_path):
    exact = written(tmp_path, "qwen3_moe", "nvfp4 in its own file")
    model = torch.compile(warpfit.from_pretrained(tmp_path, force=True), fullgraph=True, backend="eager")
    assert error(logits(model), logits(exact)) < 1e-5


def test_offloaded_layers(tmp_path):
    exact = written(tmp_path, "qwen3_moe", "static")
    places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    places["model.layers"] = "disk"
    model = warpfit.from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path / "offload", force=True)
    assert error(logits(model), logits(exact)) < 1e-5


def test_json_as_windows_editors_save_it(tmp_path):
    exact = written(tmp_path / "my model", scheme="nvfp4 in its own file")
    for file in tmp_path.glob("*/*.json"):
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    model = warpfit.from_pretrained(tmp_path, subfolder="my model")
    assert model.name_or_path == str(tmp_path)
    assert error(logits(model), logits(exact)) < 1e-5


def test_another_head_or_none(tmp_path):
    exact = written(tmp_path, "qwen3_moe")
    model = warpfit.from_pretrained(str(tmp_path), model_class=transformers.AutoModel)
    with torch.no_grad():
        assert error(model(IDS)[0], exact.model(IDS)[0]) < 1e-5


def test_plain_checkpoints_are_accelerated_and_may_be_quantised(tmp_path):
    stock = tiny("llama")
    stock.save_pretrained(tmp_path)
    model = warpfit.from_pretrained(tmp_path, force=True)
    assert isinstance(model.lm_head, warpfit.nn.Linear)
    assert error(logits(model), logits(stock)) < 1e-5

    model = warpfit.from_pretrained(tmp_path, force=True, quantize="fp8")
    model.save_pretrained(tmp_path / "again")
    assert error(logits(warpfit.from_pretrained(tmp_path / "again")), logits(model)) < 1e-5


def test_a_head_that_is_tied_only_in_the_configuration_loads_again(tmp_path):
    model = tiny("llama")
    model.config.tie_word_embeddings = True
    warpfit.accelerate(model, force=True, quantize="fp8").save_pretrained(tmp_path)
    assert error(logits(warpfit.from_pretrained(tmp_path)), logits(model)) < 1e-5


@pytest.mark.parametrize(
    ("kind", "scheme", "tied"),
    [("llama", None, False), ("llama", None, True), ("qwen3_moe", None, False), ("qwen3_moe", "blocks", False)],
)
def test_transformers_loads_what_was_quantised_here(kind, scheme, tied, tmp_path):
    written(tmp_path, kind, scheme) if scheme else tiny(kind, tie_word_embeddings=tied).save_pretrained(tmp_path)
    model = warpfit.from_pretrained(tmp_path, force=True, quantize="fp8")
    model.save_pretrained(tmp_path / "again")
    options = {"dtype": torch.float32, "quantization_config": transformers.FineGrainedFP8Config(dequantize=True)}
    stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "again", **options)
    assert error(logits(stock), logits(model)) < 1e-5


def test_other_weights_in_the_folder_are_not_read(tmp_path):
    stock = tiny("llama")
    stock.save_pretrained(tmp_path)
    (tmp_path / "model (1).safetensors").write_text("half a download")
    narrow = warpfit.from_pretrained(f"{tmp_path} ", force=True, quantize="fp8")
    narrow.save_pretrained(tmp_path, variant="fp8", max_shard_size="200KB")
    stock.config.save_pretrained(tmp_path)  # Only the weights now say which variant is quantised.
    assert error(logits(warpfit.from_pretrained(tmp_path, variant="fp8")), logits(narrow)) < 1e-5
    assert error(logits(warpfit.from_pretrained(tmp_path).float()), logits(stock)) < 1e-5


@pytest.mark.parametrize("scheme", ["wide blocks", "mxfp8"])
def test_layers_quantised_while_loading_reload_beside_other_blocks(scheme, tmp_path):
    written(tmp_path, scheme=scheme)
    model = warpfit.from_pretrained(tmp_path, force=True, quantize="fp8")
    model.save_pretrained(tmp_path / "again")
    assert error(logits(warpfit.from_pretrained(tmp_path / "again")), logits(model)) < 1e-5


def test_the_scales_of_a_cache_are_saved_again_wherever_they_lie(tmp_path):
    write(tiny("llama"), tmp_path, each_projection(fp8, re.compile(r"mlp.*_proj\.weight")), SCHEMES["blocks"][1])
    scales = {f"model.layers.0.self_attn.{name}": torch.tensor(0.0123) for name in ("k_proj.k_scale", "v_scale")}
    file = tmp_path / "model.safetensors"
    save_file({key: each.clone() for key, each in load_file(file).items()} | scales, file, {"format": "pt"})
    model = warpfit.from_pretrained(tmp_path, dtype=torch.bfloat16, force=True)
    assert not warpfit.report().skipped
    model.save_pretrained(tmp_path / "again")
    saved = load_file(tmp_path / "again/model.safetensors")
    torch.testing.assert_close({key: saved[key] for key in scales}, scales, atol=0, rtol=0)


@pytest.mark.gpu
def test_a_model_is_accelerated_when_it_reaches_a_gpu(tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    model = warpfit.from_pretrained(tmp_path, dtype=torch.float16)
    assert type(model.lm_head) is torch.nn.Linear
    assert isinstance(model.cuda().model.layers[0].mlp.down_proj, warpfit.nn.Linear)
    assert "_apply" not in vars(model)
    assert not [each for each in warpfit.report().skipped if "on cpu" in each.reason]


@pytest.mark.parametrize(("kind", "scheme"), [("llama", "static"), ("qwen3_moe", "blocks"), ("mixtral", "ue8m0")])
def test_accelerate_takes_over_transformers_fp8_modules(kind, scheme, device, tmp_path):
    from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear

    exact = written(tmp_path, kind, scheme)
    model = copy.deepcopy(exact)
    replace_with_fp8_linear(model, ["lm_head"], transformers.FineGrainedFP8Config(**SCHEMES[scheme][1]), True)
    model.load_state_dict(warpfit.from_pretrained(tmp_path).state_dict(), assign=True)
    names = set(model.state_dict())
    warpfit.accelerate(model.to(device))
    assert set(model.state_dict()) == names
    assert error(logits(model), logits(exact)) < 1e-5
