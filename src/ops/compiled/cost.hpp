#pragma once

#include <cstdint>
#include <initializer_list>

#include "warpfit/device.hpp"

// What every operation's cost models ask of a device.
namespace warpfit::ops {

/// Streams overlap imperfectly, so this is somewhat more than the largest when others are near it.
[[nodiscard]] double slowest(std::initializer_list<double> times, double sharpness);

[[nodiscard]] double to_us(double cycles, const Device& device);

/// The steps that cover `size`.
[[nodiscard]] double count(std::int64_t size, std::int64_t step);

/// The shared memory that each of so many blocks on one SM can have.
[[nodiscard]] int shared_bytes_for(const Device& device, int blocks);

/// How many of the `blocks_per_sm` that its registers allow a kernel also fit an SM's shared memory.
[[nodiscard]] int resident_blocks(int blocks_per_sm, int shared_bytes, const Device& device);

/// An SM's operations a cycle through `mma.sync`, in 16 bits.
[[nodiscard]] int mma_flops_per_clock(const Device& device);

}  // namespace warpfit::ops
