#include "ops/work.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "jit/files.hpp"
#include "ops/attention/work.hpp"
#include "ops/linear/work.hpp"
#include "ops/norm/problem.hpp"
#include "ops/quantize/work.hpp"
#include "ops/rotary/problem.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kLargestReport = std::size_t{32} << 20;
constexpr int kDeepestReport = 32;

struct Reader {
  std::string_view op;
  Job (*read)(WorkFields& fields, const std::optional<Device>& ran_on);
};

constexpr auto kReaders = std::to_array<Reader>({
    {kLinear, read_linear_job},
    {kGroupedLinear, read_linear_job},
    {"quantize", read_quantize_job},
    {"dequantize", read_dequantize_job},
    {kNormNames[0], read_norm_job},
    {kNormNames[1], read_norm_job},
    {kNormNames[2], read_norm_job},
    {kNormNames[3], read_norm_job},
    {kRotary, read_rotary_job},
    {kAttention, read_attention_job},
    {kAttentionBackward, read_attention_backward_job},
});

[[noreturn]] void refuse(const std::string& why) { throw Error(ErrorKind::bad_value, why); }

void check_version(const Json& report) {
  if (!report.contains("entries") || !report["entries"].is_array()) {
    refuse("it has no list of entries; expected what warpfit.report().save() writes");
  }
  if (!report.contains("version")) {
    refuse(
        "an older warpfit saved it, without the problems' details; run the program and save it again with "
        "warpfit.report().save()");
  }
  const Json& version = report["version"];
  if (!version.is_number_unsigned() || version < 1)
    refuse(fmt::format("version is {:.40}; expected 1", version.dump()));
  if (version > kReportVersion) {
    refuse(fmt::format("it has version {}, from a newer warpfit; this one reads up to version {}", version.dump(),
                       kReportVersion));
  }
}

std::optional<Device> device_of(const Json& entry) {
  if (!entry.contains("capability")) return std::nullopt;
  const Json& capability = entry["capability"];
  return Device::named(capability.is_null() ? "cpu" : capability.get<std::string>());
}

Job job_of(const Json& entry) {
  if (!entry.contains("work") || !entry["work"].is_object()) refuse("it has no work; save the report again");
  const std::string op = entry["work"].at("op").get<std::string>();
  const auto* reader = std::ranges::find(kReaders, op, &Reader::op);
  if (reader == kReaders.end()) refuse(fmt::format("op is '{:.40}', which this warpfit does not have", op));
  WorkFields fields = WorkFields::reading(entry["work"].dump());
  return reader->read(fields, device_of(entry));
}

}  // namespace

std::vector<planning::Request> requests_for(std::span<const Job> jobs, const Device& device, const Toolchain& toolchain,
                                            Sizes sizes) {
  std::vector<planning::Request> requests;
  std::set<std::string> seen;
  for (const Job& job : jobs) {
    for (planning::Request& request : job(device, toolchain, sizes)) {
      if (seen.insert(request.work).second) requests.push_back(std::move(request));
    }
  }
  return requests;
}

Job job_in_work(const std::string& work) { return job_of({{"work", Json::parse(work, nullptr, false)}}); }

std::vector<Job> jobs_in_report(const std::filesystem::path& path) {
  const std::string text = jit::read_file(path, kLargestReport);
  std::string place = path.string();
  try {
    jit::check_json_depth(text, kDeepestReport);
    const Json report = Json::parse(text);
    check_version(report);
    std::vector<Job> jobs;
    for (const Json& entry : report["entries"]) {
      place = fmt::format("{}, entry {}", path.string(), jobs.size() + 1);
      jobs.push_back(job_of(entry));
    }
    if (jobs.empty()) refuse("it has no entries; save the report after the program has run");
    return jobs;
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    refuse(fmt::format("{}: not a saved report: {:.200}", place, what.substr(what.find(' ') + 1)));
  } catch (const Error& error) {
    refuse(fmt::format("{}: {}", place, error.what()));
  }
}

}  // namespace warpfit::ops
