#include "ops/model/architectures.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "ops/linear/describe.hpp"
#include "ops/model/defaults.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::model {
namespace {

constexpr std::int64_t kMostLayers = 1024;
constexpr std::int64_t kMostExperts = 4096;

Activation activation_in(const Config& config, const std::string& name) {
  const std::string text = config.text(name).value_or("");
  if (text == "gelu_fast" || text == "gelu_accurate" || text == "gelu_python_tanh") return Activation::gelu_tanh;
  if (text == "gelu_python") return Activation::gelu;
  try {
    return activation_named(text);
  } catch (const Error&) {
    config.refuse(name, "a GELU, silu or relu");
  }
}

/// What every architecture has, under Llama's names.
Model sized(const Config& config, Lineage lineage, const std::string& activation = "hidden_act") {
  Model model{.lineage = lineage,
              .layers = std::vector<Layer>(config.size("num_hidden_layers", 1, kMostLayers)),
              .hidden = config.size("hidden_size"),
              .heads = config.size("num_attention_heads", 1, kMostLayers),
              .vocabulary = lineage == Lineage::vit ? 0 : config.size("vocab_size", 1, 16 * kLargestWidth),
              .positions = config.optional_size("max_position_embeddings", 1, kLargestSize).value_or(kLargestSize),
              .activation = activation_in(config, activation),
              .tied = config.flag("tie_word_embeddings")};
  model.causal = model.is_decoder();
  model.intermediate = config.optional_size("intermediate_size").value_or(4 * model.hidden);
  model.kv_heads = model.heads;
  model.head_size = model.value_size = config.optional_size("head_dim").value_or(model.hidden / model.heads);
  const bool must_divide = !config.has("head_dim") && lineage != Lineage::llama;
  if (model.head_size == 0 || (must_divide && model.hidden % model.heads != 0)) {
    config.refuse("num_attention_heads", fmt::format("a divisor of hidden_size, {}", model.hidden));
  }
  if (config.flag("add_cross_attention")) config.refuse("add_cross_attention", "false: cross-attention is not covered");
  return model;
}

/// `slides` says which layers have the window, unless the config lists them.
void set_windows(Model& model, const Config& config, std::optional<std::int64_t> window, const auto& slides) {
  const std::vector<std::string> types = config.texts("layer_types");
  const auto is_known = [](const std::string& type) { return type == "full_attention" || type == "sliding_attention"; };
  if (!types.empty() && (types.size() != model.layers.size() || !std::ranges::all_of(types, is_known))) {
    config.refuse("layer_types", fmt::format("full_attention or sliding_attention for {} layers", model.layers.size()));
  }
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const bool has_window = types.empty() ? slides(static_cast<std::int64_t>(i)) : types[i] == "sliding_attention";
    if (has_window) model.layers[i].window = window;
  }
}

std::optional<std::int64_t> window_in(const Config& config) {
  const auto keys = config.optional_size("sliding_window", 1, kLargestSize);
  return keys ? std::optional{*keys - 1} : std::nullopt;
}

void set_experts(Model& model, const Config& config, const std::string& count, const std::string& intermediate) {
  const std::int64_t experts = config.size(count, 1, kMostExperts);
  model.experts = {.count = experts,
                   .top_k = config.size("num_experts_per_tok", 1, experts),
                   .intermediate = config.size(intermediate)};
  for (Layer& layer : model.layers) layer.has_experts = true;
}

Model decoder(const Config& config, const std::string& activation = "hidden_act") {
  Model model = sized(config, Lineage::llama, activation);
  model.kv_heads = config.optional_size("num_key_value_heads").value_or(model.heads);
  if (model.heads % model.kv_heads != 0) {
    config.refuse("num_key_value_heads", fmt::format("a divisor of num_attention_heads, {}", model.heads));
  }
  model.qkv_bias = model.out_bias = config.flag("attention_bias");
  model.attention_dropout = config.is_positive("attention_dropout");
  return model;
}

Model llama(const Config& config) {
  Model model = decoder(config);
  model.mlp_bias = config.flag("mlp_bias");
  return model;
}

Model mistral(const Config& config) {
  Model model = decoder(config);
  model.qkv_bias = model.out_bias = false;
  set_windows(model, config, window_in(config), [](std::int64_t) { return true; });
  return model;
}

Model mixtral(const Config& config) {
  Model model = mistral(config);
  set_experts(model, config.with_alias("num_local_experts", "num_experts"), "num_local_experts", "intermediate_size");
  return model;
}

Model qwen3(const Config& config) {
  Model model = decoder(config);
  model.qk_norm = true;
  if (!config.flag("use_sliding_window")) return model;
  const std::int64_t first = config.optional_size("max_window_layers", 0).value_or(0);
  set_windows(model, config, window_in(config), [&](std::int64_t i) { return i >= first; });
  return model;
}

Model qwen2(const Config& config) {
  Model model = qwen3(config);
  model.qk_norm = model.out_bias = false;
  model.qkv_bias = true;
  return model;
}

Model qwen3_moe(const Config& config) {
  Model model = qwen3(config);
  if (config.flag("use_sliding_window")) set_windows(model, config, window_in(config), [](auto) { return true; });
  set_experts(model, config.with_alias("num_experts", "num_local_experts"), "num_experts", "moe_intermediate_size");
  const auto step = static_cast<std::size_t>(config.size("decoder_sparse_step"));
  for (std::size_t i = 0; i < model.layers.size(); ++i) model.layers[i].has_experts = (i + 1) % step == 0;
  for (const std::int64_t dense : config.sizes("mlp_only_layers", 0)) {
    if (dense < std::ssize(model.layers)) model.layers[dense].has_experts = false;
  }
  return model;
}

Model gemma2(const Config& config) {
  Model model = decoder(config, "hidden_activation");
  model.sandwich_norms = true;
  model.softcap = config.is_positive("attn_logit_softcapping");
  model.logit_softcap = config.is_positive("final_logit_softcapping");
  model.causal = !config.flag("use_bidirectional_attention");
  const std::int64_t period = config.optional_size("sliding_window_pattern").value_or(2);
  set_windows(model, config, window_in(config), [&](std::int64_t i) { return (i + 1) % period != 0; });
  return model;
}

Model gemma3(const Config& config) {
  Model model = gemma2(config);
  model.qk_norm = model.overflows_fp16 = true;
  model.softcap = false;
  for (Layer& layer : model.layers) {
    if (layer.window && !model.causal) layer.window = (*layer.window + 1) / 2;
  }
  return model;
}

Model gpt_oss(const Config& config) {
  Model model = decoder(config);
  model.sinks = true;
  set_windows(model, config, window_in(config), [](std::int64_t i) { return i % 2 == 0; });
  set_experts(model, config.with_alias("num_local_experts", "num_experts"), "num_local_experts", "intermediate_size");
  model.experts->clamped = true;
  return model;
}

Model deepseek(const Config& config) {
  Model model = llama(config);
  model.latent = {config.optional_size("q_lora_rank"), config.size("kv_lora_rank"), config.size("qk_rope_head_dim")};
  model.kv_heads = model.heads;
  model.head_size = config.size("qk_nope_head_dim") + model.latent->rotary_size;
  model.value_size = config.size("v_head_dim");
  const Config named = config.with_alias("n_routed_experts", "num_experts");
  set_experts(model, named.with_alias("n_routed_experts", "num_local_experts"), "n_routed_experts",
              "moe_intermediate_size");
  model.experts->shared = config.optional_size("n_shared_experts", 0, kMostExperts).value_or(0);
  for (Layer& layer : model.layers | std::views::take(config.size("first_k_dense_replace", 0)))
    layer.has_experts = false;
  return model;
}

Model gpt2(const Config& config) {
  // Either name may be in a file, and the defaults have Llama's.
  const Config named = config.with_alias("hidden_size", "n_embd")
                           .with_alias("num_hidden_layers", "n_layer")
                           .with_alias("num_attention_heads", "n_head")
                           .with_alias("max_position_embeddings", "n_positions")
                           .with_alias("intermediate_size", "n_inner");
  Model model = sized(named, Lineage::gpt2, "activation_function");
  model.qkv_bias = model.out_bias = model.mlp_bias = model.norm_bias = true;
  model.attention_dropout = config.is_positive("attn_pdrop");
  return model;
}

Model modernbert(const Config& config) {
  Model model = sized(config, Lineage::modernbert, "hidden_activation");
  model.qkv_bias = model.out_bias = config.flag("attention_bias");
  model.mlp_bias = config.flag("mlp_bias");
  model.norm_bias = config.flag("norm_bias");
  model.head_bias = config.flag("classifier_bias");
  model.decoder_bias = config.flag("decoder_bias");
  model.attention_dropout = config.is_positive("attention_dropout");
  const std::int64_t period = config.size("global_attn_every_n_layers");
  set_windows(model, config, config.size("local_attention") / 2, [&](std::int64_t i) { return i % period != 0; });
  return model;
}

Model with_berts_biases(Model model, const Config& config) {
  model.qkv_bias = model.out_bias = model.mlp_bias = model.norm_bias = model.head_bias = model.decoder_bias = true;
  model.attention_dropout = config.is_positive("attention_probs_dropout_prob");
  return model;
}

Model bert(const Config& config) {
  if (config.flag("is_decoder")) config.refuse("is_decoder", "false: BERT as a decoder is not covered");
  Model model = with_berts_biases(sized(config, Lineage::bert), config);
  model.token_types = config.size("type_vocab_size");
  return model;
}

Model roberta(const Config& config) {
  Model model = bert(config);
  model.first_position = config.optional_size("pad_token_id", 0).value_or(1) + 1;
  model.positions = config.size("max_position_embeddings", model.first_position + 1) - model.first_position;
  return model;
}

Model vit(const Config& config) {
  Model model = with_berts_biases(sized(config, Lineage::vit), config);
  model.qkv_bias = config.flag("qkv_bias");
  const std::vector<std::int64_t> image = config.sizes("image_size");
  const std::vector<std::int64_t> patch = config.sizes("patch_size");
  if (image.empty()) config.refuse("image_size", "one size or two");
  if (patch.empty() || patch.front() > image.front() || patch.back() > image.back() ||
      patch.front() * patch.back() > kLargestWidth) {
    config.refuse("patch_size", "one size or two, within the image's");
  }
  model.positions = ((image.front() / patch.front()) * (image.back() / patch.back())) + 1;
  model.patch_values = config.size("num_channels", 1, kMostLayers) * patch.front() * patch.back();
  return model;
}

struct Architecture {
  std::string_view type;
  Model (*read)(const Config&);
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"bert", bert},
    {"deepseek_v2", deepseek},
    {"deepseek_v3", deepseek},
    {"gemma2", gemma2},
    {"gemma3_text", gemma3},
    {"gpt2", gpt2},
    {"gpt_oss", gpt_oss},
    {"llama", llama},
    {"ministral", mistral},
    {"ministral3", mistral},
    {"mistral", mistral},
    {"mixtral", mixtral},
    {"modernbert", modernbert},
    {"qwen2", qwen2},
    {"qwen3", qwen3},
    {"qwen3_moe", qwen3_moe},
    {"roberta", roberta},
    {"vit", vit},
    {"xlm-roberta", roberta},
});

}  // namespace

Model read_architecture(const Config& config) {
  const std::string type = folded(config.text("model_type").value_or(""));
  const auto* found = std::ranges::find(kArchitectures, type, [](const Architecture& it) { return folded(it.type); });
  if (found == kArchitectures.end()) {
    if (config.has("peft_type")) {
      config.refuse("base_model_name_or_path", "that model's config.json in place of its adapter's");
    }
    config.refuse("model_type",
                  fmt::format("one of {}. For another model, run it once and give what warpfit.report().save() writes "
                              "to `tune --from` or `precompile --from`",
                              fmt::join(kArchitectures | std::views::transform(&Architecture::type), ", ")));
  }
  Model model = found->read(with_defaults_of(found->type, config));
  model.type = found->type;
  return model;
}

}  // namespace warpfit::ops::model
