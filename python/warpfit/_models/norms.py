"""RMS norms that transformers spells out in several operations. Torch's own norm modules are one kernel already."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._layers import can_hold
from .._norm import rms_norm
from .job import Job
from .modules import HOOKED, Extension, extend, fingerprint, is_hooked, is_transformed

# Each form's `forward` and `_norm`, with the attribute that holds its epsilon and what it adds to its weight.
_FORMS = {
    ("075c8d198279", None): ("variance_epsilon", 0.0),  # Llama and most others
    ("2c29d28177de", None): ("variance_epsilon", 0.0),  # gpt-oss, OLMo 2
    ("d85ad53cd527", None): ("variance_epsilon", 0.0),  # T5
    ("072c442d528d", "80a7328746bf"): ("eps", 1.0),  # Gemma
}


class FusedRmsNorm(Extension):
    weight: Tensor
    warpfit_form: tuple[str, float]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            x, weight = args[0], self.weight
            # The forms differ in what they make of mixed dtypes.
            if type(x) is Tensor and x.dtype == weight.dtype and can_hold(weight) and not is_transformed():
                epsilon, offset = self.warpfit_form
                return rms_norm(x, weight, getattr(self, epsilon), weight_offset=offset)
        return super().forward(*args, **kwargs)


def rewrite(job: Job) -> None:
    for name, module in job.modules():
        weight = getattr(module, "weight", None)
        if isinstance(module, FusedRmsNorm) or "Norm" not in type(module).__name__ or not isinstance(weight, Tensor):
            continue
        form = _form_of(module)
        if form is None or weight.dim() != 1:
            if "RMSNorm" in type(module).__name__ and not isinstance(module, torch.nn.RMSNorm):
                job.skip(name, "its forward is not a norm that warpfit recognises")
        elif (reason := HOOKED if is_hooked(module) else job.why_not_here(weight)) is not None:
            job.skip(name, reason)
        else:
            extend(module, FusedRmsNorm)
            module.warpfit_form = form  # type: ignore[assignment]


def _form_of(module: Module) -> tuple[str, float] | None:
    return _FORMS.get((fingerprint(type(module).forward) or "", fingerprint(getattr(module, "_norm", None))))
