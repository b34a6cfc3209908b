#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/model/model.hpp"

// A model's weight matrices, from which both its size and its calls follow.
namespace warpfit::ops::model {

struct Projection {
  std::string name;  ///< The end of its module's name.
  std::int64_t n = 0;
  std::int64_t k = 0;
  bool bias = false;
  std::int64_t experts = 0;  ///< How many such matrices there are, if it is an expert's.
  bool transposed = false;   ///< It lies in memory as [K, N].
  std::optional<Storage> storage{};

  /// With null data.
  [[nodiscard]] Operand weight(DType dtype) const;
};

/// `in` is one matrix, or a gate's and its up's.
struct Mlp {
  std::vector<Projection> in;
  Projection out;
  bool gated = false;
};

struct LayerParts {
  std::vector<Projection> qkv;  ///< All that comes before attention, in order.
  Projection out;
  std::optional<Mlp> mlp;  ///< Beside experts, it is the shared ones.
  std::optional<Projection> router;
  std::optional<Mlp> experts;
};

[[nodiscard]] LayerParts parts_of(const Model& model, std::size_t layer);

struct HeadParts {
  std::optional<Projection> pooler;  ///< Of each sequence's first token.
  std::optional<Projection> dense;   ///< With an activation and a norm after it.
  std::optional<Projection> logits;
};

[[nodiscard]] HeadParts head_parts_of(const Model& model);

struct Weights {
  std::int64_t parameters = 0;  ///< As transformers counts them for the model unquantised.
  std::int64_t trained = 0;     ///< Those that are not quantised.
  double bytes = 0;
};

[[nodiscard]] Weights weights_of(const Model& model, DType dtype);

}  // namespace warpfit::ops::model
