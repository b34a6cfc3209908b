"""The `with` blocks that change how the calling thread's calls are planned."""

import json
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from . import _core


class _Scope(threading.local):
    def __init__(self) -> None:
        # The open blocks as JSON, because they travel to the backward pass as an operator's argument. Empty for none.
        self.state = ""


scope = _Scope()


@contextmanager
def only(*families: str) -> Iterator[None]:
    """Plans the calling thread's operations, and their backward passes, among these families only."""
    if not all(isinstance(family, str) for family in families):
        raise TypeError(f"families is {families!r}; expected names, as in only('wgmma', 'simt')")
    if not families or not all(families):
        raise ValueError(f"families is {families!r}; expected at least one name, and no empty one")
    with entered(_changed(families=",".join(families).split(","))):
        yield


@contextmanager
def rehearse(gpu: str | float | None, *, sms: int | None = None) -> Iterator[None]:
    """Runs the calling thread's GPU operations, and their backward passes, as they would run on another GPU.

    They get that GPU's kernels and are held to its SM count. Times are not that GPU's. CPU tensors are unaffected.

    Args:
        gpu: A product name or a capability. None rehearses nothing, whatever an outer block or WARPFIT_AS says.
        sms: Replaces that GPU's SM count.
    """
    if not isinstance(gpu, str | float | None):
        raise TypeError(f"gpu is {gpu!r}; expected a name such as 't4', or a capability such as '10.3'")
    if gpu == "":
        raise ValueError("gpu is ''; expected a name such as 't4', or None")
    if isinstance(sms, bool) or not isinstance(sms, int | None):
        raise TypeError(f"sms is {sms!r}; expected an integer")
    if sms is not None and (gpu is None or sms.bit_length() > 31):
        raise ValueError(f"sms is {sms}; expected the SM count of a GPU to rehearse")
    with entered(_changed(gpu="" if gpu is None else str(gpu), sms=sms)):
        yield


@contextmanager
def tune() -> Iterator[None]:
    """Tunes each new problem of the calling thread, and of its backward passes, before it first runs.

    Results are stored, and serve every thread and later processes. Nothing is tuned during a CUDA graph capture, or
    under `torch.use_deterministic_algorithms(True)`.
    """
    with entered(_changed(tune=True)):
        yield


@contextmanager
def entered(state: str) -> Iterator[None]:
    """Replaces the calling thread's blocks with an earlier value of `scope.state`."""
    outer = scope.state
    if state == outer:
        yield
        return
    try:
        _apply(state)
        yield
    finally:
        _apply(outer)


def call_in[R](state: str, function: Callable[..., R], *arguments: object) -> R:
    """With `entered`, which costs a good part of a launch, only where it changes something."""
    if state == scope.state:
        return function(*arguments)
    with entered(state):
        return function(*arguments)


def is_tuning() -> bool:
    return bool(scope.state and _settings(scope.state).get("tune"))


def _settings(state: str) -> dict[str, Any]:
    if state.startswith("{"):
        return dict(json.loads(state))
    # Programs that were exported when only() was the only block hold its names.
    return {"families": state.split(",")} if state else {}


def _changed(**settings: object) -> str:
    return json.dumps(_settings(scope.state) | settings, sort_keys=True)


def _apply(state: str) -> None:
    _core.set_scope(**_settings(state))
    scope.state = state


def _show_progress(op: str, problem: str, stage: str, done: int, total: int) -> None:
    if sys.stderr is None or not sys.stderr.isatty():
        return
    line = "" if stage == "finished" else f"warpfit: {stage} {done} of {total} for {op} {problem}"
    # A line that wraps cannot be rewritten.
    print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)


_core.set_progress_display(_show_progress)
