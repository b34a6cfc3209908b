#pragma once

#include <string>
#include <vector>

namespace warpfit::cli {

using Row = std::vector<std::string>;

/// Lines with their columns aligned.
[[nodiscard]] std::string table(const std::vector<Row>& rows);

/// Such as "227 KiB" or "1.5 GiB".
[[nodiscard]] std::string bytes_in_words(double bytes);
/// Such as "4.2 us" or "31.0 ms".
[[nodiscard]] std::string time_in_words(double microseconds);

}  // namespace warpfit::cli
