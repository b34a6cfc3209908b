#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "warpfit/export.hpp"

namespace warpfit {

enum class ErrorKind : std::uint8_t {
  bad_value,    ///< A shape, name or option is wrong.
  bad_type,     ///< A dtype is wrong.
  unsupported,  ///< The call is valid, but nothing here can run it.
  runtime,      ///< The driver, the compiler or a vendor library failed.
};

/// Every failure that warpfit reports.
class WARPFIT_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace warpfit
