#pragma once

#include "ops/model/config.hpp"
#include "ops/model/model.hpp"

namespace warpfit::ops::model {

/// All but the head, the dtype and the quantisation, from a config with no `text_config` in it.
[[nodiscard]] Model read_architecture(const Config& config);

}  // namespace warpfit::ops::model
