import pytest
from command import answer, refusal, warpfit
from here import needs_gpu

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_without_a_gpu_it_says_so_and_checks_the_cpu():
    report = answer("selftest", **NO_GPU)
    assert (report["version"], report["passed"]) == (1, True)
    assert report["no_gpu"]
    (device,) = report["devices"]
    operations = {"linear", "grouped_linear", "quantize", "dequantize", "attention", "attention_backward"}
    operations |= {"rms_norm", "layer_norm", "rms_norm_backward", "layer_norm_backward", "rotary", "moe"}
    assert {kernel["op"] for kernel in device["kernels"]} == operations
    assert {(kernel["family"], kernel["verdict"]) for kernel in device["kernels"]} == {("cpu", "passed")}


@needs_gpu
@pytest.mark.parametrize("options", [(), ("--as", "v100")], ids=str)
def test_the_built_in_kernels_and_a_whole_expert_layer_pass_on_a_gpu(options):
    report = answer("selftest", *options, WARPFIT_DISABLE="wgmma,mma,cutlass")
    assert [each["verdict"] for each in report["devices"][0]["kernels"] if each["op"] == "moe"] == ["passed"] * 2


def test_checking_nothing_is_no_pass():
    result = warpfit("selftest", "--as", "t4", **NO_GPU)
    assert result.returncode == 1
    assert "a rehearsal needs a GPU" in result.stderr


def test_bad_options_are_refused():
    assert "t5" in refusal("selftest", "--as", "t5")
    assert "--time-limit" in refusal("selftest", "--time-limit", "0")
