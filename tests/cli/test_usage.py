import json

import pytest
from command import REPOSITORY, answer, linear, refusal, warpfit


@pytest.mark.parametrize("command", [["gpus", "t4"], ["explain", *linear(8, 8, 8)], ["cache"]], ids=lambda c: c[0])
def test_json_may_stand_anywhere(command):
    expected = answer(*command)
    for position in (0, 1):
        assert json.loads(warpfit(*command[:position], "--json", *command[position:]).stdout) == expected


@pytest.mark.parametrize("command", [[], ["gpus"], ["explain"], ["explain", "linear"], ["run", "linear"], ["cache"]])
def test_every_command_has_help(command):
    result = warpfit(*command, "--help")
    assert result.returncode == 0
    assert "--json" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "explain"),
        (["frobnicate"], "frobnicate"),
        (["explain"], "linear"),
        (["explain", "convolution"], "convolution"),
        (["run", "convolution"], "convolution"),
        (["cache", "clean"], "clean"),
        (["run", "linear", "--m", 1, "--n", 1], "--k"),
        (["run", *linear(1, 1, 1, "--gpu", "t4")], "--gpu"),
    ],
)
def test_bad_usage_is_named(arguments, message):
    assert message in refusal(*arguments)


@pytest.mark.parametrize("command", ["explain", "run"])
@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (linear(0, 8, 8), "m is 0; expected 1 to"),
        (linear(8, -8, 8), "n is -8"),
        (linear(8, 8, 2**31), "k is 2147483648"),
        (linear(10**30, 8, 8), "m is '1000"),
        (linear("4k", 8, 8), "m is '4k'"),
        (linear(8, 8, 8, "--dtype", "int8"), "dtype is 'int8'; expected fp16"),
        (linear(8, 8, 8, "--format", "awq"), "format is 'awq'; expected fp8"),
        (linear(8, 8, 8, "--activation", "tanh"), "activation is 'tanh'; expected gelu"),
        (linear(8, 7, 8, "--gated"), "even"),
    ],
)
def test_a_bad_shape_is_named(command, shape, message):
    assert message in refusal(command, *shape)


def test_the_run_script_prints_only_the_answer_from_any_folder(tmp_path):
    assert answer("gpus", "t4", program=REPOSITORY / "run", cwd=tmp_path) == answer("gpus", "t4")
