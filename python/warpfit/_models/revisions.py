"""Later versions of transformers' functions that warpfit knows, each beside the fingerprint of 5.17's.

Each was compared with that one, and computes the same unless a comment names the code that minds the difference.
"""

VERSIONS = "5.17 to 5.27"

_LATER = {
    # Rotary embeddings, which work out their angles in other steps from 5.18 and 5.19 on.
    "0ddf60bf2ed0": ("34a6137ce9ac", "3d2610079873", "bd213d81ef55"),  # Llama, Qwen2
    "faa57ec42580": ("41d1c551b4d4", "26077e12bbb2"),  # Gemma 3, ModernBERT
    "548c193d7086": ("f0a3ef5dfb94", "9c60edfbb12d", "28a235e4ee4f"),  # gpt-oss
    # Decoders' attention, where `past_key_values` has become `cache`: see `Variant.calls_it_cache`.
    "628658f96612": ("bfcd58138c91",),  # Llama
    "018d0d585eed": ("d387608e6b5e",),  # Mistral
    "83d5b47d61c8": ("c3596ba99313",),  # Qwen2
    "69457b5146e0": ("200d77550ce8",),  # Qwen3
    "33fef5651400": ("35da3f654884",),  # Gemma 2
    "f8eb0404f584": ("6a37f2d3cc1f",),  # Gemma 3
    "a95ba3cc2b34": ("4284d2f40821",),  # gpt-oss
    "1122a60e8422": ("0a0f7dde280d", "1d8eef840aeb"),  # Ministral 3
    # Their layers.
    "bb4a23cffe10": ("dc2a7e8a52a4",),  # Llama
    "971607a6b900": ("c587ea7a11e2",),  # Mixtral
    "7c700efec902": ("927292acaa6b",),  # gpt-oss
    # BERT, with the same new name. The last model and masks take positions for packed sequences: see `FastBert`.
    "3ad1ac15e112": ("f19d6a392fa9", "84b2307920b0"),  # The model
    "acb8b64ac750": ("d1c495b766fb", "c2990cff112b"),  # Its masks
    "c44422bbb4a6": ("2a66d5f7f069",),  # The encoder
    "4cb530147699": ("f6ebc48cbdaf",),  # A layer
    "84f3da096053": ("2b1a47f692ec",),  # Attention
    "c88a59a692e5": ("9634e0ce5ee0",),  # Self-attention
    # The gate of FP8 experts, which has gained a soft cap and lost `swiglu_limit`: see `gate_of`.
    "047f6eb17f71": ("340d89a4dbae", "0de4f4042b45"),
}
ORIGINALS = {later: original for original, versions in _LATER.items() for later in versions}
