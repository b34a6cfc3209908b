"""Finding a checkpoint's files, and saying what is wrong with those that transformers' loader would stumble on."""

import codecs
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub.utils import HFValidationError, validate_repo_id  # type: ignore[attr-defined]
from safetensors import SafetensorError, safe_open
from transformers.utils.hub import cached_file

type Hub = dict[str, Any]  # Where a checkpoint is, for every file of it.

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def checked_path(given: str | os.PathLike[str], name: str) -> str:
    """A folder, or what may be a model on the Hub. `name` is what a refusal calls it."""
    path = os.fspath(given)
    # A Path would drop the "./" that marks a folder.
    path = os.path.expanduser(path if Path(path).exists() else path.strip())  # noqa: PTH111
    if Path(path).is_file():
        raise NotADirectoryError(f"{name} is the file {path!r}; expected its folder, {str(Path(path).parent)!r}")
    if not path or not Path(path).is_dir():
        try:
            validate_repo_id(path)
        except HFValidationError:
            expected = "a folder that exists, or a name on the Hub such as 'Qwen/Qwen3-4B'"
            raise FileNotFoundError(f"{name} is {path!r}; expected {expected}") from None
    return path


def local_folder(path: str, hub: Hub) -> Path:
    """It does not exist for a model on the Hub."""
    return Path(path, hub.get("subfolder") or "")


def find_file(path: str, name: str, hub: Hub) -> str | None:
    lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    return cached_file(path, name, **lenient, **hub)


def read_object(file: str) -> dict[str, Any]:
    try:
        read = json.loads(Path(file).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not JSON: {error}") from None
    if not isinstance(read, dict):
        raise ValueError(f"{file} holds a {type(read).__name__}; expected an object")
    return read


def stored_keys(path: str, hub: Hub, variant: str | None) -> list[str]:
    """Of the safetensors files that the loader will choose, whatever others lie beside them."""
    infix = f".{variant}" if variant else ""
    if file := find_file(path, f"model{infix}.safetensors", hub):
        with safe_open(file, "pt") as tensors:
            return list(tensors.keys())
    if (file := find_file(path, f"model.safetensors.index{infix}.json", hub)) is None:
        return []
    places = read_object(file).get("weight_map")
    if not isinstance(places, dict) or not places:
        raise ValueError(f"weight_map in {file} is {places!r:.60}; expected the file of each tensor")
    return list(places)


@contextmanager
def naming_damaged_files(folder: Path) -> Iterator[None]:
    """safetensors does not say which file it could not read."""
    try:
        yield
    except SafetensorError:
        for file in sorted(folder.glob("*.safetensors")):
            try:
                safe_open(file, "pt")
            except SafetensorError as error:
                remedy = "A download may have stopped early, or a clone may need `git lfs pull`"
                raise OSError(f"{file} is damaged, at {file.stat().st_size} bytes ({error}). {remedy}") from None
        raise


def clean_mirror(folder: Path, hidden: str) -> TemporaryDirectory[str] | None:
    """Links to the folder's files, if it has one to hide, or JSON that begins with a mark that transformers refuses."""
    marked = [file for file in folder.glob("*.json") if file.is_file() and _is_marked(file)]
    if not marked and not (folder / hidden).exists():
        return None
    mirror = TemporaryDirectory(prefix="warpfit-")
    for file in folder.iterdir():
        if file.name == hidden:
            continue
        if file in marked:
            Path(mirror.name, file.name).write_bytes(file.read_bytes().removeprefix(codecs.BOM_UTF8))
        else:
            Path(mirror.name, file.name).symlink_to(file.resolve())
    return mirror


def _is_marked(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
