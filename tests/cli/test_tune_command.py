"""Those that measure need a GPU. The C++ tests run the command on a fake driver too."""

import json
from pathlib import Path

import pytest
from command import answer, linear, refusal, warpfit
from here import HERE, needs_gpu

SHAPE = linear(16, 1024, 1024, "--dtype", "fp16")
VERSION_1 = Path(__file__).parents[1] / "tuning/version_1.json"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def chosen(gpu, **environment):
    return answer("explain", *SHAPE, "--gpu", gpu, **environment)["plans"][0]["chosen"]


def test_without_a_gpu_there_is_nothing_to_tune(tmp_path):
    result = warpfit("tune", *SHAPE, "-o", tmp_path / "tuning.json", **NO_GPU)
    assert (result.returncode, "nothing to tune" in result.stdout) == (1, True)
    assert answer("tune", *SHAPE, status=1, **NO_GPU)["problems"] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["run", "tune"])
@pytest.mark.parametrize("option", [("--as", "t4"), ("--sms", 16)])
def test_rehearsing_or_limiting_needs_a_gpu(command, option):
    result = warpfit(command, *SHAPE, *option, **NO_GPU)
    assert (result.returncode, "needs a GPU" in result.stderr) == (1, True)


def test_bad_input_is_refused_before_any_work(tmp_path):
    notes = tmp_path / "notes.json"
    notes.write_text('{"mine": true}')
    assert "not a warpfit tuning file" in refusal("tune", *SHAPE, "-o", notes)
    assert notes.read_text() == '{"mine": true}'
    assert "cannot write" in refusal("tune", *SHAPE, "-o", tmp_path / "no" / "folder")
    assert "cannot write" in refusal("tune", *SHAPE, "-o", "")
    assert "sms is 0" in refusal("tune", *SHAPE, "--sms", 0)
    assert "needs work" in refusal("tune")


def test_explain_follows_a_version_1_file_for_its_gpu_only():
    """The file's times are made up."""
    assert chosen("t4", WARPFIT_TUNING="off")["family"] == "cublaslt"
    tuned = chosen("t4", WARPFIT_TUNING=VERSION_1, WARPFIT_DISABLE="mma")
    assert (tuned["family"], tuned["measured_us"]) == ("simt", 21.5)
    assert chosen("a10", WARPFIT_TUNING=VERSION_1, WARPFIT_DISABLE="mma")["measured_us"] is None


def test_explain_says_why_a_named_file_is_not_used(tmp_path):
    path = tmp_path / "tuning.json"
    assert f"WARPFIT_TUNING: {path} does not exist" in chosen("t4", WARPFIT_TUNING=path)["notes"]
    path.write_text(json.dumps({"format": "warpfit tuning", "version": 2}))
    assert any("from a newer warpfit" in note for note in chosen("t4", WARPFIT_TUNING=path)["notes"])


@needs_gpu
@pytest.mark.parametrize("options", [(), ("--sms", 16), ("--as", "t4")], ids=str)
def test_run_takes_what_tune_found(options, tmp_path):
    path = tmp_path / "tuning.json"
    tuned = answer("tune", *SHAPE, *options, "-o", path)
    (problem,) = tuned["problems"]
    assert [each for each in problem["candidates"] if each["failure"] and each["family"] != "cublaslt"] == []
    assert 0 < problem["best"]["time_us"] <= problem["untuned"]["time_us"]
    assert tuned["device"] == HERE["device"]
    assert tuned["rehearsing"] == ("T4" if "--as" in options else None)

    (run,) = answer("run", *SHAPE, *options, WARPFIT_TUNING=path)["runs"]
    assert run["plan"]["chosen"]["config"] == problem["best"]["config"]
    assert (chosen("cuda", WARPFIT_TUNING=path)["measured_us"] is None) == bool(options)
