#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace warpfit::jit {

inline constexpr std::size_t kDigestLength = 32;

/// A 128-bit hash in lower-case hexadecimal. Moving bytes from one part to the next changes it.
[[nodiscard]] std::string digest(std::span<const std::string_view> parts);

}  // namespace warpfit::jit
