"""Whether another library's binaries will run on a GPU."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import _core

type _Path = str | os.PathLike[str]


def inspect(
    *paths: _Path | Iterable[_Path],
    gpu: str | float | Sequence[str | float] = (),
    driver: str | float | None = None,
    kernels: int = 100,
    progress: Callable[[str], object] | None = None,
) -> dict[str, Any]:
    """The answer of `warpfit inspect --json`, whose options these are. "verdicts" has one element for each GPU.

    `gpu` holds product names, capabilities or "all", in a sequence or separated by commas. The default is this
    machine's. `progress` is told what is being read, up to ten times a second.
    """
    files: list[str] = []
    for group in paths:
        for path in group if isinstance(group, Iterable) and not isinstance(group, str | bytes) else [group]:
            if not isinstance(path, str | bytes | os.PathLike):
                raise TypeError(f"paths holds {path!r}; expected a path")
            files.append(os.fsdecode(path))
    if any("\0" in file for file in files):
        raise ValueError("paths holds a null character; expected a path")
    if not isinstance(kernels, int):
        raise TypeError(f"kernels is {kernels!r}; expected an integer")
    if not 0 <= kernels < 2**63:
        raise ValueError(f"kernels is {kernels}; expected 0 to 2^63 - 1")

    def show(what: bytes) -> None:
        if progress is not None:
            progress(os.fsdecode(what))

    gpus = str(gpu).split(",") if isinstance(gpu, str | float | int) else [str(name) for name in gpu]
    answer: dict[str, Any] = json.loads(
        _core.inspect(files, gpus, None if driver is None else str(driver), kernels, show)
    )
    return answer
