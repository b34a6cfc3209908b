#include "plan/images.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "hardware/once.hpp"
#include "jit/bundle.hpp"
#include "jit/digest.hpp"
#include "jit/disk_cache.hpp"
#include "jit/embedded.hpp"
#include "jit/image.hpp"
#include "jit/parallel.hpp"
#include "warpfit/error.hpp"

namespace warpfit::planning {
namespace {

/// It lives as long as the process.
const std::string& image_of(const Option& option, const jit::Source& source, std::size_t index) {
  if (option.choice.image == ImageKind::bundled) return option.bundled.at(index)->bytes();
  return *jit::image_for(source, {option.choice.target.value_or("")});
}

const std::string& hash_of(std::string_view image) {
  static auto& hashes = *new hardware::OncePerKey<const void*, std::string>;
  return hashes.get(static_cast<const void*>(image.begin()), [&] { return jit::digest(std::array{image}); });
}

/// One built-in image holds many kernels, so the configuration's name is part of this.
std::string built_in_hash(const Request& request, const Choice& choice) {
  std::vector<std::string_view> parts{request.op, choice.family, choice.config};
  for (const jit::BuiltInImage& image : jit::built_in_images()) {
    if (image.target == choice.target) parts.emplace_back(hash_of(image.bytes));
  }
  return jit::digest(parts);
}

}  // namespace

std::string kernel_in_words(const Request& request, const Option& option) {
  const Choice& choice = option.choice;
  return fmt::format("{} on {} ({}){}{}", request.op, choice.family, choice.config,
                     choice.target ? " for " + *choice.target : "", choice.bundle ? " from " + *choice.bundle : "");
}

std::vector<std::string> fetch_images(const Request& request, const Option& option) {
  if (option.choice.image == ImageKind::built_in) return {built_in_hash(request, option.choice)};
  if (std::vector<std::string_view> images = option.configuration->prebuilt_images(); !images.empty()) {
    for (std::string_view& image : images) image = hash_of(image);
    return {jit::digest(images)};
  }
  const std::vector<jit::Source> sources = option.configuration->sources();
  std::vector<std::string> hashes(sources.size());
  const auto fetch = [&](std::size_t i) { hashes[i] = hash_of(image_of(option, sources[i], i)); };
  if (sources.size() > 1 && option.choice.image == ImageKind::compiled && !is_cached(option)) {
    jit::in_parallel(sources.size(), fetch);
  } else {
    for (std::size_t i = 0; i < sources.size(); ++i) fetch(i);
  }
  return hashes;
}

std::vector<jit::Kernel> load_kernels(const Option& option, int ordinal) {
  std::vector<jit::Kernel> kernels;
  for (const jit::Source& source : option.configuration->sources()) {
    kernels.push_back(jit::Kernel::load(image_of(option, source, kernels.size()), source.entry, ordinal));
  }
  for (const jit::Kernel& kernel : option.configuration->load_prebuilt(ordinal)) kernels.push_back(kernel);
  return kernels;
}

std::optional<Verdict> verdict_on(const Request& request, const Option& option) {
  if (option.choice.image == ImageKind::none && option.configuration->prebuilt_images().empty()) return std::nullopt;
  if (option.choice.image == ImageKind::compiled && !(has_installed_compiler(request) && is_cached(option))) return {};
  try {
    return find_verdict(fetch_images(request, option), site_of(request.device));
  } catch (const Error&) {
    return std::nullopt;  // Loading it will say what is wrong.
  }
}

bool is_cached(const Option& option) {
  const jit::DiskCache disk;
  return std::ranges::all_of(option.configuration->sources(), [&](const jit::Source& source) {
    return disk.holds(jit::image_key(source, {option.choice.target.value_or("")}));
  });
}

bool has_installed_compiler(const Request& request) {
  return request.toolchain.nvrtc && request.toolchain.nvrtc == Toolchain::installed().nvrtc;
}

}  // namespace warpfit::planning
