"""Checks and times seeded calls of real models, with default settings, beside the best of PyTorch's ways to make them.

Each call adds a JSON row to the file as it ends. Calls that the file already has are not made again.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path

import torch
from calls import Call
from model_calls import OPERATIONS, model_calls
from model_race import INTERFACES, Row, Track, in_one_line
from tables import table
from timing import use_capturable_stream

MOST_IDLE_BYTES = 24 << 30  # The memory of graphs that have gone is not used again.
LEAST_RATIO = 0.9

type Numbered = tuple[int, Call, str]  # With its origin.


def ratio(row: Row, interface: str) -> float | None:
    """The best peer's time over ours."""
    timed = row["times"].get(interface)
    return min(timed["peers"].values()) / timed["us"] if timed and timed["peers"] else None


def fault(row: Row) -> str | None:
    wrong = [f"{name} has {error:.3g} times the allowed error" for name, error in row["errors"].items() if error > 1]
    return row.get("failure") or "; ".join(wrong) or None


def scores(rows: Sequence[Row], interface: str) -> Iterator[Sequence[object]]:
    parts = {op: [row for row in rows if row["op"] == op] for op in OPERATIONS}
    parts["Forward"], parts["With backward"] = ([row for row in rows if row["backward"] == it] for it in (False, True))
    parts["All"] = list(rows)
    parts["Those whose best peer ran"] = [row for row in rows if row["has_best_peer"]]
    for name, part in parts.items():
        if ratios := [each for row in part if (each := ratio(row, interface))]:
            mean, slow = statistics.geometric_mean(ratios), sum(each < LEAST_RATIO for each in ratios)
            yield name, len(ratios), f"{mean:.2f}x", f"{min(ratios):.2f}x", slow


def summarise(rows: Sequence[Row], worst: int) -> None:
    right = [row for row in rows if not fault(row)]
    for interface in INTERFACES:
        if not (
            timed := sorted((row for row in right if ratio(row, interface)), key=partial(ratio, interface=interface))
        ):
            continue
        header = (interface, "Calls", "Geometric mean", "At worst", f"Under {LEAST_RATIO}x")
        print("", *table(header, scores(timed, interface)), "", sep="\n")
        for row in timed[:worst]:
            us, peers = row["times"][interface]["us"], row["times"][interface]["peers"]
            best = min(peers, key=peers.get)
            print(f"{ratio(row, interface):.2f}x #{row['number']} {row['call']}: {us} us, {best} {peers[best]} us")
    print(f"\n{len(right)} of {len(rows)} calls are right")
    for row in rows:
        if why := fault(row):
            print(f"FAILED #{row['number']} {row['call']}: {why}")
        elif not any(timed["peers"] for timed in row["times"].values()) and row["times"]:
            print(f"No peer ran #{row['number']} {row['call']}")


def parse() -> argparse.Namespace:
    def names(choices: Sequence[str], text: str) -> list[str]:
        chosen = [name.strip() for name in text.lower().split(",")]
        if unknown := set(chosen) - set(choices):
            raise argparse.ArgumentTypeError(f"there is no {unknown.pop()!r}; expected any of {', '.join(choices)}")
        return chosen

    def share(text: str) -> slice:
        part, parts = map(int, text.split("/"))
        if not 1 <= part <= parts:
            raise ValueError(text)
        return slice(part - 1, None, parts)

    def numbers(text: str) -> list[int]:
        return [int(number) for number in text.split(",")]

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", type=Path, help="the file of JSON rows")
    add("--interfaces", type=partial(names, INTERFACES), default=INTERFACES[:2], help=f"of {', '.join(INTERFACES)}")
    add("--operations", type=partial(names, OPERATIONS), default=OPERATIONS, help=f"of {', '.join(OPERATIONS)}")
    add("--share", type=share, default=slice(None), metavar="I/N", help="every Nth call, from the Ith")
    add("--numbers", type=numbers, help="only these calls, such as 7,112")
    add("--calls", type=int, default=320)
    add("--seed", type=int, default=0)
    add("--samples", type=int, default=3)
    add("--seconds", type=float, default=float("inf"), help="no call starts after so long; 0 only sums the file up")
    add("--worst", type=int, default=12, help="how many calls to list")
    add("--processes", type=int, default=1, help="that compile side by side; each needs about 5 GB of the GPU")
    add("--cpu", action="store_true", help="only tries this script out, on tiny CPU tensors")
    options = parser.parse_args()
    if not options.cpu and options.seconds > 0 and not torch.cuda.is_available():
        parser.error("this needs a GPU, or --cpu")
    return options


def row_of(track: Track, number: int, call: Call, origin: str) -> Row:
    row: Row = {"number": number, "call": str(call), "origin": origin, "op": call.op, "backward": call.backward}
    row |= {"interfaces": track.interfaces, "errors": {}, "times": {}}
    try:
        track.race(call, number, row)
    except Exception as failure:  # It counts as a fault, and the other calls go on.
        row["failure"] = in_one_line(failure)
    return row


def release_memory(track: Track, most_idle_bytes: int) -> None:
    if track.device == "cuda":
        torch.cuda.synchronize()  # It raises if the context is lost, and a new run goes on with the next call.
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > most_idle_bytes:
            torch.cuda.empty_cache()


def run_share(track: Track, share: Sequence[Numbered], path: Path, end: float, ready: Barrier, turn: Lock) -> None:
    """Processes compile side by side. Then each has the machine to itself in turn."""
    warnings.simplefilter("ignore")  # SDPA warns of each backend that it passes over.
    if "compile" in track.interfaces:
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 2 * len(share)
    try:
        if track.device == "cuda":
            use_capturable_stream()
        for number, call, _ in share:
            if time.time() < end:
                with suppress(torch.OutOfMemoryError):
                    track.warm_up(call, number)
                release_memory(track, 0)
    finally:
        ready.wait()
    with turn, path.open("a", encoding="utf-8") as file:
        for numbered in share:
            if time.time() < end:
                print(json.dumps(row_of(track, *numbered)), file=file, flush=True)
                release_memory(track, MOST_IDLE_BYTES)
        release_memory(track, 0)


def rows_in(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def main() -> int:
    options = parse()
    os.environ |= {"WARPFIT_TUNING": "off", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    track = Track("cpu" if options.cpu else "cuda", options.interfaces, options.samples)
    chosen = [
        (number, call.shrunk() if options.cpu else call, origin)
        for number, (call, origin) in enumerate(model_calls(options.calls, options.seed).items())
        if call.op in options.operations and (options.numbers is None or number in options.numbers)
    ][options.share]
    done = {(row["number"], row["call"], *row["interfaces"]) for row in rows_in(options.rows)}
    left = [each for each in chosen if (each[0], str(each[1]), *options.interfaces) not in done]
    left.sort(key=lambda each: (each[1].op, each[1].fuses, each[1].backward))  # Shares then take about as long.

    context = multiprocessing.get_context("spawn")
    count = min(options.processes, len(left)) if options.seconds > 0 else 0
    shared = options.rows, time.time() + options.seconds, context.Barrier(max(count, 1)), context.Lock()
    workers = [context.Process(target=run_share, args=(track, left[i::count], *shared)) for i in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    rows = rows_in(options.rows)
    summarise(rows, options.worst)
    return 1 if any(map(fault, rows)) or any(worker.exitcode for worker in workers) else 0


if __name__ == "__main__":
    sys.exit(main())
