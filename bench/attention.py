"""Times attention beside its peers on a GPU, checking each call against float64. --write updates docs/speed.md."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch
from attention_race import OUR_ROUTES, Plans, Timed, Track
from attention_rows import PEER_TITLES, Subject, Table, tables
from attention_waiting import Waiting
from options import check_choices, names
from tables import Row, print_table, write
from timing import print_machine, use_capturable_stream

DIRECTIONS = ("forward", "backward")
LIVE_PEERS = ("cudnn", "fa2", "sdpa", "triton")
WAITING = "waiting"


@dataclass
class Heat:
    """One row in one direction."""

    subject: Subject
    backward: bool
    plans: Plans = field(default_factory=list)


def heats_of(chosen: Table, arguments: argparse.Namespace) -> list[Heat]:
    return [
        Heat(subject, direction == "backward")
        for subject in chosen.subjects
        if not arguments.rows or subject.name in arguments.rows
        if not arguments.gpus or not subject.gpu or subject.gpu.lower() in arguments.gpus
        for direction in arguments.directions
        if direction == "forward" or not (subject.case.decode or subject.case.fp8)
    ]


def get_ready(track: Track, work: Sequence[tuple[Table, list[Heat]]], candidates: int) -> None:
    """Our kernels compile on every core, while the peers compile theirs on this thread."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        peers = []
        for chosen, heats in work:
            for heat in heats:
                subject, backward = heat.subject, heat.backward
                plans = track.compile(subject, subject.route, pool, backward=backward, most=candidates or 1)
                heat.plans = plans if candidates else []
                for peer in track.live(subject, chosen.peers + chosen.beside):
                    if peer in OUR_ROUTES:
                        track.compile(subject, peer, pool, backward=backward, most=1)
                    else:
                        peers.append((subject, peer, backward))
        for subject, peer, backward in peers:
            track.peer_calls(subject, peer, backward=backward)[0]()


def speed_up(timed: Timed, chosen: Table) -> float | None:
    times = [timed.peers[peer] for peer in chosen.peers if peer in timed.peers]
    return min(times) / timed.us if times and timed.us else None


class Scoreboard:
    """The rows of one table. What the page leaves out is kept for the terminal."""

    def __init__(self, chosen: Table, track: Track) -> None:
        self.chosen, self.track = chosen, track
        self.columns = chosen.beside + chosen.peers
        self.remark = ""
        self.is_right = True

    def header(self) -> list[str]:
        scaled = {"triton"} - set(self.track.live_peers)
        peers = [PEER_TITLES[peer] + (", scaled" if peer in scaled else "") for peer in self.columns]
        return ["Batch, heads, length, head size", "Pass", "warpfit", *peers, "Speed-up"]

    def rows(self, heats: Sequence[Heat]) -> Iterator[Row]:
        gains: dict[str, list[float]] = {direction: [] for direction in DIRECTIONS}
        for heat in heats:
            subject, direction = heat.subject, DIRECTIONS[heat.backward]
            results = self.track.race(subject, self.columns, heat.plans, backward=heat.backward)
            if gain := speed_up(results[0], self.chosen):
                gains[direction].append(gain)
            for timed in results:
                gain = speed_up(timed, self.chosen)
                self.is_right &= timed.fault is None
                self.remark = f" {timed.kernel}; estimated {timed.estimated_us:.0f}"
                self.remark += f"; FAILED: {timed.fault}" if timed.fault else ""
                times = [timed.us or "", *(timed.peers.get(peer, "") for peer in self.columns)]
                yield f"{subject.title}: {subject.case}", direction, *times, f"{gain:.2f}x" if gain else ""
        self.remark = ""
        for direction, each in gains.items():
            if len(each) > 2:
                blanks = [""] * (len(self.columns) + 1)
                yield "Geometric mean", direction, *blanks, f"{statistics.geometric_mean(each):.2f}x"


def parse() -> tuple[argparse.Namespace, dict[str, Table]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", help=f"any of {', '.join(tables(0, 0))}, {WAITING}; the default is all")
    add("--rows", type=names, default=[], help="such as full,causal64,documents; a wrong name lists them")
    add("--gpus", type=names, default=[], help="of the mma table: a100, t4")
    add("--directions", type=names, default=DIRECTIONS)
    add("--peers", type=names, default=LIVE_PEERS[:-1], help=f"which of {', '.join(LIVE_PEERS)} run; or none")
    add("--families", type=names, default=["wgmma", "mma", "simt"])
    add("--candidates", type=int, default=0, metavar="N", help="time each row's first N configurations")
    add("--samples", type=int, default=5)
    add("--rest", type=float, default=0.05, metavar="SECONDS", help="before each row")
    add("--shapes", type=int, default=6, help="of the random table")
    add("--seed", type=int, default=0)
    add("--cpu", action="store_true", help="only tries this script out, on tiny CPU tensors")
    add("--write", action="store_true")
    arguments = parser.parse_args()
    known = tables(arguments.seed, arguments.shapes)
    arguments.tables = arguments.tables or [*known, WAITING]
    rows = dict.fromkeys(subject.name for each in known.values() for subject in each.subjects)
    expected = {"tables": [*known, WAITING], "rows": rows, "gpus": ("a100", "t4"), "directions": DIRECTIONS}
    check_choices(parser, arguments, expected | {"peers": (*LIVE_PEERS, "none")})
    is_partial = arguments.rows or arguments.gpus or arguments.candidates or len(arguments.directions) < 2
    if arguments.write and (is_partial or arguments.cpu or "cudnn" not in arguments.peers):
        parser.error("--write takes whole tables, timed on a GPU beside cuDNN")
    if not arguments.cpu and not torch.cuda.is_available():
        parser.error("this needs a GPU")
    return arguments, known


def main() -> int:
    arguments, known = parse()
    os.environ["WARPFIT_TUNING"] = "off"
    if "triton" in arguments.peers:
        torch._dynamo.config.recompile_limit = 256
        torch._functorch.config.donated_buffer = False  # A compiled backward pass runs more than once.
    device, families = ("cpu", ["cpu"]) if arguments.cpu else ("cuda", arguments.families)
    track = Track(device, families, arguments.peers, arguments.samples, arguments.rest)
    waiting = Waiting(device) if WAITING in arguments.tables else None
    if device == "cuda":
        use_capturable_stream()
        print_machine()

    start = time.perf_counter()
    work = [(known[name], heats_of(known[name], arguments)) for name in arguments.tables if name != WAITING]
    get_ready(track, work, arguments.candidates)

    def show(title: str, header: Sequence[str], rows: Iterator[Row], board: Scoreboard | None = None) -> None:
        heading = f"{title} (from {time.perf_counter() - start:.1f} s)"
        lines = print_table(heading, header, rows, lambda: board.remark if board else "")
        if arguments.write and (not board or board.is_right):
            write(title, lines)

    boards = [(Scoreboard(chosen, track), heats) for chosen, heats in work if heats]
    for board, heats in boards:
        show(board.chosen.title, board.header(), board.rows(heats), board)
    if waiting:
        show("Waiting for attention", ("What", "warpfit", "torch"), waiting.rows())
    return 0 if all(board.is_right for board, _ in boards) else 1


if __name__ == "__main__":
    sys.exit(main())
