"""The rewriters behind `accelerate`. Each file recognises one kind of module, and changes it in place.

Importing them must not import transformers.
"""

from collections.abc import Callable

from . import encoder, linear
from .job import Job

# In order: a rewriter sees what those before it made.
REWRITERS: tuple[Callable[[Job], None], ...] = (
    linear.rewrite,  # The rest build on its layers.
    encoder.rewrite,
)
