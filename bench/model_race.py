"""Checks one call, and times it through each interface in turn with PyTorch's ways of making it."""

import json
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle
from typing import Any

import torch
from calls import Call, Inputs, Route, Trial
from timing import HostReplay, Launches, Replay, medians_us
from tuning import PROGRAM

import warpfit

INTERFACES = ("eager", "graph", "compile", "cpp")
SAMPLE_US = 2500  # A sample has calls for about this long.
MOST_CALLS = 32
BYTES_PAST_L2 = 150 << 20
MOST_PEER_ERROR = 16  # PyTorch rounds more often. Past this it has computed something else.
BAD_INPUT = 2  # The status of a `warpfit run` that is past its limits.

type Row = dict[str, Any]


@dataclass
class Timer:
    route: Route
    timer: Replay | HostReplay | Launches

    def sample_us(self) -> float:
        with self.route.setting():
            return self.timer.sample_us()


def in_one_line(failure: Exception) -> str:
    return f"{type(failure).__name__}: {' '.join(str(failure).split())[:300]}"


def compiled(route: Route) -> Route:
    return replace(route, function=torch.compile(route.function, fullgraph=True, dynamic=False))


@cache
def routes_of(call: Call, *, with_compiler: bool) -> tuple[dict[str, Route], dict[str, Route]]:
    """Ours and PyTorch's."""
    ours, peers = {"graph": Route(call.ours)}, call.peers()
    if with_compiler:
        ours["compile"] = compiled(ours["graph"])
        peers |= {f"compiled {name}": compiled(route) for name, route in call.peers_to_compile().items()}
    return ours, peers


def error_of(trial: Trial, route: Route, inputs: Inputs) -> float:
    with route.setting():
        return float(torch.stack(trial.errors(route.function, inputs)).max().nan_to_num(1e30, 1e30))  # JSON has no NaN.


def rotation(call: Call, inputs: Inputs, count: int) -> list[Inputs]:
    """`count` sets of inputs, with enough copies of what a model streams to overflow L2."""

    def copy(value: Any) -> Any:
        return replace(value, data=value.data.clone()) if isinstance(value, warpfit.Quantized) else value.clone()

    streamed = {name: inputs[name] for name in call.streamed if inputs.get(name) is not None}
    smallest = min(value.data.nbytes for value in streamed.values())
    copies = min(count, -(-BYTES_PAST_L2 // smallest))
    sets = [inputs, *(inputs | {name: copy(value) for name, value in streamed.items()} for _ in range(copies - 1))]
    return [call.turned(sets[turn % copies], turn) for turn in range(count)]


def run_in_cpp(call: Call) -> tuple[float, float]:
    """The time and the error, as `warpfit run` gives them."""
    runs = []
    for options in call.commands():
        words = [PROGRAM, "run", call.op.replace("_", "-"), "--json"]
        for name, value in options.items():
            flag = f"--{name.replace('_', '-')}"
            if value is True:
                words.append(flag)
            elif value:
                words += [flag, ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode == BAD_INPUT:
            raise ValueError(done.stderr)
        if not done.stdout:
            raise RuntimeError(done.stderr)
        runs += json.loads(done.stdout)["runs"]
    return sum(run["time_us"] for run in runs), max(run["error"] / run["tolerance"] for run in runs)


@dataclass(frozen=True)
class Track:
    device: str
    interfaces: Sequence[str]
    samples: int

    def warm_up(self, call: Call, seed: int) -> None:
        """Compiles all that `race` needs, ours and PyTorch's."""
        trial = Trial(call, self.device, seed)
        ours, peers = routes_of(call, with_compiler="compile" in self.interfaces)
        for routes, inputs in ((ours, trial.inputs), (peers, call.peer_inputs(trial.inputs))):
            for route in routes.values():
                with suppress(Exception):  # The race reports it.
                    error_of(trial, route, inputs)

    def race(self, call: Call, seed: int, row: Row) -> None:
        """Fills `row` in as it goes, so that a failure leaves what came before it."""
        trial = Trial(call, self.device, seed)
        ours, peers = routes_of(call, with_compiler="compile" in self.interfaces)
        warpfit.reset_report()
        row["errors"] = {name: error_of(trial, route, trial.inputs) for name, route in ours.items()}
        row["kernels"] = [f"{entry.op} on {entry.family}: {entry.config}" for entry in warpfit.report().entries]
        peer_inputs = call.peer_inputs(trial.inputs)
        row["refused"] = {name: why for name, peer in peers.items() if (why := refusal(trial, peer, peer_inputs))}
        peers = {name: peer for name, peer in peers.items() if name not in row["refused"]}
        row["has_best_peer"] = not call.fuses or any(name.startswith("compiled") for name in peers)

        first = self._timer(trial, ours["graph"], [trial.inputs] * 2, graph=False)
        count = max(2, min(MOST_CALLS, round(SAMPLE_US / first.sample_us())))
        our_sets, peer_sets = rotation(call, trial.inputs, count), rotation(call, peer_inputs, count)

        def times(routes: dict[str, Route], *, graph: bool) -> tuple[dict[str, float], dict[str, float]]:
            timers = [self._timer(trial, route, our_sets, graph=graph) for route in routes.values()]
            timers += [self._timer(trial, route, peer_sets, graph=graph) for route in peers.values()]
            medians = [round(us, 2) for us in medians_us(timers, self.samples)]
            return dict(zip(routes, medians, strict=False)), dict(zip(peers, medians[len(routes) :], strict=True))

        if "eager" in self.interfaces:
            us, peer_us = times({"eager": ours["graph"]}, graph=False)
            row["times"]["eager"] = {"us": us["eager"], "peers": peer_us}
        if set(self.interfaces) != {"eager"}:
            us, peer_us = times({name: route for name, route in ours.items() if name in self.interfaces}, graph=True)
            row["times"] |= {name: {"us": each, "peers": peer_us} for name, each in us.items()}
            if "cpp" in self.interfaces and call.commands():
                try:
                    cpp_us, row["errors"]["cpp"] = run_in_cpp(call)
                    row["times"]["cpp"] = {"us": round(cpp_us, 2), "peers": peer_us}
                except ValueError as failure:
                    row["refused"]["cpp"] = in_one_line(failure)

    def _timer(self, trial: Trial, route: Route, sets: Sequence[Inputs], *, graph: bool) -> Timer:
        calls: list[Callable[[], object]] = [partial(trial.run, route.function, each, trial.gradients) for each in sets]
        turns = cycle(calls)

        def next_call() -> None:  # It keeps no result, so the allocator has nothing to find.
            next(turns)()

        with route.setting():
            if self.device == "cpu":
                return Timer(route, HostReplay(calls))
            return Timer(route, Replay(calls) if graph else Launches(next_call, len(calls)))


def refusal(trial: Trial, peer: Route, inputs: Inputs) -> str | None:
    try:
        error = error_of(trial, peer, inputs)
    except Exception as failure:  # PyTorch refuses with errors of many kinds.
        return in_one_line(failure)
    return None if error < MOST_PEER_ERROR else f"it has {error:.3g} times the error that we allow ourselves"
