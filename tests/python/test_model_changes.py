"""What users do to a model before and after `accelerate`."""

import copy
import gc
import io
import weakref

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import warpfit
from decoders import assert_same, calls, pair, skipped, stock_decoder, tokens
from reference import assert_close, run_python


def products(model, ids):
    """How many linear calls one forward pass makes: 9 if all is fused, and 15 if nothing is."""
    warpfit.reset_report()
    with torch.no_grad():
        model(ids)
    return calls("linear")


def test_the_state_dict_is_the_same_and_no_weight_is_held_twice():
    model = stock_decoder("llama", attention_bias=True, mlp_bias=True)
    before, parameters = copy.deepcopy(model.state_dict()), list(map(id, model.parameters()))
    old = weakref.ref(model.model.layers[0].mlp.up_proj.weight.untyped_storage())
    warpfit.accelerate(warpfit.accelerate(model, force=True), force=True)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert list(map(id, model.parameters())) == parameters
    assert old() is None
    assert products(model, tokens("cpu")) == 9


def test_joined_memory_is_freed_with_its_weights():
    _, model = pair("llama", "cpu")
    whole = weakref.ref(model.model.layers[0].mlp.gate_proj.weight.untyped_storage().warpfit_whole[0])
    gc.disable()
    try:
        model.load_state_dict(stock_decoder("llama").state_dict(), assign=True)
        assert whole() is None
    finally:
        gc.enable()


def test_saved_models_load_without_warpfit(tmp_path):
    stock, model = pair("gpt_oss", "cpu")
    model.save_pretrained(tmp_path)
    safetensors.torch.save_model(model, tmp_path / "plain.bin")
    assert "warpfit" not in (tmp_path / "config.json").read_text()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert type(loaded) is type(stock)
    torch.testing.assert_close(loaded.state_dict(), stock.state_dict(), rtol=0, atol=0)


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return warpfit.accelerate(torch.load(io.BytesIO(file.getvalue()), weights_only=False), force=True)


@pytest.mark.parametrize("change", [copy.deepcopy, pickled, lambda model: model.double().float()])
def test_copied_and_moved_models_stay_fused(change):
    stock, model = pair("llama", "cpu")
    changed, ids = change(model), tokens("cpu")
    if changed is not model:
        nn.init.zeros_(model.model.layers[0].mlp.up_proj.weight)
    assert_same(changed(ids).logits, stock(ids).logits)
    assert products(changed, ids) == 9


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
@torch.no_grad()
def test_a_model_made_float64_later_goes_to_torch(kind):
    stock, model = [each.double() for each in pair(kind, "cpu")]
    stock.set_experts_implementation("eager")
    ids = tokens("cpu")
    torch.testing.assert_close(model(ids).logits, stock(ids).logits)


def test_torch_func_goes_to_torch():
    ids = tokens("cpu", 1, 5)

    def gradients(model):
        def loss(weights):
            return torch.func.functional_call(model, weights, (ids,), {"labels": ids}).loss

        return torch.func.grad(loss)(dict(model.named_parameters()))

    torch.testing.assert_close(*map(gradients, pair("gemma2", "cpu", num_hidden_layers=1)), rtol=1e-4, atol=1e-5)


def halve_output(module):
    module.register_forward_hook(lambda _, __, out: (out[0] / 2, *out[1:]) if isinstance(out, tuple) else out / 2)


def replace_forward(module):
    module.forward = lambda x: F.linear(x, module.weight).tanh()


def replace_weight(module):
    module.weight = nn.Parameter(module.weight.flip(0))


def replace_data(module):
    module.weight.data = module.weight.data * 2


def change_in_place(module):
    module.weight.data.mul_(2)


def add_bias(module):
    module.bias = nn.Parameter(torch.ones(module.out_features))


_LAYERS = ["self_attn.q_proj", "self_attn.v_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj"]
_CHANGES = [halve_output, replace_forward, replace_weight, replace_data, change_in_place, add_bias]


@pytest.mark.parametrize("first", [False, True])
@torch.no_grad()
def test_no_change_to_a_part_is_bypassed(first):
    ids = tokens("cpu", 1, 5)
    others = [(name, halve_output) for name in ("self_attn", "mlp", "mlp.act_fn", "input_layernorm")]
    for name, change in [(name, change) for name in _LAYERS for change in _CHANGES] + others:
        stock, model = (stock_decoder("llama", num_hidden_layers=1) for _ in range(2))
        if not first:
            warpfit.accelerate(model, force=True)
        for each in (stock, model):
            change(each.model.layers[0].get_submodule(name))
        if first:
            warpfit.accelerate(model, force=True)
        assert_same(model(ids).logits, stock(ids).logits)


@torch.no_grad()
def test_a_hook_on_all_modules_sees_every_layer():
    _, model = pair("llama", "cpu")
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        model(tokens("cpu"))
    assert set(seen) >= {module for module in model.modules() if not isinstance(module, nn.ModuleList)}


@torch.no_grad()
def test_fp8_weights_are_joined_too(device):
    stock = stock_decoder("llama", device, head_dim=64, hidden_size=128)
    dtype = torch.float32 if device == "cpu" else torch.float16
    model, ids = warpfit.accelerate(copy.deepcopy(stock).to(dtype), force=True, quantize="fp8"), tokens(device, 1)
    for name, layer in model.named_modules():
        if isinstance(layer, warpfit.nn.Fp8Linear):
            weight = warpfit.Quantized(layer.weight, layer.weight_scale_inv, "fp8")
            stock.get_submodule(name).weight.copy_(weight.dequantize(torch.float32))
    assert_same(model(ids).logits, stock(ids).logits)
    assert products(model, ids) == 9


def test_changing_a_joined_weight_before_the_backward_pass_is_an_error():
    _, model = pair("llama", "cpu")
    logits = model(tokens("cpu")).logits
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logits.sum().backward()


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.w1, self.w3, self.both, self.w2 = nn.Linear(8, 16), nn.Linear(8, 16), nn.Linear(8, 32), nn.Linear(16, 8)
        self.act, self.drop = nn.GELU("tanh"), nn.Dropout(0.0)


class SwiGlu(Mlp):
    def forward(self, x):
        return self.w2(self.w3(x) * F.silu(self.w1(x)))


class Chunked(Mlp):
    def forward(self, x):
        gate, up = self.both(x).chunk(2, dim=-1)
        return self.drop(self.w2(F.gelu(gate, approximate="tanh") * up))


class Ungated(Mlp):
    def forward(self, x):
        x = self.act(self.w1(x))
        return self.w2(self.drop(x))


class GateSecond(Mlp):
    def forward(self, x):
        up, gate = self.both(x).chunk(2, dim=-1)
        return self.w2(F.silu(gate) * up)


class Shifted(Mlp):
    def forward(self, x):
        return self.w2(F.silu(self.w1(x)) * (self.w3(x) + 1))


class Squared(Mlp):
    def forward(self, x):
        hidden = F.relu(self.w1(x))
        return self.w2(hidden * hidden)


class InPlace(Mlp):
    def forward(self, x):
        up = self.w3(x)
        _ = F.relu(up, inplace=True)
        return self.w2(F.silu(self.w1(x)) * up)


class Branching(Mlp):
    def forward(self, x):
        hidden = F.silu(self.w1(x)) * self.w3(x)
        return self.w2(hidden if self.training else -hidden)


class OneGate(SwiGlu):
    def __init__(self):
        super().__init__()
        self.w1, self.w3, self.w2 = nn.Linear(8, 1), nn.Linear(8, 15), nn.Identity()


class Aliased(Mlp):
    first = property(lambda self: self.w1)

    def forward(self, x):
        return self.w2(F.relu(self.first(x)))


@pytest.mark.parametrize(
    "kind", [SwiGlu, Chunked, Ungated, GateSecond, Shifted, Squared, InPlace, Branching, OneGate, Aliased]
)
@torch.no_grad()
def test_plain_mlps_are_fused_only_if_that_is_what_they_compute(kind):
    stock, x = kind(), torch.randn(5, 8)
    model = warpfit.accelerate(copy.deepcopy(stock), force=True)
    assert_close(model.eval()(x), stock.eval()(x))
    is_fused = any(entry.work["activation"] not in (None, "none") for entry in warpfit.report().entries)
    assert is_fused == (kind in (SwiGlu, Chunked, Ungated))


@torch.no_grad()
def test_a_look_alike_norm_and_rotation_are_left_alone(monkeypatch):
    llama = transformers.models.llama.modeling_llama

    class LlamaRMSNorm(llama.LlamaRMSNorm):
        def forward(self, hidden_states):
            return super().forward(hidden_states - hidden_states.mean(-1, keepdim=True))

    monkeypatch.setattr(llama, "rotate_half", lambda x: x.flip(-1))
    stock, ids = stock_decoder("llama"), tokens("cpu")
    stock.model.norm.__class__ = LlamaRMSNorm
    assert_same(warpfit.accelerate(copy.deepcopy(stock), force=True)(ids).logits, stock(ids).logits)
    assert "model.norm" in skipped()
    assert calls("attention") == 2


@torch.no_grad()
def test_the_names_work_without_accelerate(tmp_path):
    stock, ids = stock_decoder("gpt_oss"), tokens("cpu")
    stock.save_pretrained(tmp_path)
    names = {"attn_implementation": "warpfit", "experts_implementation": "warpfit"}
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **names)
    assert_same(model(ids).logits, stock(ids).logits)
    assert (calls("attention"), calls("grouped_linear"), calls("linear")) == (2, 4, 0)


def test_the_name_is_known_to_a_transformers_that_is_imported_later():
    script = """
import sys, warpfit
print("transformers" in sys.modules)
from transformers import AttentionInterface, AttentionMaskInterface
print("warpfit" in AttentionInterface(), "warpfit" in AttentionMaskInterface(), "warpfit" in str(sys.meta_path))
"""
    assert run_python("-c", script).split() == ["False", "True", "True", "False"]
