"""The record of what ran, and of what `accelerate` left alone."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from . import _core


@dataclass(frozen=True)
class Rejection:
    """Why a family did not run a call, and what would change that."""

    family: str
    reason: str
    remedy: str


@dataclass(frozen=True)
class Entry:
    """Calls that shared one decision."""

    op: str
    device: str  # As torch names it: "cpu" or "cuda:0".
    problem: str
    family: str
    config: str
    target: str | None
    calls: int
    notes: list[str]
    rejected: list[Rejection]


@dataclass(frozen=True)
class Skipped:
    """A module that `accelerate` left alone, by its name in the model."""

    name: str
    reason: str


@dataclass(frozen=True, repr=False)
class Report:
    """A snapshot, in order of first use. It prints as a table."""

    entries: list[Entry]
    skipped: list[Skipped]

    def save(self, path: str | os.PathLike[str] = "report.json") -> None:
        """Writes the report as JSON."""
        Path(path).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        sections = [self._entry_table() if self.entries else "No operation has run."]
        # Estimates differ from entry to entry, so the table leaves them out.
        reasons = dict.fromkeys(
            (entry.op, rejection.family, rejection.reason.partition(": estimated")[0], rejection.remedy)
            for entry in self.entries
            for rejection in entry.rejected
        )
        if reasons:
            sections.append(_table(("op", "not used", "reason", "remedy"), list(reasons)))
        if self.skipped:
            sections.append(self._skipped_table())
        return "\n\n".join(sections)

    def _entry_table(self) -> str:
        rows = [
            (e.op, e.device, e.problem, e.family, e.target or "-", str(e.calls), "; ".join(e.notes))
            for e in self.entries
        ]
        return _table(("op", "device", "problem", "family", "target", "calls", "notes"), rows)

    def _skipped_table(self) -> str:
        names: dict[str, list[str]] = {}
        for module in self.skipped:
            names.setdefault(module.reason, []).append(module.name or "(the model)")
        rows = [
            (first + (f" and {len(others)} more" if others else ""), reason)
            for reason, (first, *others) in names.items()
        ]
        return _table(("left alone", "reason"), rows)


# A dict keeps the order, and does not grow when the same model is accelerated again.
skipped_modules: dict[Skipped, None] = {}


def report() -> Report:
    """What has run in this process. A replay of a CUDA graph is not a call."""
    return Report([_entry_of(record) for record in _core.report()], list(skipped_modules))


def reset_report() -> None:
    """Empties the report. Plans and compiled kernels stay."""
    _core.reset_report()
    skipped_modules.clear()


def _entry_of(record: _core.ReportEntry) -> Entry:
    decision = json.loads(record.decision)
    chosen = decision["chosen"]
    return Entry(
        op=record.op,
        device="cpu" if record.ordinal < 0 else f"cuda:{record.ordinal}",
        problem=record.problem,
        family=chosen["family"],
        config=chosen["config"],
        target=chosen["target"],
        calls=record.calls,
        notes=chosen["notes"],
        rejected=[Rejection(each["family"], each["reason"], each["remedy"]) for each in decision["rejected"]],
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
