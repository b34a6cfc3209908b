"""`torch.compile(backend="warpfit")`. Most tests run Inductor's passes and then the graph, with no code generated."""

import math
import tomllib
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch._inductor import compile_fx, config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

import warpfit

FORCE = {"warpfit.force": True}
forced = partial(torch.compile, backend="warpfit", fullgraph=True, options=FORCE)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that Inductor would lower, as our pass leaves them."""
    seen = []

    def interpret(graph, *_, **__):
        config.post_grad_custom_pre_pass(graph.graph)
        graph.graph.lint()
        graph.recompile()
        seen.append(graph)
        run = lambda inputs: graph(*inputs)  # noqa: E731
        run._boxed_call = True
        return run

    real = compile_fx.compile_fx
    monkeypatch.setattr(compile_fx, "compile_fx", lambda *a, **k: real(*a, **{"inner_compile": interpret, **k}))
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield seen


def calls(graph):
    """Each product as what it has of bias, activation, gate and residual. None stands for one of torch's."""
    found = []
    for node in graph.graph.nodes:
        if node.target is torch.ops.warpfit.compiled_linear.default:
            _, _, bias, residual, activation, gated, _ = node.args
            found.append(
                " ".join(filter(None, [bias and "bias", activation, gated and "gated", residual and "residual"]))
            )
        elif node.target in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            found.append(None)
    return found


def ran():
    return {entry.op for entry in warpfit.report().entries}


def assert_matches(compiled, function, *inputs, tolerance=1e-5):
    """The results, and any gradients, against the same function in float64."""
    exact = [each.detach().double().requires_grad_(each.requires_grad) for each in inputs]
    pairs = [(compiled(*inputs), function(*exact))]
    if pairs[0][0].requires_grad:
        weights = torch.randn_like(pairs[0][0])
        gradients = [
            torch.autograd.grad(out, [each for each in leaves if each.requires_grad], weights.to(out.dtype))
            for out, leaves in zip(pairs[0], (inputs, exact), strict=True)
        ]
        pairs += zip(*gradients, strict=True)
    for got, wanted in pairs:
        assert got.shape == wanted.shape
        assert (got - wanted).abs().max() <= tolerance * max(wanted.abs().max(), 1)


def operands(rows=9, **options):
    shapes = [(2, rows, 8), (16, 8), (16,), (2, rows, 16)]
    x, weight, bias, residual = [torch.randn(shape, **options) for shape in shapes]
    return x, *[torch.nn.Parameter(each, each.requires_grad) for each in (weight, bias)], residual


def written_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


def gate(activation, first, second):
    return activation(first) * second


def used_twice(y, residual):
    return F.gelu(y) + y + residual


def in_place(y, residual):
    y.relu_()
    y += residual
    return y


EPILOGUES = [
    (lambda y, r: F.gelu(y) + r, "bias gelu residual"),
    (lambda y, r: F.gelu(y, approximate="tanh"), "bias gelu_tanh"),
    (lambda y, r: written_gelu(y), "bias gelu_tanh"),
    (lambda y, r: r + F.dropout(F.silu(y), training=False), "bias silu residual"),
    (in_place, "bias relu residual"),
    (lambda y, r: gate(F.gelu, *y.chunk(2, -1)), "bias gelu gated"),
    (lambda y, r: gate(F.silu, y[..., :8], y[..., 8:]), "bias silu gated"),
    # These only look alike.
    (lambda y, r: gate(F.gelu, *reversed(y.chunk(2, -1))), "bias"),
    (lambda y, r: gate(F.gelu, *y.chunk(2, 0)), "bias"),
    (lambda y, r: y * torch.sigmoid(1.702 * y), "bias"),
    (lambda y, r: torch.add(y, r, alpha=2), "bias"),
    (lambda y, r: y + r[0], "bias"),
    (lambda y, r: y + y, "bias"),
    (lambda y, r: y.view(2, 16, -1) + r.view(2, 16, -1), "bias"),
    (used_twice, "bias"),
]


def test_epilogues_are_fused_and_lookalikes_are_not(graphs):
    def all_of_them(x, weight, bias, residual):
        results = [each(F.linear(x, weight * (1 + i), bias), residual) for i, (each, _) in enumerate(EPILOGUES)]
        return torch.cat([result.flatten() for result in results])

    assert_matches(forced(all_of_them), all_of_them, *operands())
    assert calls(graphs[0]) == [fused for _, fused in EPILOGUES]


@pytest.mark.parametrize(
    ("rows", "expected"), [(9, ["silu gated", "bias residual"]), (3, ["", "silu", "bias residual"])]
)
def test_a_gate_of_two_layers_is_joined_for_many_rows(graphs, rows, expected):
    def mlp(x, weight, bias, _):
        return x + ((F.silu(F.linear(x, weight)) * F.linear(x, weight.cos())) @ weight + bias[:8])

    assert_matches(forced(mlp), mlp, *operands(rows))
    assert sorted(calls(graphs[0])) == sorted(expected)


def block(x, weight, bias, residual):
    return F.linear(F.gelu(F.linear(x, weight, bias)) + residual, weight.T) + x


def test_training_under_autocast_with_any_row_count(graphs):
    compiled = forced(block, dynamic=True)

    def with_autocast(*inputs):
        with torch.autocast("cpu", torch.bfloat16):
            return compiled(*inputs)

    assert_matches(with_autocast, block, *operands(requires_grad=True), tolerance=2e-2)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_matches(with_autocast, block, *operands(33, requires_grad=True), tolerance=2e-2)
    assert [calls(graph) for graph in graphs] == [["bias", "residual"], [""] * 4]
    assert {entry.work["x"]["dtype"] for entry in warpfit.report().entries} == {"bf16"}


def test_a_backward_pass_inherits_the_blocks_of_its_own_forward(graphs):
    compiled, inputs = forced(block), operands(requires_grad=True)
    with warpfit.only("simt"), pytest.raises(RuntimeError, match="only"):
        compiled(*inputs)
    out = compiled(*inputs)
    with warpfit.only("simt"):
        out.sum().backward()
    assert all(entry.work["x"]["order"] != "strided" for entry in warpfit.report().entries)


def heads(**options):
    return [torch.randn(2, count, 10, 8, **options) for count in (4, 2, 2)]


def test_sdpa_in_a_checkpoint_keeps_torchs_layout(graphs):
    def attend(q, k, v):
        out = checkpoint(F.scaled_dot_product_attention, q, k, v, is_causal=True, enable_gqa=True, use_reentrant=False)
        mask = torch.arange(10) % 3 > 0
        out = F.scaled_dot_product_attention(
            query=out.mT.contiguous().mT, key=q, value=q, attn_mask=mask[None], scale=0.5
        )
        return out.view(2, -1)

    assert_matches(forced(attend), attend, *heads(requires_grad=True))
    assert ran() == {"attention", "attention_backward"}
    assert not warpfit.report().skipped


@pytest.mark.filterwarnings("ignore:flex_attention called without", "ignore:return_lse")
@pytest.mark.parametrize("masked", [False, True])
def test_flex_attention(graphs, masked):
    slopes, documents = torch.randn(4), torch.arange(10) // 4
    mask = create_block_mask(lambda b, h, q, kv: documents[q] == documents[kv], None, None, 10, 10, "cpu", 4)

    def score_mod(score, b, h, q, kv):
        return score + slopes[h] * (q - kv)

    def attend(q, k, v):
        out, lse = flex_attention(q, k, v, score_mod, mask if masked else None, enable_gqa=True, return_lse=True)
        return out + lse[..., None]

    def dense(q, k, v):
        k, v, places = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), torch.arange(10)
        scores = q @ k.mT / math.sqrt(8) + slopes[:, None, None] * (places[:, None] - places)
        scores = scores.masked_fill(documents[:, None] != documents, -math.inf) if masked else scores
        return scores.softmax(-1) @ v + scores.logsumexp(-1, keepdim=True)

    assert_matches(forced(attend, dynamic=masked), dense, *heads())
    assert ran() == {"attention"}


def test_torchs_own_layer(graphs):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True).requires_grad_(False)
    x, padding = torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[4], [2]])
    torch.testing.assert_close(forced(layer)(x, src_key_padding_mask=padding), layer(x, src_key_padding_mask=padding))
    assert ran() == {"linear", "attention"}
    assert None not in calls(graphs[0])


def test_what_is_left_alone_is_listed(graphs):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.mlp = torch.nn.Sequential(torch.nn.Linear(8, 8))

        def forward(self, x):
            return F.scaled_dot_product_attention(self.mlp(x), x, x)

    layer, x = Layer().requires_grad_(False), heads()[0]
    torch.testing.assert_close(torch.compile(layer, backend="warpfit")(x), layer(x))
    assert (calls(graphs[0]), ran()) == ([None], set())
    reasons = {skipped.name: skipped.reason for skipped in warpfit.report().skipped}
    assert len(reasons) == 2
    assert "on the CPU" in reasons["mlp.0"]

    torch.testing.assert_close(forced(layer.double())(x.double()), layer(x.double()))
    assert "float64" in warpfit.report().skipped[-1].reason


def test_the_package_and_an_import_name_the_same_backend():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    entry_point = EntryPoint("warpfit", project["entry-points"]["torch_dynamo_backends"]["warpfit"], "")
    assert entry_point.load() is torch._dynamo.lookup_backend("warpfit")


def test_bad_options_are_named():
    with pytest.raises(Exception, match=r"warpfit\.force'\] is 'yes'"):
        torch.compile(block, backend="warpfit", options={"warpfit.force": "yes"})(*operands())


class CountingPass(CustomGraphPass):
    runs = 0

    def __call__(self, graph):
        CountingPass.runs += 1

    def uuid(self):
        return "counting"


def test_inductor_caches_it_and_is_otherwise_unchanged(device, tmp_path, monkeypatch):
    """Everything here is ours, so Inductor has no kernel of its own to build."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))

    def layer(x, weight, bias, residual):
        y = (F.gelu(F.linear(x, weight, bias)) + residual)[None]
        return F.scaled_dot_product_attention(y, y, y)

    inputs, before = operands(device=device), config.get_config_copy()
    counters.clear()
    for _ in range(2):
        torch.compiler.reset()
        warpfit.reset_report()
        compiled = forced(layer, options=FORCE | {"post_grad_custom_pre_pass": CountingPass()})
        assert_matches(compiled, layer, *inputs, tolerance=1e-4)
        assert ran() == {"linear", "attention"}
    assert counters["inductor"]["fxgraph_cache_hit"] == 1
    if hasattr(config, "unsafe_marked_cacheable_functions"):
        assert counters["aot_autograd"]["autograd_cache_hit"] == 1
    assert config.get_config_copy() == before
    assert CountingPass.runs > 0 or torch.__version__ < "2.7"  # Its Inductor drops a pass that is given as an option.


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [None, "reduce-overhead", "max-autotune-no-cudagraphs"])
def test_modes_on_a_gpu(mode):
    def layer(x, weight, bias, residual):
        y = F.linear(x, weight / 8, bias)[None]
        return F.scaled_dot_product_attention(y, y, y, is_causal=True)[0] + residual

    compiled = torch.compile(layer, backend="warpfit", mode=mode, fullgraph=True)
    for _ in range(3):
        shapes = [(2, 256, 64), (64, 64), (64,), (2, 256, 64)]
        inputs = [torch.randn(shape, device="cuda", dtype=torch.float16, requires_grad=True) for shape in shapes]
        assert_matches(compiled, layer, *inputs, tolerance=1e-2)
    assert ran() == {"linear", "attention", "attention_backward"}
    assert not warpfit.report().skipped
    if mode == "max-autotune-no-cudagraphs":
        assert all(entry.measured_us for entry in warpfit.report().entries)


@pytest.mark.gpu
def test_tunes_on_fewer_sms_than_inductor_does():
    inputs = [torch.randn(shape, device="cuda", dtype=torch.float16) / 8 for shape in [(200, 192), (320, 192)]]
    compiled = torch.compile(F.linear, backend="warpfit", mode="max-autotune-no-cudagraphs", fullgraph=True)
    with warpfit.rehearse("t4"):
        out = compiled(*inputs)
    torch.testing.assert_close(out.double(), inputs[0].double() @ inputs[1].double().T, rtol=2e-3, atol=2e-3)
    (entry,) = warpfit.report().entries
    assert (entry.sms, entry.family) == (40, "mma")
    assert entry.measured_us
