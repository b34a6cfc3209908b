"""Checks `warpfit inspect` against cuobjdump, and times both.

    python bench/inspect_speed.py LIBRARY... [--gpu h100,b200] [--cuobjdump PATH] [--runs 5]

It exits with 1 if the two count different images in any library.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

WARPFIT = Path(__file__).parents[1] / "build/bin/warpfit"


def output(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def as_cuobjdump_names_them(images: dict[str, int]) -> Counter[str]:
    """It leaves out a family target's suffix."""
    counts: Counter[str] = Counter()
    for target, count in images.items():
        counts[target.removesuffix("f")] += count
    return counts


def counted_by_cuobjdump(listing: str) -> Counter[str]:
    found = re.findall(r"\.sm_(\d+a?)\.(cubin|ptx)$", listing, re.MULTILINE)
    return Counter(f"{'sm' if form == 'cubin' else 'compute'}_{number}" for number, form in found)


def measure(command: list[str]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the most private memory in MB, sampled every 5 ms."""
    start, private = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                private = max(private, int(found[1]))
            time.sleep(0.005)
    return time.perf_counter() - start, ended[2].ru_utime + ended[2].ru_stime, private * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="+")
    parser.add_argument("--gpu", default="h100", help="a verdict is timed for each")
    parser.add_argument("--cuobjdump", default="cuobjdump")
    parser.add_argument("--runs", type=int, default=5, help="0 only compares the images")
    options = parser.parse_args()
    status = 0
    for library in options.libraries:
        ours = [str(WARPFIT), "inspect", library, "--json"]
        theirs = [options.cuobjdump, "--list-elf", "--list-ptx", library]
        (listed,) = json.loads(output([*ours, "--list"]))["files"]
        found, expected = as_cuobjdump_names_them(listed["images"]), counted_by_cuobjdump(output(theirs))
        agreement = (
            "agrees" if found == expected else f"DIFFERS: only ours {found - expected}, only its {expected - found}"
        )
        print(
            f"{library}: {found.total()} images, and {sum(listed['embedded'].values())} embedded; cuobjdump {agreement}"
        )
        status |= found != expected
        commands = {"cuobjdump": theirs, "--list": [*ours, "--list"]}
        commands |= {f"--gpu {gpu}": [*ours, "--gpu", gpu] for gpu in options.gpu.split(",")}
        rounds = [[measure(command) for command in commands.values()] for _ in range(options.runs)]
        for name, runs in zip(commands, zip(*rounds, strict=True), strict=False):
            wall, cpu, private = zip(*runs, strict=True)
            times = f"{statistics.median(wall):6.2f} s wall {statistics.median(cpu):6.2f} s CPU"
            print(f"  {name:12} {times} {max(private):6.0f} MB private")
    return status


if __name__ == "__main__":
    sys.exit(main())
