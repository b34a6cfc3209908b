#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "warpfit/error.hpp"

namespace warpfit::cli {

/// Decimal only: CLI11 would read 010 as eight, and saturate what overflows. Spaces may surround it, as in "1, 8".
inline std::int64_t size_from(const std::string& text, std::string_view name) {
  const std::size_t first = text.find_first_not_of(' ');
  const char* const last = text.data() + (text.find_last_not_of(' ') + 1);
  std::int64_t size = 0;
  const auto [end, error] = std::from_chars(first == std::string::npos ? last : text.data() + first, last, size);
  if (error != std::errc{} || end != last) {
    throw Error(ErrorKind::bad_value,
                fmt::format("{} is '{:.40}'; expected a whole number below 2^31, in digits alone", name, text));
  }
  return size;
}

/// `text` follows a comma that separates sizes. In 4,096 the comma cannot have been meant so.
inline void check_not_thousands(const std::string& text, std::string_view name) {
  if (text.size() != 3 || !text.starts_with('0')) return;
  throw Error(ErrorKind::bad_value,
              fmt::format("{} has ',{}'; expected no comma inside a number, as commas separate sizes", name, text));
}

template <class Size>
CLI::Option* add_size(CLI::App& command, const std::string& name, Size& size, const std::string& description) {
  return command.add_option("--" + name, description)
      ->each([&size, name](const std::string& text) { size = size_from(text, name); })
      ->type_name("SIZE");
}

}  // namespace warpfit::cli
