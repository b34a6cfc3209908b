"""Runs clang-tidy on C++ files, several to a unit, since most of its time goes on the headers that they share.

A unit is its files' text, joined, so checks that look only at the main file see them all. If a unit does not pass, its
halves are checked, and so on down to single files; only their findings count.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from units import files_in, text_of, units_of

CLANG_TIDY = (str(Path(sys.executable).with_name("clang-tidy")), "--quiet", "--config-file=.clang-tidy")
INCLUDE = re.compile(r"^#include .*$", re.M)
ONLY_FOR_THE_COMPILER = ("-O", "--param", "-Wno-subobject-linkage")

type Flags = tuple[str, ...]


def flags_by_file() -> dict[Path, Flags]:
    flags = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text(encoding="utf-8")):
        words = shlex.split(entry["command"])
        own = tuple(word for word in words[1 : words.index("-o")] if not word.startswith(ONLY_FOR_THE_COMPILER))
        flags |= {file.resolve(): own for file in files_in(Path(entry["file"]))}
    return flags


def joined(files: list[Path]) -> str:
    seen: set[str] = set()

    def without_repeated_includes(text: str) -> str:
        rest = INCLUDE.sub(lambda line: "" if line[0] in seen else line[0], text)
        seen.update(INCLUDE.findall(text))
        return rest

    return "".join(without_repeated_includes(text_of(file)) for file in files)


def passes_whole(files: list[Path], flags: Flags) -> bool:
    folders = [f"-iquote{folder}" for folder in dict.fromkeys(file.parent for file in files)]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", encoding="utf-8") as unit:
        unit.write(joined(files))
        unit.flush()
        command = [*CLANG_TIDY, unit.name, "--", *flags, *folders]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0


def passes(files: list[Path], flags: Flags) -> bool:
    if len(files) == 1:
        return subprocess.call([*CLANG_TIDY, *files, "--", *flags]) == 0
    half = len(files) // 2
    return passes_whole(files, flags) or passes(files[:half], flags) & passes(files[half:], flags)


def main() -> int:
    flags = flags_by_file()
    # A file that the build does not compile, such as an example, takes the library's flags.
    usual = flags[Path("src/plan/plan.cpp").resolve()]
    alike = defaultdict(list)
    for file in map(Path, sys.argv[1:]):
        alike[flags.get(file.resolve(), usual)].append(file)
    jobs = [(unit, own) for own, files in alike.items() for unit in units_of(files)]
    jobs.sort(key=lambda job: -len(job[0]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(lambda job: passes(*job), jobs))) else 1


if __name__ == "__main__":
    sys.exit(main())
