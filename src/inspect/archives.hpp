#pragma once

#include <functional>
#include <string>

#include "inspect/bytes.hpp"

namespace warpfit::inspecting {

/// The bytes last only for the call.
using MemberVisitor = std::function<void(const std::string& name, Bytes bytes)>;
/// Decides from a member's first bytes whether the rest is worth expanding.
using MemberFilter = std::function<bool(const std::string& name, Bytes start)>;

/// How much of a file is needed to tell what it is.
inline constexpr std::size_t kStartBytes = 16384;

void visit_static_archive(Bytes archive, const MemberVisitor& visit);
void visit_zip(Bytes archive, Budget& expansion, const MemberFilter& is_wanted, const MemberVisitor& visit);

}  // namespace warpfit::inspecting
