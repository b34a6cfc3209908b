"""`from_pretrained`: transformers' loader, with a quantiser of ours for the length of the call."""

import os
import weakref
from collections.abc import Callable, Iterable
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from .._accelerate import accelerate
from .._models.revisions import VERSIONS
from .._quantized_module import QuantizedModule
from .._report import Skipped, skipped_modules

_OLDEST_TRANSFORMERS = (5, 17)
# Where a checkpoint is, for every file of it.
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    model_class: Any = None,
    force: bool = False,
    quantize: str | None = None,
    **kwargs: Any,
) -> Any:
    """Loads a transformers model and accelerates it. FP8, MXFP4 and NVFP4 weights stay as they are stored.

    Args:
        name_or_path: A model on the Hugging Face Hub, or a folder. It may hold only a PEFT adapter.
        model_class: Such as `AutoModelForSequenceClassification`. By default, the class that saved the checkpoint.
        force: As in `accelerate`. Quantised layers are warpfit's on every device without it.
        quantize: As in `accelerate`, for the layers that are stored plain.
        kwargs: Those of transformers' `from_pretrained`, such as `dtype` and `device_map`.
    """
    if not isinstance(name_or_path, str | os.PathLike):
        raise TypeError(f"name_or_path is a {type(name_or_path).__name__}; expected a model's name or a folder")
    accelerate(torch.nn.Identity(), quantize=quantize)  # Refuses a bad option before a long load.
    _check_transformers()
    from .location import base_of_adapter

    path = os.path.expanduser(name_or_path)  # noqa: PTH111  A Path would drop the "./" that marks a folder.
    hub = _take(kwargs, *_HUB_OPTIONS)
    wants_info = kwargs.pop("output_loading_info", False)
    base = base_of_adapter(path, hub)
    if base is None:
        model, info = _load(path, hub, model_class, kwargs)
    else:
        of_base = {name: value for name, value in hub.items() if name not in ("revision", "subfolder")}
        model, info = _load(base, of_base, model_class, kwargs)
        model.load_adapter(path, adapter_kwargs=hub)

    listed = set(skipped_modules)
    accelerate(model, force=force, quantize=quantize)
    if not force and torch.cuda.is_available() and all(each.is_cpu for each in model.parameters()):
        model._apply = _AccelerateOnArrival(model, quantize, set(skipped_modules) - listed)
    return (model, info) if wants_info else model


def _load(path: str, hub: dict[str, Any], model_class: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    from transformers import AutoConfig, PreTrainedConfig
    from transformers.utils.import_utils import is_accelerate_available

    from .location import local_folder, mirror_without_marks
    from .quantizer import keeping_quantized
    from .scheme import check_no_scales_lost, take_scheme

    if (mirror := mirror_without_marks(local_folder(path, hub))) is not None:
        model, info = _load(mirror.name, hub | {"subfolder": ""}, model_class, kwargs)
        model.name_or_path = model.config.name_or_path = path
        weakref.finalize(model, mirror.cleanup)  # Offloaded weights are read through it.
        return model, info

    options = _take(kwargs, "dtype", "torch_dtype", "quantization_config")
    trust = _take(kwargs, "trust_remote_code", "code_revision")
    config = kwargs.pop("config", None)
    if not isinstance(config, PreTrainedConfig):
        config, kwargs = AutoConfig.from_pretrained(config or path, return_unused_kwargs=True, **hub, **trust, **kwargs)
    model_class = model_class or _class_of(config)
    if model_class.__name__.startswith("AutoModel"):
        options |= trust

    # transformers wants the `accelerate` package even for one device.
    device = None if is_accelerate_available() else _only_device(kwargs.get("device_map"))
    if device is not None:
        del kwargs["device_map"]

    config, scheme = (config, None) if options.get("quantization_config") else take_scheme(config, path, hub)
    with keeping_quantized(scheme, kwargs.get("key_mapping")) as ours:
        model, info = model_class.from_pretrained(
            path, config=config, output_loading_info=True, **hub, **options | ours, **kwargs
        )
    check_no_scales_lost(model, info["unexpected_keys"])
    _check_places_filled(model, info["missing_keys"])
    return model if device is None else model.to(device), info


def _check_places_filled(model: Any, missing_keys: Iterable[str]) -> None:
    """Each place was made for a tensor of the checkpoint, and holds arbitrary bytes if the loader passed that over."""
    modules = dict(model.named_modules())
    for key in sorted(missing_keys):
        if isinstance(modules.get(key.rpartition(".")[0]), QuantizedModule) and not key.endswith("bias"):
            raise RuntimeError(
                f"transformers {version('transformers')} did not load {key}, which the checkpoint has; "
                f"warpfit knows the loader of transformers {VERSIONS}"
            )


def _take(kwargs: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: kwargs.pop(name) for name in names if name in kwargs}


class _AccelerateOnArrival:
    """Stands in for the method behind `to()` and `cuda()`, until they take the model to a GPU."""

    def __init__(self, model: Any, quantize: str | None, skipped: set[Skipped]) -> None:
        self.model, self.quantize, self.skipped = model, quantize, skipped

    def __call__(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        model = self.model
        type(model)._apply(model, fn, *args, **kwargs)
        if any(each.is_cuda for each in model.parameters()):
            del model._apply
            for each in self.skipped:
                skipped_modules.pop(each, None)
            accelerate(model, quantize=self.quantize)
        return model


def _check_transformers() -> None:
    installed = version("transformers")
    if tuple(map(int, installed.split(".")[:2])) < _OLDEST_TRANSFORMERS:
        oldest = ".".join(map(str, _OLDEST_TRANSFORMERS))
        raise ImportError(f"transformers is {installed}; run: pip install --upgrade 'transformers>={oldest}'")


def _class_of(config: Any) -> Any:
    import transformers

    saved_by = (config.architectures or [""])[0]
    known = getattr(transformers, saved_by, None)
    if (
        isinstance(known, type)
        and issubclass(known, transformers.PreTrainedModel)
        and type(config) is known.config_class
    ):
        return known
    for name, reference in getattr(config, "auto_map", {}).items():
        if name.startswith("AutoModel") and str(reference).endswith(f".{saved_by}"):
            return getattr(transformers, name)
    generates = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    encodes = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return transformers.AutoModelForCausalLM if generates and not encodes else transformers.AutoModel


def _only_device(device_map: Any) -> torch.device | None:
    if isinstance(device_map, dict):
        device_map = device_map.get("") if len(device_map) == 1 else None
    if device_map in (None, "disk", "auto", "balanced", "balanced_low_0", "sequential"):
        return None
    return torch.device(device_map)
