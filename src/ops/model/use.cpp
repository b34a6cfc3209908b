#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ops/linear/describe.hpp"
#include "ops/model/steps.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::model {
namespace {

constexpr auto kPassNames = std::to_array<std::string_view>({"forward", "prefill", "decode", "train"});
constexpr std::int64_t kUsualLength = 512;

[[noreturn]] void refuse(const std::string& why) { throw Error(ErrorKind::bad_value, why); }

Pass pass_named(const std::string& name) {
  const auto* found = std::ranges::find(kPassNames, folded(name));
  if (found == kPassNames.end())
    refuse(fmt::format("step is '{:.40}'; expected forward, prefill, decode or train", name));
  return static_cast<Pass>(found - kPassNames.begin());
}

}  // namespace

std::string_view name_of(Pass pass) { return kPassNames.at(static_cast<std::size_t>(pass)); }

Use use_of(const Model& model, const Asked& asked) {
  const bool is_image = model.lineage == Lineage::vit;
  const Use use{.batch = asked.batch.value_or(1),
                .seq = asked.seq.value_or(is_image ? model.positions : std::min(model.positions, kUsualLength)),
                .dtype = asked.dtype ? dtype_named(*asked.dtype) : model.dtype.value_or(DType::bf16),
                .pass = asked.pass ? pass_named(*asked.pass) : Pass::forward};
  check_size("batch", use.batch);
  check_size("seq", use.seq);
  check_size("batch x seq", use.batch * use.seq);
  if ((model.lineage == Lineage::bert || model.lineage == Lineage::gpt2) && use.seq > model.positions) {
    refuse(
        fmt::format("seq is {}; expected at most {}, the positions that the model embeds", use.seq, model.positions));
  }
  if ((use.pass == Pass::prefill || use.pass == Pass::decode) && !model.causal) {
    refuse(fmt::format("step is {}, but this {} does not generate; expected forward or train", name_of(use.pass),
                       model.type));
  }
  return use;
}

double cache_bytes(const Model& model, const Use& use) {
  if (!model.causal || use.pass == Pass::train) return 0;
  double tokens = 0;
  for (const Layer& layer : model.layers)
    tokens += static_cast<double>(std::min(use.seq, layer.window.value_or(use.seq)));
  const std::int64_t token = model.cached_values() * size_of(use.dtype);
  return static_cast<double>(use.batch) * tokens * static_cast<double>(token);
}

}  // namespace warpfit::ops::model
