"""Which kernel attention and experts get on the GPUs and toolchains that have broken other libraries."""

import pytest

import warpfit

ATTENTION = {"op": "attention", "heads": 8, "seq": 1024, "head_dim": 128, "dtype": "fp16"}
GROUPED = {"op": "grouped_linear", "groups": 8, "m": 2048, "n": 512, "k": 512, "dtype": "fp16"}
MOE = {"op": "moe", "tokens": 512, "dtype": "fp16"}
PLAIN = {"attention": ATTENTION, "backward": ATTENTION | {"backward": True}, "grouped": GROUPED, "moe": MOE}
FP8 = {
    "fp8 attention": ATTENTION | {"dtype": "fp8"},
    "fp8 masked": GROUPED | {"format": "fp8", "masked": True},
    "fp8 moe": MOE | {"format": "fp8"},
}
CALLS = PLAIN | FP8 | {"nvfp4 masked": GROUPED | {"format": "nvfp4", "masked": True}}


def each_of(calls):
    return pytest.mark.parametrize("call", calls.values(), ids=calls)


def planned(call, gpu, nvrtc="13.0", driver="13.0"):
    with warpfit.only("wgmma", "mma", "simt"):
        (plan,) = warpfit.explain(**call, gpu=gpu, nvrtc=nvrtc, driver=driver)["plans"]
    return plan


def why_not_mma(plan):
    (rejection,) = [each for each in plan["rejected"] if each["family"] == "mma"]
    return rejection


@each_of(CALLS)
@pytest.mark.parametrize(
    ("gpu", "nvrtc", "target"), [("RTX 5090", "13.0", "sm_120"), ("thor", "12.9", "sm_101"), ("thor", "13.0", "sm_110")]
)
def test_new_chips_get_their_own_target(call, gpu, nvrtc, target):
    chosen = planned(call, gpu, nvrtc)["chosen"]
    assert (chosen["family"], chosen["target"]) == ("mma", target)
    assert gpu != "RTX 5090" or chosen["shared_bytes"] <= 101376


@each_of(CALLS)
@pytest.mark.parametrize(("gpu", "nvrtc", "target"), [("rubin", "13.0", "sm_100f"), ("DGX Spark", "12.8", "sm_120")])
def test_a_chip_newer_than_the_compiler_gets_an_older_target_and_the_compiler_is_named(call, gpu, nvrtc, target):
    chosen = planned(call, gpu, nvrtc)["chosen"]
    assert (chosen["family"], chosen["target"]) == ("mma", target)
    assert any(f"NVRTC {nvrtc}" in note for note in chosen["notes"])


@each_of(CALLS)
def test_a_v100_with_only_nvrtc_13_still_runs_and_says_what_is_faster(call):
    plan = planned(call, "v100")
    # A default bundle that NVRTC 12 built serves some of these.
    if plan["chosen"]["image"] != "bundled":
        assert (plan["chosen"]["family"], plan["chosen"]["image"]) == ("simt", "built-in")
        assert "NVRTC 12 would be faster" in why_not_mma(plan)["remedy"]
    assert planned(call, "v100", "12.9")["chosen"]["target"] == "sm_70"


@each_of(CALLS)
def test_a_compiler_newer_than_the_driver_gives_only_cubins(call):
    for gpu in ("t4", "a100", "l4", "h100", "b300", "rubin", "rtx5090"):
        chosen = planned(call, gpu, "13.3", "13.0")["chosen"]
        assert (chosen["image"], chosen["target"][:3]) == ("compiled", "sm_"), gpu


@each_of(FP8)
@pytest.mark.parametrize("gpu", ["a100", "t4"])
def test_fp8_runs_on_tensor_cores_without_it_and_says_what_is_emulated(call, gpu):
    chosen = planned(call, gpu)["chosen"]
    assert chosen["family"] == "mma"
    assert any("FP8 is emulated" in note for note in chosen["notes"])


@pytest.mark.parametrize(("gpu", "family"), [("h100", "wgmma"), ("l4", "mma"), ("rtx5090", "mma")])
def test_fp8_attention_is_native_on_hopper_ada_and_12_x(gpu, family):
    chosen = planned(FP8["fp8 attention"] | {"batch": 8, "seq": 4096}, gpu)["chosen"]
    assert chosen["family"] == family
    assert not any("emulated" in note for note in chosen["notes"])


@each_of(PLAIN)
def test_bf16_on_a_t4_is_not_squeezed_into_fp16(call):
    plan = planned(call | {"dtype": "bf16"}, "t4")
    assert (plan["chosen"]["family"], why_not_mma(plan)["remedy"]) == ("simt", "use fp16")


@each_of(CALLS)
def test_a_gtx_1660_is_not_given_the_speed_of_tensor_cores(call):
    plan = planned(call, "GTX 1660")
    assert plan["chosen"]["family"] == "simt"
    assert "fp16_tensor_cores" in why_not_mma(plan)["reason"]
    assert plan["chosen"]["estimated_us"] > planned(call, "t4")["chosen"]["estimated_us"]


@pytest.mark.parametrize("format", [None, "fp8", "nvfp4"])
@pytest.mark.parametrize(("gpu", "most"), [("t4", 10), ("h100", 19)])
def test_up_to_ten_thousand_rows_in_groups_need_few_configurations(gpu, most, format):
    """The limits are those of a dense product, in tests/kernels/images_test.cpp."""
    row_counts = {round(10_000 ** (step / 100)) for step in range(101)}
    configs = {planned(GROUPED | {"m": m, "format": format}, gpu)["chosen"]["config"] for m in row_counts}
    assert len(configs) <= most
