#include "plan/precompile.hpp"

#include <fmt/format.h>

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "hardware/architecture.hpp"
#include "jit/bundle_file.hpp"
#include "jit/nvrtc.hpp"
#include "warpfit/error.hpp"

namespace warpfit::cli {
namespace {

std::vector<Device> gpus_of(const ops::Machines& machines) {
  const std::vector<Device> devices = ops::devices_of(machines);
  for (const Device& device : devices) {
    if (!device.is_cpu()) continue;
    throw Error(ErrorKind::bad_value, machines.gpus.empty()
                                          ? "this machine has no GPU; name the bundle's GPUs, as in --gpu t4,a10"
                                          : "gpu is the CPU, which needs no bundle; expected a GPU");
  }
  return devices;
}

Toolchain compiling_toolchain(const ops::Machines& machines) {
  const Toolchain toolchain = ops::toolchain_of(machines);
  const auto& installed = jit::installed_compiler();
  if (const auto* refusal = std::get_if<hardware::Refusal>(&installed)) hardware::throw_refusal(*refusal);
  if (const auto& [version, path] = std::get<jit::Compiler>(installed); version != toolchain.nvrtc) {
    hardware::throw_refusal({fmt::format("--nvrtc is {}, but {} is NVRTC {}", machines.nvrtc.value_or(""),
                                         path.string(), hardware::to_string(version)),
                             "set WARPFIT_NVRTC to the path of that version's libnvrtc.so"});
  }
  return toolchain;
}

}  // namespace

Answer precompile(std::span<const ops::Job> jobs, const ops::Machines& machines, const std::string& bundle) {
  const std::vector<Device> devices = gpus_of(machines);
  jit::check_bundle_destination(bundle);
  const Toolchain toolchain = compiling_toolchain(machines);

  planning::BundleContents contents;
  std::vector<Row> rows{{"GPU", "op", "problem", "kernel", "target", "chosen by"}};
  Json plans = Json::array();
  for (const Device& device : devices) {
    for (const planning::Request& request : ops::requests_for(jobs, device, toolchain)) {
      const Choice choice = contents.add_best(request);
      const bool tuned = choice.measured_us.has_value();
      rows.push_back({device.name, request.op, request.problem, fmt::format("{}: {}", choice.family, choice.config),
                      choice.image == ImageKind::built_in ? "built in" : *choice.target,
                      tuned ? "tuning" : "estimate"});
      plans.push_back({{"gpu", device.name},
                       {"op", request.op},
                       {"problem", request.problem},
                       {"family", choice.family},
                       {"config", choice.config},
                       {"target", *choice.target},
                       {"tuned", tuned}});
    }
    for (const planning::Request& request : ops::requests_for(jobs, device, toolchain, ops::Sizes::others)) {
      contents.add_general(request);
    }
  }

  Progress progress;
  const std::size_t bytes = contents.write(bundle, [&](std::size_t done) {
    progress.show(fmt::format("compiling: {} of {} images", done, contents.size()));
  });
  const std::string compiler = hardware::to_string(*toolchain.nvrtc);
  return {
      .text = fmt::format("{}\nWrote {}: {} images from NVRTC {}, {}. Name it in WARPFIT_BUNDLE.\n", table(rows),
                          bundle, contents.size(), compiler, bytes_in_words(static_cast<double>(bytes))),
      .json = {
          {"bundle", bundle}, {"nvrtc", compiler}, {"images", contents.size()}, {"bytes", bytes}, {"plans", plans}}};
}

}  // namespace warpfit::cli
