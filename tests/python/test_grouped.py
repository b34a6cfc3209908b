from functools import partial

import pytest
import torch

import experts_reference as reference
import warpfit
from attention_gpu import rehearsed
from experts_reference import FORMATS, SIZES, grouped_rows, int32, matrices
from reference import K, N, assert_best_family, assert_close, assert_gradients, fp8_exact, randn

layouts = pytest.mark.parametrize("layout", ["offsets", "counts"])
traced = partial(torch.compile, fullgraph=True, backend="aot_eager")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@layouts
@pytest.mark.parametrize("format", [None, *FORMATS])
def test_every_format(device, layout, format):
    x, groups = grouped_rows(layout, SIZES, device)
    weight = matrices(len(SIZES), device, format)
    out = warpfit.grouped_linear(x, weight, **groups, zero_padding=True)
    assert_close(out, reference.grouped_linear(x, weight, **groups))
    assert torch.equal(out, warpfit.grouped_linear(x, weight, **groups, zero_padding=True))
    assert_best_family(device, "grouped_linear")


@layouts
@pytest.mark.parametrize("format", FORMATS)
def test_quantized_input(device, layout, format):
    x, groups = grouped_rows(layout, SIZES, device)
    x = warpfit.quantize(x.nan_to_num(), format, block=(1, 128) if format == "fp8" else None)
    weight = matrices(len(SIZES), device, format)
    out = warpfit.grouped_linear(x, weight, **groups, zero_padding=True)
    assert out.dtype == torch.bfloat16
    assert_close(out, reference.grouped_linear(x, weight, **groups))


@layouts
@pytest.mark.parametrize("sizes", [[300], [0, 0, 290], [0, 0], [1, 0, 2, 0] * 128], ids=len)
@pytest.mark.parametrize("format", [None, *FORMATS])
def test_uneven_groups(device, layout, sizes, format):
    x, groups = grouped_rows(layout, sizes, device, k=128, make=fp8_exact)
    weight = matrices(len(sizes), device, format, n=16, k=128)
    out = warpfit.grouped_linear(x, weight, **groups, zero_padding=True)
    assert_close(out, reference.grouped_linear(x, weight, **groups))


@pytest.mark.gpu
@pytest.mark.parametrize("format", [None, *FORMATS])
@pytest.mark.parametrize("gpu", ["v100", "t4", "a100", "a10", "l4", "b300", "rubin", "rtx5090"])
def test_every_format_in_every_rehearsal(gpu, format):
    for layout, sizes in (("offsets", [300]), ("counts", [0, 0, 290]), ("offsets", [1, 0, 2, 0] * 128)):
        x, groups = grouped_rows(layout, sizes, "cuda", k=128, dtype=torch.float16, make=fp8_exact)
        weight = matrices(len(sizes), "cuda", format, n=16, k=128, dtype=torch.float16)
        with rehearsed(gpu):
            out = warpfit.grouped_linear(x, weight, **groups, zero_padding=True, quantize_input=False)
        assert_close(out, reference.grouped_linear(x, weight, **groups))
    assert {entry.family for entry in warpfit.report().entries if entry.op == "grouped_linear"} == {"mma"}


@layouts
@pytest.mark.parametrize("quantize_input", [False, True])
@pytest.mark.parametrize(("n", "k"), [(80, 64), (192, 192), (80, 320), (192, 576)])
def test_partial_blocks_are_scaled(device, layout, quantize_input, n, k):
    x, groups = grouped_rows(layout, [1, 2, 3, 6], device, k=k, make=fp8_exact)
    weight = matrices(4, device, "fp8", n=n, k=k)
    weight.scales.mul_(torch.rand_like(weight.scales) + 0.5)  # So that another block's scale would show.
    out = warpfit.grouped_linear(x, weight, **groups, quantize_input=quantize_input, zero_padding=True)
    assert_close(out, reference.grouped_linear(x, weight, **groups))


@layouts
def test_a_block_of_zeros_and_an_outlier_are_quantised(device, layout):
    x, groups = grouped_rows(layout, SIZES, device, make=fp8_exact)
    rows = x.view(-1, K)
    rows[0, :128] = rows[1] = 0
    rows[2, 128:256] *= 2**12  # Its largest is 14,336, and it stays exact.
    weight = matrices(len(SIZES), device, "fp8")
    out = warpfit.grouped_linear(x, weight, **groups, quantize_input=True, zero_padding=True)
    expected = reference.grouped_linear(x, weight, **groups)
    for row in range(4):  # One by one, or the outlier would set the tolerance of all.
        assert_close(out.view(-1, N)[row], expected.view(-1, N)[row])


@layouts
def test_long_positive_sums_stay_accurate(device, layout):
    x, groups = grouped_rows(layout, [3, 2], device, k=16384, make=fp8_exact)
    x, weight = x.abs(), warpfit.quantize(matrices(2, device, n=16, k=16384).abs(), "fp8")
    out = warpfit.grouped_linear(x, weight, **groups, quantize_input=True, zero_padding=True)
    assert_close(out, reference.grouped_linear(x, weight, **groups))


@pytest.mark.parametrize("format", [None, *FORMATS])
def test_bf16_beyond_the_range_of_fp16(device, format):
    x, groups = grouped_rows("offsets", SIZES, device)
    x, weight = x * 2.0**40, matrices(len(SIZES), device, format)
    out = warpfit.grouped_linear(x, weight, **groups, zero_padding=True)
    assert_close(out, reference.grouped_linear(x, weight, **groups))


@pytest.mark.parametrize("far", ["x", "weight"])
def test_rows_and_groups_past_2_to_the_31_elements(device, far):
    stride = 2**30 + 64
    if device == "cuda" and torch.cuda.mem_get_info()[0] < 5 * stride:
        pytest.skip("too little free memory")
    call = {"x": randn(3, K, device=device), "weight": matrices(3, device), "offsets": int32([1, 2, 3], device)}
    expected, near = reference.grouped_linear(**call), call[far]
    call[far] = near.new_empty_strided(near.shape, (stride, *near.stride()[1:])).copy_(near)
    assert_close(warpfit.grouped_linear(**call), expected)


@layouts
@pytest.mark.parametrize("start", [1, 2, 3])
def test_tensors_that_start_inside_a_buffer(device, layout, start):
    def moved(tensor):
        return tensor.new_empty(tensor.numel() + start)[start:].view(tensor.shape).copy_(tensor)

    x, groups = grouped_rows(layout, SIZES, device)
    call = {"x": x, "weight": matrices(len(SIZES), device), "bias": randn(len(SIZES), N, device=device), **groups}
    out = warpfit.grouped_linear(**{name: moved(each) for name, each in call.items()}, zero_padding=True)
    assert_close(out, reference.grouped_linear(**call))


def test_the_most_groups(device):
    x, weight = randn(65536, 1, 8, device=device), matrices(65536, device, n=8, k=8)
    counts = torch.randint(2, (65536,), dtype=torch.int32).to(device)
    out = warpfit.grouped_linear(x, weight, counts=counts, zero_padding=True)
    assert_close(out, x.double() @ weight.double().mT * counts[:, None, None])


def test_weights_that_the_previous_call_wrote(device):
    x, groups = grouped_rows("offsets", SIZES, device)
    mixer, counts = matrices(len(SIZES), device, n=K), int32([N] * len(SIZES), device)
    for source in [matrices(len(SIZES), device) for _ in range(3)]:
        weight = warpfit.grouped_linear(source, mixer, counts=counts)
        out = warpfit.grouped_linear(x, weight, **groups, zero_padding=True)
        assert_close(out, reference.grouped_linear(x, weight, **groups))


@layouts
def test_rows_in_no_group_are_zeros_when_training(device, layout):
    x, groups = grouped_rows(layout, SIZES, device)
    weight = matrices(len(SIZES), device, grad=layout == "counts")
    torch.full((*x.shape[:-1], N), torch.nan, dtype=x.dtype, device=device)  # The result may get this memory.
    assert not warpfit.grouped_linear(x, weight, **groups)[x[..., 0].isnan()].any()


@layouts
@pytest.mark.parametrize("interleaved", [False, True])
def test_bias_and_gate(device, layout, interleaved):
    x, groups = grouped_rows(layout, SIZES, device)
    leaves = x.requires_grad_(), matrices(len(SIZES), device, grad=True), randn(len(SIZES), N, device=device, grad=True)

    def run(function, x, weight, bias):
        return function(x, weight, **groups, bias=bias, activation="silu", gated=True, interleaved=interleaved)

    with torch.no_grad():
        fused = run(partial(warpfit.grouped_linear, zero_padding=True), *leaves)
    assert_close(fused, run(reference.grouped_linear, *leaves))
    assert_gradients(partial(run, warpfit.grouped_linear), partial(run, reference.grouped_linear), leaves)


@layouts
@pytest.mark.parametrize("route", [lambda call: call, traced], ids=["eager", "compiled"])
def test_gradients(device, layout, route):
    x, groups = grouped_rows(layout, SIZES, device)
    leaves = x.requires_grad_(), matrices(len(SIZES), device, grad=True)
    run = partial(route(warpfit.grouped_linear), **groups)
    assert_gradients(run, partial(reference.grouped_linear, **groups), leaves)
    run(*leaves).sum().backward()
    assert [bool(each.any()) for each in leaves[1].grad] == [size > 0 for size in SIZES]


@layouts
@pytest.mark.parametrize("format", FORMATS)
def test_gradient_of_the_input_in_every_format(device, layout, format):
    x, groups = grouped_rows(layout, SIZES, device)
    options = {"weight": matrices(len(SIZES), device, format), **groups}
    runs = [partial(function, **options) for function in (warpfit.grouped_linear, reference.grouped_linear)]
    assert_gradients(*runs, (x.requires_grad_(),))


def test_autocast_gives_gradients_in_the_leaves_dtype(device):
    x, groups = grouped_rows("offsets", SIZES, device, dtype=torch.float32)
    leaves = x.requires_grad_(), matrices(len(SIZES), device, dtype=torch.float32, grad=True)
    run = torch.autocast(device, torch.float16)(partial(warpfit.grouped_linear, **groups))
    assert run(*leaves).dtype == torch.float16
    assert_gradients(run, partial(reference.grouped_linear, **groups), leaves, precision=torch.float16)


def test_one_graph_serves_every_routing():
    compiled, weight = traced(warpfit.grouped_linear, dynamic=True), matrices(3, "cpu", "nvfp4")
    for stance, sizes in (("default", [2, 0, 3]), ("fail_on_recompile", [0, 30, 1])):
        x, groups = grouped_rows("offsets", sizes, "cpu")
        with torch.compiler.set_stance(stance):
            assert_close(compiled(x, weight, **groups), reference.grouped_linear(x, weight, **groups))


@pytest.mark.gpu
@layouts
@pytest.mark.parametrize("format", [None, "fp8", "nvfp4"])
def test_a_graph_follows_the_counts(layout, format):
    x, groups = grouped_rows(layout, [40] * 4, "cuda")
    x, weight, graph = x.nan_to_num(), matrices(4, "cuda", format), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = warpfit.grouped_linear(x, weight, **groups, zero_padding=True)
    for sizes in ([3, 40, 0, 17], [0, 0, 0, 0], [40, 1, 33, 40]):
        groups[layout].copy_(grouped_rows(layout, sizes, "cuda")[1][layout])
        graph.replay()
        assert_close(out, reference.grouped_linear(x, weight, **groups))


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"offsets": None}, ValueError, "neither offsets nor counts"),
        ({"counts": int32([1, 1], "cpu")}, ValueError, "both offsets and counts"),
        ({"offsets": [2, 5]}, TypeError, "offsets is a list; expected an int32 tensor"),
        ({"offsets": torch.tensor([2, 5])}, TypeError, "offsets has dtype int64; expected int32"),
        ({"offsets": int32([2, 4, 5], "cpu")}, ValueError, r"offsets has shape \[3\]; expected \[2\]"),
        ({"x": torch.ones(2, 5, K)}, ValueError, r"with offsets expected \[M, K\]"),
        ({"x": torch.ones(5, 7)}, ValueError, "weight has shape"),
        ({"weight": torch.ones(8, K)}, ValueError, r"expected \[G, N, K\]"),
        ({"bias": torch.ones(8)}, ValueError, r"bias has shape \[8\]; expected \[2, 8\]"),
        ({"activation": "tanh"}, ValueError, "activation is 'tanh'"),
        ({"interleaved": True}, ValueError, "expected a gate"),
        ({"quantize_input": True}, ValueError, "quantize_input"),
        ({"expected_rows": "4"}, TypeError, "expected_rows is '4'"),
    ],
)
def test_refusals(change, error, message, trains):
    weight = torch.ones(2, 8, K, requires_grad=trains)
    with pytest.raises(error, match=message):
        warpfit.grouped_linear(**({"x": torch.ones(5, K), "weight": weight, "offsets": int32([2, 5], "cpu")} | change))
