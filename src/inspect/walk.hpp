#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "inspect/image.hpp"

namespace warpfit::inspecting {

/// A file with CUDA code in it. Its images last only while it is visited.
struct Binary {
  std::string path;  ///< An archive's member is named as if the archive were a folder.
  std::vector<Module> modules;
  Budget* expansion;  ///< Shared by all that came from one file on disk.
};

struct Visitor {
  std::function<void(const Binary&)> visit;
  std::function<void(std::string_view path)> progress = [](std::string_view) {};
};

/// Visits each file once, in order of name, looking inside folders and archives. Throws `Error`, naming the file, for
/// one that cannot be read, and for a `BadFile` from the visitor.
void walk(std::span<const std::filesystem::path> paths, const Visitor& visitor);

/// The same for one file's contents.
void walk_bytes(const std::string& path, Bytes bytes, const Visitor& visitor);

}  // namespace warpfit::inspecting
