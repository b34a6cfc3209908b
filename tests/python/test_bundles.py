"""From a saved report to a bundle, and from a bundle to a machine with no compiler."""

import json
import subprocess
from pathlib import Path

import pytest
import torch

import warpfit
from reference import run_python

PROGRAM = """
import json, sys, torch, warpfit

device, *row_counts = sys.argv[2:]
weight = torch.ones(2048, 1024, device=device, dtype=torch.float16)
values = set()
for rows in map(int, row_counts):
    x = torch.full((rows, 1024), 0.875, device=device, dtype=torch.float16)  # Exact in FP8 blocks.
    values |= set(warpfit.linear(x, weight, activation="relu").unique().tolist())
    values |= set(warpfit.linear(x, warpfit.quantize(weight, "fp8")).unique().tolist())
warpfit.report().save(sys.argv[1])
print(json.dumps(sorted(values)))
"""


def linear_entries(report, device, *row_counts):
    assert json.loads(run_python("-c", PROGRAM, report, device, *map(str, row_counts))) == [0.875 * 1024]
    return [entry for entry in json.loads(report.read_text())["entries"] if entry["op"] == "linear"]


def precompile(*arguments):
    command = [Path(__file__).parents[2] / "build/bin/warpfit", "precompile", "--json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def lose_the_compiler(monkeypatch):
    monkeypatch.setenv("WARPFIT_NVRTC", "/nowhere/libnvrtc.so")
    monkeypatch.setenv("WARPFIT_CACHE_DIR", "off")
    monkeypatch.setenv("WARPFIT_DISABLE", "cublaslt")


def test_a_report_from_the_cpu_is_precompiled_with_each_gpus_own_default(tmp_path):
    linear_entries(tmp_path / "report.json", "cpu", 300)
    plans = precompile("--from", tmp_path / "report.json", "--gpu", "t4,l4", "-o", tmp_path / "b")["plans"]
    assert {plan["gpu"] for plan in plans if "quantize_input" in plan["problem"]} == {"L4"}
    assert {plan["family"] for plan in plans if plan["op"] == "linear"} == {"mma"}


def test_a_report_holds_enough_of_a_flex_call_to_precompile_it(tmp_path):
    x, ids = torch.ones(1, 1, 300, 64, dtype=torch.float16), torch.arange(300) // 100
    warpfit.attention(x, x, x, score_mod=lambda s, b, h, q, k: s + k / 3, mask_mod=lambda b, h, q, k: ids[q] == ids[k])
    warpfit.report().save(tmp_path / "report.json")
    plans = precompile("--from", tmp_path / "report.json", "--gpu", "t4", "-o", tmp_path / "b")["plans"]
    assert {(plan["family"], "score_mod, mask_mod" in plan["problem"]) for plan in plans} == {("mma", True)}


@pytest.mark.gpu
def test_runs_from_a_precompiled_bundle_with_no_compiler(tmp_path, monkeypatch):
    report, bundle = tmp_path / "report.json", str(tmp_path / "fleet.bundle")
    monkeypatch.setenv("WARPFIT_DISABLE", "cublaslt")
    compiled = linear_entries(report, "cuda", 64, 300)
    precompile("--from", report, "-o", bundle)

    lose_the_compiler(monkeypatch)
    monkeypatch.setenv("WARPFIT_BUNDLE", f"{bundle}:off")
    bundled = linear_entries(report, "cuda", 64, 300, 100, 2000)
    assert [(e["family"], e["config"]) for e in bundled[:4]] == [(e["family"], e["config"]) for e in compiled]
    assert {entry["bundle"] for entry in bundled} == {bundle}


@pytest.mark.gpu
@pytest.mark.parametrize(("bundles", "family", "bundle"), [("", "mma", "the default bundle"), ("off", "simt", None)])
def test_with_no_compiler_the_default_bundle_runs_and_then_the_built_in_kernels(
    tmp_path, monkeypatch, bundles, family, bundle
):
    lose_the_compiler(monkeypatch)
    monkeypatch.setenv("WARPFIT_BUNDLE", bundles)
    entries = linear_entries(tmp_path / "report.json", "cuda", 64, 300)
    assert {(entry["family"], entry["bundle"]) for entry in entries} == {(family, bundle)}


def test_the_package_finds_its_default_bundle():
    answer = warpfit.explain("linear", m=64, n=2048, k=7168, format="fp8", gpu="a10", nvrtc="none", driver="13.0")
    assert answer["plans"][0]["chosen"]["bundle"] == "the default bundle"
