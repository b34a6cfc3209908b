"""The layers of BERT and of the models that share its code, such as RoBERTa, on rows of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import Module

from ..joined import Joining, join
from ..modules import extend
from .parts import Norm, Projection, Reader, Unsupported, stacked, stock_fingerprint
from .sequences import Sequences

MODEL = "3ad1ac15e112"
_MASKS, _ENCODER, _LAYER, _FEED_FORWARD = "acb8b64ac750", "c44422bbb4a6", "4cb530147699", "0d84987cdf20"
_ATTENTION, _SELF_ATTENTION, _INTERMEDIATE, _OUTPUT = "84f3da096053", "c88a59a692e5", "4aab57241cf7", "95b125f9bf07"
_QKV = ("query", "key", "value")


class _JoinedSelfAttention(Joining):
    def joined_layers(self) -> Sequence[Module]:
        return [getattr(self, name) for name in _QKV]


def join_projections(model: Module) -> None:
    """Lays each layer's query, key and value weights end to end, so that they are one product."""
    for module in model.modules():
        if "query" in module._modules and stock_fingerprint(module) == _SELF_ATTENTION:
            extend(module, _JoinedSelfAttention)
            join([getattr(module, name) for name in _QKV])


@dataclass(frozen=True, slots=True)
class _Output:
    dense: Projection
    norm: Norm

    def __call__(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.norm(self.dense(x, residual))


@dataclass(frozen=True, slots=True)
class _Layer:
    head_size: int
    scale: float
    qkv: list[Projection]  # One for each, or one for all three.
    attention_out: _Output
    up: Projection
    activation: str
    down: _Output


class BertLayers:
    needs_positions = False
    has_window = False

    def __init__(self, model: Any, read: Reader) -> None:
        read.known(model, _MASKS, "_create_attention_masks")
        if read.watch.attribute(model.config, "is_decoder"):
            raise Unsupported("it is a decoder")
        layers = read.watch.children(read.watch.child(read.block(model, "encoder", _ENCODER), "layer"))
        self._layers = [_read_layer(read.known(layer, _LAYER), read) for layer in layers]

    def __call__(self, x: Tensor, sequences: Sequences, positions: Tensor | None) -> Tensor:
        for layer in self._layers:
            parts = 3 // len(layer.qkv)
            q, k, v = (each for project in layer.qkv for each in sequences.heads(project(x), parts, layer.head_size))
            x = layer.attention_out(sequences.attend(q, k, v, layer.scale), x)
            x = layer.down(layer.up(x, activation=layer.activation), x)
        return x


def _read_layer(layer: Any, read: Reader) -> _Layer:
    read.known(layer, _FEED_FORWARD, "feed_forward_chunk")
    attention = read.block(layer, "attention", _ATTENTION)
    heads = read.block(attention, "self", _SELF_ATTENTION)
    intermediate = read.block(layer, "intermediate", _INTERMEDIATE)
    if heads.is_causal:
        raise Unsupported("its attention is causal")
    read.probability(heads, read.watch.child(heads, "dropout"), "p")
    return _Layer(
        head_size=heads.attention_head_size,
        scale=read.watch.attribute(heads, "scaling"),
        qkv=stacked([read.projection(heads, name) for name in _QKV]),
        attention_out=_read_output(attention, read),
        up=read.projection(intermediate, "dense"),
        activation=read.activation(intermediate, "intermediate_act_fn"),
        down=_read_output(layer, read),
    )


def _read_output(parent: Any, read: Reader) -> _Output:
    output = read.block(parent, "output", _OUTPUT)
    read.dropout(output, "dropout")
    return _Output(read.projection(output, "dense"), read.norm(output, "LayerNorm"))
