"""What bench/experts.py times, and the earlier measurements that it scales."""

from dataclasses import dataclass, replace

from experts_workload import Layer, Product


@dataclass(frozen=True)
class Subject:
    name: str  # On the command line.
    case: Product | Layer
    recorded_us: float = 0  # Of the peer that is not run, on an H100 SXM.
    yardstick: Product | None = None  # Whose torch._grouped_mm scales that figure.
    gpu: str | None = None  # Whose kernels run, on all of this one's SMs.


@dataclass(frozen=True)
class Table:
    title: str
    subjects: tuple[Subject, ...]
    live: str  # The peer that runs.
    scaled: str | None = None


# With the times of DeepGEMM of June 2026, and of torch 2.11's _grouped_mm in bf16.
MASKED = {
    Product(32, 4096, 7168, "fp8", rows=4, fp8_x=True): (310, 633),
    Product(32, 7168, 2048, "fp8", rows=32, fp8_x=True): (170, 340),
    Product(128, 1536, 2048, "fp8", rows=16, fp8_x=True): (152, 294),
    Product(8, 4096, 7168, "fp8", rows=1024, fp8_x=True): (457, 866),
}
# With the time of transformers 5.17 in bf16, compiled, in a graph.
LAYER_TOKENS = {1: 61.7, 16: 325, 256: 540, 8192: 1945}
GROUPED_MM = "`_grouped_mm` bf16"


def tables(*, hinted: bool) -> dict[str, Table]:
    masked = tuple(Subject(str(case.rows), replace(case, hinted=hinted), us, case) for case, (us, _) in MASKED.items())
    narrow = tuple(
        replace(each, case=replace(each.yardstick, format=format, fp8_x=False, hinted=hinted))
        for format in ("nvfp4", "mxfp4")
        for each in masked[:3]
        if each.yardstick
    )
    same_weights, compute_bound = list(MASKED)[2:]
    layers = tuple(
        Subject(str(tokens), Layer(tokens, format), us, compute_bound if tokens > 1024 else same_weights)
        for format in ("bf16", "fp8")
        for tokens, us in LAYER_TOKENS.items()
    )
    products = tuple(
        Subject(str(tokens), case)
        for format in ("bf16", "fp8")
        for tokens in LAYER_TOKENS
        for case in (
            # The layer rounds its tokens before it copies them.
            Product(128, 1536, 2048, format, tokens=tokens, gated=True, fp8_x=format == "fp8" and tokens > 1024),
            Product(128, 2048, 768, format, tokens=tokens),
        )
    )
    portable = tuple(Subject(each.name, each.case, gpu="A100") for each in masked[:3])
    return {
        "masked": Table("Masked grouped products in FP8", masked, GROUPED_MM, "DeepGEMM"),
        "fp4": Table("Masked grouped products with FP4 weights and bf16 input", narrow, GROUPED_MM, "DeepGEMM FP8"),
        "layer": Table("One Qwen3-30B-A3B expert layer", layers, "transformers bf16", "transformers bf16"),
        "products": Table("That layer's two products", products, GROUPED_MM),
        "mma": Table("Masked grouped products on the `mma` family, as an A100", portable, GROUPED_MM),
    }
