#pragma once

#include <vector>

#include "inspect/image.hpp"

namespace warpfit::inspecting {

/// The magic number, the version and the header's size.
inline constexpr Bytes kFatbinStart{"\x50\xED\x55\xBA\x01\x00\x10\x00", 8};

/// Reads the container that starts `bytes`, and removes it from them.
[[nodiscard]] Module take_fatbin(Bytes& bytes);

/// Containers that lie back to back, with zeros between them.
[[nodiscard]] std::vector<Module> read_fatbins(Bytes bytes);

}  // namespace warpfit::inspecting
