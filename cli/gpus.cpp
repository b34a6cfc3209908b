#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "cli/commands.hpp"
#include "cli/table.hpp"
#include "hardware/architecture.hpp"
#include "hardware/target.hpp"
#include "warpfit/device.hpp"
#include "warpfit/error.hpp"

namespace warpfit::cli {
namespace {

std::vector<std::string> target_names(const Device& device) {
  std::vector<std::string> names;
  for (const hardware::Target& target : hardware::targets_that_run(device)) names.push_back(target.name);
  return names;
}

std::string targets_of(const Device& device) {
  const std::vector<std::string> names = target_names(device);
  return names.empty() ? "PTX only" : fmt::to_string(fmt::join(names, " "));
}

std::string features_of(const Device& device) {
  return device.features.empty() ? "none" : fmt::to_string(fmt::join(device.features.names(), " "));
}

std::string memory_of(const Device& device) {
  return device.memory_bytes > 0 ? bytes_in_words(static_cast<double>(device.memory_bytes)) : "unknown";
}

Json json_of(const Device& device) {
  return {{"name", device.name},
          {"architecture", hardware::architecture_name(device)},
          {"capability", hardware::to_string(device.capability)},
          {"sms", device.sms},
          {"threads_per_sm", device.threads_per_sm},
          {"shared_bytes_per_block", device.shared_bytes_per_block},
          {"shared_bytes_per_sm", device.shared_bytes_per_sm},
          {"memory_bytes", device.memory_bytes},
          {"bandwidth_gbs", device.bandwidth_gbs},
          {"features", device.features.names()},
          {"targets", target_names(device)}};
}

}  // namespace

Answer list_gpus() {
  std::vector<Row> products{{"GPU", "architecture", "capability", "SMs", "shared", "memory", "GB/s"}};
  std::vector<Row> kinds{{"capability", "such as", "targets", "features"}};
  std::vector<std::pair<Version, FeatureSet>> seen;
  Json gpus = Json::array();
  for (const Device& device : Device::catalogue()) {
    const std::string capability = hardware::to_string(device.capability);
    products.push_back({device.name, std::string(hardware::architecture_name(device)), capability,
                        fmt::to_string(device.sms), bytes_in_words(device.shared_bytes_per_block), memory_of(device),
                        fmt::format("{:.0f}", device.bandwidth_gbs)});
    if (const std::pair kind{device.capability, device.features}; std::ranges::count(seen, kind) == 0) {
      seen.push_back(kind);
      kinds.push_back({capability, device.name, targets_of(device), features_of(device)});
    }
    gpus.push_back(json_of(device));
  }
  return {.text = fmt::format("{}\n{}", table(products), table(kinds)), .json = {{"gpus", gpus}}};
}

Answer describe_gpu(const std::string& name) {
  const Device device = Device::named(name);
  if (device.is_cpu()) throw Error(ErrorKind::bad_value, fmt::format("name is '{}'; expected a GPU", name));
  const std::vector<Row> rows{{"GPU", device.name},
                              {"architecture", std::string(hardware::architecture_name(device))},
                              {"capability", hardware::to_string(device.capability)},
                              {"SMs", fmt::format("{}, each with {} threads", device.sms, device.threads_per_sm)},
                              {"shared memory", fmt::format("{} bytes a block, {} an SM", device.shared_bytes_per_block,
                                                            device.shared_bytes_per_sm)},
                              {"memory", fmt::format("{} at {:.0f} GB/s", memory_of(device), device.bandwidth_gbs)},
                              {"features", features_of(device)},
                              {"targets", targets_of(device)}};
  return {.text = table(rows), .json = {{"gpus", Json::array({json_of(device)})}}};
}

}  // namespace warpfit::cli
