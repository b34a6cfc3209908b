import pytest
from command import answer, linear, refusal, warpfit

SHAPE = linear(128, 2048, 7168)


def test_the_answer_has_the_documented_fields():
    t4, h100 = answer("explain", *SHAPE, "--gpu", "t4,h100")["plans"]
    assert [(plan["capability"], plan["sms"]) for plan in (t4, h100)] == [("7.5", 40), ("9.0", 132)]
    assert {"family", "target", "shared_bytes", "evidence", "estimated_us"} <= t4["chosen"].keys()
    assert t4["chosen"]["estimated_us"] > h100["chosen"]["estimated_us"] > 0
    assert t4["rejected"]
    for rejection in t4["rejected"]:
        assert all(rejection[field] for field in ("family", "reason", "remedy"))


def test_the_text_gives_every_reason_and_remedy():
    arguments = ["explain", *SHAPE, "--gpu", "t4,a10"]
    text = warpfit(*arguments).stdout
    for plan in answer(*arguments)["plans"]:
        assert plan["gpu"] in text
        for rejection in plan["rejected"]:
            assert rejection["reason"] in text
            assert rejection["remedy"] in text


@pytest.mark.parametrize("gpus", [["--gpu", "Tesla T4, a10"], ["--gpu", "t4", "--gpu", "A10"], ["--gpu=t4,a10"]])
def test_gpus_may_be_listed_in_any_usual_way(gpus):
    assert answer("explain", *SHAPE, *gpus) == answer("explain", *SHAPE, "--gpu", "t4,a10")


@pytest.mark.parametrize(
    ("option", "typed", "clean"),
    [
        ("--dtype", "torch.float16", "fp16"),
        ("--dtype", " BFloat16 ", "bf16"),
        ("--dtype", "FP32", "fp32"),
        ("--format", "FP8", "fp8"),
        ("--activation", "GELU-tanh", "gelu_tanh"),
        ("--activation", "gelu_pytorch_tanh", "gelu_tanh"),
        ("--activation", "Swish", "silu"),
    ],
)
def test_names_may_be_typed_in_any_usual_way(option, typed, clean):
    assert f", {clean}" in answer("explain", *SHAPE, option, typed)["problem"]


def test_the_default_is_the_device_that_runs():
    (plan,) = answer("explain", *linear(8, 8, 8))["plans"]
    assert plan["gpu"] == answer("run", *linear(8, 8, 8))["device"]


def test_versions_are_taken_as_given():
    explained = answer("explain", *SHAPE, "--gpu", "a100", "--nvrtc", "12.9.86", "--driver", "12.8")
    assert (explained["nvrtc"], explained["driver"]) == ("12.9", "12.8")


def test_a_described_gpu_is_given_a_compiler_unless_told_otherwise(tmp_path):
    arguments = ["explain", *SHAPE, "--format", "fp8", "--gpu", "h100"]
    assert answer(*arguments, WARPFIT_NVRTC=tmp_path / "absent.so")["nvrtc"] == "13.0"
    without = answer(*arguments, "--nvrtc", "none")
    assert without["nvrtc"] is None
    assert without["plans"][0]["chosen"]["family"] != "wgmma"


def test_the_status_is_1_when_nothing_can_run():
    (plan,) = answer("explain", *SHAPE, "--gpu", "t4", status=1, WARPFIT_DISABLE="simt,cublaslt")["plans"]
    assert plan["chosen"] is None


@pytest.mark.parametrize(("option", "value"), [("--gpu", "voodoo"), ("--nvrtc", "new"), ("--driver", "thirteen")])
def test_a_bad_machine_is_named(option, value):
    assert value in refusal("explain", *SHAPE, option, value)
