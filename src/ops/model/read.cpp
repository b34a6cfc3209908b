#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "jit/files.hpp"
#include "ops/linear/describe.hpp"
#include "ops/model/architectures.hpp"
#include "ops/model/defaults.hpp"
#include "ops/model/model.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::model {
namespace {

constexpr std::size_t kLargestConfig = std::size_t{16} << 20;  // A classifier lists its labels.
constexpr auto kHeadNames = std::to_array<std::string_view>({"none", "lm", "classifier", "token-classifier"});

struct Class {
  std::string_view ending;
  Head head;
};

constexpr auto kClasses = std::to_array<Class>({
    {"ForCausalLM", Head::lm},
    {"LMHeadModel", Head::lm},
    {"ForConditionalGeneration", Head::lm},
    {"ForSequenceClassification", Head::classifier},
    {"ForImageClassification", Head::classifier},
    {"ForTokenClassification", Head::token_classifier},
    {"Model", Head::none},
});

Head head_named(const std::string& name) {
  const auto* found = std::ranges::find(kHeadNames, folded(name), folded);
  if (found != kHeadNames.end()) return static_cast<Head>(found - kHeadNames.begin());
  throw Error(ErrorKind::bad_value,
              fmt::format("head is '{:.40}'; expected none, lm, classifier or token-classifier", name));
}

/// An encoder is published with the head that it was pretrained with, and served without it.
Head head_in(const Config& config, Model& model) {
  const std::vector<std::string> classes = config.texts("architectures");
  if (classes.empty()) return model.causal ? Head::lm : Head::none;
  for (const Class& known : kClasses) {
    if (classes.front().ends_with(known.ending)) return known.head;
  }
  model.notes.push_back(fmt::format("The head of {:.60} is left out, as AutoModel leaves it{}.", classes.front(),
                                    classes.front().ends_with("ForMaskedLM") ? "; the head `lm` adds it" : ""));
  return Head::none;
}

std::optional<DType> dtype_in(const Config& config) {
  const std::optional<std::string> name = config.with_alias("torch_dtype", "dtype").text("torch_dtype");
  try {
    return name ? std::optional{dtype_named(*name)} : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // Such as "auto", or that of quantised weights.
  }
}

/// Of the two towers that come with the text models here, each with its projector.
std::optional<std::int64_t> vision_parameters_in(const Config& config, std::int64_t text) {
  const std::optional<std::string> type = config.text("model_type");
  const std::optional<Config> given = config.inside("vision_config");
  if (!given || (type != "gemma3" && type != "mistral3")) return std::nullopt;
  const Config tower = with_defaults_of(type == "gemma3" ? "siglip_vision_model" : "pixtral", *given);
  constexpr std::int64_t kMost = 1024;
  const std::int64_t width = tower.size("hidden_size");
  const std::int64_t layers = tower.size("num_hidden_layers", 1, kMost);
  const std::int64_t inner = tower.size("intermediate_size");
  const std::int64_t patch = tower.size("patch_size", 1, kMost);
  const std::int64_t embedding = tower.size("num_channels", 1, kMost) * patch * patch * width;
  if (type == "mistral3") {
    const std::int64_t merged = config.optional_size("spatial_merge_size", 1, kMost).value_or(2);
    const std::int64_t biases = config.flag("multimodal_projector_bias") ? 2 * text : 0;
    return embedding + (layers * width * ((4 * width) + (3 * inner) + 2)) + (2 * width) +
           (merged * merged * width * width) + ((width + text) * text) + biases;
  }
  const std::int64_t side = tower.size("image_size") / patch;
  const std::int64_t layer = (width * ((4 * width) + (2 * inner) + 9)) + inner;
  const std::int64_t pooling = tower.flag("vision_use_head") ? layer - width : 0;
  return embedding + (side * side * width) + (layers * layer) + pooling + (width * (text + 4));
}

/// An empty object says as little as null does.
std::optional<Config> filled(const std::optional<Config>& object) {
  return object && object->field_count() > 0 ? object : std::nullopt;
}

/// ModelOpt may describe its quantisation in a file `beside` the config.
Model model_in(const Config& config, const std::optional<Config>& beside, const Overrides& overrides) {
  const std::optional<Config> inner = config.inside("text_config");
  const bool is_gemma3 = config.text("model_type") == "gemma3";
  const Config text =
      inner && is_gemma3 ? inner->with_defaults(R"({"model_type": "gemma3_text"})") : inner.value_or(config);
  Model model = read_architecture(text);
  if (inner) {
    const std::optional<std::int64_t> vision = vision_parameters_in(config, model.hidden);
    model.vision_parameters = vision.value_or(0);
    if (vision || config.has("tie_word_embeddings")) {
      model.tied = config.with_defaults(R"({"tie_word_embeddings": true})").flag("tie_word_embeddings");
    }
    model.notes.emplace_back(vision ? "The calls are those of text alone. The weights include the vision tower's."
                                    : "Only the text model is counted, in the calls and in the weights.");
  }
  model.head = overrides.head ? head_named(*overrides.head) : head_in(config, model);
  if (model.lineage == Lineage::vit && model.head != Head::none && model.head != Head::classifier) {
    throw Error(ErrorKind::bad_value,
                fmt::format("head is {}; expected none or classifier for vit", name_of(model.head)));
  }
  const std::optional<Config> labels = filled(config.inside("id2label"));
  model.labels = config.optional_size("num_labels").value_or(labels ? labels->field_count() : 2);
  model.dtype = dtype_in(config) ? dtype_in(config) : dtype_in(text);

  std::optional<Config> quantized = filled(config.inside("quantization_config"));
  if (!quantized) quantized = filled(text.inside("quantization_config"));
  if (!quantized) quantized = beside;
  if (overrides.format) {
    model.quantization = Quantization::named(*overrides.format);
  } else if (quantized) {
    model.quantization = Quantization::read(*quantized);
  }
  if (model.lineage == Lineage::gpt2 && model.quantization.format()) {
    model.notes.emplace_back("GPT-2's layers are not nn.Linear, so they stay plain.");
  }
  return model;
}

}  // namespace

std::string_view name_of(Head head) { return kHeadNames.at(static_cast<std::size_t>(head)); }

Model parse_model(std::string_view json, const Overrides& overrides) {
  return model_in(Config::parse(json), std::nullopt, overrides);
}

Model read_model(const std::filesystem::path& path, const Overrides& overrides) {
  std::error_code ignored;
  std::filesystem::path file = jit::with_home_expanded(path.string());
  if (!std::filesystem::exists(file, ignored)) {
    throw Error(ErrorKind::bad_value,
                fmt::format("model is '{}', which is no file or folder; expected a config.json or its folder. For a "
                            "model on the Hub, `hf download NAME config.json` prints the path",
                            path.string()));
  }
  if (std::filesystem::is_directory(file, ignored)) {
    const bool is_adapter = !std::filesystem::exists(file / "config.json", ignored) &&
                            std::filesystem::exists(file / "adapter_config.json", ignored);
    file /= is_adapter ? "adapter_config.json" : "config.json";  // The first is refused, with its base model's name.
  }
  const std::string text = jit::read_file(file, kLargestConfig);
  const std::filesystem::path other = file.parent_path() / "hf_quant_config.json";
  const std::filesystem::path* place = &other;
  try {
    std::optional<Config> beside;
    if (std::filesystem::is_regular_file(other, ignored)) {
      beside = Config::parse(jit::read_file(other, kLargestConfig)).with_defaults(R"({"quant_method": "modelopt"})");
    }
    place = &file;
    return model_in(Config::parse(text), beside, overrides);
  } catch (const Error& error) {
    throw Error(ErrorKind::bad_value, fmt::format("{}: {}", place->string(), error.what()));
  }
}

}  // namespace warpfit::ops::model
