"""Runs the built command as a user would."""

import json
import os
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
WARPFIT = REPOSITORY / "build/bin/warpfit"


def warpfit(*arguments, program=WARPFIT, cwd=None, **environment):
    return subprocess.run(
        [program, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=False,
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
    )


def answer(*arguments, status=0, **options):
    result = warpfit(*arguments, "--json", **options)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def refusal(*arguments):
    result = warpfit(*arguments)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    return result.stderr


def linear(m, n, k, *options):
    return ["linear", "--m", m, "--n", n, "--k", k, *options]
