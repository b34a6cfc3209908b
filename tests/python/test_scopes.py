"""rehearse() and tune(). only() shares their mechanism."""

import json
import os
import pty
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import reference
import warpfit
from reference import N, assert_best_family, assert_close, layer, run_python
from warpfit import _core


def default_gpu():
    """What `explain` plans for when it is given no GPU, which follows the thread's rehearsal."""
    plan = warpfit.explain("linear", m=1, n=8, k=8)["plans"][0]
    return plan["gpu"], plan["sms"]


@pytest.mark.parametrize(
    ("gpu", "sms", "error", "message"),
    [
        ("voodoo", None, ValueError, "voodoo"),
        ("cpu", None, ValueError, "expected a GPU"),
        ("", None, ValueError, "gpu is ''"),
        (4, None, TypeError, "gpu is 4"),
        ("t4", 0, ValueError, "sms is 0"),
        ("t4", 2**40, ValueError, "sms is 1099511627776"),
        ("t4", 1.5, TypeError, "sms is 1.5"),
        (None, 8, ValueError, "sms is 8"),
    ],
)
def test_a_bad_rehearsal_is_named_and_leaves_the_outer_blocks(gpu, sms, error, message):
    x, weight, _ = layer("cpu")
    with warpfit.only("simt"):
        with pytest.raises(error, match=message), warpfit.rehearse(gpu, sms=sms):
            pass
        with pytest.raises(RuntimeError, match=r"only\(\)"):
            warpfit.linear(x, weight)
    assert_close(warpfit.linear(x, weight), reference.linear(x, weight))


def test_blocks_of_different_kinds_combine_and_leave_host_calls_alone():
    x, weight, _ = layer("cpu")
    with warpfit.only("simt"), warpfit.rehearse("Tesla T4", sms=16), warpfit.tune():
        with pytest.raises(RuntimeError, match=r"only\(\)"):
            warpfit.linear(x, weight)
        with warpfit.only("cpu"):
            assert_close(warpfit.linear(x, weight), reference.linear(x, weight))
    (entry,) = warpfit.report().entries
    assert (entry.family, entry.rehearsed_on, entry.measured_us) == ("cpu", None, None)


def test_an_exported_backward_that_names_only_families_still_runs():
    x, weight, _ = layer("cpu")
    operands = (torch.ones(5, N, dtype=x.dtype), x, None, weight, None, None, None, False, x.dtype, None, None)
    (gradient,) = torch.ops.warpfit.linear_backward(*operands, "wgmma,cpu")
    assert_close(gradient, reference.exact(weight).sum(0).expand_as(x))
    with pytest.raises(RuntimeError, match=r"only\(\)"):
        torch.ops.warpfit.linear_backward(*operands, "wgmma,simt")


@pytest.mark.gpu
def test_rehearsals_nest_and_stay_on_their_thread():
    outside = default_gpu()
    with warpfit.rehearse("t4"), ThreadPoolExecutor(1) as pool:
        assert default_gpu() == ("T4", 40)
        assert "bf16_tensor_cores" not in warpfit.features("cuda")
        assert pool.submit(default_gpu).result() == outside
        with warpfit.rehearse("a10", sms=16):
            assert default_gpu() == ("A10", 16)
        with warpfit.rehearse(None):
            assert default_gpu()[1] == torch.cuda.get_device_properties(0).multi_processor_count
        assert default_gpu() == ("T4", 40)
    assert default_gpu() == outside


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_backward_inherits_the_rehearsal(compiled):
    torch.compiler.reset()
    linear = torch.compile(warpfit.linear, fullgraph=True, backend="aot_eager") if compiled else warpfit.linear
    x, weight, bias = layer("cuda", (3, 64), dtype=torch.float16, grad=True)
    for gpu in ("T4", "A10"):
        warpfit.reset_report()
        with warpfit.rehearse(gpu):
            out = linear(x, weight, bias)
        with warpfit.rehearse("l4"):
            gradient, _ = torch.autograd.grad(out.sum(), (x, weight))
        report = warpfit.report()
        assert sum(entry.calls for entry in report.entries if entry.op == "linear") == 3
        assert {(entry.gpu, entry.family) for entry in report.entries if entry.op == "linear"} == {(gpu, "mma")}
        assert f"cuda:0 as {gpu}" in str(report)
        assert_close(out, reference.linear(x, weight, bias))
        assert_close(gradient, reference.exact(weight.detach()).sum(0).expand_as(x))


@pytest.mark.gpu
def test_plans_and_accelerate_follow_the_rehearsal():
    x, weight, _ = layer("cuda", dtype=torch.float16)
    model = torch.nn.ModuleDict({"fp16": torch.nn.Linear(64, 64).half(), "bf16": torch.nn.Linear(64, 64).bfloat16()})
    with warpfit.rehearse("t4"):
        plans = _core.linear_plans(x, weight, x.new_empty(5, N))
        warpfit.accelerate(model.cuda())
    assert {plan.family for plan in plans} == {"mma", "simt"}
    assert [skipped.name for skipped in warpfit.report().skipped] == ["bf16"]
    with warpfit.rehearse("a10"):
        assert type(warpfit.accelerate(model)["bf16"]) is warpfit.nn.Linear
        warpfit.linear(x, weight)
    assert_best_family("cuda")


TUNING = """
import json, torch, warpfit

def measured(run):
    warpfit.reset_report()
    run()
    return [entry.measured_us is not None for entry in warpfit.report().entries if entry.op == "linear"]

x = torch.ones(16, 256, device="cuda", dtype=torch.float16, requires_grad=True)
weight = torch.ones(128, 256, device="cuda", dtype=torch.float16)
results, outs = {}, []
with warpfit.tune():
    torch.use_deterministic_algorithms(True)
    results["deterministic"] = measured(lambda: warpfit.linear(x, weight))
    torch.use_deterministic_algorithms(False)
    results["forward"] = measured(lambda: outs.append(warpfit.linear(x, weight)))
results["backward"] = measured(lambda: outs[0].backward(torch.ones_like(outs[0])))
results["afterwards"] = measured(lambda: warpfit.linear(x, weight))
results["shown"] = "tuned" in str(warpfit.report()).splitlines()[0]
results["new"] = measured(lambda: warpfit.linear(x, weight[:64]))
results["values"] = [outs[0].unique().tolist(), x.grad.unique().tolist()]
print(json.dumps(results))
"""


@pytest.mark.gpu
def test_tune_measures_its_calls_and_their_backward_unless_deterministic(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPFIT_TUNING", str(tmp_path / "tuning.json"))
    assert json.loads(run_python("-c", TUNING)) == {
        "deterministic": [False],
        "forward": [True],
        "backward": [True],
        "afterwards": [True],
        "shown": True,
        "new": [False],
        "values": [[256], [128]],
    }


def test_progress_is_for_terminals_only(capsys, monkeypatch):
    warpfit._scope._show_progress("linear", "m<=8", "timing", 1, 4)
    assert capsys.readouterr().err == ""
    screen, keyboard = pty.openpty()
    with os.fdopen(keyboard, "w") as terminal, os.fdopen(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", terminal)
        warpfit._scope._show_progress("linear", "m<=8", "timing", 1, 4)
        assert shown.read(1000).endswith(b"timing 1 of 4 for linear m<=8")
        warpfit._scope._show_progress("linear", "m<=8", "finished", 4, 4)
        assert shown.read(1000) == b"\r\x1b[K"
