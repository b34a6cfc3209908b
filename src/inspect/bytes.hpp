#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

namespace warpfit::inspecting {

/// Part of a file. Nothing in it is trusted.
using Bytes = std::string_view;

/// Says what is wrong with a file. Whoever knows the file's name turns it into an `Error`.
class BadFile : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[nodiscard]] inline Bytes slice(Bytes bytes, std::uint64_t offset, std::uint64_t size, const char* what) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    throw BadFile(std::string("truncated or damaged: ") + what + " runs past the end");
  }
  return bytes.substr(offset, size);
}

template <class Record>
[[nodiscard]] Record read(Bytes bytes, std::uint64_t offset, const char* what) {
  Record record;
  const Bytes source = slice(bytes, offset, sizeof record, what);
  std::memcpy(&record, source.data(), source.size());
  return record;
}

[[nodiscard]] inline bool contains(Bytes bytes, std::string_view text) {
  return !bytes.empty() && memmem(bytes.data(), bytes.size(), text.data(), text.size()) != nullptr;
}

/// How many more bytes a file may make us produce or pass over. It keeps the work in proportion to the file's size.
class Budget {
 public:
  Budget(std::uint64_t bytes, const char* complaint) : limit_(bytes), complaint_(complaint) {}

  void spend(std::uint64_t bytes) {
    if (bytes > limit_ || spent_.fetch_add(bytes) + bytes > limit_) throw BadFile(complaint_);
  }

 private:
  std::uint64_t limit_;
  const char* complaint_;
  std::atomic<std::uint64_t> spent_ = 0;
};

}  // namespace warpfit::inspecting
