"""Checks and times seeded calls of real models, with default settings, beside the best of PyTorch's ways to make them.

Each call adds a JSON row to the file as it ends. Calls that the file already has are not made again.
"""

import argparse
import json
import os
import statistics
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from model_calls import OPERATIONS, model_calls
from model_race import INTERFACES, Row, Track, in_one_line
from model_warmup import prepare
from tables import table
from timing import use_capturable_stream

MOST_IDLE_BYTES = 24 << 30  # The memory of graphs that have gone is not used again.
LEAST_RATIO = 0.9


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
    add("rows", type=Path, nargs="?", help="the file of JSON rows; not needed with --prepare")
    add("--interfaces", type=partial(names, INTERFACES), default=INTERFACES[:2], help=f"of {', '.join(INTERFACES)}")
    add("--operations", type=partial(names, OPERATIONS), default=OPERATIONS, help=f"of {', '.join(OPERATIONS)}")
    add("--share", type=share, default=slice(None), metavar="I/N", help="every Nth call, from the Ith")
    add("--numbers", type=numbers, help="only these calls, such as 7,112")
    add("--calls", type=int, default=320)
    add("--seed", type=int, default=0)
    add("--samples", type=int, default=3)
    add("--seconds", type=float, default=float("inf"), help="no call starts after so long; 0 only sums the file up")
    add("--worst", type=int, default=12, help="how many calls to list")
    add(
        "--prepare",
        type=int,
        metavar="PROCESSES",
        help="only compile, and then run each call once in so many processes",
    )
    add("--cpu", action="store_true", help="only tries this script out, on tiny CPU tensors")
    options = parser.parse_args()
    if options.rows is None and options.prepare is None:
        parser.error("name a file for the rows, or give --prepare")
    if not options.cpu and options.seconds > 0 and not torch.cuda.is_available():
        parser.error("this needs a GPU, or --cpu")
    return options


def main() -> int:
    options = parse()
    os.environ["WARPFIT_TUNING"] = "off"
    warnings.simplefilter("ignore")  # SDPA warns of each backend that it passes over.
    track = Track("cpu" if options.cpu else "cuda", options.interfaces, options.samples)
    chosen = [
        (number, call.shrunk() if options.cpu else call, origin)
        for number, (call, origin) in enumerate(model_calls(options.calls, options.seed).items())
        if call.op in options.operations and (options.numbers is None or number in options.numbers)
    ][options.share]
    if options.prepare is not None:
        prepare(track, [call for _, call, _ in chosen], options.prepare)
        return 0

    start, on_gpu = time.perf_counter(), not options.cpu and options.seconds > 0
    if on_gpu:
        use_capturable_stream()
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    with options.rows.open("a+", encoding="utf-8") as file:
        file.seek(0)
        rows = [json.loads(line) for line in file]
        done = {(row["number"], row["call"], *row["interfaces"]) for row in rows}
        for number, call, origin in chosen:
            began = time.perf_counter()
            if began - start >= options.seconds or (number, str(call), *options.interfaces) in done:
                continue
            row: Row = {"number": number, "call": str(call), "origin": origin, "op": call.op, "backward": call.backward}
            row |= {"interfaces": options.interfaces, "errors": {}, "times": {}}
            try:
                track.race(call, number, row)
            except Exception as failure:  # It counts as a fault, and the other calls go on.
                row["failure"] = in_one_line(failure)
            rows.append(row | {"seconds": round(time.perf_counter() - began, 3)})
            print(json.dumps(rows[-1]), file=file, flush=True)
            if len(rows) % 40 == 0:
                print(f"{len(rows)} calls after {time.perf_counter() - start:.1f} s", flush=True)
            if on_gpu:
                torch.cuda.synchronize()  # It raises if the context is lost, and a new run goes on with the next call.
                if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_IDLE_BYTES:
                    torch.cuda.empty_cache()
    summarise(rows, options.worst)
    return 1 if any(map(fault, rows)) else 0


if __name__ == "__main__":
    sys.exit(main())
