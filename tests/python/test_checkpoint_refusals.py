from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

import warpfit
from checkpoint_writer import each_projection, fp8, tiny, write, written


def edit_tensors(folder, change):
    tensors = {key: each.clone() for key, each in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("scheme", "named"),
    [
        ({"quant_method": "awq", "bits": 4}, "'awq'"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, "'NVFP4_AWQ'"),
        ({"quant_method": "fp8", "weight_block_size": [0, "128"]}, "weight_block_size"),
        ({"quant_method": "fp8", "weight_block_size": [64, 64]}, "_proj.*scales"),
        ({"quant_method": "fp8", "weight_block_size": [32, 128]}, r"_proj.*\[32, 128\]"),
    ],
)
def test_refuses_a_scheme_by_name_and_leaves_transformers_as_it_was(scheme, named, tmp_path):
    write(tiny("llama"), tmp_path, each_projection(partial(fp8, block=(64, 64))), scheme, reference=False)
    before = dict(AUTO_QUANTIZER_MAPPING)
    with pytest.raises(ValueError, match=named):
        warpfit.from_pretrained(tmp_path)
    assert before == AUTO_QUANTIZER_MAPPING


UP = "model.layers.0.self_attn.q_proj."
EXPERT = "model.layers.0.mlp.experts.2.up_proj."


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda tensors: tensors.pop(UP + "weight_scale_inv"), "q_proj.*0 tensors of scales"),
        (lambda tensors: tensors.update({UP + "pre_quant_scale": torch.ones(256)}), "pre_quant_scale"),
        (lambda tensors: tensors.update({UP + "weight": torch.ones(256, 256).to(torch.float8_e5m2)}), "e5m2"),
        (lambda tensors: tensors.update({UP + "weight": torch.ones(256, 256)}), "loaded as plain"),
        (lambda tensors: tensors.update({UP + "weight": tensors[UP + "weight"][:128]}), r"expects \[256, 256\]"),
        (lambda tensors: tensors.pop(EXPERT + "weight"), "7 quantised matrices"),
        (lambda tensors: tensors.pop(EXPERT + "weight_scale_inv"), "2 layouts"),
    ],
)
def test_refuses_tensors_that_it_would_misread(change, named, tmp_path):
    written(tmp_path, "qwen3_moe")
    edit_tensors(tmp_path, change)
    with pytest.raises(ValueError, match=named):
        warpfit.from_pretrained(tmp_path)


def test_names_what_is_wrong_with_a_path_or_a_file(tmp_path):
    with pytest.raises(OSError, match=r"has no config\.json"):
        warpfit.from_pretrained(tmp_path)
    written(tmp_path)
    with pytest.raises(OSError, match="expected its folder"):
        warpfit.from_pretrained(tmp_path / "config.json")
    with pytest.raises(OSError, match="expected a folder that exists"):
        warpfit.from_pretrained(tmp_path / "typo")
    with pytest.raises(TypeError, match="model_class is 'AutoModel'"):
        warpfit.from_pretrained(tmp_path, model_class="AutoModel")
    (tmp_path / "model.safetensors").write_text("version 1\noid sha256:0\nsize 1\n")
    with pytest.raises(OSError, match=r"model\.safetensors is damaged.*git lfs pull"):
        warpfit.from_pretrained(tmp_path)


def test_refuses_a_plain_tensor_of_another_shape(tmp_path):
    written(tmp_path, "llama")
    edit_tensors(tmp_path, lambda tensors: tensors.update({"model.norm.weight": torch.ones(7)}))
    # Later versions of transformers refuse it themselves.
    with pytest.raises((ValueError, RuntimeError), match=r"model\.norm\.weight|ignore_mismatched_sizes"):
        warpfit.from_pretrained(tmp_path)


def test_refuses_experts_that_the_loader_passed_over(tmp_path, monkeypatch):
    written(tmp_path, "qwen3_moe")
    monkeypatch.setattr("warpfit._checkpoints.conversions.Conversions.for_loading", lambda _: [])
    with pytest.raises(RuntimeError, match=r"did not load model\.layers\.0\.mlp\.experts\.down_proj"):
        warpfit.from_pretrained(tmp_path)
