"""The fast path of ModernBERT and BERT, and all that must leave it."""

import copy
import gc
import inspect
import pickle
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import warpfit
from encoder_models import (
    LAYERS,
    TOLERANCES,
    assert_matches,
    batch,
    calls,
    error_of,
    pair,
    ran_fused,
    stock_model,
)

FAMILIES = ["ModernBert", "Bert"]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def first_layer(model):
    return (model.layers if hasattr(model, "layers") else model.encoder.layer)[0]


def out_projection(model):
    """Its parent and its name."""
    layer = first_layer(model)
    return (layer.attn, "Wo") if hasattr(layer, "attn") else (layer.attention.output, "dense")


@pytest.mark.parametrize("family", [*FAMILIES, "Roberta"])
def test_matches_transformers_with_every_kind_of_padding(family, device):
    model, stock = pair(family, device)
    for padding in ("right", "left", "both", "holes", None):
        inputs = batch([21, 5, 1, 12], 21, padding, device)
        warpfit.reset_report()
        assert_matches(model(**inputs), stock, inputs)
        assert ran_fused()
        assert calls("attention") == LAYERS
        assert calls("linear") == 4 * LAYERS + (family != "ModernBert")  # The pooler.


def test_the_comparison_notices_one_key():
    model, stock = pair("ModernBert")
    inputs = batch([21], 21)
    hidden = model(**inputs).last_hidden_state
    inputs["attention_mask"][0, -1] = 0
    assert error_of(hidden[:, :-1], stock(**inputs).last_hidden_state[:, :-1]) > 2 * max(TOLERANCES.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_any_mask(family):
    model, stock = pair(family)

    @settings(max_examples=25)
    @given(st.data(), st.integers(1, 5), st.integers(1, 20), st.sampled_from(["right", "left", "both", "holes"]))
    def check(data, rows, length, padding):
        inputs = batch(data.draw(st.lists(st.integers(0, length), min_size=rows, max_size=rows)), length, padding)
        dtype = data.draw(st.sampled_from([torch.bool, torch.int32, torch.int64, torch.bfloat16]))
        inputs["attention_mask"] = inputs["attention_mask"].to(dtype)
        assert_matches(model(**inputs), stock, inputs)

    check()


@pytest.mark.parametrize("family", FAMILIES)
def test_padding_is_not_computed(family):
    model, _ = pair(family)
    model(**batch([3, 4], 200))
    assert max(entry.work["m"] for entry in warpfit.report().entries if entry.op == "linear") == 8


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("ModernBert", {"attention_bias": True, "mlp_bias": True, "norm_bias": True, "hidden_activation": "silu"}),
        ("ModernBert", {"hidden_size": 72, "num_attention_heads": 3, "intermediate_size": 50, "local_attention": 5}),
        ("Bert", {"hidden_act": "gelu_new", "num_attention_heads": 4}),
        ("XLMRoberta", {"hidden_act": "relu"}),
    ],
)
def test_other_configurations(family, options):
    model, stock = pair(family, **options)
    inputs = batch([17, 6], 17)
    assert_matches(model(**inputs), stock, inputs)
    assert ran_fused()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_other_inputs(family, device):
    model, stock = pair(family, device)
    plain = batch([14, 9], 14, device=device)
    for extra in (
        {"position_ids": torch.randint(500, (2, 14), device=device)},
        {"position_ids": torch.arange(0, 28, 2, device=device)[None]},
        {"token_type_ids": torch.randint(2, (2, 14), device=device)},
        {"input_ids": None, "inputs_embeds": torch.randn(14, 2, 128, device=device).to(model.dtype).transpose(0, 1)},
    ):
        warpfit.reset_report()
        assert_matches(model(**plain | extra), stock, plain | extra)
        assert ran_fused()
    as_tuple = model(*plain.values(), return_dict=False)
    assert type(as_tuple) is tuple
    assert torch.equal(as_tuple[0], model(**plain).last_hidden_state)
    with pytest.raises(ValueError, match="exactly one of input_ids or inputs_embeds"):
        model(attention_mask=plain["attention_mask"])


@pytest.mark.parametrize("family", FAMILIES)
def test_positions_that_start_again_mean_what_they_do_to_transformers(family):
    model, stock = pair(family)
    inputs = batch([14, 14], 14, padding=None) | {"position_ids": (torch.arange(14) % 9)[None]}
    assert_matches(model(**inputs), stock, inputs)


@pytest.mark.parametrize("family", [*FAMILIES, "Roberta"])
@pytest.mark.parametrize("head", ["ForSequenceClassification", "ForMaskedLM", "ForQuestionAnswering"])
def test_task_heads(family, head):
    model, stock = pair(family, head=head)
    for padding in ("right", "left"):
        inputs = batch([9, 7], 9, padding)
        logits, expected = model(**inputs)[0], stock(**inputs)[0]
        if head == "ForMaskedLM":
            real = inputs["attention_mask"].bool()
            logits, expected = logits[real], expected[real]
        assert error_of(logits, expected) <= TOLERANCES[torch.float32]
    assert ran_fused()


@pytest.mark.parametrize("family", FAMILIES)
def test_fp8_weights(family, device):
    model, stock = pair(family, device, quantize="fp8")
    for name, layer in model.named_modules():
        if isinstance(layer, warpfit.nn.Fp8Linear):
            weight = warpfit.Quantized(layer.weight, layer.weight_scale_inv, "fp8").dequantize(torch.float32)
            stock.get_submodule(name).weight.copy_(weight)
    inputs = batch([12, 6], 12, device=device)
    assert_matches(model(**inputs), stock, inputs)
    assert ran_fused()


class Doubled(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return 2 * self.inner(x)


def replace_forward(layer):
    forward = layer.forward
    layer.forward = lambda x: 2 * forward(x)


CHANGES = {
    "in place": lambda parent, name: getattr(parent, name).weight.mul_(2),
    "new data": lambda parent, name: setattr(getattr(parent, name).weight, "data", getattr(parent, name).weight * 2),
    "new parameter": lambda parent, name: setattr(
        getattr(parent, name), "weight", torch.nn.Parameter(getattr(parent, name).weight * 2)
    ),
    "adapter": lambda parent, name: setattr(parent, name, Doubled(getattr(parent, name))),
    "hook": lambda parent, name: getattr(parent, name).register_forward_hook(lambda _, __, out: 2 * out),
    "pre-hook": lambda parent, name: getattr(parent, name).register_forward_pre_hook(lambda _, xs: (2 * xs[0],)),
    "forward": lambda parent, name: replace_forward(getattr(parent, name)),
    "parametrization": lambda parent, name: torch.nn.utils.parametrize.register_parametrization(
        getattr(parent, name), "weight", Doubled(torch.nn.Identity())
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_warm_calls_is_followed(family, change, device):
    model, stock = pair(family, device)
    inputs = batch([10, 4], 10, device=device)
    for _ in range(3):
        before = model(**inputs).last_hidden_state
    for each in (model, stock):
        CHANGES[change](*out_projection(each))
    for _ in range(3):
        output = model(**inputs)
        assert_matches(output, stock, inputs)
    assert error_of(output.last_hidden_state, before.double()) > 0.1


def test_berts_joined_weights_are_followed(device):
    model, stock = pair("Bert", device)
    inputs = batch([10, 4], 10, device=device)
    for change in ("in place", "new data", "new parameter"):
        for each in (model, stock):
            CHANGES[change](first_layer(each).attention.self, "value")
        for _ in range(3):
            assert_matches(model(**inputs), stock, inputs)


def test_a_removed_hook_gives_the_fast_path_back():
    model, _ = pair("ModernBert")
    inputs = batch([10, 4], 10)
    with first_layer(model).mlp.act.register_forward_hook(lambda *_: None):
        model.float()(**inputs)
    assert not ran_fused()
    model(**inputs)
    assert ran_fused()


def test_hooks_that_come_after_warm_calls_run_once():
    model, _ = pair("ModernBert")
    inputs = batch([10, 4], 10)
    model(**inputs), model(**inputs)
    seen = []
    model.embeddings.norm.register_forward_hook(lambda *_: seen.append("embeddings"))
    first_layer(model).mlp.register_forward_hook(lambda *_: seen.append("layer"))
    model(**inputs)
    assert seen == ["embeddings", "layer"]


def test_fewer_and_more_layers():
    model, stock = pair("ModernBert")
    inputs = batch([10, 4], 10)
    for change in (lambda _: None, lambda layers: layers.pop(1), lambda layers: layers.append(layers[1])):
        change(model.layers), change(stock.layers)
        assert_matches(model(**inputs), stock, inputs)


@pytest.mark.parametrize("family", FAMILIES)
def test_hidden_states_leave_the_fast_path_for_that_call_only(family, device):
    model, stock = pair(family, device)
    inputs = batch([10, 4], 10, device=device)
    output, real = model(**inputs, output_hidden_states=True), inputs["attention_mask"].bool()
    assert_matches(output, stock, inputs)
    for state, expected in zip(
        output.hidden_states, stock(**inputs, output_hidden_states=True).hidden_states, strict=True
    ):
        assert error_of(state[real], expected[real]) <= TOLERANCES[state.dtype]
    assert not ran_fused()
    assert_matches(model(**inputs), stock, inputs)
    assert ran_fused()


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients(family):
    model, stock = pair(family)
    inputs = batch([10, 4], 10)
    model(**inputs)
    direction = torch.randn(2, 10, 128) * inputs["attention_mask"][..., None]
    with torch.enable_grad():
        for each in (model, stock):
            (each(**inputs).last_hidden_state * direction).sum().backward()
    ours, expected = (getattr(*out_projection(each)).weight.grad for each in (model, stock))
    assert error_of(ours, expected) <= 10 * TOLERANCES[torch.float32]


def test_dropout_without_gradients():
    model, _ = pair("Bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.5)
    inputs = batch([10, 4], 10)
    assert torch.equal(model(**inputs)[0], model(**inputs)[0])
    first_layer(model).train()
    assert not torch.equal(model(**inputs)[0], model(**inputs)[0])


def test_a_full_mask_and_causality_go_to_the_modules():
    model, stock = pair("Bert")
    ids = batch([6], 6, None)["input_ids"]
    mask = torch.ones(1, 1, 6, 6).tril().bool()
    assert error_of(model(ids, mask)[0], stock(ids, mask)[0]) <= TOLERANCES[torch.float32]
    assert not ran_fused()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("length", [3, 9])  # Inside ModernBERT's window, and past it.
def test_is_causal_means_what_it_does_to_sdpa(family, length):
    model, stock = pair(family)
    for padding in (None, "right"):
        inputs = batch([length, 2], length, padding) | {"is_causal": True}
        assert_matches(model(**inputs), stock, inputs)


def test_a_ready_mask_of_none_hides_nothing():
    model, stock = pair("ModernBert")
    ids, masks = batch([12], 12, None)["input_ids"], dict.fromkeys(("full_attention", "sliding_attention"))
    assert error_of(model(ids, masks)[0], stock(ids, masks)[0]) <= TOLERANCES[torch.float32]


def test_a_model_that_its_layers_hook_refers_to_is_freed():
    model, _ = pair("Bert")
    first_layer(model).register_forward_hook(lambda *_, owner=model: None)
    model(**batch([3], 3))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("family", FAMILIES)
def test_copies_pickles_casts_and_saving(family, tmp_path):
    model, stock = pair(family)
    inputs = batch([10, 4], 10)
    model(**inputs)
    ours, theirs = (list(inspect.signature(each.forward).parameters) for each in (model, stock))
    if "cache" in theirs:  # Later versions of transformers have renamed it, and list the old name last.
        theirs = ["past_key_values" if name == "cache" else name for name in theirs if name != "past_key_values"]
    assert ours == theirs
    model.save_pretrained(tmp_path)
    loaded = warpfit.accelerate(type(stock).from_pretrained(tmp_path), force=True)
    for each in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), loaded, model.half()):
        warpfit.reset_report()
        assert_matches(each(**inputs), stock, inputs)
        assert ran_fused()


@pytest.mark.traces_transformers
def test_compiles_as_one_graph():
    model, stock = pair("ModernBert", num_hidden_layers=2)
    inputs = batch([10, 4], 10)
    assert_matches(torch.compile(model, backend="eager", fullgraph=True)(**inputs), stock, inputs)


def test_the_report_says_why_not():
    warpfit.accelerate(stock_model("ModernBert", hidden_activation="mish"), force=True)
    assert [
        each.name for each in warpfit.report().skipped if "act is a transformers.activations.Mish" in each.reason
    ] == [""]
    warpfit.reset_report()
    model = warpfit.accelerate(stock_model("Bert", "ForMaskedLM"))
    assert any(each.name == "bert" and "it is on cpu" in each.reason for each in warpfit.report().skipped)
    model(**batch([4], 4))
    assert not warpfit.report().entries
