import json
import os
import pty
import subprocess

import pytest
from command import REPOSITORY, WARPFIT, answer, linear, refusal, warpfit

FIXTURES = REPOSITORY / "tests/fixtures"
FP8 = linear(64, 2048, 7168, "--format", "fp8", "--dtype", "fp16")


@pytest.fixture(scope="module", autouse=True)
def _one_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WARPFIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def built(tmp_path_factory, _one_cache):
    return answer("precompile", *FP8, "--gpu", "t4,l4", "-o", tmp_path_factory.mktemp("fleet") / "my fleet.bundle")


def without_a_compiler(bundle, shape, gpu, **environment):
    options = ["--gpu", gpu, "--nvrtc", "none"]
    plans = answer("explain", *shape, *options, WARPFIT_BUNDLE=f"{bundle}:off", **environment)["plans"]
    return [plan["chosen"] for plan in plans]


def test_a_machine_with_no_compiler_gets_the_planners_choice(built):
    best = [plan["chosen"] for plan in answer("explain", *FP8, "--gpu", "t4,l4")["plans"]]
    bundled = without_a_compiler(built["bundle"], FP8, "t4,l4")
    for kernels in (best, built["plans"], bundled):
        assert [(each["family"], each["target"]) for each in kernels] == [("mma", "sm_75"), ("mma", "sm_89")]
        assert [each["config"] for each in kernels] == [each["config"] for each in best]
    assert {each["bundle"] for each in bundled} == {built["bundle"]}


@pytest.mark.parametrize("rows", [1, 40, 65, 10_000])
def test_other_row_counts_run_from_it_too(built, rows):
    shape = linear(rows, 2048, 7168, "--format", "fp8", "--dtype", "fp16")
    kernels = without_a_compiler(built["bundle"], shape, "t4,l4", WARPFIT_DISABLE="simt")
    assert [(each["family"], each["bundle"]) for each in kernels] == [("mma", built["bundle"])] * 2


def test_it_does_not_serve_other_gpus_or_types(built):
    assert without_a_compiler(built["bundle"], FP8, "a100")[0]["family"] == "simt"
    assert without_a_compiler(built["bundle"], linear(64, 2048, 7168, "--format", "fp8"), "l4")[0]["family"] == "simt"


def test_the_tuned_configuration_goes_in_and_runs(tmp_path):
    shape = linear(16, 1024, 1024, "--dtype", "fp16")
    batch = linear(4096, 1024, 1024, "--dtype", "fp16")
    # No estimate would choose a batch's tile for 16 rows.
    unlikely = answer("explain", *batch, "--gpu", "t4", WARPFIT_DISABLE="cublaslt")["plans"][0]["chosen"]["config"]
    tuning = json.loads((REPOSITORY / "tests/tuning/version_1.json").read_text())
    for result in tuning["results"]:
        others = [time for time in result["times"] if time["family"] != "mma"]
        result["times"] = [*others, {"family": "mma", "config": unlikely, "us": 1.0}]
    (file := tmp_path / "tuning.json").write_text(json.dumps(tuning))

    (plan,) = answer("precompile", *shape, "--gpu", "t4", "-o", tmp_path / "b", WARPFIT_TUNING=file)["plans"]
    assert (plan["config"], plan["tuned"]) == (unlikely, True)
    (bundled,) = without_a_compiler(tmp_path / "b", shape, "t4", WARPFIT_TUNING=file)
    assert (bundled["config"], bundled["image"]) == (unlikely, "bundled")


def test_the_same_work_gives_the_same_bytes_with_or_without_a_cache(tmp_path):
    for name, options in (("a", {}), ("b", {"WARPFIT_CACHE_DIR": "off"})):
        answer("precompile", "--gpu", "t4", "-o", tmp_path / name, *FP8, **options)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a", "b"]


def test_a_terminal_is_shown_progress(built, tmp_path):
    screen, keyboard = pty.openpty()
    command = [WARPFIT, "precompile", *map(str, FP8), "--gpu", "t4,l4", "-o", tmp_path / "b"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=keyboard, check=True)
    os.close(keyboard)
    with os.fdopen(screen, "rb", buffering=0) as shown:
        assert f"{built['images']} of {built['images']} images".encode() in shown.read(65536)


def test_a_gpu_that_the_compiler_cannot_serve_is_named_and_the_old_bundle_stays(built, tmp_path):
    if built["nvrtc"].startswith("12"):
        pytest.skip("NVRTC 12 compiles for Volta")
    bundle = tmp_path / "old.bundle"
    bundle.write_bytes(old := (FIXTURES / "version1.bundle").read_bytes())
    result = warpfit("precompile", *FP8, "--gpu", "t4,v100", "-o", bundle)
    assert result.returncode == 1
    assert all(words in result.stderr for words in ("V100", f"NVRTC {built['nvrtc']}", "NVRTC 12"))
    assert bundle.read_bytes() == old


@pytest.mark.parametrize(
    ("options", "environment", "message"),
    [
        (["--nvrtc", "12.1"], {}, "WARPFIT_NVRTC"),
        (["--driver", "11.8"], {}, "CUDA 11.8"),
        ([], {"WARPFIT_NVRTC": "/nowhere/libnvrtc.so"}, "not a usable NVRTC"),
    ],
)
def test_a_toolchain_that_cannot_build_it_is_named(tmp_path, options, environment, message):
    result = warpfit("precompile", *FP8, "--gpu", "t4", "-o", tmp_path / "b", *options, **environment)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert message in result.stderr


def test_built_in_kernels_need_no_image(tmp_path):
    built = answer("precompile", *linear(8, 8, 8, "--dtype", "fp32"), "--gpu", "t4", "-o", tmp_path / "b")
    assert (built["images"], built["plans"][0]["family"]) == (0, "simt")


def test_bad_usage_is_named_and_destroys_nothing(tmp_path):
    report = tmp_path / "report.json"
    report.write_bytes(saved := (FIXTURES / "version1.report.json").read_bytes())
    assert "not a warpfit bundle" in refusal("precompile", "--from", report, "--gpu", "t4", "-o", report)
    assert report.read_bytes() == saved
    assert "No such file" in refusal("precompile", *FP8, "--gpu", "t4", "-o", tmp_path / "no/folder")
    assert "a folder" in refusal("precompile", *FP8, "--gpu", "t4", "-o", tmp_path)
    assert "empty" in refusal("precompile", *FP8, "--gpu", "t4", "-o", "")
    assert "--output" in refusal("precompile", *FP8, "--gpu", "t4")
    assert "--from" in refusal("precompile", "--gpu", "t4", "-o", tmp_path / "b")
    assert "voodoo" in refusal("precompile", *FP8, "--gpu", "t4,voodoo", "-o", tmp_path / "b")
    assert "expected a GPU" in refusal("precompile", *FP8, "--gpu", "cpu", "-o", tmp_path / "b")
    result = warpfit("precompile", *FP8, "-o", tmp_path / "b", CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, "--gpu" in result.stderr) == (2, True)


def test_a_version_1_report_opens_whole_however_it_was_saved(tmp_path):
    original = FIXTURES / "version1.report.json"
    (tmp_path / "from windows.json").write_text(original.read_text(), encoding="utf-8-sig", newline="\r\n")
    problems = [entry["problem"] for entry in json.loads(original.read_text())["entries"]]
    sources = ["--from", tmp_path / "from windows.json", "--from", original]
    built = answer("precompile", *sources, "--gpu", "t4", "-o", tmp_path / "b")
    assert [plan["problem"] for plan in built["plans"]] == problems
    assert {plan["op"] for plan in built["plans"]} == {"linear", "quantize", "dequantize"}


def with_work(**changes):
    report = json.loads((FIXTURES / "version1.report.json").read_text())
    report["entries"][0]["work"].update(changes)
    return json.dumps(report)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"entries": [{"op": "linear", "problem": "m<=8"}], "skipped": []}), "save it again"),
        (json.dumps({"version": 2, "entries": []}), "newer warpfit"),
        (json.dumps({"version": 1, "entries": []}), "no entries"),
        (json.dumps({"hidden_size": 768}), "report().save()"),
        ("", "not a saved report"),
        ("[" * 10**6, "nests more than 32"),
        (" " * (33 << 20), "larger than 32 MiB"),
        (with_work(op="convolution"), "entry 1: op is 'convolution'"),
        (with_work(n=-4), "n is -4; expected 1 to"),
        (with_work(k=2**31), "k is 2147483648"),
        (with_work(m=None), "m is missing"),
        (with_work(activation="tanh"), 'activation is "tanh"'),
        (with_work(out={"dtype": "e4m3", "order": "row_major", "alignment": 16}), "out.dtype"),
        (with_work(out={"dtype": "fp16", "order": "row_major", "alignment": 3}), "out.alignment is 3"),
        (with_work(quantize_input=True), "expected a quantised weight"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_report_is_named(tmp_path, text, message):
    (tmp_path / "report.json").write_text(text)
    error = refusal("precompile", "--from", tmp_path / "report.json", "--gpu", "t4", "-o", tmp_path / "b")
    assert "report.json" in error
    assert message in error
