"""Restricting the planner to some families."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from . import _core


class _Scope(threading.local):
    def __init__(self) -> None:
        # Comma-separated, because it travels to the backward pass as an operator's argument. Empty allows all.
        self.families = ""


scope = _Scope()


@contextmanager
def restricted_to(families: str) -> Iterator[None]:
    """Replaces the calling thread's restriction with an earlier value of `scope.families`."""
    if families == scope.families:
        yield
        return
    restriction = _core.Restriction(families.split(",") if families else _core.family_names())
    outer, scope.families = scope.families, families
    try:
        yield
    finally:
        scope.families = outer
        restriction.lift()


@contextmanager
def only(*families: str) -> Iterator[None]:
    """Plans the calling thread's operations, and their backward passes, among these families only."""
    if not all(isinstance(family, str) for family in families):
        raise TypeError(f"families is {families!r}; expected names, as in only('wgmma', 'simt')")
    if not families or not all(families):
        raise ValueError(f"families is {families!r}; expected at least one name, and no empty one")
    with restricted_to(",".join(families)):
        yield
