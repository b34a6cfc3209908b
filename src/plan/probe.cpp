#include "plan/probe.hpp"

#include <fmt/format.h>

#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "plan/images.hpp"
#include "plan/private_stream.hpp"

namespace warpfit::planning {
namespace {

using hardware::check;

Verdict run_on(Sample& sample, const PrivateStream& stream, const Option& option,
               std::span<const jit::Kernel> kernels) {
  try {
    const std::optional<std::string> fault = sample.fault_of(*option.configuration, kernels);
    return fault ? Verdict{Outcome::wrong, "it computes wrong values: " + *fault} : Verdict{Outcome::passed};
  } catch (const std::exception& error) {
    // A fault is the only error that lasts.
    if (stream.finish() != CUDA_SUCCESS) return {Outcome::crashed, fmt::format("it crashed: {}", error.what())};
    const auto* ours = dynamic_cast<const Error*>(&error);
    const bool declined = ours != nullptr && ours->kind() == ErrorKind::unsupported;
    return declined ? Verdict{Outcome::unchecked, error.what()} : verdict_from(error);
  }
}

/// Threads that need the same images wait for one probe.
std::unique_lock<std::mutex> take_turn(const std::vector<std::string>& hashes) {
  static auto& turns = *new hardware::OncePerKey<std::vector<std::string>, std::unique_ptr<std::mutex>>;
  return std::unique_lock(*turns.get(hashes, [] { return std::make_unique<std::mutex>(); }));
}

}  // namespace

Verdict verdict_from(const std::exception& error) {
  // The driver, our scratch memory and PyTorch's allocator all use these words.
  const bool is_out_of_memory = std::string_view(error.what()).find("out of memory") != std::string_view::npos ||
                                dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return {is_out_of_memory ? Outcome::unchecked : Outcome::error, error.what()};
}

Verdict probe(const Request& request, const Option& option, std::span<const jit::Kernel> kernels, int ordinal) {
  try {
    const PrivateStream stream(ordinal);
    const std::unique_ptr<Sample> sample = request.sample(SampleSize::probe, ordinal, stream.get());
    // So that neither an earlier fault nor another probe's is blamed on these kernels.
    static std::mutex one_at_a_time;
    const std::scoped_lock lock(one_at_a_time);
    check(stream.finish(), "making the sample");
    return run_on(*sample, stream, option, kernels);
  } catch (const std::exception& error) {
    return {Outcome::unchecked, error.what()};
  }
}

CheckedKernels load_checked(const Request& request, const Option& option, int ordinal) {
  const std::vector<std::string> hashes = fetch_images(request, option);
  if (hashes.empty()) return {load_kernels(option, ordinal)};

  const Site site = site_of(Device::at(ordinal));
  const std::unique_lock turn = take_turn(hashes);
  const std::optional<Verdict> known = find_verdict(hashes, site);
  if (known && known->condemns()) throw Error(ErrorKind::runtime, known->reason);
  // The plan may have been made for another GPU of the same capability.
  if (option.choice.evidence == Evidence::compiled && !(known && known->by_selftest)) {
    throw Error(ErrorKind::runtime, fmt::format("`warpfit selftest` has not passed it on {}", site.gpu));
  }
  CheckedKernels checked{load_kernels(option, ordinal)};
  if (known || !request.sample || option.choice.image == ImageKind::built_in) return checked;

  Verdict verdict = probe(request, option, checked.kernels, ordinal);
  verdict.kernel = kernel_in_words(request, option);
  record_verdict(hashes, site, verdict);
  if (verdict.outcome == Outcome::crashed) {
    throw Crash(
        fmt::format("{} failed its first-use check: {}. This process has lost the GPU; one that shares its "
                    "cache folder will not use that image",
                    verdict.kernel, verdict.reason));
  }
  if (verdict.outcome == Outcome::unchecked) {
    checked.why_unchecked = std::move(verdict.reason);
  } else if (verdict.outcome != Outcome::passed) {
    throw Error(ErrorKind::runtime, verdict.reason);
  }
  return checked;
}

}  // namespace warpfit::planning
