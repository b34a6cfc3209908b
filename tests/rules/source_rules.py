"""The rules that keep architecture checks in one place and includes pointing one way."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PRODUCT_FOLDERS = ("include", "src", "kernels", "cli", "python")
CPP_SUFFIXES = (".cpp", ".hpp", ".h", ".cu", ".cuh")

_CAPABILITY = r"(?:\w*capability(?:\([^()]*\))?(?:\.\w+|\[\d\])?|\bcc)"
_COMPARISON = r"\s*(?:<=>|[<>]=?|[=!]=)\s*"
_NUMBER = r"(?:Version\s*)?[{(]?\s*(?:\d|\.major)"
ARCHITECTURE_CHECK = re.compile(
    "|".join(
        [
            r"(?<![a-z])(?:sm_?|(?-i:compute_))\d{2,3}[af]?(?!\d)",  # CUBLAS_COMPUTE_32F is a type.
            r"__CUDA_ARCH\w*",
            _CAPABILITY + _COMPARISON + _NUMBER,
            r"\d[})]?" + _COMPARISON + r"[\w.:>()-]*capability",
            r"capability(?:\([^()]*\))?\s+in\s+[\[({]",
        ]
    ),
    re.IGNORECASE,
)

# What each folder may include besides itself.
_BELOW_JIT = {"src/hardware", "include"}
_BELOW_PLAN = {"src/jit", *_BELOW_JIT}
_BELOW_OPS = {"src/plan", "src/expr", "kernels", *_BELOW_PLAN}
_BELOW_FRONTS = {"src/ops", "src/inspect", *_BELOW_OPS}
MAY_INCLUDE = {
    "cli": _BELOW_FRONTS,
    "python": _BELOW_FRONTS,
    "src/ops": _BELOW_OPS,
    "src/plan": _BELOW_PLAN,
    "src/expr": {"kernels", *_BELOW_PLAN},
    "src/jit": _BELOW_JIT,
    "src/inspect": _BELOW_JIT,
    "src/hardware": {"include"},
    "include": set(),
    "kernels": set(),
}
# These include no CUDA or third-party header.
SELF_CONTAINED = ("include", "kernels")

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]')
STANDARD_HEADER = re.compile(r"[a-z_]+")
# Strings come first so that a comment marker inside one is passed over.
CPP_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\')|//[^\n]*|/\*.*?\*/', re.DOTALL)
PYTHON_STRING_OR_COMMENT = re.compile(
    r'(?m:^[ \t]*""".*?""")|("(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\')|#[^\n]*', re.DOTALL
)


def architecture_numbers(root: Path) -> list[str]:
    """Code outside src/hardware that names or compares an architecture. Comments may give examples."""
    return [
        f"{path}:{number}: {match.group()}"
        for path in _sources(root, (*CPP_SUFFIXES, ".py"))
        if _layer(path) != "src/hardware"
        for number, line in _code_lines(root / path)
        if (match := ARCHITECTURE_CHECK.search(line))
    ]


def wrong_includes(root: Path) -> list[str]:
    found = []
    for path in _sources(root, CPP_SUFFIXES):
        if _layer(path) not in MAY_INCLUDE:
            found.append(f"{path}: {_layer(path)} has no place in the layering")
            continue
        for number, line in _code_lines(root / path):
            if (match := INCLUDE.match(line)) and not _may_include(root, path, match[2]):
                found.append(f"{path}:{number}: {match[2]}")
    return found


def _may_include(root: Path, path: PurePosixPath, header: str) -> bool:
    layer = _layer(path)
    target = _resolve(root, path, header)
    if target is None:
        return layer not in SELF_CONTAINED or STANDARD_HEADER.fullmatch(header) is not None
    return _layer(target) == layer or _layer(target) in MAY_INCLUDE[layer]


def _resolve(root: Path, path: PurePosixPath, header: str) -> PurePosixPath | None:
    """The repository's file that an include names, or None for an outside header."""
    for folder in (path.parent, "include", "src", "."):
        candidate = (root / folder / header).resolve()
        if candidate.is_file() and candidate.is_relative_to(root.resolve()):
            return PurePosixPath(candidate.relative_to(root.resolve()))
    return None


def _layer(path: PurePosixPath) -> str:
    return "/".join(path.parts[:2]) if path.parts[0] == "src" else path.parts[0]


def _sources(root: Path, suffixes: tuple[str, ...]) -> list[PurePosixPath]:
    files = (file for folder in PRODUCT_FOLDERS for file in (root / folder).rglob("*"))
    return sorted(PurePosixPath(file.relative_to(root)) for file in files if file.suffix in suffixes)


def _code_lines(file: Path) -> Iterator[tuple[int, str]]:
    pattern = PYTHON_STRING_OR_COMMENT if file.suffix == ".py" else CPP_STRING_OR_COMMENT
    code = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), file.read_text(encoding="utf-8"))
    return enumerate(code.splitlines(), start=1)
