"""The rewriters behind `accelerate`. Each file recognises one kind of module, and changes it in place.

Importing them must not import transformers.
"""

from collections.abc import Callable

from . import attention, decoder, encoder, experts, linear, loss, mlp, multihead, norms, quantized, routers, saving
from .job import Job

# In order: a rewriter sees what those before it made.
REWRITERS: tuple[Callable[[Job], None], ...] = (
    quantized.rewrite,
    multihead.rewrite,
    linear.rewrite,
    saving.rewrite,
    mlp.rewrite,
    norms.rewrite,
    routers.rewrite,
    experts.rewrite,
    attention.rewrite,
    decoder.rewrite,
    loss.rewrite,
    encoder.rewrite,
)
