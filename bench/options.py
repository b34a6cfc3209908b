"""Command-line options that choose among a benchmark's tables and rows."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping


def names(text: str) -> list[str]:
    return [name.strip() for name in text.lower().split(",") if name.strip()]


def check_choices(parser: ArgumentParser, given: Namespace, expected: Mapping[str, Collection[str]]) -> None:
    for option, choices in expected.items():
        if unknown := set(getattr(given, option)) - set(choices):
            parser.error(f"{option} has {', '.join(sorted(unknown))}; expected any of {', '.join(choices)}")
