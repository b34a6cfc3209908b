#include "ops/explanation.hpp"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "hardware/architecture.hpp"
#include "hardware/version_json.hpp"

namespace warpfit::ops {
namespace {

/// The one that PyTorch's wheels bring.
constexpr Version kAssumedNvrtc{.major = 13, .minor = 0};

nlohmann::ordered_json to_json(const std::vector<Decision>& plans) {
  auto list = nlohmann::ordered_json::array();
  for (const Decision& decision : plans) list.push_back(nlohmann::ordered_json::parse(decision.json()));
  return list;
}

}  // namespace

std::string folded(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (std::string_view(" _-.").find(static_cast<char>(letter)) == std::string_view::npos) {
      letters += static_cast<char>(std::tolower(letter));
    }
  }
  return letters.starts_with("torch") ? letters.substr(std::string_view("torch").size()) : letters;
}

Toolchain toolchain_of(const Machines& machines) {
  Toolchain toolchain = Toolchain::installed();
  if (machines.nvrtc && folded(*machines.nvrtc) == "none") {
    toolchain.nvrtc.reset();
  } else if (machines.nvrtc) {
    toolchain.nvrtc = hardware::parse_version(*machines.nvrtc, "nvrtc");
  } else if (!toolchain.nvrtc && !machines.gpus.empty()) {
    toolchain.nvrtc = kAssumedNvrtc;
  }
  if (machines.driver) toolchain.driver = hardware::parse_version(*machines.driver, "driver");
  return toolchain;
}

std::vector<Device> devices_of(const Machines& machines) {
  if (machines.gpus.empty()) return {Device::current()};
  std::vector<Device> devices(machines.gpus.size());
  std::ranges::transform(machines.gpus, devices.begin(), Device::named);
  return devices;
}

bool Explanation::runs_everywhere() const {
  const auto is_planned = [](const Explanation& it) {
    return std::ranges::all_of(it.plans, [](const Decision& decision) { return decision.chosen.has_value(); });
  };
  return is_planned(*this) && std::ranges::all_of(steps, is_planned);
}

std::string Explanation::json() const {
  nlohmann::ordered_json answer{{"op", op},
                                {"problem", problem},
                                {"nvrtc", hardware::version_json(toolchain.nvrtc)},
                                {"driver", hardware::version_json(toolchain.driver)},
                                {"plans", to_json(plans)}};
  for (const Explanation& step : steps) {
    answer["steps"].push_back({{"op", step.op}, {"problem", step.problem}, {"plans", to_json(step.plans)}});
  }
  return answer.dump();
}

}  // namespace warpfit::ops
