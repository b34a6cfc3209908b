#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/table.hpp"
#include "hardware/architecture.hpp"
#include "hardware/target.hpp"
#include "warpfit/device.hpp"

namespace warpfit::cli {
namespace {

std::vector<std::string> target_names(const Device& device) {
  std::vector<std::string> names;
  for (const hardware::Target& target : hardware::targets_that_run(device)) names.push_back(target.name);
  return names;
}

template <class Words>
std::string listed(const Words& words, std::string_view if_empty) {
  return words.empty() ? std::string(if_empty) : fmt::format("{}", fmt::join(words, " "));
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
  std::vector<Row> rows{{"GPU", "architecture", "capability", "SMs", "shared", "memory", "GB/s", "best target"}};
  Json gpus = Json::array();
  for (const Device& device : Device::catalogue()) {
    const std::vector<std::string> targets = target_names(device);
    rows.push_back({device.name, std::string(hardware::architecture_name(device)),
                    hardware::to_string(device.capability), fmt::to_string(device.sms),
                    bytes_in_words(device.shared_bytes_per_block), memory_of(device),
                    fmt::format("{:.0f}", device.bandwidth_gbs), targets.empty() ? "PTX" : targets.front()});
    gpus.push_back(json_of(device));
  }
  return {.text = table(rows) + "\n`warpfit gpus NAME` lists a GPU's features and all of its targets.\n",
          .json = {{"gpus", gpus}}};
}

Answer describe_gpu(const std::string& name) {
  const Device device = Device::named(name);
  const std::vector<Row> rows{{"GPU", device.name},
                              {"architecture", std::string(hardware::architecture_name(device))},
                              {"capability", hardware::to_string(device.capability)},
                              {"SMs", fmt::format("{}, each with {} threads", device.sms, device.threads_per_sm)},
                              {"shared memory", fmt::format("{} bytes a block, {} an SM", device.shared_bytes_per_block,
                                                            device.shared_bytes_per_sm)},
                              {"memory", fmt::format("{} at {:.0f} GB/s", memory_of(device), device.bandwidth_gbs)},
                              {"features", listed(device.features.names(), "none")},
                              {"targets", listed(target_names(device), "PTX only")}};
  return {.text = table(rows), .json = {{"gpus", Json::array({json_of(device)})}}};
}

}  // namespace warpfit::cli
