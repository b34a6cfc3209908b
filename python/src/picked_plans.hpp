#pragma once

#include "warpfit/attention.hpp"
#include "warpfit/grouped.hpp"

namespace warpfit::python {

/// These run the call on torch's stream: by the planner's choice, or by the one that a benchmark picks.
void launch_attention(const AttentionArgs& args);
void launch_attention(const AttentionGradArgs& args);
void launch_grouped(const GroupedLinearArgs& args);

}  // namespace warpfit::python
