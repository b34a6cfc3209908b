"""What bench/attention.py times, and the earlier measurements that it scales."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from attention_workload import Case

type Pair = tuple[float, float]  # Forward and backward.


@dataclass(frozen=True)
class Subject:
    name: str  # On the command line.
    title: str
    case: Case
    recorded: Mapping[str, Pair] = field(default_factory=dict)  # On an H100 SXM, in microseconds.
    route: str = "flags"
    gpu: str | None = None  # Whose kernels run, on all of this one's SMs.


@dataclass(frozen=True)
class Table:
    title: str
    subjects: tuple[Subject, ...]
    peers: tuple[str, ...]  # The speed-up is over the fastest.
    beside: tuple[str, ...] = ()  # Routes of our own that are timed too.


PEER_TITLES = {
    "cudnn": "cuDNN",
    "fa3": "FA3, scaled",
    "triton": "Triton flex",
    "fa2": "FA2",
    "sdpa": "SDPA",
    "flags": "`attention`",
}


def subject(name: str, title: str, case: Case, **recorded: Pair) -> Subject:
    return Subject(name, title, case, recorded)


# torch 2.11, cuDNN 9.19, and FlashAttention-3 of August 2026.
FULL = subject("full", "Full", Case(4, 16, 16, 4096, 128), triton=(1171, 3524), cudnn=(845, 2733), fa3=(819, 2613))
LONG = Case(2, 32, 8, 8192, 128, causal=True)
CAUSAL = subject("causal", "Causal", LONG, triton=(2726, 7678), cudnn=(1851, 5793), fa3=(1750, 5617))
CAUSAL_64 = subject(
    "causal64", "Causal", Case(8, 16, 16, 2048, 64, causal=True), triton=(271, 825), cudnn=(195, 609), fa3=(205, 529)
)
WIDE = Case(4, 12, 12, 8192, 64)
CAPPED = Case(2, 16, 8, 4096, 256, causal=True, softcap=50.0)
SLOPED = Case(2, 32, 32, 4096, 128, causal=True, alibi=True)
DOCUMENTS = replace(LONG, documents=(300, 2000, 700, 1500, 92, 2600, 400, 600))
FLEXIBLE = (
    FULL,
    CAUSAL,
    CAUSAL_64,
    subject("window64", "Window +-64", replace(WIDE, window=(64, 64)), triton=(230, 609), fa3=(195, 461)),
    subject("window1024", "Causal window 1024", replace(LONG, window=(1024, 0)), triton=(776, 2368), fa3=(499, 1976)),
    subject("softcap", "Causal soft cap", CAPPED, triton=(1423, 7520), fa3=(444, 2013)),
    subject("documents", "Causal documents, a `mask_mod`", DOCUMENTS, triton=(839, 2523)),
    subject("alibi", "Causal ALiBi, a `score_mod`", SLOPED, triton=(855, 2204)),
)
FP8 = tuple(
    subject(wide.name, wide.title, replace(wide.case, fp8=True), fa3=(us, 0))
    for wide, us in ((FULL, 667), (CAUSAL, 1416))
)
DECODE = (
    subject("long", "One query", Case(1, 32, 8, 32768, 128, decode=True)),
    subject("batch", "One query", Case(32, 32, 8, 4096, 128, decode=True)),
)
PORTABLE = tuple(
    Subject(each.name, f"{each.title}, {kind}, as {gpu}", replace(each.case, dtype=dtype), gpu=gpu)
    for gpu, kind, dtype in (("A100", "bf16", torch.bfloat16), ("T4", "fp16", torch.float16))
    for each in (FULL, CAUSAL, CAUSAL_64)
)


def random_subjects(seed: int, count: int) -> Iterator[Subject]:
    draw = random.Random(seed)
    for index in range(count):
        length, kv_heads = draw.randint(200, 6000), draw.choice((2, 4, 6, 8, 12))
        heads = kv_heads * draw.choice((1, 2, 4))
        batch = draw.randint(1, max(1, 400_000 // (length * heads)))
        case = Case(batch, heads, kv_heads, length, draw.choice((64, 80, 96, 128, 128, 256)), draw.random() < 0.5)
        yield Subject(f"random{index}", "Causal" if case.causal else "Full", case)


def tables(seed: int, shapes: int) -> dict[str, Table]:
    flex = tuple(replace(each, route="flex") for each in FLEXIBLE)
    packed = (Subject("documents", "Causal documents", DOCUMENTS, route="packed"),)
    return {
        "flags": Table("Attention", (*FLEXIBLE, subject("full64", "Full", WIDE)), ("cudnn", "fa3", "triton")),
        "flex": Table("Through `flex_attention`", flex, ("triton",), beside=("flags",)),
        "fp8": Table("FP8 attention", FP8, ("fa3",)),
        "packed": Table("Packed sequences, beside their `mask_mod`", packed, ("flags",)),
        "decode": Table("Decoding", DECODE, ("sdpa",)),
        "paged": Table(
            "Decoding from pages of 16, beside a contiguous cache",
            tuple(replace(each, route="paged") for each in DECODE),
            ("flags",),
        ),
        "mma": Table("Attention on the `mma` family", PORTABLE, ("fa2",)),
        "random": Table("Attention on random shapes", tuple(random_subjects(seed, shapes)), ("sdpa",)),
    }
