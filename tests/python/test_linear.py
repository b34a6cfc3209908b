from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
import warpfit
from reference import K, N, assert_best_family, assert_close, families, layer, randn

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@pytest.mark.parametrize("rows", [(), (5,), (3, 100)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_matches_the_reference(device, dtype, rows):
    x, weight, bias = layer(device, rows, dtype=dtype)
    out = warpfit.linear(x, weight, bias)
    assert (out.dtype, out.device) == (dtype, x.device)
    assert_close(out, reference.linear(x, weight, bias))
    assert_best_family(device)


@pytest.mark.parametrize(
    ("activation", "gated", "rows"),
    [("gelu", False, 300), ("gelu_tanh", True, 5), ("silu", True, 300), ("relu", False, 5), (None, True, 5)],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_fuses_the_epilogue(device, dtype, activation, gated, rows):
    x, weight, bias = layer(device, (rows,), dtype=dtype)
    residual = randn(rows, N // (1 + gated), device=device, dtype=dtype)
    options = {"activation": activation, "gated": gated, "residual": residual}
    assert_close(warpfit.linear(x, weight, bias, **options), reference.linear(x, weight, bias, **options))
    assert_best_family(device)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 3, N), torch.float32),
        ((2, 3, N), torch.float16),
        ((2, 3, N), torch.float64),
        ((2, 3, N), torch.int64),
        ((N,), torch.bfloat16),
        ((3, N), torch.bfloat16),
        ((2, 1, 1), torch.float32),
        ((), torch.float32),
        ((4, 2, 3, N), torch.bfloat16),
    ],
)
def test_residual_promotes_and_broadcasts_as_torch_does(device, shape, dtype):
    x, weight, bias = layer(device, (2, 3))
    residual = randn(*shape, device=device, dtype=dtype)
    out = warpfit.linear(x, weight, bias, residual=residual)
    assert out.dtype == (torch.nn.functional.linear(x, weight, bias) + residual).dtype
    fused = dtype in DTYPES
    assert_close(out, reference.linear(x, weight, bias, residual=residual), precision=None if fused else x.dtype)


def offset(tensor, elements):
    buffer = tensor.new_full((tensor.numel() + elements,), torch.nan)
    return buffer[elements:].view_as(tensor).copy_(tensor)


VIEWS = {
    "offset": lambda tensor: offset(tensor, 1),
    "reversed axes": lambda tensor: tensor.transpose(0, -1).contiguous().transpose(0, -1),
    "every other": lambda tensor: tensor.repeat_interleave(2, -1)[..., ::2],
    "repeated": lambda tensor: tensor[:1].expand_as(tensor),
    "negated": lambda tensor: tensor._neg_view(),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_reads_any_view(device, view):
    x, weight, bias, residual = map(view, (*layer(device, (2, 3)), randn(2, 3, N, device=device)))
    out = warpfit.linear(x, weight, bias, residual=residual)
    assert_close(out, reference.linear(x, weight, bias, residual=residual))
    assert_best_family(device)


def test_imaginary_part_of_a_conjugate_keeps_its_sign():
    x = torch.randn(3, 8, dtype=torch.complex64).conj().imag
    weight = torch.randn(4, 8)
    assert x.is_neg()
    assert_close(warpfit.linear(x, weight), reference.linear(x, weight))


@pytest.mark.parametrize(("rows", "n", "k"), [((0,), 8, 8), ((2, 0), 8, 8), ((3,), 0, 8), ((3,), 8, 0)])
def test_empty_axes(device, rows, n, k):
    x, weight, bias = layer(device, rows, n, k)
    assert_close(warpfit.linear(x, weight, bias), reference.linear(x, weight, bias))


@given(
    rows=st.lists(st.integers(1, 6), max_size=3),
    half_n=st.integers(4, 70),
    k=st.integers(1, 300),
    dtype=st.sampled_from(DTYPES),
    activation=st.sampled_from(list(reference.ACTIVATIONS)),
    gated=st.booleans(),
    has_bias=st.booleans(),
    view=st.sampled_from(list(VIEWS)),
)
@settings(max_examples=60)
def test_random_calls(rows, half_n, k, dtype, activation, gated, has_bias, view):
    x, weight, bias = layer("cpu", rows, 2 * half_n, k, dtype)
    arguments = (VIEWS[view](x), weight, bias if has_bias else None)
    residual = randn(*rows, half_n if gated else 2 * half_n, device="cpu", dtype=dtype)
    options = {"activation": activation, "gated": gated, "residual": residual}
    assert_close(warpfit.linear(*arguments, **options), reference.linear(*arguments, **options))


def test_result_is_an_ordinary_tensor(device):
    x, weight, bias = layer(device)
    out = warpfit.linear(x, torch.nn.Parameter(weight, requires_grad=False), bias)
    assert type(out) is torch.Tensor
    assert out.is_contiguous()
    assert not out._is_view()
    assert out.resize_(2 * out.numel()).numel() == 10 * N
    with torch.inference_mode():
        assert warpfit.linear(x, weight, bias).is_inference()


def test_names_as_people_type_them():
    x, weight, bias = layer("cpu")
    assert torch.equal(*(warpfit.linear(x, weight, bias, activation=name) for name in ("gelu_tanh", "GELU-tanh")))


def test_subclass_sees_the_call_and_survives_it(device):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    x, weight, bias = layer(device)
    out = warpfit.linear(x.as_subclass(Watched), weight, bias)
    assert type(out) is Watched
    assert torch.ops.warpfit.linear.default in seen
    assert torch.equal(out, warpfit.linear(x, weight, bias))


def test_meta_tensors_give_the_shape():
    x, weight, bias = layer("meta", (2, 3))
    out = warpfit.linear(x, warpfit.quantize(weight, "fp8"), bias, activation="silu", gated=True)
    assert (out.shape, out.dtype, out.is_meta) == ((2, 3, N // 2), x.dtype, True)
    assert not families()


def test_threads_call_at_once(device):
    x, weight, bias = layer(device)
    expected = warpfit.linear(x, weight, bias)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: warpfit.linear(x, weight, bias), range(40)))
    assert all(torch.equal(out, expected) for out in results)
    assert sum(entry.calls for entry in warpfit.report().entries) == 41


@pytest.mark.gpu
def test_runs_on_the_current_stream():
    x, weight, bias = layer("cuda")
    expected = warpfit.linear(x, weight, bias)
    late = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        out = warpfit.linear(late.copy_(x), weight, bias)
    torch.cuda.synchronize()
    assert torch.equal(out, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["simt", "mma", "cublaslt"])
def test_other_gpu_families(family):
    x, weight, bias = layer("cuda", (37,), n=81, k=K + 3, dtype=torch.float16)
    # A rehearsal leaves vendor libraries out.
    with warpfit.only(family), warpfit.rehearse(None) if family == "cublaslt" else nullcontext():
        assert_close(warpfit.linear(x, weight), reference.linear(x, weight))
        assert_close(warpfit.linear(x, weight, bias), reference.linear(x, weight, bias))
    assert families() == {family}


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_tensors_device():
    x, weight, bias = layer("cuda:1")
    out = warpfit.linear(x, weight, bias)
    assert (out.device, torch.cuda.current_device()) == (x.device, 0)
    assert_close(out, reference.linear(x, weight, bias))
