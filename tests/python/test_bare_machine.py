"""Programs that start with less than a toolkit, or that fork."""

import pytest

from reference import run_python


@pytest.mark.parametrize("nvrtc", ["", "/nowhere/libnvrtc.so"], ids=["no nvcc", "no nvrtc"])
def test_a_fork_after_import_runs_on_what_is_there(device, nvrtc, monkeypatch):
    monkeypatch.setenv("PATH", "")
    if nvrtc:
        monkeypatch.setenv("WARPFIT_NVRTC", nvrtc)
    script = f"""
import os, torch, warpfit
torch.set_num_threads(1)
x = torch.ones(64, 128, dtype=torch.float16)
warpfit.linear(x, x)
warpfit.explain("linear", m=64, n=64, k=128, gpu="t4")
if os.fork() == 0:
    x = x.to("{device}")
    print(warpfit.linear(x, x).unique().tolist(), warpfit.report().entries[-1].device.split(":")[0], flush=True)
    os._exit(0)
print(os.wait()[1])
"""
    assert run_python("-c", script).split() == ["[128.0]", device, "0"]
