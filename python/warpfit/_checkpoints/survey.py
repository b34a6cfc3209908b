"""Finding the narrow weights from the files' headers, which are right even where a list of exclusions is not."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.modeling_utils import load_state_dict, str_to_torch_dtype

from .._formats import E8M0
from .conversions import Conversions

_DTYPES = str_to_torch_dtype | {"F8_E8M0": E8M0}
_PROJECTIONS = ("gate_up_proj", "up_proj", "down_proj")
_VALUES = ("weight", *_PROJECTIONS, *(f"{name}_blocks" for name in _PROJECTIONS))
_CACHE_SCALES = (".k_scale", ".v_scale", ".kv_scale")


@dataclass
class Weight:
    """A narrow weight and what goes with it, on the meta device, by their names in the module."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    parts: int | None = None
    keys: dict[str, str] = field(default_factory=dict)  # Of the tensors that are stored whole.


def read_headers(files: list[str]) -> dict[str, Tensor]:
    headers: dict[str, Tensor] = {}
    for file in files:
        if not file.endswith(".safetensors"):
            headers |= load_state_dict(file, map_location="meta")
            continue
        with safe_open(file, "pt") as tensors:
            for key in tensors.keys():  # noqa: SIM118
                header = tensors.get_slice(key)
                if header.get_dtype() not in _DTYPES:
                    raise ValueError(f"{key} has dtype {header.get_dtype()}, which transformers does not load")
                headers[key] = torch.empty(header.get_shape(), dtype=_DTYPES[header.get_dtype()], device="meta")
    return headers


def survey(model: Any, headers: dict[str, Tensor], conversions: Conversions) -> dict[str, dict[str, Weight]]:
    """The narrow weights, by their module's path and their own name."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    folders: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, header in headers.items():
        folder, _, leaf = conversions.renamed(key).rpartition(".")
        folders[folder][leaf] = header

    weights: dict[str, dict[str, Weight]] = defaultdict(dict)
    pieces: dict[str, list[dict[str, Tensor]]] = defaultdict(list)
    merges = {}
    for folder, tensors in folders.items():
        for leaf, header in tensors.items():
            if header.itemsize > 1 or leaf not in _VALUES:
                continue
            key = f"{folder}.{leaf}"
            converted, converter = conversions.converted(key)
            target = _in_model(converted.removesuffix("_blocks"), parameters, model.base_model_prefix)
            if target is None:  # Such as a layer for speculative decoding.
                continue
            prefix = "" if leaf == "weight" else leaf.removesuffix("_blocks")
            own = {
                name: each for name, each in tensors.items() if name.startswith(prefix) and not name.endswith("bias")
            }
            if conversions.merges_experts(converter):
                pieces[target].append(own)
                merges[target] = converter
            elif converter is None or (leaf != "weight" and converted == key):
                conversions.drop(converter)  # It only transposes.
                weights[target.rpartition(".")[0]][leaf] = Weight(own, keys={name: f"{folder}.{name}" for name in own})
            else:
                raise ValueError(
                    f"{key} is quantised, and transformers would have to split or reorder it; "
                    "save the model with save_original_format=False"
                )

    for target, converter in merges.items():
        path, _, name = target.rpartition(".")
        parts = len(converter.source_patterns)
        first = _one_of(pieces[target], parameters[target].shape[0] * parts, target)
        stacked = conversions.stack(converter, name, first, parameters[target].shape[0])
        weights[path][name] = Weight(stacked, parts)
    return weights


def cache_scales(model: Any, headers: dict[str, Tensor], conversions: Conversions) -> dict[str, Tensor]:
    """The calibration of other libraries' key-value caches, by its names in the model."""
    modules = dict(model.named_modules())
    found = {}
    for key, header in headers.items():
        if key.endswith(_CACHE_SCALES):
            folder, _, leaf = conversions.renamed(key).rpartition(".")
            if path := _in_model(folder, modules, model.base_model_prefix):
                found[f"{path}.{leaf}"] = header
    return found


def _in_model(name: str, known: Container[str], prefix: str) -> str | None:
    """The loader adds or drops the base model's prefix, to load a head's checkpoint into its base or the reverse."""
    names = (name.removeprefix(f"{prefix}."), f"{prefix}.{name}", name)
    return next((each for each in names if each in known), None)


def _one_of(pieces: list[dict[str, Tensor]], count: int, target: str) -> dict[str, Tensor]:
    layouts = {tuple(sorted((name, each.shape, each.dtype) for name, each in piece.items())) for piece in pieces}
    if len(pieces) != count or len(layouts) != 1:
        raise ValueError(
            f"{target} is stored as {len(pieces)} quantised matrices in {len(layouts)} layouts; expected {count} in one"
        )
    return pieces[0]
