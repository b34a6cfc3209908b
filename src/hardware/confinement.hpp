#pragma once

#include <optional>

#include "warpfit/device.hpp"
#include "warpfit/tensor.hpp"

struct CUevent_st;

// Work on some of a GPU's SMs, through the driver's green contexts. It rounds a count up, on Hopper to a multiple of 8.
namespace warpfit::hardware {

/// The SMs of the stream's green context; empty if it has none.
[[nodiscard]] std::optional<int> sm_limit_of(Stream stream);

/// A new non-blocking stream whose kernels get `sms` SMs; the caller destroys it. Throws `Error` if the driver has no
/// green contexts.
[[nodiscard]] Stream create_limited_stream(int ordinal, int sms);

/// Holds a rehearsal to the rehearsed GPU's SM count, where the driver can. Work put on `stream()` while this lives is
/// ordered as if it were on the caller's stream, in a graph capture too. The GPU's context must be current.
class Confinement {
 public:
  Confinement(const Device& planned, int ordinal, Stream stream);
  ~Confinement();
  Confinement(const Confinement&) = delete;
  Confinement(Confinement&&) = delete;
  Confinement& operator=(const Confinement&) = delete;
  Confinement& operator=(Confinement&&) = delete;

  [[nodiscard]] Stream stream() const { return inner_; }

 private:
  Stream outer_;
  Stream inner_;
  CUevent_st* event_ = nullptr;  ///< Null unless the two streams differ.
};

}  // namespace warpfit::hardware
