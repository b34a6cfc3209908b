# /// script
# requires-python = ">=3.12"
# dependencies = ["matplotlib==3.11.2"]
# ///
"""Draws docs/speed.svg from the tables of docs/speed.md. It needs no GPU: .tools/bin/uv run bench/chart.py"""

import argparse
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tables import PAGE, read

FASTER, SLOWER, INK, FAINT = "#2f7ebc", "#d9822b", "#1f2328", "#656d76"
TICKS = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16)
LINE_INCHES, MARGIN_INCHES = 0.3, 1.3


@dataclass(frozen=True)
class Line:
    """One of the chart's, with a dot for each row of a table, or for each of one direction."""

    name: str
    peer: str
    table: str
    direction: str | None = None

    def speed_ups(self) -> list[float]:
        rows = [row for row in read(self.table) if row.get("warpfit") and self.direction in (None, row.get("Pass"))]
        return [float(row["Speed-up"].removesuffix("x")) for row in rows if row["Speed-up"]]

    def has_earlier_peer(self) -> bool:
        return any(column.endswith(("scaled", "earlier")) for column in read(self.table)[0])


def both_ways(name: str, peer: str, table: str) -> list[Line]:
    return [Line(f"{name}, {direction}", peer, table, direction) for direction in ("forward", "backward")]


LINES = (
    Line("ModernBERT-base", "compiled transformers", "ModernBERT-base"),
    Line("Linear, bf16", "cuBLAS", "bf16"),
    Line("Linear, FP8, few rows", "a quantiser and DeepGEMM", "FP8 weights, bf16 input"),
    Line("Linear, FP8, many rows", "DeepGEMM", "FP8 weights, FP8 input"),
    Line("Grouped products, FP8", "DeepGEMM", "Masked grouped products in FP8"),
    Line("Grouped products, FP4", "DeepGEMM in FP8", "Masked grouped products with FP4 weights and bf16 input"),
    Line("Expert layer, bf16 and FP8", "compiled transformers, bf16", "One Qwen3-30B-A3B expert layer"),
    *both_ways("Flex attention", "Triton flex", "Through `flex_attention`"),
    *both_ways("Attention", "best of cuDNN, FA3, Triton", "Attention"),
    Line("Attention, FP8", "FA3", "FP8 attention"),
    Line("Decoding", "SDPA", "Decoding"),
    Line("Portable linear, also FP8", "cuBLAS in 16 bits", "The `mma` family"),
    Line("Portable attention", "FA2", "Attention on the `mma` family"),
)


def draw_line(axes: Axes, place: int, line: Line, speed_ups: list[float]) -> None:
    mean = geometric_mean(speed_ups)
    axes.barh(place, mean - 1, left=1, height=0.62, color=FASTER if mean >= 1 else SLOWER, alpha=0.55)
    axes.scatter(speed_ups, [place] * len(speed_ups), s=12, color=INK, alpha=0.75, linewidths=0, zorder=3)
    beside = {"y": place, "transform": axes.get_yaxis_transform(), "va": "center"}
    axes.text(-0.97, s=line.name, **beside)
    axes.text(-0.49, s=line.peer + " *" * line.has_earlier_peer(), color=FAINT, **beside)
    axes.text(1.12, s=f"{mean:.2f}x", ha="right", weight="bold", **beside)


def draw(measured: dict[Line, list[float]], gpu: str) -> Figure:
    height = LINE_INCHES * len(measured) + MARGIN_INCHES
    figure = Figure(figsize=(9, height))
    axes = figure.add_axes((0.465, 0.8 / height, 0.46, 1 - MARGIN_INCHES / height), xscale="log")
    for place, (line, speed_ups) in enumerate(measured.items()):
        draw_line(axes, place, line, speed_ups)

    every = [1, *(each for speed_ups in measured.values() for each in speed_ups)]
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.set(xlim=(min(every) / 1.15, max(every) * 1.15), ylim=(len(measured) - 0.5, -0.5), yticks=[])
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#e1e4e8")
    axes.axvline(1, color=INK, linewidth=0.8)

    for left, heading in ((-0.97, "warpfit"), (-0.49, "Against"), (0, f"Speed-up on an {gpu}, untuned")):
        axes.annotate(heading, (left, 1), (0, 10), "axes fraction", "offset points", weight="bold")
    key = (
        "A dot is one case, and a bar their geometric mean. The portable kernels are those that other GPUs get.\n"
        "* Some or all of the peer's times were measured in an earlier run; docs/speed.md gives the method."
    )
    figure.text(0.019, 0.12 / height, key, color=FAINT, size=8, linespacing=1.5)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=PAGE.with_suffix(".svg"), help="or a .png, and so on")
    output = parser.parse_args().output
    measured = {line: speed_ups for line in LINES if (speed_ups := line.speed_ups())}
    for title in dict.fromkeys(line.table for line in LINES if line not in measured):
        print(f'Left out: {PAGE.name} has no table "{title}"', file=sys.stderr)
    gpu = re.search(r"^(NVIDIA [^,\n]+), torch ", PAGE.read_text(encoding="utf-8"), re.M)
    if not gpu:
        sys.exit(f'{PAGE.name} names no GPU; expected a line such as "NVIDIA H100, torch 2.11"')
    # With a fixed salt and no date, the same tables give the same file.
    with mpl.rc_context({"font.size": 9, "text.color": INK, "svg.hashsalt": "warpfit"}):
        draw(measured, gpu[1]).savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main()
