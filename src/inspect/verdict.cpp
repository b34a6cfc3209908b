#include "inspect/verdict.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "hardware/architecture.hpp"
#include "inspect/demangle.hpp"

namespace warpfit::inspecting {
namespace {

using hardware::BinaryTarget;
using hardware::CodeForm;
using hardware::Reach;
using Targets = std::set<BinaryTarget>;

/// A library that chooses kernels by architecture never calls the rest.
constexpr const char* kUnlessUnused = ", unless these kernels are meant for other GPUs";

std::vector<std::string> names_of(const Targets& targets) {
  std::vector<std::string> names;
  for (const CodeForm form : {CodeForm::cubin, CodeForm::ptx, CodeForm::lto}) {
    for (const BinaryTarget& target : targets) {
      if (target.form == form) names.push_back(target.name());
    }
  }
  return names;
}

std::string in_words(const Targets& targets) { return fmt::to_string(fmt::join(names_of(targets), ", ")); }

std::string rebuild_for(const BinaryTarget& cubin) {
  const BinaryTarget ptx{CodeForm::ptx, cubin.number, cubin.reach};
  return fmt::format("rebuild for {0}: -gencode arch={1},code={0}", cubin.name(), ptx.name());
}

/// What one fate of some of a file's kernels means.
struct Finding {
  Compatibility verdict;
  std::string reason;
  std::string remedy;
};

class Judge {
 public:
  Judge(const Targets& present, const Tally& tally, const Device& gpu, std::optional<Version> driver)
      : present_(&present), tally_(&tally), gpu_(&gpu), driver_(driver) {}

  /// `kernels` is such as "2 of 7 kernels".
  [[nodiscard]] Finding finding(Fate fate, const std::string& kernels) const {
    const Targets& used = tally_->targets.at(fate);
    const std::string capability = hardware::to_string(gpu_->capability);
    const bool is_specialised =
        std::ranges::any_of(*present_, [](auto target) { return target.reach != Reach::plain; });
    const std::string rebuild = rebuild_for(hardware::target_to_build(*gpu_, is_specialised));
    switch (fate) {
      case Fate::missing:
        return {
            Compatibility::partial,
            fmt::format("no image for capability {} in {}; the file has {}", capability, kernels, in_words(*present_)),
            tally_->kernels.contains(Fate::native) ? rebuild + kUnlessUnused : rebuild};
      case Fate::too_new:
        return too_new(used, kernels, rebuild);
      case Fate::stub:
        return {Compatibility::stub,
                fmt::format("{} compiled to an assert or an error message in {}", kernels, in_words(used)),
                stub_remedy(used)};
      case Fate::unlinked:
        return {Compatibility::uncertain,
                fmt::format("only LTO IR fits {}, and the driver does not load that", kernels),
                "link it with nvcc -dlto or nvJitLink, and inspect the result"};
      case Fate::disputed:
        return {
            Compatibility::uncertain,
            fmt::format("only {} could serve {}, and reports conflict on whether a Tegra chip ({}) runs another chip's "
                        "cubins",
                        in_words(used), kernels, capability),
            rebuild};
      case Fate::jit:
        return {Compatibility::jit,
                fmt::format("the driver compiles {} from PTX ({}) at first use", kernels, in_words(used)),
                "to start sooner, " + rebuild};
      case Fate::native:
        break;
    }
    return {Compatibility::runs, fmt::format("native code ({}) for {}", in_words(used), kernels), ""};
  }

 private:
  [[nodiscard]] Finding too_new(const Targets& used, const std::string& kernels, const std::string& rebuild) const {
    const std::string needed = hardware::to_string(tally_->driver_needed);
    const Version driver = driver_.value_or(Version{});
    const bool is_ptx = used.rbegin()->form == CodeForm::ptx;
    std::string remedy = fmt::format("update the driver to CUDA {}, or use a build from toolkit {} or older", needed,
                                     hardware::to_string(driver));
    if (is_ptx && driver.major == tally_->driver_needed.major) remedy += ", or " + rebuild;
    return {Compatibility::partial,
            fmt::format("a CUDA {} driver cannot load the {} ({}) of {}, from toolkit {}", hardware::to_string(driver),
                        is_ptx ? "PTX" : "cubins", in_words(used), kernels,
                        is_ptx ? needed : std::to_string(tally_->driver_needed.major)),
            remedy};
  }

  [[nodiscard]] std::string stub_remedy(const Targets& used) const {
    const BinaryTarget best = hardware::target_to_build(*gpu_, true);
    if (!used.contains(best)) {
      return rebuild_for(best) + (used.rbegin()->reach == Reach::plain
                                      ? kUnlessUnused
                                      : ", in place of a target that the source does not know");
    }
    return fmt::format("no build flag helps, since the source has no code for {}: use other kernels on this GPU",
                       best.name());
  }

  const Targets* present_;
  const Tally* tally_;
  const Device* gpu_;
  std::optional<Version> driver_;
};

void add_sentence(std::string& text, const std::string& sentence) {
  if (text.find(sentence) == std::string::npos) text += (text.empty() ? "" : "; ") + sentence;
}

std::string some_of(std::size_t count, std::size_t total, std::string_view noun) {
  if (total == 1) return fmt::format("the only {}", noun);
  return count == total ? fmt::format("all {} {}s", total, noun) : fmt::format("{} of {} {}s", count, total, noun);
}

}  // namespace

FileVerdict judge_file(const Binary& binary, const Tally& tally, const Device& gpu, const InspectOptions& options) {
  Targets present;
  for (const Module& module : binary.modules) {
    for (const Image& image : module.images) present.insert(image.target);
  }
  FileVerdict file{.path = binary.path, .images = names_of(present)};
  for (const auto& [fate, kernels] : tally.kernels) file.total += kernels.size();

  const Judge judge(present, tally, gpu, options.driver);
  for (const Fate fate :
       {Fate::stub, Fate::too_new, Fate::missing, Fate::unlinked, Fate::disputed, Fate::jit, Fate::native}) {
    const auto found = tally.kernels.find(fate);
    if (found == tally.kernels.end()) continue;
    const std::vector<std::string_view>& kernels = found->second;
    const Finding finding = judge.finding(fate, some_of(kernels.size(), file.total, "kernel"));
    if (file.reason.empty()) file.remedy = finding.remedy;
    file.verdict = std::max(file.verdict, finding.verdict);
    add_sentence(file.reason, finding.reason);
    if (fate > Fate::stub) continue;
    (fate == Fate::stub ? file.stubbed : file.missing) += kernels.size();
    for (const std::string_view kernel : kernels) {
      if (file.kernels.size() < options.most_kernels) file.kernels.push_back(demangle(std::string(kernel)));
    }
  }
  if (file.missing == file.total) file.verdict = Compatibility::fails;
  return file;
}

void judge_overall(GpuVerdict& overall) {
  const std::vector<FileVerdict>& files = overall.files;
  const auto count = [&](Compatibility verdict) {
    return static_cast<std::size_t>(std::ranges::count(files, verdict, &FileVerdict::verdict));
  };
  const FileVerdict* worst = &*std::ranges::max_element(files, {}, &FileVerdict::verdict);
  overall.verdict = worst->verdict;
  if (worst->verdict == Compatibility::fails && count(Compatibility::fails) < files.size()) {
    const auto stub = std::ranges::find(files, Compatibility::stub, &FileVerdict::verdict);
    overall.verdict = stub == files.end() ? Compatibility::partial : Compatibility::stub;
    if (stub != files.end()) worst = &*stub;
  }
  overall.remedy = worst->remedy;
  if (files.size() == 1) {
    overall.reason = worst->reason;
  } else if (overall.verdict == Compatibility::runs) {
    overall.reason = fmt::format("native code for every kernel in {} files", files.size());
  } else {
    const std::size_t others = files.size() - count(Compatibility::runs) - 1;
    overall.reason = fmt::format("{}: {}", worst->path, worst->reason);
    if (others > 0)
      overall.reason += fmt::format("; {} other {} short too", others, others == 1 ? "file falls" : "files fall");
  }
}

}  // namespace warpfit::inspecting
