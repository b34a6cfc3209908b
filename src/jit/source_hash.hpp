#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jit/source.hpp"

namespace warpfit::jit {

/// The names after each `#include` of a text, as written.
[[nodiscard]] std::vector<std::string> includes_of(std::string_view text);

/// Identifies sources by their text and by the headers that they reach, so a change to one kernel leaves the images of
/// the others valid. Each header is read once.
class SourceHasher {
 public:
  explicit SourceHasher(std::span<const Header> headers);
  [[nodiscard]] static const SourceHasher& embedded();

  /// Covers these headers and all that they include. A name that is not a header's stands for every header.
  [[nodiscard]] std::string of_headers(std::span<const std::string> names) const;
  /// All that decides an image, except the compiler and the target.
  [[nodiscard]] std::string of(const Source& source) const;

 private:
  struct Known {
    std::string hash;
    std::vector<std::string> includes;
  };
  std::map<std::string, Known> headers_;
};

}  // namespace warpfit::jit
