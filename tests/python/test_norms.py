from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import norms_reference as reference
import warpfit
from norms_reference import LAYOUTS, assert_ran_quickly, laid_out
from reference import assert_close, assert_gradients, exact, randn

DTYPES = (torch.bfloat16, torch.float16, torch.float32)
both_norms = pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])


def block(module, name, x, weight, bias, residual):
    """Every option, with both results in use."""
    options = {"weight_offset": 1.0} if name == "rms_norm" else {"bias": bias}
    out, total = getattr(module, name)(x, weight, eps=0.01, residual=residual, **options)
    return torch.stack((out, total + bias))


def leaves_of(device, rows=(3, 7), width=768, dtype=torch.bfloat16):
    shapes = ((*rows, width), (width,), (width,), (*rows, width))
    return [randn(*shape, device=device, dtype=dtype, grad=True) for shape in shapes]


@pytest.mark.parametrize("width", [1, 7, 8, 128, 768, 2056, 16384, 65536 + 3])
def test_widths(device, width):
    x, weight, bias, _ = (leaf.detach() for leaf in leaves_of(device, (5,), width))
    assert_close(warpfit.rms_norm(x, weight), reference.rms_norm(x, weight))
    assert_close(warpfit.layer_norm(x, weight, bias), reference.layer_norm(x, weight, bias))
    if width % 8 == 0:
        assert_ran_quickly(device, "rms_norm", "layer_norm")


@both_norms
@pytest.mark.parametrize(
    ("rows", "width"), [((3, 7), 768), ((1400,), 768), ((2, 3), 2048), ((4200,), 24), ((3,), 20001)]
)
def test_gradients(device, name, rows, width):
    leaves = leaves_of(device, rows, width, torch.float32)
    assert_gradients(partial(block, warpfit, name), partial(block, reference, name), leaves)
    if width % 8 == 0:
        assert_ran_quickly(device, name, f"{name}_backward")


def test_gradients_of_the_widest_held_rows(device):
    leaves = leaves_of(device, (131,), 16384, torch.float16)[:2]
    assert_gradients(warpfit.rms_norm, reference.rms_norm, leaves)
    assert_ran_quickly(device, "rms_norm", "rms_norm_backward")


@settings(max_examples=40)
@given(data=st.data())
def test_any_dtypes_layouts_and_options(device, data):
    shape = [*data.draw(st.lists(st.integers(0, 4), max_size=3)), data.draw(st.sampled_from([3, 10, 40, 131]))]

    def tensor(*sizes, optional=True):
        if optional and data.draw(st.booleans()):
            return None
        values = randn(*sizes, device=device, dtype=data.draw(st.sampled_from(DTYPES)))
        return laid_out(values, data.draw(st.sampled_from(LAYOUTS))).requires_grad_(data.draw(st.booleans()))

    name = data.draw(st.sampled_from(["rms_norm", "layer_norm"]))
    tensors = {"x": tensor(*shape, optional=False), "weight": tensor(shape[-1]), "residual": tensor(*shape)}
    if name == "layer_norm":
        tensors["bias"] = tensor(shape[-1])
    learned = [key for key, value in tensors.items() if value is not None and value.requires_grad]

    def run(module, *leaves):
        results = getattr(module, name)(**tensors | dict(zip(learned, leaves, strict=True)), eps=0.5)
        return results if tensors["residual"] is None else torch.stack(results)

    dtypes = [value.dtype for value in tensors.values() if value is not None]
    coarsest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
    # A GPU would compile for each combination.
    with warpfit.only("simt"):
        if learned:
            leaves = [tensors[key] for key in learned]
            assert_gradients(partial(run, warpfit), partial(run, reference), leaves, precision=coarsest, ulps=2)
        else:
            assert_close(run(warpfit), run(reference), precision=coarsest, ulps=2)


@both_norms
def test_a_residual_gives_the_bits_of_adding_it_first(device, name):
    norm = getattr(warpfit, name)
    x, weight = randn(3, 5, 768, device=device), randn(768, device=device, dtype=torch.float32)
    for residual in (randn(3, 5, 768, device=device), randn(5, 768, device=device, dtype=torch.float32)):
        out, total = norm(x, weight, residual=residual)
        torch.testing.assert_close(total, x + residual, rtol=0, atol=0)
        torch.testing.assert_close(out, norm(x + residual, weight), rtol=0, atol=0)


def test_rows_far_from_zero_huge_or_not_finite(device):
    x = randn(4, 768, device=device, dtype=torch.float32) + 1000
    assert (exact(warpfit.layer_norm(x)) - reference.layer_norm(x)).abs().max() < 1e-3
    largest = torch.full((2, 768), 60000.0, device=device, dtype=torch.float16)
    assert warpfit.rms_norm(largest).unique().tolist() == [1]
    assert warpfit.layer_norm(largest).unique().tolist() == [0]
    x[1, 5] = torch.nan
    assert warpfit.rms_norm(x).isnan().sum(-1).tolist() == [0, 768, 0, 0]


def test_results_repeat_and_a_row_does_not_depend_on_its_batch(device):
    leaves = leaves_of(device, (1500,))
    first, second = (
        torch.autograd.grad(block(warpfit, "layer_norm", *leaves).square().sum(), leaves) for _ in range(2)
    )
    assert all(map(torch.equal, first, second))
    assert torch.equal(warpfit.layer_norm(leaves[0])[77], warpfit.layer_norm(leaves[0][77]))


def test_one_unused_result(device):
    x, weight, _, residual = leaves_of(device, dtype=torch.float32)
    for index in (0, 1):
        assert_gradients(
            lambda x, residual, index=index: warpfit.rms_norm(x, weight, residual=residual)[index],
            lambda x, residual, index=index: reference.rms_norm(x, weight, residual=residual)[index],
            (x, residual),
        )


def test_autocast_gives_the_dtypes_of_torch(device):
    for dtype in (torch.bfloat16, torch.float32):
        x = randn(2, 768, device=device, dtype=dtype)
        with torch.autocast(device, torch.bfloat16):
            for eps in (1e-5, 1):  # An integer takes the general route.
                assert warpfit.layer_norm(x, eps=eps).dtype == F.layer_norm(x, [768]).dtype
                assert warpfit.rms_norm(x, eps=eps).dtype == dtype


@both_norms
def test_compiled_whole(device, name):
    torch.compiler.reset()
    compiled = torch.compile(partial(block, warpfit, name), fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in ((3, 7), (2, 5)):
        assert_gradients(compiled, partial(block, reference, name), leaves_of(device, rows), ulps=2)
    x, weight, bias, _ = leaves_of(device)
    torch.library.opcheck(torch.ops.warpfit.norm, (x, weight, bias, None, name == "layer_norm", 1e-5, 0.0, False, ""))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": [1.0]}, TypeError, "x is a list"),
        ({"x": torch.tensor(1.0)}, ValueError, "x has no axes"),
        ({"x": torch.ones(2, 8).double()}, TypeError, "x has dtype torch.float64"),
        ({"weight": torch.ones(7)}, ValueError, r"weight has shape \[7\]; expected \[8\]"),
        ({"weight": torch.ones(8, device="meta")}, ValueError, "weight is on meta"),
        ({"residual": torch.ones(3, 8)}, ValueError, r"residual has shape \[3, 8\]"),
        ({"eps": None}, TypeError, "eps is None"),
        ({"eps": -1.0}, ValueError, "eps is -1"),
        ({"weight_offset": torch.nan}, ValueError, "weight_offset is nan"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        warpfit.rms_norm(**{"x": torch.ones(2, 8)} | arguments)


def test_no_second_derivative_in_silence():
    x = torch.ones(2, 8, requires_grad=True)
    with pytest.raises(NotImplementedError, match="layer_norm has no second derivative"):
        torch.autograd.grad(warpfit.layer_norm(x).sum(), x, create_graph=True)


@pytest.mark.gpu
def test_both_passes_in_a_graph():
    """No other test has this width, so the kernels are planned and loaded during the capture."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x, weight, _, incoming = leaves_of("cuda", (70,), 1280)
        with torch.cuda.graph(graph, stream=stream):
            out = warpfit.rms_norm(x, weight)
            gradients = torch.autograd.grad(out, (x, weight), incoming)
    x.detach().normal_()
    graph.replay()
    doubles = [exact(leaf.detach()).requires_grad_() for leaf in (x, weight)]
    expected = reference.rms_norm(*doubles)
    wanted = torch.autograd.grad(expected, doubles, exact(incoming))
    for actual, value in zip((out, *gradients), (expected, *wanted), strict=True):
        assert_close(actual, value)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["mma", "simt"])
def test_offsets_past_two_to_the_31(family):
    x = torch.empty_strided((3, 768), (2**30 + 8, 1), device="cuda", dtype=torch.bfloat16).normal_()
    heads, (cos, sin) = x.unflatten(1, (12, 64)), reference.angles(3, 32, device="cuda")
    with warpfit.only(family):
        assert_close(warpfit.rms_norm(x), reference.rms_norm(x.contiguous()))
        expected = reference.rotary(heads.contiguous(), cos, sin)
        assert_close(warpfit.rotary(heads, cos, sin, inplace=True).contiguous(), expected)
