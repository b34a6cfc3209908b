from functools import partial

import pytest
import torch

import experts_reference as reference
import warpfit
from experts_reference import FORMATS, matrices, routing
from reference import assert_best_family, assert_gradients, exact, randn
from reference import assert_close as assert_close_in_ulps

HIDDEN, INNER = 256, 128
GPT_OSS = {"activation": "clamped_swiglu", "interleaved": True}

# Half a unit for each of the layer's three roundings.
assert_close = partial(assert_close_in_ulps, ulps=1.5)
traced = partial(torch.compile, fullgraph=True, backend="aot_eager")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def layer(device, tokens=9, experts=6, choices=2, format=None, hidden=HIDDEN, inner=INNER, dtype=torch.bfloat16):
    """The five arguments of `moe`."""
    weights = [matrices(experts, device, format, n, k, dtype) for n, k in ((2 * inner, hidden), (hidden, inner))]
    return [randn(tokens, hidden, device=device, dtype=dtype), *routing(tokens, experts, choices, device), *weights]


@pytest.mark.parametrize("format", [None, *FORMATS])
@pytest.mark.parametrize("tokens", [1, 37])
def test_every_format_and_the_same_bits(device, format, tokens):
    arguments = layer(device, tokens, format=format)
    out = warpfit.moe(*arguments)
    assert_close(out, reference.moe(*arguments))
    assert torch.equal(out, warpfit.moe(*arguments))
    assert_best_family(device, "grouped_linear")


@pytest.mark.parametrize(
    ("tokens", "experts", "choices"), [(0, 4, 2), (5, 4, 0), (3, 1, 1), (20, 512, 10), (700, 7, 5), (17000, 8, 8)]
)
def test_sizes(device, tokens, experts, choices):
    arguments = layer(device, tokens, experts, choices, hidden=10, inner=3, dtype=torch.float32)
    assert_close(warpfit.moe(*arguments), reference.moe(*arguments))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("trains", [False, True])
def test_an_id_that_names_no_expert_contributes_zero(device, dtype, trains):
    x, ids, weights, *experts = layer(device)
    ids[0], ids[1, 0], ids[2, 1] = -1, 6, torch.iinfo(dtype).max - (0 if dtype == torch.int32 else 2**32 - 2)
    expected = reference.moe(x, ids, weights, *experts)
    x[0], weights[1, 0] = torch.nan, torch.nan
    assert_close(warpfit.moe(x.requires_grad_(trains), ids.to(dtype), weights, *experts), expected)


def test_every_choice_is_one_expert(device):
    x, ids, *others = layer(device, 150, dtype=torch.float16)
    ids = ids.new_tensor(4).expand_as(ids)
    assert_close(warpfit.moe(x, ids, *others), reference.moe(x, ids, *others))


def test_leading_axes_and_strides(device):
    x, ids, weights, *experts = layer(device, 12)
    scattered = [each.T.contiguous().T.unflatten(0, (3, 4)) for each in (x, ids, weights)]
    assert torch.equal(warpfit.moe(*scattered, *experts), warpfit.moe(x, ids, weights, *experts).view(3, 4, HIDDEN))


def test_many_tokens_are_rounded_to_fp8(device):
    def rounded(rows):
        blocks = rows.half().float().unflatten(-1, (-1, 128))
        scales = blocks.abs().amax(-1, keepdim=True) / 448
        return ((blocks * (1 / scales)).to(torch.float8_e4m3fn).double() * scales).flatten(-2)

    arguments = layer(device, 150, experts=4, format="fp8", dtype=torch.float16)
    out = exact(warpfit.moe(*arguments, quantize_input=True))
    expected, unrounded = reference.moe(*arguments, rounded=rounded), reference.moe(*arguments)
    # A value near the middle of an FP8 step may go either way, so this is not held to the last place.
    assert (out - expected).norm() < 0.2 * (unrounded - expected).norm()
    assert_close(warpfit.moe(*arguments, quantize_input=False), unrounded)


@pytest.mark.parametrize("format", [None, "mxfp4"])
def test_gpt_oss(device, format):
    modeling = pytest.importorskip("transformers.models.gpt_oss.modeling_gpt_oss")
    config = modeling.GptOssConfig(hidden_size=HIDDEN, intermediate_size=INNER, num_local_experts=6)
    config._experts_implementation = "eager"
    x, ids, weights, gate_up, down = layer(device, format=format)
    x *= 4  # So that some values are clamped.
    biases = {"gate_up_bias": randn(6, 2 * INNER, device=device), "down_bias": randn(6, HIDDEN, device=device)}
    module = modeling.GptOssExperts(config).double()
    names = ("gate_up_proj", "down_proj", "gate_up_proj_bias", "down_proj_bias")
    module.load_state_dict(dict(zip(names, (exact(gate_up).mT, exact(down).mT, *biases.values()), strict=True)))
    if format is None:  # As the module stores them.
        gate_up, down = gate_up.mT.contiguous().mT, down.mT.contiguous().mT
    out = warpfit.moe(x, ids, weights, gate_up, down, **biases, **GPT_OSS)
    assert_close(out, module(exact(x), ids.cpu(), exact(weights)))


@pytest.mark.parametrize("route", [lambda call: call, traced], ids=["eager", "compiled"])
@pytest.mark.parametrize("options", [{"activation": "gelu_new"}, GPT_OSS], ids=["gelu", "gpt-oss"])
def test_gradients(device, route, options):
    x, ids, *others = layer(device, dtype=torch.float16)
    ids[0, 0], ids[ids == 3] = -1, 2
    biases = [randn(6, n, device=device, dtype=torch.float16) for n in (2 * INNER, HIDDEN)]
    leaves = [leaf.requires_grad_() for leaf in (x, *others, *biases)]

    def run(function, x, weights, gate_up, down, gate_up_bias, down_bias):
        return function(x, ids, weights, gate_up, down, gate_up_bias=gate_up_bias, down_bias=down_bias)

    usual = options | ({"activation": "gelu_tanh"} if options != GPT_OSS else {})
    runs = partial(route(warpfit.moe), **options), partial(reference.moe, **usual)
    assert_gradients(*[partial(run, each) for each in runs], leaves, precision=torch.float16, ulps=1.5)


@pytest.mark.parametrize(("tokens", "hidden", "inner"), [(37, HIDDEN, INNER), (5, 21, 9), (0, 8, 8)])
def test_gradients_without_biases_are_the_same_each_time(device, tokens, hidden, inner):
    x, ids, *others = layer(device, tokens, choices=3, hidden=hidden, inner=inner, dtype=torch.float16)
    leaves = [leaf.requires_grad_() for leaf in (x, *others)]

    def run(function, x, *others):
        return function(x, ids, *others)

    if tokens:
        assert_gradients(partial(run, warpfit.moe), partial(run, reference.moe), leaves, precision=x.dtype, ulps=1.5)
    first, second = (torch.autograd.grad(run(warpfit.moe, *leaves).sum(), leaves) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_operators_of_a_trained_layer():
    x, rows, weights = (torch.randn(*shape, requires_grad=True) for shape in ((3, 8), (6, 8), (3, 2)))
    places = torch.randperm(6, dtype=torch.int32).view(3, 2)
    torch.library.opcheck(torch.ops.warpfit.spread, (x, places, None, None))
    torch.library.opcheck(torch.ops.warpfit.combine, (rows, places, weights))
    torch.library.opcheck(torch.ops.warpfit.activate, (rows, "silu", True, True, torch.float16))


@pytest.mark.parametrize("format", ["fp8", "nvfp4"])
def test_gradients_pass_quantized_experts(device, format):
    x, ids, weights, *experts = layer(device, format=format)
    runs = [lambda x, weights, run=run: run(x, ids, weights, *experts) for run in (warpfit.moe, reference.moe)]
    assert_gradients(*runs, (x.requires_grad_(), weights.requires_grad_()), precision=torch.bfloat16, ulps=1.5)


@pytest.mark.parametrize("format", [None, "nvfp4"])
def test_compiled_and_under_autocast(device, format):
    x, ids, weights, *experts = layer(device, format=format)
    expected = warpfit.moe(x, ids, weights, *experts)
    wide = experts if format else [each.float() for each in experts]
    with torch.autocast(device, torch.bfloat16):
        for run in (warpfit.moe, traced(warpfit.moe)):
            assert torch.equal(run(x.float(), ids, weights, *wide), expected)


def test_autocast_gives_gradients_in_the_leaves_dtype(device):
    x, ids, *others = layer(device, dtype=torch.float16)
    leaves = [leaf.float().requires_grad_() for leaf in (x, *others)]

    def run(function, x, *others):
        return function(x, ids, *others)

    ours = torch.autocast(device, torch.float16)(partial(run, warpfit.moe))
    assert ours(*leaves).dtype == torch.float16
    assert_gradients(ours, partial(run, reference.moe), leaves, precision=torch.float16, ulps=1.5)


def test_explain():
    machines = {"gpu": "t4,h100,b300", "nvrtc": "13.0"}
    answer = warpfit.explain("moe", tokens=256, experts=32, top_k=4, format="mxfp4", bias=True, **GPT_OSS, **machines)
    assert [step["op"] for step in answer["steps"]] == ["grouped_linear"] * 2
    product = warpfit.explain("grouped-linear", groups=8, m=64, n=512, k=256, masked=True, format="nvfp4", **machines)
    for each in (answer, product):
        assert [plan["chosen"]["family"] for plan in each["plans"]][1:] == ["wgmma", "mma"]
    with pytest.raises(ValueError, match="groups is 0"):
        warpfit.explain("grouped_linear", groups=0, m=64, n=512, k=256, **machines)


@pytest.mark.gpu
@pytest.mark.parametrize("trains", [False, True])
def test_a_graph_follows_the_routing(trains):
    x, ids, weights, *experts = layer("cuda", 37, format="fp8")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = warpfit.moe(x.requires_grad_(trains), ids, weights, *experts)
        gradient = torch.autograd.grad(out.sum(), x)[0] if trains else None
    for new_ids in (routing(37, 6, 2, "cuda")[0], 5, -1):
        ids[:] = new_ids
        graph.replay()
        double = exact(x.detach()).requires_grad_()
        expected = reference.moe(double, ids, weights, *experts)
        assert_close(out, expected)
        if trains:
            assert_close(gradient, torch.autograd.grad(expected.sum(), double)[0], ulps=3)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"expert_ids": torch.zeros(5, 2)}, TypeError, "expert_ids has dtype .*; expected int32 or int64"),
        ({"expert_ids": torch.zeros(4, 2).long()}, ValueError, r"expert_ids has shape \[4, 2\]; expected \[5, "),
        ({"expert_weights": torch.ones(5, 3)}, ValueError, r"expert_weights has shape \[5, 3\]; expected \[5, 2\]"),
        ({"expert_weights": None}, TypeError, "expert_weights is a NoneType"),
        ({"gate_up": torch.ones(3, 8, 4)}, ValueError, r"gate_up has shape \[3, 8, 4\]; expected \[E, 2I, 8\]"),
        ({"down": torch.ones(3, 2, 8)}, ValueError, r"down has shape \[3, 2, 8\]; expected \[3, 8, 2\]"),
        ({"down": torch.ones(3, 8, 2).half()}, TypeError, "down has dtype"),
        ({"down_bias": torch.ones(8)}, ValueError, r"down_bias has shape \[8\]; expected \[3, 8\]"),
        ({"activation": "tanh"}, ValueError, "activation is 'tanh'"),
        ({"interleaved": "yes"}, TypeError, "interleaved is 'yes'"),
        ({"quantize_input": True}, ValueError, "both weights are plain"),
    ],
)
def test_refusals(change, error, message, trains):
    arguments = layer("cpu", 5, 3, hidden=8, inner=2, dtype=torch.float32)
    arguments[0].requires_grad_(trains)
    names = ("x", "expert_ids", "expert_weights", "gate_up", "down")
    with pytest.raises(error, match=message):
        warpfit.moe(**(dict(zip(names, arguments, strict=True)) | change))
