#include "ops/model/defaults.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace warpfit::ops::model {
namespace {

struct Defaults {
  std::string_view type;
  std::int64_t layers, hidden, intermediate, heads, vocabulary, positions;
  std::string_view others;
};

// Unless `others` says otherwise, a flag is false and `hidden_act` is silu. 0 is no default.
// clang-format off
constexpr std::string_view kBert = R"("hidden_act": "gelu", "tie_word_embeddings": true, "type_vocab_size": 2,
                                      "attention_probs_dropout_prob": 0.1)";
constexpr auto kDefaults = std::to_array<Defaults>({
  // type          layers hidden intermediate heads vocabulary positions
  {"bert",         12,    768,   3072,        12,   30522,     512,    kBert},
  {"roberta",      12,    768,   3072,        12,   50265,     512,    kBert},
  {"xlm-roberta",  12,    768,   3072,        12,   30522,     512,    kBert},
  {"modernbert",   22,    768,   1152,        12,   50368,     8192,
   R"("hidden_activation": "gelu", "tie_word_embeddings": true, "decoder_bias": true, "local_attention": 128,
      "global_attn_every_n_layers": 3)"},
  {"vit",          12,    768,   3072,        12,   0,         0,
   R"("hidden_act": "gelu", "image_size": 224, "patch_size": 16, "num_channels": 3, "qkv_bias": true)"},
  {"gpt2",         12,    768,   0,           12,   50257,     1024,
   R"("activation_function": "gelu_new", "tie_word_embeddings": true, "attn_pdrop": 0.1)"},
  {"llama",        32,    4096,  11008,       32,   32000,     2048,   ""},
  {"mistral",      32,    4096,  14336,       32,   32000,     131072, R"("num_key_value_heads": 8, "sliding_window": 4096)"},
  {"ministral",    32,    4096,  14336,       32,   32000,     131072, R"("num_key_value_heads": 8, "sliding_window": 4096)"},
  {"ministral3",   34,    4096,  14336,       32,   131072,    262144, R"("num_key_value_heads": 8, "head_dim": 128)"},
  {"mixtral",      32,    4096,  14336,       32,   32000,     131072,
   R"("num_key_value_heads": 8, "num_local_experts": 8, "num_experts_per_tok": 2)"},
  {"gemma2",       26,    2304,  9216,        8,    256000,    8192,
   R"("num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
      "sliding_window": 4096, "attn_logit_softcapping": 50, "final_logit_softcapping": 30)"},
  {"gemma3_text",  26,    2304,  9216,        8,    262208,    131072,
   R"("num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
      "sliding_window": 4096, "sliding_window_pattern": 6)"},
  {"qwen2",        32,    4096,  22016,       32,   151936,    32768,
   R"("num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28)"},
  {"qwen3",        32,    4096,  22016,       32,   151936,    32768,
   R"("num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128)"},
  {"qwen3_moe",    24,    2048,  6144,        32,   151936,    32768,
   R"("num_key_value_heads": 4, "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
      "moe_intermediate_size": 768, "decoder_sparse_step": 1)"},
  {"gpt_oss",      36,    2880,  2880,        64,   201088,    131072,
   R"("num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128, "attention_bias": true,
      "num_local_experts": 128, "num_experts_per_tok": 4)"},
  {"deepseek_v2",  32,    4096,  11008,       32,   102400,    2048,
   R"("q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
      "n_routed_experts": 64, "n_shared_experts": 2, "moe_intermediate_size": 1407, "first_k_dense_replace": 0)"},
  {"deepseek_v3",  61,    7168,  18432,       128,  129280,    4096,
   R"("q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
      "n_routed_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048, "first_k_dense_replace": 3,
      "num_experts_per_tok": 8)"},
  {"siglip_vision_model", 12, 768, 3072,      12,   0,         0,
   R"("image_size": 224, "patch_size": 16, "num_channels": 3, "vision_use_head": true)"},
  {"pixtral",      24,    1024,  4096,        16,   0,         0,      R"("patch_size": 16, "num_channels": 3)"},
});
// clang-format on

}  // namespace

Config with_defaults_of(std::string_view type, const Config& config) {
  const Defaults& row = *std::ranges::find(kDefaults, type, &Defaults::type);
  const auto or_null = [](std::int64_t size) { return size == 0 ? "null" : fmt::to_string(size); };
  return config.with_defaults(fmt::format("{{{}}}", row.others))
      .with_defaults(fmt::format(R"({{"num_hidden_layers": {}, "hidden_size": {}, "intermediate_size": {},
          "num_attention_heads": {}, "vocab_size": {}, "max_position_embeddings": {}, "hidden_act": "silu"}})",
                                 row.layers, row.hidden, or_null(row.intermediate), row.heads, or_null(row.vocabulary),
                                 or_null(row.positions)));
}

}  // namespace warpfit::ops::model
