import pytest
from command import answer, refusal, warpfit


def test_the_table_has_a_line_for_each_gpu():
    names = [gpu["name"] for gpu in answer("gpus")["gpus"]]
    lines = warpfit("gpus").stdout.splitlines()[1 : len(names) + 1]
    assert len(names) > 30
    assert [line.split("  ")[0] for line in lines] == names


def test_the_table_shows_every_feature_and_target():
    words = set(warpfit("gpus").stdout.split())
    for gpu in answer("gpus")["gpus"]:
        assert {*gpu["features"], *gpu["targets"]} <= words


def test_each_listed_name_finds_its_own_gpu():
    for gpu in answer("gpus")["gpus"]:
        assert answer("gpus", gpu["name"])["gpus"] == [gpu]


@pytest.mark.parametrize("name", [["t4"], ["Tesla T4"], ["NVIDIA", "T4"]])
def test_a_gpu_is_described(name):
    (gpu,) = answer("gpus", *name)["gpus"]
    assert (gpu["capability"], gpu["sms"], gpu["shared_bytes_per_block"]) == ("7.5", 40, 65536)
    assert gpu["features"] == ["fp16_tensor_cores", "load_matrix"]
    assert gpu["targets"][0] == "sm_75"
    assert "fp16_tensor_cores" in warpfit("gpus", *name).stdout


def test_a_capability_that_nobody_has_seen_is_described():
    assert answer("gpus", "13.0")["gpus"][0]["capability"] == "13.0"


@pytest.mark.parametrize("name", ["voodoo", "cpu", ""])
def test_what_is_no_gpu_is_refused(name):
    assert f"'{name}'" in refusal("gpus", name)
