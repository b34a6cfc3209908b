#include "ops/compiled/cost.hpp"

#include <algorithm>
#include <cmath>

#include "ops/tensor.hpp"

namespace warpfit::ops {

double slowest(std::initializer_list<double> times, double sharpness) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, sharpness);
  return std::pow(sum, 1 / sharpness);
}

double to_us(double cycles, const Device& device) { return cycles / (device.clock_ghz * 1e3); }

double count(std::int64_t size, std::int64_t step) { return static_cast<double>(divide_up(size, step)); }

int shared_bytes_for(const Device& device, int blocks) {
  const int reserved = device.shared_bytes_per_sm - device.shared_bytes_per_block;
  return (device.shared_bytes_per_sm / blocks) - reserved;
}

int resident_blocks(int blocks_per_sm, int shared_bytes, const Device& device) {
  while (blocks_per_sm > 1 && shared_bytes > shared_bytes_for(device, blocks_per_sm)) --blocks_per_sm;
  return blocks_per_sm;
}

int mma_flops_per_clock(const Device& device) {
  // Chips with wide instructions give mma.sync no more than this.
  constexpr int kMostFlopsPerClock = 2700;
  return std::min(device.tensor_flops_per_clock, kMostFlopsPerClock);
}

}  // namespace warpfit::ops
