#include "ops/model/quantization.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <variant>

#include "ops/linear/describe.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops::model {
namespace {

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

/// Checkpoints differ in what they put before the text model's own names.
std::string without_wrappers(std::string pattern) {
  for (const std::string_view prefix : {"model.", "language_model.", "model.", "transformer."}) {
    if (pattern.starts_with(prefix)) pattern.erase(0, prefix.size());
  }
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
    for (const std::string& pattern : scheme.texts(list)) quantization.plain_.push_back(without_wrappers(pattern));
  }
  return quantization;
}

std::optional<Format> Quantization::format() const { return storage_ ? std::optional{storage_->format} : std::nullopt; }

std::optional<Storage> Quantization::storage_of(const std::string& module) const {
  const auto names_it = [&](const std::string& pattern) {
    if (pattern.find('*') == std::string::npos) {
      return module == pattern || module.starts_with(pattern + ".") || module.ends_with("." + pattern);
    }
    return fnmatch(pattern.c_str(), module.c_str(), 0) == 0 ||
           fnmatch((pattern + ".*").c_str(), module.c_str(), 0) == 0;
  };
  if (!storage_ || (only_experts_ && !module.ends_with(".experts"))) return std::nullopt;
  return std::ranges::any_of(plain_, names_it) ? std::nullopt : storage_;
}

}  // namespace warpfit::ops::model
