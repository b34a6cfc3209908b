#include "plan/ahead.hpp"

#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "jit/image.hpp"
#include "jit/parallel.hpp"
#include "plan/options.hpp"
#include "warpfit/error.hpp"

namespace warpfit::planning {

std::size_t compile_ahead(std::span<const Request> requests) {
  std::map<std::string, std::pair<jit::Source, hardware::Target>> wanted;
  std::mutex mutex;
  jit::in_parallel(requests.size(), [&](std::size_t i) {
    Ranking ranking = rank(requests[i]);
    if (ranking.options.empty()) return;
    Option& best = ranking.options.front();
    take_from_bundle(requests[i], best);
    if (best.choice.image != ImageKind::compiled) return;
    const hardware::Target target{best.choice.target.value_or("")};
    for (const jit::Source& source : best.configuration->sources()) {
      std::string key = jit::image_key(source, target);
      const std::scoped_lock lock(mutex);
      wanted.try_emplace(std::move(key), source, target);
    }
  });

  const std::vector<decltype(wanted)::value_type> images(wanted.begin(), wanted.end());
  jit::in_parallel(images.size(), [&](std::size_t i) {
    const auto& [source, target] = images[i].second;
    try {
      std::ignore = jit::image_for(source, target);
    } catch (const Error&) {
      return;  // The call that needs it tries again, and then falls back.
    }
  });
  return images.size();
}

}  // namespace warpfit::planning
