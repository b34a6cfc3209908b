"""ModernBERT's layers, on rows of tokens."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .parts import Norm, Projection, Reader, Unsupported
from .sequences import Sequences

MODEL = "10a0be4940e7"
_LAYER, _ATTENTION, _MLP, _ROTARY = "ca2f88639159", "5e6e97988d2f", "d203c5364e42", "faa57ec42580"


@dataclass(frozen=True, slots=True)
class _Layer:
    kind: str
    window: int | None
    head_size: int
    attention_norm: Norm | None
    qkv: Projection
    attention_out: Projection
    mlp_norm: Norm
    gate_up: Projection
    activation: str
    down: Projection


class ModernBertLayers:
    needs_positions = True

    def __init__(self, model: Any, read: Reader) -> None:
        read.watch.attribute(model.config, "local_attention")
        layers = read.watch.children(read.watch.child(model, "layers"))
        self._layers = [_read_layer(read.known(layer, _LAYER), model.config.sliding_window, read) for layer in layers]
        self._final_norm = read.norm(model, "final_norm")
        embedding = read.block(model, "rotary_emb", _ROTARY)
        kinds = sorted({layer.kind for layer in self._layers})
        self._frequencies = {kind: _read_frequencies(embedding, kind, read) for kind in kinds}
        self.has_window = any(layer.window is not None for layer in self._layers)

    def __call__(self, x: Tensor, sequences: Sequences, positions: Tensor | None) -> Tensor:
        assert positions is not None
        angles = self._cos_and_sin(positions)
        for layer in self._layers:
            normed = x if layer.attention_norm is None else layer.attention_norm(x)
            qkv = layer.qkv(normed, rotary=(*angles[layer.kind], layer.qkv.weight.shape[0] // 3 * 2))
            q, k, v = sequences.heads(qkv, 3, layer.head_size)
            x = layer.attention_out(sequences.attend(q, k, v, layer.head_size**-0.5, layer.window), residual=x)
            x = layer.down(layer.gate_up(layer.mlp_norm(x), activation=layer.activation, gated=True), residual=x)
        return self._final_norm(x)

    def _cos_and_sin(self, positions: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """Each kind of layer has some columns of one table, since every launch here leaves the GPU waiting."""
        frequencies = [each for each, _ in self._frequencies.values()]
        angles = torch.outer(positions.to(torch.float32), torch.cat(frequencies))
        widths = [len(each) for each in frequencies]
        parts = zip(
            self._frequencies.items(),
            angles.cos().split_with_sizes(widths, 1),
            angles.sin().split_with_sizes(widths, 1),
            strict=True,
        )
        return {
            kind: (cos, sin) if scaling == 1 else (cos * scaling, sin * scaling)
            for (kind, (_, scaling)), cos, sin in parts
        }


def _read_layer(layer: Any, window: int, read: Reader) -> _Layer:
    kind = read.watch.attribute(layer, "attention_type")
    attention, mlp = read.block(layer, "attn", _ATTENTION), read.block(layer, "mlp", _MLP)
    first_norm = read.watch.child(layer, "attn_norm")
    read.probability(attention, attention, "attention_dropout")
    read.dropout(attention, "out_drop")
    read.dropout(mlp, "drop")
    return _Layer(
        kind=kind,
        window=window if kind == "sliding_attention" else None,
        head_size=attention.head_dim,
        attention_norm=None if type(first_norm) is torch.nn.Identity else read.as_norm(first_norm, "attn_norm"),
        qkv=read.projection(attention, "Wqkv"),
        attention_out=read.projection(attention, "Wo"),
        mlp_norm=read.norm(layer, "mlp_norm"),
        gate_up=read.projection(mlp, "Wi"),
        activation=read.activation(mlp, "act"),
        down=read.projection(mlp, "Wo"),
    )


def _read_frequencies(embedding: Any, kind: str, read: Reader) -> tuple[Tensor, float]:
    rope_type = embedding.rope_type[kind]
    if "dynamic" in rope_type or rope_type == "longrope":
        raise Unsupported(f"its {rope_type} rotary embedding changes with the length")
    frequencies = read.watch.tensor(embedding, f"{kind}_inv_freq")
    return frequencies, read.watch.attribute(embedding, f"{kind}_attention_scaling")
