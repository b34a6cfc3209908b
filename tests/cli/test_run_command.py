"""These run on the best device: the GPU where there is one."""

import random

import pytest
from command import answer, linear, refusal, warpfit


def random_shapes(count):
    pick = random.Random(0)
    for _ in range(count):
        options = ["--dtype", pick.choice(["fp16", "bf16", "fp32"])]
        options += ["--activation", pick.choice(["none", "gelu", "gelu_tanh", "silu", "relu"])]
        options += [flag for flag in ("--gated", "--bias", "--residual") if pick.random() < 0.5]
        if pick.random() < 0.5:
            options += ["--format", "fp8", pick.choice(["--quantize-input", "--no-quantize-input"])]
        yield linear(pick.choice([1, 3, 17, 130]), 2 * pick.randint(1, 150), pick.randint(1, 400), *options)


@pytest.mark.parametrize("shape", list(random_shapes(24)), ids=lambda shape: " ".join(map(str, shape[1:])))
def test_any_call_agrees_with_the_reference(shape):
    (run,) = answer("run", *shape)["runs"]
    assert run["error"] <= run["tolerance"] < 0.01
    assert run["checked_outputs"] == run["m"] * run["n"] // (2 if "--gated" in shape else 1)
    assert run["time_us"] > 0


def test_the_error_is_that_of_the_dtype():
    errors = [
        answer("run", *linear(64, 64, 64, "--dtype", name))["runs"][0]["error"] for name in ("fp32", "fp16", "bf16")
    ]
    assert 0 < errors[0] < 2**-20 < errors[1] < 2**-10 < errors[2] < 2**-7


def test_the_table_shows_kernel_error_and_time():
    (run,) = answer("run", *linear(5, 6, 7))["runs"]
    *_, heading, line = warpfit("run", *linear(5, 6, 7)).stdout.splitlines()
    assert {"kernel", "error", "time"} <= set(heading.split())
    assert run["plan"]["chosen"]["family"] in line
    assert f"{run['error']:.1e}" in line
    assert line.endswith("ok")


@pytest.mark.parametrize("shape", [linear(2**31 - 1, 2**31 - 1, 2**31 - 1), linear(1, 10**6, 10**6)])
def test_an_absurd_size_is_refused(shape):
    assert "at most" in refusal("run", *shape)


def test_the_status_is_1_when_nothing_can_run():
    result = warpfit("run", *linear(8, 8, 8), WARPFIT_DISABLE="cpu,simt,cublaslt,wgmma,mma")
    assert result.returncode == 1
    assert "WARPFIT_DISABLE" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        "--batch 3 --heads 4 --kv-heads 2 --seq 70 --kv-seq 131 --head-dim 72 --causal",
        "--heads 2 --seq 200 --head-dim 64 --window 9,30 --dtype fp16 --backward",
        "--heads 2 --seq 131 --kv-seq 70 --head-dim 5 --causal --dtype fp32 --backward",
        "--batch 2 --heads 8 --kv-heads 1 --seq 1 --kv-seq 900 --head-dim 128 --dtype fp8",
    ],
)
def test_attention_agrees_with_the_reference(options):
    (run,) = answer("run", "attention", *options.split())["runs"]
    assert run["op"] == ("attention_backward" if "--backward" in options else "attention")
    assert run["error"] <= run["tolerance"] < 0.13
    assert run["checked_outputs"] > 1000
    assert run["time_us"] > 0


def test_absurd_attention_and_two_operations_are_refused():
    attention = ["attention", "--heads", 64, "--head-dim", 128, "--seq"]
    assert "at most" in refusal("run", *attention, 10**7)
    assert "expected one operation" in refusal("run", *attention, 8, *linear(8, 8, 8))
