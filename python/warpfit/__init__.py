"""Fast transformer kernels that fit whatever NVIDIA GPU you have, and say why."""

from _warpfit_command import nvidia_library_folders

from . import _core, dropin, nn
from ._accelerate import accelerate
from ._after_import import register_with_dynamo as _register_with_dynamo
from ._attention import attention
from ._block_mask import create_block_mask
from ._checkpoints.load import from_pretrained
from ._cross_entropy import cross_entropy
from ._explain import explain, features
from ._flex import flex_attention
from ._grouped import grouped_linear
from ._inspect import inspect
from ._linear import linear
from ._models.registry import register_with_transformers as _register_with_transformers
from ._moe import moe
from ._norm import layer_norm, rms_norm
from ._quantized import Quantized, dequantize, quantize
from ._report import Entry, Rejection, Report, Skipped, report, reset_report
from ._rotary import rotary
from ._scope import only, rehearse, tune
from ._torch_attention import scaled_dot_product_attention

__version__ = _core.version
__all__ = [
    "Entry",
    "Quantized",
    "Rejection",
    "Report",
    "Skipped",
    "accelerate",
    "attention",
    "create_block_mask",
    "cross_entropy",
    "dequantize",
    "dropin",
    "explain",
    "features",
    "flex_attention",
    "from_pretrained",
    "grouped_linear",
    "inspect",
    "layer_norm",
    "linear",
    "moe",
    "nn",
    "only",
    "quantize",
    "rehearse",
    "report",
    "reset_report",
    "rms_norm",
    "rotary",
    "scaled_dot_product_attention",
    "tune",
]

for _folder in nvidia_library_folders():
    _core.add_library_folder(_folder)
_register_with_transformers()
_register_with_dynamo()
