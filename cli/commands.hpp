#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "ops/attention/describe.hpp"
#include "ops/linear/describe.hpp"
#include "ops/model/steps.hpp"
#include "ops/moe/describe.hpp"
#include "ops/work.hpp"

namespace warpfit::cli {

using Json = nlohmann::ordered_json;

/// OP SHAPE
using Shape = std::variant<ops::LinearShape, ops::GroupedShape, ops::MoeShape, ops::AttentionShape>;

/// What a command has to say, to a person and to a program.
struct Answer {
  std::string text;
  Json json;
  bool fine = true;  ///< False when the answer is no, or a check failed.
};

[[nodiscard]] Answer examine_machine();

[[nodiscard]] Answer list_gpus();
[[nodiscard]] Answer describe_gpu(const std::string& name);

[[nodiscard]] ops::Explanation explanation_of(const Shape& shape, const ops::Machines& machines);
[[nodiscard]] Answer explain(const Shape& shape, const ops::Machines& machines);
[[nodiscard]] Answer explain_model(const ops::model::Model& model, const ops::model::Asked& asked,
                                   const ops::Machines& machines);
[[nodiscard]] std::string software_of(const Toolchain& toolchain);
/// A line for each plan of each explanation.
[[nodiscard]] std::string plans_table(std::span<const ops::Explanation> explanations);

/// These three hold the work to `sms` SMs.
[[nodiscard]] Answer run(const Shape& shape, std::optional<int> sms);
[[nodiscard]] Answer run_founding_cases(std::optional<int> sms);
[[nodiscard]] Answer tune(std::span<const ops::Job> jobs, std::optional<int> sms,
                          const std::optional<std::string>& file);

[[nodiscard]] Answer precompile(std::span<const ops::Job> jobs, const ops::Machines& machines,
                                const std::string& bundle);

[[nodiscard]] Answer show_cache();
[[nodiscard]] Answer empty_cache();

}  // namespace warpfit::cli
