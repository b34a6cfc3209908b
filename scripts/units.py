"""Joins C++ files into units, for the compiler and the linter, which spend most of their time on shared headers.

    units.py list FILE...        prints each unit's files on a line, with commas between them
    units.py compile COMMAND...  runs a compiler; if a unit does not compile whole, it is compiled file by file

The build runs this with whichever Python it finds, so it needs only the standard library.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INCLUDE_FOLDERS = (ROOT / "include", ROOT / "src", ROOT, ROOT / "tests")
# More would save little, and make a rebuild after one edit slow.
MOST_FILES = 12

INCLUDED = re.compile(r'^#include "(.+)"', re.M)
ANONYMOUS = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.M | re.S)
BORROWED = re.compile(r"^using (?!namespace|enum)[\w:]*::(\w+);", re.M)
# The name that an unindented line declares.
DECLARED = re.compile(
    r"^(?!namespace|template|static_assert|using [^=\n]*;|TEST|INSTANTIATE)[\w\[][^=({;\n]*?(?<![:\w])(\w+)"
    r"(?: final)? *(?:[=({;]|: |(?<=operator)\W)",
    re.M,
)


@cache
def text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8")


@cache
def headers_of(file: Path) -> frozenset[Path]:
    """Our own that it includes, directly or not."""
    tried = (folder / name for name in INCLUDED.findall(text_of(file)) for folder in (file.parent, *INCLUDE_FOLDERS))
    direct = frozenset(path.resolve() for path in tried if path.is_file())
    return direct.union(*map(headers_of, direct))


@cache
def names_in(file: Path) -> frozenset[str]:
    return frozenset(DECLARED.findall(text_of(file)))


@cache
def private_names(file: Path) -> frozenset[str]:
    return frozenset(name for part in ANONYMOUS.findall(text_of(file)) for name in DECLARED.findall(part))


@cache
def borrowed_names(file: Path) -> frozenset[str]:
    return frozenset(BORROWED.findall(text_of(file)))


def declarations(names: frozenset[str], files: Iterable[Path]) -> list[str]:
    return [name for file in files for name in names & names_in(file)]


@cache
def may_follow(earlier: Path, later: Path) -> bool:
    """The later file sees all that the earlier one declares and includes, which must give no name a new meaning."""
    seen = {later, *headers_of(later)}
    added = {earlier, *headers_of(earlier)} - seen
    # A header that both include declares a borrowed name once, with the meaning that it is borrowed for.
    borrowed = declarations(borrowed_names(earlier), seen)
    return not (
        declarations(private_names(earlier), seen)
        or declarations(borrowed_names(earlier), seen - headers_of(earlier))
        or len(borrowed) > len(set(borrowed))
        or declarations(private_names(later) | borrowed_names(later), added)
    )


def place(file: Path, unit: list[Path]) -> bool:
    for position in reversed(range(len(unit) + 1)):
        if all(may_follow(it, file) for it in unit[:position]) and all(may_follow(file, it) for it in unit[position:]):
            unit.insert(position, file)
            return True
    return False


def units_of(files: Iterable[Path]) -> list[list[Path]]:
    units: list[list[Path]] = []
    for file in sorted(files):
        if not any(len(unit) < MOST_FILES and place(file, unit) for unit in units):
            units.append([file])
    return units


def files_in(source: Path) -> list[Path]:
    """Those of a unit that CMake wrote, or else the file itself."""
    return [Path(name) for name in INCLUDED.findall(text_of(source))] if source.parent.name == "Unity" else [source]


def compile_apart(command: list[str]) -> int:
    """Leaves the object file and the list of dependencies that the whole unit would have."""
    source, output, dependencies = (command.index(option) + 1 for option in ("-c", "-o", "-MF"))
    files = files_in(Path(command[source]))
    with tempfile.TemporaryDirectory() as folder:
        objects = {f"{folder}/{number}.o": file for number, file in enumerate(files)}
        for part, file in objects.items():
            changes = {source: str(file), output: part, dependencies: f"{part}.d"}
            if status := subprocess.call([changes.get(i, word) for i, word in enumerate(command)]):
                return status
        print("note: to build faster, give different private names to", *(file.name for file in files))
        Path(command[dependencies]).write_bytes(b"".join(Path(f"{part}.d").read_bytes() for part in objects))
        return subprocess.call(["ld", "-r", "-o", command[output], *objects])


def compile_unit(command: list[str]) -> int:
    whole = subprocess.run(command, stderr=subprocess.PIPE, check=False)
    if whole.returncode and len(files_in(Path(command[-1]))) > 1:
        return compile_apart(command)
    sys.stderr.buffer.write(whole.stderr)
    return whole.returncode


if __name__ == "__main__":
    action, *arguments = sys.argv[1:]
    if action == "compile":
        sys.exit(compile_unit(arguments))
    for files in units_of(map(Path, arguments)):
        print(*files, sep=",")
