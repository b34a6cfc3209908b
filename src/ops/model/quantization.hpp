#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ops/matrix.hpp"
#include "ops/model/config.hpp"

namespace warpfit::ops::model {

/// How the kernels get a quantised weight.
struct Storage {
  Format format = Format::fp8;
  Scaling scaling = Scaling::block_128x128;
  DType scales = DType::fp32;

  [[nodiscard]] static Storage of(Format format) { return {format, parts_of(format).scaling, parts_of(format).scales}; }
  /// Stands for `plain`, with null data.
  [[nodiscard]] Quantized like(const Tensor& plain) const;
};

/// Which of a model's weights are quantised.
class Quantization {
 public:
  Quantization() = default;
  /// A format's name, or "none". FP8 takes in the head, as `accelerate` does; checkpoints leave it out.
  [[nodiscard]] static Quantization named(std::string_view format);
  /// A `quantization_config`.
  [[nodiscard]] static Quantization read(const Config& config);

  [[nodiscard]] std::optional<Format> format() const;
  /// `module` is such as "layers.3.mlp.experts" or "lm_head".
  [[nodiscard]] std::optional<Storage> storage_of(const std::string& module) const;

 private:
  [[nodiscard]] bool is_listed(const std::string& module) const;

  std::optional<Storage> storage_;
  bool only_experts_ = false;
  std::set<std::string, std::less<>> plain_{"lm_head", "classifier"};  ///< Starts or ends of modules' names.
  std::vector<std::string> plain_patterns_;                            ///< Those with a *.
};

}  // namespace warpfit::ops::model
