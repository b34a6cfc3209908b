"""Times grouped products and the expert layer beside their peers on a GPU, checking each call against float64.

--write updates docs/speed.md.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache

import torch
from experts_rows import MASKED, Subject, Table, tables
from experts_workload import Call, Layer, LayerWork, Product, ProductWork
from options import check_choices, names
from tables import Row, print_table, write
from timing import HostReplay, Replay, kernels_of, medians_us, print_machine, replay_of, use_capturable_stream

import warpfit
from warpfit import _core

SAMPLE_US = 1000  # A graph has calls for about this long.
MOST_CALLS = 8
MOST_IDLE_BYTES = 16 << 30  # The memory of graphs that have gone is not used again.

type Plan = _core.GroupedLinearPlan


@contextmanager
def picking(picker: Callable[[list[Plan]], Plan | None]) -> Iterator[None]:
    _core.pick_grouped_plans(picker)
    try:
        yield
    finally:
        _core.pick_grouped_plans(None)


@cache
def workload(case: Product | Layer, device: str) -> ProductWork | LayerWork:
    case = case.shrunk() if device == "cpu" else case
    return ProductWork(case, device) if isinstance(case, Product) else LayerWork(case, device)


@dataclass
class Track:
    """Runs the races. What the page leaves out of a row is kept for the terminal."""

    options: argparse.Namespace
    device: str
    plans: dict[Subject, list[Plan]] = field(default_factory=dict)
    remark: str = ""
    faults: int = 0

    def ours(self, subject: Subject) -> AbstractContextManager[None]:
        return kernels_of(None, ["cpu"]) if self.device == "cpu" else kernels_of(subject.gpu, self.options.families)

    def get_ready(self, subjects: Sequence[Subject]) -> None:
        """Compiles on every core. A failure shows when its row is run."""
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            if not self.options.candidates:
                subjects = sorted(subjects, key=lambda each: isinstance(each.case, Product))  # Layers take longest.
            for subject in subjects if self.options.candidates else ():
                if isinstance(subject.case, Product):
                    self.plans[subject] = self._candidates(subject)
                    for plan in self.plans[subject]:
                        pool.submit(plan.prepare)
            for subject in subjects:
                if subject not in self.plans:
                    call = workload(subject.case, self.device).calls()[0]
                    self._synchronize()  # The other thread has its own stream.
                    pool.submit(self.ours(subject)(call))  # type: ignore[operator]
        self._synchronize()

    def _synchronize(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def _candidates(self, subject: Subject) -> list[Plan]:
        offered: list[Plan] = []
        with self.ours(subject), picking(offered.extend):
            workload(subject.case, self.device).calls()[0]()
        matching = [plan for plan in offered if re.search(self.options.match, f"{plan.family}: {plan.config}")]
        return matching[: self.options.candidates]

    def header(self, chosen: Table) -> list[str]:
        live = [chosen.live] if self._runs_peer(chosen) else []
        return [
            "Case",
            "warpfit",
            *live,
            *([f"{chosen.scaled}, scaled"] if self._scales(chosen) else []),
            "Floor",
            "Speed-up",
        ]

    def _runs_peer(self, chosen: Table) -> bool:
        return chosen.live != chosen.scaled or self.options.transformers

    def _scales(self, chosen: Table) -> bool:
        return chosen.scaled is not None and (chosen.live != chosen.scaled or not self.options.transformers)

    def rows(self, chosen: Table, subjects: Sequence[Subject]) -> Iterator[Row]:
        for subject in subjects:
            if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_IDLE_BYTES:
                torch.cuda.empty_cache()
            work = workload(subject.case, self.device)
            count = min(MOST_CALLS, int(SAMPLE_US / work.floor_us) + 1)
            with self.ours(subject):
                entries = [self._entry(work, plan, count) for plan in self.plans.get(subject) or [None]]
            if self._runs_peer(chosen) or not subject.yardstick:
                peer = replay_of(self.device, work.peer_calls(), count)
            else:
                peer = replay_of(self.device, workload(subject.yardstick, self.device).peer_calls(), 2)
            time.sleep(self.options.rest)
            *ours, peer_us = medians_us([*(replay for _, replay in entries if replay), peer], self.options.samples)
            peers = [peer_us] if self._runs_peer(chosen) else []
            if self._scales(chosen) and subject.yardstick:
                peers.append(subject.recorded_us * peer_us / MASKED[subject.yardstick][1])
            for self.remark, replay in entries:
                us = ours.pop(0) if replay else None
                yield subject.case, us or "", *peers, work.floor_us, f"{peers[-1] / us:.2f}x" if us else ""

    def _entry(
        self, work: ProductWork | LayerWork, plan: Plan | None, count: int
    ) -> tuple[str, Replay | HostReplay | None]:
        calls: list[Call] = [picking(lambda _: plan)(call) if plan else call for call in work.calls()]
        kernels, replay = [plan] if plan else [], None
        try:
            warpfit.reset_report()
            fault = work.fault(calls[0]())
            ran = [entry for entry in warpfit.report().entries if entry.op == "grouped_linear"]
            kernels = kernels or ran  # type: ignore[assignment]
            if passed_over := [each for entry in ran if entry.fell_back_from for each in entry.rejected]:
                fault = "; ".join(f"not {each.family}: {each.reason}" for each in passed_over)
            replay = replay_of(self.device, calls, count)
        except RuntimeError as error:
            fault = str(error)
        self.faults += fault is not None
        remark = " and".join(f" {each.family}: {each.config}; estimated {each.estimated_us:.0f}" for each in kernels)
        return remark + (f"; FAILED: {fault}" if fault else ""), replay


def parse() -> tuple[argparse.Namespace, list[Table]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", help=f"any of {', '.join(tables(hinted=False))}; the default is all")
    add("--rows", type=names, default=[], help="by a group's rows or a layer's tokens, such as 4,32,8192")
    add("--formats", type=names, default=[], help="of the weights")
    add("--families", type=names, default=["wgmma", "mma", "simt"])
    add("--candidates", type=int, default=0, metavar="N", help="time each product's first N configurations")
    add("--match", default="", metavar="REGEX", help="of those candidates' 'family: configuration'")
    add("--hint", action="store_true", help="give masked products their expected rows, as DeepGEMM gets them")
    add("--transformers", action="store_true", help="compile and time its layer, which takes a minute")
    add("--samples", type=int, default=5)
    add("--rest", type=float, default=0.03, metavar="SECONDS", help="before each row")
    add("--cpu", action="store_true", help="only tries this script out, on tiny CPU tensors")
    add("--write", action="store_true")
    options = parser.parse_args()
    known = tables(hinted=options.hint)
    subjects = [subject for each in known.values() for subject in each.subjects]
    rows, formats = dict.fromkeys(each.name for each in subjects), dict.fromkeys(each.case.format for each in subjects)
    check_choices(parser, options, {"tables": known, "rows": rows, "formats": formats})
    if options.write and (options.rows or options.formats or options.candidates or options.cpu):
        parser.error("--write takes whole tables, timed on a GPU")
    if not options.cpu and not torch.cuda.is_available():
        parser.error("this needs a GPU")
    return options, [known[name] for name in options.tables or known]


def main() -> int:
    options, chosen = parse()
    os.environ["WARPFIT_TUNING"] = "off"
    track = Track(options, "cpu" if options.cpu else "cuda")
    if not options.cpu:
        use_capturable_stream()
        print_machine()

    def is_wanted(subject: Subject) -> bool:
        wanted = ((subject.name, options.rows), (subject.case.format, options.formats))
        return all(not choices or value in choices for value, choices in wanted)

    start = time.perf_counter()
    work = [(each, subjects) for each in chosen if (subjects := list(filter(is_wanted, each.subjects)))]
    track.get_ready([subject for _, subjects in work for subject in subjects])
    for each, subjects in work:
        heading = f"{each.title} (from {time.perf_counter() - start:.1f} s)"
        track.remark, earlier_faults = "", track.faults
        lines = print_table(heading, track.header(each), track.rows(each, subjects), lambda: track.remark)
        if options.write and track.faults == earlier_faults:
            write(each.title, lines)
    return 1 if track.faults else 0


if __name__ == "__main__":
    sys.exit(main())
