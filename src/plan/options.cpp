#include "plan/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "hardware/architecture.hpp"
#include "jit/bundle.hpp"
#include "jit/kernel.hpp"
#include "jit/nvrtc.hpp"
#include "plan/images.hpp"

namespace warpfit::planning {
namespace {

using hardware::Refusal;
using hardware::Target;

/// Why the family is not even asked about the problem.
std::optional<Refusal> exclusion(const Contender& family, const Request& request) {
  const Device& device = request.device;
  if (device.is_cpu() && family.origin != Origin::host) {
    return Refusal{"the tensors are in host memory", "move them to a GPU"};
  }
  if (!device.is_cpu() && family.origin == Origin::host) {
    return Refusal{"the tensors are on a GPU", "move them to host memory"};
  }
  if (const FeatureSet missing = family.needs.without(device.features); !missing.empty()) {
    return Refusal{fmt::format("{} lacks {}", device.name, fmt::join(missing.names(), ", ")),
                   "use a GPU with those features; `warpfit gpus` lists them"};
  }
  if (device.rehearsed_on && family.origin == Origin::vendor) {
    return Refusal{"left out of a rehearsal, where it would run the stand-in GPU's code", "none needed"};
  }
  if (family.exempt) return std::nullopt;
  const FamilySet bit = family_named(family.name);
  if ((request.switches.disabled & bit) != 0) {
    return Refusal{"disabled by WARPFIT_DISABLE", "take it out of that variable"};
  }
  if ((request.switches.allowed & bit) == 0) return Refusal{"left out by only()", "name it there"};
  return std::nullopt;
}

Evidence evidence_for(Origin origin, const Summary& summary, const Device& device) {
  if (origin == Origin::vendor) return Evidence::vendor;
  if (summary.never_run) return Evidence::compiled;
  return origin == Origin::host || hardware::has_run_on(device) ? Evidence::proven : Evidence::rehearsed;
}

/// A portable family that leaves the chip's widest tensor cores idle is seldom the one that was tuned for it.
Tier tier_for(const Contender& family, Evidence evidence, const Request& request) {
  if (family.origin == Origin::vendor) return Tier::vendor;
  if (family.origin == Origin::built_in) return Tier::built_in;
  if (family.origin == Origin::in_module && evidence == Evidence::compiled) return Tier::unlocked;
  const FeatureSet idle = request.device.features.within({Feature::wgmma, Feature::tcgen05}).without(family.needs);
  const bool is_timed = evidence == Evidence::proven && (idle.empty() || request.portable_is_timed);
  return family.origin == Origin::compiled_at_run_time && is_timed ? Tier::proven : Tier::rest;
}

Option option_for(const Contender& family, const std::shared_ptr<const Configuration>& configuration,
                  const Request& request) {
  Summary summary = configuration->summary();
  const Evidence evidence = evidence_for(family.origin, summary, request.device);
  Option option{configuration,
                tier_for(family, evidence, request),
                {.family = std::string(family.name),
                 .config = std::move(summary.config),
                 .shared_bytes = summary.shared_bytes,
                 .threads = summary.threads,
                 .evidence = evidence,
                 .estimated_us = summary.estimated_us,
                 .notes = std::move(summary.notes)}};
  for (const Measurement& measured : request.measured) {
    if (measured.family != family.name || measured.config != option.choice.config) continue;
    option.tier = Tier::measured;
    option.choice.measured_us = measured.us;
  }
  return option;
}

/// The configurations that fit, with no code yet. `target` is null if none can be had.
Stock offered(const Contender& family, const Request& request, const Target* target) {
  const Device& device = request.device;
  const bool is_narrowed = target != nullptr && family.origin == Origin::compiled_at_run_time;
  auto offer = family.offer(is_narrowed ? hardware::seen_through(*target, device) : device);
  if (auto* refusal = std::get_if<Refusal>(&offer)) return {.trouble = std::move(*refusal)};
  Stock stock;
  for (const auto& configuration : std::get<Configurations>(offer)) {
    Option option = option_for(family, configuration, request);
    if (target != nullptr) option.choice.target = target->name;
    if (option.choice.shared_bytes <= device.shared_bytes_per_block) stock.wanted.push_back(std::move(option));
  }
  if (stock.wanted.empty()) {
    stock.trouble = {fmt::format("no configuration fits {} bytes of shared memory", device.shared_bytes_per_block),
                     "use a GPU with more"};
  }
  return stock;
}

/// `bundle` is empty for the compiler.
bool has_failed(const Contender& family, const std::optional<std::string>& bundle) {
  return std::ranges::count(family.failed_images, bundle, &FailedImage::bundle) > 0;
}

/// Gives the option the bundle's images, if it has one that `suits` for each source.
template <class Suits>
bool supply(Option& option, std::span<const jit::Source> sources, const std::string& bundle, const Suits& suits) {
  std::vector<const jit::BundledImage*> images;
  for (const jit::Source& source : sources) {
    const auto held = jit::Bundles::loaded().find_all(source, {option.choice.target.value_or("")});
    const auto found = std::ranges::find_if(held, [&](const auto& it) { return it.bundle() == bundle && suits(it); });
    if (found == held.end()) return false;
    images.push_back(&*found);
  }
  option.bundled = std::move(images);
  option.choice.image = ImageKind::bundled;
  option.choice.bundle = bundle;
  return true;
}

void add_note(std::vector<Option>& options, const std::string& note) {
  for (Option& option : options) option.choice.notes.push_back(note);
}

void note_skipped_bundles(Option& option) {
  for (const auto& [reason, remedy] : jit::Bundles::loaded().skipped()) {
    option.choice.notes.push_back(fmt::format("{}; {}", reason, remedy));
  }
}

/// Names the compiler if it cannot serve the GPU's best target.
std::optional<std::string> older_target_note(const Contender& family, const Request& request, const Target& target) {
  const Target best = hardware::all_targets(request.device, family.needs).front();
  if (target == best || !request.toolchain.nvrtc) return std::nullopt;
  const Version nvrtc = *request.toolchain.nvrtc;
  const FeatureSet hidden = hardware::seen_through(best, request.device)
                                .features.without(hardware::seen_through(target, request.device).features);
  return fmt::format("NVRTC {} does not write {}{}, so this is built for {}{}", hardware::to_string(nvrtc), best.name,
                     hardware::driver_loads(request.toolchain, nvrtc, best) ? "" : " that this driver loads",
                     target.name, hidden.empty() ? "" : fmt::format(", without {}", fmt::join(hidden.names(), ", ")));
}

void add_trouble(std::optional<Refusal>& trouble, const Refusal& more) {
  if (!trouble) {
    trouble = more;
    return;
  }
  trouble->reason += "; " + more.reason;
  if (trouble->remedy.find(more.remedy) == std::string::npos) trouble->remedy += "; or " + more.remedy;
}

/// The configuration that failed is the one to run, if its code can be had elsewhere.
void keep_failed_configuration(const Contender& family, std::vector<Option>& options) {
  if (family.failed_images.empty()) return;
  const auto is_another = [&](const Option& it) { return it.choice.config != family.failed_images.front().config; };
  if (!std::ranges::all_of(options, is_another)) std::erase_if(options, is_another);
}

Stock compiled_stock(const Contender& family, const Request& request) {
  const auto chosen = hardware::choose_target(request.device, request.toolchain, family.needs);
  const Target* target = std::get_if<Target>(&chosen);
  Stock stock = offered(family, request, target);
  if (stock.trouble) return stock;
  for (const FailedImage& failed : family.failed_images) add_trouble(stock.trouble, failed.why);

  if (target != nullptr && !has_failed(family, std::nullopt)) {
    stock.available = stock.wanted;
    for (Option& option : stock.available) option.choice.image = ImageKind::compiled;
    if (const auto note = older_target_note(family, request, *target)) add_note(stock.available, *note);
  } else {
    stock.available = bundled_options(family, request);
    for (Option& option : stock.available) note_skipped_bundles(option);
  }
  keep_failed_configuration(family, stock.available);

  const Refusal* no_compiler = std::get_if<Refusal>(&chosen);
  if (!stock.available.empty()) {
    if (no_compiler) add_note(stock.available, fmt::format("only bundled images can run: {}", no_compiler->reason));
    return stock;
  }
  if (no_compiler) add_trouble(stock.trouble, *no_compiler);
  add_trouble(stock.trouble, {fmt::format("no {}bundle has an image for this call",
                                          family.failed_images.size() > (no_compiler ? 0 : 1) ? "other " : ""),
                              "make one with `warpfit precompile` and name it in WARPFIT_BUNDLE"});
  for (const Refusal& skipped : jit::Bundles::loaded().skipped()) add_trouble(stock.trouble, skipped);
  return stock;
}

Stock module_stock(const Contender& family, const Request& request) {
  Stock stock = offered(family, request, nullptr);
  for (Option& option : stock.wanted) {
    const auto [target, compiler] = option.configuration->summary().build.value_or(ModuleBuild{});
    if (!hardware::driver_loads(request.toolchain, compiler, target)) {
      return {.trouble = Refusal{fmt::format("its module was built with CUDA {}, which this driver cannot load",
                                             hardware::to_string(compiler)),
                                 "update the driver, or build the module with an older toolkit"}};
    }
    option.choice.target = target.name;
    option.choice.image = ImageKind::in_module;
  }
  stock.available = stock.wanted;
  return stock;
}

Stock prebuilt_stock(const Contender& family, const Request& request) {
  if (family.origin == Origin::in_module) return module_stock(family, request);
  if (family.origin != Origin::built_in) {
    Stock stock = offered(family, request, nullptr);
    stock.available = stock.wanted;
    return stock;
  }
  const auto chosen = jit::built_in_target(request.device, request.toolchain);
  Stock stock = offered(family, request, std::get_if<Target>(&chosen));
  if (stock.trouble) return stock;
  if (const auto* refusal = std::get_if<Refusal>(&chosen)) return {.wanted = stock.wanted, .trouble = *refusal};
  stock.available = stock.wanted;
  for (Option& option : stock.available) option.choice.image = ImageKind::built_in;
  return stock;
}

}  // namespace

Stock stock_of(const Contender& family, const Request& request) {
  if (auto excluded = exclusion(family, request)) return {.trouble = std::move(excluded)};
  Stock stock =
      family.origin == Origin::compiled_at_run_time ? compiled_stock(family, request) : prebuilt_stock(family, request);
  if (family.failure) return {.wanted = std::move(stock.wanted), .trouble = family.failure};
  return stock;
}

std::vector<Option> bundled_options(const Contender& family, const Request& request) {
  std::vector<Option> options;
  for (const jit::BundleInfo& bundle : jit::Bundles::loaded().opened()) {
    if (has_failed(family, bundle.name)) continue;
    const std::size_t before = options.size();
    for (const Target& target : hardware::all_targets(request.device, family.needs)) {
      if (options.size() > before || std::ranges::count(bundle.targets, target) == 0) continue;
      const auto loads = [&](const jit::BundledImage& image) {
        return hardware::driver_loads(request.toolchain, image.compiler(), target);
      };
      for (Option& option : offered(family, request, &target).wanted) {
        if (supply(option, option.configuration->sources(), bundle.name, loads)) options.push_back(std::move(option));
      }
    }
  }
  return options;
}

void take_from_bundle(const Request& request, Option& option) {
  // With a warm cache no bundle is even opened.
  if (option.choice.image != ImageKind::compiled || !has_installed_compiler(request) || is_cached(option)) return;
  const Contender& family = *std::ranges::find(request.contenders, option.choice.family, &Contender::name);
  const std::vector<jit::Source> sources = option.configuration->sources();
  const std::string fingerprint = jit::compiler_fingerprint({option.choice.target.value_or("")});
  const auto is_twin = [&](const jit::BundledImage& image) { return image.fingerprint() == fingerprint; };
  note_skipped_bundles(option);
  for (const jit::BundleInfo& bundle : jit::Bundles::loaded().opened()) {
    if (!has_failed(family, bundle.name) && supply(option, sources, bundle.name, is_twin)) return;
  }
}

}  // namespace warpfit::planning
