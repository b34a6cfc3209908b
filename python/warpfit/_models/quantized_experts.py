"""transformers' expert layers, with quantised weights."""

from typing import Any

import torch
from torch import Tensor

from .._formats import Scaling
from .._moe import moe, moe_in_steps
from .._quantized import Quantized
from .._quantized_module import QuantizedModule
from .._scale_grid import StoredWeight
from .experts import gate_of
from .modules import Extension, extend


class QuantizedExperts(QuantizedModule, Extension):
    """`stored` holds the first projection, which may include a gate, and then the second."""

    gate: tuple[str, bool] | None = None  # The activation, and whether the gate is the even rows, if `moe` has them.

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        up, down = [(self.values(stored), self.scaling(index)) for index, stored in enumerate(self.stored)]
        up_bias, down_bias = self._biases()
        if self.gate is None:
            stock: Any = self
            gate = stock._apply_gate if stock.has_gate else stock.act_fn
            tokens = [hidden_states, top_k_index, top_k_weights]
            return moe_in_steps(tokens, (*up, up_bias), (*down, down_bias), gate, False, None)
        weights = [Quantized(data, scales, format, overall) for data, (scales, overall, format) in (up, down)]
        return moe(
            hidden_states,
            top_k_index,
            top_k_weights,
            weights[0],
            weights[1],
            activation=self.gate[0],
            interleaved=self.gate[1],
            gate_up_bias=up_bias,
            down_bias=down_bias,
        )

    def _biases(self) -> list[Tensor | None]:
        return [self._parameters.get(stored.data.removesuffix("_blocks") + "_bias") for stored in self.stored]

    def _arrange(self) -> list[Scaling]:
        first, (scales, of_down, format) = super()._arrange()
        of_gate, of_up = first[1], self._global_scale(self.stored[0], part=-1)
        if of_gate is None or of_up is None or torch.equal(of_gate, of_up):
            return [first, (scales, of_down, format)]
        # The kernels take one global scale for both halves. The rest of up's can wait while all that follows is linear.
        if self.gate is None or self.gate[0] == "clamped_swiglu" or of_down is None or self._biases()[0] is not None:
            raise ValueError(
                f"{self.stored[0].global_scale} differs between gate and up, and this model's gate is clamped, biased "
                "or unknown; expected one global scale for both"
            )
        return [first, (scales, of_down * torch.where(of_gate == of_up, 1, of_up / of_gate), format)]


def projections_of(experts: Any) -> list[str]:
    return ["gate_up_proj" if experts.has_gate else "up_proj", "down_proj"]


def make_quantized_experts(experts: Any, up: StoredWeight, down: StoredWeight) -> None:
    """Changes the class of a module that holds these tensors, as `[E, N, K]`."""
    gate = gate_of(experts)
    extend(experts, QuantizedExperts)
    experts.stored, experts.gate = (up, down), gate
