#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/model/quantization.hpp"
#include "warpfit/linear.hpp"

// What a Hugging Face config says of a model, as far as its weights and its calls depend on it.
namespace warpfit::ops::model {

/// Architectures whose layers have the same parts in the same order.
enum class Lineage : std::uint8_t { llama, gpt2, modernbert, bert, vit };

/// What follows the last layer.
enum class Head : std::uint8_t { none, lm, classifier, token_classifier };

struct Layer {
  std::optional<std::int64_t> window;  ///< The keys before a query's own that it sees; in an encoder, after it too.
  bool has_experts = false;
};

struct Experts {
  std::int64_t count = 0;
  std::int64_t top_k = 0;
  std::int64_t intermediate = 0;
  std::int64_t shared = 0;  ///< Experts that every token meets, which are one plain MLP.
  bool clamped = false;     ///< gpt-oss's: with biases, interleaved, transposed unless quantised.
};

/// DeepSeek's attention, whose queries, keys and values pass through narrow projections.
struct Latent {
  std::optional<std::int64_t> q_rank;
  std::int64_t kv_rank = 0;
  std::int64_t rotary_size = 0;  ///< Of `head_size`.
};

struct Model {
  std::string type;  ///< The config's `model_type`.
  Lineage lineage = Lineage::llama;
  Head head = Head::none;
  std::optional<DType> dtype;
  std::vector<Layer> layers;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;
  std::int64_t vocabulary = 0;
  std::int64_t labels = 0;
  std::int64_t positions = 0;       ///< The longest sequence that it was made for. A ViT's has no other length.
  std::int64_t first_position = 0;  ///< RoBERTa embeds this many more, which no token has.
  std::int64_t token_types = 0;     ///< BERT's.
  std::int64_t patch_values = 0;    ///< A ViT's.
  Activation activation = Activation::none;
  bool causal = false;
  bool tied = false;  ///< The head's weight is the embedding.
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool norm_bias = false;
  bool head_bias = false;     ///< Of the dense layer in ModernBERT's heads.
  bool decoder_bias = false;  ///< Of an encoder's layer that gives logits.
  bool qk_norm = false;
  bool sandwich_norms = false;  ///< Gemma's, after attention and after the MLP too.
  bool softcap = false;
  bool logit_softcap = false;
  bool sinks = false;
  bool attention_dropout = false;
  bool overflows_fp16 = false;
  std::optional<Experts> experts;
  std::optional<Latent> latent;
  Quantization quantization;
  std::int64_t vision_parameters = 0;  ///< Of a tower that text does not pass through.
  std::vector<std::string> notes;      ///< What was assumed or left out.

  [[nodiscard]] bool is_decoder() const { return lineage == Lineage::llama || lineage == Lineage::gpt2; }
  /// Whether it learns an embedding for each position, where others rotate.
  [[nodiscard]] bool embeds_positions() const { return lineage != Lineage::llama && lineage != Lineage::modernbert; }
  /// What a layer's cache holds for a token. Latent attention is cached before it is widened into heads.
  [[nodiscard]] std::int64_t cached_values() const {
    return latent ? latent->kv_rank + latent->rotary_size : kv_heads * (head_size + value_size);
  }
};

/// What the user says in place of the config.
struct Overrides {
  std::optional<std::string> head;    ///< "none", "lm", "classifier" or "token-classifier".
  std::optional<std::string> format;  ///< Of the weights, or "none".
};

/// `path` is a config.json, or its folder. These throw `Error`, naming the field that is wrong.
[[nodiscard]] Model read_model(const std::filesystem::path& path, const Overrides& overrides);
[[nodiscard]] Model parse_model(std::string_view json, const Overrides& overrides);

[[nodiscard]] std::string_view name_of(Head head);

}  // namespace warpfit::ops::model
