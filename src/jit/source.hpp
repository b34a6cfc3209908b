#pragma once

#include <string>
#include <vector>

namespace warpfit::jit {

/// One kernel to compile. It is `extern "C"` and takes one struct by value.
struct Source {
  std::string entry;
  std::string text;                       ///< May include any embedded header, as "kernels/...".
  std::vector<std::string> instructions;  ///< PTX that the image must hold, such as "wgmma.mma_async".
};

/// A file that a source may include.
struct Header {
  const char* name;
  const char* text;
};

}  // namespace warpfit::jit
