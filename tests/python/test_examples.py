import os
from pathlib import Path

from reference import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_embed_sentences():
    """On the GPU if there is one. WARPFIT_TEST_MINILM names a local copy of the model, for machines with no network."""
    folder = os.environ.get("WARPFIT_TEST_MINILM")
    output = run_python(str(EXAMPLES / "embed_sentences.py"), *([folder] if folder else []))
    assert output.count("100% of the linear weights") == output.count("12 of 12 attentions") == 2
    assert output.endswith("passed\n")
