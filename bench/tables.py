"""The tables of docs/speed.md."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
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


def table_under(title: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=### {re.escape(title)}\n\n)(\|.*\n)*")


def write(title: str, lines: Sequence[str]) -> None:
    """Replaces the table under the title, or adds both at the page's end."""
    page = PAGE.read_text(encoding="utf-8")
    if f"### {title}\n\n" not in page:
        page += f"\n### {title}\n\n"
    PAGE.write_text(table_under(title).sub("\n".join([*lines, ""]), page), encoding="utf-8")


def print_table(heading: str, header: Sequence[str], rows: Iterable[Row], remark: Callable[[], str] = str) -> list[str]:
    """Prints each row as it is measured, with the remark of that moment. Returns the lines without remarks."""
    print(f"\n### {heading}\n")
    lines = []
    for line in table(header, rows):
        print(line + remark(), flush=True)
        lines.append(line)
    return lines


def show(title: str, header: Sequence[str], rows: Iterable[Row], *, writes: bool = False) -> None:
    lines = print_table(title, header, rows)
    if writes:
        write(title, lines)


def read(title: str) -> list[dict[str, str]]:
    """The rows of the table under the title, by column. There are none if the page lacks it."""
    found = table_under(title).search(PAGE.read_text(encoding="utf-8"))
    lines = [[text.strip() for text in line.split("|")[1:-1]] for line in found[0].splitlines()] if found else []
    return [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]
