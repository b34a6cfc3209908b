"""The hooks that transformers' loader calls."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._dispatch import FLOAT_DTYPES
from .._quantized_module import QuantizedModule
from .conversions import Conversions
from .placeholders import make_room, naming
from .scheme import Scheme, block_of
from .survey import cache_scales, read_headers, survey


class Request(QuantizationConfigMixin):
    def __init__(self, quant_method: Any, scheme: Scheme, key_mapping: dict[str, str] | None) -> None:
        self.quant_method, self.scheme, self.key_mapping = quant_method, scheme, key_mapping


@contextmanager
def keeping_quantized(scheme: Scheme | None, key_mapping: dict[str, str] | None) -> Iterator[dict[str, Any]]:
    """Gives the arguments that make transformers load this scheme with `Quantizer`. No other call can meet it."""
    if scheme is None:
        yield {}
        return
    method = f"warpfit-{uuid.uuid4().hex}"
    AUTO_QUANTIZER_MAPPING[method] = Quantizer
    try:
        yield {"quantization_config": Request(method, scheme, key_mapping)}
    finally:
        del AUTO_QUANTIZER_MAPPING[method]


class Quantizer(HfQuantizer):
    """Gives each weight that is stored narrow a place of its own size, so that the loader only copies it."""

    quantization_config: Request

    def __init__(self, quantization_config: Request, **_: Any) -> None:
        # Told that a checkpoint is quantised, the loader ignores `dtype` for every tensor that it renames.
        super().__init__(quantization_config, pre_quantized=False)
        quantization_config.quant_method = quantization_config.scheme["quant_method"]

    def update_dtype(self, dtype: torch.dtype) -> torch.dtype:
        """Some configurations give that of the narrow weights."""
        return dtype if dtype in FLOAT_DTYPES or dtype.itemsize > 1 else torch.bfloat16

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        request = self.quantization_config
        self._conversions = Conversions(get_model_conversion_mapping(model, request.key_mapping))
        headers = read_headers(kwargs["checkpoint_files"])
        for path, tensors in survey(model, headers, self._conversions).items():
            with naming(path):
                make_room(model.get_submodule(path), tensors, block_of(request.scheme), self._conversions)
        for key, header in cache_scales(model, headers, self._conversions).items():
            path, _, leaf = key.rpartition(".")
            if not hasattr(module := model.get_submodule(path), leaf):
                module.register_buffer(leaf, header.float())  # Only to be saved again.
        self._places = {name: (each.shape, each.dtype) for name, each in model.state_dict().items()}
        if plan := model._ep_plan:  # gpt-oss's names the weights as they are when plain.
            model._ep_plan = plan | {f"{name}_blocks": style for name, style in plan.items() if name.endswith("_proj")}

    def update_weight_conversions(self, weight_conversions: list[Any], model: Any = None) -> list[Any]:
        return self._conversions.for_loading()

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        loaded = model.state_dict()
        for name, (shape, dtype) in self._places.items():
            # The loader checks no shape for a quantiser.
            if name in loaded and (
                loaded[name].shape != shape or (dtype.itemsize == 1 and loaded[name].dtype != dtype)
            ):
                found = f"{loaded[name].dtype} {list(loaded[name].shape)}"
                raise ValueError(f"{name} is {found} in the checkpoint; the model expects {dtype} {list(shape)}")
        for path, module in model.named_modules():
            if isinstance(module, QuantizedModule):
                for stored in module.stored:
                    getattr(module, stored.data).requires_grad_(False)
                with naming(path):
                    module.settle()
        model.config.quantization_config = self.quantization_config.scheme
        self.pre_quantized, self._places = True, {}

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        """Gradients pass through to adapters."""
        return True

    @property
    def is_compileable(self) -> bool:
        return True
