"""Llama's attention and layer, and their relatives: q, k and v in one product, rotary in one kernel, residuals fused.

They are known by their exact code. Any other keeps its own `forward`, and still calls our layers and attention.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module

from .._core import is_direct
from .._rotary import rotary
from .._scope import entered
from .attention_function import attention_forward
from .job import Job
from .joined import Joining, join, joined_linear
from .mask import Mask
from .mlp import FusedMlp, add_onto
from .modules import Extension, defined_beside, extend, fingerprint, has_global_hooks, is_hooked, undecorated
from .registry import NAME
from .rotary import embedding_for, halves_for, takes_repeated_halves


class Variant(NamedTuple):
    """How an attention module differs from Llama's."""

    norms: int = 0  # The axis that holds the heads when `q_norm` and `k_norm` are called, if they are.
    options: tuple[tuple[str, str], ...] = ()  # The attention function's keywords, and the attributes that hold them.
    scales_queries: bool = False
    repeated_angles: bool = True
    calls_it_cache: bool = False  # And not `past_key_values`. Such a cache also takes the call's other arguments.


_WINDOW = ("sliding_window", "sliding_window")
_VARIANTS = {
    "628658f96612": Variant(),  # Llama, Gemma, Granite
    "018d0d585eed": Variant(options=(_WINDOW,)),  # Mistral, Mixtral
    "83d5b47d61c8": Variant(options=(_WINDOW,)),  # Qwen2
    "69457b5146e0": Variant(2, (_WINDOW,)),  # Qwen3, Qwen3-MoE
    "33fef5651400": Variant(options=(_WINDOW, ("softcap", "attn_logit_softcapping"))),  # Gemma 2
    "f8eb0404f584": Variant(1, (_WINDOW,)),  # Gemma 3
    "a95ba3cc2b34": Variant(options=(_WINDOW, ("s_aux", "sinks"))),  # gpt-oss
    "1122a60e8422": Variant(options=(_WINDOW,), scales_queries=True),  # Ministral 3
}
# Layers that normalise before attention and the MLP and add after, with whether the MLP also returns its routing.
_LAYERS = {"bb4a23cffe10": False, "971607a6b900": False, "7c700efec902": True}  # Llama's, Mixtral's and gpt-oss's


class FusedAttention(Joining):
    config: Any
    head_dim: int
    scaling: float
    attention_dropout: float
    o_proj: Module
    q_norm: Module
    k_norm: Module
    warpfit_variant: Variant

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if args or not self.is_fused():
            return super().forward(*args, **kwargs)
        return self.forward_onto(None, **kwargs)

    def is_fused(self) -> bool:
        return bool(self.config._attn_implementation == NAME)

    def joined_layers(self) -> Sequence[Any]:
        layers = self._modules
        return layers["q_proj"], layers["k_proj"], layers["v_proj"]

    def forward_onto(
        self,
        residual: Tensor | None,
        /,
        hidden_states: Tensor,
        position_embeddings: Any,
        attention_mask: Any = None,
        past_key_values: Any = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """The stock `forward`, with `residual` added to its result."""
        variant = self.warpfit_variant
        q, k, v = self._project(hidden_states, position_embeddings)
        if variant.scales_queries:
            rope = self.config.rope_parameters
            scale_of = defined_beside(type(self), "get_llama_4_attn_scale")
            beta, span = rope.get("llama_4_scaling_beta"), rope.get("original_max_position_embeddings")
            q = q * scale_of(kwargs["position_ids"], beta, span).to(q.dtype)
        if variant.calls_it_cache:
            if (cache := kwargs.pop("cache", past_key_values)) is not None:
                k, v = cache.update(k, v, self.layer_idx, kwargs=kwargs)
        elif past_key_values is not None:
            k, v = past_key_values.update(k, v, self.layer_idx)
        for keyword, attribute in variant.options:
            # Mistral keeps its window in its configuration.
            kwargs[keyword] = getattr(self if hasattr(self, attribute) else self.config, attribute, None)
        dropout = self.attention_dropout if self.training else 0.0
        out, weights = attention_forward(self, q, k, v, attention_mask, dropout, self.scaling, **kwargs)
        return add_onto(residual, self.o_proj, out.flatten(2)), weights

    def _project(self, x: Tensor, angles: Any) -> Sequence[Tensor]:
        """q, k and v as `[B, heads, L, D]`, normalised and rotated. Tensor parallelism changes how many heads."""
        layers, width, norms = self.joined_layers(), self.head_dim, self.warpfit_variant.norms
        shape = (*x.shape[:-1], -1, width)
        halves = halves_for(x, angles, self.warpfit_variant.repeated_angles)
        heads = joined_linear(x, layers)
        if heads is None:
            q, k, v = [layer(x).view(shape) for layer in layers]
        else:
            heads, counts = heads.view(shape), [layer._parameters["weight"].shape[0] // width for layer in layers]
            if halves is not None and not norms and not heads.requires_grad:
                rotary(heads.narrow(2, 0, counts[0] + counts[1]), halves[0], halves[1], inplace=True)
                return heads.transpose(1, 2).split_with_sizes(counts, 1)
            q, k, v = heads.split_with_sizes(counts, 2)
        if norms == 2:
            q, k = self.q_norm(q), self.k_norm(k)
        elif norms == 1:
            q, k = self.q_norm(q.transpose(1, 2)).transpose(1, 2), self.k_norm(k.transpose(1, 2)).transpose(1, 2)
        if halves is None or q.dtype != k.dtype or not is_direct(q, k):
            apply = defined_beside(type(self), "apply_rotary_pos_emb")
            return *apply(q.transpose(1, 2), k.transpose(1, 2), *angles), v.transpose(1, 2)
        q, k = rotary((q, k), halves[0], halves[1])
        return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)


class FusedLayer(Extension):
    warpfit_returns_routing: bool

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        mask = kwargs.get("attention_mask")
        if type(mask) is Mask and mask.is_outside_its_blocks():
            with entered(mask.blocks):
                return FusedLayer.forward(self, hidden_states, *args, **kwargs)  # Not through a checkpoint again.
        parts: dict[str, Any] = self._modules
        attention, mlp = parts["self_attn"], parts["mlp"]
        if args or not _is_bare(attention, FusedAttention) or not attention.is_fused() or has_global_hooks():
            return super().forward(hidden_states, *args, **kwargs)
        x, _ = attention.forward_onto(hidden_states, parts["input_layernorm"](hidden_states), **kwargs)
        normalised = parts["post_attention_layernorm"](x)
        if self.warpfit_returns_routing:
            return x + mlp(normalised)[0]
        out = mlp.forward_onto(normalised, x) if _is_bare(mlp, FusedMlp) else None
        return x + mlp(normalised) if out is None else out


def _is_bare(module: Module, mixin: type) -> bool:
    """Whether nothing stands in front of the mixin's `forward`."""
    return type(module).__mro__[1] is mixin and not is_hooked(module)


def rewrite(job: Job) -> None:
    modules = [module for _, module in job.modules()]
    for module in modules:
        if isinstance(module, FusedAttention):
            join(module.joined_layers())
        elif hasattr(module, "q_proj") and (variant := _variant_of(module)) is not None:
            extend(module, FusedAttention)
            module.warpfit_variant = variant  # type: ignore[assignment]
            join(module.joined_layers())  # type: ignore[operator]
    if not any(isinstance(module, FusedAttention) for module in modules):
        return
    for module in modules:
        if is_hooked(module):
            continue
        if embedding := embedding_for(module):
            extend(module, embedding)
        elif isinstance(getattr(module, "self_attn", None), FusedAttention):
            returns_routing = _LAYERS.get(fingerprint(undecorated(type(module).forward)) or "")
            if returns_routing is not None:
                extend(module, FusedLayer)
                module.warpfit_returns_routing = returns_routing  # type: ignore[assignment]


def _variant_of(module: Module) -> Variant | None:
    forward = undecorated(type(module).forward)
    variant = _VARIANTS.get(fingerprint(forward) or "")
    if variant is None or is_hooked(module) or module.config._attn_implementation != NAME:  # type: ignore[union-attr]
        return None
    repeated = takes_repeated_halves(undecorated(forward.__globals__["apply_rotary_pos_emb"]))
    if repeated is None or forward.__module__ != type(module).__module__:
        return None
    return variant._replace(repeated_angles=repeated, calls_it_cache="cache" in forward.__code__.co_varnames)
