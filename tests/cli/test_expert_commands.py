"""grouped-linear and moe in each command. `run` uses the best device: the GPU where there is one."""

import pytest
from command import answer, linear, refusal, warpfit

FORMATS = ["fp8", "mxfp8", "mxfp4", "nvfp4"]
GROUPED = ["grouped-linear", "--groups", 5, "--m", 40, "--n", 72, "--k", 160]
MOE = ["moe", "--tokens", 7, "--experts", 6, "--top-k", 2, "--hidden", 160, "--intermediate", 72]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("shape", [linear(5, 72, 160), GROUPED, [*GROUPED, "--masked"], MOE], ids=str)
def test_every_format_agrees_with_the_reference(shape, name):
    (run,) = answer("run", *shape, "--format", name)["runs"]
    assert run["op"] == shape[0].replace("-", "_")
    assert 0 < run["error"] <= run["tolerance"] < 0.02
    assert run["checked_outputs"] > 300
    assert run["time_us"] > 0


@pytest.mark.parametrize("shape", [[*GROUPED, "--gated"], MOE], ids=str)
@pytest.mark.parametrize("options", ["", "--format fp8 --quantize-input", "--format mxfp4 --dtype fp16"])
def test_the_options_of_gpt_oss_agree_with_the_reference(shape, options):
    (run,) = answer("run", *shape, *options.split(), "--bias", "--interleaved", "--activation", "clamped-swiglu")[
        "runs"
    ]
    assert 0 < run["error"] <= run["tolerance"] < 0.05


@pytest.mark.parametrize("shape", [[*GROUPED, "--masked"], ["moe"]], ids=str)
def test_the_newest_chips_get_tensor_core_plans(shape):
    explanation = answer("explain", *shape, "--format", "nvfp4", "--gpu", "b200,b300,rubin")
    for step in [explanation, *explanation.get("steps", [])]:
        assert [plan["chosen"]["family"] for plan in step["plans"]] == ["mma"] * 3


def test_moe_is_explained_as_its_two_products():
    explanation = answer("explain", "moe", "--gpu", "h100")
    assert explanation["op"] == "moe"
    gate_up, down = (step["plans"][0]["chosen"]["estimated_us"] for step in explanation["steps"])
    assert gate_up > down
    assert "down, by grouped_linear" in warpfit("explain", "moe", "--gpu", "h100").stdout


def test_a_bundle_serves_both_products_with_no_compiler(tmp_path):
    shape = [*MOE, "--dtype", "fp16", "--format", "mxfp4", "--gpu", "t4"]
    bundle = answer("precompile", *shape, "-o", tmp_path / "experts.bundle")["bundle"]
    explanation = answer("explain", *shape, "--nvrtc", "none", WARPFIT_BUNDLE=f"{bundle}:off", WARPFIT_DISABLE="simt")
    assert [step["plans"][0]["chosen"]["bundle"] for step in explanation["steps"]] == [bundle] * 2


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["grouped-linear", "--m", 8, "--n", 8, "--k", 8], "--groups"),
        (["grouped-linear", "--groups", 0, "--m", 8, "--n", 8, "--k", 8], "groups is 0"),
        ([*GROUPED, "--interleaved"], "expected a gate"),
        (linear(8, 8, 7, "--format", "mxfp4"), "even number for mxfp4"),
        (["moe", "--top-k", 0], "top-k is 0"),
        (["moe", "--quantize-input"], "both weights are plain"),
        (["moe", "--experts", 60000], "at most"),
    ],
)
def test_bad_shapes_are_refused(arguments, reason):
    assert reason in refusal("run", *arguments)
