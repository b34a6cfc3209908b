"""What only a fresh interpreter can show."""

from reference import run_python


def test_import_and_first_call_load_nothing_slow_and_change_nothing():
    script = """
import sys, torch
forward = torch.nn.Linear.forward
import warpfit
before = set(sys.modules)
x = torch.ones(2, 8)
warpfit.linear(x, x)
warpfit.linear(x, warpfit.quantize(x, "fp8"), residual=torch.ones(2))
warpfit.linear(x.requires_grad_(), x, activation="gelu")
print(sorted(set(sys.modules) - before), "torch._dynamo" in sys.modules, torch.cuda.is_initialized())
print(torch.nn.Linear.forward is forward)
"""
    assert run_python("-c", script).split() == ["[]", "False", "False", "True"]


def test_torch_without_the_dlpack_exchange_api(device):
    script = f"""
import torch
torch.Tensor.__dlpack_c_exchange_api__ = None
import warpfit
x = torch.randint(3, (2, 5, 385)).to("{device}").float()[..., 1:]
weight = torch.randint(3, (384, 256)).to("{device}").float().T
print(torch.equal(warpfit.linear(x, weight).cpu(), x.cpu() @ weight.cpu().T))
"""
    assert run_python("-c", script).strip() == "True"
