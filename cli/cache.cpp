#include "warpfit/cache.hpp"

#include <fmt/format.h>

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "cli/table.hpp"

namespace warpfit::cli {
namespace {

Answer answer_for(const CacheInfo& info) {
  std::vector<Row> rows{
      {"directory", info.directory ? info.directory->string() : "none"},
      {"kernels", fmt::format("{}, {}", info.entries, bytes_in_words(static_cast<double>(info.bytes)))}};
  if (info.verdicts > 0) rows.push_back({"verdicts", std::to_string(info.verdicts)});
  if (!info.problem.empty()) rows.push_back({"problem", info.problem});
  return {.text = table(rows),
          .json = {{"directory", info.directory ? Json(info.directory->string()) : Json()},
                   {"entries", info.entries},
                   {"verdicts", info.verdicts},
                   {"bytes", info.bytes},
                   {"problem", info.problem.empty() ? Json() : Json(info.problem)}}};
}

}  // namespace

Answer show_cache() { return answer_for(cache_info()); }

Answer empty_cache() {
  const CacheInfo removed = clear_cache();
  const CacheInfo left = cache_info();
  Answer answer = answer_for(left);
  answer.text = fmt::format("Removed {} kernels, {}.\n{}", removed.entries,
                            bytes_in_words(static_cast<double>(removed.bytes)), answer.text);
  answer.json["removed"] = {{"entries", removed.entries}, {"bytes", removed.bytes}};
  answer.fine = left.entries == 0 && left.verdicts == 0;
  return answer;
}

}  // namespace warpfit::cli
