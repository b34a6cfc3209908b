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
        model_class: Such as `AutoModelForSequenceClassification`. By default, the class that saved the checkpoint,
            or that an adapter was trained on.
        force: As in `accelerate`. Quantised layers are warpfit's on every device without it.
        quantize: As in `accelerate`, for the layers that are stored plain.
        kwargs: Those of transformers' `from_pretrained`, such as `dtype` and `device_map`.
    """
    if not isinstance(name_or_path, str | os.PathLike):
        raise TypeError(f"name_or_path is a {type(name_or_path).__name__}; expected a model's name or a folder")
    if model_class is not None and not hasattr(model_class, "from_pretrained"):
        raise TypeError(f"model_class is {model_class!r}; expected a class such as transformers.AutoModel")
    accelerate(torch.nn.Identity(), quantize=quantize)  # Refuses a bad option before a long load.
    _check_transformers()
    from .adapter import find_adapter
    from .location import HUB_OPTIONS, checked_path

    path, hub = checked_path(name_or_path, "name_or_path"), _take(kwargs, *HUB_OPTIONS)
    wants_info = kwargs.pop("output_loading_info", False)
    adapter = find_adapter(path, hub)
    if adapter is None:
        model, info = _load(path, hub, model_class, kwargs)
    else:
        if (labels := adapter.labels()) and kwargs.keys().isdisjoint(("num_labels", "id2label", "config")):
            kwargs["num_labels"] = labels
        model, info = _load(adapter.base, adapter.base_hub, model_class or adapter.model_class(), kwargs)
        adapter.load_into(model, may_leave_some=model_class is not None)

    listed = set(skipped_modules)
    accelerate(model, force=force, quantize=quantize)
    if not force and torch.cuda.is_available() and all(each.is_cpu for each in model.parameters()):
        model._apply = _AccelerateOnArrival(model, quantize, set(skipped_modules) - listed)
    return (model, info) if wants_info else model


def _load(path: str, hub: dict[str, Any], model_class: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Without any adapter that is in the same folder, of which transformers would load only a part."""
    from transformers.utils.peft_utils import ADAPTER_CONFIG_NAME

    from .location import clean_mirror, local_folder, naming_damaged_files

    folder = local_folder(path, hub)
    if (
        folder.is_dir()
        and "config" not in kwargs
        and "gguf_file" not in kwargs
        and not (folder / "config.json").exists()
    ):
        raise FileNotFoundError(f"{folder} has no config.json; expected a folder that save_pretrained wrote")
    with naming_damaged_files(folder):
        if (mirror := clean_mirror(folder, hidden=ADAPTER_CONFIG_NAME)) is None:
            return _load_clean(path, hub, model_class, kwargs)
        model, info = _load_clean(mirror.name, hub | {"subfolder": ""}, model_class, kwargs)
    model.name_or_path = model.config.name_or_path = path
    weakref.finalize(model, mirror.cleanup)  # Offloaded weights are read through it.
    return model, info


def _load_clean(path: str, hub: dict[str, Any], model_class: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    from transformers import AutoConfig, PreTrainedConfig
    from transformers.utils.import_utils import is_accelerate_available

    from .quantizer import keeping_quantized
    from .scheme import check_no_scales_lost, take_scheme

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

    config, scheme = (config, None) if options.get("quantization_config") else take_scheme(config, path, hub, kwargs)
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
