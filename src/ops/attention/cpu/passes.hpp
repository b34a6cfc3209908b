#pragma once

#include "ops/attention/call.hpp"

namespace warpfit::ops::cpu {

void attend(const AttentionCall& call);
void differentiate(const AttentionCall& call);

}  // namespace warpfit::ops::cpu
