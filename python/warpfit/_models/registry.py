"""Making the name "warpfit" known to transformers, whichever of the two is imported first."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

NAME = "warpfit"
# What `accelerate` gives a model whose own dtype has no tensor cores, but which may yet run under autocast.
UNDER_AUTOCAST = "warpfit_autocast"
_REGISTRIES = "transformers.modeling_utils"


def why_unusable() -> str | None:
    """Why the transformers that is imported cannot take our functions."""
    version = sys.modules["transformers"].__version__
    if int(version.split(".")[0]) < 5:
        return f"transformers {version} is too old; run: pip install --upgrade 'transformers>=5'"
    return None


def register() -> None:
    """Adds names to transformers' registries, which changes nothing for a model that does not ask for them."""
    if why_unusable():
        return
    from transformers.integrations.finegrained_fp8 import FP8ExpertsInterface
    from transformers.integrations.moe import ExpertsInterface
    from transformers.masking_utils import AttentionMaskInterface

    from . import attention_function, experts, masks

    attention_interface = sys.modules[_REGISTRIES].AttentionInterface
    attention_interface.register(NAME, attention_function.attention_forward)
    attention_interface.register(UNDER_AUTOCAST, attention_function.attention_forward_under_autocast)
    for name in (NAME, UNDER_AUTOCAST):
        attention_interface.register(f"paged|{name}", attention_function.paged_attention_forward)
    AttentionMaskInterface.register(NAME, masks.make_mask)
    AttentionMaskInterface.register(UNDER_AUTOCAST, masks.make_mask_under_autocast)
    ExpertsInterface.register(NAME, experts.experts_forward)
    FP8ExpertsInterface.register(NAME, experts.fp8_experts_forward)


def register_with_transformers() -> None:
    """Now if its registries are loaded, and otherwise when they are. It never imports them itself."""
    if _REGISTRIES in sys.modules:
        _register_if_possible()
    else:
        sys.meta_path.insert(0, _Finder())


def _register_if_possible() -> None:
    try:
        register()
    except (ImportError, AttributeError):
        # A release that has moved its registries must still import. `accelerate` tries again, and reports the error.
        return


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
        _register_if_possible()


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == _REGISTRIES else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(spec.loader.name, spec.loader.path)
        return spec
