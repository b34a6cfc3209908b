#include "ops/model/quantization.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <variant>

#include "ops/linear/describe.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops::model {
namespace {

constexpr std::size_t kMostPatterns = 1024;  // Each is tried on every module.
constexpr std::string_view kInstead = ". To plan the model as if it had other weights, give a format, or none";

std::string folded_text(const Config& config, const std::string& name) {
  return folded(config.text(name).value_or(""));
}

Storage fp8_storage(const Config& config) {
  const std::vector<std::int64_t> block =
      config.with_defaults(R"({"weight_block_size": 128})").sizes("weight_block_size");
  Storage storage{.scaling = Scaling::per_tensor};
  if (folded_text(config, "scale_fmt") == "ue8m0") storage.scales = DType::e8m0;
  if (block.empty()) return storage;
  if (block.back() % kScaleBlock != 0) config.refuse("weight_block_size", "blocks of 128 columns, or null");
  storage.scaling = block.front() % kScaleBlock == 0 ? Scaling::block_128x128 : Scaling::block_1x128;
  return storage;
}

std::optional<Storage> modelopt_storage(const Config& config) {
  const std::string algorithm = folded_text(config, "quant_algo");
  if (algorithm.empty()) return std::nullopt;  // Only the cache was calibrated.
  if (algorithm == "nvfp4" || algorithm == "w4a16nvfp4") return Storage::of(Format::nvfp4);
  if (algorithm == "mxfp8") return Storage::of(Format::mxfp8);
  if (algorithm == "fp8") return Storage{.scaling = Scaling::per_tensor};
  if (algorithm == "fp8perchannelpertoken") return Storage{.scaling = Scaling::per_row};
  config.refuse("quant_algo", "NVFP4, FP8 or MXFP8" + std::string(kInstead));
}

/// Checkpoints differ in what they put before the text model's own names, and Mixtral's have an older one for the MLP.
std::string as_named_here(std::string pattern) {
  for (const std::string_view prefix : {"model.", "language_model.", "model.", "transformer."}) {
    if (pattern.starts_with(prefix)) pattern.erase(0, prefix.size());
  }
  constexpr std::string_view kOlder = "block_sparse_moe";
  if (const auto at = pattern.find(kOlder); at != std::string::npos) pattern.replace(at, kOlder.size(), "mlp");
  if (pattern.ends_with('.')) pattern.pop_back();
  return pattern;
}

}  // namespace

Quantized Storage::like(const Tensor& plain) const {
  auto weight = std::get<Quantized>(weight_like(plain, format));
  if (format != Format::fp8) return weight;
  const std::int64_t n = plain.shape[plain.rank - 2];
  const std::int64_t down = scaling == Scaling::block_128x128 ? divide_up(n, kScaleBlock)
                            : scaling == Scaling::per_tensor  ? 1
                                                              : n;
  const bool has_blocks = scaling == Scaling::block_128x128 || scaling == Scaling::block_1x128;
  const std::int64_t across = has_blocks ? divide_up(columns_of(plain), kScaleBlock) : 1;
  weight.scales = plain.rank == 2 ? Tensor::contiguous(nullptr, scales, {down, across})
                                  : Tensor::contiguous(nullptr, scales, {plain.shape[0], down, across});
  return weight;
}

Quantization Quantization::named(std::string_view format) {
  Quantization quantization;
  if (folded(format) != "none") quantization.storage_ = Storage::of(format_named(format));
  if (quantization.format() == Format::fp8) quantization.plain_.clear();
  return quantization;
}

Quantization Quantization::read(const Config& config) {
  const Config scheme = config.inside("quantization").value_or(config);
  const std::string method = folded_text(config, "quant_method");
  Quantization quantization;
  if (method == "fp8") {
    quantization.storage_ = fp8_storage(config);
  } else if (method == "mxfp8" || method == "mxfp4") {
    quantization.storage_ = Storage::of(format_named(method));
    quantization.only_experts_ = method == "mxfp4";
  } else if (method.starts_with("modelopt") || (method.empty() && scheme.has("quant_algo"))) {
    quantization.storage_ = modelopt_storage(scheme);
  } else {
    config.refuse("quant_method", "fp8, mxfp8, mxfp4 or modelopt, which are what warpfit runs" + std::string(kInstead));
  }
  for (const char* list : {"modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules"}) {
    std::size_t patterns = 0;
    for (const std::string& entry : scheme.texts(list)) {
      const std::string name = as_named_here(entry);
      if (name.find('*') == std::string::npos) {
        quantization.plain_.insert(name);
        continue;
      }
      if (++patterns > kMostPatterns) scheme.refuse(list, fmt::format("at most {} names with a *", kMostPatterns));
      quantization.plain_patterns_.push_back(name);
      if (!name.ends_with('*')) quantization.plain_patterns_.push_back(name + ".*");
    }
  }
  return quantization;
}

std::optional<Format> Quantization::format() const { return storage_ ? std::optional{storage_->format} : std::nullopt; }

std::optional<Storage> Quantization::storage_of(const std::string& module) const {
  const bool is_experts = module.ends_with(".experts");
  if (!storage_ || (only_experts_ && !is_experts) || is_listed(module)) return std::nullopt;
  // A list may name each expert's matrices, which are all stored alike.
  return is_experts && (is_listed(module + ".0.down_proj") || is_listed(module + ".0.w2")) ? std::nullopt : storage_;
}

bool Quantization::is_listed(const std::string& module) const {
  const std::string_view name = module;
  for (auto dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    if (plain_.contains(name.substr(0, dot)) || plain_.contains(name.substr(dot + 1))) return true;
  }
  const auto matches = [&](const std::string& pattern) { return fnmatch(pattern.c_str(), module.c_str(), 0) == 0; };
  return plain_.contains(name) || std::ranges::any_of(plain_patterns_, matches);
}

}  // namespace warpfit::ops::model
