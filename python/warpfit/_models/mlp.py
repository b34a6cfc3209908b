"""MLPs whose first layers, activation and gate are one product."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module

from ..nn import Linear
from .activations import activation_name
from .job import Job
from .joined import Joining, is_ours, join, joined_linear
from .mlp_form import Form, form_of
from .modules import HOOKED, extend, is_hooked


class FusedMlp(Joining):
    warpfit_form: Form

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        out = self.forward_onto(args[0], None) if len(args) == 1 and not kwargs else None
        return super().forward(*args, **kwargs) if out is None else out

    def forward_onto(self, x: Tensor, residual: Tensor | None) -> Tensor | None:
        """`residual + self(x)`. None, having done nothing, if an adapter, a hook or a new weight is in the way."""
        form = self.warpfit_form
        activation = activation_name(getattr(self, form.activation)) if form.is_attribute else form.activation
        hidden = activation and joined_linear(x, self.joined_layers(), activation, form.gated)
        if not isinstance(hidden, Tensor):
            return None
        if not form.rest:
            return hidden if residual is None else residual + hidden
        for name in form.rest[:-1]:
            hidden = getattr(self, name)(hidden)
        return add_onto(residual, getattr(self, form.rest[-1]), hidden)

    def joined_layers(self) -> Sequence[Module]:
        layers: dict[str, Any] = self._modules
        return [layers[name] for name in self.warpfit_form.inputs]


def add_onto(residual: Tensor | None, layer: Module, x: Any) -> Tensor:
    """`residual + layer(x)`, in the product's epilogue if the layer is ours."""
    if residual is not None and type(residual) is Tensor and residual.dtype == x.dtype:
        fused = joined_linear(x, (layer,), residual=residual)
        if fused is not None:
            return fused
    out: Tensor = layer(x)
    return out if residual is None else residual + out


def rewrite(job: Job) -> None:
    for name, module in job.modules():
        layers = [getattr(child, "base_layer", child) for child in module.children()]  # As PEFT wraps them.
        reason = _fuse(module) if any(isinstance(layer, Linear) for layer in layers) else None
        # Many modules with a linear layer are no MLP, and nobody expects them to be fused.
        if reason is not None and (isinstance(module, FusedMlp) or type(module).__name__.upper().endswith("MLP")):
            job.skip(name, f"not fused: {reason}")


def _fuse(module: Module) -> str | None:
    form = module.warpfit_form if isinstance(module, FusedMlp) else form_of(type(module).forward)
    if form is None or any(module._modules.get(each) is None for each in form.inputs):
        return "its forward is not one that warpfit recognises"
    layers = [getattr(module, each) for each in form.inputs]
    if len({layer.out_features for layer in layers if hasattr(layer, "out_features")}) > 1:
        return f"{' and '.join(form.inputs)} differ in width"
    if form.is_attribute and activation_name(getattr(module, form.activation, None)) is None:
        return f"its {form.activation} has hooks, or is no activation that the kernels have"
    if is_hooked(module):
        return HOOKED
    extend(module, FusedMlp)
    module.warpfit_form = form  # type: ignore[assignment]
    join(layers)
    return None if all(map(is_ours, layers)) else f"an adapter, a hook or another type holds {' or '.join(form.inputs)}"
