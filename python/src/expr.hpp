#pragma once

#include <optional>

#include "torch.hpp"
#include "views.hpp"
#include "warpfit/attention.hpp"

namespace warpfit::python {

struct Functions {
  std::optional<expr::Function> score_mod;
  std::optional<expr::Function> mask_mod;
  std::optional<Blocks> blocks;
};

/// The fields of `Mods`, the named tuple of warpfit/_traced.py.
inline constexpr int kCaptured = 0;
inline constexpr int kIntegers = 1;
inline constexpr int kReals = 2;
inline constexpr int kProgram = 3;

/// `gradients` has a tensor or None for each captured tensor.
[[nodiscard]] Functions functions_of(Inputs& inputs, const nb::tuple& mods, nb::handle gradients = nb::none());

}  // namespace warpfit::python
