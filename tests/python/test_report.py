import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import reference
import warpfit
from reference import N, assert_close, layer
from warpfit import _core


def test_counts_calls_prints_and_saves(device, tmp_path):
    x, weight, bias = layer(device)
    for _ in range(3):
        warpfit.linear(x, weight, bias)
    report = warpfit.report()
    (entry,) = report.entries
    assert (entry.op, entry.device, entry.calls) == ("linear", str(x.device), 3)
    assert str(N) in entry.problem
    assert all(rejection.reason and rejection.family != entry.family for rejection in entry.rejected)
    header, row = str(report).splitlines()[:2]
    assert row[header.index("family") :].startswith(entry.family)
    assert row[header.index("evidence") :].startswith(entry.evidence)

    report.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert (saved["version"], saved["entries"][0]["problem"]) == (1, entry.problem)
    assert saved["entries"][0]["work"]["n"] == N

    warpfit.reset_report()
    assert not warpfit.report().entries
    warpfit.linear(x, weight, bias)
    assert warpfit.report().entries[0].calls == 1


def test_only_holds_for_its_block_and_its_thread():
    x, weight, _ = layer("cpu")
    expected = warpfit.linear(x, weight)
    with warpfit.only("wgmma", "simt"), ThreadPoolExecutor(1) as pool:
        with pytest.raises(RuntimeError, match="cpu"):
            warpfit.linear(x, weight)
        assert torch.equal(pool.submit(warpfit.linear, x, weight).result(), expected)
    assert torch.equal(warpfit.linear(x, weight), expected)


def test_explain_answers_for_absent_gpus():
    answer = warpfit.explain("linear", m=12, n=1024, k=512, dtype=torch.float16, format="fp8", gpu="Tesla T4,10.7")
    t4, rubin = answer["plans"]
    assert (t4["sms"], t4["capability"], rubin["capability"]) == (40, "7.5", "10.7")
    assert t4["chosen"]["estimated_us"] > 0
    assert "wgmma" in [rejection["family"] for rejection in t4["rejected"]]
    assert answer == warpfit.explain("linear", m=12, n=1024, k=512, dtype="fp16", format="fp8", gpu=["t4", 10.7])


def test_each_familys_best_listed_plan_runs(device):
    x, weight, bias = layer(device)
    out = torch.empty(5, N, device=device, dtype=x.dtype)
    plans = _core.linear_plans(x, weight, out, bias)
    assert plans
    for plan in {plan.family: plan for plan in reversed(plans)}.values():
        plan.prepare()
        # Torch aligns host memory to less than a workspace needs.
        buffer = torch.empty(plan.workspace_bytes + 256, dtype=torch.uint8, device=device)
        plan.run(x, weight, out.fill_(torch.nan), bias, workspace=buffer[-buffer.data_ptr() % 256 :])
        assert_close(out, reference.linear(x, weight, bias))
