"""Runs clang-tidy on C++ files, several to a unit, since most of its time goes on the headers that they share.

A unit is its files' text, joined, so checks that look only at the main file see them all. If a unit does not pass, its
files are checked one by one, and only those findings count.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

CLANG_TIDY = (str(Path(sys.executable).with_name("clang-tidy")), "--quiet", "--config-file=.clang-tidy")
MOST_FILES = 10
# The name that an unindented line declares. Two files with one in common may not compile together.
DECLARED = re.compile(
    r"^(?!namespace|template|TEST|INSTANTIATE)[\w\[][^=({;\n]*?(?<![:\w])(\w+)(?: final)? *(?:[=({]|: )", re.M
)
INCLUDE = re.compile(r"^#include .*$", re.M)


@dataclass
class Unit:
    flags: tuple[str, ...]
    files: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)

    def takes(self, flags: tuple[str, ...], names: set[str]) -> bool:
        return bool(flags) and flags == self.flags and len(self.files) < MOST_FILES and not names & self.names

    def text(self) -> str:
        seen: set[str] = set()

        def joined(text: str) -> str:
            rest = INCLUDE.sub(lambda line: "" if line[0] in seen else line[0], text)
            seen.update(INCLUDE.findall(text))
            return rest

        return "".join(joined(file.read_text(encoding="utf-8")) for file in self.files)


def flags_by_file() -> dict[Path, tuple[str, ...]]:
    flags = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text(encoding="utf-8")):
        words = shlex.split(entry["command"])
        flags[Path(entry["file"]).resolve()] = tuple(words[1 : words.index("-o")])
    return flags


def units_of(files: list[Path]) -> list[Unit]:
    flags = flags_by_file()
    units: list[Unit] = []
    for file in files:
        own = flags.get(file.resolve(), ())
        names = set(DECLARED.findall(file.read_text(encoding="utf-8")))
        unit = next((it for it in units if it.takes(own, names)), None)
        if unit is None:
            units.append(unit := Unit(own))
        unit.files.append(file)
        unit.names |= names
    return units


def passes_whole(unit: Unit) -> bool:
    if len(unit.files) == 1:
        return False
    folders = [f"-iquote{folder}" for folder in dict.fromkeys(file.parent for file in unit.files)]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", encoding="utf-8") as joined:
        joined.write(unit.text())
        joined.flush()
        command = [*CLANG_TIDY, joined.name, "--", *unit.flags, *folders]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0


def passes_alone(file: Path) -> bool:
    return subprocess.run([*CLANG_TIDY, "-p", "build", file], check=False).returncode == 0


def main() -> int:
    units = units_of([Path(name) for name in sys.argv[1:]])
    units.sort(key=lambda unit: -len(unit.files))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = zip(units, pool.map(passes_whole, units), strict=True)
        doubtful = [file for unit, passed in verdicts if not passed for file in unit.files]
        return 0 if all(list(pool.map(passes_alone, doubtful))) else 1


if __name__ == "__main__":
    sys.exit(main())
