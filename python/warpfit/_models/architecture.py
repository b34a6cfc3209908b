"""What a transformers architecture's code can do with a mask, read from its declarations."""

import inspect
import re
import sys
from functools import cache
from types import ModuleType
from typing import Any

from .modules import constant_when_compiled
from .registry import EAGER_UNDER_AUTOCAST

OPAQUE = "opaque"  # It hands masks on to the attention function, so they may be anything.
BOOLEAN = "boolean"  # It may read them, as those of `sdpa`.
ADDITIVE = "additive"  # It has attention of its own, which adds them to its scores.
BY_NAME = "by name"  # Its arithmetic is right only for implementations that it knows by name.

_ASKS_FOR_SDPA = re.compile(r"_attn_implementation (==|in) [^\n]*[\"']sdpa[\"']")


@constant_when_compiled
def masks_of(config_class: type) -> str:
    """Which of the kinds above the models of this configuration take."""
    return _masks_of(config_class)


def falls_back_to_sdpa(config: Any) -> bool:
    """Whether a model that takes our attention only under autocast takes `sdpa` otherwise, and not `eager`."""
    return _supports_sdpa(type(config)) and config._attn_implementation != EAGER_UNDER_AUTOCAST


@constant_when_compiled
def _supports_sdpa(config_class: type) -> bool:
    return any(getattr(model, "_supports_sdpa", False) for model in _models_in(_modeling_of(config_class)))


@cache
def _masks_of(config_class: type) -> str:
    modeling = _modeling_of(config_class)
    if modeling is None or not hasattr(modeling, "ALL_ATTENTION_FUNCTIONS"):
        return ADDITIVE
    try:
        if _ASKS_FOR_SDPA.search(inspect.getsource(modeling)):
            return BY_NAME
    except (OSError, TypeError):
        return ADDITIVE
    flags = ("_supports_flex_attn", "_supports_flash_attn")
    if any(getattr(model, flag, False) for model in _models_in(modeling) for flag in flags):
        return OPAQUE
    return BOOLEAN if _supports_sdpa(config_class) else ADDITIVE


@cache
def _modeling_of(config_class: type) -> ModuleType | None:
    for ancestor in config_class.__mro__:
        module = sys.modules.get(ancestor.__module__.replace("configuration_", "modeling_"))
        if _models_in(module):
            return module
    return None


@cache
def _models_in(module: ModuleType | None) -> list[type]:
    if module is None or module.__name__ == "transformers.modeling_utils":
        return []
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    return [each for each in classes if each.__module__ == module.__name__ and hasattr(each, "_supports_sdpa")]
