"""Attention, experts and whole models in `tune` and `precompile`."""

import json
from pathlib import Path

import command
import pytest
from here import needs_gpu

WORK = {
    "attention": "attention --heads 8 --seq 1024 --head-dim 32 --causal",
    "attention_backward": "attention --heads 8 --seq 1024 --head-dim 32 --backward",
    "grouped_linear": "grouped-linear --groups 4 --m 16 --n 64 --k 128 --masked",
    "moe": "moe --tokens 7 --experts 6 --top-k 2 --hidden 160 --intermediate 72",
    "model": "--model config.json",
}
CONFIG = {"model_type": "qwen3_moe", "hidden_size": 128, "num_attention_heads": 4, "num_experts": 8}


@pytest.fixture(autouse=True)
def _beside_a_config(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    monkeypatch.chdir(tmp_path)


def answer(words, **options):
    return command.answer(*words.split(), "--dtype", "fp16", **options)


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_tune_takes_the_work_and_asks_for_a_gpu(work):
    tuned = answer(f"tune {work} -o tuning.json", status=1, CUDA_VISIBLE_DEVICES="")
    assert "nothing to tune without a GPU" in tuned["reason"]
    assert not Path("tuning.json").exists()


@pytest.mark.parametrize("op", ["attention", "attention_backward", "grouped_linear"])
def test_a_bundle_serves_a_shape_with_no_compiler(op):
    (built,) = answer(f"precompile {WORK[op]} --gpu t4 -o fleet.bundle")["plans"]
    assert (built["op"], built["family"], built["target"]) == (op, "mma", "sm_75")
    (plan,) = answer(f"explain {WORK[op]} --gpu t4 --nvrtc none", WARPFIT_BUNDLE="fleet.bundle:off")["plans"]
    assert (plan["chosen"]["config"], Path(plan["chosen"]["bundle"]).name) == (built["config"], "fleet.bundle")


def test_a_models_attention_and_experts_follow_a_tuning_file():
    """The times are made up."""

    def plans(**environment):
        steps = answer(f"explain {WORK['model']} --gpu t4", **environment)["steps"]
        return [step["plans"][0] for step in steps if step["op"] in ("attention", "grouped_linear")]

    def timed(plan, us):
        return {"family": plan["chosen"]["family"], "config": plan["chosen"]["config"], "us": us}

    t4 = {"capability": "7.5", "gpu": "Tesla T4", "sms": 40, "problem": ""}
    results = [
        t4 | {"work": usual["work"], "times": [timed(usual, 9), timed(unlikely, 1.5)]}
        for usual, unlikely in zip(plans(), plans(WARPFIT_DISABLE="mma"), strict=True)
    ]
    Path("tuning.json").write_text(json.dumps({"format": "warpfit tuning", "version": 1, "results": results}))
    tuned = [plan["chosen"] for plan in plans(WARPFIT_TUNING="tuning.json")]
    assert [(each["family"], each["measured_us"]) for each in tuned] == [("simt", 1.5)] * 3


@needs_gpu
@pytest.mark.parametrize("limit", ["", "--sms 16"])
@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_tune_measures_the_work(work, limit):
    problems = answer(f"tune {work} {limit} -o tuning.json")["problems"]
    assert problems
    for problem in problems:
        assert 0 < problem["best"]["time_us"] <= problem["untuned"]["time_us"]
        assert not [it for it in problem["candidates"] if it["failure"] and it["family"] not in ("cublaslt", "cudnn")]
    assert len(json.loads(Path("tuning.json").read_text())["results"]) == len(problems)
