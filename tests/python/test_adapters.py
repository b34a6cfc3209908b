"""`from_pretrained` on PEFT adapters, against the models that PEFT saved them from."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import warpfit
from checkpoint_writer import written

IDS = torch.arange(23, 47).view(2, 12)


def trained(folder, auto="AutoModelForCausalLM", labels=2, tokens=None, **options):
    """Saves an FP8 model in `base` and its adapter in `adapter`. Returns PEFT's model of the dequantised weights."""
    written(folder / "base").save_pretrained(folder / "plain")
    model = getattr(transformers, auto).from_pretrained(folder / "plain", num_labels=labels)
    model.resize_token_embeddings(tokens, mean_resizing=False)
    model.name_or_path = model.config.name_or_path = str(folder / "base")
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "down_proj"], **options)).eval()
    for each in model.parameters():
        if each.requires_grad:
            each.data += 0.05 * torch.randn_like(each)
    model.save_pretrained(folder / "adapter")
    return model


@torch.no_grad()
def assert_same(model, expected):
    torch.testing.assert_close(model(IDS)[0], expected(IDS)[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"auto": "AutoModelForSequenceClassification", "labels": 3, "task_type": "SEQ_CLS"},
        {"auto": "AutoModel", "task_type": "FEATURE_EXTRACTION"},
        {"auto": "AutoModel"},
        {"tokens": 72},
        {"trainable_token_indices": [24, 25]},
    ],
    ids=str,
)
def test_all_that_was_trained_is_loaded_and_saved_again(options, tmp_path):
    expected = trained(tmp_path, **options)
    model = warpfit.from_pretrained(tmp_path / "adapter", force=True)
    assert_same(model, expected)
    model.save_pretrained(tmp_path / "again")
    assert_same(warpfit.from_pretrained(tmp_path / "again"), expected)


def test_folders_as_people_lay_them_out(tmp_path):
    expected, adapter = trained(tmp_path, tokens=72, modules_to_save=["lm_head", "embed_tokens"]), tmp_path / "adapter"
    assert_same(warpfit.from_pretrained(tmp_path, subfolder="adapter"), expected)
    settings = adapter / "adapter_config.json"
    settings.write_text(settings.read_text(), encoding="utf-8-sig", newline="\r\n")
    shutil.copy(tmp_path / "base/config.json", adapter)
    torch.save(load_file(adapter / "adapter_model.safetensors"), adapter / "adapter_model.bin")
    (adapter / "adapter_model.safetensors").unlink()
    assert_same(warpfit.from_pretrained(adapter), expected)

    shutil.move(tmp_path / "base", tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match=r"base_model_name_or_path in .*adapter_config\.json"):
        warpfit.from_pretrained(adapter)
    shutil.copy(tmp_path / "moved/model.safetensors", adapter)
    assert_same(warpfit.from_pretrained(adapter), expected)


def test_an_adapter_that_does_not_fit_is_refused(tmp_path):
    trained(tmp_path)
    settings, file = tmp_path / "adapter/adapter_config.json", tmp_path / "adapter/adapter_model.safetensors"
    clean = json.loads(settings.read_text())
    for change, message in (({"r": 4}, r"expects \[4, 256\]"), ({"target_modules": ["q_proj"]}, "no place.*down_proj")):
        settings.write_text(json.dumps(clean | change))
        with pytest.raises(ValueError, match=message):
            warpfit.from_pretrained(tmp_path / "adapter")
    settings.write_text(json.dumps(clean))
    save_file({key: each.clone() for key, each in load_file(file).items() if "q_proj" in key}, file)
    with pytest.raises(ValueError, match=r"lacks .*down_proj"):
        warpfit.from_pretrained(tmp_path / "adapter")
