"""Float64 references, and the checks that the tests share.

N and K are compiled into GPU kernels, so most tests share one pair and the GPU run compiles little.
"""

import os
import subprocess
import sys

import torch
import torch.nn.functional as F

import warpfit

N, K = 256, 384
E8M0 = getattr(torch, "float8_e8m0fnu", None)  # From torch 2.7 on.
ACTIVATIONS = {
    None: lambda x: x,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "relu": F.relu,
}


def randn(*shape, device, dtype=torch.bfloat16, scale=1.0, grad=False):
    return (torch.randn(shape) * scale).to(device, dtype).requires_grad_(grad)


def layer(device, rows=(5,), n=N, k=K, dtype=torch.bfloat16, grad=False):
    """x, weight and bias, sized so that results are near 1."""
    options = {"device": device, "dtype": dtype, "grad": grad}
    return randn(*rows, k, **options), randn(n, k, scale=max(k, 1) ** -0.5, **options), randn(n, **options)


def fp8_exact(*shape, device, dtype=torch.bfloat16):
    """Values that 1x128 quantisation does not change, however it rounds: each block's largest is 448 x 2^-7."""
    values = (torch.randn(shape) * 100).clamp(-448, 448).to(torch.float8_e4m3fn).float()
    values[..., ::128] = 448
    return (values / 128).to(device, dtype)


def exact(operand):
    """On the CPU in float64, and dequantised with no help from warpfit."""
    if not isinstance(operand, warpfit.Quantized):
        return operand.cpu().double()
    if operand.format != "fp8":
        return _exact_microscaled(operand.to("cpu"))
    data, scales = operand.data.cpu().double(), operand.scales.cpu().double()
    for axis in (-1, -2)[: scales.dim()]:
        if scales.shape[axis] not in (1, data.shape[axis]):
            scales = scales.repeat_interleave(128, axis).narrow(axis, 0, data.shape[axis])
    return data * scales


def _exact_microscaled(operand):
    data = operand.data.double()
    if operand.data.dtype == torch.uint8:
        codes = torch.stack((data % 16, data // 16), -1).flatten(-2).long()
        data = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).double()[codes % 8] * (1 - codes // 8 * 2)
    scales = operand.scales.double().repeat_interleave(16 if operand.format == "nvfp4" else 32, -1)
    values = data * scales[..., : data.shape[-1]]
    if operand.global_scale is None:
        return values
    return values * operand.global_scale.double().view(*operand.global_scale.shape, *[1, 1][: values.dim()])


def linear(x, weight, bias=None, *, activation=None, gated=False, residual=None):
    out = F.linear(exact(x), exact(weight), None if bias is None else exact(bias))
    first, second = out.tensor_split(2, dim=-1) if gated else (out, 1)
    out = ACTIVATIONS[activation](first) * second
    return out if residual is None else out + exact(residual)


def assert_close(actual, expected, *, ulps=1, precision=None):
    """Within `ulps` of the largest value. Rounding the result takes half of one; float32 also sums in its own dtype."""
    assert actual.shape == expected.shape
    if expected.numel():
        unit = max(torch.finfo(precision or actual.dtype).eps, 1e-5)
        error = (exact(actual.detach()) - exact(expected.detach())).abs().max().item()
        assert error <= ulps * unit * expected.abs().max().item()


def assert_gradients(run, run_reference, leaves, *, precision=None, ulps=1):
    """A gradient passes three roundings: the pre-activation's, its gradient's and its own. `ulps` is the result's."""
    out = run(*leaves)
    incoming = torch.randn(out.shape).to(out.device, out.dtype)
    doubles = [exact(leaf.detach()).requires_grad_() for leaf in leaves]
    expected = run_reference(*doubles)
    assert_close(out, expected, ulps=ulps, precision=precision)
    gradients = torch.autograd.grad(out, leaves, incoming)
    wanted = torch.autograd.grad(expected, doubles, exact(incoming))
    for leaf, gradient, expected_gradient in zip(leaves, gradients, wanted, strict=True):
        assert gradient.dtype == leaf.dtype
        assert_close(gradient, expected_gradient, ulps=3, precision=precision)


def families():
    """Those that have run a linear call in this test."""
    return {entry.family for entry in warpfit.report().entries if entry.op == "linear"}


def best_families(work, features, vendor):
    """Those that may run a linear call on a GPU with `features`, where a vendor library is or is not a candidate."""
    dtype = "e4m3" if work["quantize_input"] else work["x"]["dtype"]
    scalings = work["x"]["scaling"], work["weight"]["scaling"]
    if (work["quantize_input"] or scalings[0] != "none") and {"1x32", "1x16"} & set(scalings):
        # Such an x is decoded, and fp16 holds only what came from fp16 or has NVFP4's narrow scales.
        dtype = "fp16" if work["x"]["dtype"] == "fp16" or scalings[0] == "1x16" else "bf16"
    if "wgmma" in features and dtype != "fp32":
        return {"wgmma"}
    needs = "bf16_tensor_cores" if dtype == "bf16" else "fp16_tensor_cores"
    ours = "mma" if dtype != "fp32" and needs in features else "simt"
    return {ours, "cublaslt"} if vendor else {ours}


def assert_best_family(device, op="linear"):
    """So that a fallback cannot pass for the fast path, on this GPU or a rehearsed one."""
    entries = [entry for entry in warpfit.report().entries if entry.op == op]
    assert entries
    for entry in entries:
        best = {"cpu"}
        if device != "cpu":
            with warpfit.rehearse(entry.gpu if entry.rehearsed_on else None):
                best = best_families(entry.work, warpfit.features(device), vendor=not entry.rehearsed_on)
        assert entry.family in best, warpfit.report()
        assert entry.fell_back_from is None, warpfit.report()


def run_python(*arguments):
    """Runs a fresh interpreter that finds the same packages, and returns what it printed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
