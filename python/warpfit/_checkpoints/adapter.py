"""PEFT adapters: which model each belongs on, and loading all of it or nothing."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import transformers
from torch import Tensor
from torch.nn import Embedding
from transformers.modeling_utils import load_state_dict
from transformers.utils.peft_utils import ADAPTER_CONFIG_NAME, ADAPTER_SAFE_WEIGHTS_NAME, ADAPTER_WEIGHTS_NAME

from .._quantized_module import QuantizedModule
from .location import Hub, checked_path, find_file, local_folder, naming_damaged_files, read_object

# The others take the class that saved the base model.
_CLASS_OF_TASK = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
_LABEL_WEIGHTS = ("score.weight", "classifier.weight", "classifier.out_proj.weight")
_SPARE_COPIES = (".modules_to_save.", ".original_module.")


@dataclass
class Adapter:
    path: str
    base: str
    base_hub: Hub
    settings: dict[str, Any]
    weights: dict[str, Tensor]

    def model_class(self) -> Any:
        """What it was trained on, if it says."""
        if name := _CLASS_OF_TASK.get(str(self.settings.get("task_type"))):
            return getattr(transformers, name)
        recorded = self.settings.get("auto_mapping") or {}
        is_stock = str(recorded.get("parent_library")).startswith("transformers.")
        return getattr(transformers, str(recorded.get("base_model_class")), None) if is_stock else None

    def labels(self) -> int | None:
        """Only the shape of its head tells."""
        return next((len(self.weights[key]) for key in _LABEL_WEIGHTS if key in self.weights), None)

    def load_into(self, model: Any, may_leave_some: bool) -> None:
        """Each weight that it adds to the model must be loaded. A class of the user's choice may lack some layers."""
        from peft import PeftConfig, set_peft_model_state_dict

        self._fit_embeddings(model)
        with _without_load_report():
            info = model.load_adapter(
                peft_config=PeftConfig.from_peft_type(**self.settings),
                adapter_state_dict=dict(self.weights),
                ignore_mismatched_sizes=True,
            )
        if info.mismatched_keys:
            key, stored, expected = min(info.mismatched_keys)
            raise ValueError(f"{key} is {list(stored)} in {self.path}; {self.base} expects {list(expected)}")
        missing, unexpected = set(info.missing_keys), _plain_names(info.unexpected_keys)
        if missing:
            # transformers passes over whole modules, such as a head, and DoRA's magnitudes and trained tokens.
            with suppress(KeyError):  # For such a module that the file lacks.
                rest: Any = set_peft_model_state_dict(model, dict(self.weights))
                missing, unexpected = missing & set(rest.missing_keys), unexpected & _plain_names(rest.unexpected_keys)
        if missing or (unexpected and not may_leave_some):
            fault = f"it lacks {min(missing)}" if missing else f"there is no place for its {min(unexpected)}"
            raise ValueError(
                f"the adapter {self.path} does not fit a {type(model).__name__} from {self.base}: {fault}. "
                "If it was trained on another class, give that as model_class"
            )

    def _fit_embeddings(self, model: Any) -> None:
        """An adapter that was trained with added tokens holds the whole of the longer embedding."""
        modules = dict(model.named_modules())
        for key, weight in self.weights.items():
            module = modules.get(key.removesuffix(".weight").removesuffix(".base_layer"))
            is_resized = isinstance(module, Embedding) and len(weight) != module.num_embeddings
            if is_resized and module is model.get_input_embeddings():
                if not isinstance(model.get_output_embeddings(), QuantizedModule):
                    model.resize_token_embeddings(len(weight), mean_resizing=False)
                return


def find_adapter(path: str, hub: Hub) -> Adapter | None:
    file = find_file(path, ADAPTER_CONFIG_NAME, hub)
    if file is None:
        return None
    settings, folder = read_object(file), local_folder(path, hub)
    if "peft_type" not in settings:
        raise ValueError(f"{file} has no peft_type; expected the settings that PEFT saves")
    if (folder / "config.json").exists() and any([*folder.glob("model*.safetensors"), *folder.glob("pytorch_model*")]):
        base, base_hub = path, hub
    else:
        stated, name = settings.get("base_model_name_or_path"), f"base_model_name_or_path in {file}"
        if not isinstance(stated, str) or stated in ("", path):
            raise ValueError(f"{name} is {stated!r}; expected the model that it adapts")
        base, base_hub = checked_path(stated, name), hub | {"subfolder": "", "revision": settings.get("revision")}

    stored = find_file(path, ADAPTER_SAFE_WEIGHTS_NAME, hub) or find_file(path, ADAPTER_WEIGHTS_NAME, hub)
    if stored is None:
        raise FileNotFoundError(f"{path} has {ADAPTER_CONFIG_NAME} and no {ADAPTER_SAFE_WEIGHTS_NAME}")
    with naming_damaged_files(folder):
        weights = load_state_dict(stored)
    named = {key.removeprefix("base_model.model."): each for key, each in weights.items()}
    return Adapter(path, base, base_hub, settings, named)


def _plain_names(keys: Iterable[str]) -> set[str]:
    """Without the adapter's name, or the spare copies that PEFT saves of a whole module."""
    return {key.replace(".default", "") for key in keys if not any(copy in key for copy in _SPARE_COPIES)}


@contextmanager
def _without_load_report() -> Iterator[None]:
    """It would call missing what is loaded next. Whatever stays so is an error here."""

    def keep(record: logging.LogRecord) -> bool:
        return "LOAD REPORT" not in record.getMessage()

    logger = logging.getLogger("transformers.integrations.peft")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
