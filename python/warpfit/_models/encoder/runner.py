"""Running an encoder's layers on a batch: packed or padded, launch by launch or from a graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._linear import linear
from ..._scope import scope
from .ahead import compile_for_all_shapes
from .graphs import Graphs, graph_policy
from .packing import Packing, even_offsets, power_of_two
from .parts import Reader, Unsupported
from .sequences import Sequences
from .watch import Watch

# Up to here the GPU finishes a layer sooner than the host can launch it.
MOST_GRAPH_ROWS = 4096
# Up to here a product's time hardly depends on its rows, so it does not pay to wait for the mask.
MOST_PADDED_ROWS = 512

# N, K, and whether there is a bias.
type LinearShape = tuple[int, int, bool]


class Layers(Protocol):
    needs_positions: bool
    has_window: bool

    def __call__(self, x: Tensor, sequences: Sequences, positions: Tensor | None) -> Tensor: ...


def bucket(size: int) -> int:
    """Rounds up to a multiple of 32, and past 256 to four steps an octave."""
    step = max(32, power_of_two(size) // 8)
    return -(-size // step) * step


class Runner:
    """Serves one model for as long as `watch` holds."""

    def __init__(self, read_layers: Callable[[Any, Reader], Layers], model: Any, heads: Sequence[LinearShape]) -> None:
        self.watch = Watch()
        self.refusal: str | None = None
        self.served_last_call = False
        read = Reader(self.watch)
        try:
            self._layers = read_layers(model, read)
            if len(read.kinds) != 1:
                raise Unsupported("its layers are not all of one dtype and on one device")
        except Unsupported as why:
            self.refusal = str(why)
            return
        ((self.dtype, self.device),) = read.kinds
        self.drops = read.drops
        self.width: int = model.config.hidden_size
        self._heads = heads
        self._compiled_in: set[str] = set()
        self._graphs: Graphs | None = None
        if self.device.type == "cuda" and graph_policy() != "off":
            rows_bytes, index_bytes = MOST_GRAPH_ROWS * self.width * self.dtype.itemsize, (MOST_GRAPH_ROWS + 1) * 8
            self._graphs = Graphs(self.device, (rows_bytes, index_bytes, index_bytes))

    def prepare(self) -> None:
        """Before the embeddings, so that theirs is not the one kernel that compiles alone."""
        if scope.state not in self._compiled_in and self.device.type == "cuda" and not self._is_captured():
            compile_for_all_shapes(self._make_each_call, self.device.index)
            self._compiled_in.add(scope.state)

    def run(
        self, x: Tensor, mask: Tensor | None, positions: Tensor | None, reads_first: bool, reads_all: bool
    ) -> tuple[Tensor, bool]:
        """The layers' result for embeddings `[B, S, H]`, and whether it has zeros at any padded positions.

        If not, it has what transformers computes there. So it is with `reads_all`, and with `reads_first` if the first
        position is padded.
        """
        batch, length, _ = x.shape
        is_captured = self._is_captured()
        graphs = None if is_captured else self._graphs
        if graphs is not None and power_of_two(batch) * bucket(length) <= MOST_PADDED_ROWS:
            clears = mask is not None and not reads_first and not reads_all
            return self._padded_in_graph(graphs, clears, x, mask, positions), clears or mask is None
        if mask is None:
            return self._whole(graphs, x, positions), True
        may_pack = not is_captured and not reads_all
        if may_pack and (result := self._without_padding(graphs, x, mask, positions, reads_first)) is not None:
            return result, True
        return self._padded(False, x, mask.to(self.device), positions), False

    def _is_captured(self) -> bool:
        if self.device.type != "cuda":
            return False
        with torch.cuda.device(self.device):
            return torch.cuda.is_current_stream_capturing()

    def _positions(self, x: Tensor, given: Tensor | None) -> Tensor | None:
        """Flat, for `x` of `[B, S, H]`."""
        if not self._layers.needs_positions:
            return None
        positions = torch.arange(x.shape[1], dtype=torch.float32, device=self.device) if given is None else given
        return positions.expand(x.shape[:2]).flatten()

    def _padded(self, clears: bool, x: Tensor, mask: Tensor, positions: Tensor | None = None) -> Tensor:
        padding = mask.logical_not()
        sequences = Sequences.padded(padding, self.dtype)
        out = self._layers(x.flatten(0, 1), sequences, self._positions(x, positions)).view(x.shape)
        return out.masked_fill_(padding[..., None], 0) if clears else out

    def _packed(self, longest: int, x: Tensor, offsets: Tensor, positions: Tensor | None = None) -> Tensor:
        return self._layers(x, Sequences.packed(offsets, longest), positions)

    def _padded_in_graph(
        self, graphs: Graphs, clears: bool, x: Tensor, mask: Tensor | None, positions: Tensor | None
    ) -> Tensor:
        batch, length, _ = x.shape
        name, function = ("padded", clears), partial(self._padded, clears)
        inputs = [x, x.new_ones((batch, length), dtype=torch.bool) if mask is None else mask.to(self.device)]
        if positions is not None and self._layers.needs_positions:
            inputs.append(positions.expand(batch, length))
        margins = 0, bucket(length) - length, 0, power_of_two(batch) - batch
        if not any(margins):
            return graphs.call(name, function, inputs)
        inputs = [pad(x, (0, 0, *margins)), *(pad(each, margins) for each in inputs[1:])]
        return graphs.call(name, function, inputs)[:batch, :length].contiguous()

    def _whole(self, graphs: Graphs | None, x: Tensor, positions: Tensor | None) -> Tensor:
        """A batch with no padding."""
        batch, length, _ = x.shape
        tokens = batch * length
        rows, flat = x.flatten(0, 1), self._positions(x, positions)
        if spare := self._rows_for(graphs, tokens) - tokens:
            rows, flat = pad(rows, (0, 0, 0, spare)), None if flat is None else pad(flat, (0, spare))
        offsets = even_offsets(batch, length, self.device)
        return self._run_packed(graphs, rows, offsets, length, flat)[:tokens].view(x.shape)

    def _without_padding(
        self, graphs: Graphs | None, x: Tensor, mask: Tensor, positions: Tensor | None, reads_first: bool
    ) -> Tensor | None:
        """None if the padding must stay."""
        places = mask.numel()
        packing = Packing(mask, self._rows_for(graphs, places), self.device)
        rows, flat = packing.pack(x.flatten(0, 1)), self._positions(x, positions)
        flat = None if flat is None else packing.pack(flat)
        census = packing.census()
        tokens = int(census.lengths.sum())
        is_full = tokens == places
        # A window counts the holes, which packing would close.
        if not is_full and ((self._layers.has_window and census.has_holes()) or (reads_first and census.pads_first())):
            return None
        count, longest = self._rows_for(graphs, tokens if is_full else tokens + 1), int(census.lengths.max())
        rows = self._run_packed(graphs, rows[:count], packing.offsets, longest, None if flat is None else flat[:count])
        return (rows[:tokens] if is_full else packing.unpack(rows)).view(x.shape)

    def _rows_for(self, graphs: Graphs | None, tokens: int) -> int:
        return bucket(tokens) if graphs is not None and tokens <= MOST_GRAPH_ROWS else tokens

    def _run_packed(
        self, graphs: Graphs | None, rows: Tensor, offsets: Tensor, longest: int, positions: Tensor | None
    ) -> Tensor:
        longest = power_of_two(max(longest, 1))
        function = partial(self._packed, longest)
        inputs = [rows, offsets] if positions is None else [rows, offsets, positions]
        if graphs is None or max(len(rows), len(offsets) - 1) > MOST_GRAPH_ROWS:
            return function(*inputs)
        return graphs.call(longest, function, inputs)

    def _make_each_call(self) -> None:
        batch, length = 2, 1024
        x = torch.empty((batch, length, self.width), dtype=self.dtype, device=self.device)
        self._whole(None, x, None)
        self._padded(False, x, x.new_ones((batch, length), dtype=torch.bool))
        for n, k, has_bias in self._heads:
            linear(x.new_empty((batch, k)), x.new_empty((n, k)), x.new_empty(n) if has_bias else None)
