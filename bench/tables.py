"""The tables of docs/speed.md."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"

type Row = Sequence[object]


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.{max(0, min(2, 2 - math.floor(math.log10(value))))}f}"
    return str(value)


def table(header: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    yield from (f"| {' | '.join(header)} |", "|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        yield f"| {' | '.join(map(cell, row))} |"


def write(title: str, lines: Sequence[str]) -> None:
    """Replaces the table under the title, or adds both at the page's end."""
    page = PAGE.read_text(encoding="utf-8")
    if f"### {title}\n\n" not in page:
        page += f"\n### {title}\n\n"
    old_table = re.compile(rf"(?<=### {re.escape(title)}\n\n)(\|.*\n)*")
    PAGE.write_text(old_table.sub("\n".join([*lines, ""]), page), encoding="utf-8")


def show(title: str, header: Sequence[str], rows: Iterable[Row], *, writes: bool = False) -> None:
    print(f"\n### {title}\n")
    lines = []
    for line in table(header, rows):
        print(line, flush=True)
        lines.append(line)
    if writes:
        write(title, lines)
