#include "inspect/survey.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <mutex>
#include <thread>

#include "inspect/image_reader.hpp"

namespace warpfit::inspecting {
namespace {

using hardware::BinaryTarget;
using hardware::CodeForm;
using hardware::Fit;

/// Each holds one expanded image.
constexpr unsigned kMostThreads = 4;

/// For each target in a file, its fit on each GPU.
using Fits = std::map<BinaryTarget, std::vector<Fit>>;

Fits fits_of(const Binary& binary, std::span<const Device> gpus) {
  Fits fits;
  for (const Module& module : binary.modules) {
    for (const Image& image : module.images) {
      const auto [entry, is_new] = fits.try_emplace(image.target);
      if (!is_new) continue;
      for (const Device& gpu : gpus) entry->second.push_back(hardware::fit_of(image.target, gpu));
    }
  }
  return fits;
}

struct Choice {
  const Image* image;
  Fate fate;
};

/// One module, whose images are read only when they are needed.
class Candidates {
 public:
  Candidates(const Module& module, ImageReader& reader) : module_(&module), reader_(&reader) {}

  const Contents& contents(const Image* image) {
    const auto [entry, is_new] = read_.try_emplace(image);
    if (!is_new) return entry->second;
    try {
      entry->second = reader_->read(*image);
    } catch (const BadFile&) {
      // A library may keep its own data in any form, and decode it before the driver sees it.
      if (!module_->embedded) throw;
    }
    if (image->target.form == CodeForm::lto) entry->second.kernels = {{"(LTO IR, whose kernels cannot be read)"}};
    return entry->second;
  }

  /// Where nothing fits, the image only supplies the names.
  Choice choose(const Fits& fits, std::size_t gpu, std::optional<Version> driver) {
    std::vector<const Image*> images;
    images.reserve(module_->images.size());
    for (const Image& image : module_->images) images.push_back(&image);
    const auto rank = [&](const Image* image) {
      return std::tuple(image->target.form != CodeForm::lto, fits.at(image->target)[gpu], image->target);
    };
    std::ranges::stable_sort(images, std::greater{}, rank);
    std::optional<Choice> too_new;
    for (const Image* image : images) {
      const Fit fit = fits.at(image->target)[gpu];
      if (fit == Fit::none) continue;
      if (image->target.form == CodeForm::lto) return {images.front(), Fate::unlinked};
      const std::optional<Version> toolkit = contents(image).toolkit;
      if (!toolkit || hardware::driver_loads({.driver = driver}, *toolkit, {image->target.name()})) {
        return {image, fit == Fit::native ? Fate::native : (fit == Fit::jit ? Fate::jit : Fate::disputed)};
      }
      if (!too_new) too_new = {image, Fate::too_new};
    }
    return too_new.value_or(Choice{images.front(), Fate::missing});
  }

 private:
  const Module* module_;
  ImageReader* reader_;
  std::map<const Image*, Contents> read_;
};

void record(Survey& found, std::size_t gpu, const Choice& choice, const Contents& contents) {
  Tally& tally = found.tallies[gpu];
  const BinaryTarget& target = choice.image->target;
  for (const Kernel& kernel : contents.kernels) {
    const Fate fate = kernel.is_stub && choice.fate > Fate::stub ? Fate::stub : choice.fate;
    // A library may hold a kernel in several modules, one for each architecture.
    Fate& best = found.fates.try_emplace(kernel.name, found.tallies.size(), Fate::missing).first->second[gpu];
    best = std::max(best, fate);
    tally.targets[fate].insert(target);
    if (fate != Fate::too_new) continue;
    const Version toolkit = contents.toolkit.value_or(Version{});
    tally.driver_needed =
        std::max(tally.driver_needed, target.form == CodeForm::ptx ? toolkit : Version{toolkit.major, 0});
  }
}

}  // namespace

Survey survey(const Binary& binary, const InspectOptions& options) {
  const Fits fits = fits_of(binary, options.gpus);
  const std::size_t count = binary.modules.size();
  Survey found{.tallies = std::vector<Tally>(options.gpus.size())};
  std::mutex recording;
  std::atomic<std::size_t> next = 0;
  const auto work = [&](bool reports) {
    try {
      ImageReader reader(*binary.expansion);
      for (std::size_t index = next++; index < count; index = next++) {
        if (reports) options.progress(fmt::format("{}% of {}", 100 * index / count, binary.path));
        Candidates candidates(binary.modules[index], reader);
        for (std::size_t gpu = 0; gpu < options.gpus.size(); ++gpu) {
          const Choice choice = candidates.choose(fits, gpu, options.driver);
          const Contents& contents = candidates.contents(choice.image);
          const std::scoped_lock lock(recording);
          record(found, gpu, choice, contents);
        }
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  const auto threads = std::min<std::size_t>({count, std::thread::hardware_concurrency(), kMostThreads});
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, work, false));
  work(true);
  for (std::future<void>& other : others) other.get();

  for (const auto& [name, fates] : found.fates) {
    for (std::size_t gpu = 0; gpu < fates.size(); ++gpu) found.tallies[gpu].kernels[fates[gpu]].push_back(name);
  }
  return found;
}

}  // namespace warpfit::inspecting
