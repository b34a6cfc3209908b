#include "plan/precompile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "jit/bundle_file.hpp"
#include "jit/image.hpp"
#include "jit/parallel.hpp"
#include "jit/source_hash.hpp"
#include "warpfit/error.hpp"

namespace warpfit::planning {
namespace {

using hardware::Refusal;
using hardware::Target;

bool compiles_for(const Contender& family, const Device& device) {
  return family.origin == Origin::compiled_at_run_time && family.needs.without(device.features).empty();
}

/// Throws if a family would take the problem with another compiler or driver.
void blame_toolchain(const Request& request) {
  for (const Contender& family : request.contenders) {
    if (!compiles_for(family, request.device) || std::holds_alternative<Refusal>(family.offer(request.device)))
      continue;
    const auto target = hardware::choose_target(request.device, request.toolchain, family.needs);
    if (const auto* refusal = std::get_if<Refusal>(&target)) {
      hardware::throw_refusal(
          {fmt::format("cannot precompile for {}: {}", request.device.name, refusal->reason), refusal->remedy});
    }
  }
}

}  // namespace

void BundleContents::add(const Configuration& configuration, const Target& target) {
  for (const jit::Source& source : configuration.sources()) {
    images_.try_emplace({target.name, jit::SourceHasher::embedded().of(source)}, source);
  }
}

Choice BundleContents::add_best(const Request& request) {
  blame_toolchain(request);
  const Ranking ranking = rank(request);
  const auto best =
      std::ranges::find_if(ranking.options, [](const Option& it) { return it.choice.target.has_value(); });
  if (best == ranking.options.end()) {
    throw Error(
        ErrorKind::unsupported,
        fmt::format(
            "none of our kernels runs {}: {}", request.problem,
            decide(request, ranking, ranking.options.empty() ? nullptr : ranking.options.data()).explanation()));
  }
  add(*best->configuration, {*best->choice.target});
  return best->choice;
}

void BundleContents::add_general(const Contender& family, const Device& device, const Target& target) {
  const auto offer = family.offer(hardware::seen_through(target, device));
  if (std::holds_alternative<Refusal>(offer)) return;
  for (const auto& configuration : std::get<Configurations>(offer)) {
    const Summary summary = configuration->summary();
    if (summary.general && summary.shared_bytes <= device.shared_bytes_per_block) add(*configuration, target);
  }
}

void BundleContents::add_general(const Request& request) {
  for (const Contender& family : request.contenders) {
    if (!compiles_for(family, request.device)) continue;
    const auto target = hardware::choose_target(request.device, request.toolchain, family.needs);
    if (const auto* chosen = std::get_if<Target>(&target)) add_general(family, request.device, *chosen);
  }
}

void BundleContents::add_general(const Request& request, const Target& target) {
  const Device seen = hardware::seen_through(target, request.device);
  for (const Contender& family : request.contenders) {
    if (compiles_for(family, seen)) add_general(family, request.device, target);
  }
}

std::size_t BundleContents::write(const std::filesystem::path& path,
                                  const std::function<void(std::size_t)>& progress) const {
  jit::check_bundle_destination(path);
  const std::vector<decltype(images_)::value_type> wanted(images_.begin(), images_.end());
  std::vector<jit::PackedImage> packed(wanted.size());
  const auto build = [&](std::size_t i) {
    const auto& [key, source] = wanted[i];
    const Target target{key.first};
    const auto image = jit::image_for(source, target);
    packed[i] = jit::pack(source, target, Toolchain::installed().nvrtc.value(), *image);
  };
  jit::in_parallel(wanted.size(), build, progress);
  return jit::write_bundle(path, std::move(packed));
}

}  // namespace warpfit::planning
