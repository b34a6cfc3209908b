from command import answer, warpfit

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def problems(report):
    return [fix["problem"] for fix in report["fixes"] if fix["remedy"]]


def test_without_a_gpu_it_plans_for_the_cpu_and_says_why(tmp_path):
    report = answer("doctor", WARPFIT_CACHE_DIR=tmp_path, **NO_GPU)
    assert report["gpus"] == []
    assert report["cache"]["directory"] == str(tmp_path)
    assert {plan["chosen"]["family"] for call in report["calls"] for plan in call["plans"]} == {"cpu"}
    assert "driver" in problems(report)[0] or "CUDA did not start" in problems(report)[0]
    assert "To fix:" in warpfit("doctor", **NO_GPU).stdout


def test_it_names_a_missing_compiler_and_a_cache_that_is_off(tmp_path):
    report = answer("doctor", WARPFIT_NVRTC=tmp_path / "absent.so", WARPFIT_CACHE_DIR="off")
    assert report["nvrtc"] is None
    assert any("absent.so" in problem for problem in problems(report))
    assert any("compiled anew" in problem for problem in problems(report))


def test_it_names_the_tuning_file_and_one_that_is_damaged(tmp_path):
    path = tmp_path / "tuning.json"
    assert answer("doctor", WARPFIT_CACHE_DIR=tmp_path)["tuning"] == {"path": str(path), "results": 0}
    path.write_text("{")
    assert any(str(path) in problem for problem in problems(answer("doctor", WARPFIT_TUNING=path)))


def test_it_fails_when_nothing_can_run():
    report = answer("doctor", status=1, WARPFIT_DISABLE="cpu", **NO_GPU)
    assert any("WARPFIT_DISABLE" in problem for problem in problems(report))
