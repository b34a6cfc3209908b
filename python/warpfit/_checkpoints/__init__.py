"""`from_pretrained`. Only `load` may be imported before a call, since the others import transformers."""
