// Writes the bundle that ships with the library: untuned images that run any 16-bit or FP8 linear call, and the
// usual forward attention, on tensor cores.
// Usage: build_default_bundle OUTPUT
#include <algorithm>
#include <exception>
#include <iostream>
#include <vector>

#include "ops/attention/describe.hpp"
#include "ops/linear/work.hpp"
#include "plan/precompile.hpp"

namespace warpfit {
namespace {

using hardware::Target;

/// In linear, sizes, layouts and epilogues are run-time values, so only types matter, and whether rows must be
/// repacked.
std::vector<ops::Job> every_kind_of_call() {
  std::vector<ops::Job> jobs;
  for (const DType dtype : {DType::fp16, DType::bf16, DType::fp32}) {
    for (const std::int64_t k : {4096, 4095}) {
      ops::LinearShape shape{.m = 1, .n = 4096, .k = k, .dtype = dtype};
      jobs.push_back(ops::job_for(shape));
      shape.format = Format::fp8;
      for (const bool quantize_input : {false, true}) {
        shape.quantize_input = quantize_input;
        jobs.push_back(ops::job_for(shape));
      }
    }
  }
  for (const DType dtype : {DType::fp16, DType::bf16, DType::e4m3}) {
    for (const std::int64_t head_size : {64, 128}) {
      jobs.push_back(ops::job_for(ops::AttentionShape{.heads = 8, .seq = 4096, .head_dim = head_size, .dtype = dtype}));
    }
  }
  return jobs;
}

void write_default_bundle(const std::filesystem::path& path) {
  const Toolchain toolchain{.nvrtc = Toolchain::installed().nvrtc};
  const std::vector<Device> catalogue = Device::catalogue();
  const Device& newest = catalogue.back();
  std::vector<Target> targets = hardware::portable_targets(toolchain.nvrtc.value());
  // The oldest PTX alone would leave chips that only PTX reaches without bf16.
  targets.push_back(hardware::all_targets(newest, {Feature::bf16_tensor_cores}).back());

  const std::vector<ops::Job> jobs = every_kind_of_call();
  planning::BundleContents contents;
  const auto serve = [&](const Device& device, bool with_ptx) {
    const std::vector<Target> runs = hardware::all_targets(device, {});
    const auto best = std::ranges::find_if(
        runs, [&](const Target& it) { return it.is_ptx() == with_ptx && std::ranges::count(targets, it) > 0; });
    if (best == runs.end()) return;
    for (const planning::Request& request : ops::requests_for(jobs, device, toolchain, ops::Sizes::others)) {
      contents.add_general(request, *best);
    }
  };
  for (Device device : catalogue) {
    serve(device, false);
    device.rehearsed_on = newest.capability;
    serve(device, true);
  }
  contents.write(path);
}

}  // namespace
}  // namespace warpfit

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("usage: build_default_bundle OUTPUT");
    warpfit::write_default_bundle(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
