"""Putting a model's layers on warpfit's kernels."""

import torch

from ._formats import format_named
from ._models import REWRITERS
from ._models.job import Job


def accelerate[M: torch.nn.Module](model: M, *, force: bool = False, quantize: str | None = None) -> M:
    """Puts the model on warpfit's kernels, in place. `report().skipped` lists what it left alone, and why.

    That is its attention, linear layers, MLPs, norms and experts. Move the model to its device and dtype first.
    Parameters and their names stay, so optimisers, tied weights and checkpoints are unaffected.

    Args:
        model: A transformers model or any other module. Only exact types and code that it knows are changed.
        force: Also changes modules that would be no faster, such as those on the CPU.
        quantize: "fp8" also freezes the linear layers' weights and holds them in FP8, in 128x128 blocks.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    format = None if quantize is None else format_named(quantize)
    if format not in (None, "fp8"):
        raise ValueError(f"quantize is {quantize!r}, which accelerate does not implement; expected None or 'fp8'")
    job = Job(model, bool(force), format)
    for rewrite in REWRITERS:
        rewrite(job)
    return model
