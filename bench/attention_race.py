"""Times one attention call of ours in turn with its peers, or with its other configurations."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache

import torch
from attention_rows import FULL, Subject
from attention_workload import Call, Case, Workload
from timing import HostReplay, Replay, kernels_of, medians_us, replay_of

import warpfit
from warpfit import _core

SAMPLE_US = 1500  # A graph has calls for about this long.
MOST_CALLS = 16
MOST_IDLE_BYTES = 16 << 30  # The memory of graphs that have gone is not used again.
OUR_ROUTES = ("flags", "flex", "packed", "paged")

type Plans = list[_core.AttentionPlan]


@dataclass
class Timed:
    kernel: str
    us: float = 0.0
    estimated_us: float = 0.0
    fault: str | None = None
    peers: dict[str, float] = field(default_factory=dict)


@contextmanager
def picking(picker: Callable[[Plans], _core.AttentionPlan | None]) -> Iterator[None]:
    _core.pick_attention_plans(picker)
    try:
        yield
    finally:
        _core.pick_attention_plans(None)


@cache
def workload(case: Case, device: str) -> Workload:
    return Workload(case.shrunk() if device == "cpu" else case, device)


@dataclass(frozen=True)
class Track:
    """Where and how races are run."""

    device: str
    families: Sequence[str]
    live_peers: Sequence[str]
    samples: int
    rest_seconds: float

    def ours(self, subject: Subject) -> AbstractContextManager[None]:
        return kernels_of(subject.gpu if self.device == "cuda" else None, self.families)

    def compile(self, subject: Subject, route: str, pool: Executor, *, backward: bool, most: int) -> Plans:
        """Starts to compile the best plans of the call, and runs nothing. A failure shows when the plan is run."""
        offers: list[Plans] = []
        with self.ours(subject), picking(offers.append):
            workload(subject.case, self.device).calls(route, backward=backward)[0][0]()
        for plan in [*offers[0][:1], *offers[-1][:most]]:
            pool.submit(plan.prepare)
        return offers[-1][:most]

    def live(self, subject: Subject, peers: Sequence[str]) -> list[str]:
        """Those that run. A peer with an earlier figure that does not gets cuDNN as a yardstick."""
        case = subject.case
        is_plain = not (case.window or case.softcap or case.alibi or case.documents or case.fp8)
        runs = [
            peer for peer in peers if peer in OUR_ROUTES or (peer in self.live_peers and (is_plain or peer == "triton"))
        ]
        scales = any(peer in subject.recorded and peer not in runs for peer in peers)
        if scales and "cudnn" in self.live_peers and "cudnn" not in runs:
            runs.append("cudnn" if "cudnn" in subject.recorded else "yardstick")
        return runs

    def peer_calls(self, subject: Subject, peer: str, *, backward: bool) -> list[Call]:
        case, route = (FULL.case, "cudnn") if peer == "yardstick" else (subject.case, peer)
        return workload(case, self.device).calls(route, backward=backward)[0]

    def race(self, subject: Subject, peers: Sequence[str], plans: Plans, *, backward: bool) -> list[Timed]:
        """One result for each plan, or for the planner's choice if none is given."""
        runs = self.live(subject, peers)
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_IDLE_BYTES:
            torch.cuda.empty_cache()
        with self.ours(subject):
            entries = [self._entry(subject, plan, backward=backward) for plan in plans or [None]]
            replays = [replay for _, replay in entries if replay]
            count = min((replay.count for replay in replays), default=1)
            for peer in runs:
                calls = self.peer_calls(subject, peer, backward=backward)
                replays.append(replay_of(self.device, calls, 1 if peer == "yardstick" else count))
        time.sleep(self.rest_seconds)
        times = iter(medians_us(replays, self.samples))
        for timed, replay in entries:
            timed.us = next(times) if replay else 0.0
        measured = dict(zip(runs, times, strict=True))
        for timed, _ in entries:
            timed.peers = scaled(subject, measured, backward=backward) | measured
        return [timed for timed, _ in entries]

    def _entry(
        self, subject: Subject, plan: _core.AttentionPlan | None, *, backward: bool
    ) -> tuple[Timed, Replay | HostReplay | None]:
        work = workload(subject.case, self.device)
        timed = Timed(f"{plan.family}: {plan.config}" if plan else "")
        try:
            calls, route = work.calls(subject.route, backward=backward)
            if plan:
                calls = [picking(lambda _: plan)(call) for call in calls]
            warpfit.reset_report()
            timed.fault = work.fault(calls[0](), route)
            ran = plan or [entry for entry in warpfit.report().entries if entry.op.startswith("attention")][-1]
            timed.kernel, timed.estimated_us = f"{ran.family}: {ran.config}", ran.estimated_us
            if getattr(ran, "fell_back_from", None):
                timed.fault = "; ".join(f"not {each.family}: {each.reason}" for each in ran.rejected)
            return timed, replay_of(self.device, calls, min(MOST_CALLS, int(SAMPLE_US / ran.estimated_us) + 1))
        except RuntimeError as error:
            timed.fault = str(error)
            return timed, None


def scaled(subject: Subject, measured: dict[str, float], *, backward: bool) -> dict[str, float]:
    """The earlier figures, by how a peer in this run compares with itself in that one."""
    then = {"yardstick": FULL.recorded["cudnn"], **subject.recorded}
    common = next((peer for peer in ("cudnn", "triton", "yardstick") if peer in measured and peer in then), None)
    drift = measured[common] / then[common][backward] if common else 1.0
    return {peer: times[backward] * drift for peer, times in subject.recorded.items()}
