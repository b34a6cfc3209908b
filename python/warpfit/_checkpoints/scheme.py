"""What a checkpoint says of its quantisation."""

import copy
import json
from collections.abc import Iterable
from typing import Any

import torch

from .._models.saving import fp8_scheme
from .location import Hub, find_file, read_object, stored_keys

type Scheme = dict[str, Any]  # A `quantization_config`.

_METHODS = ("fp8", "mxfp8", "mxfp4", "modelopt", "modelopt_fp4", "modelopt_fp8")
_MODELOPT_ALGORITHMS = ("NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MXFP8", "MIXED_PRECISION")
_MODELOPT_FILE = "hf_quant_config.json"
_SCALES = (".weight_scale_inv", ".weight_scale", "_proj_scale_inv", "_proj_scales")


def take_scheme(config: Any, path: str, hub: Hub, options: dict[str, Any]) -> tuple[Any, Scheme | None]:
    """A copy of `config` that transformers takes for plain, and the scheme, which is None for a plain checkpoint."""
    config, scheme = copy.deepcopy(config), None
    for each in (config.get_text_config(decoder=True), config):
        scheme = vars(each).pop("quantization_config", None) or scheme
    if scheme is None:
        scheme = _beside_the_config(path, hub, options)
    if scheme is None:
        return config, None
    if not isinstance(scheme, dict) and not hasattr(scheme, "to_dict"):
        raise ValueError(f"quantization_config is {scheme!r}; expected an object")
    scheme = scheme if isinstance(scheme, dict) else json.loads(scheme.to_json_string(use_diff=False))
    if "quant_method" not in scheme and "quant_algo" in _modelopt_part(scheme):
        scheme = {"quant_method": "modelopt", **_modelopt_part(scheme)}
    _check(scheme)
    return config, scheme


def block_of(scheme: Scheme) -> list[int] | None:
    block: list[int] | None = scheme.get("weight_block_size")
    is_pair = isinstance(block, list | tuple) and [type(edge) for edge in block] == [int, int]
    if block is not None and not (is_pair and min(block) > 0):
        raise ValueError(f"weight_block_size is {block!r}; expected two positive integers, or null")
    return block


def check_no_scales_lost(model: torch.nn.Module, unexpected_keys: Iterable[str]) -> None:
    """Without its scales, a weight would be wrong by orders of magnitude."""
    modules = dict(model.named_modules())
    for key in sorted(unexpected_keys):
        if key.endswith(_SCALES) and key.rpartition(".")[0] in modules:
            raise ValueError(
                f"the checkpoint has {key}, but its weight was loaded as plain; "
                "expected FP8 or FP4 values, and a quantization_config in config.json"
            )


def _beside_the_config(path: str, hub: Hub, options: dict[str, Any]) -> Scheme | None:
    if file := find_file(path, _MODELOPT_FILE, hub):
        return {**_modelopt_part(read_object(file)), "quant_method": "modelopt"}
    if options.get("use_safetensors") is False or options.get("gguf_file"):
        return None
    # The configuration may be that of a plain variant in the same folder.
    if any(key.endswith(_SCALES[0]) for key in stored_keys(path, hub, options.get("variant"))):
        return fp8_scheme()
    return None


def _modelopt_part(scheme: Scheme) -> Scheme:
    inner = scheme.get("quantization")
    return inner if isinstance(inner, dict) else scheme


def _check(scheme: Scheme) -> None:
    method = str(scheme.get("quant_method")).strip().lower()
    if method not in _METHODS:
        raise ValueError(
            f"quant_method is {scheme.get('quant_method')!r}; expected 'fp8', 'mxfp8', 'mxfp4' or 'modelopt'. "
            "Load other schemes with transformers, and then call warpfit.accelerate"
        )
    algorithm = _modelopt_part(scheme).get("quant_algo")
    # With none, only the key-value cache was calibrated.
    if algorithm is not None and str(algorithm).strip().upper() not in _MODELOPT_ALGORITHMS:
        raise ValueError(f"quant_algo is {algorithm!r}; expected one of {', '.join(_MODELOPT_ALGORITHMS)}")
    block_of(scheme)
