"""Making the name "warpfit" known to transformers, whichever of the two is imported first."""

import sys

from .._after_import import after_import

NAME = "warpfit"
# What `accelerate` gives a model whose own dtype has no tensor cores, but which may yet run under autocast.
UNDER_AUTOCAST = "warpfit_autocast"
# The same for one that was loaded with `eager`, and goes back to that: some models' `sdpa` computes something else.
EAGER_UNDER_AUTOCAST = "warpfit_autocast_eager"
AUTOCAST_NAMES = (UNDER_AUTOCAST, EAGER_UNDER_AUTOCAST)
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
    AttentionMaskInterface.register(NAME, masks.make_mask)
    for name in AUTOCAST_NAMES:
        attention_interface.register(name, attention_function.attention_forward_under_autocast)
        AttentionMaskInterface.register(name, masks.make_mask_under_autocast)
    for name in (NAME, *AUTOCAST_NAMES):
        attention_interface.register(f"paged|{name}", attention_function.paged_attention_forward)
    ExpertsInterface.register(NAME, experts.experts_forward)
    FP8ExpertsInterface.register(NAME, experts.fp8_experts_forward)


def why_unregistered() -> str | None:
    """Makes sure that transformers knows our name."""
    try:
        register()
    except (ImportError, AttributeError) as error:
        return f"transformers {sys.modules['transformers'].__version__} lacks a registry that warpfit needs: {error}"
    return why_unusable()


def register_with_transformers() -> None:
    """Now if its registries are loaded, and otherwise when they are. It never imports them itself."""
    after_import(_REGISTRIES, _register_if_possible)


def _register_if_possible() -> None:
    try:
        register()
    except (ImportError, AttributeError):
        # A release that has moved its registries must still import. `accelerate` tries again, and reports the error.
        return
