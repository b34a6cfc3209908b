"""Compiling an encoder's kernels for every batch shape at once."""

import json
import os
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Any

from ... import _core
from ..._scope import is_tuning, scope

# One of each size that the planner tells apart. Past the last, its choices repeat.
_ROWS = (8, 16, 32, *range(64, 1024, 64), *(step << shift for shift in range(7, 15) for step in range(8, 16)))
_BATCHES = tuple(1 << shift for shift in range(11))
_LENGTHS = (192, 320, 384, 448, *(1 << shift for shift in range(15)))


def compile_for_all_shapes(example: Callable[[], object], device: int) -> None:
    """`example` makes each kind of call, with sequences longer than any window. Nothing of it is launched."""
    wanted = os.environ.get("WARPFIT_COMPILE_AHEAD", "").strip() or "1"
    if wanted not in ("0", "1"):
        raise ValueError(f"WARPFIT_COMPILE_AHEAD is {wanted!r}; expected 0 or 1")
    # Tuning would time the example's shapes, and then replace these choices.
    if wanted == "1" and not is_tuning():
        _compile(frozenset(filter(None, _core.dry_run(example))), device, scope.state)


@cache
def _compile(works: frozenset[str], device: int, _scope: str) -> None:
    sized = [json.dumps(work | sizes) for work in map(json.loads, sorted(works)) for sizes in _sizes(work)]
    _core.compile_ahead(sized, device)


def _sizes(work: dict[str, Any]) -> Iterator[dict[str, int]]:
    if work["op"] == "attention":
        for batch, length in product(_BATCHES, _LENGTHS):
            yield {"batch": batch, "q_length": length, "kv_length": length, "window": min(work["window"], length)}
    elif work["op"] == "linear":
        yield from ({"m": rows} for rows in _ROWS)
    else:
        yield {}
