#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "hardware/architecture.hpp"
#include "hardware/version_json.hpp"
#include "warpfit/plan.hpp"

namespace warpfit {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(ImageKind image) {
  switch (image) {
    case ImageKind::compiled:
      return "compiled";
    case ImageKind::bundled:
      return "bundled";
    case ImageKind::built_in:
      return "built-in";
    case ImageKind::in_module:
      return "module";
    case ImageKind::none:
      break;
  }
  return nullptr;
}

Json json_of(const Choice& choice) {
  return {{"family", choice.family},
          {"config", choice.config},
          {"target", choice.target ? Json(*choice.target) : Json()},
          {"image", json_of(choice.image)},
          {"bundle", choice.bundle ? Json(*choice.bundle) : Json()},
          {"shared_bytes", choice.shared_bytes},
          {"threads", choice.threads},
          {"evidence", name_of(choice.evidence)},
          {"estimated_us", choice.estimated_us},
          {"measured_us", choice.measured_us ? Json(*choice.measured_us) : Json()},
          {"notes", choice.notes}};
}

std::string lines_of(const Choice& choice) {
  std::string text = fmt::format("  runs on {}: {}\n    ", choice.family, choice.config);
  if (choice.target) {
    text +=
        fmt::format("{}, {} threads, {} bytes of shared memory, ", *choice.target, choice.threads, choice.shared_bytes);
  }
  text += fmt::format("evidence: {}, estimated {:.1f} us", name_of(choice.evidence), choice.estimated_us);
  text += choice.measured_us ? fmt::format(", measured {:.1f} us by tuning\n", *choice.measured_us) : "\n";
  if (choice.bundle) text += fmt::format("    bundled image, from {}\n", *choice.bundle);
  for (const std::string& note : choice.notes) text += fmt::format("    note: {}\n", note);
  return text;
}

}  // namespace

std::string_view name_of(Evidence evidence) {
  switch (evidence) {
    case Evidence::proven:
      return "proven";
    case Evidence::rehearsed:
      return "rehearsed";
    case Evidence::compiled:
      return "compiled";
    case Evidence::vendor:
      return "vendor";
  }
  return "unknown";
}

std::string Decision::explanation() const {
  std::string text = fmt::format("{} on {}", op, device.name);
  if (!device.is_cpu()) text += fmt::format(" ({}, {} SMs)", hardware::to_string(device.capability), device.sms);
  if (device.rehearsed_on)
    text += fmt::format(", rehearsed on capability {}", hardware::to_string(*device.rehearsed_on));
  text += '\n';
  text += chosen ? lines_of(*chosen) : "  no family can run it\n";
  for (const auto& [family, reason, remedy] : rejected) {
    const bool is_chosen = chosen && chosen->family == family;
    text += fmt::format("  not {}{}: {}\n    remedy: {}\n", family, is_chosen ? "'s first image" : "", reason, remedy);
  }
  return text;
}

std::string Decision::json() const {
  Json rejections = Json::array();
  for (const auto& [family, reason, remedy] : rejected) {
    rejections.push_back({{"family", family}, {"reason", reason}, {"remedy", remedy}});
  }
  const Json plan{{"op", op},
                  {"gpu", device.name},
                  {"capability", device.is_cpu() ? Json() : Json(hardware::to_string(device.capability))},
                  {"sms", device.sms},
                  {"rehearsed_on", hardware::version_json(device.rehearsed_on)},
                  {"chosen", chosen ? json_of(*chosen) : Json()},
                  {"rejected", rejections}};
  // A reason may quote a path or a compiler's log, which need not be UTF-8.
  return plan.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace warpfit
