"""Runs the GPU tests once as each of nine GPUs, and records the outcome in docs/rehearsals.json and docs/support.md.

That page also gets a table of what the planner chooses for each architecture, which needs no GPU.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
RECORD = ROOT / "docs" / "rehearsals.json"
PAGE = ROOT / "docs" / "support.md"
MARKER = "<!-- scripts/rehearse.py writes the rest of this page. -->"
PLANNED_INTRODUCTION = """## What the planner chooses

From `warpfit explain`, with no tuning. "Both" means that `x` is quantised too. A family marked \\* has been compiled
and **has never run on any GPU**, not even in a rehearsal. It is used only once its [module](blackwell.md) is built and
`warpfit selftest` has passed it. cuBLASLt's MXFP8 and NVFP4 products have never been run through warpfit either.
"""

GPUS = ("v100", "t4", "a100", "a10", "l4", "h100", "b300", "rubin", "rtx5090")
LINEAR = "linear --m 300 --n 512 --k 512"
KINDS = {
    "fp16": f"{LINEAR} --dtype fp16",
    "bf16": f"{LINEAR} --dtype bf16",
    "FP8 weights, fp16": f"{LINEAR} --dtype fp16 --format fp8 --no-quantize-input",
    "FP8 both": f"{LINEAR} --dtype fp16 --format fp8 --quantize-input",
    "fp32": f"{LINEAR} --dtype fp32",
    "NVFP4 experts, fp16": "grouped-linear --groups 4 --m 64 --n 512 --k 512 --dtype fp16 --format nvfp4",
    "Attention, fp16": "attention --batch 4 --heads 16 --seq 1024 --head-dim 128 --dtype fp16",
}
# One of each architecture, and calls of a size at which its best kernels matter.
PLANNED_GPUS = "v100,t4,a100,a10,l4,h100,b200,b300,rubin,11.0,rtx5090,12.1"
PRODUCT = "--m 512 --n 4096 --k 4096"
EXPERTS = f"grouped-linear --groups 8 --masked {PRODUCT}"
PLANNED_KINDS = {
    "fp16": f"linear {PRODUCT} --dtype fp16",
    "bf16, gated": f"linear {PRODUCT} --dtype bf16 --gated --activation silu",
    "FP8 weights": f"linear {PRODUCT} --dtype fp16 --format fp8 --no-quantize-input",
    "FP8 both": f"linear {PRODUCT} --dtype fp16 --format fp8 --quantize-input",
    "MXFP8 both": f"linear {PRODUCT} --dtype fp16 --format mxfp8 --quantize-input",
    "MXFP8 both, experts": f"{EXPERTS} --dtype fp16 --format mxfp8 --quantize-input",
    "NVFP4 weights, experts": f"{EXPERTS} --dtype fp16 --format nvfp4",
    "Attention, fp16": KINDS["Attention, fp16"],
}
UNTOUCHED = {f"WARPFIT_{name}": "off" for name in ("CACHE_DIR", "TUNING")} | {
    f"WARPFIT_{name}": "" for name in ("AS", "CUTLASS", "DISABLE")
}
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
CPP_TESTS = "Family/*:-*/cpu:*/cublaslt:*/cudnn:*/cutlass"
SHARDS = 4
LONGEST_SECONDS = 1800

type Record = dict[str, Any]
type Started = list[Future[Counter[str]]]


def sources_hash() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in (ROOT / "kernels").rglob("*") if path.is_file()):
        digest.update(f"{path.relative_to(ROOT).as_posix()}\0".encode() + path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


def run(command: list[str], **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=LONGEST_SECONDS
    )


def count_tests(command: list[str], report_option: str, **environment: str) -> Counter[str]:
    """Both test runners write JUnit's XML. One that ends badly with no failed test counts as one failure."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        result = run([*command, f"{report_option}{report}"], **environment)
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    counts = Counter(outcome_of(case) for case in cases)
    if result.returncode != 0:
        counts["failed"] = max(counts["failed"], 1)
        print(f"{environment}\n{result.stdout[-4000:]}{result.stderr[-2000:]}", file=sys.stderr)
    return counts


def outcome_of(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags or case.get("status") == "notrun" else "passed"


def ask(build: Path, words: str, **environment: str) -> Record:
    result = run([str(build / "bin" / "warpfit"), *words.split(), "--json"], **environment)
    if result.returncode != 0:
        raise RuntimeError(f"warpfit {words} failed: {result.stdout}{result.stderr}")
    answer: Record = json.loads(result.stdout)
    return answer


def what_ran(build: Path, gpu: str) -> Record:
    plans = {kind: ask(build, f"run {work} --as {gpu}")["runs"][0]["plan"] for kind, work in KINDS.items()}
    plan = plans["fp16"]
    return {
        "gpu": plan["gpu"],
        "capability": plan["capability"],
        "target": plan["chosen"]["target"],
        "evidence": plan["chosen"]["evidence"],
        "families": {kind: each["chosen"]["family"] for kind, each in plans.items()},
    }


def python_tests(build: Path) -> list[str]:
    listing = run([*PYTEST, "--collect-only", "-m", "gpu", "tests/python"], PYTHONPATH=str(build / "python"))
    listing.check_returncode()
    return [line for line in listing.stdout.splitlines() if "::" in line]


def start_python_tests(pool: ThreadPoolExecutor, build: Path, gpu: str, tests: list[str], share: int) -> Started:
    """One test in each `share`. Neighbouring GPUs take different ones."""
    own = tests[GPUS.index(gpu) % share :: share]
    environment = {"WARPFIT_AS": gpu, "PYTHONPATH": str(build / "python")}
    return [pool.submit(count_tests, [*PYTEST, *own[half::2]], "--junitxml=", **environment) for half in range(2)]


def start_cpp_tests(pool: ThreadPoolExecutor, build: Path, gpu: str, share: int) -> Started:
    command = [str(build / "bin" / "warpfit_tests"), "--gtest_brief=1", f"--gtest_filter={CPP_TESTS}"]
    total = SHARDS * share
    indices = range(GPUS.index(gpu) % share, total, share)
    shards = [{"GTEST_TOTAL_SHARDS": str(total), "GTEST_SHARD_INDEX": str(index)} for index in indices]
    return [pool.submit(count_tests, command, "--gtest_output=xml:", WARPFIT_AS=gpu, **shard) for shard in shards]


def rehearse(build: Path, share: int) -> Record:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    name, driver = run(query).stdout.strip().split(", ")
    in_python = python_tests(build)
    rehearsals = []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        # The longest jobs start first.
        started = {gpu: start_python_tests(pool, build, gpu, in_python, share) for gpu in GPUS}
        for gpu in GPUS:
            started[gpu] += start_cpp_tests(pool, build, gpu, share)
        for tests, ran in [(started[gpu], pool.submit(what_ran, build, gpu)) for gpu in GPUS]:
            counts = sum((test.result() for test in tests), Counter[str]())
            rehearsals.append(ran.result() | {outcome: counts[outcome] for outcome in ("passed", "failed", "skipped")})
            print(json.dumps(rehearsals[-1]), flush=True)
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "gpu": name,
        "driver": driver,
        "nvrtc": ask(build, "explain linear --m 1 --n 1 --k 1")["nvrtc"],
        "device_sources": sources_hash(),
        "share": share,
        "rehearsals": rehearsals,
    }


def table_of(header: list[str], rows: list[list[Any]]) -> list[str]:
    return ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]


def families_in(plan: Record) -> str:
    locked = [each["family"] for each in plan["rejected"] if "`warpfit selftest`" in each["remedy"]]
    return ", or ".join([f"`{plan['chosen']['family']}`", *(f"`{family}`\\*" for family in locked)])


def planned_table(build: Path) -> list[str]:
    machines = f"--gpu {PLANNED_GPUS} --nvrtc 12.9 --driver 13.0"
    by_kind = [ask(build, f"explain {work} {machines}", **UNTOUCHED)["plans"] for work in PLANNED_KINDS.values()]
    rows = []
    for plans in zip(*by_kind, strict=True):
        has_run = any(plan["chosen"]["evidence"] == "proven" for plan in plans)
        rows.append(
            [plans[0]["gpu"], plans[0]["capability"], "Yes" if has_run else "**Never**", *map(families_in, plans)]
        )
    return table_of(["GPU", "Capability", "Run on the real chip", *PLANNED_KINDS], rows)


def page_for(record: Record, build: Path = ROOT / "build") -> str:
    header = ["GPU", "Capability", *record["rehearsals"][0]["families"], "Evidence", "Ran as", "Tests passed", "Failed"]
    rows = [
        [
            *(each[key] for key in ("gpu", "capability")),
            *(f"`{family}`" for family in each["families"].values()),
            *(each[key] for key in ("evidence", "target", "passed", "failed")),
        ]
        for each in record["rehearsals"]
    ]
    origin = "Run on an {gpu} on {date}, with driver {driver}, NVRTC {nvrtc} and device sources `{device_sources}`."
    if record.get("share", 1) > 1:
        origin += "\nEach GPU ran one test in {share}, and neighbouring rows ran different ones."
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    recorded = [*table_of(header, rows), "", origin.format_map(record)]
    return "\n".join([introduction + MARKER, "", *recorded, "", PLANNED_INTRODUCTION, *planned_table(build), ""])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--check", action="store_true", help="only say whether the record is of today's device code")
    parser.add_argument(
        "--draw", action="store_true", help="only write the page again, from the record and the planner"
    )
    parser.add_argument(
        "--share", type=int, choices=range(1, 20), default=1, help="run one test in so many on each GPU"
    )
    arguments = parser.parse_args()
    if arguments.check:
        current = json.loads(RECORD.read_text(encoding="utf-8"))["device_sources"] == sources_hash()
        print("The record is current." if current else "kernels/ has changed since the record was made.")
        return 0 if current else 1
    build = arguments.build.resolve()
    if arguments.draw:
        PAGE.write_text(page_for(json.loads(RECORD.read_text(encoding="utf-8")), build), encoding="utf-8")
        return 0
    if ask(build, "explain linear --m 1 --n 1 --k 1")["plans"][0]["capability"] is None:
        parser.error("this needs a GPU")
    record = rehearse(build, arguments.share)
    RECORD.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    PAGE.write_text(page_for(record, build), encoding="utf-8")
    return 1 if any(each["failed"] for each in record["rehearsals"]) else 0


if __name__ == "__main__":
    sys.exit(main())
