from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, dtype

from ._formats import Scaling
from ._quantized import Quantized
from ._traced import Mods

version: str
report_version: int

def add_library_folder(folder: Path, /) -> None: ...
def is_direct(*tensors: Tensor | None) -> bool: ...
def try_linear(
    record: Callable[..., Tensor],
    x: object,
    x_scaling: object,
    weight: object,
    weight_scaling: object,
    bias: object,
    residual: object,
    activation: object,
    gated: object,
    quantize_input: object,
    rotary: object = None,
    /,
) -> Tensor | None: ...
def linear_into(
    out: Tensor,
    pre_activation: Tensor | None,
    x: Tensor,
    x_scaling: Scaling | None,
    weight: Tensor,
    weight_scaling: Scaling | None,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    gated: bool,
    quantize_input: bool | None,
    rotary: tuple[Tensor, Tensor, int] | None = None,
    /,
) -> None: ...
def differentiate_linear(
    grad_out: Tensor,
    x: Tensor,
    x_scaling: Scaling | None,
    weight: Tensor,
    weight_scaling: Scaling | None,
    pre_activation: Tensor | None,
    activation: str | None,
    gated: bool,
    dtypes: tuple[dtype | None, ...],
    /,
) -> tuple[Tensor | None, ...]: ...
def try_norm(record: Callable[..., Any], /, *arguments: object) -> Any: ...
def norm_into(
    out: Tensor,
    total: Tensor | None,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    centered: bool,
    eps: float,
    weight_offset: float,
    /,
) -> None: ...
def differentiate_norm(
    grad_out: Tensor,
    grad_sum: Tensor | None,
    x: Tensor,
    weight: Tensor | None,
    centered: bool,
    eps: float,
    weight_offset: float,
    dtypes: tuple[dtype | None, ...],
    /,
) -> tuple[Tensor | None, ...]: ...
def cross_entropy_into(
    losses: Tensor, statistics: Tensor, logits: Tensor, labels: Tensor, ignore_index: int, /
) -> None: ...
def cross_entropy_backward_into(
    grad_logits: Tensor, logits: Tensor, labels: Tensor, statistics: Tensor, grad_losses: Tensor, ignore_index: int, /
) -> None: ...
def try_rotary(record: Callable[..., Any], /, *arguments: object) -> Any: ...
def rotary_into(
    out: Tensor,
    k_out: Tensor | None,
    x: Tensor,
    k: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None,
    interleaved: bool,
    inverse: bool,
    /,
) -> None: ...
def try_grouped_linear(*arguments: object) -> Tensor | None: ...
def grouped_linear_into(
    out: Tensor,
    x: Tensor,
    x_scaling: Scaling | None,
    weight: Tensor,
    weight_scaling: Scaling | None,
    offsets: Tensor | None,
    counts: Tensor | None,
    row_groups: Tensor | None,
    bias: Tensor | None,
    activation: str | None,
    gated: bool,
    interleaved: bool,
    quantize_input: bool | None,
    expected_rows: int | None,
    zero_padding: bool,
    /,
) -> None: ...
def grouped_linear_backward_into(
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
    grad_out: Tensor,
    x: Tensor,
    x_scaling: Scaling | None,
    weight: Tensor,
    weight_scaling: Scaling | None,
    offsets: Tensor | None,
    counts: Tensor | None,
    expected_rows: int | None,
    /,
) -> None: ...
def activate_into(out: Tensor, sums: Tensor, activation: str | None, gated: bool, interleaved: bool, /) -> None: ...
def activate_backward_into(
    grad_sums: Tensor, grad_out: Tensor, sums: Tensor, activation: str | None, gated: bool, interleaved: bool, /
) -> None: ...
def spread_into(out: Tensor, dots: Tensor, x: Tensor, slots: Tensor, rows: Tensor | None, /) -> None: ...
def combine_into(out: Tensor, rows: Tensor, slots: Tensor, /) -> None: ...
def try_moe(*arguments: object) -> Tensor | None: ...
def moe_into(
    out: Tensor,
    x: Tensor,
    expert_ids: Tensor,
    expert_weights: Tensor,
    gate_up: Tensor,
    gate_up_scaling: Scaling | None,
    down: Tensor,
    down_scaling: Scaling | None,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    activation: str | None,
    interleaved: bool,
    quantize_input: bool | None,
    /,
) -> None: ...
def try_attention(
    tensors: object, settings: object, mods: Mods, with_lse: bool, may_group: bool, /
) -> tuple[tuple[Tensor | None, ...], bool] | None: ...
def attention_into(results: object, tensors: object, settings: object, mods: Mods, /) -> None: ...
def differentiate_attention(
    given: tuple[Tensor | None, ...],
    tensors: object,
    settings: object,
    mods: tuple[Any, ...],
    needs: tuple[bool, ...],
    tokens_first: bool | None,
    deterministic: bool,
    /,
) -> list[Tensor | None]: ...
def quantize_into(data: Tensor, scaling: Scaling, x: Tensor, /) -> None: ...
def dequantize_into(out: Tensor, data: Tensor, scaling: Scaling, /) -> None: ...
def explain_linear(sizes: list[int], options: object, gated: bool, residual: bool, machines: object, /) -> str: ...
def explain_grouped(
    sizes: list[int],
    options: object,
    gated: bool,
    groups: int,
    masked: bool,
    expected_rows: int | None,
    interleaved: bool,
    machines: object,
    /,
) -> str: ...
def explain_moe(sizes: list[int], options: object, interleaved: bool, machines: object, /) -> str: ...
def explain_model(
    source: bytes,
    is_path: bool,
    options: tuple[int | None, int | None, str | None, str | None, str | None, str | None],
    machines: tuple[list[str], str | None, str | None],
) -> str: ...
def explain_attention(
    sizes: list[int],
    dtype: str,
    causal: bool,
    left: int | None,
    right: int | None,
    backward: bool,
    gpus: list[str],
    nvrtc: str | None,
    driver: str | None,
    /,
) -> str: ...
def decide_linear(m: int, n: int, k: int, dtype: str, format: str | None, device: int) -> str: ...
def features(device: int, /) -> list[str]: ...

class _Plan:
    op: str
    family: str
    config: str
    estimated_us: float
    workspace_bytes: int
    def prepare(self) -> None: ...

class AttentionPlan(_Plan): ...

def pick_attention_plans(picker: Callable[[list[AttentionPlan]], AttentionPlan | None] | None, /) -> None: ...

class GroupedLinearPlan(_Plan): ...

def pick_grouped_plans(picker: Callable[[list[GroupedLinearPlan]], GroupedLinearPlan | None] | None, /) -> None: ...

class LinearPlan(_Plan):
    def run(
        self,
        x: Tensor | Quantized,
        weight: Tensor | Quantized,
        out: Tensor,
        bias: Tensor | None = None,
        activation: str | None = None,
        gated: bool = False,
        residual: Tensor | None = None,
        quantize_input: bool | None = None,
        workspace: Tensor | None = None,
    ) -> None: ...

def linear_plans(
    x: Tensor | Quantized,
    weight: Tensor | Quantized,
    out: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    gated: bool = False,
    residual: Tensor | None = None,
    quantize_input: bool | None = None,
) -> list[LinearPlan]: ...

class Tally:
    def count_again(self) -> None: ...

def tally(work: Callable[[], object], /) -> Tally: ...
def dry_run(work: Callable[[], object], /) -> list[str]: ...
def compile_ahead(works: list[str], device: int, /) -> int: ...

class ReportEntry:
    op: str
    decision: str
    ordinal: int
    problem: str
    calls: int
    work: str
    fell_back_from: str | None

def inspect(
    paths: list[str], gpus: list[str], driver: str | None, most_kernels: int, progress: Callable[[bytes], None], /
) -> str: ...
def report() -> list[ReportEntry]: ...
def reset_report() -> None: ...
def set_scope(
    families: list[str] | None = None, gpu: str | None = None, sms: int | None = None, tune: bool = False
) -> None: ...
def set_progress_display(display: Callable[[str, str, str, int, int], None], /) -> None: ...
def is_band(mods: Mods, /) -> bool: ...
def list_blocks(mods: Mods, extents: Sequence[int], separates: bool, device: int, /) -> list[Tensor | None] | None: ...
def tabulate_blocks(lists: tuple[Tensor | None, ...], shape: Sequence[int], /) -> Tensor | None: ...
def classify_blocks(mods: Mods, out: Tensor, queries: int, keys: int, query_block: int, key_block: int, /) -> None: ...
