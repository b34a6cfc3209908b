"""The record of what ran, and of what `accelerate` left alone."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from . import _core

_TIMES = re.compile(r"(:|, although) (estimated|measured) .*")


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
    gpu: str = ""  # The GPU that the calls were planned for, which a rehearsal replaces.
    capability: str | None = None
    sms: int = 0
    rehearsed_on: str | None = None  # The capability of the GPU that stood in.
    evidence: str = ""
    estimated_us: float = 0.0
    measured_us: float | None = None  # By tuning.
    fell_back_from: str | None = None
    bundle: str | None = None  # Where the image came from, if it was not compiled here.
    work: dict[str, Any] = field(default_factory=dict)  # The problem, for `warpfit tune` and `warpfit precompile`.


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
        """Writes the report as JSON, which `warpfit tune --from` and `warpfit precompile --from` read."""
        saved = {"version": _core.report_version, **asdict(self)}
        Path(path).write_text(json.dumps(saved, indent=2) + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        sections = [self._entry_table() if self.entries else "No operation has run."]
        # Times differ from entry to entry, so the table leaves them out.
        reasons = dict.fromkeys(
            (entry.op, rejection.family, _TIMES.sub("", rejection.reason), rejection.remedy)
            for entry in self.entries
            for rejection in entry.rejected
        )
        if reasons:
            sections.append(_table(("op", "not used", "reason", "remedy"), list(reasons)))
        if self.skipped:
            sections.append(self._skipped_table())
        return "\n\n".join(sections)

    def _entry_table(self) -> str:
        columns: dict[str, list[str]] = {
            "op": [e.op for e in self.entries],
            "device": [f"{e.device} as {e.gpu} ({e.sms} SMs)" if e.rehearsed_on else e.device for e in self.entries],
            "problem": [e.problem for e in self.entries],
            "family": [e.family for e in self.entries],
            "target": [e.target or "-" for e in self.entries],
            "evidence": [e.evidence for e in self.entries],
            "calls": [str(e.calls) for e in self.entries],
        }
        if any(e.measured_us for e in self.entries):
            columns["tuned"] = [_measured(e) for e in self.entries]
        if any(e.bundle for e in self.entries):
            columns["bundle"] = [e.bundle or "-" for e in self.entries]
        columns["notes"] = ["; ".join(e.notes) for e in self.entries]
        return _table(list(columns), list(zip(*columns.values(), strict=True)))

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
        gpu=decision["gpu"],
        capability=decision["capability"],
        sms=decision["sms"],
        rehearsed_on=decision["rehearsed_on"],
        evidence=chosen["evidence"],
        estimated_us=chosen["estimated_us"],
        measured_us=chosen["measured_us"],
        fell_back_from=record.fell_back_from,
        bundle=chosen["bundle"],
        work=json.loads(record.work),
    )


def _measured(entry: Entry) -> str:
    if entry.measured_us is None:
        return "-"
    return f"{entry.measured_us:.1f} us" + (" on the stand-in" if entry.rehearsed_on else "")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
