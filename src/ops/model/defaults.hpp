#pragma once

#include <string_view>

#include "ops/model/config.hpp"

namespace warpfit::ops::model {

/// With what transformers takes for the fields that a config of that `model_type` leaves out. Gemma 3's files, for
/// one, list only what differs.
[[nodiscard]] Config with_defaults_of(std::string_view type, const Config& config);

}  // namespace warpfit::ops::model
