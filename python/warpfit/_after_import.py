"""Adding our names to other libraries' registries, without the wait for libraries that a program never uses."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_BACKENDS = "torch._dynamo.backends.registry"


def after_import(module: str, action: Callable[[], None]) -> None:
    """Acts now if the module is loaded, and otherwise when it is."""
    if module in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Finder(module, action))


def register_with_dynamo() -> None:
    """As the package's entry point does, for a copy that is on the path with no metadata."""

    def register() -> None:
        from importlib.metadata import EntryPoint

        entry_point = EntryPoint("warpfit", "warpfit._compile:backend", "torch_dynamo_backends")
        getattr(sys.modules[_BACKENDS], "_BACKENDS", {}).setdefault(entry_point.name, entry_point)

    after_import(_BACKENDS, register)


class _Finder:
    def __init__(self, module: str, action: Callable[[], None]) -> None:
        self.module, self.action = module, action

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == self.module else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(spec.loader, self)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, stock: SourceFileLoader, finder: _Finder) -> None:
        super().__init__(stock.name, stock.path)
        self._finder = finder

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self._finder]
        self._finder.action()
