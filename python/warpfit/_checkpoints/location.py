"""Checkpoints that are not quite where, or what, transformers' loader is told."""

import codecs
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers.utils.peft_utils import find_adapter_config_file


def local_folder(path: str, hub: dict[str, Any]) -> Path:
    """It does not exist for a model on the Hub."""
    return Path(path, hub.get("subfolder") or "")


def base_of_adapter(path: str, hub: dict[str, Any]) -> str | None:
    """The model that a checkpoint adapts, if it holds only a PEFT adapter."""
    if (local_folder(path, hub) / "config.json").exists():
        return None
    file = find_adapter_config_file(path, **hub)
    if file is None:
        return None
    base = json.loads(Path(file).read_bytes()).get("base_model_name_or_path")
    if not isinstance(base, str) or base in ("", path):
        raise ValueError(f"base_model_name_or_path in {file} is {base!r}; expected the model that it adapts")
    return base


def mirror_without_marks(folder: Path) -> TemporaryDirectory[str] | None:
    """Links to the folder's files, if an editor began some of its JSON with the mark that transformers refuses."""
    marked = [file for file in folder.glob("*.json") if file.is_file() and _is_marked(file)]
    if not marked:
        return None
    mirror = TemporaryDirectory(prefix="warpfit-")
    for file in folder.iterdir():
        if file in marked:
            Path(mirror.name, file.name).write_bytes(file.read_bytes().removeprefix(codecs.BOM_UTF8))
        else:
            Path(mirror.name, file.name).symlink_to(file.resolve())
    return mirror


def _is_marked(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
