#include <nlohmann/json.hpp>

#include "hardware/architecture.hpp"
#include "hardware/version_json.hpp"
#include "ops/model/estimate.hpp"

namespace warpfit::ops::model {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const Estimate& estimate) {
  const Device& device = estimate.device;
  Json fixes = Json::array();
  for (const Fix& fix : estimate.fixes) fixes.push_back({{"problem", fix.problem}, {"remedy", fix.remedy}});
  return {{"gpu", device.name},
          {"capability", hardware::version_json(device.is_cpu() ? std::nullopt : std::optional{device.capability})},
          {"sms", device.sms},
          {"estimated_us", estimate.total_us ? Json(*estimate.total_us) : Json()},
          {"memory_bytes", device.memory_bytes},
          {"weights_fit", estimate.weights_fit},
          {"fits", estimate.fits},
          {"flash_attention", estimate.flash_attention},
          {"attention", estimate.attention},
          {"fixes", fixes}};
}

Json json_of(const PlannedStep& step, const Device& device) {
  Json plan = step.decision ? Json::parse(step.decision->json()) : Json{{"gpu", device.name}};
  if (step.decision) plan["work"] = Json::parse(step.work);
  plan["estimated_total_us"] = step.total_us;
  return plan;
}

}  // namespace

std::string ModelExplanation::json() const {
  const std::optional<Format> format = model.quantization.format();
  Json answer{{"op", "model"},
              {"problem", problem()},
              {"nvrtc", hardware::version_json(toolchain.nvrtc)},
              {"driver", hardware::version_json(toolchain.driver)},
              {"model_type", model.type},
              {"head", name_of(model.head)},
              {"batch", use.batch},
              {"seq", use.seq},
              {"dtype", name_of(use.dtype)},
              {"format", format ? Json(ops::parts_of(*format).name) : Json()},
              {"step", name_of(use.pass)},
              {"parameters", weights.parameters},
              {"weight_bytes", weights.bytes},
              {"state_bytes", state_bytes},
              {"notes", model.notes},
              {"plans", Json::array()},
              {"steps", Json::array()},
              {"unplanned", Json::array()}};
  for (const Estimate& estimate : estimates) answer["plans"].push_back(json_of(estimate));
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Json step{{"name", steps[i].name}, {"problem", steps[i].problem}, {"calls", steps[i].calls}};
    if (const auto& decision = estimates.front().steps[i].decision) step["op"] = decision->op;
    for (const Estimate& estimate : estimates) step["plans"].push_back(json_of(estimate.steps[i], estimate.device));
    answer[steps[i].job ? "steps" : "unplanned"].push_back(step);
  }
  return answer.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace warpfit::ops::model
