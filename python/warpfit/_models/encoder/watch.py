"""Reading a model's modules, and telling at each later call whether what was read still holds."""

from collections.abc import Iterator
from itertools import chain, repeat
from operator import contains, is_, itemgetter
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter

_HOOK_TABLES = itemgetter("_forward_hooks", "_forward_pre_hooks")
# transformers leaves its hooks behind after one call with `output_hidden_states`. They are idle in other calls.
_IDLE_HOOKS = "transformers.utils.output_capturing"


class Watch:
    """An encoder has hundreds of modules and a call may take under a millisecond, so each check is one loop in C."""

    def __init__(self) -> None:
        self._tables: list[dict[Any, Any]] = []
        self._keys: list[object] = []
        self._values: list[object] = []
        self._modules: list[Module] = []
        self._types: list[type] = []
        self._states: list[dict[str, Any]] = []
        self._tensors: list[Tensor] = []
        self._addresses: list[int] = []

    def attribute(self, owner: object, name: str) -> Any:
        """None unless the object itself holds it."""
        return self._entry(vars(owner), name)

    def child(self, parent: Module, name: str) -> Any:
        """A module whose call is to be skipped, or None."""
        child = self._entry(parent._modules, name)
        if child is not None:
            self._modules.append(child)
            self._types.append(type(child))
            self._states.append(vars(child))
            # What was refused for its hooks is read again when they go.
            for table in _HOOK_TABLES(vars(child)):
                for handle in table:
                    self._entry(table, handle)
        return child

    def children(self, parent: Module) -> Iterator[Any]:
        """All of a `ModuleList`."""
        self.attribute(parent, "_modules")  # Deleting one renumbers them in a new table.
        self._entry(parent._modules, str(len(parent._modules)))
        return (self.child(parent, name) for name in parent._modules)

    def tensor(self, module: Module, name: str) -> Any:
        """A parameter or a buffer, or None."""
        tensor = self._entry(module._buffers if name in module._buffers else module._parameters, name)
        if type(tensor) in (Tensor, Parameter):
            self._tensors.append(tensor)
            self._addresses.append(tensor.data_ptr())
        return tensor

    def holds(self) -> bool:
        """Whether all is as it was read. Values inside tensors may have changed, but not their places."""
        return (
            all(map(is_, map(dict.get, self._tables, self._keys), self._values))
            and list(map(type, self._modules)) == self._types
            and self.tensors_stay()
        )

    def tensors_stay(self) -> bool:
        """Whether a graph may still read them."""
        return list(map(Tensor.data_ptr, self._tensors)) == self._addresses

    def finds_hooks(self) -> bool:
        """Whether any of the modules has hooks, or a `forward` of its own. Backward hooks do not matter here."""
        tables = filter(None, chain.from_iterable(map(_HOOK_TABLES, self._states)))
        return any(map(contains, self._states, repeat("forward"))) or any(
            getattr(hook, "__module__", None) != _IDLE_HOOKS for table in tables for hook in table.values()
        )

    def _entry(self, table: dict[Any, Any], key: object) -> Any:
        value = table.get(key)
        self._tables.append(table)
        self._keys.append(key)
        self._values.append(value)
        return value
